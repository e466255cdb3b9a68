"""Telling running totals from rows that each hold units of their own."""

import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ewa_pp.analysis.totals import HEAD, Totals, groupings, previous_in, steps_of
from ewa_pp.core import Array
from ewa_pp.tables.cells import Table, select

_FEWEST_STEPS, _RISING, _STEADY = 4, 0.95, 0.25
_LONGEST_ROUND = 64  # rows in a day
# The log odds that make running totals plain: with few, some and many rising steps.
_STAGES, _NEEDED, _NEEDED_IF_STEADY = (10, 20), (6.0, 6.0, 3.0), (-2.5, 0.0, 2.0)
_UNLIKELY, _UNUSUAL, _TREND_PRICE = -4.0, 3.0, 1.5  # in nats; the last for each series
_UNREAD = "--cumulative for each column that tells series apart"
POSSIBLY, PLAINLY = 1, 2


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
    """Whether these are running totals: `PLAINLY`, `POSSIBLY`, or else 0.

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
        return PLAINLY
    return int(odds > _UNLIKELY * (1 + steps / 10) and added.sum() > 2 * added[~later].sum())


def _layouts(level: Array, keys: Table) -> Iterator[tuple[str, np.ndarray]]:
    """Ways to put rows in series, each with its option. Some need a column that was not read."""
    rows, ways = np.arange(len(level)), [*groupings(keys, len(level))]
    for names, series in ways:
        option = " ".join(f"--cumulative {shlex.quote(name)}" for name in names or [""])
        yield f"just {option}, or cumulative={[*names] or ''!r} in Python", series
    for lag in range(2, min(_LONGEST_ROUND, len(level) // 4) + 1):
        if (level[lag:] >= level[:-lag]).mean() >= _RISING:
            yield _UNREAD, rows % lag
    series = ways[0][1]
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
    return min(
        _running(rows.y, days, series, rows.counted, extra), PLAINLY if rows.counted else POSSIBLY
    )


def option_for(rows: Totals, sureness: int) -> str:
    """The option that reads these rows as running totals, if they are that surely so."""
    for way, first in (1, ""), (-1, "the oldest rows first, and "):
        part = np.arange(min(len(rows.y), HEAD))[::way]
        size = None if rows.size is None else rows.size[part]
        head = Totals(rows.y[part], size, select(rows.keys, part), rows.counted)
        for option, series in _layouts(head.y if size is None else size, head.keys):
            if _sureness(head, series, _UNUSUAL * (way < 0 or option == _UNREAD)) >= sureness:
                return first + option
    return ""
