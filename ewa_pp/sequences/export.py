"""A stream's posterior and its sampler's record, in the form that ArviZ reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import ewa_pp
from ewa_pp.core import Array, InputError, compat, tiles
from ewa_pp.evidence import Posterior, Problem, Stream
from ewa_pp.likelihood import GLM
from ewa_pp.sequences.snapshot import Snapshot

MAX_POINTWISE = 25_000_000  # draws × rows, which is 200 MB
_PRIOR_DRAWS = 1000
_DRAW = ("chain", "draw")


def _variables(posterior: Posterior, points: Array) -> dict[str, tuple[tuple[str, ...], Array]]:
    """θ and the other latent variables at points (chains, draws, p), with their dimensions."""
    grid, flat = points.shape[:2], points.reshape(-1, points.shape[-1])
    thetas = posterior.coefficients(flat)
    found: dict[str, Any] = {"theta": ((*_DRAW, "coefficient"), thetas.reshape(*grid, -1))}
    for name, values in posterior.latents(flat).items():
        if values.shape != thetas.shape or not np.allclose(values, thetas, rtol=1e-12, atol=0):
            label = f"prior::{name}" if name in found else name
            dims = tuple(f"{label}_dim_{k}" for k in range(values.ndim - 1))
            found[label] = (*_DRAW, *dims), values.reshape(*grid, *values.shape[1:])
    return found


def _pointwise(problem: Problem, thetas: Array, variance: Array | None) -> Array:
    """The log likelihood (k, n) of each row at `thetas` (k, d), and at `variance` (k,) if given."""
    loss, logs = GLM.of(problem.family, problem.rows), np.empty((len(thetas), problem.rows.n))
    for block in tiles(len(thetas), 64):
        logs[block] = loss.pointwise(thetas[block]).T
        if variance is not None:  # the terms are those at σ = 1
            scale = variance[block, None]
            logs[block] = (logs[block] + loss.constant) / scale - loss.constant - np.log(scale) / 2
    return logs


def to_arviz(snapshot: Snapshot, names: Sequence[str], log_likelihood: bool | None) -> Any:
    """The groups posterior, prior, observed_data, sample_stats and, if wanted, log_likelihood."""
    from xarray import Dataset

    problem, posterior = snapshot.problem, snapshot.posterior
    if problem.rows.n == 0:
        raise InputError("to_arviz needs at least one row")
    draws, path, evidence = posterior.draws, snapshot.path, snapshot.evidence
    prior = posterior.prior_points(_PRIOR_DRAWS, problem.generator(Stream.PRIOR))
    variables = _variables(posterior, draws.points)
    by_row = {"log_loss": -np.diff(path["log_evidence"], prepend=0.0), **path}
    groups: dict[str, dict[str, Any]] = {
        "posterior": variables,
        "prior": _variables(posterior, prior[None]),
        "observed_data": {"y": ("row", problem.rows.y.copy())},
        "sample_stats": {
            "lp": (_DRAW, draws.log_density),
            "accepted": (_DRAW, draws.accepted),
            **{name: ("row", values.copy()) for name, values in by_row.items()},
        },
    }
    grid = draws.log_density.shape
    if log_likelihood is None:
        log_likelihood = draws.log_density.size * problem.rows.n <= MAX_POINTWISE
    if log_likelihood:
        variance = variables["variance"][1].ravel() if problem.family.free_scale else None
        logs = _pointwise(problem, variables["theta"][1].reshape(-1, len(names)), variance)
        groups["log_likelihood"] = {"y": ((*_DRAW, "row"), logs.reshape(*grid, -1))}
    about = {"inference_library": "ewa_pp", "inference_library_version": ewa_pp.__version__}
    datasets = {}
    for group, content in groups.items():
        data = Dataset(content, attrs=about)
        coords: dict[Any, Any] = {dim: np.arange(size) for dim, size in data.sizes.items()}
        coords |= {"coefficient": list(names)} if "coefficient" in coords else {}
        datasets[group] = data.assign_coords(coords)
    datasets["sample_stats"].attrs |= {
        "log_evidence": evidence.estimate,
        "log_evidence_se": evidence.se,
        "log_evidence_lower": evidence.lower,
        "method": evidence.method,
    }
    return compat.inference_data(datasets)
