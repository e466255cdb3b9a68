"""Rows that hold other rows' units: running totals, and rows that sum others."""

import itertools
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ewa_pp.core import Array, InputError
from ewa_pp.tables.cells import Place, Table, select

Cumulative = tuple[str, ...] | bool | None
HEAD = 1000  # the rows in which running totals are looked for
_MOST_VALUES, _MOST_KEYS = 100, 4  # of a column that may tell series apart; of such columns
_FEWEST_STEPS, _RISING, _STEADY = 4, 0.95, 0.25
_UNLIKELY, _IMPLAUSIBLE = -4.0, 8.0  # in nats
# The log odds that make running totals plain: with few, some and many rising steps.
_STAGES, _NEEDED, _NEEDED_IF_STEADY = (10, 20), (6.0, 6.0, 3.0), (-2.5, 0.0, 2.0)
_OTHERWISE = "(--help tells how to say that each row does hold units of its own)"


class Totals(NamedTuple):
    """Outcomes `y` (n,), of a `size` (n,) such as trials or else None, beside their `keys`.

    `counted` says that y is a count, whose variance is at least the binomial's or the Poisson's.
    """

    y: Array
    size: Array | None
    keys: Table
    counted: bool


def as_cumulative(given: Any) -> Cumulative:
    """The setting: None, True, False, or the columns that tell one series from another."""
    if given is None or isinstance(given, bool):
        return given
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"cumulative is True, False or the names of columns, not {given!r}")
    return tuple(filter(None, names)) or True


def series_of(table: Table, names: Sequence[str], n: int) -> np.ndarray:
    """Codes (n,) that are equal where these columns are."""
    codes = np.zeros(n, dtype=int)
    for name in names:
        codes = pd.factorize(codes * (n + 1) + pd.factorize(table[name])[0] + 1)[0]
    return codes


def _previous(series: np.ndarray) -> np.ndarray:
    """The row before each (n,) in its series; −1 for a first."""
    order, previous = np.argsort(series, kind="stable"), np.full(len(series), -1)
    same = np.diff(series[order]) == 0
    previous[order[1:][same]] = order[:-1][same]
    return previous


def _steps(values: Array, previous: np.ndarray) -> Array:
    return values - np.append(values, 0.0)[previous]


def increments(
    name: str, values: Array, series: np.ndarray, place: Place, rising: bool = True
) -> Array:
    """What each row (n,) adds to its `series`. If it must be `rising`, a fall is refused."""
    steps = _steps(values, _previous(series))
    if rising and (steps < 0).any():
        raise InputError(
            f"{name!r} falls at {place(int((steps < 0).argmax()))}, so it is no running total. Put "
            "the oldest rows first, and give --cumulative for each column that tells one series "
            "from another, such as the arm and the country"
        )
    return steps


def _groupings(keys: Table, n: int) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    few = [name for name, column in keys.items() if len(pd.unique(column[:HEAD])) <= _MOST_VALUES]
    for count in range(min(len(few), _MOST_KEYS), -1, -1):
        for names in itertools.combinations(few[:_MOST_KEYS], count):
            yield names, series_of(keys, names, n)


def _log_likelihood(y: Array, size: Array, series: np.ndarray, counted: bool) -> float:
    """Of one rate for each series, with a normal law whose spread is fitted too."""
    rate = np.bincount(series, y)[series] / np.bincount(series, size)[series]
    variance = size * np.maximum(rate * (1 - rate * (y <= size).all()), 1e-9)
    squares = (y - rate * size) ** 2 / variance
    spread = max(float(squares.mean()), 1.0 if counted else 1e-6)
    return -0.5 * float(np.sum(np.log(spread * variance) + squares / spread))


def _running(y: Array, size: Array, series: np.ndarray, counted: bool) -> int:
    """Whether these are running totals: 2 if plainly, 1 if they may be, and else 0.

    Traffic that grows every day looks the same, except in how the outcomes scatter.
    """
    previous = _previous(series)
    more, added, later = _steps(y, previous), _steps(size, previous), previous >= 0
    kept = (added > 0) & (more >= 0)
    steps = int((kept & later).sum())
    if steps < _FEWEST_STEPS or ((added >= 0) & (more >= 0))[later].mean() < _RISING:
        return 0
    odds = _log_likelihood(more[kept], added[kept], series[kept], counted)
    odds -= _log_likelihood(y[kept], size[kept], series[kept], counted)
    counts = np.bincount(series)[series]
    usual = np.maximum(np.bincount(series, added)[series] / counts, 1e-9)
    steady = counts.min() >= 3 and np.sqrt(np.mean((added / usual - 1) ** 2)) < _STEADY
    stage = int(np.searchsorted(_STAGES, steps, "right"))
    if odds > (_NEEDED_IF_STEADY if steady else _NEEDED)[stage]:
        return 2
    return int(odds > _UNLIKELY and added.sum() > 2 * added[~later].sum())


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
        if size > summands.max():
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


def _summing(rows: Totals, starts: Sequence[int]) -> list[int]:
    """Rows that sum others: below a table or a batch, or at its head."""
    parts = np.column_stack([part for part in (rows.size, rows.y) if part is not None])
    found: set[int] = set()
    for _, series in _groupings(rows.keys, len(parts)):
        for start, way in itertools.product(set(starts), (1, -1)):
            at = np.arange(start, len(parts))[::way]
            sums = {at[k]: nats for k, nats in _sums(parts[at], series[at])}
            if way < 0:
                sums = {k: nats for k, nats in sums.items() if series[k] not in series[start:k]}
            groups = int((np.bincount(series[at]) >= 3).sum())
            if (
                sums
                and 2 * len(sums) >= groups
                and sum(sums.values()) >= _IMPLAUSIBLE + np.log(groups)
            ):
                found |= set(map(int, sums))
    return sorted(found)


def overlap(rows: Totals, start: int, place: Place, running: bool = True) -> str:
    """Why these rows plainly count some units twice, if they do.

    A batch begins at `start`. With `running`, running totals are looked for too.
    """
    if summing := _summing(rows, (0, start)):
        where = ", ".join(map(place, summing[:8])) + " and more" * (len(summing) > 8)
        return (
            f"a total of other rows stands at {where}, and would count their units twice. Remove "
            f"such rows, or if a cell marks them, name it: --skip-marked Total {_OTHERWISE}"
        )
    if running and (option := _cumulative(rows, 2)):
        return (
            "these rows are running totals: each holds the units of those before it. To read what "
            f"each adds, give {option}, from the first row on {_OTHERWISE}"
        )
    return ""


def _cumulative(rows: Totals, sureness: int) -> str:
    """The option that reads these rows as running totals, if they are that surely so."""
    if rows.size is None:
        return ""
    y, size, keys = rows.y[:HEAD], rows.size[:HEAD], select(rows.keys, slice(HEAD))
    for names, series in _groupings(keys, len(y)):
        if _running(y, size, series, rows.counted) >= sureness:
            option = " ".join(f"--cumulative {shlex.quote(name)}" for name in names or [""])
            return f"{option}, or cumulative={[*names] or True} in Python"
    return ""


def doubt(rows: Totals) -> str:
    """A sentence for rows that may as well be running totals as growing traffic."""
    option = _cumulative(rows, 1)
    return option and (
        "The totals only ever rise: if each holds the units of those before it, the intervals are "
        f"far too narrow, and the rows need {option}."
    )
