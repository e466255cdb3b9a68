"""Short periods of consecutive rows, within which a column can be compared with itself."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.monitor.fit import Fit
from ewa_pp.monitor.weights import returns

_LONGEST = 32  # rows in a period, unless they come in rounds or in runs
_WINDOW, _FEW, _WHOLE = 1024, 64, 0.9  # rows that show rounds; a column's values; of a round
_SMOOTH = 0.05  # of a column's variance, between one row and the next
_PLAIN, _SEEN = 4.0, 3.0  # standard errors
_SHARE, _SHIFT = 0.01, 0.3  # of the information, and standard errors, which rounds may move


class Periods(NamedTuple):
    """The row (m,) at which each `starts`, and whether a column's allocation `moves` between them.

    The `kind` is "rows", "rounds" as with daily totals, or "runs" as with a switchback.
    """

    starts: np.ndarray
    kind: str
    moves: bool


def _kinds(X: Array) -> np.ndarray:
    return np.unique(X @ np.sqrt(np.arange(X.shape[1]) + np.pi), return_inverse=True)[1]


def _rounds(X: Array) -> np.ndarray | None:
    """Where each round begins, if the first or the last rows (n, k) bring each kind in turn."""
    half = min(len(X) // 2, _WINDOW)
    for kinds in map(_kinds, (X[:half], X[: -half - 1 : -1])):
        starts = returns(kinds.tolist())
        size = half if len(starts) == 1 else starts[-1] / (len(starts) - 1)
        if size >= _WHOLE * (kinds.max() + 1) > 1 and len(X) >= 2 * (_kinds(X).max() + 1):
            return np.array(returns(_kinds(X).tolist()))
    return None


def _runs(X: Array) -> np.ndarray:
    """Where each round of runs of equal rows (n, k) begins."""
    firsts = np.flatnonzero(np.append(True, (X[1:] != X[:-1]).any(axis=1)))
    return firsts[returns(_kinds(X[firsts]).tolist())]


def _between(sums: Array) -> tuple[float, float]:
    """From each period's Σ w, Σ w x and Σ e (3, m): the information and the score between them."""
    means = sums[1] / np.maximum(sums[0], 1e-300)
    return float(means @ sums[1]), float(means @ sums[2])


def _differs(fine: tuple[float, float], coarse: tuple[float, float], whole: float) -> float:
    """In standard errors, how the slope within finer periods differs from that within coarser."""
    (near, score), (far, pooled) = ((whole - part, -total) for part, total in (fine, coarse))
    if not 0 < near < (1 - 1e-9) * far:
        return 0.0
    return abs(score / near - pooled / far) / math.sqrt(1 / near - 1 / far)


def _pairs(values: Array) -> Array:
    """The sums of neighbours along the last axis."""
    return np.add.reduceat(values, np.arange(0, values.shape[-1], 2), axis=-1)


def _by_rows(x: Array, sums: Array, whole: float) -> Periods:
    """The longest periods within which neither the column x (n,) nor its slope is seen to move."""
    n, size, chosen = len(x), 2, 0
    gaps = (x[1::2] - x[: n - n % 2 : 2]) ** 2
    noise, scatter = gaps.mean(), gaps.std()
    squares, x, sums = _pairs(sums[1] ** 2), _pairs(x), _pairs(sums)
    between = _between(sums)
    while 2 * size <= min(_LONGEST, n // 8):
        gaps = (x[1 : n // size : 2] - x[: n // size - 1 : 2]) ** 2 / size
        error = math.hypot(
            max(gaps.std(), scatter) / math.sqrt(len(gaps)), scatter * (2 / n) ** 0.5
        )
        wider = _between(above := _pairs(sums))
        if gaps.mean() - noise > _PLAIN * error or _differs(between, wider, whole) > _PLAIN:
            chosen = size
            break
        size, squares, x, sums, between = 2 * size, _pairs(squares), _pairs(x), above, wider
    chance = squares / np.maximum(sums[0], 1e-300)
    spread = math.sqrt(np.sum(2 * chance**2))
    moves = between[0] - chance.sum() > _PLAIN * spread or _differs(between, (0, 0), whole) > _SEEN
    return Periods(np.arange(0, n, size), "rows", bool(chosen or moves))


def _given(starts: np.ndarray, kind: str, sums: Array, whole: float) -> Periods | None:
    part, score = _between(np.add.reduceat(sums, starts, axis=1))
    moves = part > _SHARE * whole or abs(score) > _SHIFT * math.sqrt(whole)
    return Periods(starts, kind, moves) if len(starts) > 1 and part < 0.9999 * whole else None


def periods_of(fit: Fit, pooled: np.ndarray | None) -> list[Periods | None]:
    """For each column; None for a term for time, such as a trend, a phase or a sorted arm.

    `pooled` has the rows at which blocks begin, if the order within those is lost.
    """
    X, w, d = fit.rows.X, fit.curvature, fit.rows.d
    changes, (turns, long, few, smooth) = np.zeros(d), np.zeros((4, d), dtype=bool)
    for j in range(d):
        at = np.flatnonzero(steps := np.diff(x := np.ascontiguousarray(X[:, j])))
        changes[j], turns[j] = len(at), np.count_nonzero(np.diff(steps[at] > 0)) >= 2
        long[j] = turns[j] and np.mean(np.diff(at) <= 2) < 0.1
        few[j] = len(np.unique(x[:: len(x) // _WINDOW + 1])) <= min(_FEW, len(x) / 2)
        smooth[j] = not few[j] and steps @ steps < 2 * _SMOOTH * len(x) * x.var()

    @lru_cache
    def shared(kind: str, columns: tuple[int, ...]) -> np.ndarray | None:
        return (_runs if kind == "runs" else _rounds)(X[:, columns])

    def of(j: int) -> Periods | None:
        x = X[:, j] - w @ X[:, j] / w.sum()
        sums = np.array([w, w * x, fit.score / math.sqrt(fit.scale)])
        whole, faster = float(sums[1] @ x), turns & (2 * changes >= changes[j])
        if not whole > 0:
            return None
        if pooled is not None:
            return _given(pooled, "rounds", sums, whole)
        kind, group = ("runs", faster & long) if long[j] else ("rounds", faster & few)
        if group[j] and (starts := shared(kind, (*np.flatnonzero(group).tolist(),))) is not None:
            return _given(starts, kind, sums, whole)
        sums[2] /= math.sqrt(max(np.sum((x * sums[2]) ** 2) / whole, 1.0))  # as the rows do vary
        return None if smooth[j] else _by_rows(x, sums, whole)

    return [of(j) if turns[j] else None for j in range(d)]
