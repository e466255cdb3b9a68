"""State files, which are only ever continued. What they hold is the caller's."""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import ewa_pp
from ewa_pp.core import InputError
from ewa_pp.storage import database, migrations
from ewa_pp.storage.database import VERSION, is_database
from ewa_pp.storage.files import drafting, opening
from ewa_pp.storage.values import Damaged, Json

State = TypeVar("State", bound=Any)


def _is_state(start: bytes) -> bool:
    return is_database(start) or migrations.is_version_1(start)


def write_report(path: str | os.PathLike[str], page: str) -> None:
    """Write a page, but never over a state file."""
    if Path(path).is_file() and _is_state(opening(path)):
        raise InputError(f"{os.fspath(path)!r} is a state file: give the report another name")
    special = Path(path).exists() and not Path(path).is_file()  # a device or a pipe
    with nullcontext(Path(path)) if special else drafting(path) as draft:
        draft.write_bytes(page.encode())


@dataclass(frozen=True)
class Format(Generic[State]):
    """A kind of state file.

    Attributes
    ----------
    encode, decode
        To and from JSON values. Among those, what grows is a column, a `Log` or a frozenset.
    continues
        Given the saved state and a new one with the same `settings`, whether it leads up to that.
    algorithms
        The version of each algorithm by which a state goes on.
    """

    name: str
    encode: Callable[[State], Json]
    decode: Callable[[Json], State]
    continues: Callable[[State, State], bool]
    algorithms: Mapping[str, int]

    def _state(self, body: Json, name: str) -> State:
        if body["version"] > VERSION:
            raise InputError(
                f"the state file {name} has format version {body['version']}, and this ewa_pp "
                f"reads versions up to {VERSION}: upgrade ewa_pp"
            )
        if body["format"] != self.name:
            raise InputError(
                f"{name} is not an ewa_pp state file of this kind: it holds an "
                f"{body['format'][:30]}, not an {self.name}"
            )
        body = migrations.migrated(body)
        for algorithm, number in body["algorithms"].items():
            if self.algorithms.get(algorithm) != number:
                raise InputError(
                    f"the state file {name} is bound to version {number} of the algorithm "
                    f"{algorithm!r}, which this ewa_pp lacks: upgrade ewa_pp"
                )
        try:
            return self.decode(body)
        except InputError as error:
            raise ValueError(error) from None

    def read(self, path: str | os.PathLike[str]) -> State:
        """The state in a file of any released format. The file stays as it is."""
        start, name = opening(path), repr(os.fspath(path))
        if not start.strip():
            raise InputError(f"the state file {name} is empty: restore a copy, or remove it")
        if not _is_state(start):
            raise InputError(f"{name} is not an ewa_pp state file")
        read = database.read if is_database(start) else migrations.read_version_1
        try:
            return self._state(read(Path(path)), name)
        except Damaged as error:
            raise InputError(
                f"the state file {name} is cut off or was altered: {error}. Restore a copy under "
                "a new name, or replay the data into a new state file"
            ) from None
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the state file {name} cannot be used: {error}") from None

    def _require_continued(self, saved: State, state: State, name: str) -> None:
        noun = state.settings.noun
        if changed := state.settings.changes_from(saved.settings):
            raise InputError(
                f"{name} belongs to another {noun}: {changed}. Choose another file, or remove "
                "this one"
            )
        if not self.continues(saved, state):
            raise InputError(
                f"{name} holds rows or looks that this {noun} lacks, as when another writer saved "
                "first. Load it again and add your rows to that, or choose another file"
            )

    def write(self, path: str | os.PathLike[str], state: State) -> None:
        """Continue a file in today's format, under a lock. A failure leaves it intact."""
        from filelock import FileLock, Timeout

        body, target, name = self.encode(state), Path(path).resolve(), repr(os.fspath(path))
        if not target.parent.is_dir():
            raise InputError(f"the folder of {name} does not exist")
        if target.exists() and not target.is_file():
            raise InputError(f"nothing was saved, because {name} is not an ordinary file")
        head = {"format": self.name, "version": VERSION, "written_by": ewa_pp.__version__}
        lock = FileLock(target.with_name(f".{target.name}.lock"), timeout=database.WAIT_SECONDS)
        try:
            held = lock.acquire()
        except Timeout:
            raise database.locked(path) from None
        with held:
            try:
                if target.exists() and target.stat().st_size:
                    self._require_continued(self.read(path), state, name)
                database.write(Path(path), head | {"algorithms": dict(self.algorithms)} | body)
            except (InputError, Damaged) as error:
                raise InputError(f"nothing was saved, because {error}") from None
