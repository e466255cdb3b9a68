"""Counts, with the log link."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln

from ewa_pp.core import Array, InputError, check_positive, compat
from ewa_pp.data import COUNT, is_count
from ewa_pp.families.base import Family, Terms, Variance
from ewa_pp.graphs.log_partition import DEEP_SOFTPLUS, EXP, SOFTPLUS, LogPartition

MAX_DISPERSION = 1e100
_SHALLOW = 1e6  # the dispersion multiplies ψ; up to here, SOFTPLUS's floor of e^−40 stays unseen


class _Counts(Family):
    outcomes, measure, log_link = COUNT, "rate", True
    remedy = (
        "Use NegativeBinomial(dispersion=...), or --family negative_binomial --dispersion D, "
        "with D fixed in advance. These rows suggest {dispersion:.2g}, but a value "
        "taken from them is valid only for later rows."
    )

    def allows(self, y: Array, trials: Array) -> np.ndarray:
        return is_count(y)


@dataclass(frozen=True)
class Poisson(_Counts):
    """Counts, with the log link. The offset is the log of the exposure."""

    name, psi, canonical = "poisson", EXP, True

    def terms(self, y: Array, trials: Array) -> Terms:
        return Terms(np.zeros(len(y)), trials, y, gammaln(y + 1))

    def variance(self, eta: Array, trials: Array) -> Variance:
        return Variance(np.exp(np.minimum(eta, 100.0)), 0.0, 1.0, 0.0)

    def sample(self, eta: Array, trials: int, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.exp(eta))

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        return compat.pymc().Poisson("y", mu=eta.exp(), observed=y.astype(np.int64), dims="row")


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
    name = "negative_binomial"

    def __post_init__(self) -> None:
        object.__setattr__(self, "dispersion", check_positive("dispersion", self.dispersion))
        if self.dispersion > MAX_DISPERSION:
            raise InputError(f"for a dispersion above {MAX_DISPERSION:g}, use the Poisson family")

    @property
    def psi(self) -> LogPartition:
        return SOFTPLUS if self.dispersion <= _SHALLOW else DEEP_SOFTPLUS

    def terms(self, y: Array, trials: Array) -> Terms:
        r = self.dispersion
        return Terms(np.full(len(y), -math.log(r)), y + r, y, np.log(y + r) + betaln(r, y + 1))

    def variance(self, eta: Array, trials: Array) -> Variance:
        return Poisson().variance(eta, trials)._replace(v2=1 / self.dispersion)

    def sample(self, eta: Array, trials: int, rng: np.random.Generator) -> np.ndarray:
        r = self.dispersion
        return rng.negative_binomial(r, r / (r + np.exp(eta)))

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        settings = {"alpha": self.dispersion, "observed": y.astype(np.int64), "dims": "row"}
        return compat.pymc().NegativeBinomial("y", mu=eta.exp(), **settings)
