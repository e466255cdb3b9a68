"""What an experiment's state file holds. docs/cli.md defines it."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from ewa_pp.analysis.corrections import Correction
from ewa_pp.analysis.memory import Names
from ewa_pp.analysis.notices import Notice
from ewa_pp.experiment.features import Feature
from ewa_pp.experiment.looks import Look
from ewa_pp.experiment.record import Record
from ewa_pp.experiment.settings import Settings
from ewa_pp.storage.states import Format
from ewa_pp.storage.values import Json, Log

_TABLES = ("table", "kinds", "earlier")
_NAMES = ("units", "periods", "batches", "ancestors")


def _plain(value: Any) -> Any:
    """Sums as JSON values."""
    if hasattr(value, "__dataclass_fields__"):
        return {part.name: _plain(getattr(value, part.name)) for part in fields(value)}
    if isinstance(value, np.ndarray):
        found, odd = value.astype(object), ~np.isfinite(value)
        found[odd] = [None if np.isnan(each) else str(each) for each in value[odd]]
        return found.tolist()
    return [*map(_plain, value)] if isinstance(value, list | tuple) else value


def _filled(blank: Any, found: Json) -> Any:
    """The inverse of `_plain`, for a value like `blank`."""

    def part(name: str) -> Any:
        if name == "features":
            return [Feature(*each) for each in found[name]]
        if isinstance(found[name], dict):
            return _filled(getattr(blank, name), found[name])
        return np.array(found[name], dtype=float) if isinstance(found[name], list) else found[name]

    return replace(blank, **{each.name: part(each.name) for each in fields(blank)})


def _encode(record: Record) -> Json:
    found: Json = {"settings": record.settings.encoded(), "ends": record.ends.tolist()}
    for key in ("base", "read", "given", "notes", "looks", "allocation", "ledgers"):
        found[key] = _plain(getattr(record, key))
    found["seen"], found["waiting"] = _plain(record.settings.seen), record.blocks.waiting
    found["blocks"] = _plain(record.blocks) | {"waiting": None}
    found["looks"] = Log(found["looks"])
    for key in _TABLES:
        found[key] = getattr(record, key)
    for key in _NAMES:
        found[key] = frozenset().union(*getattr(record, key).parts)
    found["settled"], found["corrections"] = (
        _plain([*record.settled.values()]),
        Log([*record.corrections]),
    )
    return found | {key: getattr(record, key) for key in ("digests", "reading", "stale", "revised")}


def _decode(body: Json) -> Record:
    blank = Record.start(Settings(**body["settings"], seen=body["seen"]))
    parts: Json = {key: Names().added(body[key]) for key in _NAMES}
    parts |= {key: body[key] for key in (*_TABLES, "reading", "stale")}
    parts["revised"] = tuple(map(tuple, body["revised"]))
    names = [metric.name for metric in blank.settings.metrics]
    return replace(
        blank,
        ledgers=tuple(_filled(*pair) for pair in zip(blank.ledgers, body["ledgers"], strict=True)),
        allocation=_filled(blank.allocation, body["allocation"]),
        looks=tuple(Look(n, held, np.array(rows, dtype=float)) for n, held, rows in body["looks"]),
        blocks=replace(_filled(blank.blocks, body["blocks"]), waiting=body["waiting"]),
        ends=np.array(body["ends"], dtype=bool),
        base=body["base"],
        settled={
            names[k["metric"]]: _filled(blank.ledgers[k["metric"]], k) for k in body["settled"]
        },
        corrections=tuple(map(Correction._make, body["corrections"])),
        notes=tuple(map(Notice._make, body["notes"])),
        read=body["read"],
        given=tuple(body["given"]),
        digests={name: tuple(found) for name, found in body["digests"].items()},
        **parts,
    )


def _continues(saved: Record, record: Record) -> bool:
    if saved.mark == record.mark or saved.mark in record.ancestors:
        return True
    # Of rows that are not yet analysed, the looks show nothing.
    analysed = all(ledger.done == saved.rows for ledger in saved.ledgers)
    pairs = (saved.units, record.units), (saved.periods, record.periods)
    named = all(name in new for old, new in pairs for part in old.parts for name in part)
    longer = saved.read < record.read or saved.given == record.given
    looked = _plain(saved.looks) == _plain(record.looks[: len(saved.looks)])
    return (
        analysed
        and named
        and longer
        and looked
        and len(saved.corrections) == len(record.corrections)
    )


_ALGORITHMS = {"stakes": 1, "allocation": 1, "digests": 1}
STATE = Format("ewa_pp.experiment", _encode, _decode, _continues, _ALGORITHMS)
