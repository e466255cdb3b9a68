"""What the solvers and estimators ask of a total log loss, and its sum over chunks of rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from ewa_pp.core import Array, qr_rows, tiles

CHUNK_BLOCKS = 128  # whole blocks of the QR factorisation, whose signs depend on their number
Slopes = Callable[[], tuple[Array, Array]]  # a gradient (p,) and a Hessian (p, p), when asked


class Likelihood(ABC):
    """A convex loss L(θ) of some rows. θ has p entries, however many columns the rows have.

    Attributes
    ----------
    size : int
        p.
    terms : int
        m, the number of terms in the sum, which may be fewer than the rows.
    roughness : float
        An R with |L'''(u, u, v)| ≤ R ‖v‖ L''(u, u); infinite if none is known.
    reach : float
        The size of θ beyond which `batch` is mostly rounding error.
    can_probe : bool
        Whether it has a `probe`.
    start : array (p,), optional
        A point near the minimum, from which a search should set out.
    error : float
        The part of `rounding` and of `cancellation` that allows for an approximation.
    """

    size: int
    terms: int
    roughness = math.inf
    reach = 1e20
    can_probe = False
    start: Array | None = None
    error = 0.0

    @abstractmethod
    def pointwise(self, thetas: Array) -> Array:
        """Each term's log likelihood at `thetas` (k, p), shape (m, k)."""

    @abstractmethod
    def derivatives(self, theta: Array) -> tuple[float, Array, Array]:
        """L, its gradient (p,) and its Hessian (p, p) at θ (p,)."""

    @abstractmethod
    def rebased(self, basis: Array, origin: Array | None = None) -> "Likelihood":
        """The function u ↦ L(origin + basis u), for `basis` (p, k)."""

    @abstractmethod
    def root(self, start: Array | None = None, outcomes: bool = False) -> Array:
        """Upper triangular R (p, p), where RᵀR − startᵀ start vanishes just where L is constant.

        With `outcomes`, it should have about the Hessian's size at the minimum.
        """

    @abstractmethod
    def recession(self, minimum: Array | None) -> tuple["Likelihood", Array]:
        """The terms that rise whichever way they move, and a matrix A (k, p) for the rest.

        Those never rise along v if A v ≥ 0. A `minimum` (p,), if known, may pin some more.
        """

    @abstractmethod
    def expectation(self, mean: Array, factor: Array, terms: int) -> tuple[float, Slopes]:
        """An upper bound on E L under N(mean, factor factorᵀ), with estimates of E L' and E L''.

        The quadrature's error is shared among `terms` terms.
        """

    @abstractmethod
    def rounding(self, theta: Array) -> float:
        """A generous allowance for floating-point error in L near θ (p,)."""

    @abstractmethod
    def cancellation(self, theta: Array, spread: Array) -> float:
        """The part of that error which comes from large terms that cancel, within θ ± `spread`."""

    def batch(self, thetas: Array) -> Array:
        """L at each of `thetas` (k, p), shape (k,); never NaN."""
        return np.nan_to_num(-self.pointwise(thetas).sum(axis=0), nan=np.inf)

    def value(self, theta: Array) -> float:
        """L at θ (p,)."""
        return float(self.batch(theta[None])[0])

    def derivatives_at(self, thetas: Array) -> tuple[Array, ...]:
        """`derivatives` at a few `thetas` (k, p) at once: (k,), (k, p) and (k, p, p)."""
        return tuple(map(np.array, zip(*map(self.derivatives, thetas), strict=True)))

    def probe(self, thetas: Array, anchor: Array) -> tuple[Array, Array, Array]:
        """At `thetas` (k, p), with no Hessian: L (k,), its gradient (k, p), and shares s (k,).

        The Hessian there is at least s times that at the `anchor` (p,).
        """
        raise NotImplementedError

    def floor(self, minimum: Array, direction: Array, value: float) -> float:
        """A quick lower bound on L − L(`minimum`) where ⟨direction, θ⟩ = `value`; 0 if none."""
        return 0.0

    def curvature(self) -> Callable[[Any], Array]:
        """The Hessian (p, p) at θ = 0, with each term multiplied by a given share (m,)."""
        raise NotImplementedError

    def moves(self, spread: Array) -> Array:
        """The most (m,) by which a unit step along `spread` (p, k) changes its log curvature."""
        raise NotImplementedError

    def coupling(self, theta: Array, span: Array) -> tuple[Array, ...]:
        """At θ (p,): the gradient, the Hessian's diagonal, and spanᵀ Hessian for `span` (p, k)."""
        _, gradient, hessian = self.derivatives(theta)
        return gradient, hessian.diagonal(), span.T @ hessian


def added(parts: Iterable[tuple[Any, ...]]) -> Any:
    """The sums of tuples, entry by entry."""
    return tuple(map(sum, zip(*parts, strict=True)))


@dataclass(eq=False)
class Chunked(Likelihood):
    """The sum of the likelihoods of consecutive chunks, worked through one chunk at a time."""

    chunks: tuple[Likelihood, ...]

    def __post_init__(self) -> None:
        facts = self.each(attrgetter("size", "terms", "can_probe"))
        sizes, terms, probes = zip(*facts, strict=True)
        self.size, self.terms, self.can_probe = sizes[0], sum(terms), all(probes)
        self._lengths = terms

    def each(self, work: Callable[[Likelihood], Any]) -> Iterable[Any]:
        """The results of `work` on each chunk."""
        return map(work, self.chunks)

    @property
    def roughness(self) -> float:  # type: ignore[override]
        return max(self.each(lambda c: c.roughness))

    @property
    def reach(self) -> float:  # type: ignore[override]
        return 1 / sum(self.each(lambda c: 1 / c.reach))

    def pointwise(self, thetas: Array) -> Array:
        return np.concatenate([*self.each(lambda c: c.pointwise(thetas))])

    def batch(self, thetas: Array) -> Array:
        return np.sum([*self.each(lambda c: c.batch(thetas))], axis=0)

    def value(self, theta: Array) -> float:
        return sum(self.each(lambda c: c.value(theta)))

    def derivatives(self, theta: Array) -> tuple[float, Array, Array]:
        return added(self.each(lambda c: c.derivatives(theta)))

    def probe(self, thetas: Array, anchor: Array) -> tuple[Array, Array, Array]:
        values, gradients, shares = zip(*self.each(lambda c: c.probe(thetas, anchor)), strict=True)
        return np.sum(values, axis=0), np.sum(gradients, axis=0), np.min(shares, axis=0)

    def coupling(self, theta: Array, span: Array) -> tuple[Array, ...]:
        return added(self.each(lambda c: c.coupling(theta, span)))

    def rebased(self, basis: Array, origin: Array | None = None) -> "Chunked":
        return Chunked(tuple(self.each(lambda c: c.rebased(basis, origin))))

    def root(self, start: Array | None = None, outcomes: bool = False) -> Array:
        for chunk in self.chunks:
            start = root = chunk.root(start, outcomes)
        return root

    def recession(self, minimum: Array | None) -> tuple[Likelihood, Array]:
        pinned, constraints = zip(*self.each(lambda c: c.recession(minimum)), strict=True)
        return Chunked(pinned), np.concatenate(constraints)

    def expectation(self, mean: Array, factor: Array, terms: int) -> tuple[float, Slopes]:
        parts = [*self.each(lambda c: c.expectation(mean, factor, terms))]
        return sum(value for value, _ in parts), lambda: added(slopes() for _, slopes in parts)

    def rounding(self, theta: Array) -> float:
        return sum(self.each(lambda c: c.rounding(theta)))

    def cancellation(self, theta: Array, spread: Array) -> float:
        return sum(self.each(lambda c: c.cancellation(theta, spread)))


class _Sliced(Chunked):
    """Views of one loss. Rebased, it is one array again, which the system takes back whole."""

    def __init__(self, whole: Any, blocks: list[slice]) -> None:
        self._whole, self._blocks = whole, blocks
        super().__init__(tuple(map(whole.take, blocks)))

    def rebased(self, basis: Array, origin: Array | None = None) -> Chunked:
        return _Sliced(self._whole.rebased(basis, origin), self._blocks)


def in_chunks(whole: Likelihood, d: int) -> Likelihood:
    """A long loss of d columns, which can `take` some of its terms, cut to bound the work space."""
    blocks = list(tiles(whole.terms, CHUNK_BLOCKS * qr_rows(d)))
    return _Sliced(whole, blocks) if len(blocks) > 1 else whole
