"""The scorecard and charts of an experiment's HTML report."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ewa_pp import plots
from ewa_pp.core import only_if
from ewa_pp.experiment import findings, wording
from ewa_pp.experiment.allocation import ALARM
from ewa_pp.experiment.metric import Metric
from ewa_pp.experiment.record import Record
from ewa_pp.experiment.results import Score, Scorecard, lift_text, p_text
from ewa_pp.experiment.settings import Settings
from ewa_pp.report import joined, level, p_value
from ewa_pp.report.html import picture, render

_MOST_CHARTS = 12


def _cards(settings: Settings, found: Scorecard, metric: Metric) -> Iterator[dict[str, Any]]:
    """Each score of a metric as text, with its bar's places in per cent of one shared axis."""
    scores = {k: score for k, score in enumerate(found.scores) if score.metric == metric.name}
    ends = np.array([(score.lower, score.difference, score.upper) for score in scores.values()])
    ends[np.isinf(ends)] = np.nan
    margins = {k: np.nan_to_num(metric.margin_at(each.control_mean)) for k, each in scores.items()}
    reach = 1.05 * max(np.nan_to_num(np.abs(ends)).max(), *margins.values()) or 1.0
    scale = found.scale(metric.name)
    for (k, score), places in zip(scores.items(), 50 + 50 * ends / reach, strict=True):
        yield {
            "score": score,
            "sentence": wording.sentence(settings, k, score, figures=False),
            "figures": {
                "mean": "{} against {}".format(*scale.means(score)),
                "difference": scale.difference(score),
                "lift": lift_text(score),
                "anytime p": p_text(score),
            },
            "bar": None if np.isnan(places).any() else places.round(2).tolist(),
            "margin": round(50 * margins[k] / reach, 2),
        }


def _role(metric: Metric) -> str:
    parts = (["a guardrail"] if metric.guardrail else []) + [f"{metric.better} is better"]
    parts += [f"the margin is {wording.margin_of(metric)}"] if metric.margin else []
    if not metric.binary:
        parts.append(f"clipped to between {metric.low:g} and {metric.low + metric.width:g}")
    return "; ".join(parts)


def _chart(history: pd.DataFrame, metric: Metric, score: Score) -> tuple[str, str]:
    def draw(ax: Any) -> None:
        plots.effects(history, score.metric, score.arm, ax=ax)
        ax.set_ylabel("difference" + only_if(metric.binary, " in points"))
        if metric.binary:
            ax.yaxis.set_major_formatter(lambda y, _: f"{100 * y:g}")

    return f"{score.metric}: {score.arm}", picture(draw, (4.2, 2.5))


def _checks(record: Record, found: Scorecard) -> Iterator[tuple[str, str]]:
    p, metrics = found.sample_ratio_p_value, found.metrics.values()
    state = "failed" if record.allocation.failed.any() else "passed"
    yield "Sample ratio", f"{state}: anytime p {p_value(p)}, where {ALARM:g} or less fails"
    if record.settings.terms:
        yield "Balance of the covariates", "failed" if record.imbalanced else "passed"
    unit = record.settings.unit
    yield "Repeated units", f"summed by {unit}" if unit else "not checked: no unit column is named"
    labels = {
        "Units held back": "waiting",
        "Blank outcomes": "blank",
        "Outcomes clipped": "clipped",
    }
    for label, key in labels.items():
        counts = zip(found.metrics, (each[key] for each in metrics), strict=True)
        yield label, ", ".join(f"{n:,} of {name}" for name, n in counts if n) or "none"
    yield from ((f"Correction {k}", text) for k, text in enumerate(found.corrections, start=1))


def page(record: Record) -> str:
    """The whole report."""
    found, history, settings = findings.scorecard(record), findings.history(record), record.settings
    metrics = {metric.name: metric for metric in settings.metrics}
    whole = [c.label for c in settings.comparisons]
    drawn = sorted(found.scores, key=lambda score: whole.index(score.arm) >= len(found.verdicts))
    drawn = [each for each in drawn if math.isfinite(each.lower)] * (len(record.looks) > 1)
    parts = {
        "title": f"Experiment report: {settings.arm}",
        "subtitle": f"{joined([*found.verdicts])} against {settings.control}",
        "level": level(settings.delta),
        "sections": [(m.name, _role(m), [*_cards(settings, found, m)]) for m in settings.metrics],
        "charts": [_chart(history, metrics[s.metric], s) for s in drawn[:_MOST_CHARTS]],
        "left_out": max(len(drawn) - _MOST_CHARTS, 0),
        "checks": [*_checks(record, found)],
        "guarantee": wording.guarantee(settings),
    }
    return render("ewa_pp.experiment", "page.html", found.summary, found=found, **parts)
