"""The total log loss, as sums over chunks of rows."""

from ewa_pp.likelihood.base import Likelihood, in_chunks
from ewa_pp.likelihood.glm import GLM
from ewa_pp.likelihood.scoring import informative, smooth_log_score
from ewa_pp.likelihood.softmax import Softmax
