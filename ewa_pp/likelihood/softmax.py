"""The loss of the multinomial logit, logsumexp(η) − η_y, with η = 0 for the first class."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, softmax

from ewa_pp.core import Array, gram, qr_triangle, run_tasks, tiles, triangle
from ewa_pp.graphs import kernel_of
from ewa_pp.graphs.log_partition import SOFTPLUS
from ewa_pp.graphs.softmax import log_total, shares
from ewa_pp.likelihood.base import Likelihood, Slopes
from ewa_pp.likelihood.glm import GLM, RESIDUAL

_RIDGE = 1e-7  # of each column's length: it lets collinear columns be whitened too
_TILE, _STEPS = 65536, 4


@dataclass(eq=False)
class Softmax(Likelihood):
    """Class k + 1 has η = X (origin_k + basis_k θ) + shift.

    X (m, d) is kept well conditioned, and `basis` (K − 1, d, p) carries the users' units. `origin`
    is (K − 1, d), `shift` is (m,), and `counts` (K, m) has each term's outcomes.
    """

    X: Array
    shift: Array
    counts: Array
    basis: Array
    origin: Array

    def __post_init__(self) -> None:
        self.terms, self.size = len(self.X), self.basis.shape[-1]
        self.weight = self.counts.sum(axis=0)

    @classmethod
    def of(cls, X: Array, shift: Array, counts: Array) -> "Softmax":
        """For X (m, d) in the users' units."""
        lengths, blocks = np.linalg.norm(X, axis=0), len(counts) - 1
        R = triangle(X, start=np.diag(np.where(lengths > 0, _RIDGE * lengths, 1.0)))
        whitened = solve_triangular(R, X.T, trans="T").T
        basis = np.kron(np.eye(blocks), R).astype(float).reshape(blocks, len(R), -1)
        return cls(np.ascontiguousarray(whitened), shift, counts, basis, np.zeros(basis.shape[:2]))

    def take(self, block: slice) -> "Softmax":
        """Some of the terms, without a copy."""
        return replace(self, X=self.X[block], shift=self.shift[block], counts=self.counts[:, block])

    def rebased(self, basis: Array, origin: Array | None = None) -> "Softmax":
        moved = self.origin if origin is None else self.origin + self.basis @ origin
        return replace(self, basis=self.basis @ basis, origin=moved)

    def predictor(self, theta: Array) -> Array:
        """η at θ (p,), shape (K − 1, m)."""
        return (self.origin + self.basis @ theta) @ self.X.T + self.shift

    def _total(self, logs: Array, eta: Array) -> float:
        return float((self.weight * logs - (self.counts[1:] * eta).sum(axis=0)).sum())

    def value(self, theta: Array) -> float:
        return self._total(log_total(eta := self.predictor(theta)), eta)

    def _gradient(self, chances: Array) -> Array:
        residuals = (chances[1:] * self.weight - self.counts[1:]) @ self.X
        return residuals.ravel() @ self._joined

    @property
    def _joined(self) -> Array:
        return self.basis.reshape(self.origin.size, self.size)

    def _hessian(self, chances: Array, weight: Array) -> Array:
        """As a sum over pairs of classes, in which nothing cancels."""
        K, d = len(chances), self.X.shape[1]
        blocks = np.zeros((K, d, K, d))
        for j, k in itertools.combinations(range(K), 2):
            pair = gram(self.X, weight * chances[j] * chances[k])
            blocks[j, :, k] = blocks[k, :, j] = -pair
            blocks[j, :, j] += pair
            blocks[k, :, k] += pair
        return self._joined.T @ blocks[1:, :, 1:].reshape((self.origin.size,) * 2) @ self._joined

    def derivatives(self, theta: Array) -> tuple[float, Array, Array]:
        logs, chances = shares(eta := self.predictor(theta))
        return self._total(logs, eta), self._gradient(chances), self._hessian(chances, self.weight)

    def curvature(self) -> Callable[[Array | float], Array]:
        chances = shares(self.predictor(np.zeros(self.size)))[1]
        return lambda share: self._hessian(chances, self.weight * share)

    def _covariances(self, factor: Array) -> Array:
        """Of each term's η, (m, K, K), where θ has the covariance factor factorᵀ."""
        found, spread = np.zeros((self.terms, *[len(self.counts)] * 2)), self.basis @ factor
        for rows in tiles(self.terms, max(1, 4 * _TILE // max(spread[:, 0].size, 1))):
            moved = (self.X[rows] @ spread).swapaxes(0, 1)
            found[rows, 1:, 1:] = moved @ moved.swapaxes(1, 2)
        return found

    def moves(self, spread: Array) -> Array:
        """The most (m,) by which a unit step along `spread` (p, k) changes a log odds.

        The third derivative of logsumexp along a step is at most that times the second.
        """
        V = self._covariances(spread)
        own = np.diagonal(V, axis1=1, axis2=2)
        return np.sqrt((own[:, None] + own[:, :, None] - 2 * V).max(axis=(1, 2)))

    def _etas(self, rows: slice, coefficients: Array) -> Array:
        return self.X[rows] @ coefficients + self.shift[rows, None]

    def pointwise(self, thetas: Array) -> Array:
        eta = self._etas(slice(None), self.origin[..., None] + self.basis @ thetas.T)
        return np.einsum("km,kmj->mj", self.counts[1:], eta) - self.weight[:, None] * log_total(eta)

    @cached_property
    def _linear(self) -> tuple[Array, float]:
        return self.counts[1:] @ self.X, float(self.counts[1:].sum(axis=0) @ self.shift)

    def batch(self, thetas: Array) -> Array:
        slope, level = self._linear

        def work(block: slice) -> Array:
            coefficients = self.origin[..., None] + self.basis @ thetas[block].T
            total = -level - np.einsum("kd,kdj->j", slope, coefficients)
            for rows in tiles(self.terms, 256 // len(slope)):
                total += self.weight[rows] @ log_total(self._etas(rows, coefficients))
            return total

        small, blocks = self.terms * len(thetas) < 1_000_000, list(tiles(len(thetas), 256))
        values = np.concatenate([np.empty(0), *run_tasks(work, blocks, serial=small)])
        return np.where(np.isnan(values), np.inf, values)

    def root(self, start: Array | None = None, outcomes: bool = False) -> Array:
        rows = (triangle(self.X, self.weight) @ self.basis).reshape(self.origin.size, self.size)
        return triangle(rows, start=start)

    def recession(self, minimum: Array | None) -> tuple[Likelihood, Array]:
        """A term never rises while the classes that it saw stay ahead of all others, together.

        At the minimum, the gradient is a sum of such leads, which pins each that has a weight.
        """
        free = self.counts == 0
        if minimum is not None:
            free &= shares(self.predictor(minimum))[1] * self.weight <= RESIDUAL
        if not (free := free & (self.weight > 0)).any():
            return self, np.empty((0, self.size))
        basis = np.concatenate([np.zeros_like(self.basis[:1]), self.basis])
        seen = np.where(self.weight > 0, self.counts.argmax(axis=0), -1)
        pinned, constraints = np.zeros((self.size, self.size)), []
        for j, k in itertools.permutations(range(len(basis)), 2):
            lead, own = basis[j] - basis[k], seen == j
            held = triangle(self.X[own & ~free[k]], self.weight[own & ~free[k]])
            pinned = qr_triangle(np.vstack([pinned, held @ lead]))
            constraints.append(self.X[own & free[k]] @ lead)
        zeros = np.zeros(self.size)
        rising = GLM(kernel_of(SOFTPLUS), pinned, zeros, zeros + 1, zeros, zeros)
        return rising, np.vstack(constraints)

    def expectation(self, mean: Array, factor: Array, terms: int) -> tuple[float, Slopes]:
        """By Jensen, E logsumexp(η) ≤ logsumexp_k(E η_k + ½ Var(η_k − ⟨a, η⟩)) for any a."""
        eta, V = self.predictor(mean), self._covariances(factor)
        means, own = np.column_stack([0 * self.shift, eta.T]), np.diagonal(V, axis1=1, axis2=2)
        spread = own.sum(axis=1, keepdims=True)
        a = softmax(means / np.sqrt(1 + spread / 2), axis=1)
        for _ in range(_STEPS):  # each lowers the bound
            pulled = np.einsum("mjk,mk->mj", V, a)
            logits = means + 0.5 * (own - 2 * pulled + (pulled * a).sum(axis=1, keepdims=True))
            chances = softmax(logits, axis=1)
            a = a + (chances - a) / (1 + spread / 2)
        value = self._total(logsumexp(logits, axis=1) + 1e-15 * spread[:, 0], eta)
        return value, lambda: (self._gradient(chances.T), self._hessian(chances.T, self.weight))

    def rounding(self, theta: Array) -> float:
        size = self.weight @ (1 + 2 * np.abs(self.predictor(theta)).max(axis=0))
        return 1e-8 + 1e-13 * float(size) + self.cancellation(theta, 0 * theta)

    def cancellation(self, theta: Array, spread: Array) -> float:
        inner = np.abs(self.origin) + np.abs(self.basis) @ (np.abs(theta) + spread)
        terms = inner.sum(axis=0) @ np.linalg.norm(self.X, axis=0) + np.linalg.norm(self.shift)
        return float(2e-15 * np.linalg.norm(self.weight) * terms)

    @cached_property
    def reach(self) -> float:  # type: ignore[override]
        pull = np.einsum("d,kdp->p", self.weight @ np.abs(self.X), np.abs(self.basis))
        return 1e13 / (1e-7 + float(pull.max()))
