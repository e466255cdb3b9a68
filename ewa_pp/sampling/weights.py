"""Arithmetic on log importance weights."""

import math

import numpy as np

from ewa_pp.core import Array


def log_mean_exp(values: Array) -> Array:
    """log mean exp over the last axis. It is −inf where every entry is."""
    top = values.max(axis=-1)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(values - top[..., None]).mean(axis=-1))


def normalise(log_weights: Array) -> Array:
    """Weights (k,) that sum to 1; equal ones if all have vanished."""
    top = log_weights.max()
    weights = np.exp(log_weights - top) if np.isfinite(top) else np.ones(len(log_weights))
    return weights / weights.sum()


def effective_size(log_weights: Array) -> float:
    """Kish's effective sample size of weights (k,); 1 if all have vanished."""
    if not np.isfinite(log_weights.max()):
        return 1.0
    weights = normalise(log_weights)
    return 1 / float(weights @ weights)


def relative_variance(log_weights: Array) -> float:
    """The variance of weights (k,) over their squared mean."""
    return max(len(log_weights) / effective_size(log_weights) - 1, 0.0)


def standard_error(log_weights: Array) -> float:
    """The standard error of the log mean of independent weights (k,)."""
    return math.sqrt(relative_variance(log_weights) / len(log_weights))


def resample(log_weights: Array, size: int, rng: np.random.Generator) -> np.ndarray:
    """Indices (size,) by systematic resampling."""
    edges = np.cumsum(normalise(log_weights))
    positions = (rng.random() + np.arange(size)) / size * edges[-1]
    return np.minimum(np.searchsorted(edges, positions, side="right"), len(edges) - 1)
