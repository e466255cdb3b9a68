"""Scoring a row with a Gaussian on η, where particles are too coarse for it."""

import math

import numpy as np

from ewa_pp.core import LOG_2PI, Array
from ewa_pp.graphs import Kernel


def informative(kernel: Kernel, mean: Array, sd: Array, weight: Array, limit: float) -> np.ndarray:
    """Which rows would shrink the variance of η by more than `limit` times, shape (m,).

    `mean` and `sd` (m,) describe η under the forecaster, and `weight` (m,) must not depend on the
    outcome. The curvature is taken at its largest within two standard deviations.
    """
    low, high = mean - 2 * sd, mean + 2 * sd
    curvature = kernel.derivatives(np.stack([low, np.clip(0.0, low, high), high]))[2]
    with np.errstate(over="ignore", invalid="ignore"):
        return sd**2 * weight * curvature.max(axis=0) > limit


def smooth_log_score(kernel: Kernel, mean: float, sd: float, weight: float, target: float) -> float:
    """A lower bound on log ∫ exp(target η − weight ψ(η)) N(η; mean, sd²) dη, within about 1e-3.

    The integrand is log-concave, so it lies above the exponential through any two of its points.
    That holds wherever the nodes are, so they may be placed with the outcome in view. The scores
    of all possible outcomes then sum to at most 1, which is all that Ville's inequality asks.
    """
    spread = np.sinh(np.linspace(-1, 1, 129) * math.asinh(1e3 * (sd + abs(mean) + 1)))
    nodes = mean + spread
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(6):  # close in on the peak, by the sign of the slope
            slope = target - weight * kernel.derivatives(nodes)[1] - (nodes - mean) / sd**2
            above = int(np.clip(np.count_nonzero(slope > 0), 1, len(nodes) - 1))
            nodes = np.linspace(nodes[above - 1], nodes[above], 65)
        peak = nodes[32:33]
        width = (weight * float(kernel.derivatives(peak)[2][0]) + sd**-2) ** -0.5
        width = min(width, 1.0) if sd > 1 else width
        reach = math.asinh(10 * sd / width)
        nodes = peak + width * np.sinh(np.linspace(-reach, reach, 2 * math.ceil(40 * reach) + 1))
        logs = target * nodes - weight * kernel.values(nodes) - 0.5 * ((nodes - mean) / sd) ** 2
    return under_chords(nodes, logs) - math.log(sd) - 0.5 * LOG_2PI


def under_chords(nodes: Array, logs: Array) -> float:
    """A lower bound on the log integral of a log-concave function, from its `logs` at `nodes`."""
    logs = np.where(np.isfinite(logs), logs, -1e300)
    top, fall = logs.max(), np.maximum(np.abs(np.diff(logs)), 1e-300)
    pieces = np.exp(np.maximum(logs[:-1], logs[1:]) - top) * -np.expm1(-fall) / fall
    area = float(pieces @ np.diff(nodes))
    return top + math.log(area) if area > 0 else -math.inf
