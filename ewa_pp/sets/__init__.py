"""Immutable confidence sets. They know their threshold, and never which estimator gave it."""

from ewa_pp.sets.base import ConfidenceSet, Observed
from ewa_pp.sets.membership import MembershipSet
