"""Writing a file so that a failure, or a kill, leaves the old one whole."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ewa_pp.core.threads import STATE_FILES


def _flush(path: Path, flags: int) -> None:
    handle = os.open(path, flags)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


@contextmanager
def drafting(path: str | os.PathLike[str], locked: bool = False) -> Iterator[Path]:
    """An empty file that replaces `path` once the block ends. If `locked`, its name is reused."""
    target, mark = Path(path).resolve(), "" if locked else f".{secrets.token_hex(4)}"
    draft = target.with_name(f".{target.name}{mark}.tmp")
    try:
        try:
            draft.unlink(missing_ok=True)
            draft.touch(exist_ok=False)
            if target.exists():  # the draft is no more open to others, and is ours to write
                draft.chmod(target.stat().st_mode | stat.S_IWUSR)
            yield draft
            _flush(draft, os.O_RDWR)
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
        if os.name == "posix":  # the new name lasts only once the folder is on disk
            _flush(target.parent, os.O_RDONLY)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def opening(path: str | os.PathLike[str]) -> bytes:
    """A file's first bytes."""
    with STATE_FILES, open(path, "rb") as file:
        return file.read(100)
