"""A monitor's results as plain values: the one source of the JSON, the terminal and the report."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import ewa_pp
from ewa_pp import progress
from ewa_pp.monitor import checks, wording
from ewa_pp.monitor.looks import NOTHING_KNOWN, Reading, read_contrast, track
from ewa_pp.monitor.record import Record
from ewa_pp.regret.bounds import BOUNDS
from ewa_pp.tables.contrasts import Weights, direction_of
from ewa_pp.tables.design import INTERCEPT
from ewa_pp.tables.expressions import expression

Row = dict[str, Any]


def ratio_name(record: Record) -> str | None:
    """What exp(coefficient) is called, if it is a ratio. Without an intercept it need not be."""
    measure = record.settings.family.measure
    return f"{measure}_ratio" if measure != "mean" and () in record.design.terms else None


def _rows(record: Record, readings: Sequence[Reading], kind: str, is_ratio: bool) -> list[Row]:
    """One row for each look, or a row that knows nothing if there has been none."""
    columns = track(readings or [NOTHING_KNOWN])
    if ratio := ratio_name(record):
        with np.errstate(over="ignore"):
            for suffix, key in (("", "estimate"), ("_lower", "lower"), ("_upper", "upper")):
                columns[ratio + suffix] = np.exp(columns[key] + (0.0 if is_ratio else np.nan))
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), interval=kind) for row in values]


def coefficient_rows(record: Record, name: str, joint: bool = False) -> list[Row]:
    """A coefficient's current and running values at each look."""
    kind = "focused" if name in record.focus and not joint else "joint"
    return _rows(record, record.readings(name, joint), kind, name != INTERCEPT)


def history(record: Record, joint: bool = False) -> pd.DataFrame:
    """Every coefficient at every look, as one long table."""
    tracks = {name: coefficient_rows(record, name, joint) for name in record.design.names}
    rows = [
        {"look": k + 1, "n": look.n, "coefficient": name, **track[k]}
        for k, look in enumerate(record.looks)
        for name, track in tracks.items()
    ]
    columns = ["look", "n", "coefficient", *_rows(record, (), "", True)[0]]
    return pd.DataFrame(rows, columns=columns)


def contrast_row(record: Record, weights: Weights) -> Row:
    """A contrast's values at the last look. Its running values come from replaying every look."""
    names = record.design.names
    direction, readings = direction_of(weights, names), []
    for sequence in record.replay():
        readings.append(read_contrast(sequence.confidence_set(), direction, sequence.delta))
        progress.report("looks", len(readings), len(record.looks))
    is_ratio = INTERCEPT not in names or not direction[names.index(INTERCEPT)]
    return _rows(record, readings, "joint", is_ratio)[-1]


def all_notices(record: Record) -> list[checks.Notice]:
    """The monitor's checks, and the warnings of the set and of the evidence."""
    sequence, found = record.sequence, checks.notices(record)
    if sequence.n:
        found += [checks.Notice("set", text) for text in sequence.confidence_set().warnings]
        found += [checks.Notice("evidence", text) for text in sequence.snapshot.evidence.warnings]
    return found


def _evidence(record: Record) -> tuple[Row, Row]:
    sequence = record.sequence
    if not sequence.n:  # no rows have evidence 1; rows that wait for a design have none yet
        value = math.nan if record.n else 0.0
        found = {"estimate": value, "se": value, "lower": value}
        return found | {"method": sequence.method.name, "reliable": True}, {}
    evidence, spread = sequence.snapshot.evidence, checks.dispersion(sequence)
    diagnostics = {
        "dispersion": spread.ratio if spread else math.nan,
        "prior_widening": checks.prior_widening(sequence),
        **evidence.diagnostics,
    }
    keys = ("estimate", "se", "lower", "method", "reliable")
    return {key: getattr(evidence, key) for key in keys}, diagnostics


def findings(record: Record, contrasts: Sequence[str] = ()) -> Row:
    """Everything that is shown about the last look. docs/cli.md lists the keys."""
    settings, notices = record.settings, all_notices(record)
    coefficients = {name: coefficient_rows(record, name)[-1] for name in record.design.names}
    for name in record.focus:
        coefficients[name]["joint"] = coefficient_rows(record, name, joint=True)[-1]
    evidence, diagnostics = _evidence(record)
    radius = record.looks[-1].radius if record.looks else {}
    dropped, in_doubt = checks.blank_rows(record), any(notice.serious for notice in notices)
    return {
        "version": ewa_pp.__version__,
        "formula": settings.formula,
        "family": settings.family.name,
        "outcome": expression(record.design.outcome).name,
        "success": record.success,
        "prior": settings.prior.describe(settings.family),
        "delta": settings.delta,
        "seed": settings.seed,
        "n": record.n,
        "rows": {
            "read": record.rows,
            "dropped": dropped,
            "zero_exposure": record.rows - record.n - dropped,
        },
        "looks": [look.n for look in record.looks],
        "log_evidence": evidence,
        "radius": {bound: radius.get(bound, math.nan) for bound in BOUNDS},
        "coefficients": coefficients,
        "contrasts": {text: contrast_row(record, text) for text in contrasts},
        "diagnostics": diagnostics,
        "conclusion": wording.conclusion(record, coefficients, ratio_name(record), in_doubt),
        "guarantee": " ".join(wording.guarantee(record)),
        "guarantee_in_doubt": in_doubt,
        "warnings": [notice.text for notice in notices],
    }


def strict(value: Any) -> Any:
    """The same values for strict JSON, with null for a number that is infinite or missing."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
