"""Likelihoods.

Every family writes the loss of a row with linear predictor η as

    weight · ψ(η + shift) − target · (η + shift) + constant,

where ψ is a convex PyTensor expression and the four `Terms` come from the outcome.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from ewa_pp.core import compat
from ewa_pp.core.errors import InputError, check_positive
from ewa_pp.core.linalg import LOG_2PI, Array

Expression = Callable[[Any], Any]

MAX_COUNT = 1e10  # beyond it, rounding in the loss is no longer small against one nat


def softplus(eta: Any) -> Any:
    """ψ of the Bernoulli, binomial and negative binomial families."""
    import pytensor.tensor as pt

    return pt.softplus(eta)


def exponential(eta: Any) -> Any:
    """ψ of the Poisson family."""
    import pytensor.tensor as pt

    return pt.exp(eta)


def half_square(eta: Any) -> Any:
    """ψ of the Gaussian family."""
    return 0.5 * eta * eta


class Terms(NamedTuple):
    """The parts of each row's loss that do not depend on θ, each (n,)."""

    shift: Array
    weight: Array
    target: Array
    constant: Array


class Family(ABC):
    """A likelihood for the outcome, given the linear predictor."""

    name: ClassVar[str]
    outcomes: ClassVar[str] = "a finite number"
    has_trials: ClassVar[bool] = False
    log_link: ClassVar[bool] = False

    @property
    @abstractmethod
    def psi(self) -> Expression:
        """The convex function ψ, from one PyTensor variable to another."""

    @property
    def smoothness(self) -> float:
        """M, the bound on the loss's curvature in η for one trial; infinite if there is none."""
        return math.inf

    @abstractmethod
    def terms(self, y: Array, trials: Array) -> Terms:
        """The loss terms of outcomes y (n,) out of `trials` (n,)."""

    def allows(self, y: Array, trials: Array) -> np.ndarray:
        """Which of the finite outcomes y (n,) are possible."""
        return np.ones(len(y), dtype=bool)

    @abstractmethod
    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        """Add the observed variable "y" to the enclosing PyMC model."""


def _is_count(y: Array) -> np.ndarray:
    return (y >= 0) & (y <= MAX_COUNT) & (y == np.round(y))


@dataclass(frozen=True)
class Binomial(Family):
    """Successes out of a known number of trials, with the logit link."""

    name: ClassVar[str] = "binomial"
    outcomes: ClassVar[str] = "a whole number of successes from 0 to the row's trials"
    has_trials: ClassVar[bool] = True

    @property
    def psi(self) -> Expression:
        return softplus

    @property
    def smoothness(self) -> float:
        return 0.25

    def terms(self, y: Array, trials: Array) -> Terms:
        constant = np.zeros(len(y))
        mixed = (y > 0) & (y < trials)
        k, m = y[mixed], trials[mixed]
        constant[mixed] = np.log1p(m) + betaln(k + 1, m - k + 1)
        return Terms(np.zeros(len(y)), trials, y, constant)

    def allows(self, y: Array, trials: Array) -> np.ndarray:
        return _is_count(y) & (y <= trials)

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        n, observed = trials.astype(np.int64), y.astype(np.int64)
        return compat.pymc().Binomial("y", n=n, logit_p=eta, observed=observed, dims="row")


@dataclass(frozen=True)
class Bernoulli(Binomial):
    """Outcomes 0 and 1, with the logit link."""

    name: ClassVar[str] = "bernoulli"
    outcomes: ClassVar[str] = "0 or 1"
    has_trials: ClassVar[bool] = False

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        return compat.pymc().Bernoulli("y", logit_p=eta, observed=y.astype(np.int64), dims="row")


class _Counts(Family):
    outcomes: ClassVar[str] = f"a whole number from 0 to {MAX_COUNT:.0e}"
    log_link: ClassVar[bool] = True

    def allows(self, y: Array, trials: Array) -> np.ndarray:
        return _is_count(y)


@dataclass(frozen=True)
class Poisson(_Counts):
    """Counts, with the log link. The offset is the log of the exposure."""

    name: ClassVar[str] = "poisson"

    @property
    def psi(self) -> Expression:
        return exponential

    def terms(self, y: Array, trials: Array) -> Terms:
        return Terms(np.zeros(len(y)), trials, y, gammaln(y + 1))

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        mean = exponential(eta)
        return compat.pymc().Poisson("y", mu=mean, observed=y.astype(np.int64), dims="row")


@dataclass(frozen=True)
class NegativeBinomial(_Counts):
    """Overdispersed counts, with the log link and variance μ + μ² / dispersion.

    Parameters
    ----------
    dispersion : float
        Fixed before the outcomes are seen. It is PyMC's ``alpha`` and R's ``theta``: smaller
        values mean more spread, and the family tends to the Poisson as it grows.
    """

    dispersion: float
    name: ClassVar[str] = "negative_binomial"

    def __post_init__(self) -> None:
        object.__setattr__(self, "dispersion", check_positive("dispersion", self.dispersion))

    @property
    def psi(self) -> Expression:
        return softplus

    def terms(self, y: Array, trials: Array) -> Terms:
        r = self.dispersion
        return Terms(np.full(len(y), -math.log(r)), y + r, y, np.log(y + r) + betaln(r, y + 1))

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        return compat.pymc().NegativeBinomial(
            "y", mu=exponential(eta), alpha=self.dispersion, observed=y.astype(np.int64), dims="row"
        )


@dataclass(frozen=True)
class Gaussian(Family):
    """Real outcomes with Gaussian noise.

    Parameters
    ----------
    sigma : float, optional
        The noise's standard deviation. If it is left out, the variance is unknown.
    """

    sigma: float | None = None
    name: ClassVar[str] = "gaussian"

    def __post_init__(self) -> None:
        if self.sigma is not None:
            object.__setattr__(self, "sigma", check_positive("sigma", self.sigma))

    @property
    def psi(self) -> Expression:
        return half_square

    @property
    def smoothness(self) -> float:
        return math.inf if self.sigma is None else self.sigma**-2

    def terms(self, y: Array, trials: Array) -> Terms:
        """With unknown variance these are the terms at σ = 1."""
        sigma = self.sigma or 1.0
        constant = np.full(len(y), 0.5 * LOG_2PI + math.log(sigma))
        # The outcome goes in the shift: ψ then sees the residual, and nothing large cancels.
        return Terms(-y, trials / sigma**2, np.zeros(len(y)), constant)

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        return compat.pymc().Normal("y", mu=eta, sigma=self.sigma or sigma, observed=y, dims="row")


@dataclass(frozen=True)
class ExponentialFamily(Family):
    """The likelihood h(y) exp(ηy − ψ(η)), from your own log-partition function.

    Parameters
    ----------
    log_partition : callable
        ψ, applied elementwise to a PyTensor variable. It must be convex, twice differentiable and
        finite on the whole real line.
    log_base : callable, optional
        log h, from outcomes (n,) to an array (n,), and −inf for an impossible outcome. Leaving it
        out moves the evidence and the threshold by the same constant, and changes no set.
    max_curvature : float, optional
        A bound on ψ''. The logdet and worst-case bounds need it.
    """

    log_partition: Expression
    log_base: Callable[[Array], Array] | None = None
    max_curvature: float | None = field(default=None, kw_only=True)
    name: ClassVar[str] = "exponential_family"
    outcomes: ClassVar[str] = "a value at which log_base is finite"

    def __post_init__(self) -> None:
        if not callable(self.log_partition):
            raise InputError("log_partition must be a function of a PyTensor variable")
        if self.log_base is not None and not callable(self.log_base):
            raise InputError("log_base must be a function of an array of outcomes")
        if self.max_curvature is not None:
            check_positive("max_curvature", self.max_curvature)

    @property
    def psi(self) -> Expression:
        return self.log_partition

    @property
    def smoothness(self) -> float:
        return self.max_curvature or math.inf

    def _log_base(self, y: Array) -> Array:
        return np.zeros(len(y)) + (0.0 if self.log_base is None else self.log_base(y))

    def terms(self, y: Array, trials: Array) -> Terms:
        return Terms(np.zeros(len(y)), trials, y, -self._log_base(y))

    def allows(self, y: Array, trials: Array) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.isfinite(self._log_base(y))

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        def logp(value: Any, eta: Any, base: Any) -> Any:
            return value * eta - self.log_partition(eta) + base

        base = self._log_base(y)
        return compat.pymc().CustomDist("y", eta, base, logp=logp, observed=y, dims="row")


_BY_NAME = {family.name: family for family in (Bernoulli(), Binomial(), Poisson(), Gaussian())}


def as_family(family: str | Family) -> Family:
    """The family that a name stands for; a family object is returned as it is."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family.lower() in _BY_NAME:
        return _BY_NAME[family.lower()]
    raise InputError(
        f"unknown family {family!r}: use one of {', '.join(_BY_NAME)}, or an object such as "
        "Gaussian(sigma=1.0) or NegativeBinomial(dispersion=2.0)"
    )


def unknown_variance(family: Family) -> bool:
    """Whether this is the Gaussian family with σ left open."""
    return isinstance(family, Gaussian) and family.sigma is None
