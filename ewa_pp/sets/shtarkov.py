"""Upper bounds on log Σ_y sup_θ p(y | X, θ), the Shtarkov sum, for binomial outcomes."""

import math

import numpy as np
from scipy.special import expit, gammaln, logsumexp, xlogy

from ewa_pp.core import Array

MAX_OUTCOMES = 2**14  # tables that are enumerated
_LARGE_CELL = 100_000


def _log_ways(k: Array, m: Array | float) -> Array:
    return gammaln(m + 1) - gammaln(k + 1) - gammaln(m - k + 1)


def _saturated(k: Array, m: Array | float) -> Array:
    return xlogy(k, k / m) + xlogy(m - k, 1 - k / m)


def log_cell_sum(m: int) -> float:
    """log C for one cell of m trials. C is 1 plus Ramanujan's Q(m), and so below √(πm/2) + 1."""
    if m > _LARGE_CELL:
        return math.log(math.sqrt(math.pi * m / 2) + 1)
    k = np.arange(m + 1.0)
    return float(logsumexp(_log_ways(k, m) + _saturated(k, m)))


def _best_fits(X: Array, m: Array, counts: Array) -> Array:
    """sup_θ of the log likelihood of each table in `counts` (k, cells), by Newton's method on all.

    X (cells, r) has orthonormal columns. A fit that does not settle gets the saturated value.
    """

    def value(theta: Array, rows: np.ndarray) -> Array:
        eta = theta @ X.T
        return (counts[rows] * eta - m * np.logaddexp(0, eta)).sum(axis=1)

    best, live = _saturated(counts, m).sum(axis=1), np.arange(len(counts))
    theta, ridge = np.zeros((len(counts), X.shape[1])), 1e-13 * np.eye(X.shape[1])
    for _ in range(100):
        mean, now = expit(theta @ X.T), value(theta, live)
        gradient = (counts[live] - m * mean) @ X
        hessian = (X.T * (m * mean * (1 - mean))[:, None, :]) @ X + ridge
        step = np.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
        gap = (gradient * step).sum(axis=1)
        done = gap < 1e-9
        best[live[done]] = np.minimum(best[live[done]], now[done] + 1e-7)
        live, theta, step, now = (part[~done] for part in (live, theta, step, now))
        if not len(live):
            break
        for _ in range(30):
            if not (worse := value(theta + step, live) < now - 1e-13).any():
                break
            step[worse] /= 2
        theta = theta + step
    return best


def log_shtarkov_sum(X: Array, trials: Array, basis: Array) -> tuple[float, bool]:
    """A bound on log C for X (n, d) and `trials` (n,), and whether it is exact.

    `basis` (d, r) spans the directions that move the linear predictor.
    """
    used = (trials > 0) & X.any(axis=1)
    cells, group = np.unique(X[used], axis=0, return_inverse=True)
    m = np.bincount(group.ravel(), trials[used]).astype(float)
    separate = len(m) <= basis.shape[1]  # each cell then has a free parameter of its own
    if separate or np.log2(m + 1).sum() > math.log2(MAX_OUTCOMES) + 1e-9:
        sizes, copies = np.unique_counts(m)
        return float(copies @ [log_cell_sum(int(size)) for size in sizes]), separate
    counts = np.indices((m + 1).astype(int).tolist()).reshape(len(m), -1).T.astype(float)
    fits = _best_fits(np.linalg.qr(cells @ basis)[0], m, counts)
    return float(logsumexp(_log_ways(counts, m).sum(axis=1) + fits)), True
