"""Signs that rows hold other rows' units: running totals, and rows that sum others."""

import itertools
import shlex
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ewa_pp.core import Array
from ewa_pp.tables.cells import Place, Table, select
from ewa_pp.tables.totals import Totals, previous_in, series_of, steps_of

HEAD = 1000  # the rows in which running totals are looked for
_MOST_VALUES, _MOST_KEYS = 100, 4  # of a column that may tell series apart; of such columns
_FEWEST_STEPS, _RISING, _STEADY = 4, 0.95, 0.25
_UNLIKELY, _IMPLAUSIBLE = -4.0, 8.0  # in nats
# The log odds that make running totals plain: with few, some and many rising steps.
_STAGES, _NEEDED, _NEEDED_IF_STEADY = (10, 20), (6.0, 6.0, 3.0), (-2.5, 0.0, 2.0)
_LONGEST_ROUND, _MOST_PARTS = 64, 12  # rows in a day; rows under one subtotal
_UNUSUAL, _UNREAD = 3.0, "--cumulative for each column that tells series apart"
_TREND_PRICE = 1.5  # in nats, for each series
_LEAST_TOTAL = 30  # smaller whole numbers add up by chance
_OTHERWISE = "(--help tells how to say that each row does hold units of its own)"


def _groupings(keys: Table, n: int) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    few = [name for name, column in keys.items() if len(pd.unique(column[:HEAD])) <= _MOST_VALUES]
    for count in range(min(len(few), _MOST_KEYS), -1, -1):
        for names in itertools.combinations(few[:_MOST_KEYS], count):
            yield names, series_of(keys, names, n)


def _trend(y: Array, size: Array, series: np.ndarray) -> Array:
    """Rates (n,) that may grow or decay along each series, as an exponential or a power."""
    found = np.empty(len(y))
    for rows in map(np.flatnonzero, series == np.unique(series)[:, None]):
        k, root = np.arange(1.0, len(rows) + 1), np.sqrt(y[rows] + 0.5)
        X = np.column_stack([k**0, k, np.log(k), np.log(k[::-1])])[:, : max(len(rows) - 2, 1)]
        fit = np.linalg.lstsq(X * root[:, None], root * np.log(root**2 / size[rows]))[0]
        found[rows] = np.exp(np.minimum(X @ fit, 200))
    return found


def _log_likelihood(y: Array, size: Array, rate: Array, counted: bool) -> float:
    """Of these rates (n,), under a normal law whose dispersion is fitted."""
    variance = size * np.maximum(rate * (1 - rate * (y <= size).all()), 1e-9)
    squares = (y - rate * size) ** 2 / variance
    spread = max(float(squares.mean()), 1.0 if counted else 1e-6)
    return -0.5 * float(np.sum(np.log(spread * variance) + squares / spread))


def _steady(y: Array, size: Array, series: np.ndarray, counted: bool) -> float:
    rate = np.bincount(series, y)[series] / np.bincount(series, size)[series]
    return _log_likelihood(y, size, rate, counted)


def _running(y: Array, size: Array, series: np.ndarray, counted: bool, extra: float) -> int:
    """Whether these are running totals: 2 if plainly, 1 if they may be, and else 0.

    Traffic that grows every day looks the same, except in how the outcomes scatter. An unusual
    layout needs `extra` nats.
    """
    previous = previous_in(series)
    more, added, later = steps_of(y, previous), steps_of(size, previous), previous >= 0
    kept = (added > 0) & (more >= 0)
    steps = int((kept & later).sum())
    if steps < _FEWEST_STEPS or ((added >= 0) & (more >= 0))[later].mean() < _RISING:
        return 0
    if counted and more[later].sum() < steps:  # so few events rise by standing still
        return 0
    own = y[kept], size[kept], series[kept]
    rival = _steady(*own, counted)
    if own[0].min() >= 0:  # a trend, such as of age, pays for its coefficients
        price = min(_TREND_PRICE * len(np.unique(series)), steps / 2)
        rival = max(rival, _log_likelihood(*own[:2], _trend(*own), counted) - price)
    odds = _steady(more[kept], added[kept], series[kept], counted) - rival - extra
    counts = np.bincount(series)[series]
    usual = np.maximum(np.bincount(series, added)[series] / counts, 1e-9)
    steady = counts.min() >= 3 and np.sqrt(np.mean((added / usual - 1) ** 2)) < _STEADY
    stage = int(np.searchsorted(_STAGES, steps, "right"))
    if odds > (_NEEDED_IF_STEADY if steady else _NEEDED)[stage]:
        return 2
    return int(odds > _UNLIKELY * (1 + steps / 10) and added.sum() > 2 * added[~later].sum())


def _sums(parts: Array, series: np.ndarray) -> Iterator[tuple[int, float]]:
    """Each row of `parts` (n, 1 or 2) that sums all before it in its series, with its surprise.

    Sizes that are round may add up by design, as in batches that double.
    """
    order = np.argsort(series, kind="stable")
    ordered, starts = parts[order], np.searchsorted(series[order], series[order])
    before = ordered.cumsum(axis=0) - ordered
    before -= before[starts]
    equal = (np.abs(before - ordered) <= 1e-9 * np.abs(ordered)).all(axis=1) & (ordered[:, 0] != 0)
    for k in np.flatnonzero(equal & (np.arange(len(order)) - starts >= 2)):
        (size, *y), summands = np.abs(ordered[k]), np.abs(ordered[starts[k] : k, 0])
        if size > summands.max() and (size >= _LEAST_TOTAL or size % 1):
            whole = (summands == summands.round()).all() and size < 2**53
            exact = (
                np.log(size) * (np.gcd.reduce(summands.astype(int)) < 5)
                if whole
                else _IMPLAUSIBLE / 2
            )
            yield (
                int(order[k]),
                float(exact + np.log1p(sum(y)) / 2 + 3 * np.log(size / summands.max())),
            )


def _subtotals(parts: Array, series: np.ndarray) -> np.ndarray:
    """The rows of `parts` (n, 1 or 2) that sum the few before them, if that keeps happening."""
    order = np.argsort(series, kind="stable")
    ordered = parts[order]
    sums = np.vstack([0 * ordered[:1], ordered.cumsum(axis=0)])
    for m in range(2, min(_MOST_PARTS, len(order) // 3 - 1) + 1):
        rows = ordered[m:]
        equal = (np.abs(sums[m:-1] - sums[: -m - 1] - rows) <= 1e-9 * np.abs(rows)).all(axis=1)
        equal &= (rows[:, 0] >= _LEAST_TOTAL) & (rows[:, 0] > ordered[m - 1 : -1, 0])
        if equal.sum() >= max(3, 0.75 * len(order) / (m + 1)):
            return order[m:][equal]
    return order[:0]


def _summing(rows: Totals, starts: Sequence[int]) -> list[int]:
    """Rows that sum others: below a table or a batch, or at its head."""
    parts = np.column_stack([part for part in (rows.size, rows.y) if part is not None])
    found: set[int] = set()
    if parts[:, 0].max() < 2 * parts[:, 0].min():
        return []
    for _, series in _groupings(rows.keys, len(parts)):
        for start, way in itertools.product(set(starts), (1, -1)):
            at = np.arange(start, len(parts))[::way]
            sums = {at[k]: nats for k, nats in _sums(parts[at], series[at])}
            found |= set(at[_subtotals(parts[at[:HEAD]], series[at[:HEAD]])].tolist())
            if way < 0:
                sums = {k: nats for k, nats in sums.items() if series[k] not in series[start:k]}
            if rows.size is None:  # wild counts add up by chance: it must stand out, at an end
                ends = {*at[-len(sums) - 1 :].tolist()} if sums else set()
                usual = np.abs(np.delete(rows.y, [*sums])).max()
                sums = {k: v for k, v in sums.items() if k in ends and abs(rows.y[k]) > 2 * usual}
            groups = int((np.bincount(series[at]) >= 3).sum())
            if (
                sums
                and 2 * len(sums) >= groups
                and sum(sums.values()) >= _IMPLAUSIBLE + np.log(groups)
            ):
                found |= set(map(int, sums))
    return sorted(found)


def overlap(rows: Totals, start: int, place: Place) -> str:
    """Why these rows plainly count some units twice, if they do. A batch begins at `start`."""
    if summing := _summing(rows, (0, start)):
        where = ", ".join(map(place, summing[:8])) + " and more" * (len(summing) > 8)
        return (
            f"a total of other rows stands at {where}, and would count their units twice. Remove "
            "such rows, or if a cell marks them, give its text, as in --skip-marked Total "
            + _OTHERWISE
        )
    if option := _cumulative(rows, 2):
        return (
            "these rows are running totals: each holds the units of those before it. To read what "
            f"each adds, give {option}, from the first row on {_OTHERWISE}"
        )
    return ""


def _layouts(level: Array, keys: Table) -> Iterator[tuple[str, np.ndarray]]:
    """Ways to put rows in series, each with its option. Some need a column that was not read."""
    rows, groupings = np.arange(len(level)), [*_groupings(keys, len(level))]
    for names, series in groupings:
        option = " ".join(f"--cumulative {shlex.quote(name)}" for name in names or [""])
        yield f"just {option}, or cumulative={[*names] or ''!r} in Python", series
    for lag in range(2, min(_LONGEST_ROUND, len(level) // 4) + 1):
        if (level[lag:] >= level[:-lag]).mean() >= _RISING:
            yield _UNREAD, rows % lag
    series = groupings[0][1]
    starts = steps_of(level, previous_in(series)) < 0
    if 0 < starts.sum() <= len(level) / 6:  # one segment after another
        runs = pd.Series(starts).groupby(series).cumsum().to_numpy()
        yield _UNREAD, pd.factorize(series * len(level) + runs)[0]


def _sureness(rows: Totals, series: np.ndarray, extra: float) -> int:
    if rows.size is not None:
        return _running(rows.y, rows.size, series, rows.counted, extra)
    previous = previous_in(series)
    rises = steps_of(rows.y, previous)[previous >= 0] > 0
    if len(rises) < _STAGES[0] or rises.mean() < _RISING or rows.y.min() < 0:
        return 0
    days = 1.0 + pd.Series(series).groupby(series).cumcount().to_numpy()
    return min(_running(rows.y, days, series, rows.counted, extra), 1 + rows.counted)


def _cumulative(rows: Totals, sureness: int) -> str:
    """The option that reads these rows as running totals, if they are that surely so."""
    for way, first in (1, ""), (-1, "the oldest rows first, and "):
        part = np.arange(min(len(rows.y), HEAD))[::way]
        size = None if rows.size is None else rows.size[part]
        head = Totals(rows.y[part], size, select(rows.keys, part), rows.counted)
        for option, series in _layouts(head.y if size is None else size, head.keys):
            if _sureness(head, series, _UNUSUAL * (way < 0 or option == _UNREAD)) >= sureness:
                return first + option
    return ""


def doubt(rows: Totals) -> str:
    """A sentence for rows that may as well be running totals as growing traffic."""
    option = _cumulative(rows, 1)
    return option and (
        "The totals only ever move one way: if they are running totals, the intervals are "
        f"far too narrow, and the rows need {option}."
    )


def frequencies(rows: Totals, name: str | None) -> str:
    """A sentence for rows whose trials, the column `name`, seem to count units with one outcome."""
    if rows.size is None or rows.y.max() != 1 or np.median(rows.size) < 10 or (rows.y % 1).any():
        return ""
    groups = series_of(rows.keys, [*rows.keys], len(rows.y))
    counts, ones = np.bincount(groups), rows.y == 1
    if len(counts) < 2 or (np.abs(2 * np.bincount(groups, rows.y) - counts) > counts / 4).any():
        return ""
    apart = abs(np.log(np.median(rows.size[ones] + 1) / np.median(rows.size[~ones] + 1))) > 0.4
    return (
        f"Each group has as many rows with 0 as with 1. If {name!r} counts the units with that "
        "outcome, give it as --weights, for a 0/1 outcome."
    ) * bool(apart or (counts == 2).all())
