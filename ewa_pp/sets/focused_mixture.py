"""The convex mixture of martingales behind a focused interval.

With K(θ) = L(θ) less the certified loss, and g_s(θ) the fall in L when every η_t moves by s z_t,
exp(K) and exp(g_s) are supermartingales at the truth. g_s is not convex, but since
ψ''(η + u) ≤ e^c|u| ψ''(η), the average F_s = (g_s + λ K)/(1 + λ) is, for λ = e^c|s| − 1. By the
AM-GM inequality exp(F_s) is at most the same average of the two, so Ville's inequality covers
G = log(w_0 e^K + Σ w_k e^F_k), which is convex too.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from ewa_pp.core import Array, gram
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.likelihood.glm import GLM

_SIZES = 0.5 * 2.0 ** (-np.arange(16) / 1.5)
_WEIGHTS = _SIZES**0.8 * np.exp(-8 * _SIZES**2)
JOINT_WEIGHT = 0.03
STEPS = np.concatenate([_SIZES, -_SIZES])
WEIGHTS = np.tile(_WEIGHTS / _WEIGHTS.sum(), 2) * (1 - JOINT_WEIGHT) / 2


@dataclass(frozen=True, eq=False)
class Mixture:
    """G, as a function of the coordinates of `loss`.

    Attributes
    ----------
    loss : GLM
        Its constant is set so that its value is K.
    z : array (m,)
    steps, damping : arrays (k,)
        s, and 1/(1 + λ).
    """

    loss: GLM
    z: Array
    steps: Array
    damping: Array

    @classmethod
    def of(cls, family: Family, rows: Rows, z: Array, basis: Array, certified: float) -> "Mixture":
        """The mixture for directions z (n,), in the coordinates u with θ = basis u."""
        both = replace(GLM.of(family, rows), X=np.column_stack([rows.X, z])).pooled()
        both = replace(both, constant=both.constant - certified / both.terms)
        loss, z = both.rebased(np.vstack([basis, np.zeros(rows.d)])), both.X[:, -1].copy()
        steps = STEPS * family.unit
        return cls(loss, z, steps, np.exp(-family.psi.self_concordance * np.abs(steps)))

    def _logs(self, point: Array) -> Array:
        """log(w_0 e^K), and then each log(w_k e^F_k), shape (k + 1,)."""
        loss = self.loss
        eta = loss.predictor(point)
        moved = np.append(0.0, self.steps)
        totals = loss.kernel.totals(self.z[:, None], eta, loss.weight, moved[:, None])
        K = totals[0] - loss.target @ eta + loss.constant.sum()
        g = totals[0] - totals[1:] + self.steps * (loss.target @ self.z)
        F = self.damping * g + (1 - self.damping) * K
        return np.append(K + np.log(JOINT_WEIGHT), F + np.log(WEIGHTS))

    def value(self, point: Array) -> float:
        return float(logsumexp(self._logs(point)))

    def derivatives(self, point: Array) -> tuple[float, Array, Array]:
        loss, logs = self.loss, self._logs(point)
        value, eta = float(logsumexp(logs)), loss.predictor(point)
        shares = np.exp(logs - value)
        live = np.flatnonzero(shares[1:] > 1e-13)
        _, slope, curvature = loss.kernel.derivatives(eta)
        gradients = np.tile(loss.gradient(slope), (len(live) + 1, 1))
        curvature = curvature.copy()
        # F_k = K − (L shifted by s_k z)/(1 + λ), up to a constant.
        for row, k in enumerate(live, start=1):
            _, slope, shifted = loss.kernel.derivatives(eta + self.steps[k] * self.z)
            gradients[row] -= self.damping[k] * loss.gradient(slope)
            curvature -= shares[k + 1] * self.damping[k] * shifted
        shares = np.append(shares[0], shares[1:][live])
        gradient = shares @ gradients
        hessian = gram(loss.X, loss.weight * np.maximum(curvature, 0.0))
        return value, gradient, hessian + gram(gradients - gradient, shares)
