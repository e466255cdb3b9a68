"""The posterior after n rows: the one interface behind which each kind of prior does its work."""

import math
from abc import ABC, abstractmethod
from functools import cached_property, singledispatch
from typing import Any, NamedTuple

import numpy as np

from ewa_pp.core import Array, AssumptionError, Certificate, MultivariateNormal
from ewa_pp.data import Rows
from ewa_pp.evidence.problem import Problem, Stream
from ewa_pp.sampling import MIN_ESS, Draws, Evidence, Population, Sampler
from ewa_pp.sampling.weights import effective_size, log_mean_exp, standard_error

_SECOND_DRAWS = 1024


class Tracked(NamedTuple):
    """A certificate after n rows, a point (d,) deep in its set, and the fit behind them."""

    n: int
    certificate: Certificate
    centre: Array
    law: MultivariateNormal | None = None


class Posterior(ABC):
    """Lazily computed facts about one `Problem`. Each is a pure function of that problem.

    The certificate, the estimate and the draws come from `sampler`, unless a subclass knows better.
    """

    label: str | None = None  # as `Evidence.method`, where the estimator makes no difference
    by_coefficient: tuple[str, ...] = ()  # the `latents` that have an entry for each
    gaussian_prior: MultivariateNormal | None = None  # where it is one on θ alone

    def __init__(self, problem: Problem) -> None:
        self.problem, self.effort = problem, problem.method.effort

    @cached_property
    def sampler(self) -> Sampler[Any]:
        """Frozen by a pilot run, which certifies nothing."""
        raise NotImplementedError

    @cached_property
    def variational_bound(self) -> Certificate:
        """A deterministic upper bound on −log Z_n."""
        raise NotImplementedError

    def rounding(self) -> float:
        """An allowance for floating-point error in the log density near its peak."""
        return self.problem.loss.rounding(self.mode)

    def sampled_bound(self, sampler: Sampler[Any], risk: float) -> float:
        """An upper bound on −log Z_n that fails with probability exp(−risk)."""
        rng = self.problem.generator(Stream.CERTIFICATE)
        lower = sampler.certified(risk, self.effort.max_draws, rng)[0]
        return self.rounding() - lower

    @property
    @abstractmethod
    def certificate(self) -> Certificate:
        """A certified upper bound on −log Z_n."""

    def tracked(self, earlier: Tracked | None) -> Tracked:
        """A certificate that is cheap to renew every round, given an `earlier` round's."""
        return Tracked(self.problem.rows.n, self.certificate, self.mode)

    @cached_property
    def evidence(self) -> Evidence:
        """The estimate of log Z_n, with its diagnostics."""
        sampler, effort, generator = self.sampler, self.effort, self.problem.generator
        draws = sampler.chains(sampler.draw_count(effort), generator(Stream.CHAINS))
        lower, extra = -self.certificate.loss, self.diagnostics()
        return sampler.bridged(draws, lower, effort, generator(Stream.BRIDGE), **extra)

    def log_weights(self, size: int, rng: np.random.Generator) -> Array:
        """The logs (size,) of independent estimates of Z_n."""
        return self.sampler.runs(size, rng)

    def second_estimate(self) -> tuple[float, float]:
        """log Z_n by a route that shares no draw with `evidence`, and its standard error."""
        logs = self.log_weights(_SECOND_DRAWS, self.problem.generator(Stream.SECOND_ESTIMATE))
        se = standard_error(logs) if effective_size(logs) >= MIN_ESS else np.inf
        return float(log_mean_exp(logs)), se

    def exact_path(self) -> Array | None:
        """log Z_t for t = 1 … n, shape (n,), where it has a closed form."""
        return None

    def diagnostics(self) -> dict[str, float]:
        """What this kind of prior adds to the bridge's diagnostics."""
        return {}

    @cached_property
    def draws(self) -> Draws:
        """Markov chains on the posterior, in its own coordinates."""
        size = self.sampler.draw_count(self.effort, shown=True)
        return self.sampler.chains(size, self.problem.generator(Stream.CHAINS)).thinned()

    @property
    @abstractmethod
    def mode(self) -> Array:
        """The default comparator (d,): the MAP."""

    @abstractmethod
    def penalty(self, theta: Array) -> float:
        """ρ(θ), for θ (d,); NaN if the prior has no density of the form exp(−ρ) to offer."""

    def best_comparator(self, theta: Array) -> Array:
        """The minimiser (d,) of L + ρ among the comparators that share one gain with θ (d,)."""
        return self.mode

    def gaussian_part(self, theta: Array) -> tuple[MultivariateNormal, Rows] | None:
        """The Gaussian prior, and its columns, whose closed-form gain serves against θ (d,)."""
        prior = self.gaussian_prior
        return None if prior is None else (prior, self.problem.rows)

    def comparator_loss(self, theta: Array) -> float:
        """L_n(θ), for θ (d,)."""
        return self.problem.loss.value(theta)

    def coefficients(self, points: Array) -> Array:
        """θ (k, d) at points (k, p) of the posterior's own coordinates."""
        return points

    def scales(self, points: Array) -> Array | None:
        """The family's free scale (k,) at points (k, p), if it has one."""
        return None

    def latents(self, points: Array) -> dict[str, Array]:
        """The model's other variables, each (k, ...), at points (k, p)."""
        scales = self.scales(points)
        return {} if scales is None else {self.problem.family.scale_name: scales}

    @abstractmethod
    def log_priors(self, points: Array) -> dict[str, Array]:
        """Each free variable's log prior (k,) on its own scale, at points (k, p)."""

    @property
    def log_prior_mass(self) -> float:
        """The log evidence of no rows. It is 0 unless the prior's density is not normalised."""
        return 0.0

    @abstractmethod
    def prior_points(self, size: int, rng: np.random.Generator) -> Array:
        """Independent draws (size, p) from the prior."""

    def population(self, size: int, rng: np.random.Generator) -> Population:
        """Weighted points of the posterior, from which `size` draws can be taken cheaply."""
        points = self.draws.points.reshape(-1, self.draws.points.shape[-1])
        return Population(points, np.zeros(len(points)), math.nan)

    def populate(self, size: int, rng: np.random.Generator, old: Population) -> Population:
        """Fresh particles on this posterior; `old` holds degenerate ones, as a hint."""
        raise NotImplementedError


@singledispatch
def posterior_under(prior: object, problem: Problem) -> Posterior:
    """The posterior of `problem`. Each kind of prior registers its own."""
    raise AssumptionError(f"no evidence computation is known for a {type(prior).__name__} prior")


def posterior_of(problem: Problem) -> Posterior:
    """The posterior that suits the problem's prior, family and method. No work is done yet."""
    return posterior_under(problem.prior, problem)
