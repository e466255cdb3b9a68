"""Results in words, shared by the terminal, the notebook and the report."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from ewa_pp.core import only_if
from ewa_pp.monitor.arms import is_indicator, units_by_look
from ewa_pp.monitor.audit import PRECISION
from ewa_pp.monitor.looks import track
from ewa_pp.monitor.record import APART, Record
from ewa_pp.monitor.results import NOTABLE, Effect
from ewa_pp.report import counted, level, number
from ewa_pp.sets.likelihood import anytime_guarantee
from ewa_pp.tables.cells import UNITS, listing
from ewa_pp.tables.expressions import expression


def outcome_of(record: Record, coefficient: str) -> str:
    """The outcome, with its success level or the coefficient's class where that says something."""
    design, labels = record.design, record.settings.family.labels
    name = expression(design.outcome).name
    if labels and design.baselines:
        return f"a higher class of {name}"
    if labels and coefficient in design.names:
        own = labels[1 + design.names.index(coefficient) // len(design.shown)]
        return f"{name} = {own} (against {labels[0]})"
    return name if record.success in (None, "1") else f"{name} = {record.success}"


def sized(record: Record, look: int = -1) -> str:
    """How much had come by a look."""
    rows = record.looks[look].n if record.looks else 0
    if record.settings.family.grows and rows:
        events = counted(int(record.observations.y.sum()), "event")
        return counted(rows, "subject") + only_if(
            look in (-1, len(record.looks) - 1), f" and {events}"
        )
    if record.settings.exposure == UNITS and rows:
        units = int(record.observations.cells[UNITS][:rows].sum())
        return f"{counted(units, 'unit')} in {counted(rows, 'row')}"
    if record.settings.trials is None or not rows:
        return counted(rows, "row" if record.settings.weights is None else "unit")
    return f"{counted(units_by_look(record)[look], 'unit')} in {counted(rows, 'row')}"


def comparison(record: Record, name: str) -> str:
    """What a coefficient compares, as the subject of a sentence."""
    if name not in record.design.names:
        return f"the contrast {name}"
    columns = record.design.columns
    column, parts = columns[record.design.names.index(name) % len(columns)]
    parts = () if name in record.design.baselines else parts
    if len(parts) != 1 or () not in record.design.terms:
        return f"the term {name}"
    text, label = parts[0]
    factor, change = expression(text), f"one unit more of {column}"
    if label is not None:
        reference = record.design.levels[text][0]
        change = f"{factor.column or factor.name} = {label} (against {reference})"
    elif is_indicator(record, name):
        change = f"{column} = 1 (against 0)"
    partners = {other for term in record.design.terms if text in term for other in term} - {text}
    held = [
        f"{expression(other).name} = {record.design.levels.get(other, (0,))[0]}"
        for other in sorted(partners)
    ]
    return f"{change}, where {' and '.join(held)}," if held else change


def _about(record: Record, name: str, row: Effect, in_doubt: bool) -> str:
    settings, outcome = record.settings, outcome_of(record, name)
    ratio = row.ratio if row.is_ratio else None
    estimate, _, running, p = row.cells(bool(ratio))
    figures = (
        f"{(ratio or 'coefficient').replace('_', ' ')} {estimate}, "
        f"{level(settings.delta)} anytime-valid interval {running}, "
        f"anytime p {p if p[0] == '<' else f'= {p}'}"
    )
    if row.estimate < row.running_lower or row.estimate > row.running_upper:
        figures = figures.replace(f" {estimate}, ", ", ", 1)  # earlier looks have ruled it out
    subject = comparison(record, name)
    if row.p_value > settings.delta:
        return (
            f"the data do not yet show whether {subject} makes a difference to {outcome}: "
            f"{figures}. That is not evidence of no effect, and monitoring may continue."
        )
    way = "higher" if row.running_lower > 0 else "lower"
    if subject.startswith(("the term", "the contrast")):
        claim = f"{subject} is {'above' if row.running_lower > 0 else 'below'} zero"
    else:
        article = only_if(settings.family.measure != "odds", "a ")
        claim = f"{subject} goes with {article}{way} {settings.family.measure} of {outcome}"
    first = int((track(record.readings(name))["p_value"] <= settings.delta).argmax())
    when = f" first at look {first + 1}, after {sized(record, first)}"
    text = f"{claim}: {figures}. A zero effect was excluded{only_if(len(record.looks) > 1, when)}"
    text += "." if in_doubt else ", and stopping now keeps the guarantee."
    if row.lower <= 0 <= row.upper:
        text += " The latest look's interval, taken alone, includes zero effect again."
    return text


def _against(margin: float, name: str, row: Effect) -> str:
    ratio = bool(row.ratio and row.is_ratio)
    low, high = (number(math.exp(min(x, 700)) if ratio else x) for x in (-margin, margin))
    claim = {
        "within": f"is between {low} and {high}",
        "not lower": f"is above {low}",
        "not higher": f"is below {high}",
        "open": f"may still be under {low} or over {high}",
    }[row.margin_test(margin)]
    kind = f"{row.ratio}".replace("_", " ") if ratio else "coefficient"
    return f" Against the margin, the {kind} of {name} {claim}."


def conclusion(
    record: Record,
    rows: Mapping[str, Effect],
    withdrawn: Collection[str],
    in_doubt: bool,
    margin: float | None = None,
) -> str:
    """What the last look shows, in plain sentences."""
    if not record.sequence.n:
        return f"Nothing can be concluded yet, after {sized(record)}."
    after = f"After {sized(record)}, "
    names = [name for name in record.leading if name not in withdrawn]
    if not names:
        kinds = {note.kind for note in record.notes if note.serious}
        cause = "some rows are counted twice" if kinds else "the data contradict the model"
        cause = "rounding hides part of the model" if PRECISION in kinds else cause
        return f"{after}no conclusion is safe: {cause} (see the warnings)."
    if record.focus or len(names) == 1:
        text = " Also, ".join(_about(record, name, rows[name], in_doubt) for name in names)
        text += "".join(_against(margin, name, rows[name]) for name in names) if margin else ""
    else:
        text = _several(record, {name: rows[name] for name in names})
    if gone := [name for name in record.leading if name in withdrawn]:
        text += f" Nothing is concluded about {listing(gone)} (see the warnings)."
    times = max(record.looks[-1].widened.get(name, 1.0) for name in names)
    if math.isinf(times) and not record.settings.family.grows:
        text += " An effect that rests on one row or unit has no interval yet."
    elif NOTABLE <= times < math.inf:
        subject = "The interval is" if len(names) == 1 else "The intervals are up to"
        text += f" {subject} {times:.1f} times as wide as the model alone would give."
    if record.lost and any(rows[name].p_value > record.settings.delta for name in names):
        plain = [replace(look, blanks={}) for look in record.looks]
        without = replace(record, looks=tuple(plain))
        p_values = ((rows[k].p_value, track(without.readings(k))["p_value"][-1]) for k in names)
        if any(own > record.settings.delta >= other for own, other in p_values):
            text += " The rows with blanks could explain what the others show (see the warnings)."
    if in_doubt:
        text += " The model does not fit, so this holds approximately, and is not guaranteed."
    return after + text


def _several(record: Record, rows: Mapping[str, Effect]) -> str:
    clear = [name for name, row in rows.items() if row.p_value <= record.settings.delta]
    start = f"the {level(record.settings.delta)} anytime-valid intervals exclude zero for "
    if not clear:
        return f"{start}none of the {len(rows)} effects. That is not evidence of no effect."
    return f"{start}{len(clear)} of the {len(rows)} effects: {listing(clear)}."


def guarantee(record: Record) -> list[str]:
    """What holds and what it assumes, a paragraph each."""
    settings, sequence, design = record.settings, record.sequence, record.design
    joint = anytime_guarantee(settings.family, settings.delta, settings.norm_bound)
    parts = [sequence.confidence_set().guarantee if record.has_set else joint]
    if settings.family.least_squares:
        parts.append("The noise is taken to have one variance, the same in every arm and row.")
    elif not settings.family.counted:
        parts.append("The outcomes are taken to have one shape, the same in every arm and row.")
    if settings.family.grows:
        parts.append(
            "Each look is taken to show every subject as of one date, with the subjects in order "
            "of entry. Follow-up must end for reasons that say nothing of the event."
        )
    if settings.weights is not None:
        parts.append(
            "The units of each table of frequencies are taken in a random order, which assumes "
            "that within it no covariate depended on earlier outcomes."
        )
    if settings.focus and not record.narrows:
        parts.append("The focus has the joint interval, with no narrower one of its own.")
    elif settings.focus and record.scheme == APART:
        parts.append(
            f"{sequence.focused_guarantee} The focused intervals and the joint set are two "
            f"separate {level(settings.delta)} statements."
        )
    elif record.focused:
        closed_form = settings.oblivious and settings.family.least_squares
        parts.append(
            "The focused intervals share δ with that set, so all the intervals hold together"
            + only_if(closed_form, ", provided that no covariate depends on earlier outcomes")
            + only_if(settings.focus, ". The focus too was chosen in advance")
            + "."
        )
    parts.append(
        "Where the arms' shares move over time, or the rows vary more than the model allows, an "
        "interval is widened. That keeps the guarantee if the model is right. If it is not, the "
        "protection is asymptotic: it is approximate, and needs enough rows."
    )
    if design.learnt:
        sources = [
            f"the {'levels' if text in design.levels else 'constants'} of {expression(text).name} "
            f"(from the first {counted(rows, 'row')})"
            for text, rows in design.learnt.items()
        ]
        parts.append(
            f"Part of the model was learnt from the first batch and then frozen: "
            f"{', '.join(sources)}. That adds the assumption that, within those rows, these "
            "covariates did not depend on earlier outcomes. Declared levels and fixed constants "
            "need no such assumption."
        )
    return parts
