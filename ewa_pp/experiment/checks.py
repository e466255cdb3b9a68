"""Checks of what an experiment's guarantee rests on. A serious one withholds the conclusion."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ewa_pp.analysis.intake import table_notices
from ewa_pp.analysis.notices import Notice, ranked
from ewa_pp.core import only_if
from ewa_pp.experiment import blocks, decisions
from ewa_pp.experiment.groups import MAX_LEVELS
from ewa_pp.experiment.looks import Reading
from ewa_pp.experiment.record import Record
from ewa_pp.experiment.totals import doubts
from ewa_pp.report import counted, joined, number, p_value
from ewa_pp.tables.cells import listing

_SUSPECT_RATE, _SUSPECT = 0.7, 0.98
_NOTABLE = 1.0  # blanks for each square root of the units
_ENOUGH = 200  # units, after which an empty subgroup is worth a word
_MEANING = "If a blank means that nothing happened, give --blank 0, or blank=0 in the Metric."


def _sample_ratio(record: Record) -> Iterator[Notice]:
    failed = np.flatnonzero(record.allocation.failed).tolist()
    return (_mismatch(record, group) for group in ([0] if 0 in failed else failed))


def _mismatch(record: Record, group: int) -> Notice:
    settings, test = record.settings, record.allocation
    seen, expected = ([f"{count:,.0f}" for count in part[group]] for part in test.counts)
    cause = "Look for units that were lost or filtered after assignment, or for a wrong split."
    if group:
        cause = "The arm seems to affect who is in this subgroup, so nothing is concluded from it."
    elif test.even_now[group]:
        cause = (
            "The counts agree by now, but did not earlier. If the rows are sorted by arm, put them "
            "in order of arrival, or name a period column if they are sorted only within periods. "
            "If the split has changed, give its probabilities by row."
        )
    where = f" in the subgroup {settings.groups[group - 1].name!r}" if group else ""
    text = (
        f"Sample-ratio mismatch{where}: the arms {listing(settings.split.arms, 50)} have "
        f"{joined(seen)} units, where {joined(expected)} were expected (anytime p "
        f"{p_value(max(test.p_values[group], 1e-301))}). {cause}"
    )
    return Notice(f"sample ratio {group}", text, serious=not group)


def _covariates(record: Record) -> Iterator[Notice]:
    if record.imbalanced and not record.allocation.failed[0]:
        text = (
            f"The covariates differ between the arms beyond chance, and would bias the effect on "
            f"{listing(record.imbalanced)}. One of them was probably measured after assignment: "
            "start again without it."
        )
        yield Notice("imbalance", text, serious=True)
    for metric, ledger in zip(record.settings.metrics, record.ledgers, strict=True):
        share = ledger.regression.explained if ledger.regression is not None else 0.0
        if names := ledger.leaks(record.settings):
            text = (
                f"{listing(names)} has given away {metric.name!r} for every unit. If it was "
                "measured after assignment, it hides the effect: start again without it."
            )
            yield Notice(f"leak {metric.name}", text, not metric.exploratory)
        elif share > (_SUSPECT_RATE if metric.binary else _SUSPECT):
            text = (
                f"The covariates foretell {share:.1%} of the variance of {metric.name!r}. If one "
                "was measured after assignment, it hides the effect: start again without it."
            )
            yield Notice(f"foretold {metric.name}", text)


def _waiting(record: Record) -> Iterator[Notice]:
    settings, whole = record.settings, record.allocation.done
    for metric, ledger in zip(settings.metrics, record.ledgers, strict=True):
        if ledger.done < whole:
            cells = record.table[metric.name] + record.table[metric.per or metric.name]
            blanks = np.flatnonzero(np.isnan(cells[ledger.done - record.base :]))
            noun = "row" if settings.unit is None else "unit"
            text = (
                f"{metric.name!r} is pending in {counted(len(blanks), noun)}, from {noun} "
                f"{ledger.done + blanks[0] + 1:,} on, counting from 1. That holds back "
                f"{record.assigned - ledger.units:,} of {counted(record.assigned, 'unit')}. Fill "
                f"it in when it is known. {_MEANING}"
            )
            yield Notice(f"pending {metric.name}", text)
    yield from blocks.notices(settings, record.blocks, record.assigned)
    if whole < record.rows:
        rows = counted(record.rows - whole, "row")
        text = f"The last batch, of {rows}, waits for its other arms."
        text += only_if(settings.counts, " For an arm that had no units, give a total of 0.")
        yield Notice("batch", text)


def _blanks(record: Record) -> Iterator[Notice]:
    for metric, ledger in zip(record.settings.metrics, record.ledgers, strict=True):
        text = f"{metric.name!r} is blank for {ledger.blanks:,} of {counted(ledger.units, 'unit')}"
        if metric.name in record.biased:
            counts = joined([f"{count:,.0f}" for count in ledger.totals[3]])
            text += (
                f": {counts} in the arms {listing(record.settings.split.arms, 50)}. That depends "
                "on the arm, so they cannot be skipped. Start afresh without --blank skip."
            )
        elif metric.blank == "skip":
            text += ", which are skipped."
        else:
            text += f". The intervals hold whatever those were, within the bounds. {_MEANING}"
        if ledger.blanks:
            yield Notice(
                f"blank {metric.name}",
                text,
                metric.name in record.biased and not metric.exploratory,
            )


def undecided(record: Record) -> Iterator[str]:
    """For the conclusion: where clipping or an imbalance stands in the way of a decision."""
    settings, arms = record.settings, record.settings.split.arms
    for metric, ledger, rows in zip(
        settings.metrics, record.ledgers, record.last.readings, strict=True
    ):
        primary = map(Reading._make, rows[: settings.primary(ledger.metric)].tolist())
        for each, at in zip(settings.comparisons, primary, strict=False):
            bare = at._replace(lower=at.lower + at.below, upper=at.upper - at.above)
            plain, shown = (decisions.decision(metric, k, False) for k in (bare, at))
            if record.allocation.failed[each.group] or plain == shown:
                continue
            seems = f"On {metric.name}, {each.label} seems {plain}"
            if max(at.below, at.above) > 2 * abs(at.imbalance):
                whole = number(at.mean - at.control_mean + at.excess)
                yield (
                    f"{seems} only once it is clipped: without clipping, its difference from "
                    f"{arms[each.control]} is {whole}, and less sure. Wider bounds would settle it."
                )
            else:
                yield f"{seems}, but an imbalance in its subgroup or covariates could explain that."
        if metric.blank is None and ledger.blanks > _NOTABLE * ledger.units**0.5:
            yield f"Blanks in {metric.name} widen the interval (see the warnings)."


def _metrics(record: Record) -> Iterator[Notice]:
    for metric, ledger in zip(record.settings.metrics, record.ledgers, strict=True):
        if clipped := int(ledger.totals[2].sum()):
            parts = [metric, metric.denominator] if metric.per else [metric]
            which = ", or ".join(
                f"{k.name!r} was clipped to between {k.low:g} and {k.low + k.width:g}"
                for k in parts
            )
            text = (
                f"{which} in {clipped:,} of {counted(ledger.units, 'unit')}. "
                "The estimates are of the clipped outcome, and the intervals are widened for "
                "what was clipped."
            )
            text += only_if(ledger.flattened, " That is most of them: check the bounds' units.")
            yield Notice(
                f"clipped {metric.name}", text, ledger.flattened and not metric.exploratory
            )
        if ledger.regression is not None and ledger.regression.failures:
            text = (
                f"The adjustment of {metric.name!r} for covariates could not learn from "
                f"{counted(ledger.regression.failures, 'block')} of rows. That costs only width."
            )
            yield Notice(f"forecaster {metric.name}", text)


def _ratios(record: Record) -> Iterator[Notice]:
    for metric, rows in zip(record.settings.metrics, record.last.readings, strict=True):
        at, guess = Reading._make(rows[0].tolist()), metric.baseline or 0.0
        if (
            metric.per
            and min(at.n, at.control_n) >= _ENOUGH
            and np.isnan(at.mean + at.control_mean)
        ):
            text = f"{metric.per!r} is 0 throughout an arm, so {metric.label} has no value there."
            yield Notice(f"no denominator {metric.name}", text)
        elif (
            metric.per
            and not at.control_lower - abs(guess) / 4 <= guess <= at.control_upper + abs(guess) / 4
        ):
            text = (
                f"The control has {number(at.control_mean)} {metric.label}, far from the "
                f"baseline of {guess:g}. The interval holds, but is wider than with a good guess."
            )
            yield Notice(f"guess {metric.name}", text)


def _last_look(record: Record) -> Iterator[Notice]:
    settings, wider = record.settings, "the last look is not used, and the intervals are wider"
    for metric, ledger, void in zip(
        settings.metrics, record.ledgers, record.unsettled, strict=True
    ):
        if ledger.closing and void:
            text = (
                f"{metric.name!r} seems to keep changing for units that are analysed, so {wider}. "
                "Give every unit the same window, and leave its outcome blank until that has "
                "closed; or use a horizon."
            )
            yield Notice(f"unsettled {metric.name}", text)
        elif ledger.closing and ledger.units:
            means = ledger.tally.means[: len(ledger.closing.units)]
            if ledger.closing.outrun(settings.aims[ledger.metric], means).any():
                text = f"The effect on {metric.label} seems to have changed with time, so {wider}."
                yield Notice(f"changed {metric.name}", text)


def _stale(record: Record) -> Iterator[Notice]:
    if record.stale:
        text = f"Give catch_up() the whole table, which it will replay: {record.stale}."
        yield Notice("stale", text, record.unsummed)


def _subgroups(record: Record) -> Iterator[Notice]:
    sizes = record.allocation.counts[0, 1:].sum(axis=1)
    settings, levels = record.settings, Counter(name for name, _ in record.settings.seen)
    empty = [group.name for group, units in zip(settings.groups, sizes, strict=True) if not units]
    for name in *empty, *(name for name in settings.by_level if not levels[name]):
        if record.assigned >= _ENOUGH:
            yield Notice(f"empty {name}", f"No unit is in the subgroup {name!r}: check its test.")
    for name in settings.by_level:
        if levels[name] == MAX_LEVELS or not settings.room:
            text = f"Only the first {levels[name]} levels of {name!r} are explored."
            yield Notice(f"levels {name}", text)


def notices(record: Record) -> list[Notice]:
    """Every check that fails, the serious ones first."""
    checks = (
        _sample_ratio,
        _covariates,
        _waiting,
        _blanks,
        _metrics,
        _ratios,
        _last_look,
        _subgroups,
        _stale,
    )
    found = [notice for check in (*checks, table_notices) for notice in check(record)]
    found += record.notes
    found += [Notice(text, text) for text in doubts(record.settings, record.earlier)]
    return ranked(found)
