"""The log evidence: estimates of it, and certified bounds on it."""

from ewa_pp.evidence import of_gaussian, sparse  # each registers its posterior
from ewa_pp.evidence.estimators import SMC, Auto, Bridge, Estimator, Variational, as_method
from ewa_pp.evidence.posterior import Posterior, posterior_of
from ewa_pp.evidence.problem import Problem, Stream
from ewa_pp.sampling.results import Evidence
