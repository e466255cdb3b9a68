"""The posterior of a GLM under a Gaussian prior, where there is no closed form."""

import math
from functools import cached_property, partial

import numpy as np

from ewa_pp.core import Array, Basis, Certificate, MultivariateNormal
from ewa_pp.evidence.posterior import Posterior, Tracked
from ewa_pp.evidence.problem import Problem, Stream
from ewa_pp.likelihood.expansion import Expansion
from ewa_pp.optimize import variational
from ewa_pp.sampling import LEAST_BATCH, Sampler, StudentT, Target, certify, tune
from ewa_pp.sampling.population import Population, fresh_population, tempered_population
from ewa_pp.sampling.tempering import CrankNicolson, Path, Tempered, temper
from ewa_pp.sampling.weights import effective_size, log_mean_exp, standard_error

_PILOT, _GOOD_PILOT = 512, 0.75  # its size, and the effective share of it that needs no tempering
_FEW = 64  # the fewest points that a single draw is resampled from
_MOST_MATCHED = 20  # coefficients; beyond that, sampled moments are noisier than the fit's
_ROUGH_FIT = 0.01  # nats left in a fit that is soon replaced
_WARM_GROWTH = 1.02  # the last fit is a good start only once the new rows change it little
_VARIATIONAL = "a deterministic variational bound on the evidence"


class GaussianPosterior(Posterior):
    """A variational fit, and importance samples around it."""

    def __init__(self, problem: Problem, prior: MultivariateNormal) -> None:
        super().__init__(problem)
        self.gaussian_prior = self._prior = prior

    def penalty(self, theta: Array) -> float:
        return float(self._prior.penalty(theta))

    def log_density(self, thetas: Array) -> Array:
        """Log prior plus log likelihood at `thetas` (k, d), shape (k,)."""
        return self._prior.log_density(thetas) - self.problem.loss.batch(thetas)

    def gradient(self, thetas: Array) -> Array:
        """The gradient of `log_density`, (k, d)."""
        pull = self._prior.standardise(thetas) @ self._prior.root
        return -pull - self.problem.loss.derivatives_at(thetas)[1]

    @property
    def target(self) -> Target:
        return Target(self.log_density, self.gradient)

    @cached_property
    def _expansion(self) -> Expansion | None:
        plain = not self.problem.family.free_scale
        return Expansion.of(self.problem.loss, self.fit.law) if plain else None

    def _near_fit(self, thetas: Array, below: bool = False) -> Array:
        """About `log_density`, for the many draws around the fit; never above it, if `below`."""
        if self._expansion is None:
            return self.log_density(thetas)
        return self._prior.log_density(thetas) - self._expansion.batch(thetas, above=below)

    @cached_property
    def _laplace(self) -> MultivariateNormal:
        return variational.laplace(self.problem.loss, self._prior)

    @property
    def mode(self) -> Array:
        return self._laplace.mean

    def fitted(self, guess: MultivariateNormal | None, tolerance: float) -> variational.Fit:
        """A variational fit from a `guess`, or from the Laplace fit, to within `tolerance` nats."""
        return variational.fit(self.problem.loss, self._prior, guess or self._laplace, tolerance)

    @cached_property
    def fit(self) -> variational.Fit:
        """The variational Gaussian and its bound."""
        return self.fitted(None, 1e-4)

    def _underdispersed(self, fit: variational.Fit) -> bool:
        """Whether the fit is far too narrow, as beside the wall of an exponential."""
        return fit.law.log_det > self._laplace.log_det + 1

    def _temper(
        self, fit: variational.Fit, size: int, rng: np.random.Generator
    ) -> Tempered[CrankNicolson]:
        start = StudentT(self._laplace if self._underdispersed(fit) else fit.law, 3.0)
        sample = start.sample(self.log_density, size, rng)
        path = Path(start.log_density, self.target)
        return temper(path, sample, CrankNicolson(start.shape), rng)

    @cached_property
    def sampler(self) -> Sampler[StudentT]:
        rng, most = self.problem.generator(Stream.PILOT), self.effort.max_draws
        proposal, d = StudentT.around(self.fit.law), len(self._prior.mean)
        sample = proposal.sample(self._near_fit, min(_PILOT, most), rng)
        narrow = self._underdispersed(self.fit)
        if most > _PILOT and (narrow or effective_size(sample.log_weights) < _GOOD_PILOT * _PILOT):
            size = min(8 * _PILOT, most)
            if narrow or d <= _MOST_MATCHED:
                proposal = StudentT(self._temper(self.fit, size // 2, rng).mover.shape, 6.0 + d)
            sample = proposal.sample(self._near_fit, size, rng)
        proposal, variance = tune(proposal, sample)
        return Sampler(Target(self._near_fit, self.target.gradient), proposal, sample, variance)

    @cached_property
    def variational_bound(self) -> Certificate:
        return Certificate(-self.fit.lower, Basis.BOUND, _VARIATIONAL)

    @cached_property
    def certificate(self) -> Certificate:
        sampler, risk = self.sampler, self.problem.budget.risk(self.problem.rows.n)
        loss, logs = -self.fit.lower, sampler.pilot.log_weights
        # Draws are spent only where the pilot says that they may beat the variational bound.
        gap = certify.plan(sampler.variance, risk, self.effort.max_draws).gap
        if log_mean_exp(logs) - standard_error(logs) + loss > min(gap, 0.1):
            safe = sampler.aimed(partial(self._near_fit, below=True))
            loss = min(loss, self.sampled_bound(safe, risk))
        source = "a certified lower bound on the evidence (variational or Monte Carlo)"
        return Certificate(loss, Basis.MONTE_CARLO, source)

    def tracked(self, earlier: Tracked | None) -> Tracked:
        n = self.problem.rows.n
        guess = earlier.law if earlier and n <= _WARM_GROWTH * earlier.n else None
        law, lower = self.fitted(guess, _ROUGH_FIT)
        centre = self.coefficients(law.mean[None])[0]
        return Tracked(n, Certificate(-lower, Basis.BOUND, _VARIATIONAL), centre, law)

    def log_priors(self, points: Array) -> dict[str, Array]:
        return {"theta": self._prior.log_density(points)}

    def diagnostics(self) -> dict[str, float]:
        return {"variational_bound": self.fit.lower}

    def prior_points(self, size: int, rng: np.random.Generator) -> Array:
        return self._prior.locate(rng.standard_normal((size, len(self._prior.mean))))

    def _fresh(
        self, proposal: StudentT, floor: float, size: int, rng: np.random.Generator
    ) -> Population | None:
        return fresh_population(partial(proposal.sample, self.log_density), floor, size, rng)

    def population(self, size: int, rng: np.random.Generator) -> Population:
        """An importance sample about the Laplace fit, if that is good enough."""
        wanted = max(2 * size, _FEW)
        sample = StudentT.around(self._laplace).sample(self.log_density, wanted, rng)
        if effective_size(sample.log_weights) >= wanted / 2:
            return Population(sample.points, sample.log_weights, math.nan)
        return self.populate(max(wanted, LEAST_BATCH), rng, None)

    def populate(self, size: int, rng: np.random.Generator, old: Population | None) -> Population:
        """Draw afresh around the variational fit, anchoring log Z anew: errors do not add up."""
        fit = self.fitted(None, _ROUGH_FIT)
        if not self._underdispersed(fit):
            fresh = self._fresh(StudentT.around(fit.law), fit.lower, size, rng)
            if fresh is not None:
                return fresh
        run = self._temper(fit, max(size, LEAST_BATCH), rng)
        fresh = self._fresh(StudentT.around(run.mover.shape), fit.lower, size, rng)
        return (fresh or tempered_population(run, size, rng))._replace(acceptance=run.acceptance)
