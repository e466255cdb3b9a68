"""What an analysis remembers of rows that it no longer holds, at a cost that follows new rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from pandas.util import hash_array

from ewa_pp.core import tiles
from ewa_pp.tables.cells import Table, is_labels, size

Digest = tuple[int, int]  # the sum of the cells' hashes, and of those times their row numbers
EMPTY: Digest = 0, 0
_WORD = 2**64


def _cell_hashes(column: np.ndarray) -> np.ndarray:
    """A blank is the same among labels and numbers, since a column's kind may be settled later."""
    if is_labels(column):
        codes, distinct = pd.factorize(column)
        blank = np.isin(distinct, ("", "NA", "NaN", "nan"))
        return np.where(blank, np.uint64(0), hash_array(distinct, categorize=False))[codes]
    return np.where(np.isnan(column), np.uint64(0), hash_array(column + 0.0))  # −0 is 0


def _hashes(column: np.ndarray, start: int) -> np.ndarray:
    rows = np.arange(start + 1, start + len(column) + 1, dtype=np.uint64)
    return hash_array(_cell_hashes(column) + rows)


def row_hashes(table: Table) -> np.ndarray:
    """One (n,) for each row, wherever it stands."""
    hashes = np.zeros(size(table), dtype=np.uint64)
    for some, column in product(tiles(len(hashes), 2**16), table.values()):
        hashes[some] = hash_array(hashes[some] + _cell_hashes(column[some]))
    return hashes


def _digest(hashes: np.ndarray, start: int, before: Digest) -> Digest:
    rows = np.arange(start + 1, start + len(hashes) + 1, dtype=np.uint64)
    return (before[0] + int(hashes.sum())) % _WORD, (before[1] + int(hashes @ rows)) % _WORD


def digest(column: np.ndarray, start: int = 0, before: Digest = EMPTY) -> Digest:
    """The digest of a column's cells from row `start` on, added to that of those `before`."""
    return _digest(_hashes(column, start), start, before)


def less(whole: Digest, part: Digest) -> Digest:
    """The digest of some cells, without a `part` of them."""
    return (whole[0] - part[0]) % _WORD, (whole[1] - part[1]) % _WORD


def table_digest(table: Table, start: int = 0, before: Digest = EMPTY) -> Digest:
    """The same for whole rows."""
    hashes = np.zeros(size(table), dtype=np.uint64)
    for column in table.values():
        hashes = hash_array(hashes + _hashes(column, start))
    return _digest(hashes, start, before)


def changed_row(then: Digest, now: Digest, rows: int) -> int | None:
    """The position of the row in which two digests differ, if there is just one."""
    change, moment = (np.uint64(each) for each in less(now, then))
    matches = np.flatnonzero(np.arange(1, rows + 1, dtype=np.uint64) * change == moment)
    return int(matches[0]) if len(matches) == 1 else None


@dataclass(frozen=True)
class Names:
    """A set that is never changed, and grows without copying more than a share of what it holds."""

    parts: tuple[frozenset[str], ...] = ()

    def __contains__(self, name: str) -> bool:
        return any(name in part for part in self.parts)

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def first_among(self, names: np.ndarray) -> int | None:
        """The position of the first of `names` (n,) that is in the set."""
        if all(part.isdisjoint(names) for part in self.parts):
            return None
        return next(k for k, name in enumerate(names) if name in self)

    def added(self, names: Iterable[str]) -> "Names":
        """With more names."""
        parts, last = [*self.parts], frozenset(names)
        while parts and len(parts[-1]) <= 2 * len(last):
            last |= parts.pop()
        return Names((*parts, last)) if last else self
