"""The state file: one JSON object, written atomically. docs/state-format.md defines it."""

import hashlib
import json
import math
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import ewa_pp
from ewa_pp.core.errors import InputError
from ewa_pp.monitor import settings
from ewa_pp.monitor.looks import READING, Look
from ewa_pp.monitor.observations import roles
from ewa_pp.monitor.record import Record
from ewa_pp.regret.bounds import BOUNDS
from ewa_pp.tables.cells import first_difference, is_labels, size
from ewa_pp.tables.design import Column, Design

VERSION = 1
_OPENING = b'{"format":"ewa_pp.monitor",'
_SEAL = b',"sha256":"'
_LOCK_SECONDS = 60


def _written(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


def _look_to_json(look: Look) -> dict[str, Any]:
    parts = {
        part: {name: [*map(_written, reading)] for name, reading in getattr(look, part).items()}
        for part in ("joint", "focused")
    }
    radius = {bound: _written(value) for bound, value in look.radius.items()}
    return {"rows": look.rows, "n": look.n, "radius": radius, **parts}


def _look_from_json(found: dict[str, Any]) -> Look:
    joint, focused = (
        {name: tuple(map(float, reading)) for name, reading in found[part].items()}
        for part in ("joint", "focused")
    )
    radius = {bound: float(value) for bound, value in found["radius"].items()}
    return Look(int(found["rows"]), int(found["n"]), radius, joint, focused)


def _cells_to_json(column: np.ndarray) -> dict[str, Any]:
    if is_labels(column):
        return {"kind": "label", "values": [label or None for label in column]}
    return {"kind": "number", "values": np.where(np.isnan(column), np.array(None), column).tolist()}


def _cells_from_json(found: dict[str, Any]) -> np.ndarray:
    if found["kind"] == "label":
        return np.array([str(label or "") for label in found["values"]], dtype=object)
    return np.array(found["values"], dtype=float)


def _to_bytes(record: Record) -> bytes:
    design = record.design
    body = {
        "format": "ewa_pp.monitor",
        "version": VERSION,
        "written_by": ewa_pp.__version__,
        "settings": settings.encode(record.settings),
        "design": {
            "outcome": design.outcome,
            "terms": design.terms,
            "constants": design.constants,
            "levels": design.levels,
            "learnt": design.learnt,
            "columns": [{"name": name, "parts": parts} for name, parts in design.columns],
        },
        "looks": [_look_to_json(look) for look in record.looks],
        "table": {name: _cells_to_json(column) for name, column in record.table.items()},
    }
    content = json.dumps(body, separators=(",", ":"), allow_nan=False).encode()[:-1]
    return content + _SEAL + hashlib.sha256(content).hexdigest().encode() + b'"}'


def _from_json(body: dict[str, Any]) -> Record:
    found = body["design"]
    design = Design(
        found["outcome"],
        tuple(map(tuple, found["terms"])),
        dict(found["constants"]),
        {text: tuple(levels) for text, levels in found["levels"].items()},
        dict(found["learnt"]),
        tuple(Column(c["name"], tuple(map(tuple, c["parts"]))) for c in found["columns"]),
    )
    table = {name: _cells_from_json(column) for name, column in body["table"].items()}
    looks = tuple(map(_look_from_json, body["looks"]))
    record = Record(settings.decode(body["settings"]), design, table, looks)
    record.settings.sequence()
    wanted = roles(record.settings, design)  # which checks every expression
    whole = (
        (not table or table.keys() == wanted.keys())
        and {column.shape for column in table.values()} <= {(looks[-1].rows if looks else 0,)}
        and (not looks or record.n == len(record.observations.y))
        and all(
            (tuple(look.joint), tuple(look.radius)) == (design.names, BOUNDS)
            and {len(part) for part in (*look.joint.values(), *look.focused.values())}
            == {len(READING)}
            for look in looks
            if look.joint
        )
    )
    if not whole:
        raise ValueError("its looks and its table do not agree")
    return record


def read(path: str | os.PathLike[str]) -> Record:
    """The record in a state file."""
    data, name = Path(path).read_bytes().rstrip(), repr(os.fspath(path))
    if not data or not _OPENING.startswith(data[: len(_OPENING)]):
        raise InputError(f"{name} is not an ewa_pp state file")
    content, _, seal = data.rpartition(_SEAL)
    if seal != hashlib.sha256(content).hexdigest().encode() + b'"}':
        raise InputError(
            f"the state file {name} is cut off or was altered: its checksum does not match. "
            "Restore a copy, or replay the data into a new state file"
        )
    try:
        body = json.loads(data)
        if body["version"] == VERSION:
            return _from_json(body)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"the state file {name} cannot be used: {error}") from None
    raise InputError(
        f"the state file {name} has format version {body['version']}, and this ewa_pp reads "
        f"version {VERSION}: upgrade ewa_pp"
    )


def _leads_to(saved: Record, record: Record) -> bool:
    stops = [[look.rows for look in each.looks] for each in (saved, record)]
    return (
        stops[0] == stops[1][: len(stops[0])]
        and saved.table.keys() <= record.table.keys()
        and size(saved.table) <= size(record.table)
        and first_difference(saved.table, record.table) is None
    )


def _require_ancestor(path: Path, record: Record) -> None:
    """A file is replaced only by a continuation of itself, so no writer can lose another's rows."""
    if not path.exists() or not path.stat().st_size:
        return
    try:
        saved = read(path)
    except InputError as error:
        raise InputError(f"nothing was saved, because {error}") from None
    if changed := settings.changes(saved.settings, record.settings):
        raise InputError(
            f"nothing was saved, because {str(path)!r} belongs to another monitor: "
            f"{'; '.join(changed)}. Choose another file, or remove this one"
        )
    if not _leads_to(saved, record):
        raise InputError(
            f"nothing was saved, because {str(path)!r} holds rows or looks that this monitor "
            "lacks, as when another writer saved first. Load it again and add your rows to that, "
            "or choose another file"
        )


def write(path: str | os.PathLike[str], record: Record) -> None:
    """Replace the file in one step, under a lock. A failure or a kill leaves it intact."""
    from filelock import FileLock

    data, target = _to_bytes(record), Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"the folder of {os.fspath(path)!r} does not exist")
    draft = target.with_name(f".{target.name}.tmp")
    with FileLock(target.with_name(f".{target.name}.lock"), timeout=_LOCK_SECONDS):
        _require_ancestor(Path(path), record)
        try:
            with draft.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
