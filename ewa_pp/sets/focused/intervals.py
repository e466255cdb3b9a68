"""The focused intervals of one look: the joint set's, cut by the local and the convex ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from ewa_pp.core import Array, lengths, psd_solve, serial_blas
from ewa_pp.families import Family
from ewa_pp.likelihood.summarised import Summarised
from ewa_pp.sets.adaptive import AdaptiveSet
from ewa_pp.sets.base import ConfidenceSet, Observed
from ewa_pp.sets.focused.bets import Bets
from ewa_pp.sets.focused.convex import Convex, convex_bounds
from ewa_pp.sets.focused.enclosure import Ellipsoid, enclose
from ewa_pp.sets.focused.hazards import OneSlope
from ewa_pp.sets.focused.local import Local, local_bounds
from ewa_pp.sets.focused.sequential_t import SequentialT
from ewa_pp.sets.focused.tally import Tally
from ewa_pp.sets.focused.unknown_scale import NoiseRange, UnknownScale, unknown_scale
from ewa_pp.sets.likelihood import assumptions

_HEADROOMS = 6.0, 24.0  # nats past the level, up to which a local bound gives the e-value
_SEVERAL = 3  # with unknown variance, the foci that get the convex interval, which is slow
_KNOWN = 200  # rows for each nat of radius, from which that gains under one per cent
_OUTWARDS = 1e-9  # of an interval's width


class Focus(NamedTuple):
    """A `direction` (d,), its `share` of δ, and the size of the `effect` that it is tuned to."""

    direction: Array
    share: float
    effect: float | None = None


def outcomes_are_sorted(y: Array) -> bool:
    """Whether outcomes (n,) run one way, as when they were sorted, even within each day."""
    turns = min(np.count_nonzero(y[1:] > y[:-1]), np.count_nonzero(y[1:] < y[:-1]))
    zeros = len(y) - np.count_nonzero(y)
    if 8 * (turns + 2) > len(y) - zeros * (2 * zeros > len(y)):  # without the cost of a median
        return False
    side = np.sign(y - np.median(y))
    return bool(8 * (turns + 2) <= max(np.count_nonzero(side > 0), np.count_nonzero(side < 0)))


@dataclass(frozen=True, eq=False)
class Focused:
    """The intervals and e-values of k foci, along `directions` (k, d).

    Attributes
    ----------
    joint : callable
        From some nats, to the joint set with its threshold so much higher.
    certified : float
        The loss that K is measured from.
    levels : array (k,)
        Ville's, for each focus's martingale.
    bets : Bets, optional
    closed : tuple
        A solver of its own for each focus: in the bets' place under an oblivious design, or beside
        them for one hazard ratio.
    local : bool
        Whether the local bound may be used.
    tally : Tally, optional
        Of a long stream. The `bets` then have only the rows that it leaves out, and `whole` gives
        those of all the rows.
    """

    seen: Observed
    joint: Callable[[float], ConfidenceSet]
    directions: Array
    certified: float
    levels: Array
    bets: Bets | None = None
    closed: tuple[SequentialT | OneSlope, ...] = ()
    local: bool = True
    tally: Tally | None = None
    whole: Callable[[], Bets] | None = None

    @cached_property
    def _estimates(self) -> Array:
        return np.array([*map(self.seen.geometry.estimate, self.directions)])

    @cached_property
    def _errors(self) -> Array:
        """Wald's standard errors (k,); 0 where there is no estimate."""
        geometry, n = self.seen.geometry, self.seen.rows.n
        axes = geometry.moving_basis.T @ self.directions.T
        variances = (axes * psd_solve(geometry.minimum.hessian, axes)).sum(axis=0)
        variances *= 2 * geometry.minimum.value / n if self.seen.family.free_scale else 1.0
        return np.where(np.isfinite(self._estimates), np.sqrt(variances.clip(0)), 0.0)

    def _outer(self, headroom: float) -> ConfidenceSet:
        found = self.joint(headroom)
        return found.outer if isinstance(found, AdaptiveSet) else found

    def _ball(self, headroom: float) -> Ellipsoid | None:
        """About the joint set with so much `headroom`. Its core holds the joint set itself."""
        family, sets, rows = (
            self.seen.family,
            (self.joint(headroom), self.joint(0.0)),
            self.seen.rows,
        )
        cuts = [each.cut for each in sets if isinstance(each, AdaptiveSet) and each.cut]
        region, core = (each.region for each in sets)
        if len(cuts) == 2 and cuts[0].inner.region.geometry.rank == self.seen.geometry.rank:
            region, core, rows = cuts[0].inner.region, cuts[1].inner.region, cuts[0].epoch.scored
        if isinstance(loss := region.geometry.loss, Summarised):
            return enclose(region, core, loss)
        return enclose(region, core, None if family.least_squares else family.compact(rows))

    def _local_for(self, which: np.ndarray, headroom: float) -> Local | None:
        seen, noise = self.seen, None
        if not (self.bets and self.local and which.size and (ball := self._ball(headroom))):
            return None
        if seen.family.free_scale:
            radii = self._outer(0.0).radius, self._outer(headroom).radius
            if seen.fitted_exactly or not 0 < radii[1] < 10 * seen.rows.n:
                return None
            noise = NoiseRange(seen, self.directions[which], radii)
        others = self.tally.within(ball) if self.tally else None
        bets = self.bets if others else self._all_bets
        bets = bets.of(which) if len(which) < len(self.levels) else bets
        geometry = self._outer(0.0).region.geometry
        slack = 3 * (geometry.slack - geometry.loss.error)
        bets = bets._replace(log_weights=bets.log_weights - slack)
        return local_bounds(bets, ball, self.directions[which], noise, others and others.of(which))

    @cached_property
    def _local(self) -> tuple[Local, np.ndarray] | None:
        which = np.flatnonzero(np.isfinite(self._estimates))
        return (found, which) if (found := self._local_for(which, _HEADROOMS[0])) else None

    @cached_property
    def _all_bets(self) -> Bets:
        return self.whole() if self.whole else cast(Bets, self.bets)

    def _is_tame(self, tally: Tally, wild: Bets, which: np.ndarray) -> bool:
        """Whether the rows that a tally leaves out matter so little that the local bound wins."""
        if self.directions[which][:, tally.anchor.rare].any() or not (ball := self._ball(0.0)):
            return False
        return bool(lengths(wild.loss.X, ball.spread).max(initial=0.0) < 1)

    @cached_property
    def _convex(self) -> tuple[Convex, np.ndarray] | None:
        if self.bets is None or self.seen.family.least_squares:
            return None
        if self.tally and self._local and self._is_tame(self.tally, self.bets, self._local[1]):
            return None
        limits = self.certified, self._outer(0.0).threshold
        return convex_bounds(self._all_bets, self.seen.geometry, self.directions, *limits)

    @cached_property
    def _apart(self) -> dict[int, SequentialT | OneSlope | UnknownScale]:
        """The foci that have a solver of their own."""
        if (bets := self.bets) is None or not self.seen.family.free_scale:
            return dict(enumerate(self.closed))
        many = len(self.levels) > _SEVERAL and self._local is not None
        if many and self.seen.rows.n > _KNOWN * self._outer(0.0).radius:
            return {}
        found = {
            j: unknown_scale(self.seen, axis, bets.of(np.array([j])), self.certified, level)
            for j, (axis, level) in enumerate(zip(self.directions, self.levels, strict=True))
            if level <= self.levels.min() + 1e-9 and j < _SEVERAL
        }
        return {j: each for j, each in found.items() if each}

    def narrowed(self, joint: Array) -> Array:
        """The intervals (k, 2), from those of the `joint` set."""
        found = joint.copy()

        def cut(which: int | np.ndarray, ends: Array) -> None:
            found[which, 0] = np.fmax(found[which, 0], ends[..., 0])
            found[which, 1] = np.fmin(found[which, 1], ends[..., 1])

        with serial_blas(), np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            if self._local:
                local, which = self._local
                cut(which, local.intervals(self.levels[which]))
            if self._convex:
                convex, which = self._convex
                cut(which, convex.narrowed(found[which], self.levels[which]))
            for j, each in self._apart.items():
                cut(j, np.array(each.interval()))
            found += np.nan_to_num(np.diff(found), posinf=0, neginf=0) * [-_OUTWARDS, _OUTWARDS]
            own = (found - joint) * [1, -1] > 0
            # Bets that all but reject the fit itself have met rows that drift, or are out of order.
            near = (found - self._estimates[:, None]) * [-1, 1] < self._errors[:, None]
        return np.where(own & ~(own & near).any(axis=1, keepdims=True), found, joint)

    def raised(self, joint: Array, values: Array) -> Array:
        """The excesses (k,) at `values` (k,), from those of the `joint` set."""
        found = joint.copy()
        with serial_blas(), np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            local, which = self._local or (None, np.empty(0, int))
            if local:
                own = local.logs(values[which], False) - self.levels[which]
                found[which] = np.fmax(found[which], np.minimum(own, 0.0))
            for headroom in _HEADROOMS:
                if headroom > _HEADROOMS[0]:
                    local = self._local_for(which, headroom)
                if local is None:
                    break
                own = local.logs(values[which], True) - self.levels[which]
                found[which] = np.fmax(found[which], np.minimum(own, headroom))
                which = which[(own > headroom) & (found[which] < _HEADROOMS[-1])]
            if self._convex:
                convex, which = self._convex
                levels = self.levels[which]
                found[which] = convex.raised(found[which] + levels, values[which], levels) - levels
            for j, each in self._apart.items():
                if found[j] < math.inf:
                    found[j] = max(found[j], each.excess(values[j]))
        return found


def focused_guarantee(
    family: Family, delta: float, norm_bound: float | None, oblivious: bool
) -> str:
    """The promise of the focused intervals, in words."""
    closed_form = oblivious and family.least_squares
    provided = "any stopping rule, provided that no covariate depends on earlier outcomes"
    design = provided if closed_form else "any adaptive design and any stopping rule"
    text = (
        f"With probability at least {100 * (1 - delta):.10g}%, every focused interval holds its "
        f"true coefficient at every sample size at once, under {design}. "
        f"{assumptions(family, norm_bound)} So was the choice of focus."
    )
    if not family.supports("focus"):
        text += " For this family, the focused interval is that of the joint set."
    return text
