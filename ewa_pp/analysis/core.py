"""What users hold: an analysis whose record moves on one look at a time, and can be saved."""

import os
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self
from warnings import warn

import pandas as pd

from ewa_pp.analysis.intake import Delivery, Intake, Record
from ewa_pp.core import InputError, MonitorWarning, exclusive
from ewa_pp.readers.reader import as_frame
from ewa_pp.storage.states import Format, holds_state


class Analysis(ABC, Generic[Record]):
    """An immutable record, the options that its caller gave, and the warnings already issued."""

    _format: ClassVar[Format[Any]]
    _intake: ClassVar[Intake[Any]]
    _notices: Any  # from a record, to the checks that fail

    def _begin(self, record: Record, given: dict[str, Any]) -> None:
        self._record, self._given, self._announced = record, given, frozenset[str]()

    @abstractmethod
    def findings(self) -> Any:
        """Everything that is shown about the last look."""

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

    @exclusive
    def update(self, frame: pd.DataFrame, *, allow_repeat: bool = False) -> Self:
        """Add new rows, in the order in which they arrived, and take one look.

        If this fails, nothing has changed. A check that starts to fail issues a `MonitorWarning`.
        A batch that repeats earlier rows beyond coincidence is refused, unless `allow_repeat`.
        """
        rows = Delivery(as_frame(frame), whole=False, allow_repeat=allow_repeat)
        return self._commit(self._intake.take(self._record, rows))

    @exclusive
    def catch_up(self, frame: pd.DataFrame, look_every: int | None = None) -> Self:
        """Take the whole table so far, and add what is new. A change to what was used is refused.

        There is a look at every multiple of `look_every` rows, and one at the end. In an
        experiment, a unit's rows count as one, and a look waits for the end of its batch. If this
        fails, nothing has changed.
        """
        rows = Delivery(as_frame(frame), whole=True, look_every=look_every)
        return self._commit(self._intake.take(self._record, rows))

    @property
    def rows_read(self) -> int:
        """The number of rows given so far, used or not."""
        return self._record.read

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
        if settings.cumulative is False:  # whether overlaps are looked for may change
            record = replace(record, settings=replace(record.settings, cumulative=False))
        found._begin(record, record.settings.values)
        return found

    def resume(self, path: str | os.PathLike[str]) -> Self:
        """What a state file holds, or with no file, this.

        An option that was left out is the file's. One that was given must agree with the file's.
        """
        return self.load(path, **self._given) if holds_state(path) else self

    def __str__(self) -> str:
        return str(self.findings().summary)

    def _repr_html_(self) -> str:
        from ewa_pp.report.html import render

        return render("ewa_pp.report", "fragment.html", self.findings().summary)
