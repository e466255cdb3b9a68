"""The cells of a text file or a sheet: which row is the header, and which rows are no data."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from ewa_pp.core import InputError, only_if
from ewa_pp.readers.order import may_tell_time
from ewa_pp.readers.request import HEAD, Reading, Request
from ewa_pp.tables.cells import NUMBER, matched, places_in

TEXT = pd.ArrowDtype(pa.string())
MOST_ABOVE = 100  # lines above the header


def header_among(rows: Sequence[Sequence[str]], request: Request) -> int:
    """The row that has the most wanted names; of those, the first that is as full as most."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = np.median([count for count in filled if count] or [0])

    def rank(k: int) -> tuple[int, bool, bool]:
        return len(matched(request.columns, rows[k])), filled[k] >= usual - 1, filled[k] > 1

    return max((k for k in range(len(rows[:MOST_ABOVE])) if filled[k]), key=rank, default=0)


def positions(header: Sequence[str], head: Sequence[Sequence[str]], request: Request) -> list[int]:
    """The columns to read: the wanted ones, the first, and those that may tell the time."""
    return [
        k
        for k, name in enumerate(header)
        if request.wants(name) or not k or may_tell_time(name, [r[k] for r in head if k < len(r)])
    ]


def unique(header: Iterable[str], request: Request) -> list[str]:
    """The names, with a place in their stead where one that is not wanted is blank or repeated."""
    found: dict[str, None] = {}
    for k, name in enumerate(names := [*header]):
        if name in found and request.wants(name):
            raise InputError(f"there are {names.count(name)} columns named {name!r}")
        found[name if name and name not in found else f"(column {k + 1})"] = None
    return [*found]


def _is_units(frame: pd.DataFrame) -> bool:
    """Whether the first row has words, such as kg, above numbers, and is like no other row."""
    first, rest = frame.iloc[0], frame.iloc[1:HEAD]
    said = [(cell, {*rest[name]} - {""}) for name, cell in first.items() if cell]
    if any(cell in below or re.search(r"\d\d|^\d", cell) for cell, below in said):
        return False
    words = [sum(not re.match(r"\D{0,4}\d", cell) for cell in below) for _, below in said]
    numeric = [
        k <= 1 < len(below) - k for k, (_, below) in zip(words, said, strict=True)
    ]  # a Total
    return bool(said) and all(numeric) and not any(NUMBER.fullmatch(cell) for cell, _ in said)


def _notes_below(frame: pd.DataFrame, empty: np.ndarray) -> np.ndarray:
    """Which rows (n,) are notes: one text to a row, at the end, under an empty row or line."""
    found, lines = np.zeros(len(frame), dtype=bool), frame.index
    for k in range(len(frame) - 1, max(len(frame) - MOST_ABOVE, 0), -1):
        cells = [cell for cell in frame.iloc[k] if cell]
        if len(cells) > 1 or (cells and (frame.iloc[:HEAD] == cells[0]).sum().sum() > (k < HEAD)):
            break
        if (
            cells
            and not NUMBER.fullmatch(cells[0])
            and (empty[k - 1] or lines[k] > lines[k - 1] + 1)
        ):
            found[k:] = ~empty[k:]
    return found & (frame.shape[1] > 1)


def data_rows(
    frame: pd.DataFrame, header: Sequence[str], only_column: bool, reading: Reading
) -> pd.DataFrame:
    """Without empty rows, a row of units, notes below, and repeats of the `header` as written."""
    empty, again = np.ones(len(frame), dtype=bool), np.ones(len(frame), dtype=bool)
    for name, (_, column) in zip(header, frame.items(), strict=True):
        if empty.any() or again.any():
            empty &= (column == "").to_numpy(bool)
            again &= (column == name).to_numpy(bool)
    again &= frame.shape[1] > 1
    empty &= not only_column  # there an empty row is a blank cell
    place, notes = places_in(frame), _notes_below(frame, empty)
    units = np.zeros(len(frame), dtype=bool)
    units[:1] = len(frame) > 2 and frame.shape[1] > 1 and _is_units(frame)
    for rows, what in (units, "units"), (again, "the header again"), (notes, "notes"):
        reading.without(frame[[]], rows, what, place)
    gone = empty | again | notes | units
    return frame[~gone] if gone.any() else frame


def above(line: int) -> str:
    """Where the header was found, if that is worth a word."""
    return only_if(line > 1, f", with the header at line {line}")
