"""A text file, packed or not, as UTF-8 with plain line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from charset_normalizer import from_bytes

from ewa_pp.core import InputError

MAX_LINE, MAX_UNPACKED, MAX_TEXT = 2_000_000, 10**9, 4 * 10**9  # bytes
UNREADABLE = EOFError, OSError, zlib.error, lzma.LZMAError, BadZipFile, NotImplementedError


@contextmanager
def _only_member(path: Path, _: str) -> Iterator[IO[bytes]]:
    with ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise InputError(f"{str(path)!r} must hold one file, not {len(names)}")
        with archive.open(names[0]) as file:
            yield file


OPENERS: Any = dict(csv=open, gzip=gzip.open, bz2=bz2.open, xz=lzma.open, zip=_only_member)


def _bytes(path: Path, format: str) -> bytes:
    if (size := path.stat().st_size) > MAX_TEXT:
        raise InputError(
            f"{str(path)!r} has {size:,} bytes, and the limit for text is {MAX_TEXT:,}. Save it as "
            "Parquet, which is read in batches if its rows repeat"
        )
    held = io.BytesIO()
    with OPENERS[format](path, "rb") as file:
        while chunk := file.read(MAX_LINE):
            if len(chunk) == MAX_LINE and b"\n" not in chunk and b"\r" not in chunk:
                raise InputError(f"{str(path)!r} has a line above the limit of {MAX_LINE:,} bytes")
            if format != "csv" and held.tell() >= MAX_UNPACKED:
                raise InputError(
                    f"{str(path)!r} unpacks to over {MAX_UNPACKED:,} bytes, which is the limit"
                )
            held.write(chunk)
    return held.getvalue()


def read(path: Path, format: str, encoding: str | None) -> tuple[bytes, str]:
    """The text, and the encoding that it had. A last character may be cut in half."""
    data = _bytes(path, format)
    if data.startswith((b"PAR1\x15", b"PK\3\4")):
        raise InputError(f"{str(path)!r} is Parquet, a workbook or an archive: give its --format")
    wide = b"\0" in data[:4]
    if encoding is None and (wide or not data.isascii()):
        whole = data if wide else data[: data.rfind(b"\n") + 1]
        kinds = ["utf_16", "utf_16_le", "utf_16_be"] if wide else ["utf_8", "utf_16", "cp1252"]
        found = from_bytes(data if whole.isascii() else whole, cp_isolation=kinds, threshold=1000)
        fitting = [kind for match in found for kind in match.could_be_from_charset]
        encoding = next(iter(fitting), "utf_8") if wide else min(fitting or kinds, key=kinds.index)
    try:
        if encoding is not None:
            data = codecs.getincrementaldecoder(encoding)().decode(data).lstrip("\ufeff").encode()
    except (UnicodeError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{str(path)!r} is not text in the encoding {encoding}. Name the right one with "
            "--encoding, or for a compressed file, Parquet or a workbook, give --format"
        ) from None
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.replace(b"\0", b""), codecs.lookup(encoding or "utf-8").name
