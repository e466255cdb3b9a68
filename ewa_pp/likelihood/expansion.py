"""The loss of very many rows, near its peak, as a polynomial of degree four.

One pass over the rows then serves every draw. With Δ_t the change in η_t, Taylor's remainder is at
most Σ weight_t ψ''(η_t) e^|Δ_t| |Δ_t|⁵ / 120, because ψ'' bounds the third and fifth derivatives.
A draw for which that might exceed `TOLERANCE` is summed over the rows after all.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ewa_pp.core import Array, MultivariateNormal, tiles
from ewa_pp.likelihood.base import Chunked, Likelihood, added
from ewa_pp.likelihood.glm import GLM

TOLERANCE = 1e-5  # nats
LEAST_TERMS, _MOST_COLUMNS = 200_000, 16  # the remainder falls as m^−1.5, and the work grows as d⁴

Sums = tuple[float, tuple[Any, ...]]  # the longest standardised row, and the sums over the rows


def _merged(parts: list[Sums]) -> Sums:
    return max(longest for longest, _ in parts), added(sums for _, sums in parts)


def _tile(loss: GLM, law: MultivariateNormal, higher: Any) -> Sums:
    Z, eta, weight = law.factor.T @ loss.X.T, loss.predictor(law.mean), loss.weight
    psi, slope, curvature = loss.kernel.derivatives(eta)
    third, fourth = higher(slope, curvature)
    pairs = np.concatenate([Z[j] * Z[j:] for j in range(len(Z))])
    lengths, curvature = np.sqrt(np.einsum("ij,ij->j", Z, Z)), weight * curvature
    return float(lengths.max()), (
        loss.total(psi, eta),
        Z @ (weight * slope - loss.target),
        pairs @ curvature,
        pairs @ (Z * (weight * third)).T,
        (pairs * (weight * fourth)) @ pairs.T,
        pairs @ (curvature * lengths**3),
    )


def _sums(loss: Likelihood, law: MultivariateNormal) -> Sums | None:
    if isinstance(loss, Chunked):
        parts = [*loss.each(partial(_sums, law=law))]
        return None if any(part is None for part in parts) else _merged(parts)
    if not isinstance(loss, GLM) or not (higher := loss.kernel.psi.higher):
        return None
    return _merged([_tile(loss.take(rows), law, higher) for rows in tiles(loss.terms, 1024)])


@dataclass(frozen=True, eq=False)
class Expansion:
    """Of a `loss` about the mean of a `law`, in whose standard coordinates the `sums` are."""

    loss: Likelihood
    law: MultivariateNormal
    sums: Sums

    @classmethod
    def of(cls, loss: Likelihood, law: MultivariateNormal) -> "Expansion | None":
        """None where it would not pay, or the family's higher derivatives are not known."""
        pays = loss.terms >= LEAST_TERMS and loss.size <= _MOST_COLUMNS
        return cls(loss, law, sums) if pays and (sums := _sums(loss, law)) else None

    def polynomial(self, thetas: Array) -> tuple[Array, Array]:
        """Its values (k,) at `thetas` (k, d), and bounds (k,) on their errors."""
        longest, (value, first, second, third, fourth, fifth) = self.sums
        v, (i, j) = self.law.standardise(thetas), np.triu_indices(self.loss.size)
        pairs, length = v[:, i] * v[:, j] * (1 + (i != j)), np.linalg.norm(v, axis=1)
        rest = second / 2 + v @ third.T / 6 + pairs @ fourth / 24
        with np.errstate(over="ignore", invalid="ignore"):
            error = np.exp(longest * length) * length**3 * (pairs @ fifth) / 120
        return value + v @ first + np.einsum("ij,ij->i", pairs, rest), error

    def batch(self, thetas: Array) -> Array:
        """The loss (k,) at `thetas` (k, d), to within `TOLERANCE`."""
        values, error = self.polynomial(thetas)
        if (far := ~(error <= TOLERANCE)).any():
            values[far] = self.loss.batch(thetas[far])
        return values
