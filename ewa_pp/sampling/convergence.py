"""R-hat and the effective sample size of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

They give ArviZ's numbers. To import ArviZ for them would take a third of a short run.
"""

import math

import numpy as np
from scipy.special import ndtri

from ewa_pp.core import Array


def _halves(chains: Array) -> Array:
    half = chains.shape[1] // 2
    return np.concatenate([chains[:, :half], chains[:, -half:]])


def _normal_scores(draws: Array) -> Array:
    _, which, counts = np.unique(draws, return_inverse=True, return_counts=True)
    ranks = counts.cumsum() - (counts - 1) / 2
    return ndtri((ranks - 0.375) / (draws.size + 0.25))[which].reshape(draws.shape)


def _variances(chains: Array) -> tuple[np.float64, np.float64]:
    """Within the chains, and overall."""
    within, n = chains.var(axis=1, ddof=1).mean(), chains.shape[1]
    return within, within * (n - 1) / n + chains.mean(axis=1).var(ddof=1)


def rhat(chains: Array) -> float:
    """The rank-normalised split R-hat of draws (chains, draws)."""
    if len(chains) < 2 or chains.shape[1] < 4 or np.isnan(chains).any():
        return math.nan
    with np.errstate(all="ignore"):
        folded = np.abs((halves := _halves(chains)) - np.median(halves))
        pairs = (_variances(_normal_scores(part)) for part in (halves, folded))
        return math.sqrt(max(overall / within for within, overall in pairs))


def ess(chains: Array, bulk: bool = True) -> float:
    """The effective size of draws (chains, draws): of their ranks if `bulk`, or for their mean."""
    if chains.shape[1] < 4 or np.isnan(chains).any():
        return math.nan
    halves = _normal_scores(_halves(chains)) if bulk else _halves(chains)
    if np.ptp(halves) < 1e-15:
        return halves.size
    n, (within, overall) = halves.shape[1], _variances(halves)
    power = np.abs(np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * n)) ** 2
    rho = 1 - (within - np.fft.irfft(power.mean(axis=0))[:n] / n) / overall
    rho[0] = 1.0
    # Geyer's sum: over pairs of lags while they stay positive, and never rising.
    pairs = rho[: 2 * max((n - 1) // 2, 1)].reshape(-1, 2).sum(axis=1)
    last = int(np.argmax(np.append(pairs[:-1] <= 0, True)))
    rest = rho[2 * last] if pairs[last] >= 0 else max(rho[2 * last], 0.0)
    time = 2 * np.minimum.accumulate(pairs[:last]).sum() - 1 + rest
    return float(halves.size / max(time, 1 / math.log10(halves.size)))
