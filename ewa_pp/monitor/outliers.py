"""Whether one Gamma outcome carries an effect.

Such an outcome raises its own arm's mean and lowers the fitted shape, and so hides from the
residuals. It shows in how far the deviance falls without it.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import fdtrc

from ewa_pp.data import Rows
from ewa_pp.families import Gamma
from ewa_pp.likelihood import GLM
from ewa_pp.monitor.drift import Reported, level
from ewa_pp.monitor.fit import Fit
from ewa_pp.optimize import Geometry
from ewa_pp.report import joined
from ewa_pp.report.notices import Notice

_LEVEL = 1e-4  # at 1,000 rows
_MOVED = 0.5  # standard errors


def _deviance(rows: Rows, kept: np.ndarray) -> float:
    parts = (part[kept] for part in (rows.X, rows.y, rows.offset, rows.trials))
    return Geometry(GLM.compact(Gamma(), Rows.of(*parts))).minimum.value


def notices(fit: Fit, reported: Mapping[str, Reported], rows: np.ndarray) -> Iterator[Notice]:
    """The F-test of the outcome furthest above its mean. `rows` (n,) are the user's numbers."""
    k, n = int(fit.score.argmax()), fit.rows.n
    axes = {name: each.direction @ fit.basis for name, each in reported.items()}
    pull = fit.score[k] * fit.rows.X[k] @ fit.basis
    moved = [
        name for name, axis in axes.items() if abs(pull @ axis) > _MOVED * np.linalg.norm(axis)
    ]
    if not moved or fit.freedom < 2:
        return
    whole, rest = _deviance(fit.rows, np.arange(n)), _deviance(fit.rows, np.arange(n) != k)
    ratio = max(whole - rest, 0.0) / max(rest, 1e-300) * (fit.freedom - 1)
    if n * fdtrc(1, fit.freedom - 1, ratio) < level(_LEVEL, n):
        text = (
            f"An outlier: the outcome {fit.rows.y[k]:.6g} at row {rows[k]:,} is far too large for "
            f"the gamma model of the others, and moves {joined(moved[:4])}. The guarantee fails. "
            "Check that cell; if it is right, the tail is heavier than a gamma's."
        )
        yield Notice("outlier", text, serious=True)
