"""A loss whose chunks are held by Dask's workers. Only sums over their rows come back."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import dask
import dask.array as da
import numpy as np

from ewa_pp.core import Array, qr_rows, qr_triangle
from ewa_pp.likelihood.base import Chunked, Likelihood, Slopes, added


def mapped(work: Callable[[Any], Any], parts: tuple[Any, ...]) -> list[Any]:
    """A task for each of some delayed `parts`."""
    return [*map(dask.delayed(work), parts)]


@dataclass(eq=False)
class Partitioned(Chunked):
    """Its `chunks` are delayed likelihoods that have been persisted."""

    def each(self, work: Callable[[Likelihood], Any]) -> tuple[Any, ...]:
        return dask.compute(*mapped(work, self.chunks))

    def rebased(self, basis: Array, origin: Array | None = None) -> "Partitioned":
        return Partitioned(dask.persist(*mapped(lambda c: c.rebased(basis, origin), self.chunks)))

    def root(self, start: Array | None = None, outcomes: bool = False) -> Array:
        """With the signs that it would have in memory, on which the draws depend."""
        start = np.zeros((self.size,) * 2) if start is None else start
        R = qr_triangle(np.vstack([start, *self.each(lambda c: c.root(None, outcomes))]))
        return R if -(-self.terms // qr_rows(self.size)) % 2 else -R  # each fold turns them

    def recession(self, minimum: Array | None) -> tuple[Likelihood, Array]:
        both = dask.persist(*mapped(lambda c: c.recession(minimum), self.chunks))
        constraints = np.concatenate(dask.compute(*mapped(itemgetter(1), both)))
        return Partitioned(dask.persist(*mapped(itemgetter(0), both))), constraints

    def expectation(self, mean: Array, factor: Array, terms: int) -> tuple[float, Slopes]:
        def whole(chunk: Likelihood) -> tuple[Any, ...]:
            value, slopes = chunk.expectation(mean, factor, terms)
            return value, *slopes()

        value, gradient, hessian = added(self.each(whole))
        return value, lambda: (gradient.copy(), hessian.copy())

    def moves(self, spread: Array) -> Any:
        """A Dask array, which stays with the chunks."""
        parts = zip(mapped(lambda c: c.moves(spread), self.chunks), self._lengths, strict=True)
        return da.concatenate([da.from_delayed(part, (m,), float) for part, m in parts])

    def curvature(self) -> Callable[[Any], Any]:
        task = dask.delayed(lambda chunk, share: chunk.curvature()(share))
        return lambda share: sum(dask.compute(*map(task, self.chunks, share.to_delayed())))
