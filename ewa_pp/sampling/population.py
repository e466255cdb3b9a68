"""Particles on a posterior, and the two ways of getting fresh ones."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.sampling.proposal import Sample
from ewa_pp.sampling.tempering import Tempered
from ewa_pp.sampling.weights import effective_size, log_mean_exp, resample, standard_error

PARTICLES, LEAST_BATCH = 2048, 256
_FRESH_SHARE = 0.75  # of the particles' number, wanted as the effective size of a fresh draw
_FRESH_BATCHES = 16


class Population(NamedTuple):
    """Weighted particles on a posterior, and the log evidence that came with them.

    Attributes
    ----------
    points : array (k, p)
        In the posterior's own coordinates.
    log_weights : array (k,)
    log_evidence : float
    se : float
        The part of its error that the weights do not show.
    acceptance : float
        Of the Metropolis moves, or NaN if none were needed.
    """

    points: Array
    log_weights: Array
    log_evidence: float
    se: float = 0.0
    acceptance: float = math.nan


def resampled_population(sample: Sample, size: int, rng: np.random.Generator) -> Population:
    """`size` equally weighted particles from an importance sample."""
    logs = sample.log_weights
    points = sample.points[resample(logs, size, rng)]
    return Population(points, np.zeros(size), float(log_mean_exp(logs)), standard_error(logs))


def fresh_population(
    draw: Callable[[int, np.random.Generator], Sample],
    floor: float,
    size: int,
    rng: np.random.Generator,
) -> Population | None:
    """Particles by importance sampling, or None if that fails or falls well below `floor`."""
    batch = max(size, LEAST_BATCH)
    sample = draw(batch, rng)
    while True:
        logs = sample.log_weights
        estimate, ess = float(log_mean_exp(logs)), effective_size(logs)
        if ess >= _FRESH_SHARE * batch and estimate > floor - 0.5:
            if len(logs) == size:
                return Population(sample.points, logs, estimate)
            return resampled_population(sample, size, rng)
        if len(logs) >= _FRESH_BATCHES * batch or ess * _FRESH_BATCHES * 2 < len(logs):
            return None
        sample = sample.joined(draw(batch, rng))


def tempered_population(run: Tempered[Any], size: int, rng: np.random.Generator) -> Population:
    """`size` of the particles that a tempered run ended with."""
    points = run.sample.points[resample(np.zeros(len(run.sample.points)), size, rng)]
    return Population(points, np.zeros(size), run.log_evidence, run.se, run.acceptance)
