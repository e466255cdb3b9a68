"""Everything that a monitor knows, as one immutable value."""

import math
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ewa_pp import progress
from ewa_pp.analysis.corrections import Correction
from ewa_pp.analysis.memory import EMPTY, table_digest
from ewa_pp.analysis.notices import Notice
from ewa_pp.analysis.totals import Totals
from ewa_pp.core import Array, InputError, PrecisionError
from ewa_pp.monitor import blanks, recent
from ewa_pp.monitor.carried import Carried
from ewa_pp.monitor.guard import Guard
from ewa_pp.monitor.looks import NOTHING_KNOWN, Look, Reading, read_contrast, take_look
from ewa_pp.monitor.observations import (
    Observations,
    double_counting,
    extends,
    observe,
    observe_more,
    success_level,
    totals_of,
)
from ewa_pp.monitor.settings import Settings
from ewa_pp.monitor.widening import in_hindsight
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.sets import Observed
from ewa_pp.sets.base import as_direction
from ewa_pp.tables.cells import Place, Table, labels_in, select, size
from ewa_pp.tables.contrasts import direction_of, targets_of
from ewa_pp.tables.design import Design
from ewa_pp.tables.formula import uses_all_columns

SHARED, APART, JOINT = "shared", "apart", "joint"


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
    sequence = sequence.in_blocks(seen.blocks)
    return sequence._added(block, seen.y[rows], offset, select(seen.columns, rows), copy=False)


def _readings(looks: Sequence[Look], name: str, focused: bool, delta: float) -> list[Reading]:
    """Those that could not check their variance are widened by the one that the last look shows.

    Then each is widened to hold what its blanks could be.
    """
    found = [(look.focused if focused else look.joint).get(name, NOTHING_KNOWN) for look in looks]
    for k, look in enumerate(looks):
        if look is not looks[-1] and name in looks[-1].dispersed and name not in look.checked:
            times = math.sqrt(looks[-1].dispersed[name]) / look.widened.get(name, 1.0)
            found[k] = in_hindsight(found[k], times, delta)
        if name in look.blanks:
            found[k] = blanks.holding(found[k], look.blanks[name], delta)
    return found


@dataclass(frozen=True, eq=False)
class Record:
    """The settings, the design, the cells of every row given so far, and the looks taken.

    `notes` are the faults of the rows that stay true whatever comes later. `reading` is how the
    table is written, and `corrections` are the changes to rows that had been taken.

    A stream keeps the `scheme` of its first look. Under `SHARED`, every slope is focused, and all
    intervals share δ. Streams from earlier state files have only a named focus, which stands
    `APART` with a δ of its own, or is read from the `JOINT` set.
    """

    settings: Settings
    design: Design
    table: Table
    looks: tuple[Look, ...] = ()
    notes: tuple[Notice, ...] = ()
    scheme: str = SHARED
    reading: dict[str, Any] = field(default_factory=dict)
    corrections: tuple[Correction, ...] = ()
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
        return self.settings.family.supports("focus") and self.scheme != JOINT

    @property
    def n(self) -> int:
        return self.looks[-1].n if self.looks else 0

    @property
    def stops(self) -> list[int]:
        return [look.rows for look in self.looks]

    @property
    def marks(self) -> list[str]:
        """What tells the state at each look from one with other rows or looks."""
        if self.settings.family.grows:  # the earlier tables are gone, but not what they showed
            texts = (repr((look.rows, look.joint)).encode() for look in self.looks)
            return [f"{k}:{zlib.crc32(text):x}" for k, text in enumerate(texts)]
        found, digest = [], EMPTY
        for k, (start, stop) in enumerate(pairwise([0, *self.stops])):
            digest = table_digest(select(self.table, slice(start, stop)), start, digest)
            found.append(f"{k}:{digest[0]:x}")
        return found

    @cached_property
    def loaded(self) -> Carried | None:
        """The sums that came with these rows from a state file. A changed record loses them."""
        return None

    @property
    def carried(self) -> Carried | None:
        """Those that a state file should have."""
        if "sequence" not in vars(self):
            return self.loaded
        return Carried.of(self.sequence, vars(self).get("guard"))

    @cached_property
    def guard(self) -> Guard | None:
        """The checks of the residuals at the last look."""
        return self.guard_of(self.sequence.snapshot.observed) if self.has_set else None

    def guard_of(self, seen: Observed, earlier: Guard | None = None) -> Guard:
        """Those of the first rows, which are the ones `seen`. An `earlier` look's may serve."""
        named = {name: self.direction(name) for name in self.effects}
        n = seen.rows.n
        if self.observations.blocks is None and seen.family == self.settings.family:
            n = recent.checked_rows(seen, np.array([*self.directions.values()]))
        if earlier and earlier.seen.rows.n == n < seen.rows.n:
            return earlier
        verdict = self.loaded.verdict if self.loaded else None
        head = recent.first_rows(seen, n)
        return Guard(head, self.observations, self.settings.unit, named, verdict)

    @property
    def directions(self) -> dict[str, Array]:
        """The weights (d,) of each of `names`."""
        return {name: self.direction(name) for name in self.names}

    def guarded(self, look: Look, guard: Guard) -> Look:
        """A look as the model gave it, widened or withdrawn as its `guard` says."""
        return guard.guarded(look, self.directions, self.settings.delta)

    @cached_property
    def lost(self) -> blanks.Lost | None:
        """The rows that have blanks, unless those are said not to matter."""
        parts = self.settings, self.design, self.table, self.observations
        return None if self.complete else blanks.lost_rows(*parts)

    @property
    def complete(self) -> bool:
        """Whether it is plain that every row was used."""
        single = self.settings.weights is None
        return not self.read or (single and len(self.observations.y) == self.read)

    def weighed(self, look: Look, seen: Observed, directions: Mapping[str, Array]) -> Look:
        """A look at the rows `seen`, with how far its blanks could move each of some contrasts."""
        return replace(
            look, blanks=self.lost.reach(seen, look.rows, directions) if self.lost else {}
        )

    @cached_property
    def observations(self) -> Observations:
        return observe(self.settings, self.design, self.table, stored_row, self.stops)

    @cached_property
    def labels(self) -> Table:
        """Each column of labels, but for the unit's, without its repeats."""
        return labels_in(self.table, {}, self.settings.unit)

    @cached_property
    def success(self) -> str | None:
        return success_level(self.settings, self.design, self.table | self.labels, stored_row)

    @cached_property
    def focus(self) -> tuple[str, ...]:
        """The names of the focus coefficients and contrasts."""
        return () if self.undecided else tuple(targets_of(self.design, self.settings.focus))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the coefficients, and then of the contrasts in focus."""
        return tuple(dict.fromkeys((*self.design.names, *self.focus)))

    @property
    def effects(self) -> tuple[str, ...]:
        """Those that are no intercept, or that are in focus."""
        intercepts = {*self.design.intercepts} - {*self.focus}
        return tuple(name for name in self.names if name not in intercepts)

    @property
    def leading(self) -> tuple[str, ...]:
        """Those that a conclusion is about."""
        return self.focus or self.effects or self.names

    @cached_property
    def focused(self) -> tuple[str, ...]:
        """Those that have a focused reading, in the order of the sequence's foci."""
        others = self.effects if self.narrows and self.scheme == SHARED else ()
        return tuple(dict.fromkeys((*self.focus, *others)))

    def direction(self, name: str) -> Array:
        """The weights (d,) of a coefficient or a contrast; zeros until the design is frozen."""
        names = self.design.names
        if name in names:
            return as_direction(name, names)
        return direction_of(name, names) if self.design.columns else np.zeros(len(names))

    def _start(self) -> ConfidenceSequence:
        design = self.design
        if not design.columns:
            return self.settings.sequence()
        focus = () if self.scheme == JOINT else (*targets_of(design, self.settings.focus).values(),)
        found = self.settings.sequence(tuple(column.name for column in design.columns), focus)
        slopes = [j for j, name in enumerate(design.names) if name not in design.intercepts]
        return found.for_table(slopes if self.scheme == SHARED else None)

    @property
    def replayable(self) -> list[Look]:
        """The looks that have results, and whose rows are still as they were."""
        return [look for look in self.looks[-self.settings.family.grows :] if look.joint]

    def replay(self) -> Iterator[ConfidenceSequence]:
        """The sequence at each of those, rebuilt from the same batches."""
        sequence = self._start()
        if self.design.columns:
            seen = self.observations
            X = self.design.matrix(seen.cells, stored_row)
            for look in self.replayable:
                sequence = _fed(sequence, seen, X, 0, look.n)
                yield sequence

    @cached_property
    def sequence(self) -> ConfidenceSequence:
        """The sequence at the last look. It has no rows until the design is frozen."""
        last = self._start()
        for sequence in self.replay():
            last = sequence
        if self.loaded:
            self.loaded.restore(last)
        return last

    @cached_property
    def has_set(self) -> bool:
        """Whether the rows so far give a set."""
        with suppress(PrecisionError):
            return bool(self.sequence.n and self.sequence.radii())
        return False

    @property
    def _has_particles(self) -> bool:
        return self.settings.method.name == "smc"

    @cached_property
    def diverged(self) -> bool:
        """Whether the particles of loaded looks replay differently here."""
        if not self._has_particles or self.sequence.snapshot.state is None:
            return False
        if not (self.has_set and self.looks[-1].radius):
            return False
        radius = self.sequence.confidence_set("exact").radius
        return abs(radius - self.looks[-1].radius["exact"]) > 1e-4

    def rests_on(self, direction: Array, names: Collection[str]) -> bool:
        """Whether a contrast (d,) has a part in any of these coefficients."""
        return any(w and k in names for k, w in zip(self.design.names, direction, strict=True))

    @cached_property
    def totals(self) -> Totals | None:
        return totals_of(self.settings, self.design, self.observations) if self.n else None

    def along(self, direction: Array) -> list[Reading]:
        """The joint set's reading of a contrast (d,) at each look that has a set."""
        if (key := direction.tobytes()) not in self._contrasts:
            found, looks, guard = [], self.replayable, None
            for done, (look, cs) in enumerate(zip(looks, self.replay(), strict=True), start=1):
                with suppress(PrecisionError):
                    own = replace(look, joint={"": read_contrast(cs, direction)}, focused={})
                    own = self.weighed(own, cs.snapshot.observed, {"": direction})
                    gone = self.rests_on(direction, look.withdrawn)
                    guard = self.guard_of(cs.snapshot.observed, guard)
                    found.append(guard.changed(own, {"": direction}, [""] * gone, cs.delta))
                progress.report("looks", done, len(self.looks))
            self._contrasts[key] = _readings(found, "", False, self.settings.delta)
        return self._contrasts[key]

    def readings(self, name: str, joint: bool = False) -> list[Reading]:
        """A coefficient's reading at each look: the focused one if it has one, unless `joint`."""
        return _readings(self.looks, name, not joint and name in self.focused, self.settings.delta)

    def undone(self, kept: int, design: Design) -> "Record":
        """The record with only so many looks. `design` serves if none of them had results."""
        looks = self.looks[:kept]
        table = select(self.table, slice(looks[-1].rows)) if looks else {}
        design = self.design if looks and looks[-1].joint else design
        return replace(self, design=design, table=table, looks=looks, notes=())

    def extended(
        self, design: Design, table: Table, stops: Sequence[int], new: Place, **changes: Any
    ) -> "Record":
        """The record for `table`, which begins with the rows so far, with a look at each stop.

        Every row is checked before the first look is computed. `new` names the rows that are new,
        and `changes` are those of other fields.
        """

        def place(position: int) -> str:
            return stored_row(position) if position < self.read else new(position - self.read)

        known: dict[str, Any] = {}
        if self.design.columns and extends(self.settings, self.table, table):
            new_rows, unit = select(table, slice(self.read, None)), self.settings.unit
            known["labels"] = labels = labels_in(new_rows, self.labels, unit)
            earlier = self.read, self.observations
            seen = observe_more(self.settings, design, table, place, labels, *earlier)
        else:
            seen = observe(self.settings, design, table, place, [*self.stops, *stops])
        if twice := double_counting(self.settings, design, seen, self.read, place):
            raise InputError(twice)
        counts = [int(n) for n in np.searchsorted(seen.positions, stops)]
        if first := next((n for n in counts if n), 0):
            batch = select(seen.cells, slice(first))
            design = design.fitted(batch, seen.cells, lambda k: place(seen.positions[k]))
        design = design if self.design.columns else design.referenced(self.settings.reference)
        grown = replace(self, design=design, table=table, **changes)
        known |= {"observations": seen, "loaded": self.loaded}
        vars(grown).update(known)
        focus = {name: grown.direction(name) for name in grown.focused}
        anew = not self.design.columns or self.settings.family.grows
        guard = None if anew else vars(self).get("guard")
        anew = anew or bool(stops and "sequence" not in vars(self) and not self._has_particles)
        sequence = grown._start() if anew else self.sequence
        start, looks = sequence.n, list(self.looks)
        fresh = select(seen.cells, slice(start, None))
        X = design.matrix(fresh, lambda k: place(seen.positions[start + k]))
        for done, (stop, n) in enumerate(zip(stops, counts, strict=True)):
            progress.report("looks", done, len(stops))
            looks.append(Look(stop, n))
            if design.columns and n:
                sequence, last = _fed(sequence, seen, X, start, n), stop == stops[-1]
                X = np.empty(0) if last else X  # its memory goes to the last look
                if self.loaded and anew and not done:
                    self.loaded.restore(sequence)
                with suppress(*(() if last else [PrecisionError])):  # later rows may settle it
                    look = take_look(sequence, stop, focus)
                    known["guard"] = guard = grown.guard_of(sequence.snapshot.observed, guard)
                    look = grown.weighed(look, sequence.snapshot.observed, grown.directions)
                    looks[-1] = grown.guarded(look, guard)
        progress.report("looks", len(stops), len(stops))
        record = replace(grown, looks=tuple(looks))
        vars(record).update(known, sequence=sequence, diverged=self.diverged)
        if stops:  # the last look has just been taken, or it would have raised
            vars(record).update(has_set=bool(sequence.n))
        return record
