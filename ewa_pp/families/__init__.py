"""Families of outcomes. Each owns its loss, its variance, its sampling and its curvature facts."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ewa_pp.core import InputError
from ewa_pp.families.base import Family
from ewa_pp.families.binomial import Bernoulli, Binomial
from ewa_pp.families.counts import NegativeBinomial, Poisson
from ewa_pp.families.custom import ExponentialFamily
from ewa_pp.families.gamma import Gamma
from ewa_pp.families.gaussian import Gaussian
from ewa_pp.families.multinomial import Multinomial
from ewa_pp.graphs.log_partition import LogPartition

# The families that a state file or a command line can name.
_NEEDED = "dispersion", "classes"  # a name alone does not settle these
FAMILIES: dict[str, Any] = {
    kind.name: kind
    for kind in (Bernoulli, Binomial, Poisson, NegativeBinomial, Gaussian, Gamma, Multinomial)
}


def _described(name: object, **arguments: Any) -> Family:
    key = str(name).lower().replace("-", "_")
    if key not in FAMILIES:
        raise InputError(f"unknown family {name!r}: use one of {', '.join(FAMILIES)}")
    own = {part.name for part in fields(FAMILIES[key])}
    if foreign := sorted(arguments.keys() - own):
        raise InputError(f"--{foreign[0]} does not go with --family {key}")
    for needed in own.intersection(_NEEDED) - arguments.keys():
        raise InputError(
            f"the {key} family needs its {needed}: give --{needed}, or in Python "
            f"{FAMILIES[key].__name__}({needed}=...)"
        )
    return FAMILIES[key](**arguments)


def as_family(family: str | Mapping[str, Any] | Family) -> Family:
    """The family that a name stands for, or a mapping of its "name" and its arguments."""
    if isinstance(family, Family):
        return family
    return _described(**family) if isinstance(family, Mapping) else _described(family)
