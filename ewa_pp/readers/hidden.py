"""What pooled rows cannot show, and so is looked for while their file is read."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ewa_pp.core import Array, tiles
from ewa_pp.readers.arrow import as_frame

_CHECKED, _MOST_COPIES = 2**16, 10  # rows; times that a table may have been pasted
_STRETCH, _BITS, _PLAIN = 256, 3, 4.5  # rows; of a code; standard errors
_SPAN, _RUN, _RANDOM = 2048, 512, 60  # rows for each landmark; rows in it; its bytes when packed
_MIX = np.random.default_rng(0).integers(2**63, size=_RUN // 8, dtype=np.uint64) | np.uint64(1)


def _unevenness(codes: np.ndarray) -> Array:
    """How much more the stretches of some `codes` (n,) differ than chance has them, shape (3, 2).

    For each of the codes' last three bits: the sums of each stretch's excess, and of its square.
    """
    found, count = np.zeros((_BITS, 2)), len(codes) // _STRETCH
    words = codes[: count * _STRETCH].astype(np.uint8).view(np.uint64).reshape(count, _STRETCH // 8)
    for bit, own in enumerate(found if count > 3 else ()):
        if (ones := words & np.uint64(0x0101010101010101 << bit)).any():
            shares = np.bitwise_count(ones).sum(axis=1, dtype=np.int16) / _STRETCH
            if variance := (mean := shares.mean()) * (1 - mean) / _STRETCH * (1 - 1 / count):
                excess = (shares - mean) ** 2 / variance - 1
                own += excess.sum(), excess @ excess
    return found


def _moves(sums: Array) -> bool:
    """Whether the total unevenness of a column's pieces is beyond chance."""
    return any(total > _PLAIN * math.sqrt(squares) for total, squares in sums.tolist())


def _copied(marks: np.ndarray, seen: set[int]) -> bool:
    """Whether rows, as one byte (n,) each, repeat a run that was `seen`. Theirs are added to those.

    Each span's landmark begins where a hash of 16 rows is largest, so a copy mostly has the same
    ones wherever it lies. A run that packs well is a pattern, and no copy.
    """
    if (count := (len(marks) - _RUN) // _SPAN) < 1:
        return False
    words = np.ndarray(len(marks) - 7, np.uint64, marks, strides=1)
    starts = np.empty(count, dtype=np.intp)
    for some in tiles(count, 16):
        own = words[some.start * _SPAN : some.stop * _SPAN + 8] * _MIX[0]
        own = (own[:-8] >> np.uint64(7)) ^ own[8:]
        starts[some] = own.reshape(-1, _SPAN).argmax(axis=1)
    runs = words[(starts + _SPAN * np.arange(count))[:, None] + np.arange(0, _RUN, 8)]
    hashes = pd.util.hash_array(runs.ravel()).reshape(runs.shape) @ _MIX
    for run, own_hash in zip(runs, hashes.tolist(), strict=True):
        if own_hash in seen and len(zlib.compress(run.tobytes())) > _RANDOM:
            return True
        seen.add(own_hash)
    return False


class Watch:
    """Over the batches of a file: which `columns` change their mix, and whether rows come twice."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns, self._uneven = columns, np.zeros((len(columns), _BITS, 2))
        self._marks, self._landmarks, self._copy = dict[Any, int](), set[int](), False

    def mix(self, codes: Sequence[np.ndarray]) -> None:
        """Take each column's `codes` (n,), for rows within one block."""
        self._uneven += [*map(_unevenness, codes)]

    def run(self, key: np.ndarray, first: np.ndarray, distinct: pa.Table) -> None:
        """Take rows as their `key` (n,), of which those at `first` (k,) are the `distinct` ones."""
        rows = zip(*(column.to_pylist() for column in distinct.columns), strict=True)
        marks = np.zeros(key.max() + 1, np.uint8)  # of each kind of row, the same in every batch
        marks[key[first]] = [self._marks.setdefault(row, len(self._marks) % 256) for row in rows]
        self._copy = self._copy or _copied(marks.take(key), self._landmarks)

    @property
    def found(self) -> dict[str, Any]:
        moving = [k for k, sums in zip(self._columns, self._uneven, strict=True) if _moves(sums)]
        return {"moving": moving, "copied": self._copy}


class FirstRows:
    """Single rows for the checks, from a file of so many `rows` with this `schema`.

    They are the first ones. If the same come again at a half of the file, or a third and so on,
    they are followed by that copy. That finds a pasted table whose rows `Watch` takes as a pattern.
    """

    def __init__(self, rows: int, schema: pa.Schema) -> None:
        parts = [k for k in range(2, _MOST_COPIES + 1) if not rows % k and 2 * rows > k * _CHECKED]
        self._samples = {start: list[pa.Table]() for start in (0, *(rows // k for k in parts))}
        self._schema, self._seen = schema, 0

    def add(self, batch: pa.RecordBatch) -> None:
        for start, sample in self._samples.items():
            low, high = max(start - self._seen, 0), min(start + _CHECKED - self._seen, len(batch))
            if low < high:
                sample.append(pa.table(batch[low:high]).cast(self._schema))
        self._seen += len(batch)

    def _from(self, start: int) -> pd.DataFrame:
        frame = as_frame(pa.concat_tables(self._samples[start]))
        return frame.set_axis(pd.RangeIndex(start + 1, start + len(frame) + 1))

    def frame(self) -> pd.DataFrame | None:
        """The rows, under their numbers in the file; None if it has none."""
        if not self._seen:
            return None
        first, *later = map(self._from, self._samples)
        half = first[: _CHECKED // 2]
        for other in (each[: len(half)] for each in later):
            if other.set_axis(half.index).equals(half):
                return pd.concat([half, other])
        return first
