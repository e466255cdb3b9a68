"""Findings as HTML: a self-contained page, or a fragment for Jupyter. All text is escaped."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from ewa_pp import plots
from ewa_pp.core.threads import PROCESS_STATE
from ewa_pp.monitor import findings, wording
from ewa_pp.monitor.record import Record
from ewa_pp.tables.design import INTERCEPT

_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "ewa_pp"}  # the browser sets any script
_MOST_CHARTS = 6
_MOST_LOOKS = 40
_DIAGNOSTICS = {
    "dispersion": "Variance of the outcomes over the model's (1 if it fits)",
    "prior_widening": "Widening caused by the prior's position (1 is none)",
    "rhat": "R-hat of the posterior chains (1 is best)",
    "ess": "Effective sample size",
    "pareto_k": "Pareto k of the importance weights (good below 0.7)",
}


@cache
def _templates() -> Environment:
    loader = PackageLoader("ewa_pp.monitor")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)


def _picture(draw: Callable[..., Any]) -> str:
    """The chart that `draw(ax=...)` makes, as the address of an embedded image."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure, file = Figure(figsize=(7.6, 3.1), layout="constrained"), io.BytesIO()
    with PROCESS_STATE, rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        draw(ax=figure.subplots())
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _interval_chart(history: pd.DataFrame, name: str, ratio: str | None, ax: Any) -> None:
    plots.intervals(history, name, ax=ax)
    low, high = ax.get_ylim()
    ax.set_ylabel("coefficient")
    if ratio and name != INTERCEPT and low > -20 and high < 20:
        step = (high - low) / 6
        digits = max(2, 1 - math.floor(math.log10(step)))
        multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
        ticks = [float(f"{math.exp(k * step):.{digits}g}") for k in multiples]
        ax.set_yticks(np.log(ticks), [f"{tick:g}" for tick in ticks])
        ax.set_ylabel(f"{ratio.replace('_', ' ')} (log scale)")


def _counts(record: Record, name: str) -> list[list[str]]:
    """The raw outcomes on each side of a 0/1 focus column, header first."""
    if name == INTERCEPT or not wording.is_indicator(record, name):
        return []
    rows, family = record.sequence.rows, record.settings.family
    size = np.exp(rows.offset) if family.log_link else rows.trials
    unit = "exposure" if record.settings.exposure else "trials" if family.has_trials else "rows"
    grid = [[name, unit, f"total of {wording.outcome_of(record)}", "unadjusted mean"]]
    for value in (1, 0):
        chosen = rows.X[:, record.design.names.index(name)] == value
        total, events = float(size[chosen].sum()), float(rows.y[chosen].sum())
        mean = wording.number(events / total if total else math.nan)
        grid.append(["yes" if value else "no", f"{total:,.10g}", f"{events:,.10g}", mean])
    return grid


def _looks(record: Record, name: str, ratio: bool) -> list[list[str]]:
    """The last looks at one coefficient, header first."""
    percent = wording.level(record.settings.delta)
    pairs = zip(record.looks, findings.coefficient_rows(record, name), strict=True)
    lines = [
        [
            str(k),
            f"{look.n:,}",
            wording.estimate(row, ratio),
            wording.interval(row["lower"], row["upper"], ratio),
            wording.interval(row["running_lower"], row["running_upper"], ratio),
            wording.p_value(row["p_value"]),
        ]
        for k, (look, row) in enumerate(pairs, start=1)
    ]
    header = ["look", "rows", "estimate", f"current {percent}", f"running {percent}", "anytime p"]
    return [header, *lines[-_MOST_LOOKS:]]


def _effects(record: Record) -> Iterator[dict[str, Any]]:
    history, ratio = findings.history(record), findings.ratio_name(record)
    slopes = [name for name in record.design.names if name != INTERCEPT] or [INTERCEPT]
    for name in (record.focus or slopes * (len(record.looks) > 1))[:_MOST_CHARTS]:
        yield {
            "name": name,
            "kind": "focused" if record.focus else "joint",
            "chart": _picture(partial(_interval_chart, history, name, ratio)),
            "counts": _counts(record, name) if record.focus else [],
            "looks": _looks(record, name, bool(ratio) and name != INTERCEPT),
        }


def _summary(found: Mapping[str, Any]) -> dict[str, Any]:
    grids = wording.grid(found, ratios=True), wording.grid(found)
    return {"found": found, "facts": wording.facts(found), "grids": list(filter(None, grids))}


def fragment(found: Mapping[str, Any]) -> str:
    """The conclusion, warnings and tables, to be shown inside another page."""
    return _templates().get_template("fragment.html").render(_summary(found))


def page(record: Record, found: Mapping[str, Any]) -> str:
    """The whole report. It loads nothing from anywhere, and holds no script."""
    radii = {look.n: look.radius for look in record.looks if look.radius}
    table, values = pd.DataFrame.from_dict(radii, "index"), found["diagnostics"]
    diagnostics = [
        (label, wording.number(values[key]))
        for key, label in _DIAGNOSTICS.items()
        if math.isfinite(values.get(key, math.nan))
    ]
    return (
        _templates()
        .get_template("page.html")
        .render(
            _summary(found),
            level=wording.level(found["delta"]),
            effects=list(_effects(record)) if radii else [],
            radius_chart=_picture(partial(plots.radius, table)) if radii else None,
            diagnostics=diagnostics,
            guarantee=wording.guarantee(record),
        )
    )
