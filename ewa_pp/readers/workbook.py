"""Spreadsheets, which calamine reads."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ewa_pp.core import InputError
from ewa_pp.readers import grid
from ewa_pp.readers.part import Part
from ewa_pp.readers.request import HEAD, Reading, Request
from ewa_pp.tables.cells import listing, matched

MAX_UNPACKED, MAX_CELLS = 500_000_000, 30_000_000
_EXTENT = re.compile(rb'dimension ref="([A-Z]+)(\d+):([A-Z]+)(\d+)"')


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**k for k, letter in enumerate(letters[::-1]))


def _require_small(path: Path) -> None:
    """A sheet is held whole, with every empty cell between its corners."""
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise InputError(
                f"{str(path)!r} unpacks to over {MAX_UNPACKED:,} bytes, which is the limit for a "
                "workbook. Save it as CSV"
            )
        for member in archive.infolist():
            with archive.open(member) as file:
                found = _EXTENT.search(file.read(4096))
                while file.read(2**20):  # a member that is longer than it says fails its checksum
                    pass
            if found and _column_number(found[3]) * int(found[4]) > MAX_CELLS:
                raise InputError(
                    f"{str(path)!r} has a sheet that reaches {(found[3] + found[4]).decode()}, and "
                    f"the limit is {MAX_CELLS:,} cells. Clear the stray cells, or save it as CSV"
                )


def _text(cell: Any) -> str:
    """A number keeps every digit, and is written so that its point cannot mark thousands."""
    if isinstance(cell, float):
        written = repr(cell).removesuffix(".0")
        return written + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", written) else written
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime) else str(cell).strip()


def _sheet(name: str, rows: list[list[Any]], request: Request, reading: Reading) -> Part:
    skip = reading.options.skip_rows or 0
    first = [[*map(_text, row)] for row in rows[skip : skip + 2 * HEAD]]
    top = grid.header_among(first, Request() if skip else request)
    written, head = first[top], first[top + 1 :]
    header = grid.unique(request.renamed(written), request)
    rows, line = rows[skip + top + 1 :], skip + top + 1
    index = pd.RangeIndex(line + 1, line + 1 + len(rows), name="line")
    cells = {key: [_text(row[k]) for row in rows] for k, key in enumerate(header)}
    return Part(name, pd.DataFrame(cells, index, dtype=grid.TEXT), header, head)


def _alike(parts: list[Part], request: Request) -> list[Part]:
    """The sheets with most of the wanted columns, and then most cells. Their names count as one."""

    def group(first: Part) -> list[Part]:
        wanted = {name for name in first.header if request.wants(name)}
        alike = (p for p in parts if {name for name in p.header if request.wants(name)} == wanted)
        return [*alike] if wanted else [first]

    def rank(sheets: list[Part]) -> tuple[int, int]:
        absent = {*request.columns} - {*sheets[0].header, "sheet"}
        named = len(sheets) > 1 and len(absent) == 1 and absent.isdisjoint(request.outcomes)
        return named - len(absent), sum(p.frame.size for p in sheets)

    return max(map(group, parts), key=rank)


def read(path: Path, request: Request, reading: Reading) -> list[Part]:
    """The sheets that are named, or else the visible ones that have the most wanted columns."""
    if is_zipfile(path):
        _require_small(path)
    try:
        with open(path, "rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        every = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        names = [each.name for each in every if each.visible == SheetVisibleEnum.Visible]
        if chosen := reading.options.sheet:
            at = matched(chosen, present := [each.name for each in every])
            if absent := [name for name in chosen if name not in at]:
                raise InputError(f"there is no sheet {absent[0]!r}, only {listing(present, 25)}")
            names = [present[k] for k in at.values()]
        sheets = {name: book.get_sheet_by_name(name).to_python(False) for name in names}
    except CalamineError as error:
        raise InputError(f"{str(path)!r} cannot be read as a workbook: {error}") from None
    skip = reading.options.skip_rows or 0
    parts = [_sheet(name, rows, request, reading) for name, rows in sheets.items() if rows[skip:]]
    if not parts:
        raise InputError("the workbook is empty: it needs at least a header line")
    found = parts if chosen else _alike(parts, request)
    for part in parts:
        if part.name not in [p.name for p in found] and {*part.header} & {*request.columns}:
            reading.left_out.append(f"the sheet {part.name!r} (its columns differ)")
    parts = found
    reading.say(f"sheet{'s' * (len(parts) > 1)} {listing(p.name for p in parts)} of {len(every)}")
    return [
        p._replace(frame=grid.data_rows(p.frame, p.header, len(p.header) == 1, reading))
        for p in parts
    ]
