"""The estimators. Each is its settings, fixed before any outcome is seen, and owns its steps."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ewa_pp.core import AssumptionError, Certificate, InputError, check_integer
from ewa_pp.evidence import smc
from ewa_pp.evidence.posterior import Posterior
from ewa_pp.evidence.problem import Problem
from ewa_pp.sampling import PARTICLES, Annealer, Effort, Evidence, diagnosed, weight_diagnostics
from ewa_pp.sampling.weights import effective_size, log_mean_exp, standard_error

_ANNEALED_SE, _RUNS_PER_PARTICLE = 0.008, 8


class Estimator:
    """How rows become a certificate and an estimate. By default: no state, and the bridge."""

    name: ClassVar[str]
    label: ClassVar[str] = "bridge"  # as `Evidence.method`
    closed_form: ClassVar[bool] = False  # whether it gives way to one
    summarises: ClassVar[bool] = True  # whether a long stream's summary may stand for its rows

    @property
    def effort(self) -> Effort:
        """The settings for whatever is sampled."""
        return Effort()

    def step(self, state: Any, problem: Problem) -> Any:
        """The state after all the rows of `problem`, from an earlier one or None. That is kept."""
        return None

    def certificate(self, posterior: Posterior, state: Any) -> Certificate:
        """What sets the threshold, after one row or more."""
        return posterior.certificate

    def evidence(self, posterior: Posterior, state: Any) -> Evidence:
        """The estimate of log Z_n, after one row or more."""
        return posterior.evidence

    def explorers(self) -> int:
        """The most particles that may explore a density before it is integrated."""
        return min(self.effort.max_draws, PARTICLES)

    def integrate(self, sampler: Annealer, risk: float, rng: np.random.Generator) -> Evidence:
        """The log integral of any density. The lower bound fails with probability exp(−risk)."""
        effort = self.effort
        draws = sampler.chains(sampler.draw_count(effort), rng)
        lower = sampler.certified(risk, effort.max_draws, rng)[0]
        return sampler.bridged(draws, lower, effort, rng)


@dataclass(frozen=True)
class Auto(Estimator):
    """The closed form where there is one, and otherwise `Bridge`."""

    name, closed_form = "auto", True


@dataclass(frozen=True)
class Bridge(Effort, Estimator):
    """Bridge sampling for the estimate, and a certified bound for the threshold.

    Parameters
    ----------
    target_se : float
        A pilot run chooses the number of draws that should give this standard error.
    max_draws : int
        The most draws spent on each of the chains, the proposal sample and the certified bound.
    max_iterations : int
        The cap on the bridge's fixed-point iteration.

    References
    ----------
    Meng and Wong (1996), Simulating ratios of normalizing constants via a simple identity.
    """

    name = "bridge"

    @property
    def effort(self) -> Effort:
        return self


@dataclass(frozen=True)
class SMC(Estimator):
    """A particle forecaster, which streams. Its own log loss sets the threshold.

    Parameters
    ----------
    particles : int
        Fewer particles give wider sets, and never lower coverage.

    References
    ----------
    Chopin (2002), A sequential particle filter method for static models.
    """

    particles: int = PARTICLES
    name = label = "smc"
    summarises = False  # the least change in a fit gives other particles, and another martingale

    def __post_init__(self) -> None:
        check_integer("particles", self.particles, 2)

    def step(self, state: smc.Particles | None, problem: Problem) -> smc.Particles:
        return smc.advance(state or smc.start(problem, self.particles), problem)

    def certificate(self, posterior: Posterior, state: smc.Particles) -> Certificate:
        """The evidence belongs to another martingale, so the better of the two is not valid."""
        return state.certificate

    def evidence(self, posterior: Posterior, state: smc.Particles) -> Evidence:
        return state.evidence(-posterior.certificate.loss)

    def explorers(self) -> int:
        return self.particles

    def integrate(self, sampler: Annealer, risk: float, rng: np.random.Generator) -> Evidence:
        most = max(_RUNS_PER_PARTICLE * self.particles, 32)
        wanted = min(max(round(sampler.variance / _ANNEALED_SE**2), PARTICLES), most)
        lower, logs = sampler.certified(risk, wanted, rng)
        if (missing := sampler.affordable(wanted) - len(logs)) > 64:
            logs = np.append(logs, sampler.runs(missing, rng))
        found = {"ess": effective_size(logs), **weight_diagnostics(logs)}
        found |= {"draws": len(logs), "stages": sampler.stages}
        return diagnosed(float(log_mean_exp(logs)), standard_error(logs), lower, "smc", found)


@dataclass(frozen=True)
class Variational(Estimator):
    """The deterministic variational bound alone, with no random numbers."""

    name = label = "variational"

    def step(self, state: None, problem: Problem) -> None:
        if not problem.prior.has_variational_bound:
            raise AssumptionError('the variational bound needs a Gaussian prior; use "bridge"')

    def certificate(self, posterior: Posterior, state: None) -> Certificate:
        return posterior.variational_bound

    def evidence(self, posterior: Posterior, state: None) -> Evidence:
        lower = -posterior.variational_bound.loss
        return Evidence(lower, math.nan, lower, posterior.label or self.label)

    def explorers(self) -> int:
        raise AssumptionError('the variational bound is for GLMs; use "smc" or "bridge"')


METHODS: dict[str, type[Estimator]] = {kind.name: kind for kind in (Auto, Bridge, SMC, Variational)}


def as_method(method: str | Estimator) -> Estimator:
    """The default settings that a name stands for; settings are returned as they are."""
    if isinstance(method, Estimator):
        return method
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]()
    raise InputError(
        f"unknown method {method!r}: use one of {', '.join(METHODS)}, or settings such as "
        "SMC(particles=512)"
    )
