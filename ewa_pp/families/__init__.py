"""Families of outcomes. Each owns its loss, its variance, its sampling and its curvature facts."""

from ewa_pp.core import InputError
from ewa_pp.families.base import Family
from ewa_pp.families.binomial import Bernoulli, Binomial
from ewa_pp.families.counts import NegativeBinomial, Poisson
from ewa_pp.families.custom import ExponentialFamily
from ewa_pp.families.gamma import Gamma
from ewa_pp.families.gaussian import Gaussian
from ewa_pp.families.multinomial import Multinomial
from ewa_pp.families.partitions import LogPartition

# The families that a state file or a command line can name.
FAMILIES = {
    kind.name: kind
    for kind in (Bernoulli, Binomial, Poisson, NegativeBinomial, Gaussian, Gamma, Multinomial)
}
_BY_NAME = {
    family.name: family for family in (Bernoulli(), Binomial(), Poisson(), Gaussian(), Gamma())
}


def as_family(family: str | Family) -> Family:
    """The family that a name stands for; a family object is returned as it is."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family.lower() in _BY_NAME:
        return _BY_NAME[family.lower()]
    raise InputError(
        f"unknown family {family!r}: use one of {', '.join(_BY_NAME)}, or an object such as "
        "Gaussian(sigma=1.0), NegativeBinomial(dispersion=2.0) or Multinomial(classes=3)"
    )
