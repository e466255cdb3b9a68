"""Simulated problems, and answers found without the library."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import ewa_pp as ep


def design(rng, n, d):
    """An intercept and skewed, correlated covariates."""
    X = rng.gamma(2.0, 0.7, size=(n, d)) - 1.0 + 0.3 * rng.normal(size=(n, 1))
    X[:, 0] = 1.0
    return X


def outcomes(rng, family, eta, trials=None):
    if family == "bernoulli":
        return rng.binomial(1, special.expit(eta)).astype(float)
    if family == "binomial":
        return rng.binomial(trials, special.expit(eta)).astype(float)
    if family == "poisson":
        return rng.poisson(np.exp(eta)).astype(float)
    return eta + rng.normal(size=np.shape(eta))


def problem(family, n, d, seed):
    """X, y, the keywords for `update`, and the true coefficients."""
    rng = np.random.default_rng(seed)
    X, theta = design(rng, n, d), rng.normal(scale=0.5, size=d)
    theta[0] = -1.0
    extra = {"offset": rng.normal(scale=0.3, size=n)}
    if family == "binomial":
        extra["trials"] = rng.integers(1, 9, size=n)
    return X, outcomes(rng, family, X @ theta + extra["offset"], extra.get("trials")), extra, theta


def log_likelihood(family, X, y, thetas, offset=0.0, trials=1):
    """Summed over rows, for thetas (..., d), from SciPy's distributions. Gaussian has σ = 1."""
    eta = np.asarray(thetas) @ np.asarray(X).T + offset
    if family in ("bernoulli", "binomial"):
        ways = (
            special.gammaln(trials + 1) - special.gammaln(y + 1) - special.gammaln(trials - y + 1)
        )
        rows = ways + y * special.log_expit(eta) + (trials - y) * special.log_expit(-eta)
    elif family == "poisson":
        rows = stats.poisson.logpmf(y, np.exp(np.clip(eta, -700, 600)))
    else:
        rows = stats.norm.logpdf(y, eta)
    return rows.sum(axis=-1)


def log_integral(log_density, d, points=401, smooth=False):
    """log ∫ exp(log_density) over one or two dimensions, on a stretched grid about the mode."""
    found = optimize.minimize(lambda theta: -log_density(theta), np.zeros(d), method="BFGS")
    # BFGS may stop with a rough Hessian, which a coarse grid cannot make up for.
    spread = np.linalg.inv(-approx_hess(found.x, log_density)) if smooth else found.hess_inv
    factor = np.linalg.cholesky(spread)
    u = np.linspace(-5, 5, points)
    grid = np.stack(np.meshgrid(*[u] * d, indexing="ij"), axis=-1).reshape(-1, d)
    logs = np.concatenate(
        [log_density(found.x + np.sinh(part) @ factor.T) for part in np.array_split(grid, 20)]
    )
    logs += np.log(np.cosh(grid) * (u[1] - u[0])).sum(axis=1)
    return special.logsumexp(logs) + np.log(factor.diagonal()).sum()


def log_evidence(family, X, y, scale, **extra):
    """By quadrature, under the prior N(0, scale² I), for d ≤ 2."""

    def log_density(thetas):
        prior = stats.norm.logpdf(thetas, scale=scale).sum(axis=-1)
        return prior + log_likelihood(family, X, y, thetas, **extra)

    return log_integral(log_density, np.shape(X)[1], points=201)


def trial_frame(n, seed, effect=0.8):
    """A trial with a 0/1 treatment, a three-level factor and age in years."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "treated": rng.integers(0, 2, n),
            "arm": rng.choice(["a", "b", "c"], n, p=[0.5, 0.3, 0.2]),
            "age": (35 + rng.gamma(4, 6, n)).round(),
        }
    )
    eta = -1 + effect * frame.treated + 0.4 * (frame.arm == "c") + 0.02 * (frame.age - 60)
    return frame.assign(y=rng.binomial(1, special.expit(eta)))


exact = partial(ep.ConfidenceSequence, bound="exact")
