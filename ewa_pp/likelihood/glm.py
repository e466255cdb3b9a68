"""The loss of a GLM with one linear predictor, in as few rows as give the same function."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ewa_pp.core import Array, gram, lengths, tiles, triangle
from ewa_pp.graphs import Kernel
from ewa_pp.likelihood.base import Likelihood, Slopes
from ewa_pp.likelihood.expectation import expected
from ewa_pp.likelihood.pooling import repeats

RESIDUAL = 1e-6  # rows fitted more closely than this may be separated
IN_CACHE = 16384  # rows × points that are worked on at once
_FEW = 2**15  # rows


@dataclass(eq=False)
class GLM(Likelihood):
    """L(θ) = Σ_t [weight_t ψ(η_t) − target_t η_t + constant_t], with η = Xθ + shift.

    X is (m, d), and the other arrays are (m,).
    """

    kernel: Kernel
    X: Array
    shift: Array
    weight: Array
    target: Array
    constant: Array
    can_probe = True

    def __post_init__(self) -> None:
        self.terms, self.size = self.X.shape

    def take(self, block: slice | np.ndarray) -> "GLM":
        """Some of the terms; for a slice, without a copy."""
        parts = self.X, self.shift, self.weight, self.target, self.constant
        return GLM(self.kernel, *(part[block] for part in parts))

    def pooled(self) -> "GLM":
        """The same function, with identical rows merged if enough of them repeat."""
        if (found := repeats(self.X, self.shift)) is None:
            return self
        member, group = found
        X, shift = self.X[member], self.shift[member]
        sums = (np.bincount(group, part) for part in (self.weight, self.target, self.constant))
        return GLM(self.kernel, X, shift, *(part.astype(float) for part in sums))

    def rebased(self, basis: Array, origin: Array | None = None) -> "GLM":
        shift = self.shift if origin is None else self.predictor(origin)
        return GLM(self.kernel, self.X @ basis, shift, self.weight, self.target, self.constant)

    def predictor(self, theta: Array) -> Array:
        """η at θ (d,), shape (m,)."""
        return self.X @ theta + self.shift

    @cached_property
    def _constant(self) -> float:
        return float(self.constant.sum())

    def total(self, psi: Array, eta: Array) -> Array:
        """L (...), from ψ(η) and η, each (..., m)."""
        return psi @ self.weight - eta @ self.target + self._constant

    def gradient(self, slope: Array) -> Array:
        """L' (..., d), from ψ'(η), (..., m)."""
        return (slope * self.weight - self.target) @ self.X

    def _psi(self, eta: Array) -> Array:
        """A few rows are not worth the time that it takes to compile a graph for ψ alone."""
        return self.kernel.derivatives(eta)[0] if self.terms <= _FEW else self.kernel.values(eta)

    def value(self, theta: Array) -> float:
        eta = self.predictor(theta)
        return float(self.total(self._psi(eta), eta))

    def derivatives(self, theta: Array) -> tuple[float, Array, Array]:
        psi, slope, curvature = self.kernel.derivatives(eta := self.predictor(theta))
        hessian = gram(self.X, self.weight * curvature)
        return float(self.total(psi, eta)), self.gradient(slope), hessian

    def curvature(self) -> Callable[[Array | float], Array]:
        each = self.weight * self.kernel.derivatives(self.shift)[2]
        return lambda share: gram(self.X, each * share)

    def moves(self, spread: Array) -> Array:
        return self.kernel.psi.self_concordance * lengths(self.X, spread)

    @cached_property
    def _columns(self) -> Array:
        return np.ascontiguousarray(self.X.T)

    def derivatives_at(self, thetas: Array) -> tuple[Array, Array, Array]:
        psi, slope, curvature = self.kernel.derivatives(eta := thetas @ self._columns + self.shift)
        hessians = np.array([(self._columns * row) @ self.X for row in curvature * self.weight])
        return self.total(psi, eta), self.gradient(slope), hessians

    def probe(self, thetas: Array, anchor: Array) -> tuple[Array, Array, Array]:
        points = np.vstack([thetas, anchor])
        values, gradients = np.zeros(len(points)), np.zeros(points.shape)
        shares = np.ones(len(points))
        for rows in tiles(self.terms, max(IN_CACHE // len(points), 128)):
            X, weight, target = self.X[rows], self.weight[rows], self.target[rows]
            eta = points @ X.T
            eta += self.shift[rows]
            psi, slope, curvature = self.kernel.derivatives(eta)
            values += psi @ weight - eta @ target
            gradients += slope @ (X * weight[:, None]) - target @ X
            least = (curvature * (1 / np.maximum(curvature[-1], 1e-300))).min(axis=1)
            shares = np.minimum(shares, least)
        return values[:-1] + self._constant, gradients[:-1], shares[:-1]

    def coupling(self, theta: Array, span: Array) -> tuple[Array, Array, Array]:
        _, slope, curvature = self.kernel.derivatives(self.predictor(theta))
        X, weight = self.X, self.weight * curvature
        diagonal = np.einsum("i,ij,ij->j", weight, X, X)
        return self.gradient(slope), diagonal, ((X @ span).T * weight) @ X

    def pointwise(self, thetas: Array) -> Array:
        logs = self.X @ thetas.T
        logs += self.shift[:, None]
        psi = self.kernel.values(logs) * self.weight[:, None]
        logs *= self.target[:, None]
        logs -= psi
        logs -= self.constant[:, None]
        return logs

    @cached_property
    def _linear(self) -> tuple[Array, float]:
        return self.target @ self.X, self._constant - float(self.target @ self.shift)

    def batch(self, thetas: Array) -> Array:
        slope, level = self._linear
        values = self.kernel.totals(self.X, self.shift, self.weight, thetas) - thetas @ slope
        return np.where(np.isnan(values), np.inf, values + level)

    def root(self, start: Array | None = None, outcomes: bool = False) -> Array:
        return triangle(self.X, self.weight + outcomes * np.abs(self.target), start)

    def recession(self, minimum: Array | None) -> tuple["GLM", Array]:
        """Only a row whose outcome is at an end of its range lets η run off, and only one way.

        At the minimum, the residuals weight the rows into a sum of zero, which pins every row
        that has a residual.
        """
        (low, high), used = self.kernel.mean_range, self.weight > 0
        mean = self.target / np.where(used, self.weight, 1.0)
        side = ((mean >= high).astype(float) - (mean <= low)) * used
        if minimum is not None and side.any():
            slope = self.kernel.derivatives(self.predictor(minimum))[1]
            side[np.abs(self.weight * slope - self.target) > RESIDUAL] = 0.0
        free = side != 0
        return replace(self, weight=self.weight * ~free), self.X[free] * side[free, None]

    def expectation(self, mean: Array, factor: Array, terms: int) -> tuple[float, Slopes]:
        eta, variance = self.predictor(mean), np.empty(self.terms)
        for rows in tiles(self.terms):
            spread = self.X[rows] @ factor
            variance[rows] = np.einsum("ij,ij->i", spread, spread)
        psi, slope, curvature = expected(self.kernel, eta, variance, self.weight * terms, self.size)
        value = float(self.total(psi, eta))
        return value, lambda: (self.gradient(slope), gram(self.X, self.weight * curvature))

    def rounding(self, theta: Array) -> float:
        eta = self.predictor(theta)
        size = self.weight @ np.abs(self._psi(eta)) + np.abs(self.target) @ np.abs(eta)
        size += abs(self._constant)
        return 1e-8 + 1e-13 * float(size) + self.cancellation(theta, 0 * theta)

    def cancellation(self, theta: Array, spread: Array) -> float:
        """By Cauchy-Schwarz: the loss's slopes in η, times the rounding in η's largest terms."""
        slope = np.abs(self.kernel.derivatives(self.predictor(theta))[1])
        slopes = np.linalg.norm(self.weight * slope + np.abs(self.target))
        terms = np.sqrt(np.einsum("ij,ij->j", self.X, self.X)) @ (np.abs(theta) + spread)
        return float(1e-15 * slopes * (terms + np.linalg.norm(self.shift)))

    @property
    def roughness(self) -> float:  # type: ignore[override]
        longest = math.sqrt(np.einsum("ij,ij->i", self.X, self.X).max(initial=1e-300))
        return self.kernel.psi.self_concordance * longest

    @cached_property
    def reach(self) -> float:  # type: ignore[override]
        return 1e13 / (1e-7 + float((np.abs(self.target) @ np.abs(self.X)).max()))
