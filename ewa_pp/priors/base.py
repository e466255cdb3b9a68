"""What every prior provides."""

from abc import ABC, abstractmethod
from typing import Any

from ewa_pp.core import Array
from ewa_pp.data import Rows
from ewa_pp.families import Family


class Prior(ABC):
    """The forecaster's first distribution over the coefficients."""

    has_variational_bound = True

    @property
    def dimension(self) -> int | None:
        """The number of coefficients, if the prior fixes it."""
        return None

    def check(self, family: Family) -> None:
        """Refuse a family that this prior cannot serve."""
        family.require("priors")

    def focus_precision(self, family: Family, rows: Rows, axis: Array) -> float:
        """φ, the precision of ⟨axis, θ⟩/σ in the sequential t-test, for an `axis` (d,)."""
        return 1.0

    @abstractmethod
    def describe(self, family: Family) -> str:
        """The prior in a few words."""

    @abstractmethod
    def variables(self, family: Family, rows: Rows) -> tuple[Any, Any]:
        """Add the prior to the enclosing PyMC model.

        Returns the coefficient vector, named "theta" with the dimension "coefficient", and the
        noise's standard deviation, or None where the family needs none.
        """
