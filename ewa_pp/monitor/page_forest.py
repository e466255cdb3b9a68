"""A monitor's slopes and contrasts as the rows of one forest plot."""

import math
import re

from ewa_pp.core import only_if
from ewa_pp.monitor import wording
from ewa_pp.monitor.headline import direction
from ewa_pp.monitor.record import Record
from ewa_pp.monitor.results import NOTABLE, Effect, Findings
from ewa_pp.report.forest import MOST_ROWS, Axis, Group, Panel, Row, in_words

_MARGINS = {
    "within": "within the margin",
    "not lower": "not lower by the margin",
    "not higher": "not higher by the margin",
    "open": "may be beyond the margin",
}


def label(record: Record, name: str) -> str:
    """What a coefficient compares, in words, once the design is known."""
    if not record.design.columns:
        return name
    text = wording.comparison(record, name).removeprefix("the term ").removesuffix(",")
    by_class = record.settings.family.labels and not record.design.baselines
    return text + only_if(by_class and text != name, f", on {wording.outcome_of(record, name)}")


def with_labels(record: Record, text: str) -> str:
    """`text` with each name such as arm[T.b] as the forest plot has it."""
    names = sorted((name for name in record.names if "[T." in name), key=len, reverse=True)
    if not names:
        return text
    pattern = rf"('?)({'|'.join(map(re.escape, names))})\1"
    return re.sub(pattern, lambda found: label(record, found[2]), text)


def _ratio(effect: Effect) -> str:
    return only_if(effect.ratio and effect.is_ratio, f"{effect.ratio}".replace("_", " "))


def _row(record: Record, found: Findings, name: str, effect: Effect, margin: float) -> Row:
    text, way = label(record, name), direction(effect)
    if name in found.withdrawn:
        return Row(text, math.nan, -math.inf, math.inf, ["see the warnings"], "withdrawn", "bad")
    estimate, _, interval, _ = effect.cells(bool(_ratio(effect)))
    lines = ["no estimate yet" if estimate == "n/a" else in_words(f"{estimate} ({interval})")]
    lines += [_MARGINS[effect.margin_test(margin)]] if margin else []
    lines += ["wider than the model alone gives"] if found.widened.get(name, 1) >= NOTABLE else []
    values = effect.estimate, effect.running_lower, effect.running_upper
    return Row(text, *values, lines, way or "not yet clear", only_if(way, "found"), margin)


def forest(record: Record, found: Findings) -> tuple[list[Panel], int]:
    """A panel of ratios, one of differences, or both; and how many effects are not drawn."""
    others = [name for name in record.effects or record.names if name not in record.focus]
    kept = [k for k in others if len(others) <= MOST_ROWS or direction(found.coefficients[k])]
    rest = only_if(record.focus, "Other terms in the model")
    parts = [
        ("Named in advance", {name: found.coefficients[name] for name in record.focus}, False),
        ("Further comparisons", found.contrasts, False),
        (rest, {name: found.coefficients[name] for name in kept}, bool(record.focus)),
    ]
    by_ratio: dict[str, list[Group]] = {}
    for heading, effects, muted in parts[:: 1 if record.focus else -1]:
        margin = 0.0 if muted else found.margin or 0.0
        for ratio in dict.fromkeys(map(_ratio, effects.values())):
            own = [pair for pair in effects.items() if _ratio(pair[1]) == ratio]
            rows = [_row(record, found, *pair, margin) for pair in own]
            by_ratio.setdefault(ratio, []).append(Group(heading, "", rows, muted))
    panels = []
    for ratio, groups in by_ratio.items():
        rows = [row for group in groups if not group.muted for row in group.rows]
        lesser = [row for group in groups if group.muted for row in group.rows]
        title = f"{ratio} (log scale)" if ratio else "coefficient"
        axis = Axis.around(rows or lesser, title, ratios=bool(ratio), lesser=lesser)
        panels.append(Panel(axis, groups))
    return panels, len(others) - len(kept)
