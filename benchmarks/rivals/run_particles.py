"""Adaptive tempered SMC, with independent moves from a Gaussian fitted to the particles."""

import json
import sys
import time

import numpy as np
import particles
from particles import distributions, smc_samplers

X, y = (np.load(sys.argv[1])[name] for name in "Xy")
signed, d = X * (2 * y - 1)[:, None], X.shape[1]
SIZE, MOVES = 4096, 5


class Logistic(smc_samplers.StaticModel):
    def loglik(self, theta, t=None):
        """All rows in one product, which is faster than the package's own loop over them."""
        return -np.logaddexp(0, -theta["beta"] @ self.data.T).sum(axis=1)


def run(seed):
    np.random.seed(seed)  # noqa: NPY002  (the package draws from the global generator)
    start = time.perf_counter()
    prior = distributions.StructDist({"beta": distributions.MvNormal(scale=10.0, cov=np.eye(d))})
    move = smc_samplers.AdaptiveMCMCSequence(smc_samplers.ArrayIndependentMetropolis(), MOVES + 1)
    scheme = smc_samplers.AdaptiveTempering(Logistic(signed, prior), wastefree=False, move=move)
    sampler = particles.SMC(scheme, N=SIZE)
    sampler.run()
    return time.perf_counter() - start, float(sampler.logLt)


print(json.dumps([run(seed) for seed in range(int(sys.argv[2]))]))
