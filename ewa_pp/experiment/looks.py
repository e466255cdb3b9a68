"""What is recorded at each look: means, intervals and e-values, from a metric's sums."""

from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.experiment.bets import SIDES, least, log_sum
from ewa_pp.experiment.ledger import CONTROL, DIFFERENCE, Ledger
from ewa_pp.experiment.settings import Settings

# Standard errors from which an imbalance is put back: a subgroup's, and the covariates'.
_UNEVEN, _TILTED = 1.5, 2.0
_NOISE = 3.0  # standard errors of what is put back, which add to a half-width as noise does


class Reading(NamedTuple):
    """One comparison of one metric, in the outcome's units.

    Of those `analysed`, `units` could have had either arm; `n` and `control_n` did. `log_e` is the
    evidence against no mean effect among them, and `best_log_e` the largest of any look so far.
    The interval also holds the effect moved by `excess`, which puts back what was clipped, and by
    `imbalance`, which undoes what a subgroup or a covariate that the arm may affect does to it.
    Those, and their noise, have added so much `below` and `above`.
    """

    analysed: float
    units: float
    n: float
    control_n: float
    mean: float
    control_mean: float
    lower: float
    upper: float
    control_lower: float
    control_upper: float
    excess: float
    imbalance: float
    below: float
    above: float
    log_e: float
    best_log_e: float


class Look(NamedTuple):
    """The `readings` (metrics, comparisons, fields) once so many `units` had been assigned."""

    units: int
    withheld: bool
    readings: Array


def _imbalance(settings: Settings, ledger: Ledger, means: Array) -> tuple[Array, Array]:
    """How each difference (c,) moves without the covariates, and with outsiders at their mean.

    Those are effects whatever the arm does to the covariates, or to who is in a subgroup. The
    move's standard error (c,) comes second.
    """
    tally, least_tilt = ledger.tally, 0.0 if ledger.stepped else _TILTED
    inside = np.array([each.group > 0 for each in settings.comparisons])
    whole = np.arange(len(inside)) % np.count_nonzero(~inside)  # the same pair, among all units
    sums = np.column_stack([means * tally.weight, tally.weight]).reshape(-1, 2, 2).sum(axis=2)
    total, weight = (sums[whole] - sums).T
    outside = np.clip(total / np.maximum(weight, 1e-9), 0, 1)[:, None]
    share = tally.units / tally.units[whole]  # an arm's luck among all units says nothing
    surplus, noise = tally.surplus - share * tally.surplus[whole], tally.surplus_noise * (1 - share)
    uneven = (weight > 0.5) & ((surplus @ SIDES) ** 2 > _UNEVEN**2 * noise.sum(axis=1))
    tilted = (tally.tilt @ SIDES) ** 2 > least_tilt**2 * tally.tilt_noise.sum(axis=1)
    gap = uneven[:, None] * (means - outside)
    moved = (gap * surplus + tilted[:, None] * tally.tilt) @ SIDES
    error = np.sqrt((gap**2 * noise + tilted[:, None] * tally.tilt_noise).sum(axis=1))
    return np.nan_to_num(moved / tally.units[:, 0]), np.nan_to_num(error / tally.units[:, 0])


def _readings(settings: Settings, ledger: Ledger, best: Array) -> Array:
    metric, tally = settings.metrics[ledger.metric], ledger.tally
    wealth, sizes = ledger.log_wealth(settings), settings.stakes[ledger.metric].sizes
    units = tally.units[:, :1]
    with np.errstate(divide="ignore", invalid="ignore"):
        means = np.clip(tally.residual / tally.weight + tally.adjustment / units, 0, 1)
        effect, level = (
            SIDES * least(wealth[:, part], sizes[:, part, None], settings.levels[part]) / units
            for part in (DIFFERENCE, CONTROL)
        )
        excess = np.nan_to_num(tally.excess / tally.weight)
        noise = np.sqrt(np.nan_to_num(tally.excess_noise / tally.weight**2).sum(axis=1))
        imbalance, error = _imbalance(settings, ledger, means)
    shifts = np.column_stack([excess @ SIDES, imbalance])
    effect = _holding(effect, means @ SIDES, -1.0)
    half = np.nan_to_num(np.abs(effect - (means @ SIDES)[:, None]))
    moved = -SIDES[:, None] * shifts[:, None]  # (c, 2, 2), for each end and cause
    errors = _NOISE * np.column_stack([noise, error])
    moved += np.hypot(half[:, :, None], errors[:, None]) - half[:, :, None]
    more = np.maximum(moved, 0).sum(axis=2)
    effect = (effect - SIDES * more) * metric.width
    level = _holding(level, means[:, 1], 0) - SIDES * np.maximum(-SIDES * excess[:, 1:], 0)
    means, level = (metric.low + metric.width * x for x in (means, level))
    paid = sizes[:, DIFFERENCE, None] * (more * units)[:, :, None]
    log_e = log_sum(wealth[:, DIFFERENCE] - paid).max(axis=1)
    counts = np.full(len(units), ledger.units), units, tally.n
    found = *counts, means, effect, level, shifts * metric.width, more * metric.width
    return np.column_stack([*found, log_e, np.maximum(best, log_e)])


def _holding(ends: Array, estimate: Array, floor: float) -> Array:
    """Intervals (c, 2), cut to what is possible and widened to hold their estimates (c,)."""
    ends = np.column_stack([np.fmin(ends[:, 0], estimate), np.fmax(ends[:, 1], estimate)])
    return np.clip(ends, floor, 1.0)


def take_look(
    settings: Settings, ledgers: tuple[Ledger, ...], units: int, withheld: bool, last: Look | None
) -> Look:
    """Read every ledger as it stands."""
    shape = len(ledgers), len(settings.comparisons)
    best = np.zeros(shape) if last is None else last.readings[..., -1]
    found = [_readings(settings, *pair) for pair in zip(ledgers, best, strict=True)]
    return Look(units, withheld, np.array(found))
