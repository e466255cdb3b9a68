"""The compiled graphs of one function ψ. Data are inputs, so each graph compiles once."""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ewa_pp.core import Array, compat, run_tasks, tiles
from ewa_pp.graphs.compile import Compiled, compile_graph
from ewa_pp.graphs.log_partition import LogPartition

_TILE_ROWS = 256  # the most that `LogPartition.total` takes
_TILE_PARTICLES = 256
_TASK_ROWS = 2048


def _plain(values: Array) -> Array:
    """One memory layout for every call: Numba compiles anew for each that it meets."""
    if values.flags.c_contiguous and values.flags.writeable:
        return values
    return np.array(values, order="C")


class Kernel:
    """ψ, its derivatives, and its sums over rows for many particles at once."""

    def __init__(self, psi: LogPartition) -> None:
        self.psi = psi

    def __reduce__(self) -> tuple[Any, ...]:
        return kernel_of, (self.psi,)  # another process compiles its own

    @cached_property
    def _values(self) -> Compiled:
        return compile_graph(lambda eta: [self.psi.value(eta)], 1)

    @cached_property
    def _derivatives(self) -> Compiled:
        def graph(eta: Any) -> list[Any]:
            value, grad = self.psi.value(eta), compat.tensor().grad
            if self.psi.slopes:
                return [value, *self.psi.slopes(eta)]
            slope = grad(value.sum(), eta)
            return [value, slope, grad(slope.sum(), eta, disconnected_inputs="ignore")]

        return compile_graph(graph, 1)

    def _tile(self, total: Any) -> Compiled:
        def graph(X: Any, shift: Any, weight: Any, thetas: Any) -> list[Any]:
            eta = X @ thetas + shift[:, None]
            return [total(eta) if total else weight @ self.psi.value(eta)]

        return compile_graph(graph, 2, 1, 1, 2)

    @cached_property
    def _weighted_tile(self) -> Compiled:
        return self._tile(None)

    @cached_property
    def _unit_tile(self) -> Compiled:
        return self._tile(self.psi.total)

    def values(self, eta: Array) -> Array:
        """ψ(η), for η of any shape."""
        return self._values(_plain(eta.reshape(-1)))[0].reshape(eta.shape)

    def derivatives(self, eta: Array) -> tuple[Array, Array, Array]:
        """ψ(η), ψ'(η) and ψ''(η), for η of any shape. The three may share memory."""
        value, slope, curvature = self._derivatives(_plain(eta.reshape(-1)))
        return value.reshape(eta.shape), slope.reshape(eta.shape), curvature.reshape(eta.shape)

    def totals(self, X: Array, shift: Array, weight: Array, thetas: Array) -> Array:
        """Σ_t weight_t ψ(⟨θ, x_t⟩ + shift_t) for each θ, (k,).

        X is (n, d), `shift` and `weight` are (n,), and `thetas` is (k, d). The work is cut into
        the same tiles on any number of threads, so the result does not depend on that number.
        """
        unit = self.psi.total is not None and bool((weight == 1).all())
        graph = self._unit_tile if unit else self._weighted_tile

        def work(task: tuple[slice, slice]) -> Array:
            rows, particles = task
            x, s, w = _plain(X[rows]), _plain(shift[rows]), _plain(weight[rows])
            block = _plain(thetas[particles].T)
            total = np.zeros(block.shape[1])
            for tile in tiles(len(x), _TILE_ROWS):
                total += graph(x[tile], s[tile], w[tile], block)[0]
            return total

        # Long tasks for long data keep the partial sums few, whatever n is.
        task_rows = _TASK_ROWS * (1 + len(X) // (32 * _TASK_ROWS))
        blocks = list(tiles(len(thetas), _TILE_PARTICLES))
        tasks = [(rows, block) for rows in tiles(len(X), task_rows) for block in blocks]
        small = len(X) * len(thetas) < 1_000_000
        totals = np.zeros(len(thetas))
        for (_, block), part in zip(tasks, run_tasks(work, tasks, serial=small), strict=True):
            totals[block] += part
        return totals

    @cached_property
    def mean_range(self) -> tuple[float, float]:
        """The limits of ψ' at −∞ and +∞, between which the mean of one trial lies."""
        low, lower, high, higher = self.derivatives(np.array([-150.0, -300.0, 150.0, 300.0]))[1]
        return (
            round(float(lower), 12) if math.isclose(low, lower, abs_tol=1e-12) else -math.inf,
            round(float(higher), 12) if math.isclose(high, higher, abs_tol=1e-12) else math.inf,
        )


@lru_cache(maxsize=64)
def kernel_of(psi: LogPartition) -> Kernel:
    """The kernel of ψ, shared by all its users."""
    return Kernel(psi)
