"""What a monitor fixes before it sees an outcome, and how that is written in a state file."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ewa_pp import families, priors
from ewa_pp.core.errors import InputError
from ewa_pp.evidence import estimators as methods
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.tables.formula import spelling


@dataclass(frozen=True, eq=False)
class Settings:
    """The arguments of `Monitor`."""

    formula: str
    family: families.Family
    prior: priors.Prior
    delta: float
    focus: tuple[str, ...]
    method: methods.Estimator
    seed: int
    trials: str | None
    exposure: str | None
    success: str | None
    norm_bound: float | None
    oblivious: bool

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
        return ConfidenceSequence(*common, focus, self.seed, names=names, oblivious=self.oblivious)


# The names in a state file, with the public class and the arguments that each stands for.
_KINDS = {
    "family": {
        "bernoulli": ("Bernoulli", ()),
        "binomial": ("Binomial", ()),
        "poisson": ("Poisson", ()),
        "negative_binomial": ("NegativeBinomial", ("dispersion",)),
        "gaussian": ("Gaussian", ("sigma",)),
    },
    "prior": {
        "default": ("DefaultPrior", ()),
        "normal": ("Normal", ("mean", "scale", "cov")),
        "normal_inverse_gamma": ("NormalInverseGamma", ("mean", "cov", "shape", "rate")),
        "spike_slab": ("SpikeSlab", ("scale",)),
    },
    "method": {
        "auto": ("Auto", ()),
        "bridge": ("Bridge", ("target_se", "max_draws", "max_iterations")),
        "smc": ("SMC", ("particles",)),
        "variational": ("Variational", ()),
    },
}


def _class(name: str) -> type:
    return next(getattr(home, name) for home in (families, priors, methods) if hasattr(home, name))


def _encoded(setting: str, value: Any) -> dict[str, Any]:
    for kind, (name, arguments) in _KINDS[setting].items():
        if type(value) is _class(name) or (name == "Gaussian" and value == families.Gaussian()):
            return {"name": kind} | {a: np.asarray(getattr(value, a)).tolist() for a in arguments}
    raise InputError(
        f"a monitor whose {setting} is a {type(value).__name__} cannot be saved: it holds your "
        "own code, and a state file never does"
    )


def encode(settings: Settings) -> dict[str, Any]:
    """The settings as JSON values."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    objects = {setting: _encoded(setting, values[setting]) for setting in _KINDS}
    return values | objects | {"focus": list(settings.focus)}


def decode(values: dict[str, Any]) -> Settings:
    """The inverse of `encode`."""
    objects: dict[str, Any] = {"focus": tuple(values["focus"])}
    for setting, kinds in _KINDS.items():
        name, arguments = kinds[values[setting]["name"]]
        objects[setting] = _class(name)(**{a: values[setting][a] for a in arguments})
    return Settings(**values | objects)


def changes(saved: Settings, now: Settings) -> list[str]:
    """Each difference, in words. Spaces in a formula do not count."""

    def words(value: Any) -> str:
        if not isinstance(value, dict):
            return "not set" if value in (None, []) else repr(value)
        given = ", ".join(f"{k}={v}" for k, v in value.items() if k != "name" and v is not None)
        return value["name"] + (f"({given})" if given else "")

    before, after = encode(saved), encode(now)
    if spelling(saved.formula) == spelling(now.formula):
        del before["formula"]
    return [
        f"{key} was {words(value)} and is now {words(after[key])}"
        for key, value in before.items()
        if value != after[key]
    ]
