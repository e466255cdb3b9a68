"""Confidence sequences for a sum of effects, from bets on the randomisation.

Outcomes Y and forecasts m lie in [0, 1]. For weights c over the arms, a unit that gets arm A with
probability π(A) has ξ = c(A) (Y − m(A)) / π(A), whose mean is D = Σ_a c(a) (Y(a) − m(a)). While
1 + uξ cannot be negative, (1 + uξ) exp(−uD) has mean at most 1. So for each stake λ,
exp(S − λΔ) is a supermartingale, where Δ is the sum of the units' effects and S the sum of `gains`.

A stake that is unsafe for a unit is lowered to u for that unit, and pays (λ − u) times the most
that −D could be. That keeps Δ what it is. Negative stakes are positive ones on −c.

An outcome that is blank is somewhere in [0, 1]. Each side takes the end that pays it least.

References
----------
Howard, Ramdas, McAuliffe and Sekhon (2021), Waudby-Smith and others (2022), and Orabona and Jun
(2023) have the nearest constructions.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from ewa_pp.core import Array

SIDES = np.array([1.0, -1.0])
_SAFE = 0.9  # the most of its wealth that a stake may lose on one unit
_STEPS = np.arange(-4, 36)
STAKES = len(_STEPS)
_FLAT, _TAIL = 18, 0.75  # weights are equal for so many steps, and then fall by this factor
_BOLD = 0.3  # the weight of a stake that is safe only under some forecasts
_TUNED, _SPREAD = 0.9, 0.3
_NEWTON_STEPS = 8


class Draws(NamedTuple):
    """`counts` (n,) of units that each got `arm` (n,) and had the outcome `y` (n,).

    `chances` (n, arms) were their probabilities, which are positive wherever c is not zero.
    """

    arm: np.ndarray
    y: Array
    counts: Array
    chances: Array


class Stakes(NamedTuple):
    """The stakes' `sizes` (k,), and the `log_weights` (k,) that each side gives them."""

    sizes: Array
    log_weights: Array


def log_sum(values: Array, axis: int = -1) -> Array:
    """log Σ exp, along an axis of a small array."""
    return np.logaddexp.reduce(values, axis=axis)


def stakes_for(chances: Array, spread: float | None, level: float) -> Stakes:
    """Stakes for arms with about these `chances` (1 or 2,).

    `spread` is the standard deviation that Σξ will have at the planned size, if there is one.
    """
    sizes = _SAFE * chances.min() * 2.0 ** (-_STEPS / 2)
    weights = _TAIL ** np.maximum(_STEPS - _FLAT, 0) * np.where(_STEPS < 0, _BOLD, 1.0)
    weights *= sizes <= max(chances.max(), 2 * chances.min())
    weights /= weights.sum()
    if spread is not None:
        best = np.clip(math.sqrt(2 * level + 2.5) / spread, sizes[-1], _SAFE * chances.min())
        near = np.exp(-0.5 * (np.log(sizes / best) / _SPREAD) ** 2) * (weights > 0)
        weights = _TUNED * near / near.sum() + (1 - _TUNED) * weights
    with np.errstate(divide="ignore"):
        return Stakes(sizes, np.log(weights / len(SIDES)))


def _residuals(c: Array, draws: Draws, forecast: Array) -> Array:
    """ξ (n,), for weights `c` (arms,) and a `forecast` (n, arms)."""
    taken = np.arange(len(draws.arm)), draws.arm
    chance = np.where(c[draws.arm] != 0, draws.chances[taken], 1.0)
    return c[draws.arm] * (draws.y - forecast[taken]) / chance


def gains(c: Array, draws: Draws, forecast: Array, sizes: Array) -> Array:
    """What these units add to S, (2, k): for each side, and each of the stakes `sizes` (k,)."""
    forecast, used = np.clip(forecast, 0.0, 1.0), c != 0
    expected, blank = draws.counts @ (forecast @ c), np.isnan(draws.y)
    found = np.empty((len(SIDES), len(sizes)))
    for k, side in enumerate(SIDES):
        worst = draws._replace(y=np.where(blank, side * c[draws.arm] < 0, draws.y))
        xi = _residuals(c, worst, forecast)
        fall = np.abs(c[used]) * np.where(side * c > 0, forecast, 1 - forecast)[:, used]
        most = _SAFE / np.maximum((fall / draws.chances[:, used]).max(axis=1), 1e-9)
        codes, kinds = pd.factorize(side * xi + 1j * most)  # units that are alike enter as a power
        count, price = (np.bincount(codes, draws.counts * each) for each in (1, fall.sum(axis=1)))
        staked = np.minimum(sizes, kinds.imag[:, None])
        won = count @ np.log1p(staked * kinds.real[:, None]) - price @ (sizes - staked)
        found[k] = won + side * sizes * expected
    return found


def least(log_wealth: Array, sizes: Array, level: float) -> Array:
    """The Δ (...) below which Σ exp(`log_wealth` − `sizes` Δ), over the last axis, passes e^level.

    The log of that sum is convex and falling, so Newton's method stays on the safe side.
    """
    excess = log_wealth - level
    root = (excess / sizes).max(axis=-1)
    for _ in range(_NEWTON_STEPS):
        terms = np.exp(excess - sizes * root[..., None])
        total = terms.sum(axis=-1)
        root = root + np.log(total) * total / (terms * sizes).sum(axis=-1)
    return root
