"""One JSON object with a checksum, replaced in one step. What it holds is the caller's affair."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import ewa_pp
from ewa_pp.core import InputError
from ewa_pp.storage.files import replace_file

State = TypeVar("State")
_SEAL = b',"sha256":"'
_LOCK_SECONDS = 60


def _sealed(content: bytes) -> bytes:
    return content + _SEAL + hashlib.sha256(content).hexdigest().encode() + b'"}'


@dataclass(frozen=True)
class Format(Generic[State]):
    """A kind of state file. `conflict(saved, new)` says why `new` does not continue `saved`."""

    name: str
    version: int
    encode: Callable[[State], dict[str, Any]]
    decode: Callable[[dict[str, Any]], State]
    conflict: Callable[[State, State], str | None]

    def read(self, path: str | os.PathLike[str]) -> State:
        """The state in a file."""
        data, name = Path(path).read_bytes().rstrip(), repr(os.fspath(path))
        opening = f'{{"format":"{self.name}",'.encode()
        if not data:
            raise InputError(f"the state file {name} is empty: restore a copy, or start afresh")
        if not opening.startswith(data[: len(opening)]):
            kind = re.match(rb'{"format":"(ewa_pp\.\w{1,20})"', data)
            cause = f": it holds an {kind[1].decode()}, not an {self.name}" if kind else ""
            raise InputError(
                f"{name} is not an ewa_pp state file" + f" of this kind{cause}" * bool(kind)
            )
        if data != _sealed(data.rpartition(_SEAL)[0]):
            raise InputError(
                f"the state file {name} is cut off or was altered: its checksum does not match. "
                "Restore a copy, or replay the data into a new state file"
            )
        try:
            body = json.loads(data)
            if body["version"] == self.version:
                return self.decode(body)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the state file {name} cannot be used: {error}") from None
        raise InputError(
            f"the state file {name} has format version {body['version']}, and this ewa_pp reads "
            f"version {self.version}: upgrade ewa_pp"
        )

    def write(self, path: str | os.PathLike[str], state: State) -> None:
        """Replace a file by a continuation of itself, under a lock. A failure leaves it intact."""
        from filelock import FileLock

        body = {"format": self.name, "version": self.version, "written_by": ewa_pp.__version__}
        text = json.dumps(body | self.encode(state), separators=(",", ":"), allow_nan=False)
        if not (target := Path(path).resolve()).parent.is_dir():
            raise InputError(f"the folder of {os.fspath(path)!r} does not exist")
        with FileLock(target.with_name(f".{target.name}.lock"), timeout=_LOCK_SECONDS):
            try:
                if holds_state(path) and (cause := self.conflict(self.read(path), state)):
                    raise InputError(f"{os.fspath(path)!r} {cause}")
            except InputError as error:
                raise InputError(f"nothing was saved, because {error}") from None
            replace_file(path, _sealed(text.encode()[:-1]), locked=True)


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
