"""The one way in for a table: its cells are read, checked against what came before, and taken."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import pandas as pd

from ewa_pp.analysis import repeats
from ewa_pp.analysis.looks import look_stops
from ewa_pp.analysis.notices import Notice
from ewa_pp.analysis.repeats import Chance, Copy
from ewa_pp.core import InputError
from ewa_pp.readers.reader import OPEN_END
from ewa_pp.tables.cells import Place, Table, places_in, select, size

# Any immutable record with `settings`, `looks`, `notes`, and the number of rows `read`.
Record = TypeVar("Record", bound=Any)

APPEND = "Earlier rows must stay as they were, and new ones go at the end"
_FEW = 5  # rows, of which fewer are too few to be odd
_GIVEN_AGAIN = (
    "For a table that holds all the rows so far, use catch_up(); if the rows really are new, pass "
    "allow_repeat=True."
)
_PASTED_AGAIN = "Remove the second copy; if the rows really are new, give --no-overlap."


@dataclass(frozen=True, eq=False)
class Delivery:
    """A `frame` as it was handed in: new rows, or the `whole` table so far.

    `table` has its cells, of which `start` rows were taken before, and `notes` the lasting faults
    of all rows so far.
    """

    frame: pd.DataFrame
    whole: bool
    look_every: int | None = None
    allow_repeat: bool = False
    table: Table = field(default_factory=dict)
    start: int = 0
    notes: tuple[Notice, ...] = ()

    @property
    def place(self) -> Place:
        return places_in(self.frame)

    @property
    def open_end(self) -> str | None:
        """The column whose last cell had no line end, and may yet grow."""
        return self.frame.attrs.get(OPEN_END) if self.whole else None

    def stops(self, done: int, rows: int) -> list[int]:
        """After which rows to look, when `done` of them were there before."""
        return look_stops(done, rows, self.look_every)


def changed(how: str, remedy: str) -> InputError:
    """The error for a table that does not begin with the rows already taken."""
    return InputError(f"an earlier row has changed: {how}. {APPEND}; {remedy}")


@dataclass(frozen=True)
class Intake(Generic[Record]):
    """What is particular to one analysis.

    Attributes
    ----------
    cells
        Those of a frame that it reads.
    before_cut
        The record from before the last line, if that had no end and has grown since.
    chance
        Which columns are random; None if it finds repeats in a way of its own.
    copy_in
        The earlier rows that a batch equals, if there are any.
    extended
        The record with the new rows and their looks.
    """

    cells: Callable[[Record, pd.DataFrame], Table]
    before_cut: Callable[[Record, Delivery], Record | None]
    chance: Callable[[Record], Chance | None]
    copy_in: Callable[[Record, Table], Copy | None]
    extended: Callable[[Record, Delivery], Record]

    def _repeats(self, record: Record, rows: Delivery) -> list[Notice]:
        """Running totals stand still on a quiet day, and with their trials a copy adds nothing."""
        cumulative, new = record.settings.cumulative, select(rows.table, slice(rows.start, None))
        if rows.allow_repeat or not size(new) or (chance := self.chance(record)) is None:
            return []
        if cumulative and (rows.whole or chance.trials):
            return []
        if size(new) < _FEW and not (chance.trials or chance.weights):
            return []
        if copy := self.copy_in(record, new):
            pasted = None if cumulative is False else _PASTED_AGAIN
            advice = pasted if rows.whole else _GIVEN_AGAIN
            if notes := repeats.judged(copy, new, chance, rows.place(rows.start), advice):
                return notes
        if cumulative:
            return []
        return repeats.copied_run(rows.table, rows.start, chance, rows.place, cumulative is False)

    def take(self, record: Record, rows: Delivery) -> Record:
        """The record after a delivery. This one stays as it is."""
        rows = replace(rows, table=self.cells(record, rows.frame))
        if rows.whole and (earlier := self.before_cut(record, rows)):
            record, rows = earlier, replace(rows, table=self.cells(earlier, rows.frame))
        rows = replace(rows, start=record.read if rows.whole else 0)
        if size(rows.table) < rows.start:
            raise InputError(
                f"the table has {size(rows.table):,} rows, but the {record.settings.noun} has "
                f"already taken {record.read:,}. {APPEND}"
            )
        notes = tuple(dict.fromkeys([*record.notes, *self._repeats(record, rows)]))
        return self.extended(record, replace(rows, notes=notes))
