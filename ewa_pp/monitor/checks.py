"""Checks of what the guarantee rests on. They change no interval."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ewa_pp.analysis.notices import Notice, ranked
from ewa_pp.analysis.overlap import doubt, frequencies
from ewa_pp.analysis.totals import Totals
from ewa_pp.families.gamma import SHAPE_RANGE, Gamma
from ewa_pp.monitor import drift, outliers, spread
from ewa_pp.monitor.looks import track
from ewa_pp.monitor.observations import blanks, totals_of
from ewa_pp.monitor.record import Record
from ewa_pp.priors import GaussianPrior
from ewa_pp.sequences.arguments import ADAPTIVE
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.tables.cells import as_labels, is_blank, is_labels, listing
from ewa_pp.tables.expressions import expression

_MANY_REPEATS = 1.05  # rows of its own unit, for the average row
_PRIOR_WIDENING = 1.3
_WIDENED, _LEAST_FREEDOM = 10, 4
_MISSING_WORDS = {"na", "n/a", "#n/a", "nan", "none", "null", "<na>", "?", ".", "-"}


_DIVERGED = Notice(
    "diverged",
    "Rounding on this machine gave other particles than those of the stored looks. Each interval "
    "holds, but running ones that combine old and new looks are sure only at twice δ. To avoid "
    "that, go on where the file was written.",
)


def prior_widening(sequence: ConfidenceSequence) -> float:
    """About how many times wider the joint intervals are than with this prior centred on the fit.

    The radius pays for the prior's penalty at the MAP and for the MAP's distance from the MLE. The
    adaptive bound does not rest on the prior's position.
    """
    whole = sequence.confidence_set()
    rests_on_prior = sequence.bound != ADAPTIVE and isinstance(sequence.prior, GaussianPrior)
    if not sequence.n or not rests_on_prior:
        return math.nan
    if not 0 < whole.radius < math.inf or whole.region.geometry.separation is not None:
        return math.nan
    posterior = sequence.snapshot.posterior
    paid = posterior.comparator_loss(posterior.mode) + posterior.penalty(posterior.mode)
    rest = max(whole.threshold - paid, -math.log(sequence.delta))
    return math.sqrt(max(whole.radius / rest, 1.0))


def _distant_prior(sequence: ConfidenceSequence) -> Iterator[Notice]:
    widening = prior_widening(sequence)
    if widening > _PRIOR_WIDENING:
        text = (
            f"The prior is far from the data, which makes the intervals about {widening:.1f} times "
            "as wide as they could be. They remain valid. For the next study, widen the prior or "
            "centre and rescale the covariates; changing it for these rows voids the guarantee."
        )
        yield Notice("prior", text)


def _contradictions(record: Record) -> Iterator[Notice]:
    empty = [
        name
        for name in (record.names if record.looks else ())
        if any(track(record.readings(name, joint))["running_empty"][-1] for joint in (False, True))
    ]
    if empty:
        text = (
            f"The running intersection is empty for {listing(empty)}: no single value agrees with "
            f"every look. Under the model that has probability at most {record.settings.delta:g}, "
            "so the likely cause is drift over time or misfit, and the guarantee does not apply."
        )
        yield Notice("empty", text, serious=True)


def _widened(record: Record, name: str) -> bool:
    """Information only grows, so under the model no interval is far wider than an earlier one."""
    least = len(record.design.names) + _LEAST_FREEDOM
    pairs = zip(record.looks, record.readings(name), strict=True)
    widths = np.array([upper - lower for look, (_, lower, upper, _) in pairs if look.n >= least])
    widths = widths[(widths >= 0) & (widths < math.inf)]
    return bool((widths > _WIDENED * np.minimum.accumulate(widths)).any())


def _no_spread(record: Record) -> Iterator[Notice]:
    """An unknown variance is learnt from the rows, and some rows can make it look like none."""
    if not record.settings.family.free_scale or not record.sequence.n:
        return
    seen = record.sequence.snapshot.observed
    if seen.rows.n >= seen.geometry.rank + _LEAST_FREEDOM and seen.fitted_exactly:
        sign = "The model fits every outcome exactly, as when they are all equal."
    elif wide := [name for name in record.design.names if _widened(record, name)]:
        sign = (
            f"The interval for {listing(wide)} has been over {_WIDENED} times as wide as at an "
            "earlier look, as when the first outcomes are all equal."
        )
    else:
        return
    law = f"{seen.family.name.capitalize()} with one {seen.family.scale_name}"
    text = f"{sign} They are not {law}, so the guarantee does not apply."
    yield Notice("spread", text, serious=True)


def _reported(record: Record) -> dict[str, drift.Reported]:
    """The focus, or with none every slope, as far as it has an estimate."""
    reported = {}
    for name in (record.focus or record.design.names) if record.has_set else ():
        now = track(record.readings(name))
        if name not in record.design.intercepts and np.isfinite(now["estimate"][-1]):
            excluded = bool(now["p_value"][-1] <= record.settings.delta)
            reported[name] = drift.Reported(record.direction(name), excluded)
    return reported


def _residuals(record: Record) -> Iterator[Notice]:
    reported, family = _reported(record), record.settings.family
    by_kind: dict[str, Notice] = {}
    for fit in record.fits:
        parts = {k: fit.part_of(r.direction) for k, r in reported.items()}
        own = {k: reported[k]._replace(direction=part) for k, part in parts.items() if part.any()}
        lines = record.observations.positions[fit.used] + 1
        clipped = family.free_scale and fit.family == Gamma(SHAPE_RANGE[1])  # so it seems too calm
        found = [*(() if clipped else spread.notices(fit, own)), *drift.notices(fit, own, lines)]
        if family.free_scale and not family.least_squares:
            found += outliers.notices(fit, own, lines)
        for notice in found:
            if fit.classes and notice.kind != drift.CAVEAT:
                pair = " against ".join(repr(family.labels[k]) for k in fit.classes)
                notice = notice._replace(text=f"{notice.text} This is about {pair}.")
            by_kind.setdefault(notice.kind, notice)
    yield from by_kind.values()
    decided = any(each.excluded for each in reported.values())
    if decided and not record.fits and "exposure" in family.line.columns:
        text = (
            "With one row for each coefficient, the counts' variance cannot be checked. If one "
            "unit can cause several events, the intervals are too narrow: give a row for each unit."
        )
        yield Notice("unchecked", text)


def _repeats(record: Record) -> Iterator[Notice]:
    if (name := record.settings.unit) is None or not record.n:
        return
    units = record.observations.cells[name]
    counts = np.bincount(pd.factorize(units[~is_blank(units)])[0])
    if repeated := int((counts > 1).sum()):
        serious = bool(counts @ counts > _MANY_REPEATS * counts.sum())
        text = (
            f"Repeated units: {repeated:,} of the {len(counts):,} values of {name!r} have several "
            "rows, which the model takes to be independent. "
            + ("The guarantee fails" if serious else "They are few")
            + ": if one unit's outcomes are alike, the intervals are too narrow. Combine each "
            "unit's rows into one outcome, as ewa-pp experiment --unit does."
        )
        yield Notice(f"repeats {serious}", text, serious)


def _totals(record: Record) -> Totals | None:
    return totals_of(record.settings, record.design, record.observations) if record.n else None


def blank_rows(record: Record) -> int:
    """The number of rows that were dropped for a blank."""
    return int(np.any([*blanks(record.settings, record.design, record.table).values()], 0).sum())


def _table_notices(record: Record) -> Iterator[Notice]:
    design, table, trials = record.design, record.table, record.settings.trials
    if trials and (rows := _totals(record)) and (text := frequencies(rows, trials)):
        yield Notice("frequencies", text)
    if dropped := blank_rows(record):
        counts = {name: int(b.sum()) for name, b in blanks(record.settings, design, table).items()}
        text = (
            f"Dropped {dropped:,} of {record.read:,} rows for blank cells ("
            + ", ".join(f"{count:,} in {name!r}" for name, count in counts.items() if count)
            + "). The guarantee assumes that, given the covariates, being blank does not depend on "
            "the outcome."
        )
        yield Notice(f"blanks {dropped}", text)
    if not record.n:
        return
    unit = record.settings.unit
    labels = {k: set(cells) for k, cells in table.items() if is_labels(cells) and k != unit}
    for name, present in labels.items():
        undeclared = present.difference(record.settings.family.labels)
        if odd := sorted(label for label in undeclared if label.casefold() in _MISSING_WORDS):
            text = (
                f"In {name!r}, {listing(odd)} is kept as a label. If it stands for a missing "
                "value, blank it or name it with --missing."
            )
            yield Notice(f"label {name}", text)
    outcome = expression(design.outcome)
    sought = [pair for factor in (outcome, *design.factors) for pair in factor.compared]
    if record.settings.success is not None and outcome.column and record.success:
        sought.append((outcome.column, record.success))
    for name, label in dict.fromkeys(sought):
        present = labels.get(name) or set(as_labels(table[name]))
        if label not in present:
            text = f"No row has {label!r} in {name!r}, only {listing(sorted(present - {''}))}."
            yield Notice(f"absent {name} {label}", text)
    for factor, label in design.single_levels(record.observations.cells):
        text = (
            f"{factor.name!r} has only the level {label!r} so far. The rows are kept, but nothing "
            "is estimated until a second level comes, or the levels are declared with "
            "C(column, levels=[...])."
        )
        yield Notice(f"waiting {factor.text}", text)


def caveats(record: Record) -> list[str]:
    """What the conclusion leans on, beyond what the checks can see."""
    found = [notice.text for notice in _residuals(record) if notice.kind == drift.CAVEAT]
    rows = _totals(record)
    return [*filter(None, [*found, doubt(rows) if rows else ""])]


def notices(record: Record) -> list[Notice]:
    """Every check that fails at the last look, the serious ones first."""
    sequence, found = record.sequence, [*record.notes]
    if sequence.n and not record.has_set:
        return found
    found += [*_residuals(record), *_repeats(record), *_contradictions(record), *_no_spread(record)]
    found += _table_notices(record)
    found += [*_distant_prior(sequence), *([_DIVERGED] if record.diverged else [])]
    return ranked(notice for notice in found if notice.kind != drift.CAVEAT)
