"""How a table's rows are laid out in time, as far as its covariates show."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.monitor.weights import returns

LONGEST = 32  # rows in a period, unless they come in rounds, runs or clumps
_WINDOW, _FEW, _WHOLE = 1024, 64, 0.9  # rows that show rounds; a column's values; of a round
_SMOOTH = 0.05  # of a column's variance, between one row and the next
_LAGS, _CLUMPED = 64, 2**16  # rows: the longest clump, and those in which clumps are sought

Finder = Callable[[Array], np.ndarray | None]  # from columns (n, k), to each row's period (n,)


class Shape(NamedTuple):
    """A column's `changes`; if it `turns` twice, runs `long`, has `few` values or is `smooth`."""

    changes: int
    turns: bool
    long: bool
    few: bool
    smooth: bool


def has_few_values(x: Array) -> bool:
    """Whether a column (n,) is like an arm or a level."""
    return len(np.unique(x[:: len(x) // _WINDOW + 1])) <= min(_FEW, len(x) / 2)


def shape_of(x: Array) -> Shape:
    """Of a column (n,)."""
    changed, few = (steps := np.diff(x)) != 0, has_few_values(x)
    before, count = np.append([False, True], changed), np.count_nonzero(changed)
    short = np.count_nonzero(changed & (before[1:-1] | before[:-2]))  # the last run may be cut
    smooth = not few and steps @ steps < 2 * _SMOOTH * len(x) * x.var()
    turns = np.count_nonzero(np.diff((steps > 0)[changed])) >= 2
    return Shape(int(count), bool(turns), bool(short < 0.1 * count), few, bool(smooth))


def labelled(starts: np.ndarray | list[int], n: int) -> np.ndarray:
    """The piece (n,) that each row is in, from where each piece `starts`."""
    return np.searchsorted(starts, np.arange(n), "right") - 1


def _kinds(X: Array) -> list[int]:
    return list(
        np.unique(X @ np.sqrt(np.arange(X.shape[1]) + np.pi), return_inverse=True)[1].tolist()
    )


def rounds(X: Array) -> np.ndarray | None:
    """Each row's round, if the first or the last rows bring each kind in turn, as totals do."""
    half = min(len(X) // 2, _WINDOW)
    for kinds in map(_kinds, (X[:half], X[: -half - 1 : -1])):
        starts = returns(kinds)
        size = half if len(starts) == 1 else starts[-1] / (len(starts) - 1)
        if size >= _WHOLE * (max(kinds) + 1) > 1 and len(X) >= 2 * (max(whole := _kinds(X)) + 1):
            return labelled(returns(whole), len(X))
    return None


def _firsts(X: Array) -> np.ndarray:
    return np.flatnonzero(np.append(True, (X[1:] != X[:-1]).any(axis=1)))


def runs(X: Array) -> np.ndarray:
    """Each row's round of runs of equal rows."""
    return labelled((firsts := _firsts(X))[returns(_kinds(X[firsts]))], len(X))


def stacked(X: Array) -> np.ndarray | None:
    """Each row's day, if totals come arm after arm in runs of one length, each in order of day."""
    lengths = np.diff(_firsts(X), append=len(X))
    cut = len(lengths) > 2 and lengths[-1] < lengths[0]  # a look may come amid a run
    if np.ptp(lengths[: -1 if cut else None]):
        return None
    return runs(X) * lengths[0] + np.arange(len(X)) % lengths[0]


def periods_along(x: Array, sized: bool) -> np.ndarray | None:
    """Each row's period, from one column (n,) alone, of totals if `sized`; None if it is time."""
    shape, X = shape_of(x), x[:, None]
    if shape.long and sized and (found := stacked(X)) is not None:
        return found
    if not shape.turns:
        return None
    found = runs(X) if shape.long else rounds(X)
    return np.arange(len(x)) // LONGEST if found is None else found


def clump(x: Array, units: bool) -> float:
    """How many rows of a column (n,) count as one, if it comes in short runs of random length.

    A user's events do, where they lie together. Rows then differ more with their distance, up to a
    level that is soon reached and never left. A cycle or a ramp would leave it. A bandit's runs are
    longer than its next rows suggest, which only named `units` excuse. Otherwise, 1.
    """
    x = x[-_CLUMPED:]
    if len(x) < 4 * _LAGS or np.mean(np.diff(x) ** 2) > 1.7 * x.var():
        return 1.0
    gaps = np.array([np.mean((x[k:] - x[:-k]) ** 2) for k in range(1, _LAGS + 1)])
    level, middle = gaps[_LAGS // 2 :].mean(), gaps[_LAGS // 4 :]
    if not 0 < gaps[0] < 0.85 * level:
        return 1.0
    size = 1 + 2 * float(np.sum(1 - gaps[: _LAGS // 2] / level))
    noise = 0.03 + 3 * np.sqrt(max(size, 1.0) / len(x))
    flat = gaps.max() < (1 + noise) * level and middle.min() > (0.9 - noise) * level
    short = units or size < 1.5 * (2 * level / gaps[0] - 1)  # as runs of geometric length give
    return max(size, 1.0) if flat and short else 1.0
