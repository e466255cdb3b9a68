"""The total log loss, as sums over chunks of rows."""

from ewa_pp.likelihood.base import Likelihood
from ewa_pp.likelihood.glm import GLM
from ewa_pp.likelihood.of_family import kind_of, likelihood_of, pointwise
from ewa_pp.likelihood.scoring import informative, smooth_log_score
from ewa_pp.likelihood.softmax import Softmax
