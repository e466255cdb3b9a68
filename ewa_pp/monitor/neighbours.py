"""The fit that compares each row only with those of its own period.

A baseline that shifts with time biases a coefficient whose column's mean shifts too. With the
column centred within each period, as an instrument, a baseline that is steady there drops out.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.monitor.fit import Fit, slopes_at
from ewa_pp.monitor.periods import Periods

_STEPS, _SETTLED = 40, 0.02  # of Newton's method; standard errors
_FURTHEST = 2.0  # that a step moves any η
_UNSETTLED = 1e6  # times the standard error, which leaves no conclusion


class Estimate(NamedTuple):
    """An estimate, `shift` (k,) from the fit in its coordinates, whose error is influenceᵀ score.

    `influence` is (n, k), and the rows' `score` and `curvature` are (n,).
    """

    shift: Array
    influence: Array
    score: Array
    curvature: Array


def _instruments(fit: Fit, moving: Mapping[int, np.ndarray], w: Array) -> Array:
    """The design (n, k), less the periods' means in the `moving` columns, under weights w (n,)."""
    found = fit.design.copy()
    for j, labels in moving.items():
        x = fit.rows.X[:, j] - w @ fit.rows.X[:, j] / w.sum()
        means = np.bincount(labels, w * x) / (np.bincount(labels, w) + 1e-300)
        found -= np.outer(means, fit.basis[j])[labels]
    return found


def _at_own_baseline(fit: Fit, labels: np.ndarray, theta: Array, score: Array, w: Array) -> Array:
    """The curvatures w (n,) at θ, moved to the baseline that each period's residuals show."""
    family = fit.family
    if family.least_squares:
        return w
    slope = 1.0 if family.log_link else -np.tanh((fit.rows.X @ theta + fit.rows.offset) / 2)
    baseline = np.bincount(labels, score) / (np.bincount(labels, w) + 1e-300)
    return w * np.maximum(1 + slope * baseline[labels], 1e-6)


def within(fit: Fit, periods: Sequence[Periods | None]) -> Estimate:
    """With each column that moves centred in its `periods`."""
    moving = {j: each.labels for j, each in enumerate(periods) if each and each.moves}
    finest = max(moving.values(), key=lambda labels: labels.max())
    shift, theta, score, w = np.zeros(fit.basis.shape[1]), fit.theta, fit.score, fit.curvature
    with np.errstate(all="ignore"):
        for _ in range(_STEPS):
            instruments = _instruments(fit, moving, w)
            curvature = _at_own_baseline(fit, finest, theta, score, w)
            left, singular, right = np.linalg.svd((instruments.T * curvature) @ fit.design)
            influence = instruments @ (left / np.maximum(singular, 1e-12) @ right)
            step, errors = score @ influence, np.sqrt(fit.scale * curvature @ influence**2)
            if (np.abs(step) <= _SETTLED * errors).all() or fit.family.least_squares:
                score = score - w * (fit.design @ step)
                return Estimate(shift + step, influence, score, curvature)
            longest = np.abs(fit.design @ step).max()
            shift = shift + step / max(longest / _FURTHEST, 1)
            score, w = slopes_at(fit.family, fit.rows, theta := fit.theta + fit.basis @ shift)
            if not (np.isfinite(score).all() and 0 < w.sum() < 1e100):
                break
    return Estimate(0 * shift, _UNSETTLED * fit.design, fit.score, fit.curvature)
