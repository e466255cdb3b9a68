"""Convex sublevel sets, and the questions that are asked of them."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ewa_pp import progress
from ewa_pp.core import Array, PrecisionError, psd_solve
from ewa_pp.optimize import together
from ewa_pp.optimize.geometry import Geometry
from ewa_pp.optimize.newton import Convex, Minimum, Penalised, Restricted, minimise
from ewa_pp.optimize.support import Ball, by_barrier, by_newton

_TOGETHER = 8  # directions and coefficients; with fewer, a Hessian for each costs little
_FAR = 100.0, 24.0  # nats above the minimum and the level, from which a profile may be rough


def minimise_in_ball(
    function: Convex, start: Array, matrix: Array, centre: Array | float, radius: float
) -> Minimum:
    """Minimise subject to ‖matrix u − centre‖ ≤ radius. The point returned is strictly inside."""
    from scipy.optimize import brentq

    inside = [Minimum(start, math.inf, np.zeros((len(start),) * 2), 0.0)]

    def overshoot(log_pull: float) -> float:
        root = math.exp(log_pull / 2) / radius
        found = minimise(Penalised(function, root * matrix, root * centre), inside[-1].point)
        share = float(np.sum((matrix @ found.point - centre) ** 2)) / radius**2
        if share < 1:
            gap = found.gap + 0.5 * math.exp(log_pull) * (1 - share)
            inside.append(Minimum(found.point, function.value(found.point), found.hessian, gap))
        return math.log(max(share, 1e-300)) + 1e-13

    # Weaken the pull towards the centre until the minimiser leaves the ball.
    high = 60.0
    if overshoot(high) < 0:
        for low in (10.0, 2.0, -4.0, -12.0, -25.0):
            if overshoot(low) >= 0:
                with suppress(ValueError):  # an end that rounding has carried across is the root
                    brentq(overshoot, low, high, xtol=1e-10, disp=False)
                break
            high = low
    return min(inside[::-1], key=lambda found: found.gap if found.value < math.inf else math.inf)


@dataclass(frozen=True, eq=False)
class Region:
    """The set {θ = basis u : function(u) ≤ level, ‖θ‖ ≤ norm_bound}.

    Attributes
    ----------
    geometry : Geometry
        Supplies the coordinates u.
    function : Convex
        Of u. It is ``geometry.whitened`` for a sublevel set of the loss itself.
    bounded : bool
        True if the function grows in every direction. Otherwise it must be flat where the loss is
        flat, and the set is reported as unbounded wherever the loss's sublevel sets are.
    fault : str
        If given, the level is known to lie above the minimum, and this is the refusal if it is not.
    """

    geometry: Geometry
    function: Convex
    level: float
    norm_bound: float | None = None
    bounded: bool = False
    fault: str = ""

    @cached_property
    def _ball(self) -> Ball | None:
        return None if self.norm_bound is None else Ball(self.geometry.basis, self.norm_bound)

    @cached_property
    def _runs_off(self) -> bool:
        return not self.bounded and self.geometry.separation is not None

    @cached_property
    def minimum(self) -> Minimum:
        """The function's minimum, in u, ignoring the norm bound."""
        if self.function is self.geometry.whitened:
            if self.fault and not self.geometry.minimum.value <= self.level:
                raise PrecisionError(self.fault)
            return self.geometry.minimum
        start = self.geometry.minimum.point
        if self.geometry.separation is not None:
            start = np.zeros_like(start)
        return minimise(self.function, start)

    @cached_property
    def _lowest(self) -> Minimum:
        ball = self._ball
        if ball is None or ball.excess(self.minimum.point) < 0:
            return self.minimum
        return minimise_in_ball(
            self.function, np.zeros(len(ball.basis)), ball.basis, 0, ball.radius
        )

    @property
    def is_empty(self) -> bool:
        """True only if the set provably holds no point."""
        return self._lowest.value - self._lowest.gap - 1e-9 > self.level + self.geometry.slack

    @cached_property
    def _level(self) -> float:
        """The level, raised for rounding, and so that the solvers have an interior to work in."""
        least = self._lowest.value + 1e-9 + 1e-14 * abs(self.level)
        return max(self.level + self.geometry.slack, least)

    @cached_property
    def _interior(self) -> Array:
        """A point well inside: the minimiser, or a less extreme one where that runs off."""
        lowest, ball = self._lowest, self._ball
        if lowest is self.minimum and not self._runs_off:
            return lowest.point
        point = np.zeros_like(lowest.point)
        goal = 0.5 * (lowest.value + self._level)
        if ball is not None:
            shares = (0.5, 0.9, 0.99, 0.999, 0.99999)
            inner = (share * lowest.point for share in shares)
            return next((u for u in inner if self.function.value(u) < goal), lowest.point)
        for pull in 0.3 ** np.arange(25):
            point = minimise(Penalised(self.function, pull * np.eye(len(point))), point, 1e-6).point
            if self.function.value(point) < min(goal, lowest.value + 0.5):
                return point
        return lowest.point

    @property
    def center(self) -> Array:
        """The θ (d,) that minimises the function in the set, or a finite stand-in if none does."""
        stand_in = self._runs_off and self._ball is None
        return self.geometry.basis @ (self._interior if stand_in else self._lowest.point)

    def value(self, theta: Array) -> float:
        """The function at θ (d,)."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.function is self.geometry.whitened:
                return self.geometry.loss.value(theta)
            return self.function.value(np.linalg.solve(self.geometry.basis, theta).astype(float))

    def contains(self, theta: Array) -> bool:
        """Whether θ (d,) lies in the set."""
        within = self.norm_bound is None or np.linalg.norm(theta) <= self.norm_bound * (1 + 1e-12)
        if not within or (value := self.value(theta)) <= self.level:
            return bool(within)
        return not self.is_empty and value <= self.level + self.geometry.slack

    def support(self, direction: Array) -> float:
        """An upper bound on max ⟨direction, θ⟩ over the set, tight to about 1e-6 of its width."""
        if self.is_empty:
            return -math.inf
        size = float(np.abs(direction).max())
        if size == 0:
            return 0.0
        direction = direction / size
        geometry, ball, ceiling = self.geometry, self._ball, math.inf
        slope = direction @ geometry.basis
        if ball is not None:
            length = float(np.linalg.norm(direction))
            ceiling = ball.radius * length
            if self.value(direction * (ball.radius / length)) <= self.level:
                return size * ceiling
        elif not self.bounded:
            if geometry.unbounded(direction):
                return math.inf
            slope = direction @ geometry.moving_basis
        return size * min(self._furthest(slope), ceiling)

    def _furthest(self, slope: Array) -> float:
        problem = (self._level, self._ball, slope)
        noise = self.geometry.slack
        start = self._interior
        found = None
        if not (self._runs_off and self._ball is None):
            found = by_newton(self.function, *problem, start, noise)
        return by_barrier(self.function, *problem, start) if found is None else found[0]

    def _reaches(self, direction: Array, ceiling: float) -> bool:
        """Whether one point shows that the support is at least `ceiling`."""
        if not math.isfinite(ceiling) or self.is_empty:
            return False
        basis, lowest = self.geometry.moving_basis, self._lowest
        slope = direction @ basis
        step = psd_solve(self.minimum.hessian, slope)
        if not (rise := float(slope @ step)) > 0:
            return False
        theta = self.geometry.basis @ lowest.point
        return self.contains(theta + basis @ step * ((ceiling - direction @ theta) / rise))

    def capped(self, direction: Array, ceiling: float) -> float:
        """The lesser of `support` and `ceiling`. One point inside often saves the solver."""
        reaches = self._reaches(direction, ceiling)
        return ceiling if reaches else min(self.support(direction), ceiling)

    def _suits_together(self, count: int) -> bool:
        """Whether so many directions are solved for at once: in a bounded set of the plain loss."""
        geometry = self.geometry
        plain = self.function is geometry.whitened and geometry.whitened.can_probe
        return (
            min(count, geometry.loss.size) >= _TOGETHER
            and plain
            and self._ball is None
            and geometry.rank == geometry.loss.size
            and self.minimum.gap < 1e-10
            and geometry.separation is None
            and not self.is_empty
        )

    def supports(self, directions: Array, ceilings: Array) -> Array:
        """`capped` for `directions` (k, d) and `ceilings` (k,)."""
        geometry, sizes = self.geometry, np.abs(directions).max(axis=1)
        found = np.where([*map(self._reaches, directions, ceilings)], ceilings, np.nan)
        left = np.isnan(found) & (sizes > 0)
        if self._suits_together(int(left.sum())):
            slopes = directions[left] / sizes[left, None] @ geometry.basis
            problem = geometry.whitened, self.minimum, self._level, slopes, geometry.slack
            found[left] = sizes[left] * together.supports(*problem)
        for done, k in enumerate(alone := np.flatnonzero(np.isnan(found)), start=1):
            found[k] = self.support(directions[k])
            progress.report("solving for intervals", done, len(alone))
        return np.minimum(found, ceilings)

    def _floor(self, direction: Array, value: float) -> float:
        """A `profile` that reads no rows, if one is far above the level; or else NaN."""
        geometry, lowest = self.geometry, self.minimum
        if self.function is not geometry.whitened:
            return math.nan
        rise = geometry.loss.floor(geometry.moving_basis @ lowest.point, direction, value)
        found = lowest.value - lowest.gap - geometry.slack + rise
        return found if rise > _FAR[0] and found > self.level + _FAR[1] else math.nan

    def profiles(self, directions: Array) -> Array:
        """`profile` at 0, for `directions` (k, d) that are not zero."""
        geometry, lowest = self.geometry, self.minimum
        left = np.isnan(found := np.array([self._floor(each, 0.0) for each in directions]))
        if self._suits_together(int(left.sum())):
            own = together.profiles(geometry.whitened, lowest, directions[left] @ geometry.basis)
            found[left] = np.maximum(own, lowest.value - lowest.gap) - geometry.slack
        for k in np.flatnonzero(np.isnan(found)):
            found[k] = self.profile(directions[k], 0.0)
        return found

    def profile(self, direction: Array, value: float) -> float:
        """A lower bound on the function's infimum where ⟨direction, θ⟩ = value, within the ball."""
        geometry, ball = self.geometry, self._ball
        slope = direction @ geometry.basis
        flat = ball is None and not self.bounded
        if flat and not geometry.estimable(direction):
            return self.minimum.value - self.minimum.gap - geometry.slack
        if ball is None and not math.isnan(floor := self._floor(direction, value)):
            return floor
        free = geometry.rank if flat else len(slope)
        span = np.zeros((len(slope), free - 1))
        span[:free] = np.linalg.svd(slope[None, :free])[2][1:].T
        origin = np.zeros(len(slope))
        origin[:free] = slope[:free] * value / (slope[:free] @ slope[:free])
        restricted = Restricted(self.function, origin, span)
        if ball is None:
            start = self._interior @ span
            if geometry.loss.start is None:
                start = min(np.zeros(free - 1), start, key=restricted.value)
            found = minimise(restricted, start)
        elif abs(value) >= ball.radius * np.linalg.norm(direction):
            return math.inf
        else:
            matrix, centre = ball.basis @ span, -ball.basis @ origin
            found = minimise_in_ball(restricted, np.zeros(free - 1), matrix, centre, ball.radius)
        return max(found.value - found.gap, self.minimum.value - self.minimum.gap) - geometry.slack
