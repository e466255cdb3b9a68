"""Immutable confidence sets. They know their threshold, and never which estimator gave it."""

from ewa_pp.sets.algorithmic import algorithmic_set
from ewa_pp.sets.base import ConfidenceSet, Observed, as_vectors
from ewa_pp.sets.bregman import bregman_ball
from ewa_pp.sets.likelihood import likelihood_set, set_at
from ewa_pp.sets.membership import MembershipSet
