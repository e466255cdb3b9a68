"""The shape of a PyMC model's loss: its valleys, its scale, and whether it is seen to be convex."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from ewa_pp.core import Array, qr_triangle
from ewa_pp.evidence import Stream
from ewa_pp.optimize.descent import Low, Surface
from ewa_pp.optimize.profile import Profile
from ewa_pp.pymc_models.problem import ModelProblem

_STARTS, _PROBES = 8, 64
_STIFFNESS = 1e4  # of the spring that holds a value, against the loss's own curvature


class Landscape:
    """The loss on the variables' own scale, where a truth outside the prior's support is in reach.

    The posterior's particles only tell the search where to start, and how long its steps are.
    """

    def __init__(self, problem: ModelProblem) -> None:
        self._problem, self._prior = problem, problem.model.prior
        self.surface = Surface(problem.loss, problem.slopes)
        self._points = problem.sampler.pilot.points
        self.cloud = self._prior.evaluate(self._points)[1]
        self._rng = problem.generator(Stream.DRAWS)
        self._best = self.cloud[self.surface.values(self.cloud).argmin()]

    def _free_directions(self) -> Iterator[Array]:
        """For each variable, the ways in which it can move. A simplex keeps its sum."""
        parts = self._prior.split(self._problem.model.parameters)
        blocks = [part.reshape(len(part), -1) for part in parts]
        for name, block, free in zip(self._prior.shapes, blocks, self._prior.sizes, strict=True):
            axes = np.eye(block.shape[1])
            if free < block.shape[1]:
                axes = np.linalg.svd(block - block[0], full_matrices=False)[2][:free].T
            yield axes[:, : free if name in self._problem.model.likelihood.read else 0]

    def _stretch(self, step: Array) -> float:
        """By how much a `step` (p,) must grow before the loss notices, if that is very much."""
        sizes, start = 10.0 ** np.arange(60), self.starts[0]
        moved = np.multiply.outer([sizes, -sizes], step).reshape(-1, len(step))
        change = np.abs(self.surface.values(start + moved) - self.surface.value(start))
        first = int((change > 1e-2).reshape(2, -1).any(axis=0).argmax())
        return float(sizes[first]) if first > 2 else 1.0

    @cached_property
    def frame(self) -> Array:
        """Steps (p, r) of about one standard error: the posterior's, then the likelihood's own."""
        free = block_diag(*self._free_directions())
        spread = (self.cloud - np.median(self.cloud, axis=0)) @ free
        scale = np.maximum(np.quantile(np.abs(spread), 0.7, axis=0), 1e-150)
        spread = np.clip(spread / scale, -5, 5) / math.sqrt(len(spread))
        scale *= [self._stretch(step) for step in (free * scale).T]
        frame = free * scale @ qr_triangle(np.vstack([spread, 1e-9 * np.eye(len(scale))])).T
        hessian = self.surface.derivatives(self.starts[0], frame)[1]
        if not np.isfinite(hessian).all():
            return frame
        curvature, axes = np.linalg.eigh(hessian)
        if np.abs(curvature).max() < 1e-10:  # the loss is linear between its kinks
            return frame
        return frame @ axes / np.sqrt(np.maximum(np.abs(curvature), 1e-6))

    @cached_property
    def starts(self) -> Array:
        """Particles (k, p): a central one, the best, and others as far apart as may be."""
        ranks = self.cloud.argsort(axis=0).argsort(axis=0) / len(self.cloud) - 0.5
        chosen = [int((ranks**2).sum(axis=1).argmin())]
        nearest = np.full(len(ranks), np.inf)
        for _ in range(_STARTS - 2):
            nearest = np.minimum(nearest, ((ranks - ranks[chosen[-1]]) ** 2).sum(axis=1))
            chosen.append(int(nearest.argmax()))
        return np.insert(self.cloud[chosen], 1, self._best, axis=0)

    @cached_property
    def valleys(self) -> list[Low]:
        """The distinct local minima that the starts lead to, lowest first; else the best start."""
        found: list[Low] = []
        for low in (self.surface.descend(start, self.frame) for start in self.starts):
            middles = (self.surface.value((low.point + each.point) / 2) for each in found)
            if low.settled and all(middle > low.value + 1e-6 for middle in middles):
                found.append(low)
        return sorted(found, key=lambda low: low.value) or [self._unsettled]

    @cached_property
    def _unsettled(self) -> Low:
        return Low(self._best, self.surface.value(self._best))

    @cached_property
    def lowest(self) -> Low:
        """The least loss that was found, settled or not."""
        if (best := self.valleys[0]).settled and best.value <= self._unsettled.value:
            return best
        found = self.surface.descend(self._best, self.frame)
        other = self.fallback(self._best, 0 * self._best, 0.0, 1.0)
        return min(found, other, key=lambda low: low.value)

    @cached_property
    def doubt(self) -> str:
        """What shows that the loss is not convex and smooth, if anything does."""
        best = self.valleys[0]
        if len(self.valleys) > 1:
            return "it has several minima"
        rank = self.frame.shape[1]
        axes = self.frame @ np.linalg.pinv(self.frame) * np.linalg.norm(self.frame, axis=1)
        ways = np.hstack([self.frame @ self._rng.standard_normal((rank, _PROBES)), axes, -axes])
        steps = ways.T[:, None] * 3.0 ** np.arange(6)[:, None]
        points = np.vstack([best.point, best.point + steps.reshape(-1, len(best.point))])
        if self.surface.bends_down(points, best.value, self._rng):
            return "it rises above one of its chords"
        return "" if best.settled else "it has no smooth minimum"

    def fallback(self, start: Array, direction: Array, value: float, se: float) -> Low:
        """A descent on the real line, free of the support's edges, with a penalty on the value."""
        from scipy.optimize import minimize

        prior, frame = self._prior, self._problem.sampler.proposal.frame
        origin = prior.points_of(prior.split(start[None]))[0]
        if not (np.isfinite(origin).all() and np.abs(frame.standardise(origin)).max() < 100):
            origin = frame.mean
        steps = 1e-6 * np.vstack([0 * origin, frame.factor.T, -frame.factor.T])

        def objective(u: Array) -> tuple[float, Array]:
            near = prior.evaluate(origin + frame.factor @ u + steps)[1]
            stretch = (direction @ near[0] - value) / se
            total = self.surface.value(near[0]) + _STIFFNESS / 2 * stretch**2
            slope = self.surface.slopes(near[:1])[0] + _STIFFNESS * stretch / se * direction
            slope = np.subtract(*np.split(near[1:], 2)) @ slope / 2e-6
            return (total, slope) if np.isfinite([total, *slope]).all() else (1e100, 0 * u)

        with np.errstate(all="ignore"):
            found = minimize(objective, 0 * origin, jac=True, options={"maxiter": 200})
        return Low(prior.evaluate((origin + frame.factor @ found.x)[None])[1][0], float(found.fun))

    def profile(self, direction: Array, certified: bool) -> Profile:
        return Profile(self.surface, self.frame, direction, None if certified else self.fallback)
