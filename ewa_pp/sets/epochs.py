"""When each truth-centred forecaster starts, which rows it scores, and its prior's shape.

All of that is fixed by the rows before its start, and by the covariates of the row in hand. Within
that rule, every choice here affects width alone.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from ewa_pp.core import Array, invert_triangle, psd_root
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.likelihood import GLM
from ewa_pp.optimize import Geometry, shrunk_fit

_FIRST = 2  # the least size, and number of rows, for each coefficient before the first epoch
_LATER = 1.8  # the size at each start, over that at the last
_FIRST_AIM, _NEXT_AIM = 6.0, 3.0  # the size at which an epoch is best, over its start's; the last's
_SPREAD = 7.0  # the prior's variance over the posterior's, at that size
_CAUTION = 0.5  # standard errors by which the curvature is marked down
_DOUBT = 1.5  # the standard error of η from which a row shows nothing of its curvature
_ROUNDING = 1e-7
_TRIED = 2  # epochs at each look
_BLOCK = 2**13  # rows


def _events(family: Family, rows: Rows) -> Array:
    """Each row's events of each kind (k, n); or with nothing to count, its weight."""
    if family.least_squares:
        return np.ones((1, rows.n))
    if family.predictors > 1:
        return 1.0 * (rows.y == np.arange(len(family.labels))[:, None])
    loss = family.loss(rows)
    ends = [end for end in loss.kernel.mean_range if math.isfinite(end)]
    return np.array([np.abs(loss.target - end * loss.weight) for end in ends] or [loss.weight])


def _totals(family: Family, rows: Rows) -> Array:
    """The events of each kind (k,) in all the rows."""

    def step(before: Array | None, block: slice) -> Array:
        own = _events(family, rows.head(block.stop).tail(block.start)).sum(axis=1)
        return own if before is None else before + own

    return rows.folded("events", repr(family), step, _BLOCK)


def sizes(family: Family, rows: Rows) -> Array:
    """About how much the first 1 … n rows tell, (n,): their rarer events, or else their number."""
    return _events(family, rows).cumsum(axis=1).min(axis=0)


def schedule(size: Array, d: int, blocks: np.ndarray | None = None) -> list[tuple[int, float]]:
    """For each epoch that has begun: the rows before it, and the size at which it is best.

    If the rows' order is known only between `blocks`, which begin at those rows, so do the epochs.
    """
    starts = None if blocks is None else np.append(blocks[blocks < len(size)], len(size))

    def start_from(least: int, wanted: float) -> int:
        row = max(int(np.searchsorted(size, wanted)) + 1, least)
        return row if starts is None or row > len(size) else int(starts[starts >= row][0])

    first = start_from(_FIRST * d, _FIRST * d)
    found: list[tuple[int, float]] = []
    for j in count() if first < len(size) else ():
        if (start := start_from(first, size[first - 1] * _LATER**j)) >= len(size):
            break
        found.append((start, size[first - 1] * _FIRST_AIM * _NEXT_AIM**j))
    return found


def _cautious_curvature(loss: GLM) -> Array:
    """Each term's curvature (m,), marked down: overrating it costs far more than underrating it."""
    whitened = loss.rebased(Geometry(loss).moving_basis)
    fit = shrunk_fit(whitened, loss.weight.sum())
    errors = np.linalg.norm(whitened.X @ invert_triangle(psd_root(fit.hessian)), axis=1)
    curvature = loss.weight * loss.kernel.derivatives(whitened.predictor(fit.point))[2]
    return curvature * np.exp(-_CAUTION * errors) * (errors <= _DOUBT)


def _axes(family: Family, head: Rows) -> tuple[Array, Array]:
    """The posterior's axes (p, k) after these rows, and the directions (d, ·) that none shows."""
    if family.predictors == 1:
        loss = family.compact(head)
        if not family.least_squares:
            loss = replace(loss, weight=_cautious_curvature(loss))
        geometry = Geometry(loss)
        return geometry.basis[:, : geometry.rank], geometry.basis[:, geometry.rank :]
    classes = family.loss(head)
    basis = Geometry(classes).moving_basis
    fit = shrunk_fit(classes.rebased(basis), head.n)
    errors = classes.moves(basis @ invert_triangle(psd_root(fit.hessian)))
    trust = np.exp(-_CAUTION * errors) * (errors <= _DOUBT)
    # A row with no trust must go, or rounding makes its columns look as if they were still seen.
    classes = family.loss(head.take(trust > 0))
    geometry = Geometry(classes := replace(classes, counts=classes.counts * trust[trust > 0]))
    seen, unseen = np.hsplit(geometry.basis, [geometry.rank])
    if geometry.rank:
        hessian = classes.rebased(seen, basis @ fit.point).curvature()(1.0)
        seen = seen @ invert_triangle(psd_root(hessian))
    return seen, np.hstack(np.vsplit(unseen, family.predictors))


@dataclass(frozen=True, eq=False)
class Epoch:
    """A forecaster whose prior is θ* + factor z, for a standard normal z.

    Attributes
    ----------
    number, start : int
        Its place in the schedule, and the number of rows before it.
    factor : array (d, k)
    unseen : array (d, d − k)
        The directions that the rows before it leave open. A later row with a part in them is
        passed over: a rare level would otherwise block the epoch for all coefficients.
    planned : float
        The number of rows that the prior is worth.
    scored, passed : Rows
        The rows that it has scored, and all the others.
    """

    number: int
    start: int
    factor: Array
    unseen: Array
    planned: float
    scored: Rows
    passed: Rows

    def advanced(self, rows: Rows) -> "Epoch":
        """The epoch as of `rows`, which begin with those that it has read."""
        if not self.unseen.size:
            return replace(self, scored=rows.tail(self.start, self.scored))
        new = rows.tail(self.scored.n + self.passed.n)
        kept = np.linalg.norm(new.X @ self.unseen, axis=1) <= _ROUNDING
        scored, passed = self.scored.extend(new.take(kept)), self.passed.extend(new.take(~kept))
        return replace(self, scored=scored, passed=passed)


def begin(family: Family, rows: Rows, j: int, plan: tuple[int, float], size: Array) -> Epoch:
    """Epoch j as it stands at its start, from its entry in the `schedule` and the `sizes`."""
    start, aim = plan
    head, growth = rows.head(start), aim / size[start - 1]
    seen, unseen = _axes(family, head)
    factor, planned = seen * math.sqrt(_SPREAD / growth), start * growth / _SPREAD
    return Epoch(j, start, factor, unseen, planned, Rows.empty(rows.d), head)


def current(
    family: Family, rows: Rows, earlier: tuple[Epoch, ...], blocks: np.ndarray | None = None
) -> tuple[Epoch, ...]:
    """The epochs that suit the size of `rows`. Those of `earlier` rows only save work.

    Of rows that are held elsewhere, none can be passed over, and only the leading ones start one.
    """
    if not family.supports("epochs"):
        return ()
    known, leading = {epoch.number: epoch for epoch in earlier}, rows.leading
    total, length = np.sum(rows.each(partial(_totals, family)), axis=0).min(), _BLOCK
    while True:  # the first rows that hold the starts of the epochs on both sides of the total
        plan = schedule(size := sizes(family, leading.head(length)), rows.d, blocks)
        if length >= leading.n or (len(plan) > _TRIED and plan[-2][1] >= total):
            break
        length *= 2
    tried = sorted(np.argsort([abs(math.log(aim / total)) for _, aim in plan])[:_TRIED].tolist())
    begun = (known.get(j) or begin(family, leading, j, plan[j], size) for j in tried)
    return tuple(each.advanced(rows) for each in begun if rows.in_memory or not each.unseen.size)
