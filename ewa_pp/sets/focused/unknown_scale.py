"""The focused interval for Gaussian outcomes of unknown variance, under any adaptive design.

In the coordinates (θ/σ, 1/σ), K is convex and each g_s = s Σ z_t e_t − s² Σ z_t²/2 is linear, where
e_t is the residual over σ. So G = log(w_0 e^K + Σ w_k e^g_k) is convex there, and the values of
θ_j in a sublevel set form an interval. Given θ_j, only 1/σ and one other direction move G.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import lambertw

from ewa_pp.core import Array, gram
from ewa_pp.optimize import minimise
from ewa_pp.sets.base import Observed
from ewa_pp.sets.focused.bets import JOINT_WEIGHT, Bets


@dataclass(frozen=True, eq=False)
class NoiseRange:
    """The σ that the joint set allows, given the value of each of the foci `directions` (k, d).

    `radii` are those of its likelihood-ratio set of all rows, and of a larger one.
    """

    seen: Observed
    directions: Array
    radii: tuple[float, float]

    def between(self, edges: Array, larger: bool) -> Array:
        """The least and the largest σ (2, k, c), for values between `edges` (k, c + 1)."""
        geometry, n = self.seen.geometry, self.seen.rows.n
        axes = self.directions @ geometry.moving_basis
        moved = edges - (axes @ geometry.minimum.point)[:, None]
        first, second = moved[:, :-1], moved[:, 1:]
        nearest = np.where(first * second > 0, np.minimum(first**2, second**2), 0.0)
        least = 2 * geometry.minimum.value
        squares = least + nearest / (axes**2).sum(axis=1)[:, None]
        # With q = RSS/(n σ²), the set has q − log q − 1 ≤ room.
        room = np.maximum(2 * self.radii[larger] / n - np.log(squares / least), 0.0) + 1e-12
        ratios = -np.array([lambertw(-np.exp(-1 - room), branch).real for branch in (-1, 0)])
        return np.asarray(np.sqrt(squares / n / ratios))


@dataclass(frozen=True, eq=False)
class _Slice:
    """G at (p, u), where p = σ̂/σ and u moves the other coefficients.

    K = ½ (`squares` p² + u²) − n log p + `constant`, and the other terms are
    `slopes` (k, 2) · (p, u) + `levels` (k,). The weights are in the constants.
    """

    n: int
    squares: float
    constant: float
    slopes: Array
    levels: Array

    def _logs(self, point: Array) -> Array:
        p, u = point
        K = 0.5 * (self.squares * p**2 + u**2) - self.n * math.log(p) + self.constant
        return np.append(K, self.slopes @ point + self.levels)

    def value(self, point: Array) -> float:
        return float(np.logaddexp.reduce(self._logs(point))) if point[0] > 0 else math.inf

    def derivatives(self, point: Array) -> tuple[float, Array, Array]:
        (p, u), logs = point, self._logs(point)
        shares = np.exp(logs - (value := float(np.logaddexp.reduce(logs))))
        gradients = np.vstack([[self.squares * p - self.n / p, u], self.slopes])
        gradient, own = shares @ gradients, np.diag([self.squares + self.n / p**2, 1.0])
        return value, gradient, shares[0] * own + gram(gradients - gradient, shares)


@dataclass(frozen=True, eq=False)
class UnknownScale:
    """The interval and the e-value. A value of θ_j is held as t = (θ_j − `estimate`)/`se`.

    Attributes
    ----------
    least : float
        The least K.
    score : array (3,)
        Σ z_t e_t is p (score_0 − score_1 t) − score_2 u.
    steps, levels : arrays (k,)
        s, and the log weight of each e^g less s² Σ z_t²/2.
    """

    estimate: float
    se: float
    n: int
    least: float
    score: Array
    steps: Array
    levels: Array
    level: float
    norm_bound: float

    def _above(self, t: float) -> float:
        """A lower bound on the least G at t, less the level."""
        n, (at_fit, along, across) = self.n, self.score
        constant = self.least - n / 2 + math.log(JOINT_WEIGHT)
        slopes = np.outer(self.steps, [at_fit - along * t, -across])
        start = np.array([math.sqrt(n / (n + t * t)), 0.0])
        found = minimise(_Slice(n, n + t * t, constant, slopes, self.levels), start, 1e-10)
        alone = constant + n / 2 * (1 + math.log1p(t * t / n))
        return max(found.value - found.gap, alone) - self.level

    def _reach(self) -> float:
        """The t beyond which K alone rejects."""
        room = self.level - math.log(JOINT_WEIGHT) - self.least
        return math.sqrt(self.n * math.expm1(min(2 * room / self.n, 200.0)))

    def interval(self) -> tuple[float, float]:
        far = math.asinh(self._reach()) + 1e-6
        ends = (math.sinh(side * self._end(side, far)) for side in (-1, 1))
        lower, upper = (self.estimate + self.se * end for end in ends)
        lower, upper = max(lower, -self.norm_bound), min(upper, self.norm_bound)
        return (lower, upper) if lower <= upper else (math.inf, -math.inf)

    def _end(self, side: int, far: float) -> float:
        from scipy.optimize import brentq

        if not self._above(side * math.sinh(far)) > 0:
            return math.inf
        return brentq(lambda v: self._above(side * math.sinh(v)), 0, far, xtol=1e-8) + 2e-8

    def excess(self, value: float) -> float:
        if abs(value) > self.norm_bound:
            return math.inf
        return self._above(float(np.clip((value - self.estimate) / self.se, -1e100, 1e100)))


def unknown_scale(
    seen: Observed, axis: Array, bets: Bets, certified: float, level: float
) -> UnknownScale | None:
    """The interval along `axis` (d,); None if the rows leave it or σ open, or it misses the fit."""
    geometry, rows = seen.geometry, seen.rows
    variance = 2 * geometry.minimum.value / rows.n
    if rows.n <= geometry.rank or not variance > 0 or not geometry.estimable(axis):
        return None
    basis, noise = geometry.moving_basis, math.sqrt(variance)
    fit, row = basis @ geometry.minimum.point, axis @ basis
    length = float(np.linalg.norm(row))
    loss, z, steps = bets.loss, bets.z[:, 0].astype(float), bets.steps[0]
    moves = ((loss.weight * z) @ loss.X) @ basis
    along = float(moves @ row) / length
    across = float(np.linalg.norm(moves - along * row / length))
    score = np.array([-(loss.weight * z) @ loss.predictor(fit) / noise, along, across])
    least = rows.n / 2 * (math.log(2 * math.pi * variance) + 1) - certified
    level += geometry.loss.cancellation(fit, 0 * fit) / variance
    bound = seen.norm_bound or math.inf
    terms = steps, bets.log_weights[0] - steps**2 * (loss.weight @ z**2) / 2
    found = UnknownScale(
        float(axis @ fit), noise * length, rows.n, least, score, *terms, level, bound
    )
    return found if found._above(0.0) < 0 else None
