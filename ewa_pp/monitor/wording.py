"""Results in words, shared by the terminal, the notebook and the report."""

import math
from collections.abc import Mapping
from typing import Any

from ewa_pp.monitor.looks import track
from ewa_pp.monitor.record import Record
from ewa_pp.sets.likelihood import anytime_guarantee
from ewa_pp.tables.cells import listing
from ewa_pp.tables.design import INTERCEPT
from ewa_pp.tables.expressions import expression


def number(value: float, digits: int = 3) -> str:
    """A number to a few significant digits, without an exponent unless it needs one."""
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else str(value)
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    places = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{max(places, 0)}f}"


def digits_for(lower: float, upper: float) -> int:
    """Enough significant digits to show an interval's width."""
    if not 0 < upper - lower < math.inf:
        return 3
    return min(max(3, 2 + math.ceil(math.log10(max(-lower, upper) / (upper - lower)))), 12)


def _exp(value: float) -> float:
    return math.inf if value > 700 else math.exp(value)


def interval(lower: float, upper: float, ratio: bool = False) -> str:
    """An interval as text, on the scale of the ratio if asked."""
    if math.isnan(lower):
        return "empty"
    ends = (_exp(lower), _exp(upper)) if ratio else (lower, upper)
    return " to ".join(number(end, digits_for(*ends)) for end in ends)


def estimate(row: Mapping[str, Any], ratio: bool = False) -> str:
    """The estimate, to the digits that its interval warrants."""
    values = [row[key] for key in ("estimate", "lower", "upper")]
    value, *ends = map(_exp, values) if ratio else values
    return number(value, digits_for(*ends))


def p_value(value: float) -> str:
    """A p-value as text. It is rounded up, so that it never looks stronger than it is."""
    if value < 1e-300:
        return "<1e-300"
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return f"{math.ceil(value / unit - 1e-12) * unit:.2g}"


def level(delta: float) -> str:
    """The confidence level, as in 95%."""
    return f"{100 * (1 - delta):.10g}%"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in 1,200 rows."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def outcome_of(record: Record) -> str:
    """The outcome, with its success level where that says something."""
    name = expression(record.design.outcome).name
    return name if record.success in (None, "1") else f"{name} = {record.success}"


def is_indicator(record: Record, name: str) -> bool:
    """Whether a coefficient's column has held only 0 and 1."""
    column = record.sequence.rows.X[:, record.design.names.index(name)]
    return bool(((column == 0) | (column == 1)).all())


def _comparison(record: Record, name: str) -> str:
    parts = record.design.columns[record.design.names.index(name)].parts
    if len(parts) != 1 or () not in record.design.terms:
        return f"the term {name}"
    text, label = parts[0]
    factor, change = expression(text), f"one unit more of {name}"
    if label is not None:
        change = (
            f"{factor.column or factor.name} = {label} (against {record.design.levels[text][0]})"
        )
    elif is_indicator(record, name):
        change = f"{name} = 1 (against 0)"
    partners = {other for term in record.design.terms if text in term for other in term} - {text}
    held = [
        f"{expression(other).name} = {record.design.levels.get(other, (0,))[0]}"
        for other in sorted(partners)
    ]
    return f"{change}, where {' and '.join(held)}," if held else change


def _about(record: Record, name: str, row: Mapping[str, Any], ratio: str | None) -> str:
    settings, outcome = record.settings, outcome_of(record)
    ratio = None if name == INTERCEPT else ratio
    ends = row["running_lower"], row["running_upper"]
    figures = (
        f"{(ratio or 'coefficient').replace('_', ' ')} {estimate(row, bool(ratio))}, "
        f"{level(settings.delta)} anytime-valid interval {interval(*ends, bool(ratio))}, "
        f"anytime p {'=' if row['p_value'] >= 1e-300 else ''} {p_value(row['p_value'])}"
    ).replace("  ", " ")
    subject = _comparison(record, name)
    if row["p_value"] > settings.delta:
        return (
            f"the data do not yet show whether {subject} makes a difference to {outcome}: "
            f"{figures}. That is not evidence of no effect, and monitoring may continue."
        )
    way = "higher" if ends[0] > 0 else "lower"
    if subject.startswith("the term"):
        claim = f"{subject} is {'above' if ends[0] > 0 else 'below'} zero"
    else:
        article = "a " * (settings.family.measure != "odds")
        claim = f"{subject} goes with {article}{way} {settings.family.measure} of {outcome}"
    first = int((track(record.readings(name))["p_value"] <= settings.delta).argmax())
    when = f" first at look {first + 1}, after {counted(record.looks[first].n, 'row')}"
    text = f"{claim}: {figures}. A zero effect was excluded{when * (len(record.looks) > 1)}"
    text += ", and stopping now keeps the guarantee."
    if row["lower"] <= 0 <= row["upper"]:
        text += " The latest look's interval, taken alone, includes zero effect again."
    return text


def conclusion(
    record: Record, rows: Mapping[str, Mapping[str, Any]], ratio: str | None, in_doubt: bool
) -> str:
    """What the last look shows, in plain sentences."""
    if not record.sequence.n:
        return f"Nothing can be concluded yet, after {counted(record.n, 'row')}."
    after = f"After {counted(record.n, 'row')}, "
    if in_doubt:
        return after + "no conclusion is safe: the data contradict the model (see the warnings)."
    if record.focus:
        return after + " Also, ".join(_about(record, j, rows[j], ratio) for j in record.focus)
    effects = [name for name in rows if name != INTERCEPT] or [INTERCEPT]
    if len(effects) == 1:
        return after + _about(record, effects[0], rows[effects[0]], ratio)
    clear = [name for name in effects if rows[name]["p_value"] <= record.settings.delta]
    start = f"{after}the {level(record.settings.delta)} anytime-valid intervals exclude zero for "
    if not clear:
        return f"{start}none of the {len(effects)} effects. That is not evidence of no effect."
    return f"{start}{len(clear)} of the {len(effects)} effects: {listing(clear)}."


def guarantee(record: Record) -> list[str]:
    """What holds and what it assumes, a paragraph each."""
    settings, sequence, design = record.settings, record.sequence, record.design
    joint = anytime_guarantee(settings.family, settings.delta, settings.norm_bound)
    parts = [sequence.confidence_set().guarantee if sequence.n else joint]
    if settings.focus:
        parts.append(
            f"{sequence.focused_guarantee} The focused intervals and the joint set are two "
            f"separate {level(settings.delta)} statements."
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


def facts(found: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The labelled lines that stand above the table of coefficients."""
    rows, evidence = found["rows"], found["log_evidence"]
    used = [f"{found['n']:,} used, in {counted(len(found['looks']), 'look')}"]
    used += [f"{rows['dropped']:,} dropped for blanks"] * bool(rows["dropped"])
    used += [f"{rows['zero_exposure']:,} with zero exposure left out"] * bool(rows["zero_exposure"])
    success = f"; success is {found['outcome']} = {found['success']}" * bool(found["success"])
    error = f" ± {number(evidence['se'], 1)}" if evidence["se"] > 0 else ""
    value = f"{evidence['estimate']:.3f}{error} ({evidence['method'].replace('_', ' ')})"
    radii = [
        f"{bound.replace('_', ' ')} {f'{radius:.2f}' if math.isfinite(radius) else 'n/a'}"
        for bound, radius in found["radius"].items()
    ]
    known = not math.isnan(evidence["estimate"])
    return [
        ("Model", found["formula"]),
        ("Family", found["family"].replace("_", " ") + success),
        ("Prior", found["prior"]),
        ("Rows", "; ".join(used)),
        (
            "Log evidence",
            f"{value}; certified at least {evidence['lower']:.3f}" if known else "n/a",
        ),
        ("Radius", ", ".join(radii)),
    ]


def grid(found: Mapping[str, Any], ratios: bool = False) -> list[list[str]]:
    """The table of coefficients and contrasts as text, header first; with `ratios`, on that scale.

    With one look the running interval is the current one, and is left out.
    """
    rows = {**found["coefficients"], **found["contrasts"]}
    scale = next((key for row in rows.values() for key in row if key.endswith("_ratio")), None)
    if ratios:
        rows = {
            k: row for k, row in rows.items() if scale and not math.isnan(row[f"{scale}_lower"])
        }
    percent, several = level(found["delta"]), len(found["looks"]) > 1
    header = ["", "estimate", f"current {percent}", f"running {percent}", "log e", "anytime p"]
    header[0] = f"{scale}".replace("_", " ") if ratios else "coefficient"
    table = [header] + [
        [
            name + " (focused)" * (row["interval"] == "focused"),
            estimate(row, ratios),
            interval(row["lower"], row["upper"], ratios),
            interval(row["running_lower"], row["running_upper"], ratios),
            f"{row['log_e_value']:.1f}",
            p_value(row["p_value"]),
        ]
        for name, row in rows.items()
    ]
    if not several:
        header[2] = f"{percent} interval"
    kept = [k for k in range(4 if ratios else 6) if several or k != 3]
    return [[line[k] for k in kept] for line in table] if rows else []
