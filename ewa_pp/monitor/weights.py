"""A table of frequencies, as the units that it counts.

Such a table is ordered by its outcomes, which no stream is. So each tabulation's units are put in
a random order. One ends where a batch does, or where all its rows come again, as on the next day.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from ewa_pp.analysis.totals import series_of
from ewa_pp.core import InputError
from ewa_pp.data import COUNT, is_count
from ewa_pp.tables.cells import Place, Table, size
from ewa_pp.tables.design import require

MAX_UNITS = 5_000_000


def returns(kinds: list[int]) -> list[int]:
    """Where each piece of rows begins, if one ends when a kind of row comes again."""
    starts, seen = [0], set[int]()
    for k, kind in enumerate(kinds):
        if kind in seen:
            starts.append(k)
            seen.clear()
        seen.add(kind)
    return starts


def _tabulations(kinds: list[int]) -> list[int]:
    """Where each of a batch's begins. Pieces that lack many kinds of row are sorted, not days."""
    starts = returns(kinds)
    whole = np.median(np.diff([*starts, len(kinds)])) >= 0.7 * len(set(kinds))
    return starts if whole else [0]


def spread(
    table: Table, name: str, rows: np.ndarray, stops: Sequence[int], seed: int, place: Place
) -> np.ndarray:
    """The position of each unit's row, for the usable `rows` and the column of weights `name`."""
    counts, wanted = table[name][rows], f"{COUNT}: a frequency, not a survey weight"
    require(is_count(counts), name, counts, wanted, lambda k: place(int(rows[k])))
    if counts.sum() > MAX_UNITS:
        raise InputError(
            f"the weights add up to {counts.sum():,.0f} units; the limit is {MAX_UNITS:,}. Give "
            "totals instead, with the binomial family's trials or a count's exposure"
        )
    kinds = series_of(table, [other for other in table if other != name], size(table))[rows]
    edges = np.unique([0, *np.searchsorted(rows, stops), len(rows)]).tolist()
    starts = [
        a + k for a, b in itertools.pairwise(edges) for k in _tabulations(kinds[a:b].tolist())
    ] or [0]
    parts = zip(starts, np.split(rows, starts[1:]), np.split(counts, starts[1:]), strict=True)
    units = ((start, np.repeat(part, times.astype(int))) for start, part, times in parts)
    return np.concatenate([np.random.default_rng([seed, k]).permutation(own) for k, own in units])
