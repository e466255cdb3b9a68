"""The posterior after n rows: the one interface behind which each kind of prior does its work."""

from abc import ABC, abstractmethod
from functools import singledispatch

import numpy as np

from ewa_pp.core.errors import AssumptionError
from ewa_pp.core.linalg import Array, MultivariateNormal
from ewa_pp.data import Rows
from ewa_pp.evidence.problem import Problem
from ewa_pp.sampling.population import Population
from ewa_pp.sampling.results import Certificate, Draws, Evidence


class Posterior(ABC):
    """Lazily computed facts about one `Problem`. Each is a pure function of that problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @property
    @abstractmethod
    def certificate(self) -> Certificate:
        """A certified upper bound on −log Z_n."""

    @property
    @abstractmethod
    def evidence(self) -> Evidence:
        """The estimate of log Z_n, with its diagnostics."""

    @property
    @abstractmethod
    def mode(self) -> Array:
        """The default comparator (d,): the MAP."""

    @abstractmethod
    def penalty(self, theta: Array) -> float:
        """ρ(θ), for θ (d,); NaN if the prior has no density of the form exp(−ρ) to offer."""

    @property
    def gaussian_prior(self) -> MultivariateNormal | None:
        """The prior, where it is a Gaussian on θ alone. The closed-form bounds need that."""
        return None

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

    @property
    def draws(self) -> Draws:
        """Markov chains on the posterior, in its own coordinates."""
        raise self._unsupported("posterior draws")

    def coefficients(self, points: Array) -> Array:
        """θ (k, d) at points (k, p) of the posterior's own coordinates."""
        return points

    def latents(self, points: Array) -> dict[str, Array]:
        """The model's other variables, each (k, ...), at points (k, p)."""
        return {}

    @property
    def log_prior_mass(self) -> float:
        """The log evidence of no rows. It is 0 unless the prior's density is not normalised."""
        return 0.0

    def prior_points(self, size: int, rng: np.random.Generator) -> Array:
        """Independent draws (size, p) from the prior."""
        raise self._unsupported("a particle forecaster")

    def populate(self, size: int, rng: np.random.Generator, old: Population) -> Population:
        """Fresh particles on this posterior; `old` holds degenerate ones, as a hint."""
        raise self._unsupported("a particle forecaster")

    def _unsupported(self, what: str) -> AssumptionError:
        return AssumptionError(f"a {type(self.problem.prior).__name__} prior cannot give {what}")


@singledispatch
def posterior_under(prior: object, problem: Problem) -> Posterior:
    """The posterior of `problem`. Each kind of prior registers its own."""
    raise AssumptionError(f"no evidence computation is known for a {type(prior).__name__} prior")


def posterior_of(problem: Problem) -> Posterior:
    """The posterior that suits the problem's prior, family and method. No work is done yet."""
    return posterior_under(problem.prior, problem)
