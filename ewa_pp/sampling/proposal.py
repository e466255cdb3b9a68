"""Student-t proposals, and weighted samples from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ewa_pp import progress
from ewa_pp.core import Array, MultivariateNormal, invert_triangle, tiles
from ewa_pp.sampling.weights import effective_size, log_mean_exp, normalise

LEAST_VARIANCE = 0.005  # no pilot is believed if it shows less

LogDensity = Callable[[Array], Array]
"""From points (k, p) to log prior plus log likelihood (k,), with −inf and never NaN."""


@dataclass(frozen=True)
class Target:
    """A log density that may also offer a mover its `gradient`, from points (k, p) to (k, p)."""

    log_density: LogDensity
    gradient: Callable[[Array], Array] | None = None

    def __call__(self, points: Array) -> Array:
        return self.log_density(points)


class Sample(NamedTuple):
    """Points (k, p), with the target's and the proposal's log densities, each (k,)."""

    points: Array
    log_target: Array
    log_proposal: Array

    @property
    def log_weights(self) -> Array:
        """−inf wherever the target vanishes, whatever the proposal does there."""
        return self.log_target - np.where(self.log_target > -np.inf, self.log_proposal, 0.0)

    def joined(self, other: "Sample") -> "Sample":
        """Both samples as one."""
        return Sample(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    def take(self, index: np.ndarray) -> "Sample":
        """The points at `index`."""
        return Sample(*(part[index] for part in self))


@dataclass(frozen=True, eq=False)
class StudentT:
    """A multivariate Student-t with the centre and scale matrix of `shape`.

    Its polynomial tails keep importance weights bounded under any Gaussian prior.
    """

    shape: MultivariateNormal
    df: float

    @classmethod
    def around(cls, shape: MultivariateNormal) -> "StudentT":
        """Moderate tails. A t's radius differs more from a Gaussian's as the dimension grows."""
        return cls(shape, 8.0 + 2 * len(shape.mean))

    def radial(self, squared_radius: Array) -> Array:
        """The log density at squared Mahalanobis distances (...)."""
        p, df = len(self.shape.mean), self.df
        level = math.lgamma((df + p) / 2) - math.lgamma(df / 2) - p / 2 * math.log(df * math.pi)
        return level + self.shape.log_det - (df + p) / 2 * np.log1p(squared_radius / df)

    def log_density(self, points: Array) -> Array:
        """The log density at points (k, p), shape (k,)."""
        return self.radial(2 * self.shape.penalty(points))

    def sample(self, target: LogDensity, size: int, rng: np.random.Generator) -> Sample:
        """Draw `size` independent points and weigh them against `target`."""
        standard = rng.standard_normal((size, len(self.shape.mean)))
        standard *= np.sqrt(self.df / rng.chisquare(self.df, size))[:, None]
        points = self.shape.locate(standard)
        log_target = np.empty(size)
        for block in tiles(size, 2048):
            log_target[block] = target(points[block])
            progress.report("weighing draws", block.stop, size)
        return Sample(points, log_target, self.radial(np.einsum("ij,ij->i", standard, standard)))


def moment_match(
    guess: MultivariateNormal, points: Array, log_weights: Array
) -> MultivariateNormal:
    """The mean and covariance of weighted points (k, p), their correlations shrunk to `guess`'s.

    The shrinkage fades as the effective sample size outgrows p.
    """
    weights, p = normalise(log_weights), len(guess.mean)
    standard = guess.standardise(points)
    mean = weights @ standard
    standard -= mean
    cov = (standard.T * weights) @ standard
    size = effective_size(log_weights)
    variances = cov.diagonal().copy()
    if size < 4 or not (variances > 1e-100).all():
        return MultivariateNormal(guess.locate(mean), guess.root)
    # Shrink by the share of the correlations that sampling noise explains, and no further than
    # leaves a thin ridge thin.
    correlations = np.sum((cov / np.sqrt(np.outer(variances, variances))) ** 2) - p
    pull = min(1.0, max(p * (p - 1) / size / max(correlations, 1e-12), 1e-10))
    cov = (1 - pull) * cov + pull * np.diag(variances)
    upper = np.linalg.cholesky(cov[::-1, ::-1])[::-1, ::-1]
    return MultivariateNormal(guess.locate(mean), invert_triangle(upper) @ guess.root)


def tune(proposal: StudentT, pilot: Sample) -> tuple[StudentT, float]:
    """The best variant of a proposal, and its weights' relative variance, estimated from a pilot.

    A moment-matched variant is fitted on one half of the pilot and scored on the other.
    """
    shape, p, size = proposal.shape, len(proposal.shape.mean), len(pilot.points)
    log_weights = pilot.log_weights - log_mean_exp(pilot.log_weights)
    halves = [slice(0, size // 2), slice(size // 2, size)]
    radii = [(shape, 2 * shape.penalty(pilot.points), np.full(size, shape.log_det))]
    if effective_size(log_weights) > 30 * p:
        fits = [moment_match(shape, pilot.points[half], log_weights[half]) for half in halves]
        crossed = list(zip(fits[::-1], halves, strict=True))
        squares = np.concatenate([2 * fit.penalty(pilot.points[half]) for fit, half in crossed])
        log_dets = np.concatenate([np.full(h.stop - h.start, fit.log_det) for fit, h in crossed])
        radii.append((moment_match(shape, pilot.points, log_weights), squares, log_dets))
    # E_q[w²] = E_pilot[w_pilot² q_pilot / q], for weights of mean 1.
    squares = 2 * log_weights + pilot.log_proposal
    dfs, scales = (4.0, 6.0 + p, proposal.df, 30.0 + 10 * p), (0.9, 1.0, 1 + 0.3 / math.sqrt(p))
    variants, log_qs = [], []
    for fit, squared_radius, log_det in radii:
        shapes = [MultivariateNormal(fit.mean, fit.root / scale) for scale in scales]
        for df, (scale, scaled) in product(dfs, zip(scales, shapes, strict=True)):
            variants.append(variant := StudentT(scaled, df))
            log_qs.append(variant.radial(squared_radius / scale**2) + log_det - fit.log_det)
    scores = log_mean_exp(squares - np.array(log_qs)).tolist()
    score, best = min(zip(scores, variants, strict=True), key=lambda pair: pair[0])
    return best, max(math.expm1(min(score, 50.0)), LEAST_VARIANCE)
