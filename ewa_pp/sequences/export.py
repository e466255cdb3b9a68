"""A stream's posterior and its sampler's record, in the form that ArviZ reads."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

import ewa_pp
from ewa_pp.core import Array, InputError, compat, tiles
from ewa_pp.evidence import Evidence, Posterior, Problem, Stream
from ewa_pp.sequences.snapshot import Snapshot

MAX_POINTWISE = 25_000_000  # draws × rows, which is 200 MB
_PRIOR_DRAWS = 1000
_DRAW = ("chain", "draw")


Variables = dict[str, tuple[tuple[str, ...], Array]]


def _variables(posterior: Posterior, points: Array) -> Variables:
    """θ and the other latent variables at points (chains, draws, p), with their dimensions."""
    grid, flat = points.shape[:2], points.reshape(-1, points.shape[-1])
    found: Variables = {}
    for name, values in (posterior.latents(flat) | {"theta": posterior.coefficients(flat)}).items():
        dims = [f"{name}_dim_{k}" for k in range(values.ndim - 1)]
        dims = ["coefficient"] if name in ("theta", *posterior.by_coefficient) else dims
        found[name] = (*_DRAW, *dims), values.reshape(*grid, *values.shape[1:])
    return {"theta": found["theta"]} | found


def _by_row(posterior: Posterior, points: Array, work: Callable[..., Array]) -> Variables:
    """For each of the points (chains, draws, p), the n values that `work(thetas, scales)` gives."""
    flat = points.reshape(-1, points.shape[-1])
    thetas, scales = posterior.coefficients(flat), posterior.scales(flat)
    parts = [work(thetas[k], None if scales is None else scales[k]) for k in tiles(len(flat), 64)]
    return {"y": ((*_DRAW, "row"), np.concatenate(parts).reshape(*points.shape[:2], -1))}


def _replicated(problem: Problem, rng: Generator, thetas: Array, scales: Array | None) -> Array:
    """New outcomes (k, n) for the rows so far, one set at each of `thetas` (k, p)."""
    family, rows = problem.family, problem.rows
    eta = np.array([(family.predictor(rows.X, theta).T + rows.offset).T for theta in thetas])
    scales = None if scales is None else scales[:, None]
    return family.replicate(eta, rows.trials.astype(np.int64), scales, rng)


def to_arviz(
    snapshot: Snapshot, log_likelihood: bool | None, posterior_predictive: bool | None
) -> Any:
    """The groups that docs/api.md lists. The two that grow with the rows may be left out."""
    problem, posterior = snapshot.problem, snapshot.posterior
    if problem.rows.n == 0:
        raise InputError("to_arviz needs at least one row")
    draws, path = posterior.draws, snapshot.path
    prior = posterior.prior_points(_PRIOR_DRAWS, problem.generator(Stream.PRIOR))
    variables, grid = _variables(posterior, draws.points), draws.log_density.shape
    log_priors = posterior.log_priors(draws.points.reshape(-1, draws.points.shape[-1]))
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
    groups["log_prior"] = {name: (_DRAW, logs.reshape(grid)) for name, logs in log_priors.items()}
    small = draws.log_density.size * problem.rows.n <= MAX_POINTWISE
    if small if log_likelihood is None else log_likelihood:
        logs = partial(problem.family.pointwise, problem.rows, slice(None))
        groups["log_likelihood"] = _by_row(posterior, draws.points, lambda *at: logs(*at).T)
    if small if posterior_predictive is None else posterior_predictive:
        work = partial(_replicated, problem, problem.generator(Stream.PREDICTIVE))
        with suppress(*[] if posterior_predictive else [InputError]):  # a family of your own
            groups["posterior_predictive"] = _by_row(posterior, draws.points, work)
    return assembled(groups, {"coefficient": snapshot.names}, snapshot.evidence)


def assembled(groups: Mapping[str, Any], coords: Mapping[str, Any], evidence: Evidence) -> Any:
    """ArviZ's container of these groups. A dimension that has no `coords` counts from 0."""
    from xarray import Dataset

    about = {"inference_library": "ewa_pp", "inference_library_version": ewa_pp.__version__}
    datasets = {}
    for group, content in groups.items():
        data = Dataset(content, attrs=about)
        labels = {dim: np.array(coords.get(str(dim)) or range(k)) for dim, k in data.sizes.items()}
        datasets[group] = data.assign_coords(labels)
    datasets["sample_stats"].attrs |= {
        "log_evidence": evidence.estimate,
        "log_evidence_se": evidence.se,
        "log_evidence_lower": evidence.lower,
        "method": evidence.method,
    }
    return compat.inference_data(datasets)
