"""Whether the outcomes vary as the model says."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc

from ewa_pp.analysis.notices import Notice
from ewa_pp.core import Array
from ewa_pp.families import Family
from ewa_pp.monitor import drift
from ewa_pp.monitor.drift import REMEDY, level
from ewa_pp.monitor.fit import Fault, Fit

_TOO_MUCH, _TOO_LITTLE, _FAR_TOO_LITTLE = 1.25, 0.5, 0.25  # times the model's variance
_LEVEL = 1e-4  # at 1,000 rows
_LEAST_ROUNDS = 5


class Dispersion(NamedTuple):
    """Pearson's ratio, whether it is beyond chance, and the negative binomial that would fit."""

    ratio: float
    excessive: bool
    suggestion: float


def dispersion(fit: Fit | None) -> Dispersion | None:
    """The outcomes' variance against the model's, where the family fixes it and rows allow."""
    if fit is None or (function := fit.family.variance(fit.eta, fit.rows.trials)) is None:
        return None
    mean, v0, v1, v2 = function
    residual, variance = fit.rows.y - mean, np.maximum(v0 + mean * (v1 + v2 * mean), 1e-100)
    pearson, freedom = float(fit.squares.sum()), fit.freedom
    # Pearson's statistic is far from chi-squared when events are rare, so a score test must agree.
    # Its terms are the family's second orthogonal polynomial, weighted by the root of the variance.
    polynomial = residual**2 - (v1 + 2 * v2 * mean) * residual - variance
    spread = math.sqrt(np.sum(2 * variance * (1 + v2)))
    excessive = (
        pearson > _TOO_MUCH * freedom
        and chdtrc(freedom, pearson) < level(_LEVEL, fit.rows.n)
        and np.sum(polynomial / np.sqrt(variance)) > (3.5 if fit.family.canonical else 5) * spread
    )
    surplus = float(np.sum(residual**2 - mean))
    suggestion = float(mean @ mean) / surplus if surplus > 0 else math.inf
    return Dispersion(pearson / freedom, bool(excessive), suggestion)


def _only_between_rounds(fit: Fit, reported: Mapping[str, Array]) -> bool:
    """Whether days differ, with all their arms together, in a way that moves no reported effect."""
    step, n = drift.round_of(fit.rows.X, np.eye(fit.rows.d)), fit.rows.n
    if step == 1 or n < _LEAST_ROUNDS * step or not reported:
        return False
    score, curvature, design = drift.sums_between(fit, np.arange(0, n, step))
    shifts = score / np.maximum(curvature, 1e-100)
    left, freedom = fit.squares.sum() - shifts @ score, fit.freedom - len(score) + 1
    axes = np.array([*reported.values()]) @ fit.basis
    unmoved = (np.abs(axes @ (shifts @ design)) <= 0.5 * np.linalg.norm(axes, axis=1)).all()
    return bool(
        unmoved and freedom >= 1 and chdtrc(freedom, max(left, 0)) > 0.01 and left < 2.5 * freedom
    )


def faults(fit: Fit, reported: Mapping[str, Array]) -> Iterator[Fault]:
    """The checks of the variance of all rows, given the `reported` slopes' weights (d,)."""
    if (found := dispersion(fit)) is None:
        return
    family = fit.family
    name = family.name.replace("_", " ")
    ratio = f"the outcomes' variance is {found.ratio:.3g} times what the {name} model"
    freedom = 2 * fit.freedom / fit.kurtosis[fit.rows.trials > 0].mean()
    if found.excessive and _only_between_rounds(fit, reported):
        change = f"Drift: {ratio} allows, because whole days differ."
        term = "a term for each day, C(date, levels=dates(...))"
        yield Fault(Notice("drift", drift.mild(change, term)))
    elif found.excessive:
        remedy = family.remedy.format(dispersion=found.suggestion)
        text = (
            f"Overdispersion: {ratio} allows, so the intervals are widened by the variance that "
            f"the rows show. {remedy} {REMEDY}"
        )
        yield Fault(Notice("overdispersion", text, serious=True))
    elif (
        found.ratio < _TOO_LITTLE
        and chdtr(freedom, freedom * found.ratio) < level(_LEVEL, fit.rows.n) / 10
    ):
        text = (
            f"Too little dispersion: {ratio} expects. If rows share units, as running totals, "
            "moving averages and copies do, the intervals are too narrow: give each unit in one "
            "row only. Otherwise they are wider than they need be."
        )
        totals = family.counted and (family.has_trials or np.exp(fit.eta).mean() > 20)
        serious = bool(totals) and found.ratio < _FAR_TOO_LITTLE
        yield Fault(Notice("underdispersion", text, serious), withdraws=serious)


def none_of(family: Family, sign: str) -> Notice:
    """The words for outcomes with no spread, from the `sign` of it."""
    law = f"{family.name.capitalize()} with one {family.scale_name}"
    text = f"{sign} They are not {law}, so the guarantee does not apply."
    return Notice("spread", text, serious=True)
