"""The loss of very many rows, which reads them only for points that are far from its minimum."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ewa_pp.core import Array, psd_root, psd_solve, triangle
from ewa_pp.likelihood.base import Likelihood, Slopes, added
from ewa_pp.likelihood.expectation import cut_radius
from ewa_pp.likelihood.glm import GLM
from ewa_pp.likelihood.taylor import Taylor

_SPARE = 0.99  # of a floor, for the error in the slope at the minimum
_FAIR, _VAST = 0.5, 1000.0  # of the parabola's rise, or nats, which a floor must reach


@dataclass(frozen=True, eq=False)
class Deferred:
    """The loss that some `work` gives, when it is first asked for; or that loss, rebased."""

    work: Callable[[], Likelihood]
    rebasing: tuple[Array, Array | None] | None = None

    @cached_property
    def _loss(self) -> Likelihood:
        return self.work() if self.rebasing is None else self.work().rebased(*self.rebasing)

    def __call__(self) -> Likelihood:
        return self._loss


@dataclass(eq=False)
class Summarised(Likelihood):
    """The loss of the rows that are `kept`, plus a polynomial in v = `matrix` θ + `offset`.

    The polynomial stands for all the other rows while ‖v‖ ≤ `radius`, and they have their own
    minimum well inside. Beyond that, `rows` gives the loss itself.

    Attributes
    ----------
    error : float
        Twice the most that the polynomial is out by. The second half covers the error in its
        slopes, and in the value at the minimum.
    noise : tuple of float
        Those other rows' `rounding`, and the part of it that is `cancellation`.
    """

    taylor: Taylor
    matrix: Array
    offset: Array
    radius: float
    kept: GLM
    rows: Deferred
    terms: int
    noise: tuple[float, float]
    can_probe = True

    def __post_init__(self) -> None:
        self.size, self.error = self.kept.size, 2 * self.taylor.worst * self.radius**5

    def _at(self, thetas: Array) -> tuple[Array, np.ndarray]:
        """v (..., r) at `thetas` (..., p), and whether (...) the polynomial serves there."""
        v = thetas @ self.matrix.T + self.offset
        return v, np.linalg.norm(v, axis=-1) <= self.radius

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        units = np.where(self.matrix.any(axis=0), np.linalg.norm(self.matrix, axis=0), 1.0)
        return np.asarray(np.linalg.lstsq(self.matrix / units, -self.offset)[0] / units)

    def rebased(self, basis: Array, origin: Array | None = None) -> "Summarised":
        offset = self.offset if origin is None else self._at(origin)[0]
        kept, rows = self.kept.rebased(basis, origin), Deferred(self.rows, (basis, origin))
        return replace(self, matrix=self.matrix @ basis, offset=offset, kept=kept, rows=rows)

    def pointwise(self, thetas: Array) -> Array:
        return self.rows().pointwise(thetas)

    def batch(self, thetas: Array) -> Array:
        (v, near), values = self._at(thetas), np.empty(len(thetas))
        values[near] = self.taylor.values(v[near]) + self.kept.batch(thetas[near])
        if not near.all():
            values[~near] = self.rows().batch(thetas[~near])
        return values

    def value(self, theta: Array) -> float:
        v, near = self._at(theta)
        if not near:
            return self.rows().value(theta)
        return float(self.taylor.values(v[None])[0]) + self.kept.value(theta)

    def _polynomial(self, v: Array, covariance: Array | None = None) -> tuple[float, Array, Array]:
        value, slope, bend = (part[0] for part in self.taylor.derivatives(v[None], covariance))
        return float(value), slope @ self.matrix, self.matrix.T @ bend @ self.matrix

    def derivatives(self, theta: Array) -> tuple[float, Array, Array]:
        v, near = self._at(theta)
        if not near:
            return self.rows().derivatives(theta)
        return added([self._polynomial(v), self.kept.derivatives(theta)])

    def probe(self, thetas: Array, anchor: Array) -> tuple[Array, Array, Array]:
        (v, near), (base, inside) = self._at(thetas), self._at(anchor)
        values, slopes, _ = self.taylor.derivatives(v * near[:, None])
        shares = np.exp(-2 * self.taylor.longest * np.linalg.norm(v - base, axis=1))
        kept = self.kept.probe(thetas, anchor)
        found = values + kept[0], slopes @ self.matrix + kept[1], np.minimum(shares, kept[2])
        if (far := ~(near & inside)).any():
            for whole, part in zip(found, self.rows().probe(thetas[far], anchor), strict=True):
                whole[far] = part
        return found

    def curvature(self) -> Callable[[Any], Array]:
        """The polynomial counts as one term, the first."""
        if np.linalg.norm(self.offset) > self.radius:
            return self.rows().curvature()
        own = self.matrix.T @ self.taylor.least_hessian(self.offset) @ self.matrix
        kept = self.kept.curvature()
        return lambda share: share[0] * own + kept(share[1:])

    def moves(self, spread: Array) -> Array:
        if np.linalg.norm(self.offset) > self.radius:
            return self.rows().moves(spread)
        own = self.taylor.longest * np.linalg.norm(self.matrix @ spread, 2)
        return np.append(own, self.kept.moves(spread))

    def root(self, start: Array | None = None, outcomes: bool = False) -> Array:
        own = psd_root(self.taylor.least_hessian(0 * self.offset)) @ self.matrix
        return triangle(own, start=self.kept.root(start, outcomes))

    def recession(self, minimum: Array | None) -> tuple[Likelihood, Array]:
        """The polynomial's rows have a minimum, so they rise whichever way they move."""
        pinned, constraints = self.kept.recession(minimum)
        return replace(self, kept=pinned), constraints

    def expectation(self, mean: Array, factor: Array, terms: int) -> tuple[float, Slopes]:
        v, spread = self._at(mean)[0], self.matrix @ factor
        if not np.linalg.norm(v) + cut_radius(self.size) * np.linalg.norm(spread, 2) <= self.radius:
            return self.rows().expectation(mean, factor, terms)
        value, *own = self._polynomial(v, spread @ spread.T)
        rest, slopes = self.kept.expectation(mean, factor, terms)
        return value + rest, lambda: added([tuple(own), slopes()])

    def rounding(self, theta: Array) -> float:
        own = self.noise[0] + self.kept.rounding(theta)
        return self.error + (own if self._at(theta)[1] else self.rows().rounding(theta))

    def cancellation(self, theta: Array, spread: Array) -> float:
        if not self._at(theta)[1]:
            return self.error + self.rows().cancellation(theta, spread)
        return self.error + self.noise[1] + self.kept.cancellation(theta, spread)

    def floor(self, minimum: Array, direction: Array, value: float) -> float:
        """The kept rows lie above their tangent, and the others `rise` above theirs."""
        (v, near), seen = self._at(minimum), self.matrix.any(axis=0)
        if not near or seen.sum() != len(v) or direction[~seen].any():
            return 0.0
        hessian = self.taylor.derivatives(v[None])[2][0]
        axis = np.linalg.solve(self.matrix[:, seen].T, direction[seen])
        step = psd_solve(hessian, axis)
        gap = (value - direction @ minimum) / (axis @ step)
        if np.linalg.norm(v + gap * step) < 0.9 * self.radius:
            return 0.0
        length = float(abs(gap)) * math.sqrt(axis @ step)
        found = _SPARE * self.taylor.rise(v, length)
        return found if found > min(_FAIR * length**2 / 2, _VAST) else 0.0

    @property
    def roughness(self) -> float:  # type: ignore[override]
        return max(self.taylor.longest * float(np.linalg.norm(self.matrix, 2)), self.kept.roughness)

    @property
    def reach(self) -> float:  # type: ignore[override]
        return self.rows().reach
