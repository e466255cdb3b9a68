"""Randomised experiments, whose intervals rest on the randomisation alone."""

from ewa_pp.experiment.core import Experiment
from ewa_pp.experiment.metric import Metric
from ewa_pp.experiment.planning import Plan, plan
from ewa_pp.experiment.results import Score, Scorecard
