"""From a user's arrays to a family's rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp.core import Array, InputError, as_floats, only_if
from ewa_pp.data import Rows, require, require_aligned, require_finite
from ewa_pp.families.base import Family
from ewa_pp.graphs import kernel_of

MAX_COLUMNS = 1000
MAX_LOG_EXPOSURE = 200.0


def _per_row(name: str, values: ArrayLike, n: int) -> Array:
    array = as_floats(name, values)
    if array.shape not in ((), (n,), (n, 1)):
        raise InputError(f"{name} has shape {array.shape}, but there are {n} rows")
    return np.broadcast_to(array.reshape(-1), (n,))


def _design(X: ArrayLike, n: int, d: int | None, blocks: int) -> Array:
    design = as_floats("X", X)
    if design.ndim < 2 and n == 1:
        design = design.reshape(1, -1)
    if design.ndim != 2:
        raise InputError(
            f"X has shape {design.shape}, but must be (rows, columns), or (columns,) with a "
            "single outcome; for one covariate pass x[:, None]"
        )
    if len(design) != n:
        raise InputError(f"X has {len(design)} rows, but y has {n}")
    if not 1 <= design.shape[1] <= MAX_COLUMNS:
        raise InputError(f"X has {design.shape[1]} columns; from 1 to {MAX_COLUMNS} are supported")
    if design.shape[1] * blocks > MAX_COLUMNS:
        raise InputError(
            f"X has {design.shape[1]} columns, for each of {blocks} classes after the first; the "
            f"limit is {MAX_COLUMNS} coefficients"
        )
    if d is not None and design.shape[1] != d:
        raise InputError(
            f"X has {design.shape[1]} columns, but the model has {d} coefficients"
            + only_if(blocks > 1, " for each class after the first")
        )
    require_finite(design, "X")
    return design


def _columns(family: Family, given: dict[str, Any], n: int) -> dict[str, Array]:
    for name in given.keys() - family.columns.keys():
        raise InputError(f"the {family.name} family takes no {name}")
    found = {"trials": np.ones(n)}
    for name, column in family.columns.items():
        if n and name not in given:
            raise InputError(f"the {family.name} family needs {name}{column.otherwise}")
        found[name] = _per_row(name, given.get(name, 1.0), n)
        require(column.allows(found[name]), found[name], name, column.wanted)
    return found


def validate(
    family: Family,
    X: ArrayLike,
    y: ArrayLike,
    offset: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    d: int | None = None,
    copy: bool = True,
    **others: ArrayLike | None,
) -> Rows:
    """Check one row or many, and `copy` them unless nothing will change them.

    Under a log link, a row with offset −inf (no exposure) and no events says nothing, and is left
    out. `d`, if given, is the number of columns that X must have.
    """
    outcomes = np.atleast_1d(as_floats("y", y))
    n = len(outcomes)
    outcomes = _per_row("y", outcomes, n)
    design = _design(X, n, d, family.predictors)
    frame = X if hasattr(X, "columns") else None
    given = {k: v for k, v in {"trials": trials, **others}.items() if v is not None}
    require_aligned({"X": frame, "y": y, "offset": offset, **given})
    columns = _columns(family, given, n)
    offsets = _per_row("offset", 0.0 if offset is None else offset, n)
    require_finite(outcomes, "y")
    wanted = f"{family.outcomes} for the {family.name} family"
    require(family.allows(outcomes, columns["trials"]), outcomes, "y", wanted)
    _check_psi(family, outcomes)
    of = Rows.of if copy else Rows.over
    if not family.log_link:
        require_finite(offsets, "offset")
        return of(design, outcomes, offsets, **columns)
    unexposed = offsets == -np.inf
    require(~unexposed | (outcomes == 0), outcomes, "y", "0 where the exposure is zero")
    wanted = f"the log of the exposure, within ±{MAX_LOG_EXPOSURE:g}"
    require(unexposed | (np.abs(offsets) <= MAX_LOG_EXPOSURE), offsets, "offset", wanted)
    rows = of(design, outcomes, offsets, **columns)
    return rows.take(~unexposed) if unexposed.any() else rows


def _check_psi(family: Family, y: Array) -> None:
    """Refuse a user's ψ that is visibly not convex, and outcomes y (n,) that it cannot produce."""
    if family.psi.vetted:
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
