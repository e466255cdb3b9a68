"""Writing a file so that a failure, or a kill, leaves the old one whole."""

import os
import secrets
import shutil
from pathlib import Path

from ewa_pp.core import InputError

STATE_OPENING = b'{"format":"ewa_pp.'


def _swap(target: Path, draft: Path, content: bytes) -> None:
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # the new name lasts only once the folder is on disk
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def replace_file(path: str | os.PathLike[str], content: bytes, locked: bool = False) -> None:
    """Replace a file in one step. A caller that has `locked` it reuses one name for the draft."""
    target, mark = Path(path).resolve(), "" if locked else f".{secrets.token_hex(4)}"
    try:
        if Path(path).exists() and not Path(path).is_file():  # a device or a pipe is not replaced
            Path(path).write_bytes(content)
        else:
            _swap(target, target.with_name(f".{target.name}{mark}.tmp"), content)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def write_report(path: str | os.PathLike[str], page: str) -> None:
    """Write a page, but never over a state file."""
    if Path(path).is_file():
        with open(path, "rb") as file:
            if file.read(len(STATE_OPENING)) == STATE_OPENING:
                raise InputError(
                    f"{os.fspath(path)!r} is a state file: give the report another name"
                )
    replace_file(path, page.encode())
