"""Tempered SMC from a proposal to the posterior, for where importance weights alone are poor."""

import math
from typing import NamedTuple

import numpy as np

from ewa_pp.evidence.proposal import LogDensity, Proposal, Sample, moment_match
from ewa_pp.evidence.weights import effective_size, log_mean_exp, resample
from ewa_pp.linalg import Array, Gauss

_MAX_STAGES = 200
_MAX_MOVES = 30


class Tempered(NamedTuple):
    """Equally weighted points (k, p) on the posterior, and what the run found on its way."""

    points: Array
    shape: Gauss
    log_evidence: float
    se: float
    acceptance: float


def _next_step(log_weights: Array, most: float) -> float:
    """The largest rise in temperature, up to `most`, that keeps half the live particles' worth."""
    wanted = 0.5 * np.isfinite(log_weights).sum()
    if effective_size(most * log_weights) >= wanted:
        return most
    low, high = math.log(most) - 600, math.log(most)
    for _ in range(16):
        middle = 0.5 * (low + high)
        enough = effective_size(math.exp(middle) * log_weights) >= wanted
        low, high = (middle, high) if enough else (low, middle)
    return math.exp(low)


def _move(
    sample: Sample,
    target: LogDensity,
    start: Proposal,
    temperature: float,
    shape: Gauss,
    stride: float,
    rng: np.random.Generator,
) -> tuple[Sample, float]:
    """One Crank-Nicolson Metropolis step about `shape`; a `stride` of 1 is an independent draw."""
    old = shape.standardise(sample.points)
    new = math.sqrt(1 - stride**2) * old + stride * rng.standard_normal(old.shape)
    points = shape.locate(new)
    offer = Sample(points, target(points), start.log_density(points))
    with np.errstate(invalid="ignore"):
        gain = temperature * (offer.log_weights - sample.log_weights)
    gain += offer.log_proposal - sample.log_proposal + 0.5 * (new**2 - old**2).sum(axis=1)
    accept = -rng.standard_exponential(len(gain)) < gain
    size = len(accept)
    return sample.joined(offer).take(np.arange(size) + size * accept), float(accept.mean())


def temper(target: LogDensity, start: Proposal, size: int, rng: np.random.Generator) -> Tempered:
    """Carry `size` draws from `start` to the target along the geometric path.

    The schedule adapts to the particles, so the evidence is an estimate and certifies nothing.
    """
    sample, shape = start.sample(target, size, rng), start.shape
    founders = np.arange(size)
    temperature, log_evidence, stride, acceptance = 0.0, 0.0, 0.8, 0.0
    for stage in range(_MAX_STAGES):
        left = 1 - temperature
        step = left if stage == _MAX_STAGES - 1 else _next_step(sample.log_weights, left)
        increments = step * sample.log_weights
        temperature += step
        log_evidence += float(log_mean_exp(increments))
        shape = moment_match(shape, sample.points, increments)
        index = resample(increments, size, rng)
        sample, founders = sample.take(index), founders[index]
        memory = 1.0
        for _ in range(_MAX_MOVES):
            sample, acceptance = _move(sample, target, start, temperature, shape, stride, rng)
            memory *= 1 - acceptance * (1 - math.sqrt(1 - stride**2))
            stride = min(1.0, stride * math.exp(acceptance - 0.3))
            if memory < 0.1:
                break
        if step == left:
            break
    # The spread of family sizes among the first draws estimates the variance (Chan and Lai, 2013).
    variance = float(np.sum((np.bincount(founders, minlength=size) - 1.0) ** 2)) / size**2
    shape = moment_match(shape, sample.points, np.zeros(size))
    return Tempered(sample.points, shape, log_evidence, math.sqrt(variance), acceptance)
