"""Positive outcomes, with the log link. At shape k, a row's loss is k D + h(k) + log y.

D = y/μ − log(y/μ) − 1 is half the unit deviance, and h(k) = k − k log k + log Γ(k).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from ewa_pp.core import LOG_2PI, Array, InputError, check_positive, compat
from ewa_pp.families.base import Family, Terms, Variance
from ewa_pp.graphs.log_partition import DEVIANCE

SHAPE_RANGE = 1e-6, 1e8
LOG_SHAPE_PRIOR = 1.0, 3.0  # the mean and SD of the logarithm of an unknown shape
_SERIES = 100.0  # from here, Stirling's series is more exact than a difference of large terms


def normaliser(shape: Any) -> Any:
    """h at each shape."""
    small, large = np.minimum(shape, _SERIES), 1 / np.maximum(shape, _SERIES)
    series = (LOG_2PI + np.log(large)) / 2 + large / 12 - large**3 / 360 + large**5 / 1260
    return np.where(shape < _SERIES, small - small * np.log(small) + gammaln(small), series)


def mean_deviance(shape: float) -> float:
    """E D at a shape, which is −h'. It is also the mean of D at which that shape fits best."""
    if shape < _SERIES:
        return math.log(shape) - float(digamma(shape))
    return 1 / (2 * shape) + 1 / (12 * shape**2) - 1 / (120 * shape**4)


def best_shape(deviance: float) -> float:
    """The maximum likelihood shape where the mean of D is `deviance`, which is above 0."""
    shape = 0.5 / deviance
    for _ in range(30):  # shape × E D lies between ½ and 1, and changes slowly
        shape *= mean_deviance(shape) / deviance
    return shape


@dataclass(frozen=True)
class Gamma(Family):
    """Positive outcomes, such as costs and waiting times, with the log link and variance μ²/shape.

    Parameters
    ----------
    shape : float, optional
        Fixed before the outcomes are seen; 1 is the exponential distribution. If it is left out,
        the shape is unknown, and its logarithm has the prior N(1, 3²).
    """

    shape: float | None = None
    name, psi, log_link, counted = "gamma", DEVIANCE, True, False
    outcomes, case = "a number above 0", "known shape"
    remedy = (
        "If the shape is fitted and this remains, the tail is heavier than a gamma's. The gaussian "
        "family on the outcome's logarithm may then fit, but it compares geometric means."
    )

    def __new__(cls, shape: float | None = None) -> "Gamma":
        return super().__new__(UnknownShape if shape is None else Gamma)

    def __getnewargs__(self) -> tuple[float | None]:
        return (self.shape,)

    def __post_init__(self) -> None:
        if self.shape is not None:
            object.__setattr__(self, "shape", check_positive("shape", self.shape))
            low, high = SHAPE_RANGE
            if not low <= self.shape <= high:
                raise InputError(f"shape must be from {low:g} to {high:g}, not {self.shape:g}")

    def terms(self, y: Array, trials: Array) -> Terms:
        shape, logs = self.shape or 1.0, np.log(y)
        return Terms(-logs, shape * trials, np.zeros(len(y)), logs + normaliser(shape))

    def typical(self, eta: Array) -> Array:
        return np.exp(np.clip(eta, -200.0, 200.0))

    def allows(self, y: Array, trials: Array) -> np.ndarray:
        return y > 0

    def variance(self, eta: Array, trials: Array) -> Variance | None:
        return Variance(self.typical(eta), 0.0, 0.0, 1 / self.shape) if self.shape else None

    def sample(self, eta: Array, trials: int, rng: np.random.Generator) -> np.ndarray:
        return self.replicate(eta, trials, None, rng)

    def replicate(
        self, eta: Array, trials: Any, scales: Array | None, rng: np.random.Generator
    ) -> np.ndarray:
        shape = (self.shape or 1.0) if scales is None else scales
        return np.maximum(rng.gamma(shape, self.typical(eta) / shape), np.finfo(float).tiny)

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        pm = compat.pymc()
        shape = self.shape or pm.LogNormal("shape", *LOG_SHAPE_PRIOR)
        return pm.Gamma("y", alpha=shape, beta=shape * (-eta).exp(), observed=y, dims="row")


class UnknownShape(Gamma):
    """What ``Gamma()`` gives. Its terms and its samples are those at a shape of 1."""

    scale_name, case = "shape", "unknown shape"

    def __repr__(self) -> str:
        return "Gamma(shape=None)"

    def at_scale(self, scale: float) -> Gamma:
        return Gamma(float(np.clip(scale, *SHAPE_RANGE)))

    def rescaled(self, logs: Array, y: Array, scales: Array) -> Array:
        log_y = np.log(y)[:, None]
        # The floor is above the rounding in D, which a large shape would turn into a gain.
        deviance = np.maximum(-logs - log_y - 1.0, 0.0) + 1e-15 * (2 + np.abs(log_y))
        return -scales * deviance - normaliser(scales) - log_y
