"""Sets that need not be convex, and so answer only whether they hold a point."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp.core import Array, AssumptionError
from ewa_pp.sets.base import as_vectors


@dataclass(frozen=True, eq=False)
class MembershipSet:
    """The immutable set {θ : statistic(θ) ≤ threshold}.

    Attributes
    ----------
    statistic : callable
        From θ (d,) to a number.
    threshold : float
    center : array (d,)
        The maximum likelihood estimate, or a finite stand-in under separation.
    guarantee : str
        In words, what holds and what it assumes.
    """

    statistic: Callable[[Array], float] = field(repr=False)
    threshold: float
    center: Array = field(repr=False)
    guarantee: str = field(repr=False)

    def contains(self, theta: ArrayLike) -> bool:
        """Whether θ (d,) lies in the set."""
        with np.errstate(over="ignore", invalid="ignore"):
            return not self.statistic(as_vectors("theta", theta, len(self.center))) > self.threshold

    def __contains__(self, theta: ArrayLike) -> bool:
        return self.contains(theta)

    def interval(self, *_: object) -> NoReturn:
        """Refused: a solver could stop at a local maximum, and so report too little."""
        raise AssumptionError(
            "this set need not be convex, so it has no certified intervals or support function; "
            "use contains()"
        )

    support = intervals = interval
