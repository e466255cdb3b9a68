"""The convex mixture of martingales behind a focused interval.

With K(θ) = L(θ) less the certified loss, and g_s(θ) the fall in L when every η_t moves by s z_t,
exp(K) and exp(g_s) are supermartingales at the truth. g_s is not convex, but since
ψ''(η + u) ≤ e^c|u| ψ''(η), the average F_s = (g_s + λ K)/(1 + λ) is, for λ = e^c|s| − 1. By the
AM-GM inequality exp(F_s) is at most the same average of the two, so Ville's inequality covers
G = log(w_0 e^K + Σ w_k e^F_k), which is convex too.

Steps that are tuned to an effect vary by row, and λ follows the largest so far. For any a in
[0, 1], (1 − b) e^g + b e^K ≥ exp(a g + (1 − a) K − KL(a ‖ 1 − b)), so with b fixed in advance a λ
that depends on the data costs only that divergence.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, rel_entr

from ewa_pp.core import Array, gram, tiles
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.likelihood.glm import GLM, IN_CACHE
from ewa_pp.likelihood.pooling import repeats

_SIZES = 0.5 * 2.0 ** (-np.arange(16) / 1.5)
_WEIGHTS = _SIZES**0.8 * np.exp(-8 * _SIZES**2)
JOINT_WEIGHT = 0.03
STEPS = np.concatenate([_SIZES, -_SIZES])
WEIGHTS = np.tile(_WEIGHTS / _WEIGHTS.sum(), 2) * (1 - JOINT_WEIGHT) / 2
_MULTIPLES = 2.0 ** (np.arange(-11, 5) / 2)  # of the tuned step
_NEAR = np.exp(-0.5 * (np.log(_MULTIPLES) / 0.3) ** 2)
_TUNED = np.tile(0.85 * _NEAR / _NEAR.sum() + 0.15 / len(_NEAR), 2) * (1 - JOINT_WEIGHT) / 2
_SET_ASIDE = 0.1  # b


class Bets(NamedTuple):
    """Row t moves by s z_t, for z (n,) and each of the `steps` s (k,).

    `damping` (k,) is 1/(1 + λ), and `log_weights` (k,) are those of the terms e^F.
    """

    z: Array
    steps: Array
    damping: Array
    log_weights: Array


def plain_bets(family: Family, z: Array) -> Bets:
    """For effects of any size, along directions z (n,) in [−1, 1]."""
    steps = STEPS * family.predictor_unit
    return Bets(z, steps, np.exp(-family.psi.self_concordance * np.abs(steps)), np.log(WEIGHTS))


def tuned_bets(family: Family, z: Array) -> Bets:
    """For effects near the one that the steps z (n,) suit."""
    steps, concordance = np.concatenate([_MULTIPLES, -_MULTIPLES]), family.psi.self_concordance
    damping = np.exp(-concordance * np.abs(steps) * np.abs(z).max())
    aside = _SET_ASIDE if concordance else 0.0
    divergence = rel_entr(damping, 1 - aside) + rel_entr(1 - damping, aside)
    return Bets(z, steps, damping, np.log(_TUNED) - divergence)


@dataclass(frozen=True, eq=False)
class Mixture:
    """G, as a function of the coordinates of `loss`.

    Attributes
    ----------
    loss : GLM
        Its constant is set so that its value is K.
    z, steps, damping, log_weights
        As in `Bets`, with one z for each term of the loss.
    """

    loss: GLM
    z: Array
    steps: Array
    damping: Array
    log_weights: Array
    _last: list[tuple[bytes, Array]] = field(default_factory=list, init=False)

    @classmethod
    def of(
        cls, family: Family, rows: Rows, bets: Bets, basis: Array, certified: float
    ) -> "Mixture":
        """The mixture of `bets`, in the coordinates u with θ = basis u."""
        loss, z = family.loss(rows), bets.z
        if repeats(loss.X, loss.shift) is not None:
            both = replace(loss, X=np.column_stack([rows.X, z])).pooled()
            loss, z = replace(both, X=both.X[:, :-1]), both.X[:, -1].copy()
        loss = replace(loss, constant=loss.constant - certified / loss.terms)
        return cls(loss.rebased(basis), z, *bets[1:])

    def _logs(self, point: Array) -> Array:
        """`_terms`, kept for the last point: a solver asks for its value, and then for more."""
        key = point.tobytes()
        known = [logs for seen, logs in self._last[:] if seen == key] or [self._terms(point)]
        self._last[:] = [(key, known[0])]
        return known[0]

    def _terms(self, point: Array) -> Array:
        """log(w_0 e^K), and then each log(w_k e^F_k), shape (k + 1,)."""
        loss = self.loss
        eta = loss.predictor(point)
        moved = np.append(0.0, self.steps)
        totals = loss.kernel.totals(self.z[:, None], eta, loss.weight, moved[:, None])
        K = totals[0] - loss.target @ eta + loss.constant.sum()
        g = totals[0] - totals[1:] + self.steps * (loss.target @ self.z)
        F = self.damping * g + (1 - self.damping) * K
        return np.append(K + np.log(JOINT_WEIGHT), F + self.log_weights)

    def value(self, point: Array) -> float:
        return float(logsumexp(self._logs(point)))

    def derivatives(self, point: Array) -> tuple[float, Array, Array]:
        loss, logs = self.loss, self._logs(point)
        value, eta = float(logsumexp(logs)), loss.predictor(point)
        shares = np.exp(logs - value)
        live = np.flatnonzero(shares[1:] > 1e-13)
        steps, damping = np.append(0.0, self.steps[live]), self.damping[live]
        # F_k = K − (L shifted by s_k z)/(1 + λ), up to a constant.
        mix = np.append(1.0, -shares[1:][live] * damping)
        slopes, curvature = np.zeros((len(steps), loss.size)), np.empty(loss.terms)
        for rows in tiles(loss.terms, IN_CACHE // len(steps)):
            moved = steps[:, None] * self.z[rows]
            moved += eta[rows]
            _, slope, bend = loss.kernel.derivatives(moved)
            slopes += slope @ (loss.X[rows] * loss.weight[rows, None])
            slopes -= loss.target[rows] @ loss.X[rows]
            curvature[rows] = mix @ bend
        gradients = slopes[0] - np.append(0.0, damping)[:, None] * slopes
        shares = np.append(shares[0], shares[1:][live])
        gradient = shares @ gradients
        hessian = gram(loss.X, loss.weight * np.maximum(curvature, 0.0))
        return value, gradient, hessian + gram(gradients - gradient, shares)
