"""The posterior of a GLM under a Gaussian prior, where there is no closed form."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ewa_pp.core.linalg import Array, MultivariateNormal
from ewa_pp.evidence.conjugate import ConjugatePosterior
from ewa_pp.evidence.estimators import Auto, Bridge, Variational
from ewa_pp.evidence.posterior import Posterior, posterior_under
from ewa_pp.evidence.problem import Problem, Stream
from ewa_pp.optimize import variational
from ewa_pp.priors import GaussianPrior
from ewa_pp.sampling import certify
from ewa_pp.sampling.bridge import bridged, draw_count, independence_chains, shown_draws
from ewa_pp.sampling.population import (
    LEAST_BATCH,
    Population,
    fresh_population,
    tempered_population,
)
from ewa_pp.sampling.proposal import Sample, StudentT, tune
from ewa_pp.sampling.results import MONTE_CARLO_SHARE, Certificate, Draws, Evidence
from ewa_pp.sampling.tempering import CrankNicolson, Path, Tempered, temper
from ewa_pp.sampling.weights import effective_size, log_mean_exp, standard_error

_PILOT = 512


class _Pilot(NamedTuple):
    """A frozen proposal, its weights' expected relative variance, and the draws that chose it."""

    proposal: StudentT
    variance: float
    sample: Sample


class SampledPosterior(Posterior):
    """A variational fit, and importance samples around it."""

    def __init__(self, problem: Problem, prior: MultivariateNormal) -> None:
        super().__init__(problem)
        self._prior = prior
        self._settings = problem.method if isinstance(problem.method, Bridge) else Bridge()

    @property
    def gaussian_prior(self) -> MultivariateNormal:
        return self._prior

    def penalty(self, theta: Array) -> float:
        return float(self._prior.penalty(theta))

    def log_density(self, thetas: Array) -> Array:
        """Log prior plus log likelihood at `thetas` (k, d), shape (k,)."""
        return self._prior.log_density(thetas) - self.problem.loss.batch(thetas)

    @cached_property
    def _laplace(self) -> MultivariateNormal:
        return variational.laplace(self.problem.loss, self._prior)

    @property
    def mode(self) -> Array:
        return self._laplace.mean

    @cached_property
    def fit(self) -> variational.Fit:
        """The variational Gaussian and its bound."""
        return variational.fit(self.problem.loss, self._prior, self._laplace)

    def _underdispersed(self, fit: variational.Fit) -> bool:
        """Whether the fit is far too narrow, as beside the wall of an exponential."""
        return fit.law.log_det > self._laplace.log_det + 1

    def _temper(
        self, fit: variational.Fit, size: int, rng: np.random.Generator
    ) -> Tempered[CrankNicolson]:
        start = StudentT(self._laplace if self._underdispersed(fit) else fit.law, 3.0)
        sample = start.sample(self.log_density, size, rng)
        path = Path(start.log_density, self.log_density)
        return temper(path, sample, CrankNicolson(start.shape), rng)

    @cached_property
    def _pilot(self) -> _Pilot:
        rng, most = self.problem.generator(Stream.PILOT), self._settings.max_draws
        proposal, d = StudentT.around(self.fit.law), self.problem.rows.d
        sample = proposal.sample(self.log_density, min(_PILOT, most), rng)
        narrow = self._underdispersed(self.fit)
        if most > _PILOT and (narrow or effective_size(sample.log_weights) < 0.75 * _PILOT):
            size = min(8 * _PILOT, most)
            if narrow or d <= 20:  # beyond that, sampled moments are noisier than the fit's
                proposal = StudentT(self._temper(self.fit, size // 2, rng).mover.shape, 6.0 + d)
            sample = proposal.sample(self.log_density, size, rng)
        return _Pilot(*tune(proposal, sample), sample)

    @cached_property
    def certificate(self) -> Certificate:
        problem = self.problem
        if problem.rows.n == 0:
            return Certificate(0.0, "the absence of data")
        lower = self.fit.lower
        if isinstance(problem.method, Variational):
            return self.fit.certificate
        pilot, risk = self._pilot, certify.log_risk(problem.delta, problem.rows.n)
        plan = certify.plan(pilot.variance, risk, self._settings.max_draws)
        # Draws are spent only where the pilot says that they may beat the variational bound.
        logs = pilot.sample.log_weights
        if log_mean_exp(logs) - standard_error(logs) - lower > min(plan.gap, 0.1):
            rng = problem.generator(Stream.CERTIFICATE)
            fresh = pilot.proposal.sample(self.log_density, plan.groups * plan.size, rng)
            bound = certify.markov_bound(fresh.log_weights, plan.groups, risk)
            lower = max(lower, bound - problem.loss.rounding(self.mode))
        source = "a certified lower bound on the evidence (variational or Monte Carlo)"
        return Certificate(-lower, source, 1 - MONTE_CARLO_SHARE)

    def _chains(self, size: int) -> Draws:
        rng, pilot = self.problem.generator(Stream.CHAINS), self._pilot
        offers = pilot.proposal.sample(self.log_density, size, rng)
        return independence_chains(offers, pilot.sample, rng)

    @cached_property
    def draws(self) -> Draws:
        return self._chains(shown_draws(self._pilot.variance, self._settings)).thinned()

    @cached_property
    def evidence(self) -> Evidence:
        method = self.problem.method
        if self.problem.rows.n == 0:
            return Evidence(0.0, 0.0, 0.0, "bridge" if isinstance(method, Auto) else method.name)
        lower = -self.certificate.loss
        if isinstance(method, Variational):
            return Evidence(lower, math.nan, lower, method.name)
        proposal, count = self._pilot.proposal, draw_count(self._pilot.variance, self._settings)
        fresh = proposal.sample(self.log_density, count, self.problem.generator(Stream.BRIDGE))
        extra = {"variational_bound": self.fit.lower}
        return bridged(
            self._chains(count), proposal.log_density, fresh, lower, self._settings, extra
        )

    def prior_points(self, size: int, rng: np.random.Generator) -> Array:
        return self._prior.locate(rng.standard_normal((size, len(self._prior.mean))))

    def _fresh(
        self, proposal: StudentT, floor: float, size: int, rng: np.random.Generator
    ) -> Population | None:
        return fresh_population(partial(proposal.sample, self.log_density), floor, size, rng)

    def populate(self, size: int, rng: np.random.Generator, old: Population) -> Population:
        """Draw afresh around the variational fit, anchoring log Z anew: errors do not add up."""
        fit = variational.fit(self.problem.loss, self._prior, self._laplace, tolerance=0.01)
        if not self._underdispersed(fit):
            fresh = self._fresh(StudentT.around(fit.law), fit.lower, size, rng)
            if fresh is not None:
                return fresh
        run = self._temper(fit, max(size, LEAST_BATCH), rng)
        fresh = self._fresh(StudentT.around(run.mover.shape), fit.lower, size, rng)
        return (fresh or tempered_population(run, size, rng))._replace(acceptance=run.acceptance)


@posterior_under.register
def _(prior: GaussianPrior, problem: Problem) -> Posterior:
    family = problem.family
    if family.least_squares and (family.free_scale or isinstance(problem.method, Auto)):
        return ConjugatePosterior(problem, family, prior)
    return SampledPosterior(problem, prior.law(family, problem.rows))
