"""What users hold: an analysis whose record moves on one look at a time, and can be saved."""

import copy
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self
from warnings import warn

import numpy as np
import pandas as pd

from ewa_pp.analysis import corrections, unfinished
from ewa_pp.analysis.intake import Delivery, Intake, Record, noted
from ewa_pp.core import InputError, MonitorWarning, exclusive, only_if
from ewa_pp.readers.arrow import as_frame
from ewa_pp.readers.request import NOTE, OPEN_ENDS
from ewa_pp.readers.table import from_files, from_frame
from ewa_pp.report import joined
from ewa_pp.report.front import Front
from ewa_pp.storage.states import Format
from ewa_pp.tables.cells import UNSHARED

Source = Any  # a data frame, a file, or a list of files
_FILES = "files"  # in a frame's attrs: their names, without folders
_MOST_FILES = 5  # that a report names


def is_files(source: Source) -> bool:
    paths = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def _file_names(source: Source) -> list[str]:
    """Of files, or of those that `Analysis.read` made a frame from. Folders are left out."""
    if not is_files(source):
        return source.attrs.get(_FILES, []) if isinstance(source, pd.DataFrame) else []
    paths = source if isinstance(source, list | tuple) else [source]
    return [Path(os.path.abspath(path)).name for path in paths]


class Analysis(ABC, Generic[Record]):
    """An immutable record, the options that its caller gave, and the warnings already issued."""

    _format: ClassVar[Format[Any]]
    _intake: ClassVar[Intake[Any]]
    _notices: Any  # from a record, to the checks that fail

    def _begin(self, record: Record, given: dict[str, Any]) -> None:
        self._record, self._given, self._announced = record, given, frozenset[str]()
        self._source = "a saved state" if record.read else "no rows yet"  # never saved

    def _came_from(self, source: Source, added: bool) -> Self:
        """Remember, for the report, where the last rows came from."""
        names = _file_names(source)
        if len(names) > _MOST_FILES:
            names = [*names[: _MOST_FILES - 1], f"{len(names) - _MOST_FILES + 1:,} more files"]
        self._source = (joined(names) or "a data frame") + only_if(added, ", added to earlier rows")
        return self

    def _front(self, title: str | None) -> Front:
        if not isinstance(title, str | None):
            raise InputError(f"the title is text, not {title!r}")
        return Front(title, self._source)

    @abstractmethod
    def findings(self) -> Any:
        """Everything that is shown about the last look."""

    @abstractmethod
    def history(self) -> pd.DataFrame:
        """The summary at every look."""

    @abstractmethod
    def _results(self, record: Record) -> list[unfinished.Result]:
        """What a record's last look shows."""

    def _with_blanks(self, record: Record, settings: Any) -> Record:
        """A saved record under `settings` that say what its blanks mean."""
        return replace(record, settings=settings)

    def _following(self, record: Record) -> Record:
        """A `record` as it is kept, when it takes the place of this one's."""
        return record

    def _commit(self, record: Record) -> Self:
        """Warn, and only then move on: a warning that is raised as an error changes nothing."""
        notices = self._notices(record := self._following(record))
        for notice in notices:
            if notice.kind not in self._announced:
                warn(notice.text, MonitorWarning, stacklevel=4)
        self._record, self._announced = record, frozenset(notice.kind for notice in notices)
        return self

    def read(self, files: Source, **options: Any) -> pd.DataFrame:
        """The columns that are needed from one or more files, read as the earlier rows were.

        The `options` are those of `read_table`. They are remembered, in a state file too, once the
        table is taken. ``attrs["note"]`` says how the files were read.
        """
        frame = from_files(files, self._intake.request(self._record), options, self._record.reading)
        frame.attrs[_FILES] = _file_names(files)
        return frame

    def _unless_cut(self, rows: Delivery) -> Record:
        """A last line with no end is held back if it may be cut off, and would then matter."""
        record, take, index = self._record, self._intake.take, rows.frame.index
        ends = [(tuple(k) if isinstance(k, list) else k, c) for k, c in rows.frame.attrs[OPEN_ENDS]]
        at = {index.get_loc(k): name for k, name in ends if index.is_unique and k in index}
        if not at:
            return take(record, rows)
        whole = None
        with suppress(InputError):  # if the fault lies elsewhere, it is raised again below
            cells = self._intake.cells(record, rows)
            whole, kept = take(record, rows), cells.frame.index
            if len({(k.read, len(k.looks), len(k.corrections)) for k in (whole, record)}) == 1:
                return whole
            trials, outcomes = record.settings.trials, self._intake.request(record).outcomes
            doubts = (
                index[k] not in kept
                or unfinished.may_be_cut(
                    cells.table, name, kept.get_loc(index[k]), trials, outcomes
                )
                for k, name in at.items()
                if name in cells.table
            )
            if not any(doubts):
                return whole
        short = take(record, rows.taken(np.delete(np.arange(len(index)), [*at])))
        if whole and not unfinished.swayed(self._results(short), self._results(whole)):
            return whole
        why = "no line end, so it may be cut off; end the line if it is whole"
        left_out = [*short.reading["left_out"], *(f"{rows.place(k)} ({why})" for k in at)]
        return noted(short, reading=short.reading | {"left_out": left_out})

    def _take(self, source: Source, **how: Any) -> Record:
        old = self._record
        if is_files(source):
            frame = self.read(source)
            frame.attrs[UNSHARED] = True
        else:
            frame = from_frame(as_frame(source), self._intake.request(old), old.reading)
            if frame.attrs[NOTE]:
                warn(frame.attrs[NOTE], MonitorWarning, stacklevel=4)
        record = self._unless_cut(Delivery.of(frame, **how))
        if len(record.corrections) == len(old.corrections):
            return record
        shown = corrections.recorded(self.history(), old.corrections, record.corrections[-1].kept)
        last = record.corrections[-1]._replace(shown=shown)
        return noted(record, corrections=(*old.corrections, last))

    @exclusive
    def update(self, frame: Source, *, allow_repeat: bool = False) -> Self:
        """Add new rows, as a data frame or from files, and take one look.

        If this fails, nothing has changed. A check that starts to fail issues a `MonitorWarning`.
        A batch that repeats earlier rows beyond coincidence is refused, unless `allow_repeat`.
        """
        added = self._record.read > 0
        self._commit(self._take(frame, whole=False, allow_repeat=allow_repeat))
        return self._came_from(frame, added)

    @exclusive
    def catch_up(
        self, frame: Source, look_every: int | None = None, *, corrected: bool = False
    ) -> Self:
        """Take the whole table so far, as a data frame or from files, and add what is new.

        If earlier rows have changed, their looks are replayed. A table that is hardly like the
        earlier one is refused, unless it is said to be `corrected`.

        There is a look at every multiple of `look_every` rows, and one at the end. In an
        experiment, a unit's rows count as one, and a look waits for the end of its batch. If this
        fails, nothing has changed.
        """
        how = {"look_every": look_every, "corrected": corrected}
        self._commit(self._take(frame, whole=True, **how))
        return self._came_from(frame, added=False)

    def superseded(self) -> pd.DataFrame:
        """The history's rows for looks that were shown before the table was corrected.

        `correction` counts from 1, in the order of `findings().corrections`.
        """
        return corrections.superseded(self._record.corrections, [*self.history().columns])

    @property
    def rows_read(self) -> int:
        """The number of rows given so far, used or not."""
        return self._record.read

    @property
    def reading(self) -> dict[str, Any]:
        """What is remembered of how the table is written."""
        return copy.deepcopy(self._record.reading)

    @property
    def guarantee(self) -> str:
        """In words, what holds and what it assumes."""
        return self.findings().guarantee

    @property
    def warnings(self) -> tuple[str, ...]:
        """Every check that fails at the last look, the most serious first."""
        return tuple(self.findings().warnings)

    @property
    def options(self) -> dict[str, Any]:
        """The constructor's arguments as they are in force, defaults included."""
        return dict(self._record.settings.values)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state file, all or nothing. An existing file must lead up to this state."""
        self._format.write(path, self._record)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        """What a state file holds. It goes on exactly as if it had never stopped.

        Any of the constructor's `options` that are given must agree with the file's.
        """
        record, found = cls._format.read(path), cls.__new__(cls)
        try:
            settings = record.settings.overridden(options)
            changed = settings.changes_from(record.settings)
        except InputError as clash:  # such as another family, with the file's trials
            changed = str(clash)
        if changed:
            raise InputError(
                f"the settings differ from those saved in {os.fspath(path)!r}: {changed}. The "
                "guarantee needs them fixed in advance, so repeat the original options, or leave "
                "them out"
            )
        # Whether overlaps are looked for may change.
        if settings.cumulative is False and record.settings.cumulative is not False:
            record = replace(record, settings=replace(record.settings, cumulative=False))
        if settings.blanks != record.settings.blanks:  # so may what a blank means, once
            record = found._with_blanks(record, settings)
        found._begin(record, record.settings.values)
        return found

    def resume(self, path: str | os.PathLike[str]) -> Self:
        """What a state file holds, or with no file, this.

        An option that was left out is the file's. One that was given must agree with the file's.
        """
        return self.load(path, **self._given) if os.path.exists(path) else self

    def __str__(self) -> str:
        return str(self.findings().summary)

    def _repr_html_(self) -> str:
        from ewa_pp.report.html import render

        return render("ewa_pp.report", "fragment.html", self.findings().summary)
