"""Local minima of any smooth function that can be evaluated at many points at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array

_STEP, _STEPS = 1e-4, 60  # of the differences, in standard errors; of Newton's method
_GAP, _FLAT = 1e-9, 1e-8


class Low(NamedTuple):
    """Where a descent stopped. It is `settled` if the gradient vanishes and nothing curves down."""

    point: Array
    value: float
    settled: bool = False


@dataclass(frozen=True)
class Surface:
    """`values` (k,), which are +inf outside the domain, and `slopes` (k, p) at points (k, p)."""

    values: Callable[[Array], Array]
    slopes: Callable[[Array], Array]

    def value(self, point: Array) -> float:
        return float(self.values(point[None])[0])

    def derivatives(self, point: Array, span: Array) -> tuple[Array, Array]:
        """The gradient (r,) and Hessian (r, r) along `span` (p, r), the second by differences."""
        steps = _STEP * span.T
        with np.errstate(all="ignore"):
            found = self.slopes(np.vstack([point, point + steps, point - steps])) @ span
            hessian = np.subtract(*np.split(found[1:], 2)) / (2 * _STEP)
            return found[0], (hessian + hessian.T) / 2

    def descend(self, point: Array, span: Array) -> Low:
        """Newton's method within `point` + `span` u, with any downward curvature turned up."""
        value = self.value(point)
        if not span.size or value == math.inf:
            return Low(point, value, value < math.inf)
        for _ in range(_STEPS):
            gradient, hessian = self.derivatives(point, span)
            if not (np.isfinite(hessian).all() and np.isfinite(gradient).all()):
                break
            curvature, axes = np.linalg.eigh(hessian)
            along = gradient @ axes
            step = -along / np.maximum(np.abs(curvature), _FLAT * max(1.0, curvature[-1]))
            # Beside a kink the curvature is huge, so the gradient itself must be small too.
            if (gap := float(-along @ step)) < _GAP and np.abs(along).max() < 1e-4:
                return Low(point, value - gap, bool(curvature[0] > -1e-4 * max(1.0, curvature[-1])))
            step = span @ (axes @ step)
            trials, found = (point + step)[None], self.values((point + step)[None])
            if not found[0] <= value - 0.1 * gap + 1e-12 * abs(value):
                trials = point + 0.3 ** np.arange(1, 24)[:, None] * step
                if not (found := self.values(trials)).min() < value:
                    break
            point, value = trials[found.argmin()], float(found.min())
        return Low(point, value)

    def bends_down(self, points: Array, least: float, rng: np.random.Generator) -> bool:
        """Whether some chord between `points` (k, p), the first a minimum, passes under it."""
        values, each = self.values(points), np.arange(len(points))
        first = np.concatenate([0 * each, rng.permutation(each), np.maximum(each - 1, 0)])
        second = np.tile(each, 3)
        chords = (values[first] + values[second]) / 2
        middles = self.values((points[first] + points[second]) / 2)
        # Far out in a tail, a log density may have only a few digits.
        return bool((middles > chords + 1e-6 + 1e-3 * np.abs(chords - least)).any())
