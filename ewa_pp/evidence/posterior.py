"""The posterior after n rows: the one interface behind which each kind of prior does its work."""

import math
from abc import ABC, abstractmethod
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from ewa_pp.errors import AssumptionError
from ewa_pp.evidence.problem import Problem
from ewa_pp.evidence.results import Certificate, Draws, Evidence
from ewa_pp.linalg import Array, Gauss


class Population(NamedTuple):
    """Weighted particles on a posterior, and the log evidence that came with them.

    Attributes
    ----------
    points : array (k, p)
        In the posterior's own coordinates.
    log_weights : array (k,)
    log_evidence : float
    se : float
        The part of its error that the weights do not show.
    acceptance : float
        Of the Metropolis moves, or NaN if none were needed.
    """

    points: Array
    log_weights: Array
    log_evidence: float
    se: float = 0.0
    acceptance: float = math.nan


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
    def gaussian_prior(self) -> Gauss | None:
        """The prior, where it is a Gaussian on θ alone. The closed-form bounds need that."""
        return None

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

    def prior_points(self, size: int, rng: np.random.Generator) -> Array:
        """Independent draws (size, p) from the prior."""
        raise self._unsupported("a particle forecaster")

    def populate(self, size: int, rng: np.random.Generator, old: Population) -> Population:
        """Fresh particles on this posterior; `old` holds worn ones, which may serve as a hint."""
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
