"""Adaptive tempered SMC, with independent moves from a Gaussian fitted to the particles."""

import json
import sys
import time

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import random_walk
from blackjax.smc import resampling

jax.config.update("jax_enable_x64", True)
X, y = (jnp.asarray(np.load(sys.argv[1])[name]) for name in "Xy")
d, SIZE, MOVES = X.shape[1], 4096, 5


def log_likelihood(theta):
    eta = X @ theta
    return y @ eta - jnp.logaddexp(0, eta).sum()


def move(key, state, log_density, mean, factor):
    def propose(key):
        return mean + factor @ jax.random.normal(key, (d,))

    def log_proposal(_, to):
        return (
            -0.5
            * (jax.scipy.linalg.solve_triangular(factor, to.position - mean, lower=True) ** 2).sum()
        )

    return random_walk.build_irmh()(key, state, log_density, propose, log_proposal)


def sampler(particles, weights):
    factor = jnp.linalg.cholesky(jnp.cov(particles.T, aweights=weights))
    return blackjax.adaptive_tempered_smc(
        lambda theta: jax.scipy.stats.norm.logpdf(theta, 0, 10).sum(),
        log_likelihood,
        move,
        random_walk.init,
        {"mean": (weights @ particles)[None], "factor": factor[None]},
        resampling.systematic,
        target_ess=0.5,
        num_mcmc_steps=MOVES,
    )


@jax.jit
def stage(key, state):
    state, info = sampler(state.particles, state.weights).step(key, state)
    return state, info.log_likelihood_increment


def run(seed):
    start, key, total = time.perf_counter(), jax.random.key(seed), 0.0
    particles = 10 * jax.random.normal(key, (SIZE, d))
    state = sampler(particles, jnp.full(SIZE, 1 / SIZE)).init(particles)
    while state.tempering_param < 1:
        key, fresh = jax.random.split(key)
        state, increment = stage(fresh, state)
        total += float(increment)
    return time.perf_counter() - start, total


print(json.dumps([run(seed) for seed in range(int(sys.argv[2]))]))
