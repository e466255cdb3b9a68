"""Proposals, moves, tempering and evidence estimates, for any target density."""
