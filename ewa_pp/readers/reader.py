"""Files and other libraries' tables, as data frames. Text stays text, indexed by line number."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import os
import re
import shlex
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd

from ewa_pp.core import InputError, check_integer, only_if
from ewa_pp.options import ReadOptions, takes
from ewa_pp.readers.spelling import Spelling
from ewa_pp.tables import numerals
from ewa_pp.tables.cells import require_columns
from ewa_pp.tables.dates import DATE

OPEN_END = "ewa_pp.open_end"  # in a frame's attrs: the column whose last cell had no line end
LONG_FILE = 2**20  # bytes
_TOTAL = re.compile(r"(\w+ )?(sub)?totals?:?", re.I)
_LAYOUT = (
    " If the separator is not {!r}, give it with --sep (such as ';' or tab); if other lines stand "
    "above the header, count them in --skip-rows."
)
_SUFFIXES = dict(parquet="parquet", pq="parquet", gz="gzip", bz2="bz2", xz="xz", zip="zip")


def _open_zip(path: Any, _: str, **options: Any) -> IO[str]:
    with ZipFile(path) as archive:
        names = [
            n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")
        ]
        if len(names) != 1:
            raise InputError(f"{os.fspath(path)!r} must hold one file, not {len(names)}")
        return io.TextIOWrapper(archive.open(names[0]), **options)


_OPENERS: Any = {"csv": open, "gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open, "zip": _open_zip}
_UNREADABLE = csv.Error, LookupError, EOFError, OSError, zlib.error, lzma.LZMAError, BadZipFile


def _require_no_total(
    named: list[tuple[int, list[str]]], usual: list[str], missing: Collection[str]
) -> None:
    """Refuse a row that says Total where a `usual` one has a date, whether or not it adds up."""
    for k in [k for k, cell in enumerate(usual) if DATE.fullmatch(cell.strip())]:
        texts = {line: cells[k].strip() for line, cells in named if k < len(cells)}
        lines = [n for n, text in texts.items() if _TOTAL.fullmatch(text) and text not in missing]
        if lines:
            where, text = ", ".join(f"line {line}" for line in lines[:8]), texts[lines[0]][:60]
            raise InputError(
                f"a total of other rows stands at {where}, with {text!r} in place of a date, and "
                f"would count their units twice. Give --skip-marked {shlex.quote(text)}"
            )


def _records(
    lines: Iterable[str],
    wanted: Collection[str] | None,
    sep: str,
    skipped: int,
    marks: set[str],
    missing: Collection[str],
) -> pd.DataFrame:
    ended = True

    def watched() -> Iterator[str]:
        nonlocal ended
        for line in lines:
            ended = line.endswith(("\n", "\r"))
            yield line

    reader = csv.reader(watched(), delimiter=sep, skipinitialspace=True)
    filled = (cells for cells in reader if "".join(cells).strip())
    header = [name.strip() for name in next(filled, [])]
    if not header:
        raise InputError("the file is empty: it needs at least a header line")
    names = [name for name in header if name] if wanted is None else list(wanted)
    require_columns(names, header, _LAYOUT.format(sep))
    at = {name: k for k, name in enumerate(header)}
    positions, numbers, rows, last = [at[name] for name in names], [], [], reader.line_num
    named, usual = list[tuple[int, list[str]]](), list[str]()
    for cells in filled:
        line, before, last = reader.line_num + skipped, last, reader.line_num
        if marks and not marks.isdisjoint(map(str.strip, cells)):
            continue
        if len(cells) != len(header) and (
            len(cells) < len(header) or "".join(cells[len(header) :]).strip()
        ):
            raise InputError(
                f"line {line} has {len(cells)} cells, but the header has {len(header)}. Look "
                f"there for a line that is cut off or is not data, or for an unquoted {sep!r}."
                + only_if(not ended, " It has no line end: is it still being written?")
            )
        if last > before + 1 and any(
            part.count(sep) >= len(header) - 1 for cell in cells for part in cell.splitlines()[1:]
        ):
            raise InputError(f"a quotation mark left open has swallowed rows, up to line {line}")
        if "otal" in "".join(cells).lower():
            named.append((line, cells))
        else:
            usual = cells
        numbers.append(line)
        rows.append([cells[k].strip() for k in positions])
    _require_no_total(named, usual, missing)
    frame = pd.DataFrame(rows, pd.Index(numbers, name="line"), names, dtype=object)
    if not ended and numbers[-1:] == [reader.line_num + skipped] and header[-1] in names:
        frame.attrs[OPEN_END] = header[-1]
        *earlier, length = map(len, frame[header[-1]].iloc[-20:])
        if len(earlier) >= 5 and length < np.quantile(earlier, 0.2):
            frame.attrs["note"] = (
                f"line {numbers[-1]} has no line end, and its last cell is short. If it is still "
                "being written, these results are wrong: run again"
            )
    return frame


def _long_csv(path: Any, *given: Any) -> pd.DataFrame | None:
    if not Path(path).is_file() or Path(path).stat().st_size < LONG_FILE:
        return None
    from ewa_pp.readers import plain_csv

    return plain_csv.read(path, *given)


def _parquet(path: Any, wanted: Collection[str] | None, marks: set[str]) -> pd.DataFrame:
    import pyarrow
    from pyarrow import parquet

    try:
        with open(path, "rb") as file:
            source = parquet.ParquetFile(file)
            require_columns(wanted or (), source.schema_arrow.names)
            frame = as_frame(source.read(None if marks or wanted is None else list(wanted)))
    except pyarrow.ArrowException as error:
        raise InputError(f"{os.fspath(path)!r} cannot be read as Parquet: {error}") from None
    frame = frame.filter(regex="^(?!__index_level_)")  # the index of a frame that pandas saved
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    frame = frame[~frame.isin(list(marks)).any(axis=1)] if marks else frame
    return frame if wanted is None else frame[list(wanted)]


@takes(ReadOptions)
def read_table(given: dict[str, Any]) -> pd.DataFrame:
    """The named columns of a CSV or Parquet file, or all. Nothing is guessed."""
    o = ReadOptions(**given)
    path, columns, missing, encoding = o.path, o.columns, o.missing, o.encoding
    sep, name = "\t" if o.sep in ("tab", "\\t") else o.sep, repr(os.fspath(path))
    skip_rows = check_integer("the rows to skip", o.skip_rows, 0)
    if len(sep) != 1 or sep in '"\r\n':
        raise InputError("--sep must be one character or 'tab'")
    marks = numerals.marks(o.decimal, o.thousands)
    format = o.format or _SUFFIXES.get(Path(path).suffix.lower()[1:], "csv")
    strip, skipped = ({k} if isinstance(k, str) else set(k) for k in (o.strip, o.skip_marked))
    if format not in (*_OPENERS, "parquet"):
        raise InputError(f"--format is one of {', '.join(_OPENERS)} and parquet, not {format!r}")
    usual = format == "csv" and encoding in ("utf-8-sig", "utf-8") and sep != " "
    by_arrow = usual and o.labels is not None and not (skip_rows or skipped)
    rewritten = missing or strip or o.date_format or marks[0] != "." or marks[1]
    text = None if rewritten else o.labels
    try:
        if format == "parquet":
            frame = _parquet(path, columns, skipped)
        elif not by_arrow or (frame := _long_csv(path, columns, sep, text)) is None:
            with _OPENERS[format](path, "rt", encoding=encoding, newline="") as file:
                lines = itertools.islice(file, skip_rows, None)
                frame = _records(lines, columns, sep, skip_rows, skipped, missing)
    except UnicodeError:
        raise InputError(
            f"{name} is not text in the encoding {encoding}. Name the right one with --encoding, "
            "such as cp1252 or utf-16. For a Parquet or compressed file, give --format; a "
            "spreadsheet must first be saved as CSV"
        ) from None
    except _UNREADABLE as error:
        if getattr(error, "filename", None):
            raise
        raise InputError(f"{name} cannot be read as {format}: {error}") from None
    order = sorted(strip, key=lambda affix: (-len(affix), affix))
    return Spelling(set(missing), o.date_format, *marks, order).undone(frame)


def as_frame(rows: Any) -> pd.DataFrame:
    """A pandas, polars or Arrow table, as pandas."""
    if isinstance(rows, pd.DataFrame):
        return rows
    if hasattr(rows, "__arrow_c_stream__") and not hasattr(rows, "dtype"):
        import pyarrow

        return pyarrow.table(rows).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    raise InputError(
        f"the rows must be a pandas, polars or Arrow table, not a {type(rows).__name__}"
        + only_if(hasattr(rows, "collect"), ": collect() it first")
    )
