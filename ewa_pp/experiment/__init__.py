"""Randomised experiments, whose intervals rest on the randomisation alone."""
