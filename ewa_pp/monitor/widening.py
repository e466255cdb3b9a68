"""How far an interval is widened where the model is a little wrong.

A superset of a confidence sequence is one, so nothing here can break the theorem. What it adds is
asymptotic. docs/guarantees.md says what it covers.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, stdtr, stdtrit

from ewa_pp.core import Array
from ewa_pp.monitor.fit import Fit
from ewa_pp.monitor.layouts import has_few_values, labelled
from ewa_pp.monitor.looks import Reading, reading_of
from ewa_pp.monitor.neighbours import Estimate, lost_at_null, within
from ewa_pp.monitor.periods import periods_of
from ewa_pp.monitor.sandwich import Ratio, Sandwich
from ewa_pp.monitor.spread import dispersion

_LIKELY, _SURE = 0.05, 1e-3  # p-values at which a ratio is used, and is taken as an estimate
_FEW = 30  # degrees of freedom, below which the dispersion of all rows is used too
_STUDENT = 10  # the t interval has δ over this
_CONFOUNDED, USUAL = 4.0, 4.0  # standard errors: of a shift, and of an interval's half
_MOVED = 1.25  # times the evidence within periods, from which an arm with no events is widened
_PIECES = 64  # of the rows, between which a shifting baseline shows


class Widening(NamedTuple):
    """For one coefficient or contrast, whose standard error under the model is `se`.

    Attributes
    ----------
    shift, lost : float
        Where the allocation moves: the estimate within periods less the fit's, and its standard
        error over the fit's.
    spread : Ratio
        The factor on that variance, which is at least 1.
    student : Ratio
        The one for a t interval, where few rows or units show the variance.
    checked : bool
        Whether so many show it that later looks will know no better.
    """

    se: float = math.inf
    shift: float = 0.0
    lost: float = 1.0
    spread: Ratio = Ratio(1.0, math.inf, 1.0)
    student: Ratio = Ratio(0.0, math.inf, 1.0)
    checked: bool = False

    @property
    def stretch(self) -> float:
        return self.lost * math.sqrt(self.spread.value)

    @property
    def dispersed(self) -> bool:
        """Whether the variance is surely more than the model's."""
        return self.spread.p < _SURE and self.spread.value > 1

    @property
    def confounded(self) -> bool:
        """Whether the two estimates differ beyond chance."""
        chance = self.se * math.sqrt(max(self.lost**2 - 1, 0.01) * self.spread.value)
        return abs(self.shift) > _CONFOUNDED * chance

    def _separated(self, reading: Reading, delta: float) -> Reading:
        """With no events, the bound on a rate grows with the dispersion."""
        estimate, lower, upper, log_e = reading
        more = math.log(self.spread.value)
        log_e = min(log_e, 0.0 if lower - more <= 0 <= upper + more else log_e / self.spread.value)
        return reading_of(estimate, (lower - more, upper + more), log_e, delta)

    def applied(self, reading: Reading, delta: float) -> Reading:
        """The hull of the model's interval, its moved and stretched copy, and the t interval."""
        estimate, lower, upper, log_e = reading
        if lower > upper or (self.stretch, self.shift, self.student.value) == (1, 0, 0):
            return reading
        if not math.isfinite(estimate) or math.isinf(self.se):
            return self._separated(reading, delta)
        centre, level = estimate + self.shift, -math.log(delta)
        error, freedom = self.se * self.lost * math.sqrt(self.student.value), self.student.freedom
        half = -stdtrit(freedom, delta / _STUDENT / 2) * error if freedom > 0.5 else math.inf
        ends = (
            min(lower, centre - self.stretch * (estimate - lower), centre - half),
            max(upper, centre + self.stretch * (upper - estimate), centre + half),
        )
        # The copy excludes zero when the model's interval excludes a value `pull` from its centre.
        gap, reach = abs(estimate), estimate - lower if estimate > 0 else upper - estimate
        signed = max(centre * math.copysign(1, estimate), 0.0)
        if reach < (pull := signed / self.stretch) < gap:
            log_e = level + (log_e - level) * (pull**2 - reach**2) / (gap**2 - reach**2)
        elif pull < gap:
            short = (reach**2 - pull**2) / (2 * self.se**2) if reach < math.inf else level
            log_e = min(log_e, level - short)
        if half > 0:
            tail = stdtr(freedom, -signed / error) if half < math.inf else 1.0
            log_e = min(log_e, -math.log(2 * _STUDENT * tail) if tail else math.inf)
        return reading_of(centre if self.confounded else estimate, ends, log_e, delta)


def moved(reading: Reading, shifts: Iterable[float], delta: float) -> Reading:
    """A `reading` whose interval holds its own copies, moved by some `shifts`."""
    estimate, lower, upper, _ = reading
    se = min(estimate - lower, upper - estimate) / USUAL
    for shift in shifts:
        reading = estimate, *Widening(se if se > 0 else 1e-300, shift).applied(reading, delta)[1:]
    return reading


def in_hindsight(reading: Reading, times: float, delta: float) -> Reading:
    """A `reading`, stretched by so many `times` for a variance that only later rows showed."""
    if not times > 1:
        return reading
    estimate, lower, upper, _ = reading
    se = min(estimate - lower, upper - estimate) / USUAL
    spread = Ratio(times**2, math.inf, 0.0)
    return Widening(se if se > 0 else math.inf, spread=spread).applied(reading, delta)


class Protection:
    """The widenings of one `fit`, whose rows have `units` (n,) if any repeat.

    `pooled` (n,) has their blocks, if the order within those is lost. Unless they are `ordered` by
    time, no rows are neighbours.
    """

    def __init__(
        self, fit: Fit, units: np.ndarray | None, pooled: np.ndarray | None, ordered: bool
    ) -> None:
        self.fit, self.units, self._pooled, self._ordered = fit, units, pooled, ordered
        self.periods = periods_of(fit, units, pooled) if ordered else [None] * fit.rows.d
        self._sandwiches: dict[object, Sandwich] = {}

    @property
    def _moves(self) -> bool:
        return any(each and each.moves for each in self.periods)

    @cached_property
    def _estimate(self) -> Estimate:
        fit = self.fit
        if self._moves:
            return within(fit, self.periods)
        return Estimate(np.zeros(fit.basis.shape[1]), fit.design, fit.score, fit.curvature)

    @cached_property
    def _overall(self) -> float:
        found = dispersion(self.fit)
        return found.ratio if found and found.excessive else 1.0

    @cached_property
    def _shifts(self) -> bool:
        """Whether the baseline is seen to shift, in any way."""
        fit = self.fit
        pieces = labelled(np.unique(np.arange(_PIECES) * fit.rows.n // _PIECES), fit.rows.n)
        squares = np.bincount(pieces, fit.score) ** 2 / (
            np.bincount(pieces, fit.curvature) + 1e-300
        )
        return bool(chdtrc(len(squares), squares.sum() / fit.scale) < _SURE)

    def switches(self, direction: Array) -> bool:
        """Whether a contrast (d,) changes only between long runs, while the baseline shifts."""
        own = (self.periods[j] for j in np.flatnonzero(direction))
        return any(each and each.runs is not None for each in own) and self._shifts

    def covers(self, direction: Array) -> bool:
        """Whether every column of a contrast (d,) is compared within periods, should it move."""
        own = (self.periods[j] for j in np.flatnonzero(direction))
        return all(each and (each.kind != "stacked" or each.runs is not None) for each in own)

    def _sandwich(self, key: object, clusters: np.ndarray | None, trusted: bool) -> Sandwich:
        if key not in self._sandwiches:
            self._sandwiches[key] = Sandwich(self.fit, self._estimate, clusters, trusted)
        return self._sandwiches[key]

    def _ratios(self, direction: Array, axis: Array) -> list[tuple[Ratio, bool]]:
        """By each way to group the rows, and whether the model says nothing of that variance."""
        fit, found = self.fit, []
        own = [self.periods[j] for j in np.flatnonzero(direction)]
        rounds = [each for each in self.periods if each and each.kind == "rounds"]
        periods = next((p for p in [*own, *rounds[: not any(own)]] if p and p.kind != "rows"), None)
        if periods is not None and periods.kind != "runs" and fit.varies:
            found.append(
                (self._sandwich(id(periods.labels), periods.labels, True).ratio(axis), False)
            )
        if periods is not None and periods.runs is not None:
            ratio = self._sandwich(id(periods.runs), periods.runs, True).ratio(axis)
            found.append((ratio, self.switches(direction)))
        if self.units is not None:
            found.append((self._sandwich("units", self.units, False).ratio(axis), True))
        elif fit.varies and (periods is None or periods.kind != "rounds"):
            unknown = fit.learnt or self._overall > 1
            ratio = self._sandwich("rows", None, not unknown).ratio(axis)
            arms = all(has_few_values(fit.rows.X[:, j]) for j in np.flatnonzero(direction))
            found.append((ratio, unknown and (arms or ratio.p < _LIKELY)))
            if ratio.freedom < _FEW or math.isinf(ratio.freedom):
                found.append((Ratio(self._overall, math.inf, float(self._overall == 1)), False))
        return found

    def _separated(self, direction: Array) -> Widening:
        sizes = np.ones(1) if self.units is None else np.bincount(self.units)
        value = max(self._overall, float(sizes @ sizes / sizes.sum()))
        lost = lost_at_null(self.fit, direction, self._pooled) if self._ordered else 1.0
        return Widening(spread=Ratio(value * (lost if lost > _MOVED else 1), math.inf, 1.0))

    def along(self, direction: Array) -> Widening:
        """That of a coefficient or contrast (d,)."""
        fit = self.fit
        if not fit.settles(direction):
            return self._separated(direction)
        length = float(np.linalg.norm(axis := direction @ fit.basis))
        lost, shift = 1.0, 0.0
        if self._moves and (found := self._estimate).influence is not fit.design:
            shift = float(axis @ found.shift)
            lost = max(math.sqrt(found.curvature @ (found.influence @ axis) ** 2) / length, 1.0)
        plain, ratios = Widening(), self._ratios(direction, axis)
        used = [r for r, _ in ratios if r.p < _LIKELY or (self.units is not None and r.value > 1)]
        few = [r for r, unknown in ratios if (unknown or r.p < _SURE) and r.freedom < 100 * _FEW]
        student = min(few, key=lambda ratio: ratio.freedom, default=plain.student)
        student = student._replace(value=max(student.value, 1e-12 * bool(few)))
        least = min((ratio.freedom for ratio, _ in ratios), default=math.inf)
        checked = _FEW <= least < math.inf and self.covers(direction)
        se = length * math.sqrt(fit.scale)
        return Widening(se, shift, lost, max([plain.spread, *used]), student, checked)
