"""The total log loss L_n(θ) of a run of rows, in as few rows as give the same function."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ewa_pp.core.linalg import Array, gram, tiles
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.graphs import Kernel, kernel_of

_POOL_FROM = 64
_POOL_SHARE = 0.6  # unequal weights cost the Bernoulli kernel its shortcut, so pooling must pay


@dataclass(frozen=True, eq=False)
class GLM:
    """L(θ) = Σ_t [weight_t ψ(η_t) − target_t η_t] + constant, with η = Xθ + shift.

    X is (m, d), and the other arrays are (m,). Rows may have been merged, so m can be below n.
    """

    kernel: Kernel
    X: Array
    shift: Array
    weight: Array
    target: Array
    constant: float

    @classmethod
    def of(cls, family: Family, rows: Rows) -> "GLM":
        """The loss of `rows`: d + 1 rows for the Gaussian family, else with repeats pooled."""
        kernel = kernel_of(family.psi)
        if family.least_squares:
            R = rows.least_squares()
            terms = family.terms(R[:, -1], np.ones(len(R)))
            # With unknown variance the loss is RSS/2, and a constant would swamp a small one.
            level = 0.0 if family.free_scale else rows.n * float(terms.constant[0])
            return cls(kernel, R[:, :-1], *terms[:3], level)
        shift, weight, target, constant = family.terms(rows.y, rows.trials)
        loss = cls(kernel, rows.X, shift + rows.offset, weight, target, float(constant.sum()))
        return loss.pooled()

    @property
    def d(self) -> int:
        return self.X.shape[1]

    def pooled(self) -> "GLM":
        """The same function, with identical rows merged if enough of them repeat."""
        m = len(self.X)
        if m < _POOL_FROM:
            return self
        mix = np.sqrt(np.arange(self.d) + np.pi)
        # A few thousand rows that repeat enough all but surely show it among their last 256.
        if m < 8192 and len(np.unique(self.X[-256:] @ mix + self.shift[-256:])) == min(m, 256):
            return self
        key = np.einsum("ij,j->i", self.X, mix) + self.shift
        distinct = np.unique(key)
        if len(distinct) > _POOL_SHARE * m:
            return self
        group = np.searchsorted(distinct, key)
        member = np.empty(len(distinct), dtype=np.intp)
        member[group] = np.arange(m)
        X, shift = self.X[member], self.shift[member]
        # Equal keys only suggest equal rows.
        for rows in tiles(m):
            own = group[rows]
            if (self.X[rows] != X.take(own, axis=0)).any() or (
                self.shift[rows] != shift[own]
            ).any():
                return self
        weight, target = (
            np.bincount(group, part).astype(float) for part in (self.weight, self.target)
        )
        return GLM(self.kernel, X, shift, weight, target, self.constant)

    def rebased(self, basis: Array) -> "GLM":
        """The function u ↦ L(basis u), for `basis` (d, k)."""
        return replace(self, X=self.X @ basis)

    def predictor(self, theta: Array) -> Array:
        """η at θ (d,), shape (m,)."""
        return self.X @ theta + self.shift

    def value(self, theta: Array) -> float:
        """L at θ (d,)."""
        eta = self.predictor(theta)
        return float(self.weight @ self.kernel.values(eta) - self.target @ eta) + self.constant

    def derivatives(self, theta: Array) -> tuple[float, Array, Array]:
        """L, its gradient (d,) and its Hessian (d, d) at θ (d,)."""
        eta = self.predictor(theta)
        psi, slope, curvature = self.kernel.derivatives(eta)
        value = float(self.weight @ psi - self.target @ eta) + self.constant
        gradient = (self.weight * slope - self.target) @ self.X
        return value, gradient, gram(self.X, self.weight * curvature)

    @cached_property
    def _columns(self) -> Array:
        return np.ascontiguousarray(self.X.T)

    def derivatives_at(self, thetas: Array) -> tuple[Array, Array, Array]:
        """`derivatives` at a few `thetas` (k, d) at once: (k,), (k, d) and (k, d, d)."""
        columns = self._columns
        eta = thetas @ columns + self.shift
        psi, slope, curvature = self.kernel.derivatives(eta)
        values = psi @ self.weight - eta @ self.target + self.constant
        hessians = np.array([(columns * row) @ self.X for row in curvature * self.weight])
        return values, (slope * self.weight - self.target) @ self.X, hessians

    @cached_property
    def _linear(self) -> tuple[Array, float]:
        return self.target @ self.X, self.constant - float(self.target @ self.shift)

    def batch(self, thetas: Array) -> Array:
        """L at each of `thetas` (k, d), shape (k,); infinite where ψ overflows."""
        slope, level = self._linear
        values = self.kernel.totals(self.X, self.shift, self.weight, thetas) - thetas @ slope
        return np.where(np.isnan(values), np.inf, values + level)

    def rounding(self, theta: Array) -> float:
        """A generous allowance for floating-point error in L near θ (d,)."""
        eta = self.predictor(theta)
        size = self.weight @ np.abs(self.kernel.values(eta)) + np.abs(self.target) @ np.abs(eta)
        return 1e-8 + 1e-13 * (float(size) + abs(self.constant))
