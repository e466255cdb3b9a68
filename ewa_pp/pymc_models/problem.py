"""A user's PyMC model as a stream needs it: compiled once, and its evidence after any rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ewa_pp.core import Array, Basis, Certificate, ErrorBudget, compat
from ewa_pp.evidence.problem import Stream, keyed
from ewa_pp.graphs.compile import compiles
from ewa_pp.pymc_models import rowwise
from ewa_pp.pymc_models.batched import BatchedModel
from ewa_pp.pymc_models.prior_mass import check_constants, measure
from ewa_pp.pymc_models.row_likelihood import RowLikelihood, Table
from ewa_pp.pymc_models.vetting import check_model
from ewa_pp.sampling import PARTICLES, Annealer, Draws, Effort, Evidence, Path, Target, annealing
from ewa_pp.sampling.gradients import GradientAnnealer, explore_with_gradients

_EFFORT = Effort(target_se=0.008, max_draws=32768)


class CompiledModel:
    """A model's prior and likelihood, once the theorem is seen to hold for them.

    Attributes
    ----------
    prior : BatchedModel
        Its vector is the parameter: the latent variables on their own scale, joined.
    data, outcomes : dicts
        By name, the first batch of each `pm.Data` that is a row; and each one that is observed,
        with its variable.
    points, parameters : arrays (k, ·)
        Draws from the prior, on the real line and on their own scale.
    """

    def __init__(self, model: Any, names: Sequence[str] | None) -> None:
        check_model(model)
        outcomes = rowwise.outcomes_of(model)
        rows = rowwise.rows_of(model, outcomes.values(), names)
        rowwise.check_theorem(model, outcomes, rows)
        self.data = {data.name: data.get_value() for data in rows}
        self.outcomes = {data.name: rv for rv, data in outcomes.items()}
        with compat.building():
            vector = compat.tensor().concatenate([rv.ravel() for rv in model.free_RVs])
        self.prior, rng = BatchedModel(model, vector), np.random.default_rng(0)
        self.likelihood = RowLikelihood(model, rows, self.prior.shapes)
        self.points = self.prior.prior_points(PARTICLES, rng)
        self.parameters = self.prior.evaluate(self.points)[1]
        self.mass = measure(self.prior, self.points[:1024], rng)
        check_constants(self.prior, self.mass)


@dataclass(frozen=True, eq=False)
class ModelProblem:
    """A compiled model, its rows so far, and the settings chosen in advance."""

    model: CompiledModel
    rows: Table
    budget: ErrorBudget
    seed: int

    @property
    def n(self) -> int:
        return len(self.rows[0])

    def generator(self, stream: Stream) -> np.random.Generator:
        return keyed(self.seed, self.n, stream)

    def loss(self, parameters: Array) -> Array:
        """The total log loss (k,) at `parameters` (k, p) on their own scale."""
        return self.model.likelihood.loss(parameters, self.rows)

    def slopes(self, parameters: Array) -> Array:
        """Its gradient, (k, p)."""
        return self.model.likelihood.slopes(parameters, self.rows)

    def log_joint(self, points: Array) -> Array:
        """Log prior plus log likelihood (k,) at points (k, ·) on the real line."""
        log_prior, parameters = self.model.prior.evaluate(points)
        return log_prior - self.model.mass.excess - self.loss(parameters)

    def gradient(self, points: Array) -> Array:
        """The gradient of `log_joint`."""
        prior = self.model.prior
        return prior.gradient(points, -self.slopes(prior.evaluate(points)[1]))

    @cached_property
    def sampler(self) -> Annealer:
        """Frozen by a pilot run, which certifies nothing."""
        prior, points = self.model.prior, self.model.points
        points = points[: annealing.explorers(PARTICLES, self.n, prior.size)]
        path = Path(prior.log_prior, Target(self.log_joint, self.gradient))
        rng = self.generator(Stream.PILOT)
        return explore_with_gradients(
            path, points, rng, lambda: compiles(lambda: self.gradient(points[:1]))
        )

    @cached_property
    def certificate(self) -> Certificate:
        """An upper bound on −log Z_n, from runs that are drawn after all else is settled."""
        if not self.n:
            return Certificate(0.0, Basis.BOUND, "the absence of data")
        mass, rng = self.model.mass, self.generator(Stream.CERTIFICATE)
        risk = self.budget.risk(self.n, 2 if self.model.prior.unvetted else 1)
        lower = mass.charged(self.sampler, risk).certified(risk, _EFFORT.max_draws, rng)[0]
        source = "a certified Monte Carlo lower bound on the evidence"
        loss = 1e-12 * (abs(lower) + self.n) - lower - mass.excess
        return Certificate(loss, Basis.MONTE_CARLO, source)

    @cached_property
    def draws(self) -> Draws:
        """Markov chains on the posterior, on the real line."""
        size = self.sampler.draw_count(_EFFORT, shown=True)
        return self.sampler.chains(size, self.generator(Stream.CHAINS)).thinned()

    @cached_property
    def evidence(self) -> Evidence:
        if not self.n:
            return Evidence(0.0, 0.0, 0.0, "bridge")
        sampler, lower, rng = self.sampler, -self.certificate.loss, self.generator(Stream.BRIDGE)
        if isinstance(sampler, GradientAnnealer):
            runs = sampler.runs(sampler.affordable(_EFFORT.max_draws), rng)
            found = sampler.two_way(runs, lower, _EFFORT, rng)
        else:
            draws = sampler.chains(sampler.draw_count(_EFFORT), rng)
            found = sampler.bridged(draws, lower, _EFFORT, rng)
        mass = self.model.mass
        cut = {"log_prior_mass": min(mass.estimate, 0.0)} if self.model.prior.ordered else {}
        return replace(found, diagnostics={**found.diagnostics, **mass.diagnostics, **cut})
