"""What every family provides. Each writes the loss of a row with linear predictor η as

weight · ψ(η + shift) − target · (η + shift) + constant.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ewa_pp.core import Array, InputError
from ewa_pp.families.partitions import LogPartition

MAX_COUNT = 1e10  # beyond it, rounding in the loss is no longer small against one nat
COUNT = f"a whole number from 0 to {MAX_COUNT:.0e}"


def is_count(y: Array) -> np.ndarray:
    """Which of the values y (n,) are `COUNT`."""
    return (y >= 0) & (y <= MAX_COUNT) & (y == np.round(y))


class Terms(NamedTuple):
    """The parts of each row's loss that do not depend on θ, each (n,)."""

    shift: Array
    weight: Array
    target: Array
    constant: Array


class Variance(NamedTuple):
    """The outcomes' means μ (n,), and their variance function v0 + v1 μ + v2 μ²."""

    mean: Array
    v0: float
    v1: float
    v2: Array | float


class Family(ABC):
    """A likelihood for the outcome, given the linear predictor.

    A family has only the facts that it states: the defaults claim nothing.
    """

    name: ClassVar[str]
    outcomes: ClassVar[str] = "a finite number"
    measure: ClassVar[str] = "mean"  # or the "odds" or "rate" of which η is the logarithm
    remedy: ClassVar[str] = ""  # for overdispersion; it may name a suggested {dispersion}
    has_trials: ClassVar[bool] = False
    binary: ClassVar[bool] = False
    log_link: ClassVar[bool] = False
    canonical: ClassVar[bool] = False  # the weight does not depend on the outcome
    least_squares: ClassVar[bool] = False  # the loss is a multiple of RSS, plus a constant
    free_scale: ClassVar[bool] = False  # θ leaves the noise variance open
    prior_scales: ClassVar[tuple[float, float]] = 10.0, 2.5  # of the level and slopes, in units

    @property
    @abstractmethod
    def psi(self) -> LogPartition:
        """The convex function ψ."""

    @property
    def smoothness(self) -> float:
        """M, the bound on the loss's curvature in η for one trial; infinite if there is none."""
        return math.inf

    @property
    def unit(self) -> float:
        """The natural unit of η."""
        return 1.0

    @abstractmethod
    def terms(self, y: Array, trials: Array) -> Terms:
        """The loss terms of outcomes y (n,) out of `trials` (n,)."""

    @abstractmethod
    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        """Add the observed variable "y" to the enclosing PyMC model."""

    def allows(self, y: Array, trials: Array) -> np.ndarray:
        """Which of the finite outcomes y (n,) are possible."""
        return np.ones(len(y), dtype=bool)

    def variance(self, eta: Array, trials: Array) -> Variance | None:
        """The variance at η (n,), if the family fixes one that outcomes could exceed."""
        return None

    def sample(self, eta: Array, trials: int, rng: np.random.Generator) -> np.ndarray:
        """Outcomes drawn at η, of any shape."""
        raise InputError(f"outcomes of the {self.name} family cannot be simulated")
