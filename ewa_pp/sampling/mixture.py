"""Mixtures of Student-t laws, which follow skewed, funnel-shaped and many-peaked posteriors."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ewa_pp.core import Array, MultivariateNormal
from ewa_pp.sampling.proposal import LogDensity, Sample, StudentT, moment_match
from ewa_pp.sampling.weights import effective_size, log_mean_exp, normalise

_GUARD, _GUARD_WIDTH, _GUARD_DF = 0.02, 1.5, 3.0  # a heavy-tailed part, which bounds the weights
_JUMPS = 0.15  # the share of offers that are independent draws
_STRIDE_BIAS, _STRIDE_SPREAD = 0.2, 0.6  # of the log of each offer's own stride
_MOST_PARTS, _PARAMETER_PRICE = 12, 1.5  # the price is per parameter, as in Akaike's criterion
_FIRST_DF, _START_DF, _NORMAL_IQR = 4.0, 6.0, 1.35
_SPLIT_AXES, _SPLIT_CLIP, _LEAST_CLUSTER = 12, 6, 0.02
_UNIMODAL = 0.55  # about the share of variance that cutting one peak in two explains


def _log_sum(logs: Array) -> Array:
    """log Σ exp over the components, from (c, k) to (k,)."""
    return log_mean_exp(logs.T) + math.log(len(logs))


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """Components `parts` with `shares` (c,). `frame` is the overall shape, which steadies fits."""

    parts: tuple[StudentT, ...]
    shares: Array
    frame: MultivariateNormal

    @classmethod
    def first(cls, points: Array) -> "StudentMixture":
        """One component, from the medians and quartiles of points (k, p)."""
        low, centre, high = np.quantile(points, [0.25, 0.5, 0.75], axis=0)
        spread = np.where(high > low, high - low, 1.0)
        frame = MultivariateNormal(centre, np.diag(_NORMAL_IQR / spread))
        return cls((StudentT(frame, _FIRST_DF),), np.ones(1), frame)

    def _terms(self, points: Array) -> tuple[Array, Array]:
        """Squared distances, and log share plus log density, each (c, k)."""
        squares = np.array([2 * part.shape.penalty(points) for part in self.parts])
        logs = [part.radial(square) for part, square in zip(self.parts, squares, strict=True)]
        return squares, logs + np.log(self.shares)[:, None]

    def log_density(self, points: Array) -> Array:
        """The log density at points (k, p), shape (k,)."""
        return _log_sum(self._terms(points)[1])

    def gradient(self, points: Array) -> Array:
        """The gradient of the log density at points (k, p), shape (k, p)."""
        squares, logs = self._terms(points)
        shares, total = np.exp(logs - _log_sum(logs)), np.zeros(points.shape)
        for part, share, square in zip(self.parts, shares, squares, strict=True):
            pull = share * (part.df + points.shape[1]) / (part.df + square)
            total -= pull[:, None] * ((points - part.shape.mean) @ part.shape.precision)
        return total

    def _step(
        self, points: Array, squares: Array, logs: Array, strides: Array, rng: np.random.Generator
    ) -> Array:
        """Draw each point's component and scale given the point, then step within that Gaussian.

        This is reversible for the mixture. Where a stride is 1 the point is forgotten altogether.
        """
        fresh, p = strides >= 1, points.shape[1]
        logs = np.where(fresh, np.log(self.shares)[:, None], logs)
        chosen = np.argmax(logs + rng.gumbel(size=logs.shape), axis=0)
        new, noise = np.empty_like(points), rng.standard_normal(points.shape)
        for c, part in enumerate(self.parts):
            own = np.flatnonzero(chosen == c)
            kept, stride = ~fresh[own], strides[own, None]
            variance = (part.df + kept * squares[c, own]) / rng.chisquare(part.df + kept * p)
            step = (noise[own] * np.sqrt(variance)[:, None] * stride) @ part.shape.factor.T
            centre = part.shape.mean
            new[own] = centre + np.sqrt(1 - stride**2) * (points[own] - centre) + step
        return new

    def sample(self, target: LogDensity, size: int, rng: np.random.Generator) -> Sample:
        """Draw `size` independent points and weigh them against `target`."""
        blank, origin = np.zeros((len(self.parts), size)), np.zeros((size, len(self.frame.mean)))
        points = self._step(origin, blank, blank, np.ones(size), rng)
        return Sample(points, target(points), self.log_density(points))

    def offer(self, points: Array, stride: float, rng: np.random.Generator) -> tuple[Array, Array]:
        jitter = _STRIDE_SPREAD * rng.standard_normal(len(points)) + _STRIDE_BIAS
        strides = np.minimum(stride * np.exp(jitter), 1.0)
        strides[rng.random(len(points)) < _JUMPS] = 1.0
        squares, logs = self._terms(points)
        new = self._step(points, squares, logs, strides, rng)
        return new, _log_sum(logs) - self.log_density(new)

    def _improved(self, points: Array, weights: Array, steps: int) -> "StudentMixture":
        """Some EM steps. A component with too few points behind it is dropped."""
        mixture, p = self, points.shape[1]
        for _ in range(steps):
            squares, logs = mixture._terms(points)
            logs += np.log(weights) - _log_sum(logs)
            live = [c for c in range(len(logs)) if effective_size(logs[c]) > p + 3] or [0]
            parts = []
            for c in live:
                df = mixture.parts[c].df
                shape = moment_match(self.frame, points, logs[c] - np.log(df + squares[c]))
                parts.append(StudentT(shape, df))
            shares = normalise(log_mean_exp(logs[live])) + 1e-9
            mixture = replace(mixture, parts=tuple(parts), shares=shares / shares.sum())
        return mixture

    def _split(self, points: Array, weights: Array) -> "StudentMixture":
        """Cut in two the component, along the line, that two clusters explain best."""
        logs = self._terms(points)[1]
        best, score = (0, np.ones(len(points), dtype=bool)), -math.inf
        for c, share in enumerate(np.exp(logs - _log_sum(logs)) * weights):
            z = np.clip(self.parts[c].shape.standardise(points), -_SPLIT_CLIP, _SPLIT_CLIP)
            heavy = share * np.einsum("ij,ij->i", z, z)
            axes = np.linalg.eigh((z.T * heavy) @ z)[1][:, [0, -1]]
            for line in [*(z @ np.column_stack([axes, heavy @ z])).T, *z.T[:_SPLIT_AXES]]:
                order = np.argsort(line)
                w = share[order] / share.sum()
                values = line[order] - w @ line[order]
                below = np.clip(np.cumsum(w), _LEAST_CLUSTER, 1 - _LEAST_CLUSTER)
                explained = np.cumsum(w * values) ** 2 / (below * (1 - below))
                cut = int(np.argmax(explained))
                gain = share.sum() * (explained[cut] / (w @ values**2 + 1e-300) - _UNIMODAL)
                if gain > score:
                    best, score = (c, line <= line[order[cut]]), gain
        (c, side), parts = best, list(self.parts)
        own = logs[c] - _log_sum(logs) + np.log(weights)
        halves = [own + np.where(part, 0.0, -30.0) for part in (side, ~side)]
        df = parts.pop(c).df
        parts += [StudentT(moment_match(self.frame, points, half), df) for half in halves]
        shares = np.append(np.delete(self.shares, c), np.exp(halves).sum(axis=1) + 1e-9)
        return replace(self, parts=tuple(parts), shares=shares / shares.sum())

    def refitted(self, points: Array, log_weights: Array | float = 0.0) -> "StudentMixture":
        """The fit to weighted points (k, p), with as many components as they warrant."""
        # Copies left by resampling count as one point, or a component would collapse onto them.
        _, first, copy = np.unique(points.sum(axis=1), return_index=True, return_inverse=True)
        weights = np.bincount(copy, normalise(log_weights + np.zeros(len(points)))).astype(float)
        points, weights = points[first[weights > 1e-12]], weights[weights > 1e-12]
        size, p = effective_size(np.log(weights)), points.shape[1]
        price = (p + 1) * (p + 2) / 2 / size * _PARAMETER_PRICE  # of a component, for each point

        def penalised_fit(mixture: StudentMixture) -> float:
            return float(weights @ mixture.log_density(points)) - price * len(mixture.parts)

        def with_best_tails(mixture: StudentMixture) -> StudentMixture:
            variants = (
                replace(mixture, parts=tuple(replace(part, df=df) for part in mixture.parts))
                for df in (4.0, 8.0, 8.0 + p, 10.0 + 3 * p)
            )
            return max(variants, key=penalised_fit)

        best = StudentMixture((StudentT(self.frame, _START_DF),), np.ones(1), self.frame)
        best = with_best_tails(best._improved(points, weights, 2))._improved(points, weights, 1)
        best = replace(best, frame=best.parts[0].shape)
        for _ in range(_MOST_PARTS - 1 if price < 2 else 0):
            trial = with_best_tails(best._split(points, weights)._improved(points, weights, 4))
            if not penalised_fit(trial) > penalised_fit(best):
                break
            best = trial
        wide = MultivariateNormal(best.frame.mean, best.frame.root / _GUARD_WIDTH)
        shares = np.append(best.shares * (1 - _GUARD), _GUARD)
        return replace(best, parts=(*best.parts, StudentT(wide, _GUARD_DF)), shares=shares)
