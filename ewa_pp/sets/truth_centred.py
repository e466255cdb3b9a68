"""Lower bounds on the martingale of a forecaster whose prior is centred on the truth.

With L the loss of the rows that it scores, E(θ) = ∫ exp(L(θ) − L(θ')) N(dθ'; θ, Q⁻¹) is a
martingale at the truth. Each bound here includes the forecaster's log `weight`, and is a rising
function of the excess x = L(θ) − L(m) over the fit m. So its sets are likelihood-ratio sets of
those rows. docs/theory.md derives them.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import gammaln

from ewa_pp.core import Array, invert_triangle, psd_root
from ewa_pp.likelihood import Likelihood

_RUNGS, _SETTLED = 12, 0.01  # the most steps of the absorption, and a change that ends it
_HEADROOM = 4.0  # nats past the level, up to which the e-value is an epoch's too


class Growth(Protocol):
    """A lower bound on log E, as a function of x that never falls."""

    def __call__(self, excess: float, /) -> float: ...

    def reach(self, level: float, /) -> float:
        """The largest x at which the bound is at most `level`; infinite if there is none."""


@dataclass(frozen=True)
class Ladder:
    """Bounds slope · x − cost, each of which holds for x up to its `top`, the tops falling.

    The first rung has no top. Attributes are arrays (k,).
    """

    tops: Array
    slopes: Array
    costs: Array

    def __call__(self, excess: float) -> float:
        # Past a top, only earlier rungs hold. The least bound from here upwards never falls.
        points = np.append(excess, self.tops[(self.tops > excess) & (self.tops < math.inf)])
        holds = self.tops > points[:, None]
        holds[:, 0] = True
        return float(
            np.where(holds, np.outer(points, self.slopes) - self.costs, -np.inf).max(1).min()
        )

    def reach(self, level: float) -> float:
        found = math.inf
        for top, slope, cost in zip(self.tops, self.slopes, self.costs, strict=True):
            if found <= top:
                found = min(found, (level + cost) / slope)
        return float(found)


def omega(u: Array) -> Array:
    """2 (e^−u + u − 1)/u², from below: the share of ψ'' that is left over a step of u."""
    far = np.maximum(u, 1e-3)
    return np.where(u > 1e-3, 2 * (np.expm1(-far) + far) / far**2, 1 - u / 3)


def distance(excess: float, tilt: float, most: float) -> float:
    """How far from m, in the Hessian's norm there, the loss can be within `excess` of L(m).

    A unit step moves no η by more than `most`, and the gradient at m has the norm `tilt`. At a
    distance r, the excess is at least r²/(2 + r most) − tilt r.
    """
    bend, lead = excess * most + 2 * tilt, 1 - tilt * most
    return (bend + math.sqrt(bend**2 + 8 * excess * lead)) / (2 * lead) if lead > 0 else math.inf


def absorbed(loss: Likelihood, weight: float, level: float, known: float) -> Ladder:
    """The bound for a self-concordant `loss`, in coordinates in which m = 0 and Q = I.

    Some martingale is `known` to be at least exp(x − known). Donsker-Varadhan gives
    log E ≥ x − cost − ½ ‖θ‖², and strong convexity on {x ≤ top} absorbs the last term. Each rung's
    top is what the one before leaves at `level`.
    """
    d, curvature = loss.size, loss.curvature()
    least, gradient, hessian = loss.derivatives(np.zeros(d))
    factor = invert_triangle(root := psd_root(hessian + np.eye(d)))
    cost = loss.expectation(np.zeros(d), factor, loss.terms)[0] - least
    cost += 0.5 * (np.sum(factor**2) - d) + np.log(root.diagonal()).sum()
    cost += 2 * loss.rounding(np.zeros(d)) + 1e-9 * d - weight

    def measured(lower: Array) -> tuple[Array, float, float]:
        """In the norm of `lower`: how far each η moves, the gradient, and the largest ‖θ‖²."""
        values, axes = np.linalg.eigh(lower)
        spread = axes / np.sqrt(np.maximum(values - 1e-13 * values[-1], 1e-100))
        moves = loss.moves(spread)
        return moves, float(np.linalg.norm(gradient @ spread)), float(np.sum(spread[:, 0] ** 2))

    rungs, top = [(math.inf, 1.0, known)], level + known + _HEADROOM
    moves, tilt, share = measured(hessian)
    if top > 0 and share < 1 and (far := distance(top, tilt, float(moves.max()))) < math.inf:
        steps, last = moves * far, math.inf
        for _ in range(_RUNGS):
            moves, tilt, share = measured(curvature(omega(steps)))
            far = tilt + math.sqrt(tilt**2 + 2 * top)
            if share < 1:
                rungs.append((top, 1 - share, cost + share * tilt * far))
                top = min(top, (level + _HEADROOM + rungs[-1][2]) / (1 - share))
            if share > (1 - _SETTLED) * last or top <= 0:
                break
            steps, last = np.minimum(steps, moves * (tilt + math.sqrt(tilt**2 + 2 * top))), share
    return Ladder(*np.array(rungs).T)


def gaussian(ratios: Array, weight: float) -> Ladder:
    """The bound for a quadratic loss, whose Hessian has the eigenvalues `ratios` (d,) against Q."""
    slope, cost = ratios.min() / (1 + ratios.min()), 0.5 * np.log1p(ratios).sum() - weight
    return Ladder(np.array([math.inf]), np.array([slope]), np.array([cost]))


@dataclass(frozen=True)
class Studentised:
    """The bound for unknown variance, at the σ for which it is least. Here x is RSS/RSS(m) − 1.

    The prior's precision 1/σ² is the true one times a Gamma(`shape`, `shape`) variable. `n` rows
    were scored, and `ratios` are as in `gaussian`.
    """

    ratios: Array
    weight: float
    n: int
    shape: float

    def _at(self, ratio: float) -> float:
        a, b = self.shape, self.shape + self.n / 2
        ratio = min(ratio, b / a)
        constant = gammaln(b) - gammaln(a) + a * math.log(a) - b * math.log(b) + b + self.weight
        return float(constant + b * math.log(ratio) - a * ratio - np.log1p(self.ratios).sum() / 2)

    def __call__(self, excess: float) -> float:
        share, excess = 1 / (1 + self.ratios.min()), min(max(excess, 0.0), 1e100)
        return self._at((1 + excess) / (1 + share * excess))

    def reach(self, level: float) -> float:
        from scipy.optimize import brentq

        if not self(0.0) < level < self(1e12):
            return math.inf
        return math.exp(brentq(lambda t: self(math.exp(t)) - level, -60, 28, xtol=1e-10) + 1e-9)
