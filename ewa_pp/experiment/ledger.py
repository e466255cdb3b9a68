"""One metric's running sums. Its forecast changes only between blocks of rows.

Blocks are set by the number of units alone, so results do not depend on how rows were handed in.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.experiment.batches import Window
from ewa_pp.experiment.bets import SIDES, STAKES, Draws, gains, log_sum
from ewa_pp.experiment.regression import Regression
from ewa_pp.experiment.settings import Comparison, Settings
from ewa_pp.experiment.units import Units
from ewa_pp.tables.cells import is_blank

DIFFERENCE, CONTROL, PLACEBO = range(3)  # what is bet on, in each comparison
_GROWTH, _FIRST_BLOCK, _LARGEST_BLOCK = 0.5, 4, 4096
_GUESSES = np.sin(np.pi * (np.arange(12) + 0.5) / 24) ** 2  # evenly spaced in standard deviations
_TRUST = 0.9  # the weight of a declared baseline among the guesses
_PSEUDO_UNITS = 10.0
_FEWEST = 20  # clipped outcomes, or events, from which something is concluded


class Tally(NamedTuple):
    """Sums over the units of a comparison. Each is a pair: for its arm, and for its control.

    With w = 1/π and g the covariates' part of the forecast, an arm has `n` units, and the sums
    `weight` of w, `residual` of w (Y − g), and `adjustment` of g over all the `units`.
    """

    n: Array
    weight: Array
    residual: Array
    adjustment: Array
    units: Array


def _tally(each: Comparison, draws: Draws, moved: Array) -> Array:
    pair = [each.arm, each.control]
    taken, moved = draws.arm[:, None] == pair, moved[:, pair]
    weight = taken / draws.chances[:, pair]
    parts = taken, weight, weight * (draws.y[:, None] - moved), moved, np.ones(taken.shape)
    return draws.counts @ np.array(parts, dtype=float)


@dataclass(frozen=True, eq=False)
class Ledger:
    """The metric at position `metric`, after `done` rows. The open block began at row `opened`.

    Attributes
    ----------
    sums : (guesses, comparisons, 3, 2, k)
        S for each bet, side and stake. The first block has no earlier rows to forecast from, so it
        averages over constant guesses, whose log weights are in here. Later there is only one.
    tallies : (comparisons, 5, 2)
        The fields of `Tally`.
    totals : (3, arms)
        Units, their scaled outcomes, and those that were clipped.
    matches : (2, traits)
        The units in which a trait's not being zero equals the outcome, and equals its opposite.
    plain : (arms,) or None
        The forecast without covariates, for the open block; None in the first.
    closed : float
        The units before the open block.
    imbalance : float
        The largest log e-value so far against the covariates' being settled before assignment.
    """

    metric: int
    sums: Array
    tallies: Array
    totals: Array
    matches: Array
    regression: Regression | None
    plain: Array | None = None
    done: int = 0
    opened: int = 0
    closed: float = 0.0
    imbalance: float = 0.0

    @classmethod
    def start(cls, settings: Settings, metric: int) -> "Ledger":
        """Before any row."""
        arms, pairs = len(settings.split.arms), len(settings.comparisons)
        weights = np.full(len(_GUESSES), 1 / len(_GUESSES))
        if settings.metrics[metric].baseline is not None:
            weights = np.append((1 - _TRUST) * weights, _TRUST)
        sums = np.multiply.outer(np.log(weights), np.ones((pairs, 3, len(SIDES), STAKES)))
        regression = Regression.start(arms) if settings.terms else None
        tallies = np.zeros((pairs, len(Tally._fields), 2))
        totals, matches = np.zeros((3, arms)), np.zeros((2, len(settings.traits)))
        return cls(metric, sums, tallies, totals, matches, regression)

    @property
    def units(self) -> int:
        return int(self.totals[0].sum())

    @property
    def tally(self) -> Tally:
        """Each field is (comparisons, 2)."""
        return Tally(*np.moveaxis(self.tallies, 1, 0))

    @property
    def flattened(self) -> bool:
        """Whether most outcomes were clipped, as when the bounds are in other units."""
        return bool(self.totals[2].sum() > max(self.units / 2, _FEWEST))

    def leaks(self, settings: Settings) -> list[str]:
        """The covariates that are not zero exactly when a 0/1 outcome is 1, or exactly when not."""
        events = self.totals[1].sum()
        if not settings.metrics[self.metric].binary or min(events, self.units - events) < _FEWEST:
            return []
        pairs = zip(settings.traits, self.matches.T, strict=True)
        return [name for name, (same, other) in pairs if self.units in (same, other)]

    def log_wealth(self, settings: Settings) -> Array:
        """S plus the stakes' log weights, (comparisons, 3, 2, k)."""
        weights = settings.stakes[self.metric].log_weights[:, [DIFFERENCE, CONTROL, DIFFERENCE]]
        return log_sum(self.sums, axis=0) + weights[:, :, None]

    def _forecasts(self, settings: Settings, rows: Units) -> tuple[Array, Array]:
        """The plain ones (guesses, arms), and the covariates' part (n, arms)."""
        metric, moved = settings.metrics[self.metric], np.zeros(rows.chances.shape)
        if self.plain is None:
            declared = [] if metric.baseline is None else [metric.scaled(metric.baseline)]
            return np.outer([*_GUESSES, *declared], np.ones(len(settings.split.arms))), moved
        if self.regression is not None:
            moved = self.regression.adjustment(settings.terms, metric.binary, rows, self.plain)
        return self.plain[None], moved

    def _scored(self, settings: Settings, rows: Units) -> "Ledger":
        (plains, moved), arms = self._forecasts(settings, rows), len(settings.split.arms)
        source, y, count = np.arange(len(rows.arm)), rows.y[:, self.metric], rows.counts
        parts = count, count * y, count * rows.clipped[:, self.metric]
        totals = self.totals + [np.bincount(rows.arm, part, arms) for part in parts]
        matches = self.matches.copy()
        for k, trait in enumerate(rows.traits.values()):
            present = ~is_blank(trait) & (trait != 0)
            matches[:, k] += count @ (present == y), count @ (present == 1 - y)
        if settings.trials is not None:  # log(1 + λξ) is concave in Y, so the extremes are safe
            source, count = np.tile(source, 2), np.append(count * y, count * (1 - y))
            y = np.repeat([1.0, 0.0], len(y))
        sums = self.sums.copy()
        tallies = self.tallies.copy()
        sizes = settings.stakes[self.metric].sizes
        for j, each in enumerate(settings.comparisons):
            eligible = (rows.chances[:, [each.arm, each.control]] > 0).all(axis=1)
            kept = (rows.member[:, each.group] & eligible)[source]
            at = source[kept]
            draws, extra = Draws(rows.arm[at], y[kept], count[kept], rows.chances[at]), moved[at]
            control = np.eye(arms)[each.control]
            c = np.eye(arms)[each.arm] - control
            for guess, plain in enumerate(plains):
                sums[guess, j, DIFFERENCE] += gains(c, draws, plain + extra, sizes[j, DIFFERENCE])
                sums[guess, j, CONTROL] += gains(control, draws, plain + extra, sizes[j, CONTROL])
            if extra.any():  # the forecast, as an outcome, cannot depend on the arm
                placebo = draws._replace(y=np.clip((plain + extra).mean(axis=1), 0, 1))
                level = np.full(extra.shape, plain.mean())
                sums[0, j, PLACEBO] += gains(c, placebo, level, sizes[j, DIFFERENCE])
            tallies[j] += _tally(each, draws, extra)
        ledger = replace(self, sums=sums, tallies=tallies, totals=totals, matches=matches)
        ledger = replace(ledger, done=self.done + len(rows.arm))
        if self.regression is None:
            return ledger
        found = log_sum(log_sum(ledger.log_wealth(settings)[:, PLACEBO])).max()
        return replace(ledger, imbalance=max(self.imbalance, float(found)))

    def _learnt(self, settings: Settings, block: Units) -> "Ledger":
        metric = settings.metrics[self.metric]
        (count, total, _) = self.totals
        regression = self.regression
        pooled = total.sum() / count.sum()
        if metric.baseline is not None:
            trust = _PSEUDO_UNITS / (_PSEUDO_UNITS + count.sum())
            pooled += trust * (metric.scaled(metric.baseline) - pooled)
        if regression is not None:
            y = block.y[:, self.metric]
            regression = regression.learnt(settings.terms, metric.binary, block, y, self.plain)
        plain = (total + _PSEUDO_UNITS * pooled) / (count + _PSEUDO_UNITS)
        ledger = replace(self, sums=log_sum(self.sums, axis=0)[None], regression=regression)
        return replace(ledger, plain=plain, opened=self.done, closed=float(self.units))

    def advanced(self, settings: Settings, rows: Window, stop: int) -> "Ledger":
        """After the rows up to `stop`, which ends a batch and has no pending outcome before it."""
        ledger = self
        while ledger.done < stop:
            block = np.clip(_GROWTH * ledger.closed, _FIRST_BLOCK, _LARGEST_BLOCK)
            close = rows.reaching(ledger.done, ledger.closed + block - ledger.units)
            ledger = ledger._scored(settings, rows.between(ledger.done, min(close, stop)))
            if close <= stop:
                ledger = ledger._learnt(settings, rows.between(ledger.opened, close))
        return ledger
