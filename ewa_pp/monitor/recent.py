"""The newest rows of a long stream, which wait for the checks while they change nothing.

The checks read every row. So they are renewed at fixed numbers of rows, at most 1/64 apart, and at
once if the rows since then could matter: if they move the fit by more than chance, hold much of
the information on any contrast, or have large residuals.
"""

import math

import numpy as np

from ewa_pp.core import invert_triangle, psd_root
from ewa_pp.data import Rows, settled
from ewa_pp.likelihood.summarised import Summarised
from ewa_pp.monitor.fit import slopes_at
from ewa_pp.optimize import summary
from ewa_pp.sets import Observed

_BITS = 7  # of the number of rows, at each change of which the checks are renewed
_SHARE = 2.0 ** (1 - _BITS)
_WINDOWS = 5  # of earlier rows, which show how much outcomes vary


def _changes_nothing(seen: Observed, start: int) -> bool:
    """Whether that is so of the rows from `start` on."""
    family, geometry, rank = seen.family, seen.geometry, seen.geometry.rank
    theta = geometry.moving_basis @ geometry.minimum.point
    axes = geometry.basis[:, :rank] @ invert_triangle(
        psd_root(geometry.minimum.hessian[:rank, :rank])
    )
    recent, spread = seen.rows.tail(start), 1.0
    if not family.binary:
        before: Rows = seen.rows.head(start).tail(start - _WINDOWS * 2048)
        score, curvature = (k.reshape(_WINDOWS, -1) for k in slopes_at(family, before, theta))
        spread = float(np.median((score**2).sum(axis=1) / (curvature.sum(axis=1) + 1e-300)))
        spread = spread if family.free_scale else max(spread, 1.0)
    (score, curvature), x = slopes_at(family, recent, theta), recent.X @ axes
    if not spread > 0:
        return False
    shift = np.sum((score @ x) ** 2) / spread
    shares = [np.linalg.eigvalsh((x.T * each) @ x)[-1] for each in (curvature, score**2 / spread)]
    return bool(shift <= _SHARE * (rank + 4 * math.sqrt(2 * rank)) and max(shares) <= 3 * _SHARE)


def checked_rows(seen: Observed) -> int:
    """How many of the rows that were `seen` the checks must read."""
    n, start = seen.rows.n, settled(seen.rows.n, _BITS)
    cheap = isinstance(seen.loss, Summarised) or seen.family.least_squares
    waits = cheap and summary.LEAST_ROWS <= start < n and seen.geometry.rank
    with np.errstate(over="ignore", invalid="ignore"):
        return start if waits and _changes_nothing(seen, start) else n


def first_rows(seen: Observed, n: int) -> Observed:
    """So many of the rows that were `seen`."""
    if n == seen.rows.n:
        return seen
    family, rows = seen.family, seen.rows.head(n)
    loss = summary.summarised(family, seen.rows, 0, n) or family.likelihood(rows)
    return Observed(family, rows, loss, seen.names, seen.norm_bound)
