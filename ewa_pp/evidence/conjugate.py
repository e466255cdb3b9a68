"""Closed forms for Gaussian outcomes, from the triangular factor of [X, y]."""

import math
from functools import cached_property

import numpy as np
from scipy.special import gammaln, logsumexp

from ewa_pp.core import LOG_2PI, Array, Basis, Certificate, MultivariateNormal
from ewa_pp.core.linalg import invert_triangle, qr_triangle, tiles, triangle
from ewa_pp.evidence.posterior import Posterior
from ewa_pp.evidence.problem import Problem, Stream
from ewa_pp.families import Family
from ewa_pp.priors import GaussianPrior
from ewa_pp.sampling import CHAINS, Draws, Evidence, Population


class ConjugatePosterior(Posterior):
    """Gaussian outcomes under a Gaussian prior, with known or inverse-gamma variance.

    With unknown variance, a point is θ followed by σ², and a comparator θ is paired with the σ
    that fits it best.
    """

    label = "closed_form"

    def __init__(self, problem: Problem, family: Family, prior: GaussianPrior) -> None:
        super().__init__(problem)
        self._sigma = None if family.free_scale else family.predictor_unit
        self._law = prior.law(family, problem.rows)
        self.gaussian_prior = None if family.free_scale else self._law
        self._shape, self._rate = prior.variance_law
        root = self._law.root * (self._sigma or 1.0)
        self._prior_rows = np.column_stack([root, root @ self._law.mean])

    def _log_evidence(self, R: Array, n: Array) -> Array:
        """log Z (...) from triangles (..., d + 1, d + 1) of the prior's rows and n (...) others."""
        pivots = np.abs(np.diagonal(R, axis1=-2, axis2=-1))
        squares = pivots[..., -1] ** 2
        volume = np.log(pivots[..., :-1] / np.abs(self._prior_rows.diagonal())).sum(axis=-1)
        common = -volume - n / 2 * LOG_2PI
        if self._sigma is not None:
            return common - n * math.log(self._sigma) - squares / (2 * self._sigma**2)
        a, b = self._shape, self._rate
        spread = a * math.log(b) - (a + n / 2) * np.log(b + squares / 2)
        return common + gammaln(a + n / 2) - gammaln(a) + spread

    @cached_property
    def _triangle(self) -> Array:
        stacked = np.vstack([self.problem.rows.least_squares(), self._prior_rows])
        return qr_triangle(stacked)

    @cached_property
    def evidence(self) -> Evidence:
        value = float(self._log_evidence(self._triangle, np.array(self.problem.rows.n)))
        return Evidence(value, 0.0, value, "closed_form")

    @property
    def certificate(self) -> Certificate:
        return Certificate(-self.evidence.lower, Basis.BOUND, "the closed-form evidence")

    def second_estimate(self) -> tuple[float, float]:
        """From the rows' own residuals, with an unknown variance summed over a grid of log σ²."""
        rows, root, a, b = self.problem.rows, self._prior_rows[:, :-1], self._shape, self._rate
        pull = root @ (self.mode - self._law.mean)
        residual = np.append(rows.y - rows.offset - rows.X @ self.mode, pull)
        volume = np.log(np.abs(triangle(rows.X, start=root).diagonal() / root.diagonal())).sum()
        half, m = residual @ residual / 2, rows.n / 2
        if self._sigma is not None:
            return -volume - m * math.log(2 * math.pi * self._sigma**2) - half / self._sigma**2, 0.0
        step = 0.05 / math.sqrt(a + m)
        t = math.log((b + half) / (a + m)) + step * np.arange(-150, 600)
        logs = a * (math.log(b) - t) - gammaln(a) - m * (LOG_2PI + t) - (b + half) * np.exp(-t)
        return logsumexp(logs) + math.log(step) - volume, 0.0

    def exact_path(self) -> Array:
        rows = self.problem.rows
        R = np.vstack([self._prior_rows, np.zeros(rows.d + 1)])
        values = np.empty(rows.n)
        for block in tiles(rows.n, 16):
            size = block.stop - block.start
            prefixes = np.tri(size)[:, :, None] * rows.augmented(block)
            stacked = np.concatenate([np.broadcast_to(R, (size, *R.shape)), prefixes], axis=1)
            triangles = qr_triangle(stacked)
            values[block] = self._log_evidence(triangles, np.arange(block.start, block.stop) + 1.0)
            R = triangles[-1]
        return values

    @cached_property
    def mode(self) -> Array:
        return invert_triangle(self._triangle[:-1, :-1]) @ self._triangle[:-1, -1]

    def _best_variance(self, theta: Array) -> float:
        residual = self.problem.rows.least_squares() @ np.append(theta, -1.0)
        return max(float(residual @ residual) / max(self.problem.rows.n, 1), 1e-300)

    def comparator_loss(self, theta: Array) -> float:
        if self._sigma is not None:
            return super().comparator_loss(theta)
        return self.problem.rows.n / 2 * (LOG_2PI + math.log(self._best_variance(theta)) + 1)

    def penalty(self, theta: Array) -> float:
        variance = self._best_variance(theta) if self._sigma is None else 1.0
        return float(self._law.penalty(theta)) / variance

    def coefficients(self, points: Array) -> Array:
        return points[:, : self.problem.rows.d]

    def scales(self, points: Array) -> Array | None:
        return points[:, -1] if self._sigma is None else None

    def log_priors(self, points: Array) -> dict[str, Array]:
        if self._sigma is not None:
            return {"theta": self._law.log_density(points)}
        (a, b), variance, d = (self._shape, self._rate), points[:, -1], self.problem.rows.d
        theta = self._law.log_det - d / 2 * (LOG_2PI + np.log(variance))
        return {
            "theta": theta - self._law.penalty(points[:, :d]) / variance,
            "variance": a * math.log(b) - gammaln(a) - (a + 1) * np.log(variance) - b / variance,
        }

    def _sample(
        self, law: MultivariateNormal, a: float, b: float, size: int, rng: np.random.Generator
    ) -> Array:
        """Draws of θ ~ N(mean, σ² cov), followed by σ² ~ InverseGamma(a, b) if it is unknown."""
        standard = rng.standard_normal((size, len(law.mean)))
        if self._sigma is not None:
            return law.locate(self._sigma * standard)
        variance = b / np.maximum(rng.standard_gamma(a, size), 1e-200)
        return np.column_stack([law.locate(np.sqrt(variance)[:, None] * standard), variance])

    def prior_points(self, size: int, rng: np.random.Generator) -> Array:
        law = MultivariateNormal(self._law.mean, self._prior_rows[:, :-1])
        return self._sample(law, self._shape, self._rate, size, rng)

    @property
    def _updated(self) -> tuple[MultivariateNormal, float, float]:
        R, n = self._triangle, self.problem.rows.n
        law = MultivariateNormal(self.mode, R[:-1, :-1])
        return law, self._shape + n / 2, self._rate + R[-1, -1] ** 2 / 2

    def population(self, size: int, rng: np.random.Generator) -> Population:
        return Population(self._sample(*self._updated, size, rng), np.zeros(size), math.nan)

    @cached_property
    def draws(self) -> Draws:
        (law, a, b), d = self._updated, self.problem.rows.d
        points = self._sample(law, a, b, CHAINS * 1000, self.problem.generator(Stream.CHAINS))
        variance = points[:, d] if self._sigma is None else self._sigma**2
        log_density = law.log_det - d / 2 * (LOG_2PI + np.log(variance))
        log_density = log_density - law.penalty(points[:, :d]) / variance + self.evidence.estimate
        if self._sigma is None:
            log_density += a * math.log(b) - gammaln(a) - (a + 1) * np.log(variance) - b / variance
        grid = CHAINS, 1000
        return Draws(points.reshape(*grid, -1), log_density.reshape(grid), np.ones(grid))
