"""The largest value of a linear function on {u : f(u) ≤ level}, within a ball if there is one.

Both solvers return the value of a Lagrangian dual, which is never below the true maximum. Stopping
early therefore widens an interval and cannot narrow it.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ewa_pp.core import Array, psd_solve
from ewa_pp.optimize.newton import Convex, minimise

_OVERSHOOT = 2.0  # nats


@dataclass(frozen=True, eq=False)
class Ball:
    """The constraint ‖basis u‖ ≤ radius, for an invertible `basis` (d, d)."""

    basis: Array
    radius: float

    @cached_property
    def metric(self) -> Array:
        return self.basis.T @ self.basis

    def excess(self, point: Array) -> float:
        """½ (‖basis u‖² − radius²), which is negative inside the ball."""
        theta = self.basis @ point
        return 0.5 * (float(theta @ theta) - self.radius**2)


def _model_step(
    excess: float, gradient: Array, hessian: Array, slope: Array
) -> tuple[Array, float]:
    """The best step within the quadratic model of a constraint, and its multiplier."""
    solved = psd_solve(hessian, np.column_stack([slope, gradient]))
    room = max(float(gradient @ solved[:, 1]) - 2 * excess, 0.0)
    multiplier = math.sqrt(room / float(slope @ solved[:, 0]))
    return multiplier * solved[:, 0] - solved[:, 1], multiplier


def _with_ball(
    ball: Ball, point: Array, excess: float, gradient: Array, hessian: Array, slope: Array
) -> tuple[float, Array, Array]:
    """Add to a constraint the multiple of the ball's that keeps the model's step in the ball.

    Every non-negative multiple gives a set that holds the intersection, so an inexact one is safe.
    """
    from scipy.optimize import brentq

    own, normal = ball.excess(point), ball.metric @ point

    def merged(log_share: float) -> tuple[float, Array, Array]:
        share = math.exp(log_share) / ball.radius**2
        return excess + share * own, gradient + share * normal, hessian + share * ball.metric

    def overshoot(log_share: float) -> float:
        reach = ball.excess(point + _model_step(*merged(log_share), slope)[0])
        return math.asinh(reach / ball.radius**2)

    low, high = -25.0, 25.0
    if overshoot(low) <= 0:
        return merged(low)
    return merged(high if overshoot(high) >= 0 else brentq(overshoot, low, high, xtol=1e-7))


def _shortened(function: Convex, point: Array, step: Array, value: float, ceiling: float) -> Array:
    """A part of `step` that keeps the function under `ceiling`, from `value` at `point`."""
    for _ in range(30):
        if (rise := function.value(point + step) - value) <= ceiling - value:
            break
        step = step * np.fmax(0.9 * math.sqrt((ceiling - value) / rise), 0.01)
    return step


def by_newton(
    function: Convex, level: float, ball: Ball | None, slope: Array, start: Array, noise: float
) -> tuple[float, Array] | None:
    """Solve the problem's quadratic model again and again, for the bound and the last point (d,).

    It is fast, but gives None if it does not settle.

    A step that lands far outside is cut back, because a mixture's curvature there says little
    about its edge. `noise` is the rounding in the function, which no step can get under.
    """
    point = start
    with np.errstate(over="ignore", invalid="ignore"):
        value, gradient, hessian = function.derivatives(point)
        for _ in range(40):
            excess = value - level
            if not np.isfinite(hessian).all():
                return None
            if ball is not None:
                local = excess, gradient, hessian
                excess, gradient, hessian = _with_ball(ball, point, *local, slope)
            step, multiplier = _model_step(excess, gradient, hessian, slope)
            gap = float((multiplier * slope - gradient) @ step)
            if multiplier > 0 and abs(gap) < 1e-7 + min(noise, 1e-2):
                return float(slope @ point) + (2 * abs(gap) + 1e-9 - excess) / multiplier, point
            ceiling = max(value, level) + _OVERSHOOT
            if not (local := function.derivatives(point + step))[0] <= ceiling:
                step = _shortened(function, point, step, value, ceiling)
                local = function.derivatives(point + step)
            point, (value, gradient, hessian) = point + step, local
    return None


@dataclass(frozen=True, eq=False)
class _Barrier:
    """−⟨slope, u⟩ minus the log of each constraint's slack."""

    function: Convex
    level: float
    ball: Ball | None
    slope: Array
    origin: Array

    def value(self, point: Array) -> float:
        slacks = [self.level - self.function.value(point)]
        if self.ball is not None:
            slacks.append(-self.ball.excess(point))
        if not all(slack > 0 for slack in slacks):
            return math.inf
        return -float(self.slope @ (point - self.origin)) - sum(map(math.log, slacks))

    def derivatives(self, point: Array) -> tuple[float, Array, Array]:
        value, gradient, hessian = self.function.derivatives(point)
        parts = [(self.level - value, gradient, hessian)]
        if self.ball is not None:
            parts.append((-self.ball.excess(point), self.ball.metric @ point, self.ball.metric))
        value = -float(self.slope @ (point - self.origin))
        gradient, hessian = -self.slope, np.zeros_like(hessian)
        for slack, normal, curvature in parts:
            slack = max(slack, 1e-300)
            value -= math.log(slack)
            gradient = gradient + normal / slack
            hessian = hessian + curvature / slack + np.outer(normal / slack, normal / slack)
        return value, gradient, hessian


def by_barrier(
    function: Convex, level: float, ball: Ball | None, slope: Array, start: Array
) -> float:
    """Follow the central path from a strictly feasible `start`. Slower, and hard to defeat."""
    hessian = _Barrier(function, level, ball, slope, start).derivatives(start)[2]
    force = 1 / math.sqrt(float(slope @ psd_solve(hessian, slope)))
    point, best = start, math.inf
    for _ in range(60):
        centre = minimise(_Barrier(function, level, ball, force * slope, point), point, 1e-8)
        if centre.gap == math.inf:
            break
        point = centre.point
        best = min(best, float(slope @ point) + 3 / force)  # one for each constraint, one to spare
        if force * abs(slope @ (point - start)) > 3e6:
            break
        force *= 5
    return best
