"""What a monitor fixes before it sees an outcome."""

from dataclasses import dataclass, fields
from typing import Any

from ewa_pp import families, priors
from ewa_pp.core import InputError
from ewa_pp.evidence import Estimator
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.storage.values import changes, encode_setting
from ewa_pp.tables.formula import spelling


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

    def __post_init__(self) -> None:
        name = self.family.name
        for column in (self.trials, self.exposure):
            if not isinstance(column, str | None):
                raise InputError("trials and exposure are given as the names of columns")
        if not all(isinstance(term, str) for term in self.focus):
            raise InputError(f"focus takes names of columns or coefficients, not {self.focus!r}")
        if self.family.has_trials and self.trials is None:
            raise InputError(
                "the binomial family needs the column of trials (trials=, or --trials); for one "
                "outcome a row, use bernoulli"
            )
        if self.trials is not None and not self.family.has_trials:
            raise InputError(f"trials belong to the binomial family, not to {name}")
        if self.exposure is not None and not self.family.log_link:
            raise InputError(f"an exposure belongs to a family of counts, not to {name}")
        if self.success is not None and not self.family.binary:
            raise InputError(f"a success level belongs to the bernoulli family, not to {name}")

    def sequence(
        self, names: tuple[str, ...] | None = None, focus: tuple[int, ...] = ()
    ) -> ConfidenceSequence:
        """A sequence with no rows."""
        common = self.family, self.prior, self.delta, self.method, self.norm_bound
        options: Any = {"names": names, "oblivious": self.oblivious, "bound": self.bound}
        options["effect_size"] = self.effect_size if focus else None
        return ConfidenceSequence(*common, focus, self.seed, **options)

    def encoded(self) -> dict[str, Any]:
        """As JSON values."""
        return {key: encode_setting(key, value) for key, value in vars(self).items()}

    def stored(self) -> dict[str, Any]:
        """The same, less the optional settings that are at their defaults."""
        unset = {part.name for part in fields(self) if getattr(self, part.name) == part.default}
        return {key: value for key, value in self.encoded().items() if key not in unset}

    def changes_from(self, saved: "Settings") -> str:
        """Each difference, in words. Spaces in a formula do not count."""
        before, after = saved.encoded(), self.encoded()
        if spelling(saved.formula) == spelling(self.formula):
            del before["formula"]
        return changes(before, after)
