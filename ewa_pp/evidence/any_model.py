"""The evidence of any PyMC model with continuous latent variables."""

import hashlib
import math
import warnings
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ewa_pp.core import compat
from ewa_pp.core.errors import AssumptionError, InputError, ReliabilityWarning, check_integer
from ewa_pp.core.linalg import Array
from ewa_pp.evidence.estimators import SMC, Bridge, Method, Variational, as_method
from ewa_pp.graphs.batched import BatchedModel, shared_inputs
from ewa_pp.sampling import annealing
from ewa_pp.sampling.diagnostics import diagnosed, weight_diagnostics
from ewa_pp.sampling.mixture import StudentMixture
from ewa_pp.sampling.results import Draws, Evidence
from ewa_pp.sampling.tempering import Path
from ewa_pp.sampling.weights import effective_size, log_mean_exp, standard_error

_RISK = math.log(2000)  # `lower` fails as rarely as that of `log_evidence` at its default δ
_TARGET_SE = 0.008
_compiled: WeakKeyDictionary[Any, tuple[Any, BatchedModel]] = WeakKeyDictionary()


def _batched(model: Any) -> BatchedModel:
    """The model's graphs. They are compiled again only if its variables or data have changed."""
    variables = model.basic_RVs + model.potentials
    values = [model.rvs_to_values[variable] for variable in model.basic_RVs]
    data = [leaf.get_value() for leaf in shared_inputs(variables + values)[0]]
    key = variables, values, [(a.shape, hashlib.sha256(a.tobytes()).digest()) for a in data]
    if model not in _compiled or _compiled[model][0] != key:
        _compiled[model] = key, BatchedModel(model)
    return _compiled[model][1]


def _given_points(model: BatchedModel, idata: Any) -> Array:
    """The user's draws as points (chains, draws, p). A lone chain is cut in two."""
    posterior = getattr(idata, "posterior", None)
    if posterior is None:
        raise InputError("idata has no posterior group: pass the result of pm.sample")
    parts = []
    for name, shape in model.shapes.items():
        if name not in posterior.data_vars:
            raise InputError(f"idata.posterior has no draws of the latent variable {name!r}")
        values = posterior[name].transpose("chain", "draw", ...).to_numpy()
        if values.shape[2:] != shape:
            raise InputError(
                f"{name!r} has shape {values.shape[2:]} in idata, but {shape} in the model"
            )
        parts.append(values.reshape(-1, *shape))
    chains, draws = values.shape[:2]
    if draws < 40:
        raise InputError(f"idata has {draws} draws a chain, but bridge sampling needs at least 40")
    points = model.points_of(parts).reshape(chains, draws, -1)
    return points if chains > 1 else points[0, draws % 2 :].reshape(2, draws // 2, -1)


def _from_idata(
    model: BatchedModel, points: Array, rng: np.random.Generator
) -> tuple[annealing.Annealer, Draws]:
    """A mixture fitted to the first half of each chain, and the second halves for the bridge."""
    densities = model.log_joint(points.reshape(-1, model.size)).reshape(points.shape[:2])
    if not np.isfinite(densities).all():
        raise InputError("some draws in idata are impossible under this model: are they its own?")
    half = points.shape[1] // 2
    first = points[:, :half].reshape(-1, model.size)
    mixture = StudentMixture.first(first).refitted(first, np.zeros(len(first)))
    moved = np.diff(densities, axis=1)[:, half - 1 :] != 0
    draws = Draws(points[:, half:], densities[:, half:], moved.astype(float))
    return annealing.Annealer(model.log_joint, mixture, first).piloted(1024, rng), draws


def _explored(model: BatchedModel, most: int, rng: np.random.Generator) -> annealing.Annealer:
    points = model.prior_points(annealing.explorers(most, model.observations, model.size), rng)
    return annealing.explore(Path(model.log_prior, model.log_joint), points, rng)


def _by_smc(model: BatchedModel, settings: SMC, rng: np.random.Generator) -> Evidence:
    annealer, most = _explored(model, settings.particles, rng), max(8 * settings.particles, 32)
    wanted = min(max(round(annealer.variance / _TARGET_SE**2), 2048), most)
    lower, logs = annealer.certified(_RISK, wanted, rng)
    if (missing := annealer.affordable(wanted) - len(logs)) > 64:
        logs = np.append(logs, annealer.runs(missing, rng))
    diagnostics = {"ess": effective_size(logs), **weight_diagnostics(logs)}
    diagnostics |= {"draws": len(logs), "stages": annealer.stages}
    return diagnosed(float(log_mean_exp(logs)), standard_error(logs), lower, "smc", diagnostics)


def _by_bridge(
    model: BatchedModel, settings: Bridge, idata: Any, rng: np.random.Generator
) -> Evidence:
    most, extra = min(settings.max_draws, SMC().particles), dict[str, float]()
    if idata is None:
        annealer = _explored(model, most, rng)
        draws = annealer.chains(annealer.draw_count(settings), rng)
        lower = annealer.certified(_RISK, settings.max_draws, rng)[0]
        return annealer.bridged(draws, lower, settings, rng, extra)
    annealer, draws = _from_idata(model, _given_points(model, idata), rng)
    try:  # chains that all missed a mode look healthy, so a run from the prior checks them
        own = _by_smc(model, SMC(most), rng)
    except AssumptionError:
        lower = annealer.certified(_RISK, settings.max_draws, rng)[0]
    else:
        lower = own.lower
        extra = {"own_estimate": own.estimate, "own_se": own.se} if own.reliable else {}
    return annealer.bridged(draws, lower, settings, rng, extra)


def model_evidence(
    model: Any, method: str | Method = "smc", idata: Any = None, seed: int = 0
) -> Evidence:
    """The log evidence of a PyMC model: the log integral of its joint density, as PyMC writes it.

    Potentials count as likelihood. Flat priors and discrete latent variables are refused. The
    model is left as it is, and its compiled graphs are kept for the next call.

    Parameters
    ----------
    model : pm.Model
    method : str or settings
        "smc" tempers particles from the prior, and "bridge" bridges to posterior chains; or
        `SMC(...)` or `Bridge(...)`.
    idata : optional
        The result of `pm.sample` on this model. The bridge then uses those chains, whatever
        `method` is named.
    seed : int

    Returns
    -------
    Evidence
        `lower` is above the truth with probability at most 0.0005. A `ReliabilityWarning` is
        issued for each diagnostic that fails.
    """
    settings, rng = as_method(method), np.random.default_rng(check_integer("seed", seed, 0))
    if not isinstance(model, compat.pymc().Model):
        raise InputError(f"model must be a pm.Model, not a {type(model).__name__}")
    if isinstance(settings, Variational):
        raise AssumptionError('the variational bound is for GLMs; use "smc" or "bridge"')
    batched = _batched(model)
    if isinstance(settings, SMC) and idata is None:
        found = _by_smc(batched, settings, rng)
    else:
        found = _by_bridge(
            batched, settings if isinstance(settings, Bridge) else Bridge(), idata, rng
        )
    if batched.ordered:
        mass = annealing.log_prior_mass(batched, batched.prior_points(1024, rng), rng)
        found = replace(found, diagnostics={**found.diagnostics, "log_prior_mass": mass})
        warnings.warn(
            f"PyMC does not renormalise the ordered prior of {', '.join(batched.ordered)}. For a "
            f"Bayes factor, subtract diagnostics['log_prior_mass'] = {mass:.3f} from the estimate.",
            stacklevel=2,
        )
    for message in found.warnings:
        warnings.warn(message, ReliabilityWarning, stacklevel=2)
    return found
