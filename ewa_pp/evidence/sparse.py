"""The posterior under a spike-and-slab prior: a sum over supports, each with a Gaussian prior."""

import math
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from ewa_pp.core import Array, Basis, Certificate, MultivariateNormal
from ewa_pp.data import Rows
from ewa_pp.evidence.posterior import Posterior, posterior_under
from ewa_pp.evidence.problem import Problem, Stream
from ewa_pp.evidence.supports import ENOUGH, Submodel, search, submodel
from ewa_pp.optimize import variational
from ewa_pp.priors import SpikeSlab
from ewa_pp.sampling import Draws, Effort, Evidence, Sample, StudentT, diagnosed
from ewa_pp.sampling.bridge import independence_chains
from ewa_pp.sampling.population import LEAST_BATCH, Population, resampled_population
from ewa_pp.sampling.weights import effective_size, log_mean_exp, standard_error

_DRAWS = 8192  # at the default `target_se`
_REFRESH_SUPPORTS = 100


class SparsePosterior(Posterior):
    """A point is θ itself, with exact zeros."""

    label, by_coefficient = "search", ("included", "slab")

    def __init__(self, problem: Problem, prior: SpikeSlab) -> None:
        super().__init__(problem)
        self._prior = prior
        self._by_size = prior.log_probabilities(problem.size)
        self._precision = self.effort.target_se / Effort.target_se
        wanted = _DRAWS / np.clip(self._precision, 1e-6, 4.0) ** 2
        self._draws = min(round(wanted), self.effort.max_draws)

    @cached_property
    def _search(self) -> tuple[list[Submodel], float]:
        return search(self.problem.loss, self._prior, enough=ENOUGH * min(self._precision, 1.0))

    def _lower(self, model: Submodel) -> float:
        """A certified lower bound on log π(S) + log Z_S."""
        if not model.support:
            return model.log_mass - model.loss.rounding(model.laplace.mean)
        fit = variational.fit(model.loss, model.prior, model.laplace, tolerance=1e-3)
        return float(self._by_size[len(model.support)]) + fit.lower

    @cached_property
    def variational_bound(self) -> Certificate:
        models = self._search[0]
        bounds = [self._lower(m) for m in models if m.log_mass > models[0].log_mass - 12]
        source = "deterministic variational bounds, summed over the supports that a search found"
        return Certificate(-float(logsumexp(bounds)), Basis.BOUND, source)

    @property
    def certificate(self) -> Certificate:
        return self.variational_bound

    def _sample(self, models: list[Submodel], size: int, rng: np.random.Generator) -> Sample:
        """Independent draws of a support by its mass, and then of θ about its fit."""
        shares = softmax([model.log_mass for model in models])
        chosen = rng.choice(len(models), size, p=shares)
        points, logs = np.zeros((size, self.problem.size)), np.empty((2, size))
        for index in np.unique(chosen):
            model, own = models[index], np.flatnonzero(chosen == index)

            def target(thetas: Array, model: Submodel = model) -> Array:
                return model.prior.log_density(thetas) - model.loss.batch(thetas)

            if model.support:
                part = StudentT.around(model.laplace).sample(target, len(own), rng)
                points[np.ix_(own, model.support)] = part.points
                logs[:, own] = part.log_target, part.log_proposal
                logs[0, own] += self._by_size[len(model.support)]
            else:
                logs[:, own] = [[model.log_mass], [0.0]]
            logs[1, own] += math.log(shares[index])
        return Sample(points, logs[0], logs[1])

    def log_weights(self, size: int, rng: np.random.Generator) -> Array:
        return self._sample(self._search[0], size, rng).log_weights

    @cached_property
    def evidence(self) -> Evidence:
        (models, left), lower = self._search, -self.certificate.loss
        logs = self.log_weights(self._draws, self.problem.generator(Stream.BRIDGE))
        # The mass on the frontier is only a guess, so all of it counts as error too.
        unseen = math.log1p(left)
        diagnostics = {"supports": float(len(models)), "unseen": unseen}
        diagnostics |= {"draws": float(self._draws), "ess": effective_size(logs)}
        se = math.hypot(standard_error(logs), unseen)
        return diagnosed(float(log_mean_exp(logs)) + unseen, se, lower, "search", diagnostics)

    def _embedded(self, model: Submodel) -> Array:
        theta = np.zeros(self.problem.size)
        theta[list(model.support)] = model.laplace.mean
        return theta

    @cached_property
    def mode(self) -> Array:
        """The MAP within the most probable support."""
        problem = self.problem
        return self._embedded(self._search[0][0]) if problem.rows.n else np.zeros(problem.size)

    def best_comparator(self, theta: Array) -> Array:
        support = tuple(np.flatnonzero(theta).tolist())
        return self._embedded(submodel(self.problem.loss, self._prior, support))

    def penalty(self, theta: Array) -> float:
        price = self._prior.price(len(theta), int(np.count_nonzero(theta)))
        return float(theta @ theta) / (2 * self._prior.scale**2) + price

    def gaussian_part(self, theta: Array) -> tuple[MultivariateNormal, Rows] | None:
        if self.problem.family.predictors > 1:
            return None
        rows, k = self.problem.rows, int(np.count_nonzero(theta))
        own = rows.changed(X=rows.X[:, theta != 0])
        return MultivariateNormal(np.zeros(k), np.eye(k) / self._prior.scale), own

    @cached_property
    def draws(self) -> Draws:
        rng, models = self.problem.generator(Stream.CHAINS), self._search[0]
        sizes = LEAST_BATCH, min(_DRAWS, self.effort.max_draws)
        pilot, offers = (self._sample(models, size, rng) for size in sizes)
        return independence_chains(offers, pilot, rng).thinned()

    def latents(self, points: Array) -> dict[str, Array]:
        """Where a coefficient is left out, the data say nothing of its slab."""
        unseen = self.problem.generator(Stream.SLAB).normal(0.0, self._prior.scale, points.shape)
        return {"included": (points != 0).astype(int), "slab": np.where(points, points, unseen)}

    def log_priors(self, points: Array) -> dict[str, Array]:
        d, found = self.problem.size, self.latents(points)
        slab = MultivariateNormal(np.zeros(d), np.eye(d) / self._prior.scale)
        support = self._by_size[np.count_nonzero(points, axis=1)]
        return {"included": support, "slab": slab.log_density(found["slab"])}

    def prior_points(self, size: int, rng: np.random.Generator) -> Array:
        d = self.problem.size
        sizes = rng.choice(d + 1, size, p=softmax(-math.log(2) * np.arange(d + 1)))
        included = rng.permuted(np.arange(d) < sizes[:, None], axis=1)
        return included * rng.normal(0.0, self._prior.scale, (size, d))

    def populate(self, size: int, rng: np.random.Generator, old: Population) -> Population:
        models, left = search(self.problem.loss, self._prior, _REFRESH_SUPPORTS)
        sample = self._sample(models, max(2 * size, LEAST_BATCH), rng)
        fresh, unseen = resampled_population(sample, size, rng), math.log1p(left)
        se = math.hypot(fresh.se, unseen)
        return fresh._replace(log_evidence=fresh.log_evidence + unseen, se=se)


@posterior_under.register
def _(prior: SpikeSlab, problem: Problem) -> Posterior:
    return SparsePosterior(problem, prior)
