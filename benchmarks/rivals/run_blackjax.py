"""Adaptive tempered SMC: 2,048 particles, ten random-walk moves a stage scaled to the particles."""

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
d = X.shape[1]


def log_likelihood(theta):
    eta = X @ theta
    return y @ eta - jnp.logaddexp(0, eta).sum()


def move(key, state, log_density, factor):
    return random_walk.build_additive_step()(key, state, log_density, random_walk.normal(factor))


def sampler(particles):
    factor = jnp.linalg.cholesky(jnp.cov(particles.T)) * 2.38 / d**0.5
    return blackjax.adaptive_tempered_smc(
        lambda theta: jax.scipy.stats.norm.logpdf(theta, 0, 10).sum(),
        log_likelihood,
        move,
        random_walk.init,
        {"factor": factor[None]},
        resampling.systematic,
        target_ess=0.5,
        num_mcmc_steps=10,
    )


@jax.jit
def stage(key, state):
    state, info = sampler(state.particles).step(key, state)
    return state, info.log_likelihood_increment


def run(seed):
    start, key, total = time.perf_counter(), jax.random.key(seed), 0.0
    particles = 10 * jax.random.normal(key, (2048, d))
    state = sampler(particles).init(particles)
    while state.tempering_param < 1:
        key, fresh = jax.random.split(key)
        state, increment = stage(fresh, state)
        total += float(increment)
    return time.perf_counter() - start, total


print(json.dumps([run(seed) for seed in range(int(sys.argv[2]))]))
