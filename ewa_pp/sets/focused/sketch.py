"""The focused mixture with a quadratic for the loss. It only tells the solvers where to start."""

from dataclasses import dataclass

import numpy as np

from ewa_pp.core import Array, gram
from ewa_pp.sets.focused.bets import JOINT_WEIGHT, Mixture


@dataclass(frozen=True, eq=False)
class Sketch:
    """Term k is levels_k + ⟨slopes_k, Δ⟩ + ½ bends_k Δᵀ hessian Δ, where Δ = u − `centre`."""

    centre: Array
    levels: Array
    slopes: Array
    bends: Array
    hessian: Array

    @classmethod
    def of(cls, mixture: Mixture, centre: Array) -> "Sketch":
        """Expanded about a `centre` (d,), and about steps of 0."""
        loss, z = mixture.loss, mixture.z
        psi, slope, curvature = loss.kernel.derivatives(eta := loss.predictor(centre))
        residual, curvature = loss.weight * slope - loss.target, loss.weight * curvature
        steps, damping = np.append(0.0, mixture.steps), np.append(0.0, mixture.damping)
        falls = -steps * (residual @ z) - steps**2 * (curvature @ z**2) / 2
        levels = np.append(np.log(JOINT_WEIGHT), mixture.log_weights) + damping * falls
        levels += (1 - damping) * loss.total(psi, eta)
        slopes = np.outer(1 - damping, residual @ loss.X)
        slopes -= np.outer(damping * steps, (curvature * z) @ loss.X)
        return cls(centre, levels, slopes, 1 - damping, gram(loss.X, curvature))

    def value(self, point: Array) -> float:
        return self.derivatives(point)[0]

    def derivatives(self, point: Array) -> tuple[float, Array, Array]:
        pull = self.hessian @ (moved := point - self.centre)
        logs = self.levels + self.slopes @ moved + self.bends * (moved @ pull / 2)
        shares = np.exp(logs - (value := float(np.logaddexp.reduce(logs))))
        gradients = self.slopes + self.bends[:, None] * pull
        gradient = shares @ gradients
        spread = gram(gradients - gradient, shares)
        return value, gradient, (shares @ self.bends) * self.hessian + spread
