"""The posterior of a GLM under a Gaussian prior, where there is no closed form."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ewa_pp.evidence import certify, checks, variational
from ewa_pp.evidence.bridge import independence_chains, optimal_bridge
from ewa_pp.evidence.conjugate import ConjugatePosterior
from ewa_pp.evidence.methods import Auto, Bridge, Variational
from ewa_pp.evidence.posterior import Population, Posterior, posterior_under
from ewa_pp.evidence.problem import Problem, Stream
from ewa_pp.evidence.proposal import Proposal, Sample, tune
from ewa_pp.evidence.results import MONTE_CARLO_SHARE, Certificate, Draws, Evidence
from ewa_pp.evidence.tempering import Tempered, temper
from ewa_pp.evidence.weights import effective_size, log_mean_exp, resample, standard_error
from ewa_pp.families import Gaussian
from ewa_pp.linalg import Array, Gauss
from ewa_pp.priors import GaussianPrior

_PILOT = 512
_LEAST_DRAWS = 1024
_FRESH_SHARE = 0.75  # of the particles' number, wanted as the effective size of a fresh draw
_FRESH_BATCHES = 16
_LEAST_BATCH = 256


class _Pilot(NamedTuple):
    """A frozen proposal, its weights' expected relative variance, and the draws that chose it."""

    proposal: Proposal
    variance: float
    sample: Sample


class SampledPosterior(Posterior):
    """A variational fit, and importance samples around it."""

    def __init__(self, problem: Problem, prior: Gauss) -> None:
        super().__init__(problem)
        self._prior = prior
        self._settings = problem.method if isinstance(problem.method, Bridge) else Bridge()

    @property
    def gaussian_prior(self) -> Gauss:
        return self._prior

    def penalty(self, theta: Array) -> float:
        return float(self._prior.penalty(theta))

    def log_density(self, thetas: Array) -> Array:
        """Log prior plus log likelihood at `thetas` (k, d), shape (k,)."""
        return self._prior.log_density(thetas) - self.problem.loss.batch(thetas)

    @cached_property
    def _laplace(self) -> Gauss:
        return variational.laplace(self.problem.loss, self._prior)

    @property
    def mode(self) -> Array:
        return self._laplace.mean

    @cached_property
    def fit(self) -> variational.Fit:
        """The variational Gaussian and its bound."""
        return variational.fit(self.problem.loss, self._prior, self._laplace)

    def _cramped(self, fit: variational.Fit) -> bool:
        """Whether the fit is far too narrow, as beside the wall of an exponential."""
        return fit.law.log_det > self._laplace.log_det + 1

    def _temper(self, fit: variational.Fit, size: int, rng: np.random.Generator) -> Tempered:
        start = Proposal(self._laplace if self._cramped(fit) else fit.law, 3.0)
        return temper(self.log_density, start, size, rng)

    @cached_property
    def _pilot(self) -> _Pilot:
        rng, most = self.problem.generator(Stream.PILOT), self._settings.max_draws
        proposal, d = Proposal.around(self.fit.law), self.problem.rows.d
        sample = proposal.sample(self.log_density, min(_PILOT, most), rng)
        cramped = self._cramped(self.fit)
        if most > _PILOT and (cramped or effective_size(sample.log_weights) < 0.75 * _PILOT):
            size = min(8 * _PILOT, most)
            if cramped or d <= 20:  # beyond that, sampled moments are noisier than the fit's
                proposal = Proposal(self._temper(self.fit, size // 2, rng).shape, 6.0 + d)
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

    @cached_property
    def _draw_count(self) -> int:
        """Both samples inform the bridge, so each needs about half of what one alone would."""
        wanted = 0.6 * self._pilot.variance / self._settings.target_se**2
        return int(min(max(wanted, _LEAST_DRAWS), self._settings.max_draws))

    @cached_property
    def draws(self) -> Draws:
        rng, pilot = self.problem.generator(Stream.CHAINS), self._pilot
        offers = pilot.proposal.sample(self.log_density, self._draw_count, rng)
        return independence_chains(offers, pilot.sample, rng)

    @cached_property
    def evidence(self) -> Evidence:
        method = self.problem.method
        if self.problem.rows.n == 0:
            return Evidence(0.0, 0.0, 0.0, "bridge" if isinstance(method, Auto) else method.name)
        lower = -self.certificate.loss
        if isinstance(method, Variational):
            return Evidence(lower, math.nan, lower, method.name)
        proposal, draws = self._pilot.proposal, self.draws
        fresh = proposal.sample(
            self.log_density, self._draw_count, self.problem.generator(Stream.BRIDGE)
        )
        at_posterior = draws.log_density - proposal.log_density(draws.points)
        found = optimal_bridge(at_posterior, fresh.log_weights, self._settings.max_iterations)
        diagnostics = {
            **checks.chain_diagnostics(draws),
            **checks.weight_diagnostics(fresh.log_weights),
            "draws": float(self._draw_count),
            "iterations": float(found.iterations),
            "converged": float(found.converged),
            "variational_bound": self.fit.lower,
        }
        return checks.judge(found.estimate, found.se, lower, "bridge", diagnostics)

    def prior_points(self, size: int, rng: np.random.Generator) -> Array:
        return self._prior.locate(rng.standard_normal((size, len(self._prior.mean))))

    def _fresh(
        self, proposal: Proposal, floor: float, size: int, rng: np.random.Generator
    ) -> Population | None:
        """Particles by importance sampling, or None if that fails or falls well below `floor`."""
        batch = max(size, _LEAST_BATCH)
        sample = proposal.sample(self.log_density, batch, rng)
        while True:
            logs = sample.log_weights
            estimate, worth = float(log_mean_exp(logs)), effective_size(logs)
            if worth >= _FRESH_SHARE * batch and estimate > floor - 0.5:
                if len(logs) == size:
                    return Population(sample.points, logs, estimate)
                points = sample.points[resample(logs, size, rng)]
                return Population(points, np.zeros(size), estimate, standard_error(logs))
            if len(logs) >= _FRESH_BATCHES * batch or worth * _FRESH_BATCHES * 2 < len(logs):
                return None
            sample = sample.joined(proposal.sample(self.log_density, batch, rng))

    def populate(self, size: int, rng: np.random.Generator, old: Population) -> Population:
        """Draw afresh around the variational fit, anchoring log Z anew: errors do not add up."""
        fit = variational.fit(self.problem.loss, self._prior, self._laplace, tolerance=0.01)
        if not self._cramped(fit):
            fresh = self._fresh(Proposal.around(fit.law), fit.lower, size, rng)
            if fresh is not None:
                return fresh
        run = self._temper(fit, max(size, _LEAST_BATCH), rng)
        fresh = self._fresh(Proposal.around(run.shape), fit.lower, size, rng)
        if fresh is None:
            points = run.points[resample(np.zeros(len(run.points)), size, rng)]
            fresh = Population(points, np.zeros(size), run.log_evidence, run.se)
        return fresh._replace(acceptance=run.acceptance)


@posterior_under.register
def _(prior: GaussianPrior, problem: Problem) -> Posterior:
    family = problem.family
    if isinstance(family, Gaussian) and (family.sigma is None or isinstance(problem.method, Auto)):
        return ConjugatePosterior(problem, family, prior)
    return SampledPosterior(problem, prior.law(family, problem.rows))
