"""Closed-form bounds on the information gain γ_n, as pure functions of the design."""

import hashlib
import math

import numpy as np

from ewa_pp.core import Array, MultivariateNormal, qr_rows, triangle
from ewa_pp.data import Rows
from ewa_pp.families import Family


def logdet_gain(family: Family, prior: MultivariateNormal, rows: Rows) -> float:
    """½ log det(I + M Σ Λ_n); infinite if the family has no curvature bound M."""
    if math.isinf(family.smoothness):
        return math.inf

    def step(R: Array | None, block: slice) -> Array:
        return triangle(rows.X[block], family.smoothness * rows.trials[block], R)

    R = np.kron(family.coupling, rows.folded("design", family.smoothness, step, qr_rows(rows.d)))
    R = triangle(R.astype(float), start=prior.root)
    return float(np.log(np.abs(R.diagonal())).sum()) - prior.log_det


def worst_case_gain(family: Family, prior: MultivariateNormal, rows: Rows) -> float:
    """(d/2) log(1 + M R² n / d), where R² is the largest xᵀ Σ x and n counts trials."""
    if math.isinf(family.smoothness):
        return math.inf
    size = len(prior.mean)
    blocks = prior.factor.reshape(family.predictors, rows.d, size)
    factor = np.hstack(list(np.tensordot(family.coupling, blocks, 1)))

    def step(largest: float | None, block: slice) -> float:
        return float(((rows.X[block] @ factor) ** 2).sum(axis=1).max(initial=largest or 0.0))

    total = family.smoothness * rows.folded(
        "largest", hashlib.sha256(factor.tobytes()).hexdigest(), step, 4096
    )
    total *= rows.trials.sum()
    return size / 2 * math.log1p(total / size)


def fixed_design_radius(rank: int, smoothness: float, convexity: float, delta: float) -> float:
    """d log(1 + 2M/m) + 2 log(1/δ), which bounds a Bregman divergence under an oblivious design."""
    return rank * math.log1p(2 * smoothness / convexity) - 2 * math.log(delta)


GAINS = {"logdet": logdet_gain, "worst_case": worst_case_gain}
BOUNDS = ("exact", *GAINS)
