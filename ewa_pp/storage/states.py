"""State files of either version, which are only ever continued. What they hold is the caller's."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import ewa_pp
from ewa_pp.core import InputError
from ewa_pp.storage import database, sealed
from ewa_pp.storage.files import JSON_OPENING, is_database, opening
from ewa_pp.storage.values import Damaged, Json

State = TypeVar("State")
_LOCK_SECONDS = 60


@dataclass(frozen=True)
class Format(Generic[State]):
    """A kind of state file.

    Attributes
    ----------
    encode, decode
        To and from JSON values. Among those, what grows is a column, a `Log` or a frozenset.
    conflict
        Given the saved state and a new one, why the second does not continue the first.
    algorithms
        The version of each algorithm by which a state goes on.
    extras
        What version 2 holds besides, which only saves work.
    """

    name: str
    encode: Callable[[State], Json]
    decode: Callable[[Json], State]
    conflict: Callable[[State, State], str | None]
    algorithms: Callable[[State], Mapping[str, int]]
    extras: Callable[[State], Json] = lambda _: {}

    def _state(self, body: Json, version: int, name: str) -> State:
        if body["version"] != version:
            raise InputError(
                f"the state file {name} has format version {body['version']}, and this ewa_pp "
                f"reads versions {sealed.VERSION} (JSON) and {database.VERSION} (SQLite): upgrade "
                "ewa_pp"
            )
        if body["format"] != self.name:
            raise InputError(
                f"{name} is not an ewa_pp state file of this kind: it holds an "
                f"{body['format'][:30]}, not an {self.name}"
            )
        try:
            state = self.decode(body)
        except InputError as error:
            raise ValueError(error) from None
        for algorithm, number in body.get("algorithms", {}).items():
            if self.algorithms(state).get(algorithm) != number:
                raise InputError(
                    f"the state file {name} is bound to version {number} of the algorithm "
                    f"{algorithm!r}, which this ewa_pp lacks: upgrade ewa_pp"
                )
        return state

    def read(self, path: str | os.PathLike[str]) -> State:
        """The state in a file."""
        start, name = opening(path), repr(os.fspath(path))
        if not start.strip():
            raise InputError(f"the state file {name} is empty: restore a copy, or start afresh")
        if not is_database(start) and not JSON_OPENING.startswith(start[: len(JSON_OPENING)]):
            raise InputError(f"{name} is not an ewa_pp state file")
        store = database if is_database(start) else sealed
        try:
            return self._state(store.read(Path(path)), store.VERSION, name)
        except Damaged as error:
            raise InputError(
                f"the state file {name} is cut off or was altered: {error}. Restore a copy under "
                "a new name, or replay the data into a new state file"
            ) from None
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the state file {name} cannot be used: {error}") from None

    def write(self, path: str | os.PathLike[str], state: State) -> None:
        """Continue a file, under a lock. A failure leaves it intact.

        A file keeps its version. A new one has version 1 if its name ends in .json.
        """
        from filelock import FileLock

        body, target = self.encode(state), Path(path).resolve()
        if not target.parent.is_dir():
            raise InputError(f"the folder of {os.fspath(path)!r} does not exist")
        with FileLock(target.with_name(f".{target.name}.lock"), timeout=_LOCK_SECONDS):
            try:
                if (held := holds_state(path)) and (cause := self.conflict(self.read(path), state)):
                    raise InputError(f"{os.fspath(path)!r} {cause}")
            except InputError as error:
                raise InputError(f"nothing was saved, because {error}") from None
            as_text = Path(path).suffix.lower() == ".json" or (
                target.exists() and not target.is_file()
            )
            store = database if (is_database(opening(path)) if held else not as_text) else sealed
            if store is database:
                body |= {"algorithms": dict(self.algorithms(state))} | self.extras(state)
            head = {"format": self.name, "version": store.VERSION, "written_by": ewa_pp.__version__}
            try:
                store.write(Path(path), head | body)
            except Damaged as error:
                raise InputError(f"nothing was saved to {os.fspath(path)!r}: {error}") from None


def holds_state(path: str | os.PathLike[str]) -> bool:
    """Whether there is a file to go on from. An empty one is as good as none."""
    return Path(path).exists() and Path(path).stat().st_size > 0


def require_same(path: str | os.PathLike[str], changed: str) -> None:
    """Refuse to go on from a file if any setting has `changed`."""
    if changed:
        raise InputError(
            f"the settings differ from those saved in {os.fspath(path)!r}: {changed}. The "
            "guarantee needs them fixed in advance, so repeat the original options"
        )
