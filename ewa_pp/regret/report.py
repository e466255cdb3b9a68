"""The EWA forecaster's regret beside its bounds, and the thresholds that those bounds give."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from ewa_pp.core.errors import AssumptionError, InputError
from ewa_pp.core.linalg import Array
from ewa_pp.evidence import Certificate, Posterior
from ewa_pp.regret.bounds import BOUNDS, GAINS
from ewa_pp.sequences.snapshot import Snapshot

if TYPE_CHECKING:
    import pandas as pd


def closed_form_gain(posterior: Posterior, bound: str, theta: Array) -> float:
    """The "logdet" or "worst_case" gain against θ (d,); infinite where it does not exist."""
    part, family = posterior.gaussian_part(theta), posterior.problem.family
    if part is None or math.isinf(family.smoothness):
        return math.inf
    return GAINS[bound](family, *part) if part[1].d else 0.0


def certificate_for(snapshot: Snapshot, bound: str) -> Certificate:
    """The total loss behind a set: the certified one for "exact", or a closed-form bound on it."""
    if bound == "exact":
        return snapshot.certificate
    if bound not in GAINS:
        raise InputError(f'bound must be "exact", "logdet" or "worst_case", not {bound!r}')
    posterior, family = snapshot.posterior, snapshot.problem.family
    gain = closed_form_gain(posterior, bound, mode := posterior.mode)
    if math.isinf(gain):
        cause = (
            f"the curvature of this {family.name} loss has no known bound"
            if math.isinf(family.smoothness)
            else "the prior is not Gaussian"
        )
        raise AssumptionError(f'there is no {bound} bound, because {cause}; use bound="exact"')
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
    def slack(self) -> dict[str, float]:
        """For each bound, how far penalty + gain stands above the regret."""
        gains = self.gain, self.gain_logdet, self.gain_worst_case
        return {b: self.penalty + gain - self.regret for b, gain in zip(BOUNDS, gains, strict=True)}

    @property
    def holds_by_bound(self) -> dict[str, bool]:
        """For each bound, whether its link of the chain holds, to within three standard errors."""
        room = 1e-6 + (0.0 if math.isnan(self.se) else 3 * self.se)
        return {
            "exact": not self.regret > self.penalty + self.gain + 1e-6,  # their errors cancel
            "logdet": not self.gain > self.gain_logdet + room,
            "worst_case": not self.gain_logdet > self.gain_worst_case + 1e-6,
        }

    @property
    def holds(self) -> bool:
        """Whether every inequality holds."""
        return all(self.holds_by_bound.values())


def regret_at(snapshot: Snapshot, comparator: Array | None) -> Regret:
    """The report against `comparator` (d,), or against the MAP for None."""
    posterior, evidence = snapshot.posterior, snapshot.evidence
    theta = posterior.mode if comparator is None else comparator
    best = posterior.best_comparator(theta)
    gain = -evidence.estimate - posterior.comparator_loss(best) - posterior.penalty(best)
    return Regret(
        regret=-evidence.estimate - posterior.comparator_loss(theta),
        se=evidence.se,
        penalty=posterior.penalty(theta),
        gain=math.inf if math.isnan(gain) else gain,
        gain_logdet=closed_form_gain(posterior, "logdet", theta),
        gain_worst_case=closed_form_gain(posterior, "worst_case", theta),
    )


def regret_path(
    snapshot: Snapshot, comparator: Array | None, at: Sequence[int] | None
) -> "pd.DataFrame":
    """The report at each of the sizes `at`, with each bound's slack and verdict as columns."""
    import pandas as pd

    table = {}
    for earlier in snapshot.replay(at):
        report = regret_at(earlier, comparator)
        table[earlier.problem.rows.n] = {
            **asdict(report),
            **{f"slack_{bound}": slack for bound, slack in report.slack.items()},
            **{f"holds_{bound}": holds for bound, holds in report.holds_by_bound.items()},
            "holds": report.holds,
        }
    return pd.DataFrame.from_dict(table, "index").rename_axis("n")
