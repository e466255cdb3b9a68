"""Smooth convex functions, and Newton's method for their minima."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ewa_pp.core import Array, psd_solve
from ewa_pp.likelihood import Likelihood


class Convex(Protocol):
    """A twice differentiable convex function of a point (d,)."""

    def value(self, point: Array, /) -> float:
        """The value."""

    def derivatives(self, point: Array, /) -> tuple[float, Array, Array]:
        """The value, the gradient (d,) and the Hessian (d, d)."""


@dataclass(frozen=True, eq=False)
class Penalised:
    """u ↦ function(u) + ½ ‖matrix u − centre‖², for `matrix` (k, d) and `centre` (k,) or 0."""

    function: Convex
    matrix: Array
    centre: Array | float = 0.0

    @cached_property
    def _curvature(self) -> Array:
        return self.matrix.T @ self.matrix

    def value(self, point: Array) -> float:
        residual = self.matrix @ point - self.centre
        return self.function.value(point) + 0.5 * float(residual @ residual)

    def derivatives(self, point: Array) -> tuple[float, Array, Array]:
        value, gradient, hessian = self.function.derivatives(point)
        residual = self.matrix @ point - self.centre
        value += 0.5 * float(residual @ residual)
        return value, gradient + residual @ self.matrix, hessian + self._curvature


@dataclass(frozen=True, eq=False)
class Restricted:
    """v ↦ function(origin + span v), for `origin` (d,) and `span` (d, k)."""

    function: Convex
    origin: Array
    span: Array

    def value(self, point: Array) -> float:
        return self.function.value(self.origin + self.span @ point)

    def derivatives(self, point: Array) -> tuple[float, Array, Array]:
        value, gradient, hessian = self.function.derivatives(self.origin + self.span @ point)
        return value, gradient @ self.span, self.span.T @ hessian @ self.span


class Minimum(NamedTuple):
    """Where Newton's method stopped.

    `gap` is the squared Newton decrement, twice the predicted distance of `value` from the
    infimum. It is infinite if the method did not come close.
    """

    point: Array
    value: float
    hessian: Array
    gap: float


def _step_length(function: Convex, point: Array, step: Array, value: float, gap: float) -> float:
    """A length that lowers the function enough, or 0 if rounding hides every decrease."""
    length = 1.0
    while not (trial := function.value(point + length * step)) <= value - 1e-4 * length * gap:
        if gap < 1e-5 and trial <= value + 1e-7:  # the gradient is more exact than the values
            return length
        length *= 0.5 if length > 1e-3 else 0.1
        if length * gap < 1e-14:
            return 0.0
    # On the steep side of an exponential, a full step moves η by only 1.
    while gap > 100 and length >= 1 and value - trial > 0.6 * gap:
        further = function.value(point + 2 * length * step)
        if not further < trial:
            break
        length, trial = 2 * length, further
    return length


def minimise(function: Convex, start: Array, tolerance: float = 1e-12, steps: int = 300) -> Minimum:
    """Minimise from `start` (d,). If the infimum is not attained, come within `tolerance` of it."""
    point = start
    if not len(point):
        return Minimum(point, function.value(point), np.zeros((0, 0)), 0.0)
    previous = np.inf
    with np.errstate(over="ignore", invalid="ignore"):
        for remaining in range(steps, -1, -1):
            value, gradient, hessian = function.derivatives(point)
            if not np.isfinite(hessian).all():
                return Minimum(point, value, hessian, np.inf)
            step = -psd_solve(hessian, gradient)
            gap = float(-gradient @ step)
            stalled = previous <= gap < 1e-8
            if not tolerance < gap < np.inf or stalled or not remaining:
                break
            length = _step_length(function, point, step, value, gap)
            if not length:
                break
            point, previous = point + length * step, gap
    return Minimum(point, value, hessian, gap if gap < 1e-2 else np.inf)


def shrunk_fit(whitened: Likelihood, trials: float) -> Minimum:
    """A rough minimum that is never far out. Its ridge is one of `trials`, with curvature d/4."""
    ridge = np.sqrt(whitened.size / 4 / max(trials, 1.0)) * np.eye(whitened.size)
    return minimise(Penalised(whitened, ridge), np.zeros(whitened.size), tolerance=1e-3)
