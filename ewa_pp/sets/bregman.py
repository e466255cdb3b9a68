"""The Bregman ball about the MAP. For the Gaussian family it is an ellipsoid."""

import math
from dataclasses import dataclass

import numpy as np

from ewa_pp.core import Array, AssumptionError, Certificate, ErrorBudget, MultivariateNormal
from ewa_pp.optimize import Penalised, Region, laplace
from ewa_pp.sets.base import ConfidenceSet, Observed
from ewa_pp.sets.likelihood import anytime_guarantee


@dataclass(frozen=True, eq=False, repr=False)
class BregmanBall(ConfidenceSet):
    """f(θ) = B_F(θ, θ̂) = F(θ) − F(θ̂), where θ̂ minimises F = L + ρ."""

    least: float

    def _on_scale(self, value: float) -> float:
        return value - self.least


def largest_penalty(prior: MultivariateNormal, norm_bound: float) -> float:
    """A bound on ρ over ‖θ‖ ≤ norm_bound. It is B²/(2s²) for the prior N(0, s² I)."""
    shift: Array = prior.root @ prior.mean
    return 0.5 * float(np.linalg.norm(prior.root, 2) * norm_bound + np.linalg.norm(shift)) ** 2


def bregman_ball(
    seen: Observed, prior: MultivariateNormal | None, certificate: Certificate, budget: ErrorBudget
) -> BregmanBall:
    """{θ : B_F(θ, θ̂) ≤ gain + max ρ + log(1/δ)}, the gain being the certified loss less F(θ̂)."""
    geometry, norm_bound = seen.geometry, seen.norm_bound
    if norm_bound is None:
        raise AssumptionError(
            "a Bregman ball needs a known bound on the coefficients' norm: pass norm_bound=, or "
            "use confidence_set(), which needs none"
        )
    if prior is None:
        raise AssumptionError(
            "a Bregman ball needs a Gaussian prior on the coefficients alone, and so for Gaussian "
            "outcomes a known sigma; use confidence_set()"
        )
    level = budget.threshold(certificate) + largest_penalty(prior, norm_bound)
    objective = Penalised(geometry.whitened, prior.root @ geometry.basis, prior.root @ prior.mean)
    mode = laplace(seen.loss, prior).mean
    least = seen.loss.value(mode) + float(prior.penalty(mode))
    if not math.isfinite(level):
        raise AssumptionError("the norm bound is too large for this prior's scale")
    guarantee = anytime_guarantee(seen.family, budget.delta, norm_bound)
    guarantee += f" The ball is centred on the MAP, and its gain comes from {certificate.source}."
    region = Region(geometry, objective, level, bounded=True)
    return BregmanBall(region, level - least, guarantee, seen.names, least)
