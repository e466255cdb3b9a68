"""The newest rows of a long stream, which wait for the checks while they change nothing.

The checks read every row. So they are renewed at fixed numbers of rows, at most 1/64 apart, and at
once if the rows since then could matter: if they move an estimate, hold much of the information on
any contrast, or have large residuals.
"""

import math

import numpy as np

from ewa_pp.core import Array, invert_triangle, psd_root
from ewa_pp.data import settled
from ewa_pp.likelihood.summarised import Summarised
from ewa_pp.monitor.fit import slopes_at
from ewa_pp.optimize import summary
from ewa_pp.sets import Observed

_BITS = 7  # of the number of rows, at each change of which the checks are renewed
_SHARE = 2.0 ** (1 - _BITS)
_PULL = 0.25  # standard errors, by which they may move an estimate
_WINDOWS = 5  # of earlier rows, which show how much outcomes vary


def _scale(seen: Observed, theta: Array, start: int) -> float:
    """A variance of 1, unless it is unknown: then the lesser of all rows' and the latest ones'."""
    if not seen.family.free_scale:
        return 1.0
    before = seen.rows.head(start).tail(start - _WINDOWS * 2048)
    squares = slopes_at(seen.family, before, theta)[0].reshape(_WINDOWS, -1) ** 2
    return min(
        float(np.median(squares.mean(axis=1))), 2 * seen.geometry.minimum.value / seen.rows.n
    )


def _changes_nothing(seen: Observed, start: int, shown: Array) -> bool:
    """Whether the rows from `start` on leave the fit, and each contrast `shown` (k, p), alone.

    Their pull counts in the model's own standard errors, since no interval need be wider than that.
    """
    geometry, rank = seen.geometry, seen.geometry.rank
    theta, hessian = geometry.moving_basis @ geometry.minimum.point, geometry.minimum.hessian
    axes = geometry.basis[:, :rank] @ invert_triangle(psd_root(hessian[:rank, :rank]))
    if not (scale := _scale(seen, theta, start)) > 0:
        return False
    recent, along = seen.rows.tail(start), shown @ axes
    (score, curvature), x = slopes_at(seen.family, recent, theta), recent.X @ axes
    pull = score @ x / math.sqrt(scale)
    shares = [np.linalg.eigvalsh((x.T * each) @ x)[-1] for each in (curvature, score**2 / scale)]
    return bool(
        (np.abs(along @ pull) <= _PULL * np.linalg.norm(along, axis=1)).all()
        and pull @ pull <= _SHARE * (rank + 4 * math.sqrt(2 * rank))
        and max(shares) <= 3 * _SHARE
    )


def checked_rows(seen: Observed, shown: Array) -> int:
    """How many of the rows that were `seen` the checks must read, for contrasts `shown` (k, p)."""
    n, start = seen.rows.n, settled(seen.rows.n, _BITS)
    cheap = isinstance(seen.loss, Summarised) or seen.family.least_squares
    waits = cheap and summary.LEAST_ROWS <= start < n and seen.geometry.rank
    with np.errstate(over="ignore", invalid="ignore"):
        return start if waits and _changes_nothing(seen, start, shown) else n


def first_rows(seen: Observed, n: int) -> Observed:
    """So many of the rows that were `seen`."""
    if n == seen.rows.n:
        return seen
    family, rows = seen.family, seen.rows.head(n)
    loss = summary.summarised(family, seen.rows, 0, n) or family.likelihood(rows)
    return Observed(family, rows, loss, seen.names, seen.norm_bound)
