"""A monitor's HTML report."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ewa_pp import plots
from ewa_pp.core import only_if
from ewa_pp.monitor import arms, checks, findings, headline, wording
from ewa_pp.monitor.page_forest import forest, label, with_labels
from ewa_pp.monitor.record import Record
from ewa_pp.monitor.results import Findings
from ewa_pp.report import counted, joined, level, number, ticks
from ewa_pp.report.front import Front
from ewa_pp.report.html import picture, render
from ewa_pp.report.text import exp

_MOST_CHARTS = 6
_MOST_LOOKS = 40
_LEGEND = {
    "current interval": "one look alone",
    "running interval": "all looks so far",
    "estimate": "estimate",
}
_DIAGNOSTICS = {
    "dispersion": "Variance of the outcomes over the model's (1 if it fits)",
    "prior_widening": "Widening caused by the prior's position (1 is none)",
    "rhat": "Disagreement between the simulated chains (R-hat; 1 is none)",
    "ess": "Independent draws that the simulation is worth (effective sample size)",
    "pareto_k": "Unevenness of the simulation's weights (Pareto k; good below 0.7)",
}


def _interval_chart(
    history: pd.DataFrame, name: str, ratio: str | None, noun: str, ax: Any
) -> None:
    plots.intervals(history, name, ax=ax)
    ax.set(xlabel=noun, ylabel="coefficient")
    handles, labels = ax.get_legend_handles_labels()
    place = {"loc": "lower center", "bbox_to_anchor": (0.45, 1.0), "columnspacing": 1}
    ax.legend(handles, [*map(_LEGEND.get, labels)], ncols=3, frameon=False, fontsize=8, **place)
    if ratio and (marks := ticks.ratios(*ax.get_ylim())):
        ax.set_yticks(np.log(marks), [*map(ticks.label, marks)])
        ax.set_ylabel(f"{ratio.replace('_', ' ')} (log scale)")


def _looks(record: Record, name: str, ratio: bool) -> list[list[str]]:
    """The last looks at one coefficient, header first."""
    percent = level(record.settings.delta)
    pairs = enumerate(
        zip(arms.units_by_look(record), findings.effects(record, [name])[name], strict=True),
        start=1,
    )
    lines = [[str(k), f"{n:,}", *effect.cells(ratio)] for k, (n, effect) in pairs]
    noun = "units" if record.settings.trials else "rows"
    header = ["look", noun, "estimate", f"current {percent}", f"running {percent}", "anytime p"]
    return [header, *lines[-_MOST_LOOKS:]]


def _curves(record: Record, ax: Any) -> None:
    plots.survival(arms.curves(record), ax).set_xlabel(record.settings.duration, parse_math=False)


def _effects(record: Record) -> Iterator[dict[str, Any]]:
    history, ratio = findings.history(record), findings.ratio_name(record)
    units = np.array(arms.units_by_look(record))[history["look"] - 1]
    noun = "units" if record.settings.trials or record.settings.weights else "rows"
    if record.settings.family.grows:  # follow-up grows after the last subject has entered
        units, noun = history["look"].to_numpy(), "look"
    levels = record.design.intercepts
    names = record.leading if len(record.looks) > 1 else ()
    gone = checks.withdrawn(record)
    for name in [name for name in names if name not in gone][:_MOST_CHARTS]:
        own = None if name in levels else ratio
        chart = picture(partial(_interval_chart, history.assign(n=units), name, own, noun))
        yield {
            "name": name,
            "kind": "focused" if name in record.focused and record.narrows else "joint",
            "picture": (label(record, name), chart),
            "looks": _looks(record, name, bool(own)),
        }


def _plan(record: Record, found: Findings) -> Iterator[tuple[str, str]]:
    settings, coded = record.settings, found.success not in (None, "1")
    yield "Outcome", found.outcome + only_if(coded, f" = {found.success}")
    yield "Model", f"{found.formula} ({found.family.replace('_', ' ')})"
    yield "Named in advance", joined([label(record, k) for k in record.focus]) or "nothing"
    if size := found.effect_size:
        ratio = findings.ratio_name(record)
        ends = " or ".join(number(exp(x) if ratio else x) for x in (-size, size))
        yield "Effect planned for", f"{(ratio or 'coefficient').replace('_', ' ')} {ends}"
    columns = settings.named | {"unit": settings.unit, "weights": settings.weights}
    yield from ((f"Column of {role}", name) for role, name in columns.items() if name)
    yield "Confidence level", f"{level(found.delta)}, over all looks together"


def _checks(found: Findings) -> Iterator[tuple[str, str]]:
    failed = counted(len(found.warnings), "warning") if found.warnings else "no check failed"
    yield "Model and data", failed if found.n else "no rows yet"
    yield "Rows read", f"{found.rows['read']:,}"
    yield "Left out for blanks", f"{found.rows['dropped']:,}"
    yield from ((f"Correction {k}", text) for k, text in enumerate(found.corrections, start=1))


def page(record: Record, found: Findings, front: Front) -> str:
    """The whole report."""
    radii = {look.n: look.radius for look in record.looks if look.radius}
    table, values = pd.DataFrame.from_dict(radii, "index"), found.diagnostics
    shown = [key for key in _DIAGNOSTICS if math.isfinite(values.get(key, math.nan))]
    notices = [k._replace(text=with_labels(record, k.text)) for k in findings.all_notices(record)]
    lesser = [notice for notice in notices if not notice.serious]
    parts = {
        "title": f"Monitoring report: {found.outcome}",
        "size": f"{wording.sized(record)}, {counted(len(found.looks), 'look')}",
        "headline": headline.headline(record, found),
        "detail": with_labels(record, headline.detail(record, found)),
        "serious": [notice.text for notice in notices if notice.serious],
        "lesser": [notice.text for notice in lesser if notice.kind != "evidence"],
        "numerical": [notice.text for notice in lesser if notice.kind == "evidence"],
        "level": level(found.delta),
        "forest": forest(record, found) if record.sequence.n else None,
        "effects": list(_effects(record)) if radii else [],
        "curves": picture(partial(_curves, record)) if radii and record.settings.duration else None,
        "plan": [*_plan(record, found)],
        "checks": [*_checks(found)],
        "radius_chart": picture(partial(plots.radius, table)) if len(radii) > 1 else None,
        "diagnostics": [(_DIAGNOSTICS[key], number(values[key])) for key in shown],
        "guarantee": wording.guarantee(record),
    }
    return render("ewa_pp.monitor", "page.html", found.summary, found=found, front=front, **parts)
