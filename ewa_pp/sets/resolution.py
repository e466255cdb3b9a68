"""Whether the directions that a rank decision drops are truly flat, or only too faint to see.

Leaving out a faint one leaves the other coefficients unadjusted for it, and so shrinks their sets.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import orth
from scipy.special import chdtri

from ewa_pp.core import Array, PrecisionError, triangle
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.likelihood import GLM
from ewa_pp.optimize import Geometry

_GAP = 1e-10  # a drop between singular values that only an exact dependence explains
_FAR = 1e3  # a column's size over its spread, from which its origin is to blame
_STORAGE = 5e-16  # what rounding the cells leaves of an exact dependence
_CHANCE = 1e-5


def too_close(geometry: Geometry, names: Sequence[str]) -> str:
    """The columns that rounding blurs, and what to do about them."""
    return (
        f"the columns {', '.join(names[j] for j in geometry.weakest)} are so nearly collinear that "
        "rounding hides what tells them apart. Centre and rescale them by fixed numbers, before "
        "any power or product is taken: for a timestamp, subtract the start and count in days. Of "
        "two that nearly agree, give one and their difference"
    )


def _lost_to_an_origin(X: Array, dropped: int) -> bool:
    """Whether columns X (n, m) with a far origin have fewer exact dependences than `dropped`.

    Differences from the first row lose that origin exactly, and their null space is that of X, or
    one dimension larger.
    """
    first, spread = X[0], np.ptp(X, axis=0)
    varies = (spread > 1e-13 * np.abs(first)) | (X.round() == X).all(axis=0) & (spread > 0)
    if not (varies & (np.abs(first) > _FAR * spread)).any():
        return False
    R = triangle((X - first) * varies)
    units = np.where(varies, np.linalg.norm(R, axis=0), 1.0)
    _, singular, axes = np.linalg.svd(R / units)
    flat = axes[np.maximum.accumulate(singular <= _GAP * np.append(1.0, singular[:-1]))]
    terms = np.where(np.abs(flat) > _GAP, flat, 0.0) * first / units
    level = (np.abs(terms.sum(axis=1)) > _GAP * np.abs(terms).sum(axis=1)).any()
    return bool(len(flat) - level < dropped)


def _matters(loss: GLM, geometry: Geometry) -> bool:
    """Whether the dropped directions, in extended precision, go with another column or with y."""
    involved, null = geometry.dropped()
    X, null = loss.X[:, involved], null[involved]
    lengths = np.linalg.norm(X, axis=0) + 1e-300
    kept = np.linalg.svd(X / lengths, full_matrices=False)[0][:, : len(null) - null.shape[1]]
    moved = (X.astype(np.longdouble) @ null).astype(float) / (lengths @ np.abs(null) + 1e-300)
    faint, sizes, _ = np.linalg.svd(moved - kept @ (kept.T @ moved), full_matrices=False)
    if not (faint := faint[:, sizes > _STORAGE]).size:
        return False
    fit = geometry.moving_basis @ geometry.minimum.point
    _, slope, curvature = loss.kernel.derivatives(loss.predictor(fit))
    pearson = (loss.weight * slope - loss.target) / np.sqrt(loss.weight * curvature + 1e-300)
    others = np.column_stack([loss.X[:, ~involved], pearson])
    others = others - kept @ (kept.T @ others)
    overlap = faint.T @ orth(others / (np.linalg.norm(others, axis=0) + 1e-300))
    return bool(overlap.size and len(X) * np.sum(overlap**2) > chdtri(overlap.size, _CHANCE))


def check_resolved(
    geometry: Geometry, family: Family, rows: Rows, names: Sequence[str], norm_bound: float | None
) -> None:
    """Refuse, naming the columns, rows whose dropped directions could carry an effect."""
    d, used = rows.d, rows.trials > 0
    if geometry.rank == d or geometry.rank == 0:
        return
    if norm_bound and geometry.loss.cancellation(np.zeros(d), np.full(d, d * norm_bound)) < 1e-7:
        return  # no θ within the bound can make anything of them
    loss = GLM.of(family, Rows.of(rows.X[used], rows.y[used], rows.offset[used], rows.trials[used]))
    lost = _lost_to_an_origin(loss.X[:, geometry.dropped()[0]], d - geometry.rank)
    if (lost or _matters(loss, geometry)) and len(np.unique(loss.X, axis=0)) > geometry.rank:
        raise PrecisionError(f"no set can be computed: {too_close(geometry, names)}")
