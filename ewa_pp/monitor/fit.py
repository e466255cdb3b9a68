"""The residuals at the maximum likelihood, from which every check of the model starts."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ewa_pp.analysis.notices import Notice
from ewa_pp.core import Array, PrecisionError, gram, tiles
from ewa_pp.data import Rows
from ewa_pp.families import Bernoulli, Family, Gaussian
from ewa_pp.families.gamma import best_shape
from ewa_pp.monitor.cox import Cox, Events
from ewa_pp.optimize import Geometry
from ewa_pp.sets import Observed


class Fault(NamedTuple):
    """A failed check, the `names` of the results that it concerns, and whether it `withdraws` them.

    With None for names, it concerns all.
    """

    notice: Notice
    names: Collection[str] | None = None
    withdraws: bool = False


@dataclass(frozen=True, eq=False)
class Fit:
    """Each row's `eta`, and its log likelihood's slope `score` and mean `curvature` in η, all (n,).

    In the coordinates u, with θ = `basis` u for a basis (d, k), the information is the identity.
    With unknown variance, these count as if σ were 1. The rows are those `used` (n,) of the
    sequence. With several `classes`, θ is the first one's coefficients less the second's. The
    `family`'s scale may have been `learnt` from these rows. For a family with baselines, the
    rows end with a column of ones, whose coefficient stands for each baseline times a `sign`.
    """

    family: Family
    rows: Rows
    geometry: Geometry
    theta: Array
    basis: Array
    eta: Array
    score: Array
    curvature: Array
    used: np.ndarray
    classes: tuple[int, ...]
    learnt: bool
    sign: float = 0.0

    @cached_property
    def design(self) -> Array:
        """X in the coordinates u, (n, k)."""
        return self.rows.X @ self.basis

    @cached_property
    def leverage(self) -> Array:
        """The variance (n,) of each row's fitted η."""
        return np.einsum("ij,ij->i", self.design, self.design)

    @cached_property
    def freedom(self) -> int:
        return int((self.rows.trials > 0).sum()) - self.basis.shape[1]

    @cached_property
    def squares(self) -> Array:
        """The squared Pearson residuals (n,)."""
        function = self.family.variance(self.eta, self.rows.trials)
        if function is None:
            return self.score**2 / np.maximum(self.curvature, 1e-100)
        mean, v0, v1, v2 = function
        return (self.rows.y - mean) ** 2 / np.maximum(v0 + mean * (v1 + v2 * mean), 1e-100)

    @cached_property
    def kurtosis(self) -> Array:
        """The variance (n,) of each of `squares` under the model: 2 for Gaussian outcomes."""
        function = self.family.variance(self.eta, self.rows.trials)
        if function is None:
            return np.full(self.rows.n, 2.0)
        mean, v0, v1, v2 = function
        variance = np.maximum(v0 + mean * (v1 + v2 * mean), 1e-100)
        return np.maximum(2 + 2 * v2 + (v1 + 2 * v2 * mean) ** 2 / variance, 1e-9)

    def _by_class(self, direction: Array) -> Array:
        blocks = direction.reshape(-1, self.rows.d)
        return np.vstack([-blocks.sum(axis=0), blocks])

    def part_of(self, direction: Array) -> Array:
        """The part (d,) of a contrast of all the coefficients that rests on this θ."""
        if self.sign:
            slopes, baselines = np.split(direction, [self.rows.d - 1])
            return np.append(slopes, self.sign * baselines.sum())
        return self._by_class(direction)[self.classes[0]] if self.classes else direction

    def spans(self, direction: Array) -> bool:
        """Whether that part is the whole."""
        return not (self.classes and np.delete(self._by_class(direction), self.classes, 0).any())

    def settles(self, direction: Array) -> bool:
        """Whether the rows give a contrast (d,) a finite estimate."""
        moved = bool((direction @ self.basis).any())
        return moved and math.isfinite(self.geometry.estimate(direction))

    @cached_property
    def sized(self) -> bool:
        """Whether the rows are totals of unequal size."""
        return bool(self.family.counted and np.ptp(self.rows.trials) + np.ptp(self.rows.offset) > 0)

    @cached_property
    def varies(self) -> bool:
        """Whether a row's variance can be other than the model's. That of a 0/1 outcome cannot."""
        fixed = self.family.variance(self.eta, self.rows.trials) is not None
        return fixed or self.family.free_scale

    @cached_property
    def scale(self) -> float:
        """The variance by which the model multiplies its standard errors' squares."""
        return float(self.squares.sum()) / self.freedom if self.family.free_scale else 1.0


def slopes_at(family: Family, rows: Rows, theta: Array) -> tuple[Array, Array]:
    """At θ (d,), each row's `score` and `curvature` (n,), as in `Fit`."""
    score, curvature = np.empty((2, rows.n))
    for some in tiles(rows.n, 2**16):
        loss, trials = family.loss(rows, some), rows.trials[some]
        _, slope, bend = loss.kernel.derivatives(loss.predictor(theta))
        score[some], curvature[some] = loss.target - loss.weight * slope, loss.weight * bend
        eta = None if family.canonical else loss.X @ theta + rows.offset[some]
        if eta is not None and (expected := family.variance(eta, trials)):
            terms = family.terms(expected.mean, trials)
            curvature[some] = terms.weight * loss.kernel.derivatives(eta + terms.shift)[2]
    return score, curvature


def _fit(seen: Observed, used: np.ndarray, *classes: int) -> Fit | None:
    """None where no residual is free, or all are rounding."""
    family, rows, geometry = seen.family, seen.rows, seen.geometry
    if (learnt := family.free_scale) and seen.fitted_exactly:
        return None
    if family.free_scale and not family.least_squares:  # its set rests on the shape that fits
        spread = geometry.minimum.value / (rows.n - geometry.rank)
        family = family.at_scale(best_shape(spread))
    theta = (basis := geometry.moving_basis) @ geometry.minimum.point
    eta, (score, curvature) = rows.X @ theta + rows.offset, slopes_at(family, rows, theta)
    values, axes = np.linalg.eigh(gram(rows.X, curvature, basis))
    kept = values > 1e-9 * values[-1]
    basis = basis @ axes[:, kept] / np.sqrt(values[kept])
    found = Fit(family, rows, geometry, theta, basis, eta, score, curvature, used, classes, learnt)
    return found if found.freedom >= 1 and kept.any() else None


def _stand_in(seen: Observed, free: Cox | None) -> Fit | None:
    """Of events against Cox's baseline, or of an ordered scale at its most even cut."""
    rows, family = seen.rows, Events() if free else Bernoulli()
    if free:
        y, offset = rows.y, np.log(free.expected.clip(1e-20)) - (rows.X - rows.X[0]) @ free.slopes
    else:
        cut = np.abs(np.bincount(rows.y.astype(int)).cumsum() - rows.n / 2 - 0.25)[:-1]
        y, offset = (rows.y > (cut.argmin() if len(cut) else 0)).astype(float), rows.offset
    own = Rows.of(np.column_stack([rows.X, np.ones(rows.n)]), y, offset, rows.trials)
    with suppress(PrecisionError):
        found = _fit(Observed(family, own, family.likelihood(own), seen.names), np.arange(rows.n))
        return found and replace(found, sign=1.0 if free else -1.0)
    return None


def ranked(seen: Observed) -> Fit | None:
    """Least squares on an ordered scale's mid-ranks, whose score is the model's at no effect."""
    rows, counts = seen.rows, np.bincount(seen.rows.y.astype(int))
    ranks = ((counts.cumsum() - counts / 2) / rows.n)[rows.y.astype(int)]
    own = Rows.of(np.column_stack([rows.X, np.ones(rows.n)]), ranks, 0 * ranks, rows.trials)
    with suppress(PrecisionError):
        plain = Observed(Gaussian(), own, Gaussian().likelihood(own), seen.names)
        return (found := _fit(plain, np.arange(rows.n))) and replace(found, sign=-1.0)
    return None


def fits_of(seen: Observed, free: Cox | None = None) -> list[Fit]:
    """The fit; or logistic ones of each class against the most frequent, and against the first.

    Durations need Cox's `free` fit.
    """
    rows, found = seen.rows, []
    if seen.family.baselines:
        return [*filter(None, [_stand_in(seen, free)])] if free or not seen.family.grows else []
    if not seen.family.labels:
        return [*filter(None, [_fit(seen, np.arange(rows.n))])]
    common = int(np.bincount(rows.y.astype(int)).argmax())
    others = sorted({*range(len(seen.family.labels))} - {common})
    for k, base in [(k, common) for k in others] + [(k, 0) for k in others if k and common]:
        used = np.flatnonzero(np.isin(rows.y, (base, k)))
        offset = rows.offset[used] * (bool(k) - bool(base))  # the first class has none
        own = Rows.of(rows.X[used], 1.0 * (rows.y[used] == k), offset, rows.trials[used])
        with suppress(PrecisionError):
            pair = Observed(Bernoulli(), own, Bernoulli().likelihood(own), seen.names)
            found.append(_fit(pair, used, k, base) if own.n else None)
    return [*filter(None, found)]
