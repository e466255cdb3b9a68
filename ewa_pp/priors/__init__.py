"""Priors: the forecaster's first distribution, fixed before any outcome is seen."""

from ewa_pp.core import InputError
from ewa_pp.families import Family
from ewa_pp.priors.base import Prior
from ewa_pp.priors.gaussian import DefaultPrior, GaussianPrior, Normal, NormalInverseGamma
from ewa_pp.priors.sparse import SpikeSlab


def as_prior(prior: Prior | None, family: Family) -> Prior:
    """The given prior, checked against the family, or the default for None."""
    if prior is None:
        return DefaultPrior()
    if not isinstance(prior, Prior):
        raise InputError(f"prior must be a prior such as Normal(scale=2.5), or None, not {prior!r}")
    prior.check(family)
    return prior
