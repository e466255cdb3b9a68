"""The total log loss, as sums over chunks of rows."""

from ewa_pp.likelihood.base import Likelihood as Likelihood
from ewa_pp.likelihood.glm import GLM as GLM, likelihood_of as likelihood_of
