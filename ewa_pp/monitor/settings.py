"""What a monitor fixes before it sees an outcome."""

from dataclasses import dataclass
from typing import Any

from ewa_pp import families, priors
from ewa_pp.core import InputError
from ewa_pp.evidence import Estimator
from ewa_pp.sequences.arguments import ADAPTIVE
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.sets.focused import has_mixture
from ewa_pp.storage.values import changes, encode_setting
from ewa_pp.tables.cells import label_of, listing
from ewa_pp.tables.formula import spelling
from ewa_pp.tables.totals import Cumulative


@dataclass(frozen=True, eq=False)
class Settings:
    """The arguments of `Monitor`."""

    formula: str
    family: families.Family
    prior: priors.Prior
    delta: float
    focus: tuple[str, ...]
    method: Estimator
    seed: int
    trials: str | None
    exposure: str | None
    success: str | None
    norm_bound: float | None
    oblivious: bool
    bound: str = "exact"
    effect_size: float | None = None
    weights: str | None = None
    unit: str | None = None
    cumulative: Cumulative = None
    reference: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        name = self.family.name
        vars(self).update(reference=tuple(map(tuple, self.reference)))
        if self.cumulative and (self.family.categorical or self.weights):
            raise InputError(
                "running totals need the binomial family or a family of numbers, and no weights"
            )
        for column in (self.trials, self.exposure, self.weights, self.unit):
            if not isinstance(column, str | None):
                raise InputError("trials, exposure, weights and unit are the names of columns")
        if len({*map(label_of, self.family.labels)}) < len(self.family.labels):
            raise InputError(f"two of the classes {listing(self.family.labels)} read as one label")
        if not all(isinstance(term, str) for term in self.focus):
            raise InputError(f"focus takes names of columns or coefficients, not {self.focus!r}")
        if self.family.has_trials and self.trials is None:
            raise InputError(
                "the binomial family needs the column of trials (trials=, or --trials); for one "
                "outcome a row, use bernoulli"
            )
        if self.trials is not None and not self.family.has_trials:
            raise InputError(f"trials belong to the binomial family, not to {name}")
        if self.exposure is not None and not self.family.counts_events:
            raise InputError(f"an exposure belongs to a family of counts, not to {name}")
        if self.success is not None and not self.family.binary:
            raise InputError(f"a success level belongs to the bernoulli family, not to {name}")

    @property
    def narrows(self) -> bool:
        """Whether a focus gets an interval of its own, and not the joint set's."""
        closed_form = self.oblivious and self.family.least_squares
        return closed_form or has_mixture(self.family, self.bound == ADAPTIVE)

    @property
    def sizes(self) -> list[str]:
        """The columns that say how much a row holds."""
        return [name for name in (self.trials, self.exposure, self.weights) if name is not None]

    @property
    def series(self) -> tuple[str, ...]:
        """The columns that are named as telling series of running totals apart."""
        return tuple(filter(None, self.cumulative)) if isinstance(self.cumulative, tuple) else ()

    def sequence(
        self, names: tuple[str, ...] | None = None, focus: tuple[Any, ...] = ()
    ) -> ConfidenceSequence:
        """A sequence with no rows."""
        common = self.family, self.prior, self.delta, self.method, self.norm_bound
        options: Any = {"names": names, "oblivious": self.oblivious, "bound": self.bound}
        options["effect_size"] = self.effect_size if focus else None
        return ConfidenceSequence(*common, focus, self.seed, **options)

    def encoded(self) -> dict[str, Any]:
        """As JSON values."""
        return {key: encode_setting(key, value) for key, value in vars(self).items()}

    def changes_from(self, saved: "Settings") -> str:
        """Each difference, in words. Spaces in a formula do not count."""
        before, after = saved.encoded(), self.encoded()
        for each in before, after:  # whether they are looked for may change
            each["cumulative"] = each["cumulative"] or None
        if spelling(saved.formula) == spelling(self.formula):
            del before["formula"]
        return changes(before, after)
