"""Simulated experiments. Every row has an intercept and d − 1 covariates in [−1, 1]."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from ewa_pp.core.errors import InputError, check_integer
from ewa_pp.core.linalg import Array
from ewa_pp.data import Rows
from ewa_pp.families import Binomial, Family, Gaussian, NegativeBinomial, Poisson, as_family
from ewa_pp.sets.base import as_vectors

DESIGNS = ("independent", "oblivious", "greedy", "stopping")
TRIALS = 5  # in each binomial row
_ARMS = 4


def _outcomes(family: Family, eta: Array, rng: np.random.Generator) -> np.ndarray:
    if isinstance(family, Binomial):
        return 1.0 * rng.binomial(TRIALS if family.has_trials else 1, expit(eta))
    if isinstance(family, Poisson):
        return 1.0 * rng.poisson(np.exp(eta))
    if isinstance(family, NegativeBinomial):
        r = family.dispersion
        return 1.0 * rng.negative_binomial(r, r / (r + np.exp(eta)))
    if isinstance(family, Gaussian):
        return rng.normal(eta, family.sigma or 1.0)
    raise InputError(f"outcomes of the {family.name} family cannot be simulated")


def generate(
    design: str, family: str | Family, theta: ArrayLike, n: int, rng: np.random.Generator
) -> Rows:
    """One experiment of n rows, with true coefficients θ (d,).

    "independent" draws uniform covariates, and "oblivious" cycles through fixed ones of ±1.
    "greedy" and "stopping" offer four independent rows at each step, and take the one that a ridge
    regression on the earlier outcomes rates highest.
    """
    family, n = as_family(family), check_integer("n", n, 1)
    theta = as_vectors("theta", theta, np.size(theta))
    if design not in DESIGNS:
        raise InputError(f"unknown design {design!r}: use one of {', '.join(DESIGNS)}")
    d, t = len(theta), np.arange(n)
    offers = rng.uniform(-1, 1, (n, _ARMS, d))
    if design == "oblivious":
        offers[:] = 2 * np.eye(d)[t % d, None] - 1
    offers[:, :, 0] = 1.0
    outcomes, chosen = _outcomes(family, offers @ theta, rng), np.zeros(n, dtype=int)
    if design in ("greedy", "stopping"):
        estimate, inverse = np.zeros(d), np.eye(d)
        for step in range(n):
            chosen[step] = k = np.argmax(offers[step] @ estimate)
            x, gain = offers[step, k], inverse @ offers[step, k]
            inverse -= np.outer(gain, gain) / (1 + x @ gain)
            estimate += inverse @ x * (outcomes[step, k] - x @ estimate)
    trials = np.full(n, TRIALS if family.has_trials else 1.0)
    return Rows.of(offers[t, chosen], outcomes[t, chosen], np.zeros(n), trials)
