"""What a monitor's state file holds. docs/cli.md defines it."""

from dataclasses import replace

from ewa_pp.analysis.corrections import Correction
from ewa_pp.analysis.notices import Notice
from ewa_pp.monitor import carried
from ewa_pp.monitor.audit import audited, weighed
from ewa_pp.monitor.looks import READING, Look
from ewa_pp.monitor.observations import roles
from ewa_pp.monitor.record import APART, JOINT, SHARED, Record
from ewa_pp.monitor.settings import Settings
from ewa_pp.sequences.arguments import bounds_beside
from ewa_pp.storage import values
from ewa_pp.storage.states import Format
from ewa_pp.storage.values import Json, Log, encode_number
from ewa_pp.tables.cells import first_difference, size


def _encode_look(look: Look) -> Json:
    found: Json = {"rows": look.rows, "n": look.n, "withdrawn": look.withdrawn}
    found["checked"] = look.checked
    for part in "radius", "widened", "dispersed":
        found[part] = {name: encode_number(value) for name, value in getattr(look, part).items()}
    return found | {
        part: {name: [*map(encode_number, found)] for name, found in getattr(look, part).items()}
        for part in ("joint", "focused", "blanks")
    }


def _decode_look(found: Json) -> Look:
    joint, focused, blanks = (
        {name: tuple(map(float, reading)) for name, reading in found[part].items()}
        for part in ("joint", "focused", "blanks")
    )
    radius, widened, dispersed = (
        {name: float(value) for name, value in found[part].items()}
        for part in ("radius", "widened", "dispersed")
    )
    sizes = int(found["rows"]), int(found["n"])
    guarded = widened, tuple(found["withdrawn"]), dispersed, tuple(found["checked"])
    return Look(*sizes, radius, joint, focused, *guarded, blanks)


def _encode(record: Record) -> Json:
    return {
        "settings": record.settings.encoded(),
        "design": values.encode_design(record.design),
        "looks": Log([_encode_look(look) for look in record.looks]),
        "table": record.table,
        "reading": record.reading,
        "corrections": Log([*record.corrections]),
        "notes": record.notes,
        "scheme": record.scheme,
        "audited": True,
        "weighed": True,
        "carried": (sums := record.carried) and sums.encoded(),
    }


def _decode(body: Json) -> Record:
    settings = Settings(**{k: values.decode_setting(k, v) for k, v in body["settings"].items()})
    design, looks = values.decode_design(body["design"]), tuple(map(_decode_look, body["looks"]))
    design = replace(design, baselines=settings.family.baselines)
    table, notes = body["table"], tuple(map(Notice._make, body["notes"]))
    corrections = tuple(map(Correction._make, body["corrections"]))
    record = Record(
        settings, design, table, looks, notes, body["scheme"], body["reading"], corrections
    )
    wanted = roles(settings, design, table)
    whole = (
        record.scheme in (SHARED, APART, JOINT)
        and (not table or table.keys() == wanted.keys())
        and {column.shape for column in table.values()} <= {(looks[-1].rows if looks else 0,)}
        and (not looks or record.n == len(record.observations.y))
        and all(
            (tuple(look.joint), tuple(look.radius)) == (design.names, bounds_beside(settings.bound))
            and set(map(len, (*look.joint.values(), *look.focused.values()))) == {len(READING)}
            for look in looks
            if look.joint
        )
    )
    if not whole:
        raise ValueError("its looks and its table do not agree")
    vars(record).update(loaded=carried.decoded(body.get("carried")))
    record = record if body["audited"] else audited(record)
    return record if body["weighed"] else weighed(record)


def _continues(saved: Record, record: Record) -> bool:
    if (count := len(saved.corrections)) != len(record.corrections):
        later = record.corrections[count : count + 1]
        return bool(later) and {*saved.marks[-1:]} <= {*later[0].marks}
    if record.settings.family.grows:
        return saved.marks == record.marks[: len(saved.looks)]
    before, after = ([look.rows for look in each.looks] for each in (saved, record))
    kept = saved.table.keys() <= record.table.keys() and size(saved.table) <= size(record.table)
    looked = before == after[: len(before)]
    same = not saved.looks or saved.scheme == record.scheme
    return same and looked and kept and not first_difference(saved.table, record.table)


_ALGORITHMS = {"certificate": 1, "particles": 1, "steering": 1, "epochs": 1, "shuffle": 1}
STATE = Format("ewa_pp.monitor", _encode, _decode, _continues, _ALGORITHMS)
