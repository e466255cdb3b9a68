"""The Monte Carlo lower bound on log Z.

If Ẑ_1 … Ẑ_k are independent and unbiased, ∏ (ε + (1 − ε) Ẑ_j / z) has mean 1 at z = Z, and falls as
z grows. By Markov's inequality, the z at which it equals 1/α is below Z with probability 1 − α.
With ε = 0 that is mean(log Ẑ_j) − log(1/α)/k, which one vanishing Ẑ_j would ruin. Whatever shapes
the Ẑ_j, their number and the size of their groups included, must be settled before they are drawn.
"""

import math
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.sampling.weights import log_mean_exp

_WANTED_GAP = 0.02
_KEPT = 0.15  # ε


class Plan(NamedTuple):
    """`groups` estimates of `size` weights each, expected to fall `gap` nats short of log Z."""

    groups: int
    size: int
    gap: float


def plan(variance: float, risk: float, max_draws: int) -> Plan:
    """Balance Jensen's gap, variance / (2 size), against risk / groups.

    `variance` is a pilot's estimate of the weights' relative variance, and `risk` is log(1/α).
    """
    draws = min(max(2 * variance / _WANTED_GAP, 2.0) * risk / _WANTED_GAP, max_draws)
    size = max(1, min(round(math.sqrt(variance * draws / (2 * risk))), int(draws) // 16))
    groups = int(draws) // size
    return Plan(groups, size, variance / (2 * size) + risk / groups)


def markov_bound(log_weights: Array, groups: int, risk: float) -> float:
    """The bound from independent unbiased weights (groups × size,), with `risk` = log(1/α)."""
    logs = log_mean_exp(log_weights.reshape(groups, -1)) + math.log(1 - _KEPT)
    if not np.isfinite(logs.max()):
        return -math.inf
    # The log of the product is convex in log z, so Newton's method rises to the root from below.
    bound = float(logs.max()) - risk + groups * math.log(_KEPT)
    for _ in range(100):
        terms = np.logaddexp(math.log(_KEPT), logs - bound)
        step = float((terms.sum() - risk) / np.exp(logs - bound - terms).sum())
        bound += step
        if step < 1e-6:
            break
    return bound
