"""The distinct rows of a batch, piece by piece."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

_DIRECT = 2**16  # kinds of rows, up to which each has a counter of its own


class Coded(NamedTuple):
    """A column as `codes` (n,), which are positions in an Arrow array of `values`."""

    codes: np.ndarray
    values: Any


def coded(column: Any) -> Coded:
    """For an Arrow column. A blank is one more value."""
    own = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    values, codes = own.dictionary, own.indices
    if codes.null_count:
        codes = codes.fill_null(len(values))
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    return Coded(np.asarray(codes), values)


def kinds_of(columns: Sequence[Coded]) -> np.ndarray:
    """A small number (n,) that is equal just where all the `columns`' codes are."""
    key, count = np.zeros(len(columns[0].codes), np.int32), 1
    for codes, values in columns:
        size = len(values)
        key = key.astype(np.int64) if count * size > _DIRECT else key
        key *= size
        key += codes
        if (count := count * size) > _DIRECT:
            key, distinct = pd.factorize(key)
            count = len(distinct)
    return key


def distinct_rows(key: np.ndarray, edges: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Between each two `edges`, the first row (k,) with each `key` (n,), and how many have it."""
    firsts, counts = [], []
    for start, stop in pairwise(edges):
        each, length = np.bincount(own := key[start:stop]), 1024
        while len(first := np.unique(own[:length], return_index=True)[1]) < np.count_nonzero(each):
            length *= 8
        firsts.append(start + first)
        counts.append(each[each > 0])
    return np.concatenate(firsts), np.concatenate(counts)
