"""The one way in for a table: its cells are read, checked against what came before, and taken."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ewa_pp.analysis import corrections, repeats
from ewa_pp.analysis.corrections import Change
from ewa_pp.analysis.looks import look_stops
from ewa_pp.analysis.notices import Notice
from ewa_pp.analysis.repeats import Chance, Copy
from ewa_pp.core import InputError
from ewa_pp.readers.request import ORDER, READING, Request
from ewa_pp.tables.cells import Place, Table, places_in, select, size

# Any immutable record with `settings`, `looks`, `notes`, `reading`, `corrections`, and the number
# of rows `read`.
Record = TypeVar("Record", bound=Any)

_FEW = 5  # rows, of which fewer are too few to be odd
_MOST_GROUPS, _MOST_OF = 50, 0.95  # arms; of the earlier rows, which a corrected table still has
_OTHER_CLOCK = 20_000  # days, by which serial dates and ISO dates differ
_GIVEN_AGAIN = (
    "For a table that holds all the rows so far, use catch_up(); if the rows really are new, pass "
    "allow_repeat=True."
)
_PASTED_AGAIN = "Remove the second copy; if the rows really are new, give --no-overlap."
_ANOTHER_TABLE = (
    "This must be the whole table so far: add new rows to the earlier ones, or give them to "
    "update(). If it is the whole table, corrected, give --corrected, or corrected=True"
)


@dataclass(frozen=True, eq=False)
class Delivery:
    """A `frame` as it was handed in: new rows, or the `whole` table so far.

    Attributes
    ----------
    corrected
        Whether it is said to take the place of the earlier rows, however much it differs.
    batches : (n,) or None
        Where the order of the rows is known only in part: a number that rises between batches.
    table, start
        Its cells, and how many of its rows were taken before.
    units
        What an analysis has made of those cells.
    left_out, remembered
        In words, the rows that it could not use; and what it keeps of them with the reading.
    again
        The rows after which there were looks that are to be replayed.
    notes
        The lasting faults of all rows so far.
    """

    frame: pd.DataFrame
    whole: bool
    look_every: int | None = None
    allow_repeat: bool = False
    corrected: bool = False
    batches: np.ndarray | None = None
    table: Table = field(default_factory=dict)
    start: int = 0
    units: Any = None
    left_out: tuple[str, ...] = ()
    remembered: dict[str, Any] = field(default_factory=dict)
    again: tuple[int, ...] = ()
    notes: tuple[Notice, ...] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame, **how: Any) -> "Delivery":
        """For a frame that a reader gave."""
        cuts, rows = frame.attrs[ORDER]["cuts"], np.arange(len(frame))
        return cls(
            frame, batches=None if cuts is None else np.searchsorted(cuts, rows, "right"), **how
        )

    @property
    def place(self) -> Place:
        return places_in(self.frame)

    @property
    def orderless(self) -> bool:
        """Whether nothing is known of the order of its rows."""
        return self.batches is not None and not self.batches.any()

    def taken(self, rows: np.ndarray) -> "Delivery":
        """Some of its rows, or all in another order."""
        batches = None if self.batches is None else self.batches[rows]
        table = select(self.table, rows)
        return replace(self, frame=self.frame.iloc[rows], batches=batches, table=table)

    def stops(self, done: int, rows: int) -> list[int]:
        """After which rows to look, when `done` of them were there before."""
        again = (stop for stop in self.again if done < stop < rows)
        return sorted({*again, *look_stops(done, rows, self.look_every)})


class Rewound(NamedTuple):
    """A `record` from before a `change`, the stops to take `again`, and the `marks` left behind."""

    record: Any
    change: Change
    again: Sequence[int]
    marks: Sequence[str] = ()


def _grouped(column: np.ndarray) -> bool:
    """Whether a column (n,) is sorted into a few groups, beyond coincidence."""
    starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
    if not 2 <= len(starts) <= _MOST_GROUPS or len({*column[starts]}) < len(starts):
        return False
    counts = np.diff(starts, append=len(column))
    return bool(counts @ np.log(len(column) / counts) > repeats.IMPLAUSIBLE)


@dataclass(frozen=True)
class Intake(Generic[Record]):
    """What is particular to one analysis.

    Attributes
    ----------
    request
        What it wants of a table.
    cells
        The delivery, once its cells are read.
    arms
        The columns by which a table may be sorted into arms.
    rewound
        The record from before the first row that has changed, if one has.
    chance
        Which columns are random; None if it finds repeats in a way of its own.
    copy_in
        The earlier rows that a batch equals, if there are any.
    extended
        The record with the new rows and their looks.
    """

    request: Callable[[Record], Request]
    cells: Callable[[Record, Delivery], Delivery]
    arms: Callable[[Record], Sequence[str]]
    rewound: Callable[[Record, Delivery], tuple[Delivery, Rewound | None]]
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
        sure, table, start, place = cumulative is False, rows.table, rows.start, rows.place
        if notes := repeats.multiplied(new, chance, place(start), sure):
            return notes
        if column := rows.frame.attrs[ORDER]["copies"]:
            return repeats.alike_within(column, sure)
        if rows.batches is not None:  # a copy is a run in the order of the files
            filed = rows.taken(rows.frame.index.argsort())
            table, start, place = filed.table, 0, filed.place
        return repeats.copied_run(table, start, chance, place, sure)

    def _in_one_look(self, record: Record, rows: Delivery) -> Delivery:
        """Rows that are sorted by arm, and have no time, are one batch."""
        if rows.batches is None and not rows.frame.attrs[ORDER]["timed"]:
            for name in self.arms(record):
                if name in rows.table and size(rows.table) and _grouped(rows.table[name]):
                    text = (
                        f"The rows are sorted by {name!r} and have no time, so they are one look."
                    )
                    batches = np.zeros(size(rows.table), dtype=int)
                    return replace(rows, batches=batches, notes=(Notice(text, text),))
        return rows

    def _require_akin(self, record: Record, rows: Delivery, change: Change) -> None:
        """A file of only the latest rows must not take the place of the earlier ones."""
        then, now = record.reading.get("begins"), rows.frame.attrs[ORDER]["begins"]
        later = now - then if None not in (then, now) else math.nan
        mended = any(note.serious for note in record.notes)
        if size(rows.table) < min(_MOST_OF * record.read, record.read - 1) and not mended:
            cause = f"the table has {size(rows.table):,} rows, but the {record.settings.noun} has"
            raise InputError(f"{cause} already taken {record.read:,}. {_ANOTHER_TABLE}")
        if 0 < later < _OTHER_CLOCK:
            raise InputError(f"the table now begins at a later time. {_ANOTHER_TABLE}")
        if not (change.akin or -_OTHER_CLOCK < later <= 0 or mended):
            raise InputError(f"most earlier rows have changed: {change.text}. {_ANOTHER_TABLE}")

    def take(self, record: Record, rows: Delivery) -> Record:
        """The record after a delivery. This one stays as it is."""
        given, rows, back = rows, self._in_one_look(record, self.cells(record, rows)), None
        if rows.whole and record.read:
            rows, back = self.rewound(record, rows)
        if back:
            if not rows.corrected:
                self._require_akin(record, rows, back.change)
            record, rows = back.record, replace(rows, again=(*back.again,))
            if not record.read:  # what a column holds is open again
                rows = self._in_one_look(
                    record, self.cells(record, replace(given, again=rows.again))
                )
        rows, kept = replace(rows, start=record.read if rows.whole else 0), len(record.looks)
        notes = tuple(dict.fromkeys([*record.notes, *rows.notes, *self._repeats(record, rows)]))
        reading = rows.frame.attrs[READING] | rows.remembered
        reading["left_out"] = [*reading["left_out"], *rows.left_out]
        if rows.whole:
            reading["begins"] = rows.frame.attrs[ORDER]["begins"]
        else:
            reading["left_out"] = [*record.reading.get("left_out", ()), *reading["left_out"]]
        record = self.extended(record, replace(rows, notes=notes))
        changes: dict[str, Any] = {"reading": reading}
        if back:
            looks = len(record.looks)
            replayed = min(kept + len(back.again), looks)
            new = corrections.Correction(back.change.text, kept, replayed, looks, (), back.marks)
            changes["corrections"] = (*record.corrections, new)
        return noted(record, **changes)


def noted(record: Record, **changes: Any) -> Record:
    """A record with other values for fields on which nothing that it has worked out depends."""
    found = copy.copy(record)
    vars(found).update(changes)
    return found


def table_notices(record: Any) -> list[Notice]:
    """The rows that were no data, and a correction that is recent."""
    found = corrections.notices(record.corrections, len(record.looks))
    if rows := record.reading.get("left_out"):
        found.append(Notice(f"left out {len(rows)}", f"Left out: {'; '.join(rows[-8:])}."))
    return found
