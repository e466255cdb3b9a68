"""Finding rows that are the sums of other rows."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ewa_pp.analysis.totals import HEAD, Totals, groupings
from ewa_pp.core import Array
from ewa_pp.tables.cells import select

_IMPLAUSIBLE = 8.0  # nats
_LEAST_TOTAL = 30  # smaller whole numbers add up by chance
_MOST_PARTS = 12  # rows under one subtotal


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


def summing_rows(rows: Totals, starts: Sequence[int]) -> list[int]:
    """Rows that sum others: below a table or a batch, or at its head."""
    parts = np.column_stack([part for part in (rows.size, rows.y) if part is not None])
    found: set[int] = set()
    sizes, keys = np.abs(parts[:, 0]), rows.keys
    if sizes.max() < 2 * sizes.min():
        return []
    if len(sizes) > 3 * HEAD and sizes.max() <= 2 * sizes[HEAD:-HEAD].max():  # no grand total
        parts, keys, starts = parts[:HEAD], select(keys, slice(HEAD)), [0]
    for _, series in groupings(keys, len(parts)):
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
            enough = sums and 2 * len(sums) >= groups
            if enough and sum(sums.values()) >= _IMPLAUSIBLE + np.log(groups):
                found |= set(map(int, sums))
    return sorted(found)
