"""Checks of what an experiment's guarantee rests on. A serious one withholds the conclusion."""

from collections.abc import Iterator

import numpy as np

from ewa_pp.analysis.notices import Notice, ranked
from ewa_pp.core import only_if
from ewa_pp.experiment.record import Record
from ewa_pp.experiment.totals import doubts
from ewa_pp.experiment.units import names_in
from ewa_pp.report import counted, joined, p_value
from ewa_pp.tables.cells import listing

_SUSPECT_RATE, _SUSPECT = 0.7, 0.98
_ENOUGH = 200  # units, after which an empty subgroup is worth a word


def _sample_ratio(record: Record) -> Iterator[Notice]:
    settings, test = record.settings, record.allocation
    if not test.failed.any():
        return
    group = int(test.failed.argmax())
    seen, expected = ([f"{count:,.0f}" for count in part[group]] for part in test.counts)
    cause = "Look for units that were lost or filtered after assignment, or for a wrong split."
    if test.even_now[group]:
        cause = (
            "The counts agree by now, but did not earlier. If the rows are sorted by arm, put them "
            "in order of arrival, or name a period column if they are sorted only within periods. "
            "If the split has changed, give its probabilities by row."
        )
    elif group:
        cause = "The arm seems to affect who is in this subgroup."
    where = f" in the subgroup {[*settings.subgroups][group - 1]!r}" if group else ""
    text = (
        f"Sample-ratio mismatch{where}: the arms {listing(settings.split.arms, 50)} have "
        f"{joined(seen)} units, where {joined(expected)} were expected (anytime p "
        f"{p_value(max(test.p_values[group], 1e-301))}). {cause}"
    )
    yield Notice("sample ratio", text, serious=True)


def _covariates(record: Record) -> Iterator[Notice]:
    if record.imbalanced and not record.allocation.failed.any():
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
            yield Notice(f"leak {metric.name}", text, serious=True)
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
            blanks = np.flatnonzero(np.isnan(record.table[metric.name]))
            first = f"row {record.base + blanks[0] + 1:,}, counting from 1"
            if settings.unit is not None:
                first = f"the unit {names_in(record.table, settings.unit)[blanks[0]]!r}"
            text = (
                f"{metric.name!r} is pending in {counted(len(blanks), 'row')}, first for {first}. "
                f"That holds back {record.assigned - ledger.units:,} of "
                f"{counted(record.assigned, 'unit')}, since skipping a blank could bias the "
                "effect. Fill it in when it is known; if it means that nothing happened, write 0."
            )
            yield Notice(f"pending {metric.name}", text)
    if whole < record.rows:
        rows = counted(record.rows - whole, "row")
        text = f"The last batch, of {rows}, waits for its other arms."
        text += only_if(settings.counts, " For an arm that had no units, give a total of 0.")
        yield Notice("batch", text)


def _metrics(record: Record) -> Iterator[Notice]:
    for metric, ledger in zip(record.settings.metrics, record.ledgers, strict=True):
        if clipped := int(ledger.totals[2].sum()):
            text = (
                f"{metric.name!r} was clipped to between {metric.low:g} and "
                f"{metric.low + metric.width:g} in {clipped:,} of {counted(ledger.units, 'unit')}. "
                "The results are about the clipped outcome."
            )
            text += only_if(ledger.flattened, " That is most of them: check the bounds' units.")
            yield Notice(f"clipped {metric.name}", text, ledger.flattened)
        if ledger.regression is not None and ledger.regression.failures:
            text = (
                f"The forecaster of {metric.name!r} could not learn from "
                f"{counted(ledger.regression.failures, 'block')} of rows. That costs only width."
            )
            yield Notice(f"forecaster {metric.name}", text)


def _subgroups(record: Record) -> Iterator[Notice]:
    sizes = record.allocation.counts[0, 1:].sum(axis=1)
    for name, units in zip(record.settings.subgroups, sizes, strict=True):
        if not units and record.assigned >= _ENOUGH:
            yield Notice(f"empty {name}", f"No unit is in the subgroup {name!r}: check its test.")


def notices(record: Record) -> list[Notice]:
    """Every check that fails, the serious ones first."""
    checks = _sample_ratio, _covariates, _waiting, _metrics, _subgroups
    found = [notice for check in checks for notice in check(record)]
    found += record.notes
    found += [Notice(text, text) for text in doubts(record.settings, record.earlier)]
    return ranked(found)
