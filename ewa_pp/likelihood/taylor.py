"""A loss near a point, as a polynomial of degree four whose coefficients are sums over the rows.

With Δ_t the change in η_t and w_t the row's curvature, Taylor's remainder is at most
Σ w_t |Δ_t|⁵ (5 + e^|Δ_t|) / 720, because ψ'' bounds the third and fifth derivatives.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ewa_pp.core import Array, tiles
from ewa_pp.likelihood.glm import GLM

MOST_COLUMNS = 24  # the work for each row grows as d⁴
_CELLS = 2**15  # rows × pairs of columns that are worked on at once


@cache
def _pairing(r: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two columns (P,) of each pair, and the pair (r, r) of each two columns."""
    first, second = np.triu_indices(r)
    place = np.empty((r, r), dtype=np.intp)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, place


def products(columns: Array) -> Array:
    """From `columns` (r, m), the product (P, m) of each pair of them."""
    r, start = len(columns), 0
    found = np.empty((r * (r + 1) // 2, columns.shape[1]))
    for j in range(r):
        np.multiply(columns[j], columns[j:], out=found[start : (start := start + r - j)])
    return found


def _tile(loss: GLM, reach: float) -> "Taylor":
    Z, weight, higher = np.ascontiguousarray(loss.X.T), loss.weight, loss.kernel.psi.higher
    assert higher is not None
    psi, slope, curvature = loss.kernel.derivatives(loss.shift)
    (third, fourth), pairs = higher(slope, curvature), products(Z)
    lengths, curvature = np.sqrt(np.einsum("ij,ij->j", Z, Z)), weight * curvature
    growth = (5 + np.exp(np.minimum(lengths * reach, 300.0))) / 6
    bounding = pairs * np.sqrt(curvature * lengths * growth)
    sums = (
        loss.total(psi, loss.shift),
        Z @ (weight * slope - loss.target),
        pairs @ curvature,
        (Z * (weight * third)) @ pairs.T,
        (pairs * (weight * fourth)) @ pairs.T,
    )
    return Taylor(sums, bounding @ bounding.T, float(lengths.max(initial=0.0)), reach)


@dataclass(frozen=True, eq=False)
class Taylor:
    """Of a loss at v = 0, for v (r,). Symmetric pairs of axes are packed into P = r (r + 1)/2.

    Attributes
    ----------
    sums : tuple
        The value, and derivatives of shapes (r,), (P,), (r, P) and (P, P).
    bounding : array (P, P)
        A quartic form. Times ‖v‖/120, it bounds the remainder while ‖v‖ ≤ `reach`.
    longest : float
        The most that a unit step moves any η.
    """

    sums: tuple[Array, ...]
    bounding: Array
    longest: float
    reach: float

    @classmethod
    def of(cls, loss: GLM, reach: float) -> "Taylor":
        """For a `loss` whose ψ has `higher` derivatives."""
        size = max(_CELLS // len(_pairing(loss.size)[0]), 256)
        first, *others = [*tiles(loss.terms, size)] or [slice(0)]
        return sum((_tile(loss.take(k), reach) for k in others), _tile(loss.take(first), reach))

    def __add__(self, other: "Taylor") -> "Taylor":
        sums = tuple(a + b for a, b in zip(self.sums, other.sums, strict=True))
        longest = max(self.longest, other.longest)
        return Taylor(sums, self.bounding + other.bounding, longest, self.reach)

    def __sub__(self, part: "Taylor") -> "Taylor":
        """Without a `part` of its rows. The bound on the remainder of all serves for the rest."""
        sums = tuple(a - b for a, b in zip(self.sums, part.sums, strict=True))
        return Taylor(sums, self.bounding, self.longest, self.reach)

    @property
    def _layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _pairing(len(self.sums[1]))

    def _pairs(self, v: Array) -> Array:
        i, j, _ = self._layout
        return v[..., i] * v[..., j] * (1 + (i != j))

    def values(self, v: Array) -> Array:
        """At points v (k, r), shape (k,)."""
        (value, first, second, third, fourth), pairs = self.sums, self._pairs(v)
        rest = second / 2 + v @ (third / 6) + pairs @ (fourth / 24)
        return value + v @ first + np.einsum("ij,ij->i", pairs, rest)

    def remainders(self, v: Array) -> Array:
        """Bounds (k,) on the errors of those values."""
        pairs, length = self._pairs(v), np.sqrt(np.einsum("ij,ij->i", v, v))
        with np.errstate(over="ignore", invalid="ignore"):
            beyond = np.exp(self.longest * np.maximum(length - self.reach, 0.0))
            return beyond * length * np.einsum("ij,ij->i", pairs @ self.bounding, pairs) / 120

    @cached_property
    def worst(self) -> float:
        """A c such that the remainder is at most c ‖v‖⁵ within the `reach`.

        On the unit sphere ‖v‖⁴ is 1, so a multiple of it may be taken out of the form and added
        to its largest eigenvalue. That removes what only a sum of many directions could attain.
        """
        i, j, _ = self._layout
        scale, trace = np.sqrt(1.0 + (i != j)), 1.0 * (i == j)
        form, r = self.bounding * np.outer(scale, scale), trace.sum()
        share = trace @ form @ trace / (r * (r + 2))
        return float(np.linalg.eigvalsh(form - share * np.outer(trace, trace))[-1] + share) / 120

    def derivatives(self, v: Array, covariance: Array | None = None) -> tuple[Array, Array, Array]:
        """The values (k,), gradients (k, r) and Hessians (k, r, r) at points v (k, r).

        With a `covariance` (r, r), their means under Gaussian laws about those points.
        """
        (value, first, second, third, fourth), (i, j, place) = self.sums, self._layout
        if covariance is not None:
            spread = covariance[i, j] * (1 + (i != j))
            value = value + spread @ (second / 2 + fourth @ spread / 8)
            first, second = first + third @ spread / 2, second + fourth @ spread / 2
        cubic, quartic = v @ third, (pairs := self._pairs(v)) @ fourth
        values = value + v @ first + (pairs * (second / 2 + cubic / 6 + quartic / 24)).sum(axis=1)
        slopes = first + np.einsum("kij,kj->ki", (second + cubic / 2 + quartic / 6)[:, place], v)
        return values, slopes, (second + cubic + quartic / 2)[:, place]

    def rise(self, v: Array, length: float) -> float:
        """The least by which the loss is above its tangent at v (r,), at any step of this `length`.

        That is in the norm of the Hessian at v. The loss is convex, so a shorter step's rise may be
        scaled up.
        """
        *_, third, fourth = self.sums
        (i, j, _), own = self._layout, float(np.linalg.norm(v))
        scale, hessian = np.sqrt(1.0 + (i != j)), self.derivatives(v[None])[2][0]
        quartic = np.abs(np.linalg.eigvalsh(fourth * np.outer(scale, scale))).max()
        cubic = np.linalg.norm(third * scale, 2) + quartic * own
        lengths = length * np.geomspace(1e-3, 1, 100)
        steps = lengths / math.sqrt(np.linalg.eigvalsh(hessian)[0])
        beyond = np.exp((self.longest * (own + steps - self.reach)).clip(0, 300))
        lost = cubic * steps**3 / 6 + quartic * steps**4 / 24
        lost += self.worst * (beyond * (own + steps) ** 5 + own**5)
        return float(((lengths**2 / 2 - lost) * length / lengths).max(initial=0.0))

    def least_hessian(self, v: Array) -> Array:
        """A matrix (r, r) that the Hessian of the loss itself is at least, at v (r,)."""
        move = self.longest * float(np.linalg.norm(v))
        return self.derivatives(v[None])[2][0] / (1 + math.exp(2 * move) * move**3 / 6)
