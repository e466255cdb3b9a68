"""The focused interval for Gaussian outcomes under an oblivious design, in closed form."""

import math
from dataclasses import dataclass

import numpy as np

from ewa_pp.core import Array
from ewa_pp.sets.base import Observed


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
