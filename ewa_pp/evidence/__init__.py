"""The log evidence: estimates of it, and certified bounds on it."""

from ewa_pp.evidence import pymc_prior, sampled, sparse  # noqa: F401  (each registers its prior)
from ewa_pp.evidence.methods import SMC, Auto, Bridge, Method, Variational, as_method
from ewa_pp.evidence.posterior import Posterior, posterior_of
from ewa_pp.evidence.problem import Problem
from ewa_pp.evidence.results import Certificate, Evidence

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
