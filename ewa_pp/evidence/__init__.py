"""The log evidence: estimates of it, and certified bounds on it."""

from ewa_pp.evidence import gaussian_prior, pymc_prior, sparse  # noqa: F401  (each registers its prior)
from ewa_pp.evidence.estimators import SMC, Auto, Bridge, Method, Variational, as_method
from ewa_pp.evidence.posterior import Posterior, posterior_of
from ewa_pp.evidence.problem import Problem
from ewa_pp.sampling.results import Certificate, Evidence

__all__ = [
    "SMC",
    "Auto",
    "Bridge",
    "Certificate",
    "Evidence",
    "Method",
    "Posterior",
    "Problem",
    "Variational",
    "as_method",
    "posterior_of",
]
