"""The posterior of a GLM under a spike-and-slab prior."""
