"""An experiment's results in words, shared by the terminal, the notebook and the report."""

import math
from collections.abc import Sequence
from itertools import product

from ewa_pp.core import only_if
from ewa_pp.experiment import decisions as d
from ewa_pp.experiment.metric import Metric
from ewa_pp.experiment.results import Scale, Score, lift_text
from ewa_pp.experiment.settings import Settings
from ewa_pp.report import counted, joined, level

ADOPT, REJECT, TRADE_OFF, NO_GAIN, SAFE = "adopt", "reject", "trade-off", "no gain shown", "no harm"
_MOST_LEADS = 3
_CLAIMS = {
    d.BETTER: "better",
    d.WORSE: "worse",
    d.NOT_WORSE: "not worse by the margin",
    d.EQUIVALENT: "equivalent within the margin",
    d.FUTILE: "not shown to be better",
    d.CONTINUE: "undecided",
}
_ADVICE = {
    ADOPT: "That supports adopting it.",
    REJECT: "That speaks against it.",
    TRADE_OFF: "That is a trade-off to weigh.",
    NO_GAIN: "So far, that gives no reason to adopt it.",
    SAFE: "That rules out harm beyond the margins.",
    d.CONTINUE: "",
}


def margin_of(metric: Metric) -> str:
    """The margin, in the metric's units or as a share."""
    if isinstance(metric.margin, str):
        return f"{metric.margin} of the control's mean"
    points = f"{100 * metric.margin:.6g}"
    return (
        f"{points} point{only_if(points != '1', 's')}" if metric.binary else f"{metric.margin:.6g}"
    )


def _more(metric: Metric, higher: bool) -> str:
    return ("fewer", "more", "less", "more")[2 * (not metric.binary and not metric.per) + higher]


def good(metric: Metric) -> str:
    """Which direction is taken as good."""
    return f"{_more(metric, metric.better == 'higher')} {metric.label}"


def _outlook(score: Score, last_look: int | None) -> str:
    if math.isnan(score.more_units):
        return ""
    if math.isinf(score.more_units):
        return f" At the estimated effect, a decision would take over {d.FURTHEST} times the units."
    more = f"{score.more_units:,.0f} more units"
    if last_look:
        return f" A decision, or else the last look, should come within about {more}."
    return f" At the estimated effect, a decision would take about {more}."


def sentence(settings: Settings, k: int, score: Score) -> str:
    """What the `score` at position `k` shows."""
    metric, each = [*product(settings.metrics, settings.comparisons)][k]
    subject = settings.split.arms[each.arm]
    subject += f" [{settings.groups[each.group - 1].name}]" if each.group else ""
    against, scale = f"{score.control} on {metric.label}", Scale(metric.binary)
    if score.decision == d.WITHHELD:
        return f"No conclusion about {subject} against {against} is safe: see the warnings."
    margin, best = margin_of(metric), d.oriented(metric, score.lower, score.upper)[1]
    plainly = f"{subject} has {_more(metric, score.lower > 0)} {metric.label} than {score.control}"
    claim = {
        d.EXPLORATORY: f"Exploratory: no difference is shown between {subject} and {against}",
        f"{d.EXPLORATORY}: {d.BETTER}": f"Exploratory, and still to be confirmed: {plainly}",
        f"{d.EXPLORATORY}: {d.WORSE}": f"Exploratory, and still to be confirmed: {plainly}",
        d.BETTER: plainly,
        d.WORSE: plainly,
        d.NOT_WORSE: f"{subject} is not worse than {against} by the margin of {margin}",
        d.EQUIVALENT: f"{subject} is equivalent to {against}, within the margin of {margin}",
        d.FUTILE: f"At the planned size, {subject} is not shown to differ from {against}",
        d.CONTINUE: f"It is not yet clear how {subject} compares with {against}",
    }[score.decision]
    if (
        score.decision == d.FUTILE
        and best < metric.margin_at(score.control_mean)
        and not metric.guardrail
    ):
        claim = f"{subject} is not better than {against} by the margin of {margin}"
        claim += ", and may be worse"
    elif score.decision == d.FUTILE and metric.guardrail:
        claim = f"At the planned size, {subject} may still be worse than {against}"
    if math.isnan(score.difference):
        empty = metric.per if score.n and score.control_n else "units"
        return f"{claim}: one of them has no {empty} yet."
    means = "{} against {}".format(*scale.means(score))
    text = f"{claim}: {means}, a difference of {scale.difference(score)}"
    text += "." if math.isnan(score.lift) else f", or {lift_text(score)}."
    if score.decision in (d.BETTER, d.WORSE):
        text += f" That is {score.decision}, if {good(metric)} is good."
    elif score.decision != d.CONTINUE and metric.margin and not score.exploratory:
        text += f" That takes {good(metric)} as good."
    if score.p_value <= settings.delta and score.lower <= 0 <= score.upper:
        text += " An earlier look showed a difference among the units up to then."
    return text + _outlook(score, settings.last_look)


def verdict(metrics: Sequence[Metric], scores: Sequence[Score]) -> str:
    """What all the metrics of one arm add up to."""
    pairs = [(metric, score.decision) for metric, score in zip(metrics, scores, strict=True)]
    goals = {found for metric, found in pairs if not metric.guardrail}
    guards = {found for metric, found in pairs if metric.guardrail}
    unsure = {found for metric, found in pairs if metric.guardrail and metric.margin}
    if d.WITHHELD in goals | guards:
        return d.WITHHELD
    if d.WORSE in guards or (d.WORSE in goals and d.BETTER not in goals):
        return REJECT
    if d.BETTER in goals:
        if d.WORSE in goals or d.FUTILE in unsure:
            return TRADE_OFF
        most = max(score.n for score in scores)
        lags = any(
            metric.guardrail and score.decision == d.CONTINUE and score.n < most / 2
            for metric, score in zip(metrics, scores, strict=True)
        )
        return d.CONTINUE if lags or d.CONTINUE in unsure else ADOPT
    if d.CONTINUE in (goals or guards) | unsure:
        return d.CONTINUE
    return NO_GAIN if d.FUTILE in goals | guards or d.CONTINUE in guards else SAFE


def _about(metrics: Sequence[Metric], scores: Sequence[Score]) -> str:
    clear = [
        pair
        for pair in zip(metrics, scores, strict=True)
        if pair[1].decision in (d.BETTER, d.WORSE)
    ]
    plainly = joined(
        [
            f"{_more(metric, score.lower > 0)} {metric.label}"
            + only_if(abs(score.lift) >= 0.01, f" ({score.lift:+.0%})")
            for metric, score in clear
        ]
    )
    claims = []
    for found, words in _CLAIMS.items():
        pairs = [pair for pair in zip(metrics, scores, strict=True) if pair[1].decision == found]
        if pairs:
            names = [m.label + only_if(m.guardrail, " (a guardrail)") for m, _ in pairs]
            claims.append(f"{words} on {joined(names)}")
    subject = f"{scores[0].arm} has {plainly}. It" if clear else scores[0].arm
    return f"{subject} is {'; '.join(claims)}. {_ADVICE[verdict(metrics, scores)]}".rstrip()


def leads(scores: Sequence[Score]) -> list[str]:
    """A sentence on the exploratory comparisons that have found something."""
    found = [
        f"{score.arm} is {score.decision.split()[-1]} on {score.metric}"
        for score in scores
        if score.decision.startswith(f"{d.EXPLORATORY}:")
    ]
    if len(found) > _MOST_LEADS:
        return [
            f"{len(found)} exploratory comparisons give leads, which are still to be confirmed."
        ]
    return [f"Exploratory, and still to be confirmed: {joined(found)}."] if found else []


def conclusion(
    settings: Settings,
    n: int,
    waiting: int,
    by_arm: Sequence[Sequence[Score]],
    reasons: Sequence[str],
) -> str:
    """What the last look shows of each arm against the control, and `reasons` why not more."""
    after = f"After {counted(n, 'unit')}" + only_if(
        waiting, f", of which {waiting:,} wait for an outcome"
    )
    if by_arm[0][0].decision == d.WITHHELD:
        return f"{after}, the conclusion is withheld: the design is in doubt (see the warnings)."
    if not any(score.n and score.control_n for scores in by_arm for score in scores):
        return f"Nothing can be concluded yet, after {counted(n, 'unit')}."
    metrics = [metric for metric in settings.metrics if not metric.exploratory]
    first = settings.metrics.index(metrics[0]) * len(settings.comparisons)
    text = f"{after}: {sentence(settings, first, by_arm[0][0])}"
    if len(by_arm) > 1 or len(metrics) > 1:
        parts = (_about(metrics, scores) for scores in by_arm)
        text = f"{after}, against {settings.control}: {' '.join(parts)}"
        text += f" This takes {joined([*map(good, metrics)])} as good."
        adopted = [each[0].arm for each in by_arm if verdict(metrics, each) == ADOPT]
        if len(adopted) > 1 and not settings.pairs:
            text += f" This does not say which of {joined(adopted)} is best."
        waits = [score.more_units for scores in by_arm for score in scores]
        soon = [wait for wait in waits if math.isfinite(wait)]
        if soon and all(score.decision != d.FUTILE for scores in by_arm for score in scores):
            text += f" The next decision may take about {min(soon):,.0f} more units."
    return " ".join([text, *reasons, "You may stop or go on: both keep the guarantee."])


def guarantee(settings: Settings) -> list[str]:
    """What holds, and then each assumption."""
    bounded = [metric.name for metric in settings.metrics if not metric.binary]
    some = settings.subgroups and not settings.primary_subgroups
    some = some or any(metric.exploratory for metric in settings.metrics)
    sure = f"With probability at least {level(settings.delta)}, every "
    sure += "primary interval" if some else "interval"
    claim = (
        f"{sure} at every look holds the mean effect among the units analysed up to that look. "
        "That needs no model, and holds under drift and any stopping rule. It says nothing of "
        "units still to come."
    )
    if settings.last_look:
        claim = (
            f"{sure} for a difference holds the effect at every look, if that effect is steady "
            "over time. So do those for the relative changes, as a second statement. That needs "
            "no model, and holds under any stopping rule, and when the arms drift together. If the "
            "effect changes, each end of an interval is about an average of it that weights some "
            "periods more."
        )
    claim += only_if(
        some,
        f" Of the exploratory leads, at most {100 * settings.delta:g}% are expected to be false.",
    )
    parts = [
        claim,
        "Each block's arms were put in a random order, and nobody who chose its units knew it."
        if settings.block
        else "Each unit was assigned at random, with the stated probabilities given all earlier "
        "units. That rules out alternation, minimisation, and blocks that were not declared.",
        "A unit's outcome does not depend on the arms of later units"
        + only_if(settings.block, " or of others in its block")
        + ", and no unit is missing or counted twice.",
        "The metrics, bounds, planned size, pairs and subgroups were fixed before any outcome was "
        "seen.",
    ]
    if settings.cluster:
        parts.append(f"Each {settings.cluster} counts the same, whatever its number of rows.")
    if skipped := [metric.name for metric in settings.metrics if metric.blank == "skip"]:
        parts.append(f"Whether {joined(skipped)} is blank for a unit does not depend on its arm.")
    if settings.traits:
        parts.append("Covariates and subgroups were settled before each unit was assigned.")
    if bounded:
        parts.append(
            f"Each unit behind a total of {joined(bounded)} lies within the bounds."
            if settings.trials
            else f"Effects on {joined(bounded)} are on the outcome clipped to its bounds. The "
            "intervals are widened for what was clipped, as far as the rows show it."
        )
    return parts
