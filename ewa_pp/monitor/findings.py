"""From a monitor's record to its results."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ewa_pp.analysis.looks import history_of
from ewa_pp.analysis.notices import Notice, standing
from ewa_pp.core import Array, InputError, check_positive, only_if
from ewa_pp.monitor import arms, checks, mediators, wording
from ewa_pp.monitor.looks import NOTHING_KNOWN, Reading, track, withdrawn
from ewa_pp.monitor.record import Record
from ewa_pp.monitor.results import Effect, Findings
from ewa_pp.sequences.arguments import bounds_beside
from ewa_pp.sets.adaptive import AdaptiveSet
from ewa_pp.tables.cells import NUMBER
from ewa_pp.tables.contrasts import Weights, direction_of
from ewa_pp.tables.expressions import expression

Row = dict[str, Any]


def ratio_name(record: Record) -> str | None:
    """What exp(coefficient) is called, if it is a ratio. Without an intercept it need not be."""
    family = record.settings.family
    has_ratios = family.measure != "mean" or family.log_link
    return f"{family.measure}_ratio" if has_ratios and () in record.design.terms else None


def _effects(
    record: Record, readings: Sequence[Reading], kind: str, ratio: bool, gone: bool = False
) -> list[Effect]:
    """One for each look, or one that knows nothing if there has been none.

    Of a result that is `gone`, only the estimates are left, and whether the looks disagreed.
    """
    columns, name = track(readings or [NOTHING_KNOWN]), ratio_name(record)
    if gone or columns["running_empty"][-1]:
        kept = {"running_empty": columns["running_empty"]}
        columns = track([*map(withdrawn, readings or [NOTHING_KNOWN])]) | kept
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [Effect._make((*row, kind, name, ratio)) for row in rows]


def _is_ratio(record: Record, direction: Array) -> bool:
    design = record.design
    return not any(direction[design.names.index(name)] for name in design.intercepts)


def effects(record: Record, names: Iterable[str], joint: bool = False) -> dict[str, list[Effect]]:
    """Some coefficients' current and running values at each look."""
    gone, found = checks.withdrawn(record), {}
    for name in names:
        kind = "focused" if name in record.focused and record.narrows and not joint else "joint"
        ratio = _is_ratio(record, record.direction(name))
        found[name] = _effects(record, record.readings(name, joint), kind, ratio, name in gone)
    return found


def latest(record: Record, names: Iterable[str], joint: bool = False) -> dict[str, Effect]:
    """The same at the last look."""
    return {name: looks[-1] for name, looks in effects(record, names, joint).items()}


def history(record: Record, joint: bool = False) -> pd.DataFrame:
    """Every coefficient at every look, as one long table."""
    tracks = effects(record, record.design.names if joint else record.names, joint)
    looks = (
        [{"n": look.n, "coefficient": name, **track[k].as_dict()} for name, track in tracks.items()]
        for k, look in enumerate(record.looks)
    )
    return history_of(looks, ["n", "coefficient", *_effects(record, (), "", True)[0].as_dict()])


def contrast(record: Record, weights: Weights) -> Effect:
    """A contrast's values at the last look. Its running values come from replaying every look."""
    direction = direction_of(weights, record.design.names)
    ratio, gone = _is_ratio(record, direction), record.rests_on(direction, checks.withdrawn(record))
    return _effects(record, record.along(direction), "joint", ratio, gone)[-1]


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
    if record.guard is None:  # no rows have evidence 1; rows that wait for a design have none yet
        value = math.nan if record.n else 0.0
        found = {"estimate": value, "se": value, "lower": value}
        return found | {"method": sequence.method.name, "reliable": True}, {}
    evidence, spread = sequence.snapshot.evidence, record.guard.dispersion
    ratio, widening = math.nan if spread is None else spread, checks.prior_widening(sequence)
    diagnostics = {"dispersion": ratio, "prior_widening": widening, **evidence.diagnostics}
    keys = ("estimate", "se", "lower", "method", "reliable")
    return {key: getattr(evidence, key) for key in keys}, diagnostics


def _set_by(record: Record) -> Row | None:
    found = record.sequence.confidence_set() if record.has_set else None
    if not isinstance(found, AdaptiveSet):
        return None
    return {"forecaster": found.forecaster, "first_row": found.first_row}


def margin_of(record: Record, margin: float | str | None) -> float | None:
    """A margin on the coefficients' scale. One such as "5%" is that of a ratio of 1.05."""
    if not isinstance(margin, str):
        return None if margin is None else check_positive("the margin", margin)
    if not (ratio_name(record) and margin.endswith("%") and NUMBER.fullmatch(margin[:-1].strip())):
        raise InputError(
            f"the margin is a number, or in a model of ratios a share such as 5%, not {margin!r}"
        )
    return math.log1p(check_positive("the margin", float(margin[:-1])) / 100)


def findings(
    record: Record, contrasts: Sequence[str] = (), margin: float | str | None = None
) -> Findings:
    """Everything that is shown about the last look."""
    margin = margin_of(record, margin)
    settings, notices = record.settings, all_notices(record)
    coefficients = latest(record, record.names)
    evidence, diagnostics = _evidence(record)
    radius, n = record.looks[-1].radius if record.looks else {}, record.n
    dropped, gone = checks.blank_rows(record), checks.withdrawn(record)
    widened = record.looks[-1].widened if record.looks else {}
    widened = {name: times for name, times in widened.items() if name not in gone}
    used = len(np.unique(record.observations.positions)) if settings.weights and n else n
    rows = {"read": record.read, "dropped": dropped}
    in_doubt = any(notice.serious for notice in notices)
    conclusion = wording.conclusion(record, coefficients, gone, in_doubt, margin)
    in_focus = [name for name in record.focused if name in record.design.names]
    return Findings(
        **standing(notices, wording.guarantee(record), record),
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
        conclusion=" ".join(
            filter(
                None,
                [
                    conclusion,
                    only_if(not gone, checks.caveat(record)),
                    *mediators.caveats(record, coefficients),
                ],
            )
        ),
        widened=widened,
        withdrawn=[name for name in record.names if name in gone],
        joint=latest(record, in_focus, joint=True),
        units=arms.units_by_look(record)[-1] if record.looks else 0,
        size_of=settings.exposure or ("units" if settings.sizes else "rows"),
        arms=arms.arms(record),
        margin=margin,
    )
