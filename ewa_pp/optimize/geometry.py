"""The shape of a loss: good coordinates, its minimum, and the ways in which it never rises."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ewa_pp.core import Array
from ewa_pp.likelihood import Likelihood
from ewa_pp.optimize.newton import Minimum, minimise

_RANK = 2e-14  # singular values below this share of the largest are rounding
_SHARE = 1e-3  # of a direction, from which a column counts as part of it
_SPREAD = 10.0  # about how far a set reaches in u
_ANGLE = 1e-8  # directions closer than this to a subspace or a cone lie in it


@dataclass(frozen=True, eq=False)
class Cone:
    """{span v : constraints v ≥ 0}, for an orthonormal `span` (d, k) and `constraints` (m, k)."""

    span: Array
    constraints: Array

    def rises_along(self, slope: Array) -> bool:
        """Whether ⟨slope, v⟩ > 0 for some direction v of the cone."""
        from scipy.optimize import nnls

        part, least = slope @ self.span, _ANGLE * float(np.linalg.norm(slope))
        if np.linalg.norm(part) <= least:
            return False
        if not len(self.constraints):
            return True
        # By Farkas' lemma, it does unless −slope is a non-negative mix of the constraints.
        return bool(
            nnls(self.constraints.T, -part, maxiter=100 * sum(self.constraints.shape))[1] > least
        )


class Geometry:
    """A loss in coordinates u, with θ = basis u, in which its design is orthonormal.

    Attributes
    ----------
    basis, inverse : arrays (d, d)
        The first `rank` columns of the basis move the linear predictor; the others do not.
    whitened : GLM
        The loss as a function of u.
    """

    def __init__(self, loss: Likelihood) -> None:
        self.loss = loss
        R = loss.root()
        norms = np.linalg.norm(R, axis=0)
        self._units = np.where(norms > 0, norms, 1.0)
        _, singular, axes = np.linalg.svd(R / self._units)
        self.rank = int((singular > _RANK * max(1.0, loss.size / 10) * singular[0]).sum())
        self._null, self._weakest = axes[self.rank :], axes[min(self.rank, loss.size - 1) :]
        # Along each other axis, the null space is known to about the rounding over that axis's gap.
        noise = max(singular[self.rank :].max(initial=0.0), 1e-15 * singular[0])
        self._blur = 10 * noise * axes[: self.rank] / singular[: self.rank, None]
        singular[self.rank :] = 1.0
        self.basis: Array = axes.T / singular / self._units[:, None]
        self.inverse: Array = singular[:, None] * axes * self._units
        self.whitened = loss.rebased(self.moving_basis)

    @property
    def moving_basis(self) -> Array:
        """`basis` with exact zeros in the columns that leave the linear predictor alone."""
        return self.basis * (np.arange(self.loss.size) < self.rank)

    @cached_property
    def minimum(self) -> Minimum:
        """The MLE in u; under separation, a point whose loss is within rounding of the infimum."""
        origin = np.zeros(self.loss.size)
        if self.loss.roughness:
            start = self.whitened.start
            return minimise(self.whitened, origin if start is None else start, 1e-14)
        # A quadratic's tolerance is relative: with unknown variance it has no unit.
        return minimise(self.whitened, origin, 1e-26 * self.whitened.value(origin), steps=3)

    @cached_property
    def slack(self) -> float:
        """By how much the loss near its minimum may be out, through columns that nearly cancel."""
        basis = self.moving_basis
        spread = _SPREAD * np.linalg.norm(basis, axis=1)
        return self.loss.cancellation(basis @ self.minimum.point, spread)

    @property
    def weakest(self) -> np.ndarray:
        """The positions of the columns that are closest to collinear."""
        return np.flatnonzero(np.linalg.norm(self._weakest, axis=0) > _SHARE)

    def dropped(self) -> tuple[np.ndarray, Array]:
        """Which columns (d,) the dropped directions involve, and those directions, (d, k)."""
        blur = np.minimum(np.linalg.norm(self._blur, axis=0), _SHARE)
        involved = np.linalg.norm(self._null, axis=0) > blur
        return involved, (self._null * involved / self._units).T

    @cached_property
    def separation(self) -> Cone | None:
        """The directions in u that move the linear predictor and never raise the loss, if any.

        The search is confined to the null space of the terms that are pinned, most often empty.
        """
        loss, found = self.whitened, self.minimum
        pinned, rows = loss.recession(found.point if found.gap < 1e-10 else None)
        if not self.rank or not len(rows):
            return None
        _, singular, axes = np.linalg.svd(pinned.root()[: self.rank, : self.rank])
        span = np.zeros((loss.size, int((singular < _ANGLE).sum())))
        if not span.size:
            return None
        span[: self.rank] = axes[singular < _ANGLE].T
        constraints = rows @ span
        lengths = np.linalg.norm(constraints, axis=1)
        real = lengths > _ANGLE * np.linalg.norm(rows, axis=1)
        return Cone(span, constraints[real] / lengths[real, None])

    def estimable(self, direction: Array) -> bool:
        """Whether ⟨direction, θ⟩ is a function of the linear predictors."""
        if self.rank == self.loss.size:
            return True
        scaled = direction / self._units
        blur = np.fmin(np.linalg.norm(self._blur @ scaled), _ANGLE * np.linalg.norm(scaled))
        return bool(np.linalg.norm(self._null @ scaled) <= blur)

    def unbounded(self, direction: Array) -> bool:
        """Whether ⟨direction, θ⟩ has no upper bound on the loss's non-empty sublevel sets."""
        if not self.estimable(direction):
            return True
        cone = self.separation
        return cone is not None and cone.rises_along(direction @ self.moving_basis)

    def estimate(self, direction: Array) -> float:
        """The MLE of ⟨direction, θ⟩: ±inf if it runs off one way, NaN if nothing determines it."""
        up, down = self.unbounded(direction), self.unbounded(-direction)
        if up or down:
            return np.nan if up and down else np.inf if up else -np.inf
        return float(direction @ self.basis @ self.minimum.point)
