"""Real outcomes with Gaussian noise, of known or unknown variance."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ewa_pp.core import LOG_2PI, Array, check_positive, compat
from ewa_pp.data import Rows
from ewa_pp.families.base import Family, Terms, Variance
from ewa_pp.graphs import kernel_of
from ewa_pp.graphs.log_partition import HALF_SQUARE
from ewa_pp.likelihood import GLM


@dataclass(frozen=True)
class Gaussian(Family):
    """Real outcomes with Gaussian noise.

    Parameters
    ----------
    sigma : float, optional
        The noise's standard deviation. If it is left out, the variance is unknown.
    """

    sigma: float | None = None
    name, psi, prior_scales = "gaussian", HALF_SQUARE, (1000.0, 25.0)
    remedy = "Leave sigma out, so that the variance is estimated."
    case = "known sigma"
    canonical, least_squares, counted = True, True, False

    def __new__(cls, sigma: float | None = None) -> "Gaussian":
        if sigma is not None and cls is UnknownVariance:
            return Gaussian(sigma)
        return super().__new__(UnknownVariance if sigma is None else cls)  # type: ignore[arg-type]

    def __getnewargs__(self) -> tuple[float | None]:
        return (self.sigma,)

    def __post_init__(self) -> None:
        if self.sigma is not None:
            object.__setattr__(self, "sigma", check_positive("sigma", self.sigma))

    @property
    def predictor_unit(self) -> float:
        return self.sigma or 1.0

    @property
    def smoothness(self) -> float:
        return self.predictor_unit**-2

    def terms(self, y: Array, trials: Array) -> Terms:
        constant = np.full(len(y), 0.5 * LOG_2PI + math.log(self.predictor_unit))
        # The outcome goes in the shift: ψ then sees the residual, and nothing large cancels.
        return Terms(-y, trials / self.predictor_unit**2, np.zeros(len(y)), constant)

    def compact(self, rows: Rows) -> GLM:
        """In d + 1 terms."""
        R = rows.least_squares()
        shift, weight, target, constant = self.terms(R[:, -1], np.ones(len(R)))
        constant *= 0.0 if self.free_scale else rows.n / len(R)
        return GLM(kernel_of(self.psi), R[:, :-1], shift, weight, target, constant)

    def variance(self, eta: Array, trials: Array) -> Variance | None:
        return Variance(eta, self.predictor_unit**2, 0.0, 0.0)

    def sample(self, eta: Array, trials: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(eta, self.predictor_unit)

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        return compat.pymc().Normal("y", mu=eta, sigma=self.sigma or sigma, observed=y, dims="row")


class UnknownVariance(Gaussian):
    """What ``Gaussian()`` gives. Its terms and its samples are those at σ = 1."""

    scale_name, case, smoothness = "variance", "unknown sigma", math.inf

    def __repr__(self) -> str:
        return "Gaussian(sigma=None)"

    def variance(self, eta: Array, trials: Array) -> None:
        return None

    def rescaled(self, logs: Array, y: Array, scales: Array) -> Array:
        return (logs + LOG_2PI / 2) / scales - (LOG_2PI + np.log(scales)) / 2

    def replicate(
        self, eta: Array, trials: Any, scales: Array | None, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.normal(eta, 1.0 if scales is None else np.sqrt(scales))
