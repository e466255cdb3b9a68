"""Short periods of time, within which a column can be compared with itself."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.monitor import layouts
from ewa_pp.monitor.fit import Fit

_PLAIN, _SEEN = 4.0, 3.0  # standard errors
_SHARE, _SHIFT = 0.01, 0.3  # of the information, and standard errors, which rounds may move


class Periods(NamedTuple):
    """Each row's period (n,), and whether a column's allocation `moves` between them.

    The `kind` is "rows", "rounds" as with daily totals, "runs" as with a switchback, or
    "stacked" for runs whose rows are paired by position. That is a guess, so it only ever widens.
    `runs` (n,) has each row's round of long runs, if there are several.
    """

    labels: np.ndarray
    kind: str
    moves: bool
    runs: np.ndarray | None = None


def _between(sums: Sequence[Array]) -> tuple[float, float]:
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
    """The sums of neighbours among some `values` (n,)."""
    found = values[::2].copy()
    found[: len(values) // 2] += values[1::2]
    return found


def _by_rows(x: Array, sums: Sequence[Array], whole: float, clump: float) -> tuple[int, bool]:
    """The longest period within which neither the column x (n,) nor its slope is seen to move.

    Also whether either moves between such periods. A `clump` of rows counts as one.
    """
    n, size = len(x), 2
    gaps = (x[1::2] - x[: n - n % 2 : 2]) ** 2
    noise, scatter = gaps.mean(), gaps.std()
    squares, x, sums = _pairs(sums[1] ** 2), _pairs(x), [*map(_pairs, sums)]
    between = _between(sums)
    while 2 * size <= min(layouts.LONGEST * clump, n // 8):
        gaps = (x[1 : n // size : 2] - x[: n // size - 1 : 2]) ** 2 / size
        error = math.hypot(max(gaps.std(), scatter) / len(gaps) ** 0.5, scatter * (2 / n) ** 0.5)
        wider = _between(above := [*map(_pairs, sums)])
        uneven = clump == 1 and gaps.mean() - noise > _PLAIN * error
        if uneven or _differs(between, wider, whole) > _PLAIN:
            return size, True
        size, squares, x, sums, between = 2 * size, _pairs(squares), _pairs(x), above, wider
    chance = clump * squares / np.maximum(sums[0], 1e-300)
    uneven = between[0] - chance.sum() > _PLAIN * math.sqrt(np.sum(2 * chance**2))
    return size, bool(uneven or _differs(between, (0, 0), whole) > _SEEN)


def _given(labels: np.ndarray, kind: str, sums: Sequence[Array], whole: float) -> Periods | None:
    part, score = _between([np.bincount(labels, each) for each in sums])
    moves = part > _SHARE * whole or abs(score) > _SHIFT * math.sqrt(whole)
    return Periods(labels, kind, moves) if labels.any() and part < 0.9999 * whole else None


def periods_of(
    fit: Fit, units: np.ndarray | None, pooled: np.ndarray | None
) -> list[Periods | None]:
    """For each column; None for a term for time, such as a trend, a phase or a sorted arm.

    `units` and `pooled` (n,) are each row's unit and block, if there are any.
    """
    X, w, n = fit.rows.X, fit.curvature, fit.rows.n
    score = fit.score if fit.scale == 1 else fit.score / math.sqrt(fit.scale)
    shapes = map(layouts.shape_of, map(np.ascontiguousarray, X.T))
    changes, turns, long, few, smooth = map(np.array, zip(*shapes, strict=True))

    @lru_cache
    def shared(find: layouts.Finder, *columns: int) -> np.ndarray | None:
        return find(X[:, columns])

    @lru_cache
    def every(size: int) -> np.ndarray:
        return np.arange(n, dtype=np.int32) // size

    def of(j: int) -> Periods | None:
        x = X[:, j].copy()
        x -= w @ x / w.sum()
        sums = [w, w * x, score]
        whole, faster = float(sums[1] @ x), 2 * changes >= changes[j]
        if not whole > 0 or pooled is not None:
            return (
                _given(pooled, "rounds", sums, whole) if pooled is not None and turns[j] else None
            )
        for kind, find, group in (
            ("stacked", layouts.stacked, faster & long & few & fit.sized),
            ("runs", layouts.runs, faster & long & turns),
            ("rounds", layouts.rounds, faster & few & turns),
        ):
            columns = np.flatnonzero(group).tolist()
            if group[j] and (labels := shared(find, *columns)) is not None:
                found = _given(labels, kind, sums, whole)
                runs = None if kind == "rounds" else shared(layouts.runs, *columns)
                return found and found._replace(runs=runs if np.any(runs) else None)
        if smooth[j] or not turns[j]:
            return None
        pull = np.linalg.norm(x * score if units is None else np.bincount(units, x * score))
        if pull**2 > whole:  # as the rows do vary
            sums[2] = score * (math.sqrt(whole) / pull)
        size, moves = _by_rows(x, sums, whole, layouts.clump(x, units is not None))
        return Periods(every(size), "rows", moves)

    return [of(j) if changes[j] else None for j in range(fit.rows.d)]
