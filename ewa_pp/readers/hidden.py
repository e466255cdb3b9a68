"""What pooled rows cannot show, and so is looked for while their file is read."""

import math
import zlib
from typing import Any

import numpy as np
import pandas as pd

from ewa_pp.core import Array, tiles

_STRETCH, _BITS, _PLAIN = 256, 3, 4.5  # rows; of a code; standard errors
_SPAN, _RUN, _RANDOM = 2048, 512, 60  # rows for each landmark; rows in it; its bytes when packed
_MIX = np.random.default_rng(0).integers(2**63, size=_RUN // 8, dtype=np.uint64) | np.uint64(1)


def _marks(table: Any, known: dict[Any, int]) -> list[int]:
    """A byte for each row, which is the same for an equal row that is `known`."""
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [known.setdefault(row, len(known) % 256) for row in rows]


def unevenness(codes: np.ndarray) -> Array:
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


def moves(sums: Array) -> bool:
    """Whether the total `unevenness` of a column's pieces is beyond chance."""
    return any(total > _PLAIN * math.sqrt(squares) for total, squares in sums.tolist())


def copied(marks: np.ndarray, seen: set[int]) -> bool:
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
