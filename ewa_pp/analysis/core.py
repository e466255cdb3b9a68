"""What users hold: an analysis whose record moves on one look at a time, and can be saved."""

import os
from abc import ABC
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, TypeVar

from ewa_pp.core import InputError
from ewa_pp.storage.states import Format, holds_state

Held = TypeVar("Held", bound=Any)


class Analysis(ABC, Generic[Held]):
    """An immutable record, the options that its caller gave, and the warnings already issued."""

    _format: ClassVar[Format[Any]]

    def _begin(self, record: Held, given: dict[str, Any]) -> None:
        self._record, self._given, self._announced = record, given, frozenset[str]()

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
        settings = record.settings.overridden(options)
        if changed := settings.changes_from(record.settings):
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
