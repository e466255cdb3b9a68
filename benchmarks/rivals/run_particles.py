"""IBIS: 2,048 particles, and ten random-walk moves at each resampling."""

import json
import sys
import time

import numpy as np
import particles
from particles import distributions, smc_samplers

X, y = (np.load(sys.argv[1])[name] for name in "Xy")
signed, d = X * (2 * y - 1)[:, None], X.shape[1]


class Logistic(smc_samplers.StaticModel):
    def logpyt(self, theta, t):
        return -np.logaddexp(0, -theta["beta"] @ self.data[t])

    def loglik(self, theta, t=None):
        """All rows in one product, which is faster than the package's own loop over them."""
        rows = self.data if t is None else self.data[: t + 1]
        return -np.logaddexp(0, -theta["beta"] @ rows.T).sum(axis=1)


def run(seed):
    np.random.seed(seed)  # noqa: NPY002  (the package draws from the global generator)
    start = time.perf_counter()
    prior = distributions.StructDist({"beta": distributions.MvNormal(scale=10.0, cov=np.eye(d))})
    scheme = smc_samplers.IBIS(Logistic(signed, prior), wastefree=False, len_chain=11)
    sampler = particles.SMC(scheme, N=2048)
    sampler.run()
    return time.perf_counter() - start, float(sampler.logLt)


print(json.dumps([run(seed) for seed in range(int(sys.argv[2]))]))
