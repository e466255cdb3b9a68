"""Whether a few Gamma outcomes carry an effect.

Such an outcome raises its own arm's mean and lowers the fitted shape, and so hides from the
residuals. It shows in how far the deviance falls without it.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import fdtrc

from ewa_pp.analysis.notices import Notice
from ewa_pp.core import Array
from ewa_pp.data import Rows
from ewa_pp.families import Gamma
from ewa_pp.monitor.drift import level
from ewa_pp.monitor.fit import Fault, Fit
from ewa_pp.optimize import Geometry
from ewa_pp.report import joined

_LEVEL = 1e-4  # at 1,000 rows
_MOVED = 0.5  # standard errors
_MOST = 4  # outliers that may hide one another


def _deviance(rows: Rows, kept: np.ndarray) -> float:
    return Geometry(Gamma().compact(rows.take(kept))).minimum.value


def faults(fit: Fit, reported: Mapping[str, Array], rows: np.ndarray) -> Iterator[Fault]:
    """F-tests of the outcomes furthest above their means. `rows` (n,) are the user's numbers."""
    n, highest = fit.rows.n, np.argsort(-fit.score)[: min(_MOST, fit.freedom - 1)]
    pulls = fit.score[highest, None] * fit.rows.X[highest] @ fit.basis
    axes = {name: direction @ fit.basis for name, direction in reported.items()}
    whole = None
    for k in range(1, len(highest) + 1):
        reach = {name: np.abs(pulls[:k] @ axis).sum() for name, axis in axes.items()}
        moved = [name for name in axes if reach[name] > _MOVED * np.linalg.norm(axes[name])]
        if not moved:
            continue
        whole = whole or _deviance(fit.rows, np.arange(n))
        rest, freedom = _deviance(fit.rows, np.delete(np.arange(n), highest[:k])), fit.freedom - k
        ratio = max(whole - rest, 0.0) / max(rest, 1e-300) * freedom / k
        if math.comb(n, k) * fdtrc(k, freedom, ratio) < level(_LEVEL, n):
            cells = joined([f"row {rows[t]:,} ({fit.rows.y[t]:.6g})" for t in highest[:k]])
            text = (
                f"Outliers move {joined(moved[:4])}: the gamma model of the other outcomes cannot "
                f"explain {cells}. The result is withdrawn. Check for errors; if there are "
                "none, the tail is heavier than a gamma's."
            )
            yield Fault(Notice("outlier", text, serious=True), moved, withdraws=True)
            return
