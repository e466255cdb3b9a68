"""Long CSV files that have nothing to be explained, read by Arrow.

The result is that of the line-by-line reader, which takes every other file and names its faults.
"""

import csv
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv as arrow_csv

_BLANKS = pa.array(["", "NA", "NaN", "nan"])
_DECIMAL = re.compile(r"[-+]?(\d*\.(\d{1,2}|\d{4,})|(0|\d{4,})\.\d+)")  # no thousands look so
_HEAD = 1000


def _numbers(column: pa.ChunkedArray) -> np.ndarray | None:
    """The column (n,), if it holds only finite numbers and blanks, and no point marks thousands."""
    if not any(map(_DECIMAL.fullmatch, column[:_HEAD].to_pylist())) and (
        compute.any(compute.match_substring(column, ".")).as_py()
    ):
        return None
    blank = compute.is_in(column, _BLANKS)
    if compute.any(blank).as_py():
        column = compute.if_else(blank, None, column)
    try:
        numbers = column.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return numbers.to_numpy() if compute.all(compute.is_finite(numbers)).as_py() else None


def _text(column: pa.ChunkedArray) -> np.ndarray:
    coded = column.combine_chunks().dictionary_encode()
    distinct = np.array([cell.strip() for cell in coded.dictionary.to_pylist()], dtype=object)
    return distinct[coded.indices.to_numpy()]


def _table(data: bytes, wanted: Collection[str] | None, sep: str) -> pa.Table | None:
    """The cells as text, if each line is one row, and none could be a total or be cut off."""
    odd = b"otal", b"OTAL", b' "'
    start = data.find(b"\n") + 1
    if not data.endswith(b"\n") or any(data.find(text, start) >= 0 for text in odd):
        return None
    try:
        lines = data[:start].decode("utf-8-sig").splitlines()
        (header,) = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=True)
        header = [name.strip() for name in header]
        names = [name for name in header if name] if wanted is None else list(wanted)
        if not names or any(header.count(name) != 1 for name in names):
            return None
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=header, skip_rows=1),
            arrow_csv.ParseOptions(delimiter=sep, newlines_in_values=b'"' in data),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), include_columns=names
            ),
        )
    except (ValueError, csv.Error):
        return None
    return table if len(table) == data.count(b"\n") - 1 else None


def read(
    path: str | os.PathLike[str],
    wanted: Collection[str] | None,
    sep: str,
    text: Collection[str] | None,
) -> pd.DataFrame | None:
    """The `wanted` columns. Unless `text` is None or names them, plain numbers come as floats."""
    if (table := _table(Path(path).read_bytes(), wanted, sep)) is None:
        return None
    columns: dict[str, Any] = {}
    filled = np.zeros(len(table), dtype=bool)
    for name, column in zip(table.column_names, table.columns, strict=True):
        numbers = None if text is None or name in text else _numbers(column)
        cells = columns[name] = _text(column) if numbers is None else numbers
        if not filled.all():
            filled |= cells != "" if numbers is None else ~np.isnan(cells)
    index = pd.RangeIndex(2, len(table) + 2, name="line")
    del table, column
    pa.default_memory_pool().release_unused()
    series = {name: pd.Series(c, index, c.dtype, copy=False) for name, c in columns.items()}
    return pd.DataFrame(series, copy=False) if filled.all() else None  # a blank line is no row
