"""When each truth-centred forecaster starts, which rows it scores, and its prior's shape.

All of that is fixed by the rows before its start, and by the covariates of the row in hand. Within
that rule, every choice here affects width alone.
"""

import math
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ewa_pp.core import Array, invert_triangle, psd_root
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.graphs import kernel_of
from ewa_pp.likelihood import GLM, Softmax
from ewa_pp.optimize import Geometry, shrunk_fit

_FIRST = 2  # the least size, and number of rows, for each coefficient before the first epoch
_LATER = 1.8  # the size at each start, over that at the last
_FIRST_AIM, _NEXT_AIM = 6.0, 3.0  # the size at which an epoch is best, over its start's; the last's
_SPREAD = 7.0  # the prior's variance over the posterior's, at that size
_CAUTION = 0.5  # standard errors by which the curvature is marked down
_DOUBT = 1.5  # the standard error of η from which a row shows nothing of its curvature
_ROUNDING = 1e-7
_TRIED = 2  # epochs at each look


def sizes(family: Family, rows: Rows) -> Array:
    """About how much the first 1 … n rows tell, (n,): their rarer events, or else their number."""
    if family.least_squares:
        return np.arange(1.0, rows.n + 1)
    if family.predictors > 1:
        return np.min([(rows.y == k).cumsum() for k in range(len(family.labels))], axis=0) * 1.0
    _, weight, target, _ = family.terms(rows.y, rows.trials)
    low, high = kernel_of(family.psi).mean_range
    ends = [np.abs(target - end * weight).cumsum() for end in (low, high) if math.isfinite(end)]
    return np.min(ends or [weight.cumsum()], axis=0)


def schedule(size: Array, d: int) -> list[tuple[int, float]]:
    """For each epoch that has begun: the rows before it, and the size at which it is best."""
    first = max(int(np.searchsorted(size, _FIRST * d)), _FIRST * d - 1)
    found: list[tuple[int, float]] = []
    for j in count() if first < len(size) else ():
        start = max(int(np.searchsorted(size, size[first] * _LATER**j)), first) + 1
        if start >= len(size):
            break
        found.append((start, size[first] * _FIRST_AIM * _NEXT_AIM**j))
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
        loss = GLM.compact(family, head)
        if not family.least_squares:
            loss = replace(loss, weight=_cautious_curvature(loss))
        geometry = Geometry(loss)
        return geometry.basis[:, : geometry.rank], geometry.basis[:, geometry.rank :]
    classes = Softmax.compact(family, head)
    basis = Geometry(classes).moving_basis
    fit = shrunk_fit(classes.rebased(basis), head.n)
    errors = classes.moves(basis @ invert_triangle(psd_root(fit.hessian)))
    trust = np.exp(-_CAUTION * errors) * (errors <= _DOUBT)
    geometry = Geometry(classes := replace(classes, counts=classes.counts * trust))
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
        new = slice(self.scored.n + self.passed.n, rows.n)
        kept = np.linalg.norm(rows.X[new] @ self.unseen, axis=1) <= _ROUNDING
        parts = rows.X[new], rows.y[new], rows.offset[new], rows.trials[new]
        scored, passed = (Rows.of(*(part[which] for part in parts)) for which in (kept, ~kept))
        return replace(self, scored=self.scored.extend(scored), passed=self.passed.extend(passed))


def begin(family: Family, rows: Rows, j: int, plan: tuple[int, float], size: Array) -> Epoch:
    """Epoch j as it stands at its start, from its entry in the `schedule` and the `sizes`."""
    start, aim = plan
    head, growth = rows.head(start), aim / size[start - 1]
    seen, unseen = _axes(family, head)
    factor, planned = seen * math.sqrt(_SPREAD / growth), start * growth / _SPREAD
    return Epoch(j, start, factor, unseen, planned, Rows.empty(rows.d), head)


def current(family: Family, rows: Rows, earlier: tuple[Epoch, ...]) -> tuple[Epoch, ...]:
    """The epochs that suit the size of `rows`. Those of `earlier` rows only save work."""
    if math.isinf(family.psi.self_concordance) or family.free_scale != family.free_variance:
        return ()
    size, known = sizes(family, rows), {epoch.number: epoch for epoch in earlier}
    plan = schedule(size, rows.d)
    misfit = [abs(math.log(aim / size[-1])) for _, aim in plan]
    found = []
    for j in sorted(np.argsort(misfit)[:_TRIED].tolist()):
        found.append((known.get(j) or begin(family, rows, j, plan[j], size)).advanced(rows))
    return tuple(found)
