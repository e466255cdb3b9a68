"""Square-root linear algebra, which stays accurate for covariates in raw units."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import lapack

from ewa_pp.core.errors import InputError

Array: TypeAlias = NDArray[np.float64]

LOG_2PI = float(np.log(2 * np.pi))
TILE_ROWS = 4096


def as_floats(name: str, values: ArrayLike) -> Array:
    """Convert to a float array. Masked entries become NaN, so that checks can name them."""
    try:
        if hasattr(values, "toarray"):
            raise TypeError("it is a sparse matrix, so pass its .toarray()")
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        if isinstance(values, np.ma.MaskedArray):
            return np.asarray(np.ma.filled(values.astype(float), np.nan))
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers, with none missing: {error}") from None


def tiles(n: int, size: int = TILE_ROWS) -> Iterator[slice]:
    """Cut ``range(n)`` into consecutive slices of at most `size`."""
    return (slice(start, min(start + size, n)) for start in range(0, n, size))


def qr_triangle(A: Array) -> Array:
    """The factor R of A = QR, for A (..., m, d)."""
    return np.asarray(np.linalg.qr(A, mode="r"))


def qr_rows(d: int) -> int:
    """The number of rows, of d columns, that `triangle` folds in at a time."""
    return max(1024, 8 * d)


def triangle(X: Array, weight: Array | None = None, start: Array | None = None) -> Array:
    """Upper triangular R, (d, d), with RᵀR = startᵀ start + Xᵀ diag(weight) X, for X (n, d)."""
    R = np.zeros((X.shape[1],) * 2) if start is None else start
    for rows in tiles(len(X), qr_rows(X.shape[1])):
        block = X[rows] if weight is None else X[rows] * np.sqrt(weight[rows])[:, None]
        R = qr_triangle(np.vstack([R, block]))
    return R


def gram(X: Array, weight: Array, basis: Array | None = None) -> Array:
    """Xᵀ diag(weight) X, without a second copy of X (n, d); or that of X `basis` (d, k)."""
    total = np.zeros(((X if basis is None else basis).shape[1],) * 2)
    for rows in tiles(len(X)):
        block = X[rows] if basis is None else X[rows] @ basis
        total += (block.T * weight[rows]) @ block
    return total


def lengths(X: Array, spread: Array) -> Array:
    """The norm (m,) of each row of X `spread`, without a second copy of X (m, d)."""
    found = np.empty(len(X))
    for rows in tiles(len(X)):
        found[rows] = np.einsum("ij,ij->i", moved := X[rows] @ spread, moved)
    return np.sqrt(found, out=found)


def psd_root(H: Array) -> Array:
    """Upper Cholesky factor of a semi-definite H (d, d), after the least ridge that allows one.

    The ridge is relative to the diagonal, so that it does not depend on units. A zero row gets a
    unit pivot: solving then leaves a coordinate with no curvature and no slope where it is.
    """
    diagonal = H.diagonal()
    ridge = np.where(diagonal > 0, diagonal * 1e-14, 1.0)
    for _ in range(8):
        root, failed = lapack.dpotrf(H + np.diag(ridge))
        if not failed:
            return root
        ridge = ridge * 100
    raise np.linalg.LinAlgError("the curvature is not positive semi-definite")


def psd_solve(H: Array, b: Array) -> Array:
    """Solve H x = b for a semi-definite H (d, d) and b (d,) or (d, k)."""
    return lapack.dpotrs(psd_root(H), b)[0]


def invert_triangle(R: np.ndarray) -> Array:
    """The inverse of an upper triangular matrix (d, d)."""
    return lapack.dtrtri(R)[0]


@dataclass(frozen=True, eq=False)
class MultivariateNormal:
    """A Gaussian law with `mean` (d,) and precision rootᵀ root, `root` (d, d) upper triangular."""

    mean: Array
    root: Array

    @cached_property
    def factor(self) -> Array:
        """The inverse of `root`, (d, d): the covariance is factor factorᵀ."""
        return invert_triangle(self.root)

    @cached_property
    def precision(self) -> Array:
        return self.root.T @ self.root

    @cached_property
    def log_det(self) -> float:
        """Half the log determinant of the precision."""
        return float(np.log(np.abs(self.root.diagonal())).sum())

    def standardise(self, points: Array) -> Array:
        """Map points (..., d) to coordinates in which the law is standard."""
        return (points - self.mean) @ self.root.T

    def locate(self, standard: Array) -> Array:
        """The inverse of `standardise`."""
        return self.mean + standard @ self.factor.T

    def penalty(self, points: Array) -> Array:
        """Half the squared Mahalanobis distance of points (..., d), shape (...)."""
        standard = self.standardise(points)
        return 0.5 * np.einsum("...j,...j->...", standard, standard)

    def log_density(self, points: Array) -> Array:
        """The log density at points (..., d), shape (...)."""
        return self.log_det - 0.5 * len(self.mean) * LOG_2PI - self.penalty(points)
