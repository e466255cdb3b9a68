"""Sets centred on a learner's own predictions."""

import numpy as np

from ewa_pp.core import Array, AssumptionError, Basis, ErrorBudget, InputError
from ewa_pp.likelihood.glm import GLM
from ewa_pp.optimize import Geometry, Region
from ewa_pp.sets.base import ConfidenceSet, Observed
from ewa_pp.sets.likelihood import anytime_guarantee
from ewa_pp.sets.membership import MembershipSet


def algorithmic_set(
    seen: Observed, predictions: Array, a: float, budget: ErrorBudget
) -> ConfidenceSet | MembershipSet:
    """{θ : Σ J(⟨θ_t, x_t⟩, ⟨θ, x_t⟩) ≤ a R + log(1/δ)}, for the Jensen gap J of ψ at weight `a`.

    `predictions` (n,) are the learner's ⟨θ_t, x_t⟩, and R is its regret against the MLE.
    """
    family, rows, geometry = seen.family, seen.rows, seen.geometry
    if not isinstance(a, float) or not 0 < a < 1:
        raise InputError(f"a must lie strictly between 0 and 1, not {a!r}")
    if not family.canonical:
        raise AssumptionError(f"the algorithmic set needs a canonical link, unlike {family.name}'s")
    loss = family.loss(rows)
    kernel, own = loss.kernel, predictions + loss.shift
    paid = loss.total(kernel.values(own), own)
    least = geometry.minimum.value - geometry.minimum.gap
    threshold = float(a * (paid - least)) + budget.level(Basis.FORECAST, among=1)
    guarantee = anytime_guarantee(family, budget.delta)
    guarantee += " So was a. The set is centred on the learner's predictions."
    if family.least_squares:
        weight, zeros = a * (1 - a) * loss.weight, np.zeros(rows.n)
        ellipsoid = Geometry(GLM(kernel, rows.X, -predictions, weight, zeros, zeros))
        region = Region(ellipsoid, ellipsoid.whitened, threshold)
        return ConfidenceSet(region, threshold, guarantee, seen.names)

    def jensen_gap(theta: Array) -> float:
        other = loss.predictor(theta)
        values = kernel.values(np.stack([own, other, a * own + (1 - a) * other]))
        return float(np.array([a, 1 - a, -1.0]) @ values @ loss.weight)

    centre = Region(geometry, geometry.whitened, least + 1.0).center
    return MembershipSet(jensen_gap, threshold, centre, guarantee)
