"""The fit that compares each row only with those of its own period.

A baseline that shifts with time biases a coefficient whose column's mean shifts too. With the
column centred within each period, as an instrument, a baseline that is steady there drops out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.monitor.fit import Fit, slopes_at
from ewa_pp.monitor.periods import Periods

_STEPS, _SETTLED = 12, 0.02  # of Fisher's scoring; standard errors
_FURTHEST = 2.0  # that a step moves any η


class Estimate(NamedTuple):
    """An estimate, `shift` (k,) from the fit in its coordinates, whose error is influenceᵀ score.

    `influence` is (n, k), and the rows' `score` and `curvature` are (n,).
    """

    shift: Array
    influence: Array
    score: Array
    curvature: Array


def _influence(fit: Fit, periods: Sequence[Periods | None], w: Array) -> Array:
    instruments = fit.design.copy()
    for j, each in enumerate(periods):
        if each is not None and each.moves:
            x = fit.rows.X[:, j] - w @ fit.rows.X[:, j] / w.sum()
            means = np.add.reduceat(w * x, each.starts) / np.add.reduceat(w + 1e-300, each.starts)
            lengths = np.diff(each.starts, append=fit.rows.n)
            instruments -= np.repeat(np.outer(means, fit.basis[j]), lengths, axis=0)
    left, singular, right = np.linalg.svd((instruments.T * w) @ fit.design)
    return np.asarray(instruments @ (left / np.maximum(singular, 1e-12) @ right))


def within(fit: Fit, periods: Sequence[Periods | None]) -> Estimate:
    """With each column that moves centred in its `periods`. If it does not settle, one step."""
    shift, first = np.zeros(fit.basis.shape[1]), None
    score, curvature = fit.score, fit.curvature
    with np.errstate(all="ignore"):
        for _ in range(_STEPS):
            influence = _influence(fit, periods, curvature)
            found = Estimate(shift + (step := score @ influence), influence, score, curvature)
            first = first or found
            if (np.abs(step) <= _SETTLED * np.sqrt(fit.scale * curvature @ influence**2)).all():
                return found
            longest = np.abs(fit.design @ step).max() * fit.family.psi.self_concordance
            shift = shift + step / max(longest / _FURTHEST, 1)
            score, curvature = slopes_at(fit.family, fit.rows, fit.theta + fit.basis @ shift)
            if not (np.isfinite(score).all() and 0 < curvature.sum() < 1e100):
                break
    return first or found
