"""Evidence for a density of any shape: explore it by tempering, freeze what was learnt, and run.

The exploration adapts to its own particles, and so certifies nothing. What it leaves is a mixture,
a stride and a number of stages. With those frozen, annealed importance weights (Neal, 2001) are
independent and unbiased, as the Monte Carlo bound and an honest standard error both require.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ewa_pp import progress
from ewa_pp.core.errors import AssumptionError
from ewa_pp.core.linalg import Array
from ewa_pp.evidence.estimators import Bridge
from ewa_pp.graphs.batched import BatchedModel
from ewa_pp.sampling import bridge, certify
from ewa_pp.sampling.mixture import StudentMixture
from ewa_pp.sampling.proposal import LogDensity, Sample
from ewa_pp.sampling.results import Draws, Evidence
from ewa_pp.sampling.tempering import Path, Tempered, temper
from ewa_pp.sampling.weights import (
    effective_size,
    log_mean_exp,
    relative_variance,
    resample,
    standard_error,
)

_EASY = 1.5  # a relative variance of the weights below which moves are not worth their cost
_EFFORT = 8  # evaluations of the density for each draw that the settings allow
_LOCAL_CHAINS = 8
_MASS_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class Annealer:
    """Frozen settings for annealed runs from `mixture` to `target`.

    Attributes
    ----------
    particles : array (k, p)
        Equally weighted draws from the target.
    stages : int
        Metropolis moves in a run. With none, a run is a plain importance weight.
    variance : float
        A pilot's estimate of the relative variance of a run's weight.
    """

    target: LogDensity
    mixture: StudentMixture
    particles: Array
    stride: float = 1.0
    stages: int = 0
    variance: float = math.inf

    @property
    def _path(self) -> Path:
        return Path(self.mixture.log_density, self.target)

    def runs(self, size: int, rng: np.random.Generator) -> Array:
        """The logs (size,) of independent, unbiased estimates of the target's integral."""
        sample = self.mixture.sample(self.target, size, rng)
        total = sample.log_weights
        for stage in range(1, self.stages + 1):
            temperature = stage / (self.stages + 1)
            sample = self._path.move(sample, temperature, self.mixture, self.stride, rng)[0]
            total = total + sample.log_weights
            progress.report("annealing", stage, self.stages)
        return total / (self.stages + 1)

    def affordable(self, draws: int) -> int:
        """How many runs a budget of `draws` allows."""
        return min(draws, max(32, _EFFORT * draws // (self.stages + 1)))

    def certified(self, risk: float, draws: int, rng: np.random.Generator) -> tuple[float, Array]:
        """A lower bound that fails with probability exp(−risk), and the runs behind it."""
        plan = certify.plan(self.variance, risk, self.affordable(draws))
        logs = self.runs(plan.groups * plan.size, rng)
        return certify.markov_bound(logs, plan.groups, risk) - 1e-8, logs

    def chains(self, size: int, rng: np.random.Generator) -> Draws:
        """Markov chains of `size` draws in all, started from the particles."""
        count = _LOCAL_CHAINS if self.stages else bridge.CHAINS
        starts = self.particles[resample(np.zeros(len(self.particles)), count, rng)]
        sample = self._path.at(starts)
        if not self.stages:
            offers = self.mixture.sample(self.target, size, rng)
            return bridge.independence_chains(offers, sample, rng)
        visited, length = [], size // count
        for step in range(length):
            sample, moved = self._path.move(sample, 1.0, self.mixture, self.stride, rng)
            visited.append((sample.points, sample.log_target, moved.astype(float)))
            progress.report("running chains", step + 1, length)
        return Draws(*(np.stack(part, axis=1) for part in zip(*visited, strict=True)))

    def draw_count(self, settings: Bridge) -> int:
        """The size of each of the bridge's samples."""
        if self.stages:  # local moves are made one step at a time, and so cost more
            return max(settings.max_draws // 2, 32)
        return bridge.draw_count(self.variance, settings)

    def bridged(
        self,
        draws: Draws,
        lower: float,
        settings: Bridge,
        rng: np.random.Generator,
        extra: Mapping[str, float],
    ) -> Evidence:
        """The bridge between posterior `draws` and the mixture."""
        fresh = self.mixture.sample(self.target, self.draw_count(settings), rng)
        return bridge.bridged(draws, self.mixture.log_density, fresh, lower, settings, extra)

    def piloted(self, size: int, rng: np.random.Generator) -> "Annealer":
        """With the variance that `size` runs show."""
        return replace(self, variance=max(relative_variance(self.runs(size, rng)), 0.005))


def tempered_from_prior(
    path: Path, sample: Sample, rng: np.random.Generator
) -> Tempered[StudentMixture]:
    """Temper prior draws to the target. They need only find its shape, so they move little."""
    return temper(path, sample, StudentMixture.first(sample.points), rng, memory=0.25)


def _non_elliptical(annealer: Annealer) -> bool:
    """Whether the target is far from elliptical. A small pilot can miss a thin, curved tail."""
    return annealer.variance > 0.3 or len(annealer.mixture.parts) > 2


def _refined(annealer: Annealer, rng: np.random.Generator) -> Annealer:
    """With the mixture fitted to several generations of the particles."""
    path, generations = annealer._path, []
    sample = path.at(annealer.particles)
    sweeps = 8 if annealer.variance > _EASY else 2
    for _ in range(4):
        for _ in range(sweeps):
            sample = path.move(sample, 1.0, annealer.mixture, annealer.stride, rng)[0]
        generations.append(sample)
    points = reduce(Sample.joined, generations).points
    mixture = annealer.mixture.refitted(points, np.zeros(len(points)))
    return replace(annealer, mixture=mixture, particles=sample.points)


def _covering(annealer: Annealer, size: int, rng: np.random.Generator) -> Annealer:
    """With the mixture refitted to its own weighted draws, so that it covers what it had missed.

    Draws from all rounds are weighed against the average of their mixtures, which keeps the weights
    tame, and the thinly covered ones count for more than their share.
    """
    mixtures, samples = [annealer.mixture], []
    for _ in range(3):
        samples.append(mixtures[-1].sample(annealer.target, size, rng))
        pool = reduce(Sample.joined, samples)
        densities = np.column_stack([mixture.log_density(pool.points) for mixture in mixtures])
        logs = pool._replace(log_proposal=log_mean_exp(densities)).log_weights
        if effective_size(logs) < 40 * pool.points.shape[1]:
            break
        logs = 1.3 * np.minimum(logs, np.partition(logs, -20)[-20])
        chosen = resample(logs, size, rng)
        mixtures.append(mixtures[-1].refitted(pool.points[chosen], np.zeros(len(chosen))))
    return replace(annealer, mixture=mixtures[-1])


def explore(path: Path, points: Array, rng: np.random.Generator) -> Annealer:
    """Temper `points` (k, p), drawn from the start of `path`, and settle how runs are to go."""
    sample, size = path.at(points), len(points)
    if not np.isfinite(sample.log_weights).any():
        raise AssumptionError(
            f"the likelihood is zero or undefined at all of {size} draws from the prior: check the "
            "observed values against their distribution, or narrow the prior"
        )
    run = tempered_from_prior(path, sample, rng)
    annealer = Annealer(path.target, run.mover, run.sample.points, run.stride).piloted(size, rng)
    if _non_elliptical(annealer):
        annealer = _refined(annealer, rng).piloted(2 * size, rng)
    if _non_elliptical(annealer):
        annealer = _covering(annealer, 16 * min(size, 256), rng).piloted(8 * min(size, 256), rng)
        # Such targets have tails that a pilot understates, so they are not given few draws.
        annealer = replace(annealer, variance=max(annealer.variance, 0.6))
    for stages in (8, 32, 128):
        if annealer.variance < _EASY:
            break
        annealer = replace(annealer, stages=stages).piloted(min(size, 512), rng)
    return annealer


def explorers(most: int, cost: int, p: int) -> int:
    """How many particles explore a density in p dimensions whose cost is `cost` observations.

    They only have to find its shape, so a costly density gets fewer.
    """
    return min(most, max(2**17 // max(cost, 1), 256, 48 * p))


def log_prior_mass(model: BatchedModel, points: Array, rng: np.random.Generator) -> float:
    """The log integral of a prior's density, from its draws (k, p).

    It is taken to be 0 unless an ordered transform has cut part of the prior away. A density that
    the user wrote gets no benefit of the doubt.
    """
    if not model.ordered and not model.custom:
        return 0.0
    annealer = explore(Path(model.log_prior, model.log_prior), points, rng)
    logs = annealer.runs(annealer.affordable(16384), rng)
    mass, se = float(log_mean_exp(logs)), standard_error(logs)
    if model.custom and not (mass if model.ordered else abs(mass)) + 2 * se < _MASS_TOLERANCE:
        raise AssumptionError(
            f"the custom logp of {', '.join(map(repr, model.custom))} is not normalised, or cannot "
            f"be shown to be: the prior's log mass comes out as {mass:.2f} ± {se:.2f}. Keep every "
            "constant, or define it by CustomDist(dist=...) with no logp"
        )
    return min(mass, 0.0) if model.ordered else 0.0
