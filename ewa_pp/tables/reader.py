"""A delimited text file as a table of text, indexed by line number."""

import csv
import itertools
import os
import re
from collections.abc import Collection, Iterable

import pandas as pd

from ewa_pp.core import InputError
from ewa_pp.tables.cells import require_columns

_LAYOUT = (
    " If the separator is not {!r}, give it with --sep (such as ';' or tab); if other lines stand "
    "above the header, count them in --skip-rows."
)
_WITH_MARK = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.I)


def _records(
    lines: Iterable[str], wanted: Collection[str] | None, sep: str, skipped: int
) -> tuple[list[str], list[int], list[list[str]]]:
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    filled = (cells for cells in reader if "".join(cells).strip())
    header = [name.strip() for name in next(filled, [])]
    if not header:
        raise InputError("the file is empty: it needs at least a header line")
    names = [name for name in header if name] if wanted is None else list(wanted)
    require_columns(names, header, _LAYOUT.format(sep))
    positions, numbers, rows = [header.index(name) for name in names], [], []
    last = reader.line_num
    for cells in filled:
        line = reader.line_num + skipped
        if len(cells) != len(header) and (
            len(cells) < len(header) or "".join(cells[len(header) :]).strip()
        ):
            raise InputError(
                f"line {line} has {len(cells)} cells, but the header has {len(header)}. Look "
                f"there for a line that is cut off or is not data, or for an unquoted {sep!r}."
            )
        if reader.line_num > last + 1 and any(
            part.count(sep) >= len(header) - 1 for cell in cells for part in cell.splitlines()[1:]
        ):
            raise InputError(f"a quotation mark left open has swallowed rows, up to line {line}")
        last = reader.line_num
        numbers.append(line)
        rows.append([cells[k].strip() for k in positions])
    return names, numbers, rows


def _with_points(name: str, column: pd.Series) -> pd.Series:
    numeric = column.map(_WITH_MARK.fullmatch).notna()
    pointed = column[numeric & column.str.contains(".", regex=False)]
    if len(pointed):
        raise InputError(
            f"column {name!r} has {pointed.iloc[0]!r} at line {pointed.index[0]}, but --decimal "
            "says that the mark is a comma. Remove thousands marks, or leave --decimal out"
        )
    return column.mask(numeric, column.str.replace(",", "."))


def read_table(
    path: str | os.PathLike[str],
    columns: Collection[str] | None = None,
    sep: str = ",",
    decimal: str = ".",
    encoding: str = "utf-8-sig",
    skip_rows: int = 0,
    missing: Collection[str] = (),
) -> pd.DataFrame:
    """The named columns, or all. Nothing is guessed, and only empty rows are passed over."""
    sep = "\t" if sep in ("tab", "\\t") else sep
    if len(sep) != 1 or sep in '"\r\n' or decimal not in (".", ","):
        raise InputError("--sep must be one character or 'tab', and --decimal must be '.' or ','")
    try:
        with open(path, encoding=encoding, newline="") as file:
            lines = itertools.islice(file, skip_rows, None)
            names, numbers, rows = _records(lines, columns, sep, skip_rows)
    except UnicodeError:
        raise InputError(
            f"{os.fspath(path)!r} is not text in the encoding {encoding}. Name the right one with "
            "--encoding, such as cp1252 or utf-16; a spreadsheet must first be saved as CSV"
        ) from None
    except (csv.Error, LookupError) as error:
        raise InputError(f"{os.fspath(path)!r} cannot be read: {error}") from None
    frame = pd.DataFrame(rows, pd.Index(numbers, name="line"), names, dtype=object)
    frame = frame.mask(frame.isin(list(missing)), "")
    if decimal == "," and rows:
        frame = frame.apply(lambda column: _with_points(str(column.name), column))
    codes = pd.to_numeric([code.replace(decimal, ".") for code in missing], errors="coerce")
    if rows and (codes := [code for code in codes if code == code]):  # -999 is also -999.0
        frame = frame.mask(frame.apply(pd.to_numeric, errors="coerce").isin(codes), "")
    return frame


def as_frame(rows: object) -> pd.DataFrame:
    """A table that a user hands in."""
    if not isinstance(rows, pd.DataFrame):
        raise InputError(f"the rows must be a pandas DataFrame, not a {type(rows).__name__}")
    return rows
