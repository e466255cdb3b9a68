"""The total mass of a prior written in PyMC. A mass above 1 would make every set too small.

No sample can bound an integral from above. So a density p that is not known to be normalised is
cut down to min(p, K g), for a mixture g fitted to it. Its mass is K times the mean of numbers in
[0, 1], which the empirical Bernstein bound (Maurer and Pontil, 2009) does bound from above. The
certificate is that of the cut prior, less the log of the bound.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ewa_pp.core import Array, AssumptionError
from ewa_pp.pymc_models.batched import BatchedModel
from ewa_pp.sampling import Annealer, LogDensity, Path, Sampler, Target, explore
from ewa_pp.sampling.weights import log_mean_exp, standard_error

_TOLERANCE = 0.05  # nats by which a user's own logp may seem to be out
_CAP = 30.0  # K, over the estimated mass
_RUNS, _BATCHES = 16384, 4


@dataclass(frozen=True, eq=False)
class Mass:
    """An `estimate` of the log mass, with its `se`; and for an unvetted prior, the cut.

    `shares` (k,) is min(p / (K g), 1) at independent draws from the proposal g of `prior`.
    """

    estimate: float = 0.0
    se: float = 0.0
    prior: Annealer | None = None
    shares: Array | None = None

    @property
    def excess(self) -> float:
        """The log mass if it is plainly above 0. Estimates of the evidence are lowered by it."""
        return self.estimate if self.estimate > 4 * self.se + 1e-3 else 0.0

    @property
    def diagnostics(self) -> dict[str, float]:
        return {} if self.prior is None else {"excess_prior_mass": self.excess}

    def charge(self, risk: float) -> float:
        """A bound, at least 0, on the cut prior's log mass; wrong with probability exp(−risk)."""
        if self.shares is None:
            return 0.0
        rate = (risk + math.log(2)) / (len(self.shares) - 1)
        most = self.shares.mean() + math.sqrt(2 * self.shares.var(ddof=1) * rate) + 7 * rate / 3
        return max(self.estimate + math.log(_CAP * most), 0.0)

    def charged(self, sampler: Sampler[Any], risk: float) -> Sampler[Any]:
        """The same sampler of a posterior, with the prior in its target cut and charged."""
        prior, charge = self.prior, self.charge(risk)
        if prior is None:
            return sampler

        def target(points: Array) -> Array:
            ceiling = prior.proposal.log_density(points) + self.estimate + math.log(_CAP)
            return sampler.target(points) + np.fmin(ceiling - prior.target(points), 0.0) - charge

        return replace(sampler, target=Target(target))


def measure(
    model: BatchedModel, points: Array, rng: np.random.Generator, start: LogDensity | None = None
) -> Mass:
    """The mass of a model's prior, from `points` (k, p) drawn from it, or else from `start`."""
    if not model.ordered and not model.unvetted:
        return Mass()
    prior = explore(Path(start or model.log_prior, Target(model.log_prior)), points, rng)
    logs = prior.runs(prior.affordable(_RUNS), rng)
    found = Mass(float(log_mean_exp(logs)), standard_error(logs))
    if not model.unvetted:
        return found
    logs = np.concatenate([prior.draw(_RUNS, rng).log_weights for _ in range(_BATCHES)])
    shares = np.exp(np.minimum(logs - found.estimate - math.log(_CAP), 0.0))
    return replace(found, prior=prior, shares=shares)


def check_constants(model: BatchedModel, mass: Mass) -> None:
    """Refuse a logp of the user's own that has plainly lost a constant."""
    error = mass.estimate if model.ordered else abs(mass.estimate)
    if model.custom and not error + 2 * mass.se < _TOLERANCE:
        raise AssumptionError(
            f"the custom logp of {', '.join(map(repr, model.custom))} is not normalised, or cannot "
            f"be shown to be: the prior's log mass comes out as {mass.estimate:.2f} ± "
            f"{mass.se:.2f}. Keep every constant, or define it by CustomDist(dist=...) with no logp"
        )
