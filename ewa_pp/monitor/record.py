"""Everything that a monitor knows, as one immutable value."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ewa_pp import progress
from ewa_pp.analysis.notices import Notice
from ewa_pp.core import Array, InputError, PrecisionError
from ewa_pp.monitor.fit import Fit, fits_of
from ewa_pp.monitor.looks import NOTHING_KNOWN, Look, Reading, read_contrast, take_look
from ewa_pp.monitor.observations import Observations, double_counting, observe, success_level
from ewa_pp.monitor.settings import Settings
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.sets import Rules
from ewa_pp.sets.base import as_direction
from ewa_pp.tables.cells import Place, Table, select, size
from ewa_pp.tables.contrasts import direction_of, targets_of
from ewa_pp.tables.design import Design
from ewa_pp.tables.formula import uses_all_columns


def stored_row(position: int) -> str:
    """The name of a row that was taken before."""
    return f"row {position + 1} of the rows already taken"


def _fed(
    sequence: ConfidenceSequence, seen: Observations, X: Array, start: int, stop: int
) -> ConfidenceSequence:
    """A copy of `sequence` with the rows up to `stop`. X begins at row `start`."""
    rows = slice(sequence.n, stop)
    offset = None if seen.offset is None else seen.offset[rows]
    block = X[sequence.n - start : stop - start]
    return sequence.in_blocks(seen.blocks).update(
        block, seen.y[rows], offset, **select(seen.columns, rows)
    )


@dataclass(frozen=True, eq=False)
class Record:
    """The settings, the design, the cells of every row given so far, and the looks taken.

    `open_end` names the column whose last cell had no line end, and may have been cut off.
    `steering` is what a state file kept of each focus's rules, and only saves work. `notes` are
    the faults of the rows that stay true whatever comes later. With `joint_only`, a focus is read
    from the joint set, as it was at the stored looks.
    """

    settings: Settings
    design: Design
    table: Table
    looks: tuple[Look, ...] = ()
    open_end: str | None = None
    steering: tuple[Rules, ...] = ()
    notes: tuple[Notice, ...] = ()
    joint_only: bool = False
    _contrasts: dict[bytes, list[Reading]] = field(default_factory=dict, init=False)

    @property
    def read(self) -> int:
        """The number of rows given, used or not."""
        return size(self.table)

    @property
    def undecided(self) -> bool:
        """Whether a `.` in the formula still waits for the first table."""
        return not self.table and uses_all_columns(self.settings.formula)

    @property
    def narrows(self) -> bool:
        """Whether a focus gets an interval of its own, and not the joint set's."""
        return self.settings.family.supports("focus") and not self.joint_only

    @property
    def n(self) -> int:
        return self.looks[-1].n if self.looks else 0

    @property
    def stops(self) -> list[int]:
        return [look.rows for look in self.looks]

    @cached_property
    def fits(self) -> list[Fit]:
        """One for each linear predictor that has residuals to check."""
        return fits_of(self.sequence) if self.has_set else []

    @cached_property
    def observations(self) -> Observations:
        return observe(self.settings, self.design, self.table, stored_row, self.stops)

    @cached_property
    def success(self) -> str | None:
        return success_level(self.settings, self.design, self.table, stored_row)

    @cached_property
    def focus(self) -> tuple[str, ...]:
        """The names of the focus coefficients and contrasts."""
        return () if self.undecided else tuple(targets_of(self.design, self.settings.focus))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the coefficients, and then of the contrasts in focus."""
        return tuple(dict.fromkeys((*self.design.names, *self.focus)))

    def direction(self, name: str) -> Array:
        """The weights (d,) of a coefficient or a contrast; zeros until the design is frozen."""
        names = self.design.names
        if name in names:
            return as_direction(name, names)
        return direction_of(name, names) if self.design.columns else np.zeros(len(names))

    def _start(self, design: Design) -> ConfidenceSequence:
        if not design.columns:
            return self.settings.sequence()
        focus = tuple(targets_of(design, self.settings.focus).values())
        return self.settings.sequence(tuple(column.name for column in design.columns), focus)

    def replay(self) -> Iterator[ConfidenceSequence]:
        """The sequence at each look that has results, rebuilt from the same batches."""
        sequence = self._start(self.design)
        if self.design.columns:
            seen = self.observations
            X = self.design.matrix(seen.cells, stored_row)
            for look in self.looks:
                if look.joint:
                    sequence = _fed(sequence, seen, X, 0, look.n)
                    yield sequence

    @cached_property
    def sequence(self) -> ConfidenceSequence:
        """The sequence at the last look. It has no rows until the design is frozen."""
        last = self._start(self.design)
        for sequence in self.replay():
            last = sequence
        return last.steered_by(self.steering) if self.steering else last

    @cached_property
    def has_set(self) -> bool:
        """Whether the rows so far give a set."""
        with suppress(PrecisionError):
            return bool(self.sequence.n and self.sequence.radii())
        return False

    @cached_property
    def diverged(self) -> bool:
        """Whether the particles of loaded looks replay differently here."""
        if self.sequence.snapshot.state is None or not self.has_set or not self.looks[-1].radius:
            return False
        radius = self.sequence.confidence_set("exact").radius
        return abs(radius - self.looks[-1].radius["exact"]) > 1e-4

    def along(self, direction: Array) -> list[Reading]:
        """The joint set's reading of a contrast (d,) at each look that has a set."""
        if (key := direction.tobytes()) not in self._contrasts:
            readings = []
            for done, cs in enumerate(self.replay(), start=1):
                with suppress(PrecisionError):
                    readings.append(read_contrast(cs.confidence_set(), direction, cs.delta))
                progress.report("looks", done, len(self.looks))
            self._contrasts[key] = readings
        return self._contrasts[key]

    def readings(self, name: str, joint: bool = False) -> list[Reading]:
        """A coefficient's reading at each look: the focused one if it has one, unless `joint`."""
        focused = not joint and name in self.focus
        parts = (look.focused if focused else look.joint for look in self.looks)
        return [part.get(name, NOTHING_KNOWN) for part in parts]

    def undone(self, design: Design) -> "Record":
        """The record before the last look. `design` serves if no look before it had results."""
        looks = self.looks[:-1]
        table = select(self.table, slice(looks[-1].rows)) if looks else {}
        design = self.design if looks and looks[-1].joint else design
        return replace(self, design=design, table=table, looks=looks, open_end=None, steering=())

    def extended(
        self, design: Design, table: Table, stops: Sequence[int], new: Place, **changes: Any
    ) -> "Record":
        """The record for `table`, which begins with the rows so far, with a look at each stop.

        Every row is checked before the first look is computed. `new` names the rows that are new,
        and `changes` are those of other fields.
        """

        def place(position: int) -> str:
            return stored_row(position) if position < self.read else new(position - self.read)

        seen = observe(self.settings, design, table, place, [*self.stops, *stops])
        if twice := double_counting(self.settings, design, seen, self.read, place):
            raise InputError(twice)
        counts = [int(n) for n in np.searchsorted(seen.positions, stops)]
        if first := next((n for n in counts if n), 0):
            batch = select(seen.cells, slice(first))
            design = design.fitted(batch, seen.cells, lambda k: place(seen.positions[k]))
        design = design if self.design.columns else design.referenced(self.settings.reference)
        focus = [*targets_of(design, self.settings.focus)]
        sequence = self.sequence if self.design.columns else self._start(design)
        start, looks = sequence.n, list(self.looks)
        fresh = select(seen.cells, slice(start, None))
        X = design.matrix(fresh, lambda k: place(seen.positions[start + k]))
        for done, (stop, n) in enumerate(zip(stops, counts, strict=True)):
            progress.report("looks", done, len(stops))
            looks.append(Look(stop, n))
            if design.columns and n:
                sequence = _fed(sequence, seen, X, start, n)
                X = X if stop < stops[-1] else np.empty(0)  # its memory goes to the last look
                with suppress(
                    *([PrecisionError] if stop < stops[-1] else [])
                ):  # later rows may settle it
                    looks[-1] = take_look(sequence, stop, focus, self.narrows)
        progress.report("looks", len(stops), len(stops))
        record = replace(self, design=design, table=table, looks=tuple(looks), **changes)
        vars(record).update(sequence=sequence, observations=seen, diverged=self.diverged)
        if stops:  # the last look has just been taken, or it would have raised
            vars(record).update(has_set=bool(sequence.n))
        return record
