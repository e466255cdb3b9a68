"""Supports and profiles of a loss along many directions at once, without a Hessian for each.

Coordinates v make the Hessian at the minimum the identity. Each direction models its own Hessian as
a multiple of that, learnt from its last step (Barzilai and Borwein, 1988). The model only steers.
What is returned is the dual bound of `support.by_newton`, whose squared Newton decrement is at most
‖residual‖² over the share of the curvature that is left. A direction that does not settle gets NaN.
"""

from collections.abc import Callable

import numpy as np

from ewa_pp.core import Array, invert_triangle, psd_root
from ewa_pp.likelihood import Likelihood
from ewa_pp.optimize.newton import Minimum

_ROUNDS = 50

# From the live directions' positions, and their points, values, gradients, curvatures and shares:
# the next steps (k, d), and the results (k,), which are NaN until they have settled.
Rule = Callable[[np.ndarray, Array, Array, Array, Array, Array], tuple[Array, Array]]


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)


def _solve(loss: Likelihood, lowest: Minimum, frame: Array, points: Array, rule: Rule) -> Array:
    """Follow a `rule` from `points` (k, d), where u = the minimiser + `frame` v."""
    found, live = np.full(len(points), np.nan), np.arange(len(points))
    steps, before = points, np.zeros(points.shape)
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            values, gradients, shares = loss.probe(lowest.point + points @ frame.T, lowest.point)
            gradients = gradients @ frame
            curvatures = _dot(steps, gradients - before) / _dot(steps, steps)
            curvatures = np.where(curvatures > 0, curvatures, 1.0)
            steps, found[live] = rule(live, points, values, gradients, curvatures, shares)
            going = np.isnan(found[live]) & np.isfinite(steps).all(axis=1) & (shares > 1e-16)
            if not going.any():
                break
            live, steps, before = live[going], steps[going], gradients[going]
            points = points[going] + steps
    return found


def _framed(lowest: Minimum, slopes: Array) -> tuple[Array, Array, Array]:
    """The frame (d, d), and `slopes` (k, d) in it, as unit vectors and their lengths (k,)."""
    frame = invert_triangle(psd_root(lowest.hessian))
    lengths = np.linalg.norm(moved := slopes @ frame, axis=1)
    return frame, moved / lengths[:, None], lengths


def supports(loss: Likelihood, lowest: Minimum, level: float, slopes: Array, noise: float) -> Array:
    """Upper bounds (k,) on ⟨slope, u⟩ where the loss is at most `level`, for `slopes` (k, d)."""
    frame, axes, lengths = _framed(lowest, slopes)

    def rule(
        live: np.ndarray, v: Array, value: Array, gradient: Array, curvature: Array, share: Array
    ) -> tuple[Array, Array]:
        excess = value - level
        pull = np.sqrt(np.maximum(_dot(gradient, gradient) - 2 * curvature * excess, 0))
        residual = pull[:, None] * axes[live] - gradient
        gap = _dot(residual, residual) / share
        bound = _dot(axes[live], v) + (2 * gap + 1e-9 - excess) / pull
        settled = (pull > 0) & (gap >= 0) & (gap < 1e-7 + min(noise, 1e-2))
        return residual / curvature[:, None], np.where(settled, bound, np.nan)

    start = axes * np.sqrt(2 * (level - lowest.value))
    return slopes @ lowest.point + lengths * _solve(loss, lowest, frame, start, rule)


def profiles(loss: Likelihood, lowest: Minimum, slopes: Array) -> Array:
    """Lower bounds (k,) on the loss where ⟨slope, u⟩ = 0, for `slopes` (k, d)."""
    frame, axes, lengths = _framed(lowest, slopes)

    def rule(
        live: np.ndarray, _: Array, value: Array, gradient: Array, curvature: Array, share: Array
    ) -> tuple[Array, Array]:
        residual = _dot(gradient, axes[live])[:, None] * axes[live] - gradient
        gap = _dot(residual, residual) / share
        settled = (gap >= 0) & (gap < 1e-8 * (1 + value - lowest.value))
        return residual / curvature[:, None], np.where(settled, value - gap, np.nan)

    return _solve(loss, lowest, frame, axes * (-(slopes @ lowest.point) / lengths)[:, None], rule)
