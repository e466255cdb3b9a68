"""Immutable confidence sets. They know their threshold, and never which estimator gave it."""

from ewa_pp.sets.base import ConfidenceSet
from ewa_pp.sets.membership import MembershipSet

__all__ = ["ConfidenceSet", "MembershipSet"]
