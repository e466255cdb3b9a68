"""The posterior of a GLM under a prior written in PyMC."""
