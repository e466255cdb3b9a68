"""Intervals for one coefficient that do not pay for all the others."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ewa_pp.families import Family
from ewa_pp.optimize import Region
from ewa_pp.priors import DefaultPrior, GaussianPrior
from ewa_pp.sequences.snapshot import Snapshot
from ewa_pp.sets.base import ConfidenceSet
from ewa_pp.sets.focused_mixture import Mixture
from ewa_pp.sets.focused_steering import Rule, directions, extend_rules
from ewa_pp.sets.likelihood import assumptions, likelihood_set


class Focused(Protocol):
    """What is known about one coefficient."""

    def interval(self) -> tuple[float, float]:
        """The values that are not rejected."""

    def excess(self, value: float) -> float:
        """The log e-value against `value`, less the level at which it is rejected."""


@dataclass(frozen=True, eq=False)
class Projection:
    """The shadow of a convex set on one coefficient."""

    whole: ConfidenceSet
    coefficient: int | str

    def interval(self) -> tuple[float, float]:
        return self.whole.interval(self.coefficient)

    def excess(self, value: float) -> float:
        return self.whole.excess(self.coefficient, value)


@dataclass(frozen=True)
class SequentialT:
    """The sequential t-test of Lindon, Ham, Tingley and Bojinov, for oblivious designs.

    `ratio` is φ/(φ + 1/v), for prior precision φ and v = [Λ⁻¹]_jj. With known variance `freedom`
    is infinite, and the test is the normal mixture.
    """

    estimate: float
    se: float
    freedom: float
    ratio: float
    delta: float
    norm_bound: float

    def interval(self) -> tuple[float, float]:
        r, nu = self.ratio, self.freedom
        level = math.log(r) + 2 * math.log(self.delta)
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
        return growth + 0.5 * math.log(r) + math.log(self.delta)


def _prior_precision(snapshot: Snapshot, j: int) -> float:
    """φ, the precision of θ_j/σ: the user's Gaussian prior's, and otherwise 1."""
    family, prior = snapshot.problem.family, snapshot.problem.prior
    if isinstance(prior, DefaultPrior) or not isinstance(prior, GaussianPrior):
        return 1.0
    variance = float(np.sum(prior.law(family, snapshot.problem.rows).factor[j] ** 2))
    return 1 / variance / (1.0 if family.free_scale else family.smoothness)


def _sequential_t(
    snapshot: Snapshot, j: int, delta: float, norm_bound: float | None
) -> SequentialT:
    geometry, family = snapshot.geometry, snapshot.problem.family
    axis, bound = np.eye(1, geometry.loss.size, j)[0], norm_bound or math.inf
    known = not family.free_scale
    freedom = math.inf if known else snapshot.problem.rows.n - geometry.rank
    noise = 1.0 if known else 2 * geometry.minimum.value / max(freedom, 1)
    if not geometry.estimable(axis) or freedom < 1 or not noise > 0:
        return SequentialT(0.0, 1.0, 1.0, 1.0, delta, bound)  # a ratio of 1 rejects nothing
    variance = float(np.sum(geometry.moving_basis[j] ** 2))
    scaled = _prior_precision(snapshot, j) * variance * (family.smoothness if known else 1.0)
    se = math.sqrt(noise * variance)
    return SequentialT(geometry.estimate(axis), se, freedom, scaled / (1 + scaled), delta, bound)


def _has_mixture(family: Family) -> bool:
    """Whether the family opts in to |ψ'''| ≤ c ψ'', with no scale left to learn."""
    return math.isfinite(family.psi.self_concordance) and not family.free_scale


def focus_on(
    snapshot: Snapshot,
    j: int,
    delta: float,
    norm_bound: float | None,
    names: tuple[str, ...],
    oblivious: bool,
    rules: tuple[Rule, ...],
) -> tuple[Focused, tuple[Rule, ...]]:
    """Coefficient j at its share `delta`, and the steering `rules` brought up to date."""
    family, rows, geometry = snapshot.problem.family, snapshot.problem.rows, snapshot.geometry
    if oblivious and family.least_squares:
        return _sequential_t(snapshot, j, delta, norm_bound), rules
    certificate = snapshot.certificate
    if not _has_mixture(family):  # one joint set serves every focus term, at the whole of δ
        settings = snapshot.problem.delta, norm_bound, names
        return Projection(
            likelihood_set(geometry, family, rows.n, certificate, *settings), j
        ), rules
    rules = extend_rules(family, rows, j, rules)
    z = directions(rows, rules)
    mixture = Mixture.of(family, rows, z, geometry.moving_basis, certificate.loss)
    level = -math.log(certificate.share * delta)
    region = Region(geometry, mixture, level, norm_bound)
    return Projection(ConfidenceSet(region, level, "", names), j), rules


def focused_guarantee(
    family: Family, delta: float, norm_bound: float | None, oblivious: bool
) -> str:
    """The promise of the focused intervals, in words."""
    closed_form = oblivious and family.least_squares
    design = (
        "any stopping rule, provided that no covariate depends on earlier outcomes"
        if closed_form
        else "any adaptive design and any stopping rule"
    )
    text = (
        f"With probability at least {100 * (1 - delta):.10g}%, every focused interval holds its "
        f"true coefficient at every sample size at once, under {design}. "
        f"{assumptions(family, norm_bound)} So was the choice of focus."
    )
    if not closed_form and not _has_mixture(family):
        text += " For this family and design, the focused interval is that of the joint set."
    return text
