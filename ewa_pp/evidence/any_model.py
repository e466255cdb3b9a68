"""The evidence of any PyMC model with continuous latent variables."""

import hashlib
import math
import warnings
from dataclasses import replace
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.random import Generator

from ewa_pp.core import MONTE_CARLO_SHARE, Array, compat
from ewa_pp.core.errors import AssumptionError, InputError, ReliabilityWarning, check_integer
from ewa_pp.evidence.estimators import SMC, Estimator, Explore, as_method
from ewa_pp.evidence.prior_mass import Mass, measure
from ewa_pp.graphs.batched import BatchedModel
from ewa_pp.graphs.rewrites import shared_inputs
from ewa_pp.sampling import PARTICLES, Annealer, Effort, Path, StudentMixture, annealing
from ewa_pp.sampling.proposal import Sample, Target
from ewa_pp.sampling.results import Draws, Evidence

_RISK = -math.log(0.05 * MONTE_CARLO_SHARE)  # as for `log_evidence` at its default δ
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


def _halves(model: BatchedModel, points: Array, rng: Generator) -> tuple[Annealer, Draws]:
    """A sampler fitted to the first halves of the chains, and their second halves."""
    densities = model.log_joint(points.reshape(-1, model.size)).reshape(points.shape[:2])
    if not np.isfinite(densities).all():
        raise InputError("some draws in idata are impossible under this model: are they its own?")
    half = points.shape[1] // 2
    first, moved = points[:, :half].reshape(-1, model.size), np.diff(densities)[:, half - 1 :] != 0
    mixture, draws = StudentMixture.first(first).refitted(first), densities[:, half:]
    pilot = Sample(first, densities[:, :half].ravel(), mixture.log_density(first))
    sampler = Annealer(Target(model.log_joint), mixture, pilot).piloted(1024, rng)
    return sampler, Draws(points[:, half:], draws, 1.0 * moved)


def _bridged(
    sampler: Annealer, draws: Draws, effort: Effort, explore: Explore, rng: Generator
) -> Evidence:
    try:  # chains that all missed a mode look healthy, so a run from the prior checks them
        own = SMC(min(effort.max_draws, PARTICLES)).integrate(explore, _RISK, rng)
        lower, extra = own.lower, {"own_estimate": own.estimate, "own_se": own.se}
        extra = extra if own.reliable else {}
    except AssumptionError:
        lower, extra = sampler.certified(_RISK, effort.max_draws, rng)[0], {}
    return sampler.bridged(draws, lower, effort, rng, **extra)


def _charged(found: Evidence, mass: Mass, run: Annealer, draws: int, rng: Generator) -> Evidence:
    risk = _RISK + math.log(2)  # shared with the bound on the mass
    lower = mass.charged(run, risk).certified(risk, draws, rng)[0]
    found = replace(found, estimate=found.estimate - mass.excess, se=math.hypot(found.se, mass.se))
    return replace(found, lower=lower, diagnostics={**found.diagnostics, **mass.diagnostics})


def model_evidence(
    model: Any, method: str | Estimator = "smc", idata: Any = None, seed: int = 0
) -> Evidence:
    """The log evidence of a PyMC model: the log integral of its joint density.

    Potentials count as likelihood. Flat priors and discrete latent variables are refused. A
    prior that is not known to be normalised has its mass measured, and any excess taken off. The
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

    References
    ----------
    Neal (2001), Annealed importance sampling; Meng and Wong (1996), for the bridge.
    """
    settings, rng = as_method(method), np.random.default_rng(check_integer("seed", seed, 0))
    if not isinstance(model, compat.pymc().Model):
        kind = type(model)
        advice = ": after its build(), pass its .backend.model" * kind.__module__.startswith(
            "bambi"
        )
        raise InputError(
            f"model must be a pm.Model, not a {kind.__module__}.{kind.__name__}{advice}"
        )
    batched = _batched(model)

    @cache
    def explore(most: int) -> Annealer:
        size = annealing.explorers(most, batched.observations, batched.size)
        path = Path(batched.log_prior, Target(batched.log_joint))
        return annealing.explore(path, batched.prior_points(size, rng), rng)

    effort, fitted = settings.effort, None
    if idata is None:
        found = settings.integrate(explore, _RISK, rng)
    else:
        fitted, draws = _halves(batched, _given_points(batched, idata), rng)
        found = _bridged(fitted, draws, effort, explore, rng)
    if batched.ordered or batched.unvetted:
        try:
            mass = measure(batched, batched.prior_points(1024, rng), rng)
        except AssumptionError:  # a prior that cannot be sampled is reached from the posterior
            if fitted is None:
                raise
            mass = measure(batched, fitted.draw(1024, rng).points, rng, fitted.proposal.log_density)
    if batched.unvetted:
        sampler = fitted or explore(min(effort.max_draws, PARTICLES))
        found = _charged(found, mass, sampler, effort.max_draws, rng)
    if batched.ordered:
        cut = min(mass.estimate, 0.0)
        found = replace(found, diagnostics={**found.diagnostics, "log_prior_mass": cut})
        warnings.warn(
            f"PyMC does not renormalise the ordered prior of {', '.join(batched.ordered)}. For a "
            f"Bayes factor, subtract diagnostics['log_prior_mass'] = {cut:.3f} from the estimate.",
            stacklevel=2,
        )
    for message in found.warnings:
        warnings.warn(message, ReliabilityWarning, stacklevel=2)
    return found
