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
_MOVED, _CARRIED = 0.5, 3.0  # standard errors: the model's, and the widened ones
_MOST = 4  # outliers that may hide one another


def _without(rows: Rows, dropped: np.ndarray) -> tuple[float, Array]:
    """The least deviance of the other rows, and their fit (d,)."""
    geometry = Geometry(Gamma().compact(rows.take(np.delete(np.arange(rows.n), dropped))))
    return geometry.minimum.value, geometry.moving_basis @ geometry.minimum.point


def faults(
    fit: Fit, reported: Mapping[str, Array], errors: Mapping[str, float], rows: np.ndarray
) -> Iterator[Fault]:
    """F-tests of the outcomes furthest above their means. `rows` (n,) are the user's numbers.

    A result is withdrawn if they move it far beyond the standard `errors` that it was widened to.
    """
    n, highest = fit.rows.n, np.argsort(-fit.score)[: min(_MOST, fit.freedom - 1)]
    pulls = fit.score[highest, None] * fit.rows.X[highest] @ fit.basis
    axes = {name: direction @ fit.basis for name, direction in reported.items()}
    whole, found = fit.geometry.minimum.value, None
    for k in range(1, len(highest) + 1):
        reach = {name: np.abs(pulls[:k] @ axis).sum() for name, axis in axes.items()}
        moved = [name for name in axes if reach[name] > _MOVED * np.linalg.norm(axes[name])]
        if not moved:
            continue
        (rest, theta), freedom = _without(fit.rows, highest[:k]), fit.freedom - k
        ratio = max(whole - rest, 0.0) / max(rest, 1e-300) * freedom / k
        if not math.comb(n, k) * fdtrc(k, freedom, ratio) < level(_LEVEL, n):
            continue
        lost = [j for j in moved if abs(reported[j] @ (fit.theta - theta)) > _CARRIED * errors[j]]
        cells = joined([f"row {rows[t]:,} ({fit.rows.y[t]:.6g})" for t in highest[:k]])
        text = (
            f"Outliers move {joined((lost or moved)[:4])}: the gamma model of the other outcomes "
            f"cannot explain {cells}. The interval is {'withdrawn' if lost else 'widened'}. Check "
            "for errors; if there are none, the tail is heavier than a gamma's."
        )
        if lost or found is None:
            found = Fault(Notice("outlier", text, serious=True), lost or moved, bool(lost))
        if lost:
            break
    yield from filter(None, [found])
