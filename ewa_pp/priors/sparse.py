"""A prior under which most coefficients are exactly zero."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from ewa_pp.core import Array, check_positive, compat
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.priors.base import Prior
from ewa_pp.priors.gaussian import Normal


@dataclass(frozen=True)
class SpikeSlab(Prior):
    """A support S of probability ∝ 2^−|S| / C(d, |S|), on which θ is N(0, scale² I).

    Parameters
    ----------
    scale : float
        The standard deviation of each coefficient that is not zero.
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", check_positive("the prior's scale", self.scale))
        Normal(scale=self.scale)  # which holds it to the range that a Gaussian scale may take

    @staticmethod
    def log_probabilities(d: int) -> Array:
        """log π(S) for one support of each size from 0 to d, shape (d + 1,)."""
        k = np.arange(d + 1)
        ways = gammaln(d + 1) - gammaln(k + 1) - gammaln(d - k + 1)
        return -k * math.log(2) - ways - math.log(2 - 0.5**d)

    @staticmethod
    def price(d: int, k: int) -> float:
        """k log(2ed/k) + log 2, a bound on −log π(S) for a support of size k."""
        return (k * math.log(2 * math.e * d / k) if k else 0.0) + math.log(2)

    def describe(self, family: Family) -> str:
        return f"spike and slab with scale {self.scale:g}"

    def variables(self, family: Family, rows: Rows) -> tuple[Any, Any]:
        import pytensor.tensor as pt

        pm, by_size = compat.pymc(), pt.constant(self.log_probabilities(family.size(rows.d)))
        included = pm.Bernoulli("included", 0.5, dims="coefficient")
        pm.Potential("support", by_size[included.sum()] + family.size(rows.d) * math.log(2))
        slab = pm.Normal("slab", 0.0, self.scale, dims="coefficient")
        return pm.Deterministic("theta", included * slab, dims="coefficient"), None
