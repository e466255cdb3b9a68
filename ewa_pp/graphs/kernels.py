"""The compiled graphs of one function ψ. Data are inputs, so each graph compiles once."""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ewa_pp import families
from ewa_pp.core.errors import InputError
from ewa_pp.core.linalg import Array, tiles
from ewa_pp.core.threads import run_tasks
from ewa_pp.graphs.compile import Compiled, compile_graph

_TILE_ROWS = 256  # a product of this many factors in (1, 2] cannot overflow
_TILE_PARTICLES = 256
_TASK_ROWS = 2048


def _plain(values: Array) -> Array:
    """One memory layout for every call: Numba compiles anew for each that it meets."""
    if values.flags.c_contiguous and values.flags.writeable:
        return values
    return np.array(values, order="C")


class Kernel:
    """ψ, its derivatives, and its sums over rows for many particles at once."""

    def __init__(self, psi: families.Expression) -> None:
        self.psi = psi

    def _value(self, eta: Any) -> Any:
        from ewa_pp.families import polynomials

        if self.psi is families.softplus:
            return polynomials.softplus(eta)
        return polynomials.exp(eta) if self.psi is families.exponential else self.psi(eta)

    @cached_property
    def _values(self) -> Compiled:
        import pytensor.tensor as pt

        eta = pt.dvector("eta")
        return compile_graph([eta], [self._value(eta)])

    @cached_property
    def _derivatives(self) -> Compiled:
        import pytensor.tensor as pt

        from ewa_pp.families import polynomials

        eta = pt.dvector("eta")
        value = self._value(eta)
        if self.psi is families.softplus:
            slope, curvature = polynomials.softplus_slopes(eta)
        elif self.psi is families.exponential:
            slope = curvature = value
        else:
            slope = pt.grad(value.sum(), eta)
            curvature = pt.grad(slope.sum(), eta, disconnected_inputs="ignore")
        return compile_graph([eta], [value, slope, curvature])

    def _tile_graph(self, unit_softplus: bool) -> Compiled:
        import pytensor.tensor as pt

        from ewa_pp.families import polynomials

        X, thetas = pt.dmatrix("X"), pt.dmatrix("thetas")
        shift, weight = pt.dvector("shift"), pt.dvector("weight")
        eta = X @ thetas + shift[:, None]
        if unit_softplus:  # one logarithm for the whole tile
            total = pt.log(pt.prod(1 + polynomials.decay(eta), axis=0))
            total += polynomials.positive_part(eta).sum(axis=0)
        else:
            total = weight @ self._value(eta)
        return compile_graph([X, shift, weight, thetas], [total])

    @cached_property
    def _weighted_tile(self) -> Compiled:
        return self._tile_graph(unit_softplus=False)

    @cached_property
    def _bernoulli_tile(self) -> Compiled:
        return self._tile_graph(unit_softplus=True)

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
        unit = self.psi is families.softplus and bool((weight == 1).all())
        graph = self._bernoulli_tile if unit else self._weighted_tile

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
def kernel_of(psi: families.Expression) -> Kernel:
    """The kernel of ψ, shared by all its users."""
    return Kernel(psi)


def check_family(family: families.Family, y: Array) -> None:
    """Refuse a user's ψ that is visibly not convex, and outcomes y (n,) that it cannot produce."""
    if not isinstance(family, families.ExponentialFamily):
        return
    kernel, grid = kernel_of(family.psi), np.linspace(-20, 20, 801)
    try:
        value, slope, curvature = kernel.derivatives(grid)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise InputError(
            f"log_partition must be a twice differentiable, elementwise PyTensor function: {error}"
        ) from error
    failures = {
        "finite on the whole real line": ~np.isfinite([value, slope, curvature]).all(axis=0),
        "convex": curvature < -1e-9,
        "no more curved than max_curvature": curvature > family.smoothness * (1 + 1e-9),
    }
    for wanted, bad in failures.items():
        if bad.any():
            raise InputError(f"log_partition must be {wanted}, but is not at {grid[bad][0]:g}")
    low, high = kernel.mean_range
    outside = np.flatnonzero((y < low) | (y > high))
    if outside.size:
        raise InputError(
            f"y is {y[outside[0]]:g} at row {outside[0]} (counting from 0), but this log_partition "
            f"gives outcomes from {low:g} to {high:g}"
        )
