"""From a monitor's record to its results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ewa_pp.analysis.looks import history_of
from ewa_pp.analysis.notices import Notice, standing
from ewa_pp.core import Array, check_positive
from ewa_pp.monitor import arms, checks, wording
from ewa_pp.monitor.looks import NOTHING_KNOWN, Reading, track
from ewa_pp.monitor.record import Record
from ewa_pp.monitor.results import Effect, Findings
from ewa_pp.monitor.spread import dispersion
from ewa_pp.sequences.arguments import bounds_beside
from ewa_pp.sets.adaptive import AdaptiveSet
from ewa_pp.tables.contrasts import Weights, direction_of
from ewa_pp.tables.expressions import expression

Row = dict[str, Any]


def ratio_name(record: Record) -> str | None:
    """What exp(coefficient) is called, if it is a ratio. Without an intercept it need not be."""
    family = record.settings.family
    has_ratios = family.measure != "mean" or family.log_link
    return f"{family.measure}_ratio" if has_ratios and () in record.design.terms else None


def _effects(record: Record, readings: Sequence[Reading], kind: str, ratio: bool) -> list[Effect]:
    """One for each look, or one that knows nothing if there has been none."""
    columns, name = track(readings or [NOTHING_KNOWN]).values(), ratio_name(record)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [Effect._make((*row, kind, name, ratio)) for row in rows]


def _is_ratio(record: Record, direction: Array) -> bool:
    design = record.design
    return not any(direction[design.names.index(name)] for name in design.intercepts)


def effects(record: Record, name: str, joint: bool = False) -> list[Effect]:
    """A coefficient's current and running values at each look."""
    kind = "focused" if name in record.focus and record.narrows and not joint else "joint"
    return _effects(
        record, record.readings(name, joint), kind, _is_ratio(record, record.direction(name))
    )


def history(record: Record, joint: bool = False) -> pd.DataFrame:
    """Every coefficient at every look, as one long table."""
    names = record.design.names if joint else record.names
    tracks = {name: effects(record, name, joint) for name in names}
    looks = (
        [{"n": look.n, "coefficient": name, **track[k].as_dict()} for name, track in tracks.items()]
        for k, look in enumerate(record.looks)
    )
    return history_of(looks, ["n", "coefficient", *_effects(record, (), "", True)[0].as_dict()])


def contrast(record: Record, weights: Weights) -> Effect:
    """A contrast's values at the last look. Its running values come from replaying every look."""
    direction = direction_of(weights, record.design.names)
    return _effects(record, record.along(direction), "joint", _is_ratio(record, direction))[-1]


def _only_days_to_come(record: Record) -> bool:
    """Whether each column that adds nothing to the others is a declared day with no rows."""
    seen, columns = record.sequence.snapshot.observed, record.design.columns
    days = [any(expression(text).spans for text, _ in column.parts) for column in columns]
    to_come = np.array(days) & ~seen.rows.X.any(axis=0)
    return any(days) and seen.geometry.rank == seen.family.size(int((~to_come).sum()))


def all_notices(record: Record) -> list[Notice]:
    """The monitor's checks, and the warnings of the set and of the evidence."""
    sequence, found = record.sequence, checks.notices(record)
    if record.has_set:
        texts, quiet = sequence.confidence_set().warnings, _only_days_to_come(record)
        found += [Notice("set", text) for text in texts if not (quiet and "collinear in" in text)]
        found += [Notice("evidence", text) for text in sequence.snapshot.evidence.warnings]
    return found


def _evidence(record: Record) -> tuple[Row, Row]:
    sequence = record.sequence
    if not record.has_set:  # no rows have evidence 1; rows that wait for a design have none yet
        value = math.nan if record.n else 0.0
        found = {"estimate": value, "se": value, "lower": value}
        return found | {"method": sequence.method.name, "reliable": True}, {}
    evidence, spread = sequence.snapshot.evidence, dispersion(next(iter(record.fits), None))
    ratio, widening = spread.ratio if spread else math.nan, checks.prior_widening(sequence)
    diagnostics = {"dispersion": ratio, "prior_widening": widening, **evidence.diagnostics}
    keys = ("estimate", "se", "lower", "method", "reliable")
    return {key: getattr(evidence, key) for key in keys}, diagnostics


def _set_by(record: Record) -> Row | None:
    found = record.sequence.confidence_set() if record.has_set else None
    if not isinstance(found, AdaptiveSet):
        return None
    return {"forecaster": found.forecaster, "first_row": found.first_row}


def findings(
    record: Record, contrasts: Sequence[str] = (), margin: float | None = None
) -> Findings:
    """Everything that is shown about the last look."""
    settings, notices = record.settings, all_notices(record)
    coefficients = {name: effects(record, name)[-1] for name in record.names}
    evidence, diagnostics = _evidence(record)
    radius, n = record.looks[-1].radius if record.looks else {}, record.n
    dropped, in_doubt = checks.blank_rows(record), any(notice.serious for notice in notices)
    used = len(np.unique(record.observations.positions)) if settings.weights and n else n
    rows = {"read": record.read, "dropped": dropped}
    conclusion = wording.conclusion(record, coefficients, in_doubt, margin)
    in_focus = [name for name in record.focus if name in record.design.names]
    return Findings(
        **standing(notices, wording.guarantee(record)),
        formula=settings.formula,
        family=settings.family.name,
        outcome=expression(record.design.outcome).name,
        success=record.success,
        prior=settings.prior.describe(settings.family),
        delta=settings.delta,
        seed=settings.seed,
        n=n,
        rows=rows | {"zero_exposure": record.read - used - dropped},
        looks=[look.n for look in record.looks],
        log_evidence=evidence,
        radius={bound: radius.get(bound, math.nan) for bound in bounds_beside(settings.bound)},
        bound=settings.bound,
        effect_size=settings.effect_size,
        set_by=_set_by(record),
        coefficients=coefficients,
        contrasts={text: contrast(record, text) for text in contrasts},
        diagnostics=diagnostics,
        conclusion=" ".join([conclusion, *([] if in_doubt else checks.caveats(record))]),
        joint={name: effects(record, name, joint=True)[-1] for name in in_focus},
        units=arms.units_by_look(record)[-1] if record.looks else 0,
        size_of=settings.exposure or ("units" if settings.sizes else "rows"),
        arms=arms.arms(record),
        margin=None if margin is None else check_positive("the margin", margin),
    )
