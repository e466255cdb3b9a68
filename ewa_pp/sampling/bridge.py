"""The optimal bridge of Meng and Wong (1996), and the chains that feed it."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ewa_pp.core import Array
from ewa_pp.sampling import convergence
from ewa_pp.sampling.proposal import Sample
from ewa_pp.sampling.results import Draws
from ewa_pp.sampling.weights import log_mean_exp, resample

CHAINS = 4


def independence_chains(offers: Sample, pilot: Sample, rng: np.random.Generator) -> Draws:
    """Independence Metropolis chains through `offers`, which were all weighed in one batch.

    The chains start from resampled `pilot` points, close to stationarity.
    """
    length = len(offers.points) // CHAINS
    pool = offers.joined(pilot.take(resample(pilot.log_weights, CHAINS, rng)))
    log_weights = pool.log_weights.tolist()
    slack = rng.standard_exponential(CHAINS * length).tolist()
    visited = []
    for chain in range(CHAINS):
        current = len(offers.points) + chain
        for offer in range(chain * length, (chain + 1) * length):
            if log_weights[offer] + slack[offer] > log_weights[current]:
                current = offer
            visited.append(current)
    index = np.reshape(visited, (CHAINS, length))
    accepted = index == np.arange(index.size).reshape(index.shape)
    return Draws(pool.points[index], pool.log_target[index], accepted.astype(float))


class Bridged(NamedTuple):
    """The bridge's estimate of log Z, and how its iteration went."""

    estimate: float
    se: float
    iterations: int
    converged: bool


def optimal_bridge(at_posterior: Array, at_proposal: Array, max_iterations: int) -> Bridged:
    """Iterate the optimal bridge to its fixed point.

    Parameters
    ----------
    at_posterior : array (chains, draws)
        Log of target over proposal, at posterior draws.
    at_proposal : array (k,)
        The same at independent draws from the proposal.

    Notes
    -----
    The error is Frühwirth-Schnatter's (2004), with the chains counted at the effective sample
    size of the very terms that they contribute.
    """
    estimate = float(np.median(at_posterior))
    ess = _mean_ess(expit(estimate - at_posterior))
    odds = math.log(ess / len(at_proposal))
    converged, iterations = False, 0
    while iterations < max_iterations and not converged:
        above = -np.logaddexp(0, estimate - odds - at_proposal)
        below = -np.logaddexp(0, at_posterior - estimate + odds)
        change = float(log_mean_exp(above) - log_mean_exp(below.ravel())) - odds
        if not math.isfinite(change):
            return Bridged(estimate, math.inf, iterations, False)
        estimate, iterations, converged = estimate + change, iterations + 1, abs(change) < 1e-7
    first = np.exp(above - log_mean_exp(above))
    second = np.exp(below - log_mean_exp(below.ravel()))
    variance = first.var() / len(first) + second.var() / _mean_ess(second)
    return Bridged(estimate, math.sqrt(variance), iterations, converged)


def _mean_ess(terms: Array) -> float:
    """The effective sample size for the mean of terms (chains, draws), at most their number."""
    spread = terms.std()
    size = convergence.ess((terms - terms.mean()) / spread, bulk=False) if spread > 0 else 1.0
    return min(size, terms.size) if size >= 1 else 1.0
