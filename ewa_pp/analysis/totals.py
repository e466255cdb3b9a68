"""Totals in series, such as one for each arm, and what each row of a running total adds."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ewa_pp.core import Array, InputError, only_if
from ewa_pp.tables.cells import Place, Table
from ewa_pp.tables.dates import DATE

Cumulative = tuple[str, ...] | bool | None

HEAD = 1000  # the rows in which a pattern that runs through a table is looked for
_MOST_VALUES, _MOST_KEYS = 100, 4  # of a column that may tell series apart; of such columns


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
    return tuple(filter(None, names)) or ("",)  # no column: there is one series


def series_of(table: Table, names: Sequence[str], n: int) -> np.ndarray:
    """Codes (n,) that are equal where these columns are."""
    codes = np.zeros(n, dtype=int)
    for name in names:
        codes = pd.factorize(codes * (n + 1) + pd.factorize(table[name])[0] + 1)[0]
    return codes


def previous_in(series: np.ndarray) -> np.ndarray:
    """The row before each (n,) in its series; −1 for a first."""
    order, previous = np.argsort(series, kind="stable"), np.full(len(series), -1)
    same = np.diff(series[order]) == 0
    previous[order[1:][same]] = order[:-1][same]
    return previous


def steps_of(values: Array, previous: np.ndarray) -> Array:
    """Each value (n,) less its `previous` one."""
    return values - np.append(values, 0.0)[previous]


def increments(
    name: str, values: Array, series: np.ndarray, place: Place, rising: bool = True
) -> Array:
    """What each row (n,) adds to its `series`. If it must be `rising`, a fall is refused."""
    steps = steps_of(values, previous_in(series))
    if rising and (steps < 0).any():
        raise InputError(
            f"{name!r} falls at {place(int((steps < 0).argmax()))}, so it is no running total. Put "
            "the oldest rows first, and give --cumulative for each column that tells one series "
            "from another, such as the arm and the country"
            + only_if((steps[:-1] >= 0).all(), ". Or the last line is still being written")
        )
    return steps


def require_series(names: Sequence[str], table: Table, measured: Collection[str | None]) -> None:
    """Refuse to tell series apart by a column that is `measured`, or that holds dates."""
    for name in names:
        if name in measured or any(DATE.fullmatch(str(cell)) for cell in table[name][:1]):
            raise InputError(
                f"{name!r} changes along a running total, so it cannot tell one series from "
                "another. Give --cumulative the column of arms, and any of segments"
            )


def groupings(keys: Table, n: int) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    """The sets of `keys` that may tell series apart, the largest first, with their codes (n,)."""
    few = [name for name, column in keys.items() if len(pd.unique(column[:HEAD])) <= _MOST_VALUES]
    for count in range(min(len(few), _MOST_KEYS), -1, -1):
        for names in itertools.combinations(few[:_MOST_KEYS], count):
            yield names, series_of(keys, names, n)
