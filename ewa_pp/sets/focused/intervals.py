"""Intervals for one coefficient that do not pay for all the others."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array, Certificate, ErrorBudget
from ewa_pp.families import Family
from ewa_pp.optimize import Region
from ewa_pp.sets.base import ConfidenceSet, Contrast, Observed, Target, as_direction
from ewa_pp.sets.focused import huber as steering
from ewa_pp.sets.focused.bets import JOINT_WEIGHT, Mixture, plain_bets, tuned_bets
from ewa_pp.sets.focused.huber import Rules, with_column_for
from ewa_pp.sets.focused.sketch import Sketch
from ewa_pp.sets.focused.unknown_scale import UnknownScale, unknown_scale
from ewa_pp.sets.likelihood import assumptions, likelihood_set

_SKETCH_FROM = 5000  # terms


@dataclass(frozen=True, eq=False)
class Projection:
    """The shadow of a convex set on one coefficient."""

    whole: ConfidenceSet
    coefficient: Contrast

    def interval(self) -> tuple[float, float]:
        return self.whole.interval(self.coefficient)

    def excess(self, value: float) -> float:
        return self.whole.excess(self.coefficient, value)


@dataclass(frozen=True)
class SequentialT:
    """The sequential t-test of Lindon, Ham, Tingley and Bojinov (2022), for oblivious designs.

    `ratio` is φ/(φ + 1/v), for prior precision φ and v = [Λ⁻¹]_jj. With known variance `freedom`
    is infinite, and the test is the normal mixture.
    """

    estimate: float
    se: float
    freedom: float
    ratio: float
    level: float
    norm_bound: float

    def interval(self) -> tuple[float, float]:
        r, nu = self.ratio, self.freedom
        level = math.log(r) - 2 * self.level
        if math.isinf(nu):
            square = -level / (1 - r) if r < 1 else math.inf
        else:
            shortfall = -math.expm1(level / (nu + 1))  # 1 − q
            square = nu * shortfall / (1 - r - shortfall) if 1 - r > shortfall else math.inf
        half = self.se * math.sqrt(square)
        lower = max(self.estimate - half, -self.norm_bound)
        upper = min(self.estimate + half, self.norm_bound)
        return (lower, upper) if lower <= upper else (math.inf, -math.inf)

    def excess(self, value: float) -> float:
        if abs(value) > self.norm_bound:
            return math.inf
        r, nu, square = self.ratio, self.freedom, ((self.estimate - value) / self.se) ** 2
        if math.isinf(nu):
            growth = (1 - r) * square / 2
        else:
            growth = (nu + 1) / 2 * (math.log1p(square / nu) - math.log1p(r * square / nu))
        return growth + 0.5 * math.log(r) - self.level


def sequential_t(seen: Observed, axis: Array, precision: float, level: float) -> SequentialT:
    """The test along an `axis` (d,), at the prior `precision` φ and Ville's `level`."""
    geometry, family = seen.geometry, seen.family
    bound = seen.norm_bound or math.inf
    known = not family.free_scale
    freedom = math.inf if known else seen.rows.n - geometry.rank
    noise = 1.0 if known else 2 * geometry.minimum.value / max(freedom, 1)
    if not geometry.estimable(axis) or freedom < 1 or not noise > 0:
        return SequentialT(0.0, 1.0, 1.0, 1.0, level, bound)  # a ratio of 1 rejects nothing
    variance = float(np.sum((axis @ geometry.moving_basis) ** 2))
    scaled = precision * variance / family.predictor_unit**2
    se, fit = math.sqrt(noise * variance), geometry.moving_basis @ geometry.minimum.point
    level += geometry.loss.cancellation(fit, 0 * fit) / noise
    return SequentialT(geometry.estimate(axis), se, freedom, scaled / (1 + scaled), level, bound)


class Focus(NamedTuple):
    """Coefficient or contrast j, one of `among` that share δ, tuned to the size of an `effect`."""

    j: Target
    among: int
    effect: float | None


Focused = Projection | SequentialT | UnknownScale


def _sorted(y: Array) -> bool:
    """Whether outcomes (n,) run one way, as when they were sorted, even within each day."""
    steps, side = np.diff(y), np.sign(y - np.median(y))
    turns = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    return bool(8 * (turns + 2) <= max(np.count_nonzero(side > 0), np.count_nonzero(side < 0)))


def focus_on(
    seen: Observed, certificate: Certificate, budget: ErrorBudget, focus: Focus, rules: Rules
) -> tuple[Focused, Rules]:
    """The interval of a `focus`, and its steering `rules` brought up to date."""
    family, rows, geometry = seen.family, seen.rows, seen.geometry
    j, among, effect = focus
    steered, column = (rows, j) if isinstance(j, int) else with_column_for(np.array(j), rows)
    rules = steering.extend_rules(family, steered, column, rules)
    level = budget.level(certificate.basis, among)
    alone = certificate._replace(loss=certificate.loss + math.log(among / JOINT_WEIGHT))
    if _sorted(rows.y):  # the joint term alone gives a wider interval, and reads no order
        return Projection(likelihood_set(seen, alone, budget), j), rules
    if effect is None:
        bets = plain_bets(family, steering.directions(steered, rules))
    else:
        bets = tuned_bets(family, steering.tuned_steps(family, steered, rules, effect))
    if family.free_scale:
        found = unknown_scale(seen, as_direction(j, seen.names), bets, certificate.loss, level)
        return found or Projection(likelihood_set(seen, alone, budget), j), rules
    mixture = Mixture.of(family, rows, bets, geometry.moving_basis, certificate.loss)
    long = mixture.loss.terms >= _SKETCH_FROM and geometry.separation is None
    sketch = Sketch.of(mixture, geometry.minimum.point) if long else None
    region = Region(geometry, mixture, level, seen.norm_bound, sketch=sketch)
    return Projection(ConfidenceSet(region, level, "", seen.names), j), rules


def focused_guarantee(
    family: Family, delta: float, norm_bound: float | None, oblivious: bool
) -> str:
    """The promise of the focused intervals, in words."""
    closed_form = oblivious and family.least_squares
    provided = "any stopping rule, provided that no covariate depends on earlier outcomes"
    design = provided if closed_form else "any adaptive design and any stopping rule"
    text = (
        f"With probability at least {100 * (1 - delta):.10g}%, every focused interval holds its "
        f"true coefficient at every sample size at once, under {design}. "
        f"{assumptions(family, norm_bound)} So was the choice of focus."
    )
    if not family.supports("focus"):
        text += " For this family, the focused interval is that of the joint set."
    return text
