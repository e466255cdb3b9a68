"""The fit that compares each row only with those of its own period.

A baseline that shifts with time biases a coefficient whose column's mean shifts too. With the
column centred within each period, as an instrument, a baseline that is steady there drops out.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.monitor import layouts
from ewa_pp.monitor.fit import Fit, slopes_at
from ewa_pp.monitor.periods import Periods

_STEPS, _SETTLED = 40, 0.02  # of Newton's method; standard errors
_FURTHEST = 2.0  # that a step moves any η
_PIECES, _ROUNDS, _SLIGHT = 64, 8, 0.02  # of the baseline: its pieces, fits, and least variance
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


def _at_own_baseline(
    family: Family, labels: np.ndarray, eta: Array, score: Array, w: Array
) -> Array:
    """The curvatures w (n,) at η, moved to the baseline that each period's residuals show."""
    if family.least_squares:
        return w
    slope = 1.0 if family.log_link else -np.tanh(eta / 2)
    baseline = np.bincount(labels, score) / (np.bincount(labels, w) + 1e-300)
    return w * np.maximum(1 + slope * baseline[labels], 1e-6)


def _solved(
    fit: Fit, rows: Rows, moving: Mapping[int, np.ndarray], shift: Array
) -> Estimate | None:
    """By Newton's method from a `shift` (k,), for `rows` with offsets of their own."""
    family, finest = fit.family, max(moving.values(), key=lambda labels: labels.max())
    for _ in range(_STEPS):
        score, w = slopes_at(family, rows, theta := fit.theta + fit.basis @ shift)
        if not (np.isfinite(score).all() and 0 < w.sum() < 1e100):
            break
        instruments = _instruments(fit, moving, w)
        curvature = _at_own_baseline(family, finest, rows.X @ theta + rows.offset, score, w)
        left, singular, right = np.linalg.svd((instruments.T * curvature) @ fit.design)
        influence = instruments @ (left / np.maximum(singular, 1e-12) @ right)
        step, errors = score @ influence, np.sqrt(fit.scale * curvature @ influence**2)
        if (np.abs(step) <= _SETTLED * errors).all() or family.least_squares:
            return Estimate(shift + step, influence, score - w * (fit.design @ step), curvature)
        shift = shift + step / max(np.abs(fit.design @ step).max() / _FURTHEST, 1)
    return None


def _rebased(fit: Fit, rows: Rows, pieces: np.ndarray, shift: Array) -> Rows | None:
    """The `rows`, offset by the baselines of their `pieces` (n,); None if those hardly differ."""
    score, w = slopes_at(fit.family, rows, fit.theta + fit.basis @ shift)
    sums, weights = np.bincount(pieces, score), np.bincount(pieces, w) + 1e-300
    excess = np.sum(sums**2 / weights) - len(sums) - 4 * math.sqrt(2 * len(sums))
    if not (variance := excess / weights.sum()) > _SLIGHT:
        return None
    baselines = (sums / (weights + 1 / variance)).clip(-_FURTHEST, _FURTHEST)
    return rows.changed(offset=rows.offset + baselines[pieces])


def within(fit: Fit, periods: Sequence[Periods | None]) -> Estimate:
    """With each column that moves centred in its `periods`.

    Under the logit link, a baseline drops out exactly only where there is no effect. So one that
    moves far is put in as an offset, or a real effect would be understated.
    """
    moving = {j: each.labels for j, each in enumerate(periods) if each and each.moves}
    finest, start = max(moving.values(), key=lambda labels: labels.max()), 0 * fit.design[0]
    pieces, rows = finest * min(_PIECES, finest.max() + 1) // (finest.max() + 1), fit.rows
    with np.errstate(all="ignore"):
        found = _solved(fit, rows, moving, start)
        for _ in range(_ROUNDS if fit.family.measure == "odds" else 0):
            if found is None or (moved := _rebased(fit, rows, pieces, found.shift)) is None:
                break
            found, rows = _solved(fit, moved, moving, found.shift) or found, moved
    return found or Estimate(start, _UNSETTLED * fit.design, fit.score, fit.curvature)


def lost_at_null(fit: Fit, direction: Array, pooled: np.ndarray | None) -> float:
    """With no effect, how many times more a contrast (d,) goes with the outcomes than in periods.

    It serves where an arm has no events, and there is no estimate to move. `pooled` (n,) has the
    rows' blocks, if any.
    """
    rows, x = fit.rows, fit.rows.X @ direction
    if (labels := layouts.periods_along(x, fit.sized) if pooled is None else pooled) is None:
        return 1.0
    w = rows.trials * np.exp(rows.offset - rows.offset.max())
    means = np.bincount(labels, w * x) / (np.bincount(labels, w) + 1e-300)
    overall, near = (x - w @ x / w.sum()) @ rows.y, (x - means[labels]) @ rows.y
    return float(overall / near) if overall * near > 0 else _UNSETTLED if overall else 1.0
