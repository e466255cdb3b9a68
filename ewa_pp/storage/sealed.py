"""Version 1 of the state format: one JSON object with a checksum, replaced in one step."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from ewa_pp.storage.files import replace_file
from ewa_pp.storage.values import Damaged, Json, Log, encode_cells

VERSION = 1
_SEAL = b',"sha256":"'


def _sealed(content: bytes) -> bytes:
    return content + _SEAL + hashlib.sha256(content).hexdigest().encode() + b'"}'


def _inline(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return encode_cells(value)
    return value.items if isinstance(value, Log) else sorted(value)


def read(path: Path) -> Json:
    """The body of a file."""
    data = path.read_bytes().rstrip()
    if data != _sealed(data.rpartition(_SEAL)[0]):
        raise Damaged("its checksum does not match")
    return json.loads(data)


def write(path: Path, body: Json) -> None:
    """Replace a file, which the caller has locked."""
    text = json.dumps(body, separators=(",", ":"), allow_nan=False, default=_inline)
    replace_file(path, _sealed(text.encode()[:-1]), locked=True)
