"""The residuals at the maximum likelihood, from which every check of the model starts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ewa_pp.core import Array, gram
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.likelihood import GLM
from ewa_pp.sequences.bayes import ConfidenceSequence


@dataclass(frozen=True, eq=False)
class Fit:
    """Each row's `eta`, and its log likelihood's slope `score` and mean `curvature` in η, all (n,).

    In the coordinates u, with θ = `basis` u for a basis (d, k), the information is the identity.
    With unknown variance, these count as if σ were 1.
    """

    family: Family
    rows: Rows
    theta: Array
    basis: Array
    eta: Array
    score: Array
    curvature: Array

    @cached_property
    def design(self) -> Array:
        """X in the coordinates u, (n, k)."""
        return self.rows.X @ self.basis

    @cached_property
    def freedom(self) -> int:
        return int((self.rows.trials > 0).sum()) - self.basis.shape[1]

    @cached_property
    def squares(self) -> Array:
        """The squared Pearson residuals (n,)."""
        function = self.family.variance(self.eta, self.rows.trials)
        if function is None:
            return self.score**2 / np.maximum(self.curvature, 1e-100)
        mean, v0, v1, v2 = function
        return (self.rows.y - mean) ** 2 / np.maximum(v0 + mean * (v1 + v2 * mean), 1e-100)

    @cached_property
    def kurtosis(self) -> Array:
        """The variance (n,) of each of `squares` under the model: 2 for Gaussian outcomes."""
        function = self.family.variance(self.eta, self.rows.trials)
        if function is None:
            return np.full(self.rows.n, 2.0)
        mean, v0, v1, v2 = function
        variance = np.maximum(v0 + mean * (v1 + v2 * mean), 1e-100)
        return np.maximum(2 + 2 * v2 + (v1 + 2 * v2 * mean) ** 2 / variance, 1e-9)

    @property
    def scale(self) -> float:
        """The variance by which the model multiplies its standard errors' squares."""
        return float(self.squares.sum()) / self.freedom if self.family.free_scale else 1.0


def fit_of(sequence: ConfidenceSequence) -> Fit | None:
    """None where no residual is free, or all are rounding."""
    seen, rows = sequence.snapshot.observed, sequence.rows
    if seen.family.free_scale and seen.fitted_exactly:
        return None
    basis, loss = seen.geometry.moving_basis, GLM.of(seen.family, rows)
    theta = basis @ seen.geometry.minimum.point
    _, slope, bend = loss.kernel.derivatives(loss.predictor(theta))
    score, curvature = loss.target - loss.weight * slope, loss.weight * bend
    eta = rows.X @ theta + rows.offset
    if not seen.family.canonical and (expected := seen.family.variance(eta, rows.trials)):
        curvature = seen.family.terms(expected.mean, rows.trials).weight * bend
    values, axes = np.linalg.eigh(gram(rows.X @ basis, curvature))
    kept = values > 1e-9 * values[-1]
    basis = basis @ axes[:, kept] / np.sqrt(values[kept])
    found = Fit(seen.family, rows, theta, basis, eta, score, curvature)
    return found if found.freedom >= 1 and kept.any() else None
