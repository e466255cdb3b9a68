"""Parquet files and folders, and other libraries' tables."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ewa_pp.core import InputError, only_if
from ewa_pp.readers import grid
from ewa_pp.readers.part import Part
from ewa_pp.readers.request import HEAD, Reading, Request

MAX_CELLS = 5 * 10**8
_BYTES = "binary", "large_binary", "binary_view", "string_view"
# A day inside what Python's dates, and nanoseconds, can hold: any zone's clock stays within it.
_CALENDAR = datetime(1, 1, 2), datetime(9999, 12, 31)
_IN_NANOSECONDS = datetime(1677, 9, 23), datetime(2262, 4, 10)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Text for bytes, which is how some writers store it, and floats for decimals."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), plain_type(kind.value_type))
    if pa.types.is_decimal(kind):
        return pa.float64()
    return pa.string() if str(kind) in _BYTES else kind


def _ends(kind: Any) -> tuple[datetime, datetime]:
    return _IN_NANOSECONDS if getattr(kind, "unit", None) == "ns" else _CALENDAR


def _zoned_within_calendar(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame whose times can all be told in their own zones."""
    found = frame
    for k, kind in enumerate(frame.dtypes):
        if isinstance(kind, pd.DatetimeTZDtype):
            found = frame.copy(deep=False) if found is frame else found
            ends = np.array(_ends(kind), f"datetime64[{kind.unit}]")
            times = pd.DatetimeIndex(frame.iloc[:, k].dt.tz_convert(None).to_numpy().clip(*ends))
            found.isetitem(k, times.tz_localize("UTC").tz_convert(kind.tz))
    return found


def _within_calendar(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Times such as a database's "infinity", moved to the ends of Python's calendar."""
    import pyarrow.compute as pc

    ends, whole = pa.array(_ends(column.type)).cast(column.type), f"int{column.type.bit_width}"
    low, high = ends.cast(whole)
    late = pc.max_element_wise(column.cast(whole), low, skip_nulls=False)
    return pc.min_element_wise(late, high, skip_nulls=False).cast(column.type)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return _within_calendar(column)
    try:
        return column.cast(plain_type(kind))
    except pa.ArrowInvalid:  # bytes that are no text, such as identifiers, stay as they are
        return column


def as_text(column: Any) -> list[str]:
    """The cells of a short Arrow column."""
    return [*map(str, _plain(column).to_pylist())]


def as_frame(rows: Any) -> pd.DataFrame:
    """A pandas, polars or Arrow table, as pandas."""
    if isinstance(rows, pd.DataFrame):
        return _zoned_within_calendar(rows)
    if hasattr(rows, "__arrow_c_stream__") and not hasattr(rows, "dtype"):
        table = rows.to_arrow() if hasattr(rows, "to_arrow") else pa.table(rows)
        table = pa.table([*map(_plain, table.columns)], table.column_names)
        return table.to_pandas(integer_object_nulls=True)
    raise InputError(
        f"the rows must be a file, or a pandas, polars or Arrow table, not a {type(rows).__name__}"
        + only_if(hasattr(rows, "collect"), ": collect() it first")
    )


def files_in(path: Path) -> list[Path]:
    """A file; or those of a folder, with part-2 before part-10."""
    if not path.is_dir():
        return [path]
    inner = ((file, file.relative_to(path).parts) for file in path.rglob("*") if file.is_file())
    found = [file for file, parts in inner if not any(part[0] in "._" for part in parts)]
    if not found:
        raise InputError(f"the folder {str(path)!r} has no files")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda m: m[0].zfill(20), str(file)))


def read_parquet(path: Path, request: Request, reading: Reading) -> Part:
    """The table in a file, or in a folder, whose subfolders may name columns, as in arm=b."""
    from pyarrow import dataset

    checked = dataset.ParquetFileFormat(
        default_fragment_scan_options=dataset.ParquetFragmentScanOptions(
            page_checksum_verification=True
        )
    )
    path.stat()
    files = [str(file.absolute()) for file in files_in(path)]
    layout = {"partitioning": "hive", "partition_base_dir": str(path.absolute())}
    try:
        source = dataset.dataset(files, format=checked, **layout if path.is_dir() else {})
        written = [name for name in source.schema.names if not name.startswith("__index_level_")]
        header = grid.unique(request.renamed(written), request)
        head = [*zip(*map(as_text, source.head(HEAD, columns=written).columns), strict=True)]
        kept = range(len(header)) if reading.options.skip_marked else None
        at = kept or grid.positions(header, head, request)
        nested = {field.name for field in source.schema if pa.types.is_nested(field.type)}
        at = [k for k in at if written[k] not in nested or request.wants(header[k])]
        if (cells := source.count_rows() * len(at)) > MAX_CELLS:
            raise InputError(
                f"{str(path)!r} has {cells:,} cells in the columns that are needed, and the limit "
                f"in memory is {MAX_CELLS:,}. Round or drop columns until its rows can be pooled, "
                "or use a DaskSequence, or give an Experiment one batch at a time"
            )
        table = source.to_table([written[k] for k in at]).rename_columns([header[k] for k in at])
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{str(path)!r} cannot be read as Parquet: {error}") from None
    reading.say("Parquet" + only_if(path.is_dir(), f", in {len(files):,} files"))
    return Part("", as_frame(table).set_axis(pd.RangeIndex(1, len(table) + 1)), header)
