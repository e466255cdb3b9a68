"""What an analysis fixes before it sees an outcome, and how two such settings are compared."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

from ewa_pp.core import InputError
from ewa_pp.options import Options
from ewa_pp.storage.values import Json
from ewa_pp.tables.cells import NUMBER


def as_several(given: Any) -> list[Any]:
    """One value or a collection of them, as a list. Text and a mapping are one value each."""
    several = hasattr(given, "__iter__") and not isinstance(given, str | Mapping)
    return [*given] if several else [given]


def as_blank(given: Any) -> float | str | None:
    """What a blank outcome means: None for unknown, "skip", or a number."""
    if given is None or given == "skip":
        return given
    if isinstance(given, bool) or not NUMBER.fullmatch(str(given)) or math.isinf(float(given)):
        raise InputError(f"a blank stands for a number, such as 0, or is 'skip', not {given!r}")
    return float(given)


def completed(given: Any, saved: list[Json]) -> Any:
    """A family or a metric that is given by name, or by some of its arguments, with the rest."""
    part = {"name": given} if isinstance(given, str) else given
    if isinstance(part, Mapping):
        return next(({**each, **part} for each in saved if each["name"] == part["name"]), given)
    return given


def _words(value: Any) -> str:
    if not isinstance(value, dict):
        return "not set" if value in (None, []) else repr(value)
    given = ", ".join(f"{k}={v}" for k, v in value.items() if k != "name" and v is not None)
    return value["name"] + (f"({given})" if given else "")


class Settings(Options):
    """Options that have been checked, and put in one form. To check them again changes nothing."""

    noun: ClassVar[str]  # "monitor"
    cumulative: Any

    def encoded(self) -> Json:
        """Every setting, defaults included, as JSON values."""
        raise NotImplementedError

    def compared(self) -> Json:
        """The same, in a form in which every difference matters and reads well."""
        raise NotImplementedError

    @property
    def blanks(self) -> dict[str, Any]:
        """By setting, what a blank outcome means; None while that is not said."""
        return {key: value for key, value in self.compared().items() if key.startswith("blank")}

    @property
    def values(self) -> Json:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def overridden(self, given: Json) -> Self:
        """These settings, but for the options that were `given`. None stands for one left out."""
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def changes_from(self, saved: Self) -> str:
        """Each difference, in words. What a blank means may be said late."""
        after = self.compared()
        pairs = [(k, v, after[k]) for k, v in saved.compared().items() if v != after.get(k, v)]
        pairs = [pair for pair in pairs if not (pair[0] in self.blanks and pair[1] is None)]
        return "; ".join(f"{k} was {_words(old)} and is now {_words(new)}" for k, old, new in pairs)
