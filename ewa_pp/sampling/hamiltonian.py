"""Hamiltonian moves for many chains at once, and a warm-up that tunes them.

The Metropolis test reads the density alone. So a wrong gradient slows a chain, and cannot bias it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ewa_pp.core import Array, MultivariateNormal
from ewa_pp.sampling.proposal import moment_match

_MOST_LEAPS = 24
_DURATION = 1.5  # of a trajectory, in standard deviations; π/2 would forget a Gaussian's start
_SPREAD = 0.7  # of the log of each chain's own step. The short ones enter a funnel's neck
ACCEPTANCE = 0.7


@dataclass(frozen=True, eq=False)
class Hamiltonian:
    """Leapfrog trajectories in the coordinates in which `shape` is standard (Neal, 2011)."""

    shape: MultivariateNormal
    gradient: Callable[[Array], Array]

    def refitted(self, points: Array, log_weights: Array) -> "Hamiltonian":
        return replace(self, shape=moment_match(self.shape, points, log_weights))

    @staticmethod
    def leaps(stride: float) -> int:
        """The number of steps in a trajectory, whose typical step is `stride`."""
        return min(math.ceil(_DURATION / stride), _MOST_LEAPS)

    def offer(self, points: Array, stride: float, rng: np.random.Generator) -> tuple[Array, Array]:
        factor, start = self.shape.factor, rng.standard_normal(points.shape)
        step = stride * np.exp(_SPREAD * rng.standard_normal((len(points), 1)))
        new, momentum, leaps = points, start, self.leaps(stride)
        with np.errstate(all="ignore"):
            for leap in range(leaps + 1):
                kick = step / 2 if leap in (0, leaps) else step
                momentum = momentum + kick * (self.gradient(new) @ factor)
                if leap < leaps:
                    new = new + (step * momentum) @ factor.T
                    # A trajectory that diverges is refused, and waits where it began.
                    lost = ~(np.abs(new).max(axis=1) < 1e50)
                    new[lost], momentum[lost] = points[lost], np.nan
            gain = 0.5 * (start**2 - momentum**2).sum(axis=1)
        return new, np.where(np.isnan(gain), -np.inf, gain)
