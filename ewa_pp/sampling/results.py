"""What the estimators return."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ewa_pp.core import Array


@dataclass(frozen=True)
class Evidence:
    """The log evidence log Z_n, which is minus the total log loss of the EWA forecaster.

    Attributes
    ----------
    estimate : float
        The best estimate. It never sets a threshold.
    se : float
        Its Monte Carlo standard error: 0 for a closed form, NaN where the estimate is only a bound.
    lower : float
        The certified lower bound.
    method : str
    warnings : tuple of str
        One for each failed diagnostic, saying what to change.
    diagnostics : mapping
        The numbers that the diagnostics rest on.
    """

    estimate: float
    se: float
    lower: float
    method: str
    warnings: tuple[str, ...] = ()
    diagnostics: Mapping[str, float] = field(default_factory=dict, repr=False)

    @property
    def reliable(self) -> bool:
        """Whether `estimate` and `se` passed every diagnostic. `lower` holds either way."""
        return not self.warnings


@dataclass(frozen=True, eq=False)
class Draws:
    """Markov chains on the posterior.

    Attributes
    ----------
    points : array (chains, draws, p)
        In the target's own coordinates.
    log_density : array (chains, draws)
        Of prior times likelihood.
    accepted : array (chains, draws)
        1 where the chain moved.
    """

    points: Array
    log_density: Array
    accepted: Array

    def thinned(self, most: int = 1000) -> "Draws":
        """Evenly spaced draws, fewer than 2 × `most` a chain."""
        step = max(1, self.points.shape[1] // most)
        return Draws(self.points[:, ::step], self.log_density[:, ::step], self.accepted[:, ::step])
