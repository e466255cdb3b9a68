"""The adaptive set: a likelihood-ratio set of all rows, cut by one of an epoch's rows."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp.core import THIRD, Certificate, ErrorBudget, averaged, epoch_weight, serial_blas
from ewa_pp.core.errors import PrecisionError
from ewa_pp.core.linalg import Array, invert_triangle, psd_root, qr_triangle
from ewa_pp.optimize import Geometry, Region
from ewa_pp.optimize.summary import summarised
from ewa_pp.sets import truth_centred
from ewa_pp.sets.base import EXACT_FIT, ConfidenceSet, Contrast, Observed
from ewa_pp.sets.epochs import Epoch
from ewa_pp.sets.likelihood import likelihood_set, sublevel_set

_WORTH = 0.98  # of the radius; a cut that leaves more is not worth its solver's time
_RAYS = 512
_SLIGHT, _RARE, _UNSEEN = 1 / 16, 5.0, 1e-6  # of a radius; nats of chance; of the information
_SPARE = 1.0  # nats, for a minimum that may not be attained


@lru_cache(maxsize=8)
def _rays(d: int) -> Array:
    """The squared coordinates (d, k) of fixed directions, spread over the unit sphere."""
    squares = np.random.default_rng(0).normal(size=(d, _RAYS)) ** 2
    return squares / squares.sum(axis=0)


@dataclass(frozen=True, eq=False)
class Cut:
    """An epoch's set, where `growth` of (loss − least)/`scale` is at most `level`."""

    epoch: Epoch
    inner: ConfidenceSet
    growth: truth_centred.Growth
    scale: float
    level: float

    def _grown(self, excess: float) -> float:
        above = excess + self.inner.threshold - self.inner.region.minimum.value
        return self.growth(max(above, -1.0) / self.scale) - self.level

    def excess(self, contrast: Contrast, value: float) -> float:
        return self._grown(self.inner.excess(contrast, value))

    def excesses(self) -> Array:
        return np.array([*map(self._grown, self.inner.excesses().tolist())])

    def loosened(self, nats: float) -> "Cut | None":
        """The cut at a level so much higher; None if that leaves it open."""
        inner, level = self.inner, self.level + nats
        if not (radius := self.scale * self.growth.reach(level)) < math.inf:
            return None
        region = replace(inner.region, level=inner.region.minimum.value + radius)
        return replace(
            self, inner=replace(inner, region=region, threshold=region.level), level=level
        )

    def _kept(self, outer: Region) -> Array:
        """On each of some axes (rank,), the share of all rows' information that these rows have."""
        rank, inner = outer.geometry.rank, self.inner.region
        spread = invert_triangle(psd_root(outer.minimum.hessian[:rank, :rank]))
        axes = inner.geometry.inverse @ outer.geometry.basis[:, :rank] @ spread
        return np.linalg.eigvalsh(axes.T @ inner.minimum.hessian @ axes).clip(0)

    def agrees(self, outer: Region) -> bool:
        """Whether the fit of all rows is as near to that of these as chance, or its size, allows.

        Under the model, twice its excess is about Σ (1 − kept) χ²₁ (Laurent and Massart, 2000).
        """
        inner, kept = self.inner.region, self._kept(outer)
        left = (1 - kept[kept > _UNSEEN]).clip(0)
        chance = left.sum() / 2 + math.sqrt(_RARE * left @ left) + _RARE * left.max(initial=0)
        excess = inner.geometry.loss.value(outer.center) - inner.minimum.value
        return bool(excess <= max(chance, _SLIGHT * self.inner.radius))

    def share(self, outer: Region) -> float:
        """The share of its radius at which `outer` has the volume of what this cut leaves of it.

        Both are taken as ellipsoids about one centre. It picks among valid cuts, and sets no level.
        """
        rank, tighter = outer.geometry.rank, self._kept(outer)
        tighter *= (outer.level - outer.minimum.value) / self.inner.radius
        # Scaled to the shorter of the two on each axis, the intersection is nearly a ball.
        scale = np.maximum(tighter, 1.0)
        inside = np.maximum(*np.array([tighter / scale, 1 / scale]) @ _rays(rank))
        volume = math.log(np.mean(inside ** (-rank / 2)))
        return math.exp(2 * volume / rank - np.log(scale).mean())


def cut_by(epoch: Epoch, seen: Observed, outer: ConfidenceSet, level: float) -> Cut | None:
    """What an epoch adds to the set `outer`, both at Ville's `level`; None if it leaves it open."""
    family, rows, weight = seen.family, epoch.scored, epoch_weight(epoch.number)
    if rows.n <= rows.d:
        return None
    if family.least_squares:
        loss: Any = family.compact(rows)
    else:  # all the rows after the start can share the summary of the whole stream
        span = (rows, 0) if epoch.unseen.size else (seen.rows, epoch.start)
        loss = summarised(family, *span) or rows.summed(family.compact)
    variance = None
    if family.free_variance:  # RSS is rescaled, so that the outcome's units do not matter
        variance = loss.shift[-1] ** 2 / rows.n
        if not variance > EXACT_FIT * (loss.shift @ loss.shift) / rows.n:
            return None
        loss = replace(loss, weight=loss.weight / variance)
    try:
        geometry = Observed(family, rows, loss, seen.names, seen.norm_bound).geometry
    except PrecisionError:
        return None
    rank, fit, scale = geometry.rank, geometry.minimum, 1.0
    if not 0 < rank <= epoch.factor.shape[1] or not fit.gap + geometry.slack < 0.01 + loss.error:
        return None
    # Only the prior's margin on the directions that these rows see plays any part.
    prior = qr_triangle((geometry.inverse[:rank] @ epoch.factor).T).T
    growth: truth_centred.Growth
    if not family.least_squares:
        rest = Geometry(family.compact(epoch.passed))
        floor = rest.minimum.value - rest.minimum.gap - rest.slack - _SPARE
        centred = loss.rebased(geometry.basis[:, :rank] @ prior, geometry.moving_basis @ fit.point)
        known = outer.threshold - level - floor - fit.value
        growth = truth_centred.absorbed(centred, weight, level, known)
    else:
        ratios = np.linalg.svd(prior, compute_uv=False) ** 2
        growth = truth_centred.gaussian(ratios, weight)
        if variance:
            scale = fit.value
            growth = truth_centred.Studentised(ratios * variance, weight, rows.n, epoch.planned / 2)
    radius = scale * growth.reach(level)
    if not 0 < radius < math.inf:
        return None
    region = Region(geometry, geometry.whitened, fit.value + radius, seen.norm_bound)
    return Cut(epoch, ConfidenceSet(region, region.level, "", seen.names), growth, scale, level)


@dataclass(frozen=True, eq=False, repr=False)
class AdaptiveSet(ConfidenceSet):
    """The set `outer` of all rows, or its intersection with a `cut`.

    `threshold` is that of `outer`, so no θ in the set has a greater loss. An interval is the
    intersection of the two sets' intervals.

    Attributes
    ----------
    forecaster : str
        The one that matters most, in words.
    first_row : int
        The first row that it could score, counting from 1.
    """

    outer: ConfidenceSet
    cut: Cut | None
    share: float
    forecaster: str
    first_row: int

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.cut.inner.region, self.region) if self.cut else (self.region,)

    @property
    def radius(self) -> float:
        """About the radius at which a likelihood-ratio set of all rows has this set's volume."""
        if self.cut is None:
            return self.outer.radius
        least, scale = self.region.minimum.value, self.outer._on_scale
        return scale(least + self.share * (self.region.level - least)) - scale(least)

    def contains(self, theta: ArrayLike) -> bool:
        return self.outer.contains(theta) and (self.cut is None or self.cut.inner.contains(theta))

    def excess(self, contrast: Contrast, value: float = 0.0) -> float:
        return max(part.excess(contrast, value) for part in (self.outer, self.cut) if part)

    def excesses(self) -> Array:
        own = self.outer.excesses()
        return own if self.cut is None else np.maximum(own, self.cut.excesses())


def loosened(whole: ConfidenceSet, seen: Observed, nats: float) -> ConfidenceSet:
    """A likelihood-ratio set, adaptive or not, at a δ that is smaller by so many `nats`."""
    outer = sublevel_set(seen, whole.threshold + nats, whole.guarantee)
    if not isinstance(whole, AdaptiveSet):
        return outer
    parts: Any = {"region": outer.region, "threshold": outer.threshold, "outer": outer}
    return replace(whole, cut=whole.cut and whole.cut.loosened(nats), **parts)


def _best_cut(
    seen: Observed, outer: ConfidenceSet, level: float, epochs: tuple[Epoch, ...]
) -> tuple[Cut | None, float]:
    """The cut that leaves least, if any is worth it, and its `share`.

    One that disagrees with the fit of all rows is not used. The rows then drift or are out of
    order, and a sliver between two sets that disagree would only look precise.
    """
    best, least = None, _WORTH
    if epochs and not outer.is_empty and 0 < outer.radius < math.inf:
        for epoch in epochs:
            cut = cut_by(epoch, seen, outer, level)
            if cut and cut.inner.contains(outer.center) and cut.agrees(outer.region):
                share = cut.share(outer.region)
                best, least = (cut, share) if share < least else (best, least)
    return best, least


def adaptive_set(
    seen: Observed,
    own: Certificate,
    learnt: Certificate,
    budget: ErrorBudget,
    epochs: tuple[Epoch, ...],
) -> ConfidenceSet:
    """The set of the prior's `own` forecaster, that of the `learnt` scale, and the `epochs`."""
    certificate = averaged(own, learnt, THIRD)
    outer, level = likelihood_set(seen, certificate, budget), budget.level(certificate.basis, 1)
    if not seen.rows.n:
        return outer
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        cut, share = _best_cut(seen, outer, level, epochs)
    forecaster = "the given prior" if own.loss <= learnt.loss else "the prior that learns its scale"
    text, first = f"the set is that of {forecaster}, from row 1.", 1
    if cut is not None:
        forecaster, first = "a forecaster centred on the truth", cut.epoch.start + 1
        text = (
            f"that set of all rows is cut by {forecaster}, from row {first:,}, "
            f"which has scored {cut.epoch.scored.n:,} rows."
        )
    guarantee = f"{outer.guarantee} Under the adaptive bound, also chosen in advance, {text}"
    whole = outer.region, outer.threshold, guarantee, outer.names
    return AdaptiveSet(*whole, outer, cut, share, forecaster, first, baselines=outer.baselines)
