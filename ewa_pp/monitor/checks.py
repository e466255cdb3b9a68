"""Checks of what the guarantee rests on, and what they withdraw."""

import math
from collections.abc import Iterator

import numpy as np

from ewa_pp.analysis.intake import table_notices
from ewa_pp.analysis.notices import Notice, ranked
from ewa_pp.analysis.overlap import doubt, frequencies
from ewa_pp.monitor import mediators, spread
from ewa_pp.monitor.fit import Fault
from ewa_pp.monitor.guard import LEAST_FREEDOM, with_dependents
from ewa_pp.monitor.looks import track
from ewa_pp.monitor.observations import blanks
from ewa_pp.monitor.record import Record
from ewa_pp.priors import GaussianPrior
from ewa_pp.sequences.arguments import ADAPTIVE
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.tables.cells import as_labels, listing
from ewa_pp.tables.expressions import expression

_PRIOR_WIDENING = 1.3
_WIDENED = 10
_MISSING_WORDS = {"na", "n/a", "#n/a", "nan", "none", "null", "<na>", "?", ".", "-"}
_UNKNOWN = (
    "What they held is unknown, so the intervals are widened to hold the worst case. If a blank "
    "outcome means zero, give --blank 0; if such rows are like the others, --blank skip."
)
_OTHERS = "What they held is unknown, so the intervals are widened to hold the worst case."
_SKIPPED = "The guarantee assumes that, given the covariates, they are like the other rows."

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


def _contradictions(record: Record) -> Iterator[Fault]:
    empty = [
        name
        for name in (record.names if record.looks else ())
        if any(track(record.readings(name, joint))["running_empty"][-1] for joint in (False, True))
    ]
    if empty:
        text = (
            f"The looks contradict each other for {listing(empty)}: no single value agrees with "
            f"every look. Under the model that has probability at most {record.settings.delta:g}, "
            "so the likely cause is drift over time or misfit, and that result is withdrawn."
        )
        yield Fault(Notice("empty", text, serious=True), empty, withdraws=True)


def _has_widened(record: Record, name: str) -> bool:
    """Information only grows, so under the model no interval is far wider than an earlier one."""
    least = len(record.design.names) + LEAST_FREEDOM
    pairs = ((look, look.focused.get(name) or look.joint.get(name)) for look in record.looks)
    own = [(r[2] - r[1]) / k.widened.get(name, 1) for k, r in pairs if r and k.n >= least]
    widths = np.array([width for width in own if 0 <= width < math.inf])
    return bool((widths > _WIDENED * np.minimum.accumulate(widths)).any())


def _no_spread(record: Record) -> Iterator[Fault]:
    """An unknown variance is learnt from the rows, and some rows can make it look like none."""
    family = record.settings.family
    names = record.design.names if family.free_scale and not family.counted else ()
    if wide := [name for name in names if _has_widened(record, name)]:
        sign = (
            f"The interval for {listing(wide)} has been over {_WIDENED} times as wide as at an "
            "earlier look, as when the first outcomes are nearly equal."
        )
        yield Fault(spread.none_of(record.settings.family, sign), withdraws=True)


def _lasting(record: Record) -> list[Fault]:
    """The checks that need no residuals."""
    notes = [Fault(note, withdraws=note.serious) for note in record.notes]
    return [*notes, *_contradictions(record), *_no_spread(record), *mediators.faults(record)]


def withdrawn(record: Record) -> set[str]:
    """The coefficients and contrasts of which nothing is shown, at any look."""
    lost = [fault.names or record.names for fault in _lasting(record) if fault.withdraws]
    names = set().union(*lost, *(look.withdrawn for look in record.looks[-1:]))
    return {*with_dependents(names, record.directions)} if names else names


def _unchecked(record: Record) -> Iterator[Notice]:
    counts = "exposure" in record.settings.family.line.columns
    if counts and record.guard and record.guard.dispersion is None:
        p_values = (track(record.readings(name))["p_value"][-1] for name in record.effects)
        if min(p_values, default=1) <= record.settings.delta:
            text = (
                "With one row for each coefficient, the counts' variance cannot be checked. If one "
                "unit can cause several events, the intervals are too narrow: give a row for each "
                "unit."
            )
            yield Notice("unchecked", text)


def blank_rows(record: Record) -> int:
    """The number of rows that were dropped for a blank."""
    if record.complete:
        return 0
    return int(np.any([*blanks(record.settings, record.design, record.table).values()], 0).sum())


def _table_notices(record: Record) -> Iterator[Notice]:
    design, table, trials = record.design, record.table, record.settings.trials
    if trials and (rows := record.totals) and (text := frequencies(rows, trials)):
        yield Notice("frequencies", text)
    if dropped := blank_rows(record):
        counts = {name: int(b.sum()) for name, b in blanks(record.settings, design, table).items()}
        unknown = _UNKNOWN if record.settings.blank is None else _OTHERS
        text = (
            f"Dropped {dropped:,} of {record.read:,} rows for blank cells ("
            + ", ".join(f"{count:,} in {name!r}" for name, count in counts.items() if count)
            + f"). {unknown if record.lost else _SKIPPED}"
        )
        yield Notice(f"blanks {dropped}", text)
    if not record.n:
        return
    labels = {name: set(cells) for name, cells in record.labels.items()}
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


def caveat(record: Record) -> str:
    """What the conclusion leans on, beyond what the checks can see."""
    return doubt(record.totals) if record.totals else ""


def notices(record: Record) -> list[Notice]:
    """Every check that fails at the last look, the serious ones first.

    One that leaves alone what the conclusion is about is not serious.
    """
    sequence = record.sequence
    if sequence.n and not record.has_set:
        return [*record.notes]
    found, kinds = [], set()
    for notice, names, withdraws in [
        *_lasting(record),
        *(record.guard.faults if record.guard else ()),
    ]:
        names = with_dependents(names, record.directions) if names and withdraws else names
        leading = names is None or not {*names}.isdisjoint(record.leading)
        if notice in record.notes or (notice.kind, leading) not in kinds:  # classes repeat them
            found.append(notice._replace(serious=notice.serious and leading))
        kinds.add((notice.kind, leading))
    found += [
        *_unchecked(record),
        *_table_notices(record),
        *table_notices(record),
        *_distant_prior(sequence),
    ]
    return ranked([*found, *([_DIVERGED] if record.diverged else [])])
