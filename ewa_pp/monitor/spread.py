"""Whether the outcomes vary as the model says: in all, and where a reported effect rests."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc, fdtrc

from ewa_pp.analysis.notices import Notice
from ewa_pp.core import Array
from ewa_pp.monitor import drift
from ewa_pp.monitor.drift import CAVEAT, CLEAR, REMEDY, Reported, level
from ewa_pp.monitor.fit import Fit
from ewa_pp.report import joined

_TOO_MUCH, _TOO_LITTLE, _FAR_TOO_LITTLE = 1.25, 0.5, 0.25  # times the model's variance
_LEVEL = 1e-4  # at 1,000 rows
_DOUBT = 0.003, 0.03  # for a variance that would undo a finding; if few rows show it
_FEW, _LEAST_ROUNDS, _KNOWN = 15, 5, 1e9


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


def _only_between_rounds(fit: Fit, reported: Mapping[str, Reported]) -> bool:
    """Whether days differ, with all their arms together, in a way that moves no reported effect."""
    step, n = drift.round_of(fit.rows.X), fit.rows.n
    if step == 1 or n < _LEAST_ROUNDS * step or not reported:
        return False
    score, curvature, design = drift.sums_between(fit, np.arange(0, n, step))
    shifts = score / np.maximum(curvature, 1e-100)
    left, freedom = fit.squares.sum() - shifts @ score, fit.freedom - len(score) + 1
    axes = np.array([each.direction for each in reported.values()]) @ fit.basis
    unmoved = (np.abs(axes @ (shifts @ design)) <= 0.5 * np.linalg.norm(axes, axis=1)).all()
    return bool(
        unmoved and freedom >= 1 and chdtrc(freedom, max(left, 0)) > 0.01 and left < 2.5 * freedom
    )


def _overall(fit: Fit, reported: Mapping[str, Reported]) -> Iterator[Notice]:
    if (found := dispersion(fit)) is None:
        return
    family = fit.family
    name = family.name.replace("_", " ")
    ratio = f"the outcomes' variance is {found.ratio:.3g} times what the {name} model"
    freedom = 2 * fit.freedom / fit.kurtosis[fit.rows.trials > 0].mean()
    if found.excessive and _only_between_rounds(fit, reported):
        change = f"Drift: {ratio} allows, because whole days differ."
        yield Notice("drift", drift.mild(change, "a term for each day, C(date, levels=dates(...))"))
    elif found.excessive:
        remedy = family.remedy.format(dispersion=found.suggestion)
        text = (
            f"Overdispersion: {ratio} allows. The model fails, and with it the guarantee: the "
            f"intervals are too narrow. {remedy} {REMEDY}"
        )
        yield Notice("overdispersion", text, serious=True)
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
        yield Notice("underdispersion", text, bool(totals) and found.ratio < _FAR_TOO_LITTLE)


def _mean_square(fit: Fit, weights: Array, free: Array) -> tuple[float, float]:
    """A weighted mean of the squared residuals, and its degrees of freedom by Satterthwaite."""
    expected = float(weights @ free)
    spread = float((weights**2 * free) @ fit.kurtosis)
    if not spread > 0:
        return 1.0, 0.0
    return float(weights @ fit.squares) / expected, 2 * expected**2 / spread


def _unequal(fit: Fit, reported: Mapping[str, Reported]) -> Iterator[Notice]:
    """The sandwich variance of each effect, against the model's."""
    free = np.maximum(1 - fit.curvature * np.einsum("ij,ij->i", fit.design, fit.design), 0)
    ratios, thin = {}, []
    for name, (direction, excluded) in reported.items():
        influence = fit.curvature * (fit.design @ (direction @ fit.basis)) ** 2
        if not influence.max() > 0:
            continue
        share = influence / influence.max()
        (near, few), (far, many) = _mean_square(fit, share, free), (1.0, _KNOWN)
        if fit.family.free_scale:
            far, many = _mean_square(fit, np.where(share < 0.999, 1 - share, 0.0), free)
        small = share.sum() ** 2 / (share @ share) < min(_FEW, fit.rows.n / 2)  # rows that count
        if excluded and not fit.family.counted and small:
            thin.append(name)
        if min(few, many) < 0.5 or not (ratio := near / fit.scale) > _TOO_MUCH:
            continue
        p = fdtrc(few, many, near / max(far, 1e-300))
        z = abs(direction @ fit.theta) / math.sqrt(influence.sum() * near)
        fragile = excluded and (small or z < CLEAR) and not fit.family.counted
        if p < (_DOUBT[bool(small)] if fragile else level(_LEVEL, fit.rows.n) / len(reported)):
            ratios[name] = ratio
    if ratios:
        text = (
            f"Unequal variances: the rows that {joined([*ratios][:4])} rests on, such as a small "
            "arm's, vary more than the model allows. The guarantee fails: the interval should be "
            f"about {math.sqrt(max(ratios.values())):.1f} times as wide. Give the arms equal "
            f"shares, or use a scale on which their variances agree. {REMEDY}"
        )
        yield Notice("variances", text, serious=True)
    elif thin:
        text = f"But {joined(thin)} rests on a few rows, "
        text += "too few to check that they vary as the rest."
        yield Notice(CAVEAT, text)


def notices(fit: Fit, reported: Mapping[str, Reported]) -> Iterator[Notice]:
    """The checks of variance. A 0/1 outcome has none to check."""
    found = [*_overall(fit, reported)]
    yield from found
    fixed = fit.family.variance(fit.eta, fit.rows.trials) is not None
    if not found and (fixed or fit.family.free_scale):
        yield from _unequal(fit, reported)
