"""A prior that learns the scale of each coefficient, and the Gaussian priors that lie under it.

A shared scale is drawn from a grid of powers of two, and then each slope's own scale about it. The
level, which is the first row's linear predictor as in `DefaultPrior`, has a scale of its own. The
weights have heavy tails, so a column in raw units costs a few nats and no more.
"""

from dataclasses import dataclass

import numpy as np

from ewa_pp.core import Array, MultivariateNormal
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.priors.gaussian import GaussianPrior

OCTAVES = np.arange(-70.0, 41.0)  # log₂ of each scale, in the family's unit
_HEAVY = 0.2  # the share of each law on the grid that falls only as a square


def _about(centre: Array | float, width: float) -> Array:
    """Probabilities (..., octaves) that halve every `width` octaves from `centre` (..., 1)."""
    distance = np.abs(OCTAVES - centre)
    near, far = 2.0 ** (-distance / width), 1 / (1 + (distance / 4) ** 2)
    near, far = (part / part.sum(axis=-1, keepdims=True) for part in (near, far))
    return (1 - _HEAVY) * near + _HEAVY * far


SHARED, OWN, LEVEL = _about(-1.5, 1.5), _about(OCTAVES[:, None], 0.6), _about(1.0, 1.5)
_PRECISIONS = 4.0**-OCTAVES


def tangent(squares: Array, has_level: bool) -> tuple[Array, float]:
    """Precisions (d,) and a number c, such that the density is at least e^c N(0, 1/precisions).

    The log density is convex in the coefficients' squares, and this is its tangent at `squares`
    (d,). So the inequality holds everywhere, and is an equality there.
    """
    logs = -OCTAVES[:, None] * np.log(2) - 0.5 * np.outer(_PRECISIONS, squares)
    peaks = logs.max(axis=0)
    densities = np.exp(np.maximum(logs - peaks, -200.0)) * (logs - peaks > -200.0)
    pulls = densities * _PRECISIONS[:, None]
    mixed, pulled = OWN @ densities, OWN @ pulls
    if has_level:
        mixed[:, 0], pulled[:, 0] = LEVEL @ densities[:, 0], LEVEL @ pulls[:, 0]
    shared = np.log(SHARED) + np.log(mixed).sum(axis=1)
    shares = np.exp(shared - shared.max())
    precisions = shares @ (pulled / mixed) / shares.sum()
    log_density = shared.max() + np.log(shares.sum()) + peaks.sum()
    return precisions, float(log_density - 0.5 * (np.log(precisions) - precisions * squares).sum())


@dataclass(frozen=True, eq=False)
class Tangent(GaussianPrior):
    """One of those Gaussian priors on θ, with the law of an unknown variance."""

    gaussian: MultivariateNormal
    noise: tuple[float, float]

    def law(self, family: Family, rows: Rows) -> MultivariateNormal:
        return self.gaussian

    @property
    def variance_law(self) -> tuple[float, float]:
        return self.noise

    def describe(self, family: Family) -> str:
        return "a prior that learns its scale"
