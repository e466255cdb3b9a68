"""The martingales behind a focused interval.

With K(θ) = L(θ) less the certified loss, and g_s(θ) the fall in L when every η_t moves by s z_t,
exp(K) and exp(g_s) are supermartingales at the truth. So is M, a fixed average of them, and each
way to bound M from below gives an interval.

g_s is not convex, but since ψ''(η + u) ≤ e^c|u| ψ''(η), the average F_s = (g_s + λ K)/(1 + λ) is,
for λ = e^c|s| − 1. By the AM-GM inequality exp(F_s) is at most the same average of the two, so
G = log(w_0 e^K + Σ w_k e^F_k) is convex, and at most log M.

Steps that are tuned to an effect vary by row, and λ follows the largest so far. For any a in
[0, 1], (1 − b) e^g + b e^K ≥ exp(a g + (1 − a) K − KL(a ‖ 1 − b)), so with b fixed in advance a λ
that depends on the data costs only that divergence.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from ewa_pp.core import Array
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.likelihood.glm import GLM
from ewa_pp.likelihood.pooling import repeats

_SIZES = 0.5 * 2.0 ** (-np.arange(16) / 1.5)
_WEIGHTS = _SIZES**0.8 * np.exp(-8 * _SIZES**2)
JOINT_WEIGHT = 0.03
STEPS = np.concatenate([_SIZES, -_SIZES])
WEIGHTS = np.tile(_WEIGHTS / _WEIGHTS.sum(), 2) * (1 - JOINT_WEIGHT) / 2
_MULTIPLES = 2.0 ** (np.arange(-11, 5) / 2)  # of the tuned step


def _gathered(share: float, spread: float) -> Array:
    near = np.exp(-0.5 * (np.log(_MULTIPLES) / spread) ** 2)
    return np.tile(share * near / near.sum() + (1 - share) / len(near), 2) * (1 - JOINT_WEIGHT) / 2


_TUNED, _SHARP = _gathered(0.85, 0.3), _gathered(0.93, 0.18)
_SET_ASIDE = 0.1  # b
_LARGEST_STEP = 1.0


class Bets(NamedTuple):
    """For each of k foci, term t of the `loss` moves by s z_t, for each of its `steps` s.

    Attributes
    ----------
    z : array (m, k)
    steps, damping : arrays (k, 32)
        s, and 1/(1 + λ).
    log_weights, convex_weights : arrays (k, 32)
        The logarithms of those of e^g in M, and of e^F in G.
    """

    loss: GLM
    z: np.ndarray
    steps: Array
    damping: Array
    log_weights: Array
    convex_weights: Array

    def of(self, which: np.ndarray) -> "Bets":
        """Those of some of the foci."""
        return Bets(self.loss, self.z[:, which], *(part[which] for part in self[2:]))


def _plain(family: Family) -> tuple[Array, ...]:
    steps = STEPS * family.predictor_unit
    damping = np.exp(-family.psi.self_concordance * np.abs(steps))
    return steps, damping, np.log(WEIGHTS * damping), np.log(WEIGHTS)


def _tuned(family: Family, largest: float) -> tuple[Array, ...]:
    steps, concordance = np.concatenate([_MULTIPLES, -_MULTIPLES]), family.psi.self_concordance
    damping = np.exp(-concordance * np.abs(steps) * largest)
    aside = _SET_ASIDE if concordance else 0.0
    divergence = rel_entr(damping, 1 - aside) + rel_entr(1 - damping, aside)
    return steps, damping, np.log(_TUNED * (1 - aside)), np.log(_TUNED) - divergence


def sharpened(bets: Bets, effects: Sequence[float | None]) -> Bets:
    """With more of a tuned focus's weight on its own step, as suits a trial's planned effect."""
    change = np.outer([effect is not None for effect in effects], np.log(_SHARP / _TUNED))
    return bets._replace(
        log_weights=bets.log_weights + change, convex_weights=bets.convex_weights + change
    )


def sized(
    family: Family,
    steered: tuple[Sequence[np.ndarray], Sequence[Array]],
    effects: Sequence[float | None],
) -> np.ndarray:
    """z (n, k) along the `steered` directions, each tuned to the size of its effect, if any."""
    runs, gains = steered
    z = np.concatenate(runs)
    for j, effect in enumerate(effects):
        if effect is not None:
            sizes = np.minimum(
                effect * np.array(gains)[:, j], _LARGEST_STEP * family.predictor_unit
            )
            z = z.astype(float, copy=False)
            z[:, j] *= np.repeat(sizes, [len(run) for run in runs])
    return z


def bets_on(
    family: Family,
    rows: Rows,
    z: np.ndarray,
    effects: Sequence[float | None],
    largest: Array | None = None,
) -> Bets:
    """The bets along z (n, k), which has been `sized` for these `effects`.

    If these are only some of the rows, `largest` (k,) has the largest |z| among all of them.
    """
    parts = [
        _plain(family)
        if effect is None
        else _tuned(family, np.abs(z[:, j]).max() if largest is None else largest[j])
        for j, effect in enumerate(effects)
    ]
    loss = family.loss(rows)
    if repeats(loss.X, loss.shift) is not None:
        both = replace(loss, X=np.column_stack([rows.X, z])).pooled()
        loss, z = replace(both, X=both.X[:, : rows.d]), both.X[:, rows.d :]
    return Bets(loss, z, *np.moveaxis(np.array(parts), 1, 0))
