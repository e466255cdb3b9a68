"""What pooled rows cannot show, and so is looked for while their file is read."""

import math
import zlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ewa_pp.core import Array, tiles
from ewa_pp.readers.arrow import as_frame, as_text
from ewa_pp.readers.counting import Coded

_CHECKED, _MOST_COPIES = 2**16, 10  # rows; times that a table may have been pasted
_STRETCH, _BITS, _PLAIN = 256, 3, 4.5  # rows; of a code; standard errors
_SPAN, _RUN, _RANDOM = 2048, 512, 60  # rows for each landmark; rows in it; its bytes when packed
_MIX = np.random.default_rng(0).integers(2**63, size=_RUN // 8, dtype=np.uint64) | np.uint64(1)


def _unevenness(codes: np.ndarray) -> Array:
    """How much more the stretches of byte `codes` (n,) differ than chance has them, shape (3, 2).

    For each of the codes' last three bits: the sums of each stretch's excess, and of its square.
    """
    found, count = np.zeros((_BITS, 2)), len(codes) // _STRETCH
    words = codes[: count * _STRETCH].view(np.uint64).reshape(count, _STRETCH // 8)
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


def _as_bytes(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The last byte of numbers[codes], (n,)."""
    table = numbers.astype(np.uint8)
    if len(table) > 256:
        return table.take(codes)
    cells = codes.astype(np.uint8).tobytes()  # bytes are looked up quicker than an array is
    return np.frombuffer(cells.translate(table.tobytes().ljust(256)), np.uint8)


def _numbered(values: Iterable[Any], known: dict[Any, int]) -> np.ndarray:
    """A number for each value, which is the same for an equal one that is `known`."""
    return np.array([known.setdefault(value, len(known)) for value in values], dtype=int)


class Watch:
    """Over the batches of a file: which `columns` change their mix, and whether rows come twice.

    The mix is judged over whole blocks, which end at the `edges`, wherever the batches are cut.
    """

    def __init__(self, columns: Sequence[str], edges: np.ndarray) -> None:
        self._columns, self._edges = columns, set(edges.tolist())
        self._labels, self._block = [dict[str, int]() for _ in columns], list[list[np.ndarray]]()
        self._uneven = np.zeros((len(columns), _BITS, 2))
        self._kinds, self._landmarks, self._copy = dict[Any, int](), set[int](), False

    def _end_block(self) -> None:
        if self._block:
            columns = zip(*self._block, strict=True)
            self._uneven += [_unevenness(np.concatenate(pieces)) for pieces in columns]
        self._block = []

    def add(
        self, columns: Sequence[Coded], key: np.ndarray, first: np.ndarray, cuts: Sequence[int]
    ) -> None:
        """Take a batch, up to the last of its `cuts`, which are row numbers in the file.

        `key` (n,) is equal for equal rows, and `first` (k,) has a row with each key.
        """
        small, rows = [], []
        for (codes, values), known in zip(columns, self._labels, strict=True):
            numbers = _numbered(as_text(values), known)
            small.append(_as_bytes(numbers, codes))
            rows.append(numbers[codes[first]].tolist())
        for start, end in pairwise(cuts):
            self._block.append([own[start - cuts[0] : end - cuts[0]] for own in small])
            if end in self._edges:
                self._end_block()
        kinds = np.zeros(key.max() + 1, int)
        kinds[key[first]] = _numbered(zip(*rows, strict=True), self._kinds)
        marks = _as_bytes(kinds, key[: cuts[-1] - cuts[0]])
        self._copy = self._copy or _copied(marks, self._landmarks)

    def found(self) -> dict[str, Any]:
        """After the last batch."""
        self._end_block()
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
