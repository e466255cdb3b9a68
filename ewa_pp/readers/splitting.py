"""Text to cells: by Arrow, which is quick, or by DuckDB, which also takes rows of other lengths."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from pyarrow import csv

from ewa_pp.core import InputError, only_if
from ewa_pp.readers.text import MAX_LINE

_OPTIONS = (
    "auto_detect = false, header = false, null_padding = true, parallel = false, nullstr = chr(0), "
    "quote = '\"', escape = '\"', comment = '', strict_mode = false"
)
_OFFLINE: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def _ragged(data: bytes, sep: str, names: list[str], kept: list[str]) -> pa.Table:
    import duckdb

    chosen = ", ".join(f'"{name}"' for name in kept)
    query = f"SELECT {chosen} FROM read_csv(?, delim = ?, columns = ?, {_OPTIONS})"
    with TemporaryDirectory() as folder, closing(duckdb.connect(config=_OFFLINE)) as link:
        (file := Path(folder, "rows.csv")).write_bytes(data)
        link.execute("SET enable_progress_bar = false")
        try:
            given = [str(file), sep, dict.fromkeys(names, "VARCHAR")]
            return pa.table(link.sql(query, params=given).arrow())
        except duckdb.Error as error:
            long = only_if("line size" in str(error).lower(), f", or of {MAX_LINE:,} bytes")
            raise InputError(
                "the file cannot be read as a table. Look for a line with a quotation mark left "
                f"open{long}, or give --format"
            ) from None


def split(data: bytes, sep: str, width: int, kept: Sequence[int]) -> pa.Table:
    """The `kept` columns of so many, the last, and one more. A row that is short ends in nulls."""
    names = [*map(str, range(width + 1))]
    wanted = [names[k] for k in dict.fromkeys([*kept, width - 1, width])]
    quotes = b'"' in data
    if sep.isascii() and not (quotes and f'{sep} "'.encode() in data):
        with suppress(pa.ArrowInvalid):
            return csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=names[:-1]),
                csv.ParseOptions(delimiter=sep, newlines_in_values=quotes),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()),
                    include_columns=wanted,
                    include_missing_columns=True,
                ),
            )
    return _ragged(data, sep, names, wanted)
