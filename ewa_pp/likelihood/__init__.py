"""The total log loss, as sums over chunks of rows."""

from ewa_pp.likelihood.base import Likelihood
from ewa_pp.likelihood.glm import GLM
from ewa_pp.likelihood.of_family import likelihood_of
from ewa_pp.likelihood.scoring import informative, smooth_log_score
