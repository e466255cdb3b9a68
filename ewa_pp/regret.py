"""The EWA forecaster's regret beside its bounds, and the thresholds that those bounds give."""

import math
from dataclasses import dataclass

from ewa_pp.bounds import GAINS
from ewa_pp.errors import AssumptionError, InputError
from ewa_pp.evidence import Certificate, Posterior
from ewa_pp.evidence.snapshot import Snapshot
from ewa_pp.linalg import Array


def closed_form_gain(posterior: Posterior, bound: str) -> float:
    """The "logdet" or "worst_case" bound on the gain; infinite where it does not exist."""
    prior, problem = posterior.gaussian_prior, posterior.problem
    return math.inf if prior is None else GAINS[bound](problem.family, prior, problem.rows)


def certificate_for(snapshot: Snapshot, bound: str) -> Certificate:
    """The total loss behind a set: the certified one for "exact", or a closed-form bound on it."""
    if bound == "exact":
        return snapshot.certificate
    if bound not in GAINS:
        raise InputError(f'bound must be "exact", "logdet" or "worst_case", not {bound!r}')
    posterior, family = snapshot.posterior, snapshot.problem.family
    gain = closed_form_gain(posterior, bound)
    if math.isinf(gain):
        cause = (
            f"the curvature of this {family.name} loss has no known bound"
            if math.isinf(family.smoothness)
            else "the prior is not Gaussian"
        )
        raise AssumptionError(f'there is no {bound} bound, because {cause}; use bound="exact"')
    mode = posterior.mode
    loss = posterior.comparator_loss(mode) + posterior.penalty(mode) + gain
    return Certificate(loss, f"the {bound} bound on the regret")


@dataclass(frozen=True)
class Regret:
    """The regret against one comparator, and the chain of bounds on it.

    regret ≤ penalty + gain, with equality at the MAP, and gain ≤ gain_logdet ≤ gain_worst_case.
    A gain that does not exist is infinite.

    Attributes
    ----------
    regret : float
        The forecaster's total log loss, −log Z_n, less the comparator's.
    se : float
        The Monte Carlo standard error of `regret` and of `gain`.
    penalty : float
        ρ at the comparator.
    gain : float
        The Bregman information gain γ_n.
    """

    regret: float
    se: float
    penalty: float
    gain: float
    gain_logdet: float
    gain_worst_case: float

    @property
    def holds(self) -> bool:
        """Whether every inequality holds, to within three standard errors."""
        room = 1e-6 + (0.0 if math.isnan(self.se) else 3 * self.se)
        return not (
            self.regret > self.penalty + self.gain + 1e-6
            or self.gain > self.gain_logdet + room
            or self.gain_logdet > self.gain_worst_case + 1e-6
        )


def regret_at(snapshot: Snapshot, comparator: Array | None) -> Regret:
    """The report against `comparator` (d,), or against the MAP for None."""
    posterior, evidence = snapshot.posterior, snapshot.evidence
    mode = posterior.mode
    theta = mode if comparator is None else comparator
    return Regret(
        regret=-evidence.estimate - posterior.comparator_loss(theta),
        se=evidence.se,
        penalty=posterior.penalty(theta),
        gain=-evidence.estimate - posterior.comparator_loss(mode) - posterior.penalty(mode),
        gain_logdet=closed_form_gain(posterior, "logdet"),
        gain_worst_case=closed_form_gain(posterior, "worst_case"),
    )
