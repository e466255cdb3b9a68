"""The point about which a long stream's loss is expanded, and the rows that are too far out.

Every choice here affects speed alone: the expansion carries its own bound.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ewa_pp.core import Array, invert_triangle, lengths, psd_root, psd_solve, tiles
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.likelihood import GLM
from ewa_pp.likelihood.base import added
from ewa_pp.likelihood.expectation import cut_radius
from ewa_pp.optimize.geometry import Geometry
from ewa_pp.optimize.newton import shrunk_fit

SAMPLE = 2**15  # rows
_SHORT, _LONGER, _TOO_LONG = 0.012, 1.8, 0.03  # a row's length: any, over the usual one, the usual
_FEWEST = 16  # of the sample's rows, in which a column must not be zero
_CONDITION, _PASSES = 1e9, 6


@dataclass(frozen=True, eq=False)
class Anchor:
    """Coordinates v (r,) in about standard errors: θ = `centre` + `spread` v, for a spread (d, r).

    They leave out the `rare` columns (d,). A row is tame if it is zero in those, and a unit step
    moves its η by at most the `limit`.
    """

    centre: Array
    spread: Array
    rare: np.ndarray
    limit: float
    n: int = 0  # the rows that it was fitted to

    @property
    def matrix(self) -> Array:
        """(r, d), such that v = matrix (θ − centre)."""
        found = np.zeros(self.spread.T.shape)
        found[:, ~self.rare] = invert_triangle(self.spread[~self.rare])
        return found

    @property
    def reach(self) -> float:
        """The largest ‖v‖ that a look should need."""
        return 2 * cut_radius(len(self.centre)) + 2

    def split(self, loss: GLM) -> tuple[GLM, np.ndarray]:
        """The tame rows' loss as a function of v, and which rows (m,) they are."""
        moved = loss.rebased(self.spread, self.centre)
        tame = np.einsum("ij,ij->i", moved.X, moved.X) <= self.limit**2
        tame &= ~loss.X[:, self.rare].any(axis=1)
        return (moved if tame.all() else moved.take(tame)), tame


def _fitted(sample: GLM, share: float) -> tuple[Array, Array]:
    """From a `sample` that is a `share` of the rows: the fit (d,), and its errors (d, rank)."""
    geometry = Geometry(sample)
    fit = shrunk_fit(geometry.whitened, sample.weight.sum())
    axes = geometry.moving_basis @ invert_triangle(psd_root(fit.hessian))
    return geometry.moving_basis @ fit.point, axes[:, : geometry.rank] * math.sqrt(share)


def _of_sample(sample: GLM, share: float) -> Anchor | None:
    centre, axes = _fitted(sample, share)
    moves = lengths(sample.X, axes)
    if not 0 < (usual := math.sqrt(np.mean(np.minimum(moves, 2 * _TOO_LONG) ** 2))) < _TOO_LONG:
        return None
    limit = max(_SHORT, _LONGER * usual)
    tame = moves <= limit
    rare = np.count_nonzero(sample.X[tame], axis=0) < np.maximum(
        _FEWEST, np.count_nonzero(sample.X, axis=0) / 2
    )
    tame &= ~sample.X[:, rare].any(axis=1)
    if rare.all() or tame.mean() < 0.75:
        return None
    own = sample.take(tame)
    curvature = own.weight * own.kernel.derivatives(own.predictor(centre))[2] / share
    root = replace(own, X=own.X[:, ~rare], weight=curvature).root()
    if not np.linalg.cond(root / (np.linalg.norm(root, axis=0) + 1e-300)) < _CONDITION:
        return None
    spread = np.zeros((sample.size, len(root)))
    spread[~rare] = invert_triangle(root)
    return Anchor(centre * ~rare, spread, rare, limit)


def anchor_of(family: Family, rows: Rows) -> Anchor | None:
    """Near the fit of the tame `rows`; None if they are few, or tell too little for it to pay."""
    some = np.sort(np.random.default_rng(0).choice(rows.n, min(SAMPLE, rows.n), replace=False))
    with np.errstate(over="ignore", invalid="ignore"):
        anchor = _of_sample(family.loss(rows.take(some)), len(some) / rows.n)
        for _ in range(_PASSES):
            if anchor is None:
                break
            origin = np.zeros(anchor.spread.shape[1])
            parts = (anchor.split(family.loss(rows, block))[0] for block in tiles(rows.n, 16384))
            _, slope, hessian = added(part.derivatives(origin) for part in parts)
            if not np.isfinite(hessian).all():
                break
            step = psd_solve(hessian, slope)
            anchor = replace(anchor, centre=anchor.centre - anchor.spread @ step)
            if anchor.limit * (step @ step) < 8:  # Newton's next step would be under about 1
                return replace(anchor, n=rows.n)
    return None
