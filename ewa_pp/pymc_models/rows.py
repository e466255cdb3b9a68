"""New rows for a PyMC model: that they are sound, and that each is scored by itself alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ewa_pp.core import Array, AssumptionError, InputError, as_floats, only_if, tiles
from ewa_pp.data import require, require_aligned, require_finite
from ewa_pp.pymc_models.problem import CompiledModel
from ewa_pp.pymc_models.row_likelihood import TILE_ROWS, Table
from ewa_pp.pymc_models.vetting import is_count, limits_of

_SHRINK = np.array([1.0, 1.0, 0.3, 0.1, 0.01, 1e-4])  # so that some probe is finite in any units


def _is_dirichlet(variable: Any) -> bool:
    op = variable.owner.op
    if "Mixture" in type(op).__name__:  # its components follow a generator and the weights
        return any(map(_is_dirichlet, variable.owner.inputs[2:]))
    return getattr(op, "name", None) == "dirichlet"


def as_table(model: CompiledModel, data: Mapping[str, Any]) -> Table:
    """The rows' arrays in the model's order, from a mapping or a data frame."""
    if not hasattr(data, "keys"):
        raise InputError(f"give the rows as a dict, with the keys {list(model.data)}")
    extra = [name for name in data if name not in model.data] if isinstance(data, Mapping) else []
    if odd := [name for name in model.data if name not in data] + extra:
        raise InputError(f"the rows need just the keys {list(model.data)}; see {odd[0]!r}")
    require_aligned({name: data[name] for name in model.data})
    found: list[Array] = []
    limits = set().union(*map(limits_of, model.outcomes.values())) - model.outcomes.keys()
    for name, first in model.data.items():
        values = as_floats(name, data[name])
        values = values[None] if values.shape == first.shape[1:] else values
        if values.shape[1:] != first.shape[1:] or values.ndim != first.ndim:
            raise InputError(f"{name} has shape {values.shape}, but a row's is {first.shape[1:]}")
        if found and len(values) != len(found[0]):
            raise InputError(f"{name} has {len(values)} rows, but the others have {len(found[0])}")
        require_finite(values[~np.isinf(values)] if name in limits else values, name)
        if name in model.outcomes and is_count(model.outcomes[name]):
            require(values % 1 == 0, values, name, "a whole number: PyMC would cut off the rest")
        elif first.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                kept = values.astype(first.dtype) == values
            require(kept, values, name, f"of the type {first.dtype}, as its first rows were")
        if name in model.outcomes and _is_dirichlet(model.outcomes[name]):
            sums = values.sum(axis=-1)
            require(np.abs(sums - 1) < 1e-6, sums, f"the sum of {name}", "1, for a Dirichlet")
        found.append(np.array(values, order="C"))
    return tuple(found)


def _not_row_by_row(model: CompiledModel, cause: str) -> AssumptionError:
    n = len(next(iter(model.data.values())))
    long = [repr(name) for name, shape in model.prior.shapes.items() if n > 1 and n in shape]
    return AssumptionError(
        f"the model does not score each row by itself: {cause}. "
        + only_if(
            long, f"If {', '.join(long)} has an entry for each row, the prior grows with the rows. "
        )
        + "Whatever differs by row must be a pm.Data, any index must be in range, and no mean, "
        "scale or lag may be taken across rows: work those out beforehand, from earlier rows"
    )


@contextmanager
def _failures_named(model: CompiledModel) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, AssertionError) as error:
        cause = str(error).partition("\n")[0][:150].rstrip(".")
        raise _not_row_by_row(model, f"it fails on some ({cause})") from None


def _terms(model: CompiledModel, points: Array, rows: Table, block: slice) -> Array:
    with _failures_named(model):
        return model.likelihood.terms(points, tuple(data[block] for data in rows))


def checked_terms(model: CompiledModel, rows: Table, known: Array | None) -> Array:
    """Each row's log likelihood (k, n) at a few probes, found alone, after those `known`.

    A row is a forecast's only if it scores the same beside its neighbours as it does alone.
    """
    draws, n = model.parameters[: len(_SHRINK)], len(rows[0])
    centre = model.prior.evaluate(np.median(model.points, axis=0)[None])[1][0]
    probes = np.ascontiguousarray(centre + _SHRINK[:, None] * (draws - centre))
    known = np.empty((len(probes), 0)) if known is None else known
    start = known.shape[1]
    if start < n:
        with _failures_named(model):
            parts = [np.asarray(part[0]) for part in model.prior.split(probes[-1:])]
            model.likelihood.check_indices(parts, tuple(data[start:] for data in rows))
    alone = np.hstack(
        [known, *(_terms(model, probes, rows, slice(t, t + 1)) for t in range(start, n))]
    )
    for tile in list(tiles(n, TILE_ROWS))[start // TILE_ROWS :]:
        together = _terms(model, probes, rows, tile)
        usable = np.isfinite(together).all(axis=1) | np.isfinite(alone[:, tile]).all(axis=1)
        same = np.isclose(together, alone[:, tile], 1e-7, 1e-9, equal_nan=True)
        if not same[usable if usable.any() else slice(None)].all():
            raise _not_row_by_row(model, "a row's density changes with the rows beside it")
    for t in start + np.flatnonzero(~np.isfinite(alone[:, start:]).any(axis=0)):
        if not np.isfinite(_terms(model, model.parameters.copy(), rows, slice(t, t + 1))).any():
            raise InputError(
                f"row {t - start} (counting from 0) is impossible under every draw from the prior: "
                f"check {', '.join(model.outcomes)} against the distribution's range. Counts "
                "and shapes above 1e8 are out of reach too"
            )
    return alone
