"""A PyMC model's log likelihood, compiled once with its rows as inputs.

A parameter is the latent variables on their own scale, joined into one vector. The rows are a
tuple of float arrays, one for each `pm.Data`, whose first axes agree.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors

from ewa_pp.core import Array, compat, serial_blas, tiles
from ewa_pp.graphs.compile import Compiled, compile_graph, interpret_graph
from ewa_pp.pymc_models.rewrites import batched, detached, guarded, in_float64, simplified
from ewa_pp.pymc_models.rowwise import lengths_of

Table = tuple[Array, ...]
TILE_ROWS, _TILE = 1024, 65536  # the second counts rows × points
_GUARDED_ROWS = 10_000  # `guarded` then allows log-gamma terms up to 1e8


def _indices(graphs: Sequence[Any], rows: Sequence[Any]) -> list[Any]:
    """The whole numbers by which some graphs pick entries, and which depend on the `rows`."""
    nodes = (variable.owner for variable in ancestors(graphs) if variable.owner)
    picks = (node for node in nodes if type(node.op).__name__.startswith("AdvancedSubtensor"))
    found = (i for node in picks for i in node.inputs[1:] if "int" in getattr(i, "dtype", ""))
    return [index for index in found if not set(rows).isdisjoint(ancestors([index]))]


class RowLikelihood:
    """Each row's log likelihood, their sum, and its gradient, for many parameters at once.

    Attributes
    ----------
    read : list of str
        The latent variables on which the likelihood depends.
    """

    @compat.building()
    def __init__(self, model: Any, rows: Sequence[Any], shapes: dict[str, tuple[int, ...]]) -> None:
        self._shapes = list(shapes.values())
        self._parts = [pt.tensor(dtype="float64", shape=rv.type.shape) for rv in model.free_RVs]
        self._rows = [pt.tensor(dtype="float64", shape=(None,) * data.ndim) for data in rows]
        pairs = zip([*model.free_RVs, *rows], [*self._parts, *self._rows], strict=True)
        swap = {old: new.astype(old.dtype) for old, new in pairs}
        swap |= {k: self._rows[0].shape[0].astype(k.dtype) for k in lengths_of(model, rows)}
        observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        values = dict(zip(model.observed_RVs, clone_replace(observed, swap), strict=True))
        logs = []
        for rv, value in values.items():
            others = {other: seen for other, seen in values.items() if other is not rv}
            own = clone_replace(rv, swap | others, rebuild_strict=False)
            logs.append(compat.pymc().logp(own, value))
        self._logs = in_float64(detached(logs))
        self._ranks = [rv.ndim - rv.owner.op.ndim_supp for rv in values]
        self._values = list(values.values())
        used = set(ancestors(self._logs))
        self.read = [name for name, part in zip(shapes, self._parts, strict=True) if part in used]

    def _compiled(self, graphs: Sequence[Any]) -> Compiled:
        def build(points: Any, *rows: Any) -> list[Any]:
            own = clone_replace(graphs, dict(zip(self._rows, rows, strict=True)))
            return batched(own, self._parts, self._shapes, points)

        return compile_graph(build, 2, *(data.ndim for data in self._rows))

    @cached_property
    def _terms(self) -> Compiled:
        with compat.building():
            by_row = sum(log.sum(axis=tuple(range(1, log.ndim))) for log in self._logs)
            # A density that broadcasts over its outcome would count that outcome several times.
            extra = sum(
                log.size - value.shape[:rank].prod()
                for log, value, rank in zip(self._logs, self._values, self._ranks, strict=True)
            )
            return self._compiled([guarded(by_row, _GUARDED_ROWS), extra])

    @cached_property
    def _slopes(self) -> Compiled:
        """For one point: PyTensor 2 gets the shapes of some batched gradients wrong."""

        def build(point: Any, *rows: Any) -> list[Any]:
            edges = np.cumsum([0, *map(math.prod, self._shapes)]).tolist()
            spans = zip(edges, edges[1:], self._shapes, strict=False)
            parts = [point[a:b].reshape(shape) for a, b, shape in spans]
            swap = dict(zip([*self._parts, *self._rows], [*parts, *rows], strict=True))
            total = clone_replace(sum(log.sum() for log in self._logs), swap, rebuild_strict=False)
            return [pt.grad(simplified([total])[0], point, disconnected_inputs="ignore")]

        return compile_graph(build, 1, *(data.ndim for data in self._rows))

    @cached_property
    def _plain(self) -> Compiled:
        def build(*inputs: Any) -> list[Any]:
            swap = dict(zip([*self._parts, *self._rows], inputs, strict=True))
            graphs = [*self._logs, *_indices(self._logs, self._rows)]
            return clone_replace(graphs, swap, rebuild_strict=False)

        return interpret_graph(build, *(each.ndim for each in (*self._parts, *self._rows)))

    def check_indices(self, parts: Sequence[Array], rows: Table) -> None:
        """Raise IndexError if a row's index is out of range. Compiled code would read on."""
        with np.errstate(all="ignore"):
            indices = self._plain(*parts, *rows)[len(self._logs) :]
        if any((index < 0).any() for index in indices):
            raise IndexError("an index is negative, as pandas codes a missing category")

    def terms(self, points: Array, rows: Table) -> Array:
        """The log likelihoods (k, m) of a few rows at points (k, p); NaN where they are undefined.

        Raises ValueError unless there is just one density for each outcome.
        """
        logs, extra = self._terms(points, *rows)
        if np.any(extra) or logs.shape != (len(points), len(rows[0])):
            raise ValueError("its densities do not match its outcomes one to one")
        return logs

    @staticmethod
    def _tasks(points: Array, rows: Table) -> Iterator[tuple[slice, Array, Table]]:
        size = _TILE // max(1, min(math.prod(rows[-1].shape), TILE_ROWS))
        with serial_blas():
            for block in tiles(len(points), size):
                own = np.array(points[block], order="C")
                for tile in tiles(len(rows[0]), TILE_ROWS):
                    yield block, own, tuple(data[tile] for data in rows)

    def loss(self, points: Array, rows: Table) -> Array:
        """The total log loss (k,) at points (k, p). Where it is undefined, it is +inf."""
        total = np.zeros(len(points))
        with np.errstate(all="ignore"):
            for block, own, tile in self._tasks(points, rows):
                total[block] -= self.terms(own, tile).sum(axis=1)
        return np.where(total > -np.inf, total, np.inf)

    def slopes(self, points: Array, rows: Table) -> Array:
        """The gradient (k, p) of `loss`."""
        total = np.zeros(points.shape)
        with np.errstate(all="ignore"):
            for block, own, tile in self._tasks(points, rows):
                total[block] -= [self._slopes(point, *tile)[0] for point in own]
        return total
