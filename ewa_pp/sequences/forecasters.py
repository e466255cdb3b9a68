"""Online forecasters. Any of them gives a confidence sequence; better ones give narrower sets."""

import copy
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp.core import Array, AssumptionError, ErrorBudget, check_integer
from ewa_pp.data import Rows
from ewa_pp.evidence import SMC, Problem, smc
from ewa_pp.families import Family, as_family
from ewa_pp.optimize import variational
from ewa_pp.priors import GaussianPrior, Prior, as_prior
from ewa_pp.sampling.weights import normalise


@runtime_checkable
class Forecaster(Protocol):
    """What `ForecasterSequence` asks of a forecaster.

    It is handed an outcome only after the sequence has scored its forecast of that outcome.
    """

    def predict(self, x: Array) -> tuple[ArrayLike, ArrayLike]:
        """A distribution over θ for the row x (d,): atoms (k, d), and their weights (k,)."""

    def learn(self, rows: Rows) -> "Forecaster":
        """The forecaster that has seen `rows`, which is every row so far, the newest last.

        Return a new object, so that an update that fails leaves the sequence as it was.
        """


def known_likelihood(family: str | Family) -> Family:
    """The family, provided that θ alone determines its likelihood."""
    family = as_family(family)
    family.require("comparisons")
    return family


def _unanswered(x: Array) -> Rows:
    """The first row with its outcome blank, which is all that a prior may read."""
    return Rows.of(x[None], np.zeros(1), np.zeros(1), np.ones(1))


class PlugInForecaster:
    """A point mass at the MAP of the earlier rows. It gives the running likelihood-ratio set.

    Parameters
    ----------
    family : str or Family
    prior : Prior, optional
        A Gaussian one. It acts as a ridge penalty, so a wide prior makes early forecasts costly.
    """

    def __init__(self, family: str | Family, prior: Prior | None = None) -> None:
        self.family = known_likelihood(family)
        prior = as_prior(prior, self.family)
        if not isinstance(prior, GaussianPrior):
            raise AssumptionError("the plug-in forecaster needs a Gaussian prior")
        self.prior = prior
        self._theta: Array | None = None

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The MAP so far as one atom (1, d), and its weight (1,)."""
        if self._theta is None:
            return self.prior.law(self.family, _unanswered(x)).mean[None], np.ones(1)
        return self._theta[None], np.ones(1)

    def learn(self, rows: Rows) -> Self:
        """A new forecaster that has seen `rows`, which is every row so far."""
        learnt, law = copy.copy(self), self.prior.law(self.family, rows)
        learnt._theta = variational.laplace(self.family.likelihood(rows), law, self._theta).mean
        return learnt


class EWAForecaster:
    """Weighted particles on the Bayes posterior.

    These are the particles of ``method="smc"``, without its smoothing of very informative rows.

    Parameters
    ----------
    family : str or Family
    prior : Prior, optional
    particles, seed : int
    """

    def __init__(
        self, family: str | Family, prior: Prior | None = None, particles: int = 2048, seed: int = 0
    ) -> None:
        self.family = known_likelihood(family)
        self.prior = as_prior(prior, self.family)
        self._method, self._seed = SMC(particles), check_integer("seed", seed, 0)
        self._state: smc.Particles | None = None

    def _problem(self, rows: Rows) -> Problem:
        return Problem(self.family, self.prior, rows, self._method, ErrorBudget(0.05), self._seed)

    def _current(self, first: Array) -> smc.Particles:
        return self._state or smc.start(self._problem(_unanswered(first)), self._method.particles)

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The particles (k, d) and their weights (k,)."""
        state = self._current(x)
        return state.thetas.T, normalise(state.population.log_weights)

    def learn(self, rows: Rows) -> Self:
        """A new forecaster that has seen `rows`, which is every row so far."""
        learnt = copy.copy(self)
        learnt._state = self._method.step(self._current(rows.X[0]), self._problem(rows))
        return learnt
