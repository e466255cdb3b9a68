"""A GLM that forecasts each arm's outcome, and learns from one block of rows at a time.

The earlier blocks' loss is kept as a quadratic, so learning costs the same at any n. That is exact
for least squares. For 0/1 outcomes it is Laplace's approximation, whose error costs only width.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from ewa_pp.core import Array, invert_triangle, psd_root
from ewa_pp.experiment import features
from ewa_pp.experiment.features import Feature
from ewa_pp.experiment.units import Units
from ewa_pp.families import Bernoulli, Gaussian
from ewa_pp.graphs import kernel_of
from ewa_pp.likelihood import GLM
from ewa_pp.optimize import Penalised, minimise
from ewa_pp.tables.formula import Term

_LEVEL_RIDGE, _RIDGE = 0.01, 10.0  # on the intercept, and on a slope per standard deviation
_LEAST_SEEN = 5.0  # of squared error, which is about so many rare events
_MEMORY = 0.8  # how much of the blend's record one block passes to the next


@dataclass(frozen=True, eq=False)
class Regression:
    """Coefficients `theta` (d,) for an intercept, the arms and the `features`.

    The loss so far is about ½ θᵀ `curvature` θ − `pull`ᵀ θ, and `moments` (3, d) sum the columns'
    powers. `blend` (3,) sums the plain forecast's errors times this one's departures from it, the
    departures' squares, and the errors': useless covariates earn no weight. `failures` counts the
    blocks that were not learnt.
    """

    features: list[Feature]
    theta: Array
    curvature: Array
    pull: Array
    moments: Array
    blend: Array
    failures: int = 0

    @classmethod
    def start(cls, arms: int) -> "Regression":
        """One that has seen nothing."""
        d = 1 + arms
        return cls([], np.zeros(d), np.zeros((d, d)), np.zeros(d), np.zeros((3, d)), np.zeros(3))

    @property
    def explained(self) -> float:
        """The share of the plain forecast's recent squared error that this one foresaw."""
        cross, departures, errors = self.blend
        return float(cross**2 / (departures * errors)) if cross > _LEAST_SEEN else 0.0

    def _departures(self, terms: Sequence[Term], binary: bool, rows: Units, plain: Array) -> Array:
        level, arms, slopes = np.split(self.theta, [1, 1 + len(plain)])
        with np.errstate(all="ignore"):
            explained = features.matrix(self.features, terms, rows.traits) @ slopes
            eta = level + arms + explained[:, None]
            return np.nan_to_num((expit(eta) if binary else np.clip(eta, 0, 1)) - plain)

    def adjustment(self, terms: Sequence[Term], binary: bool, rows: Units, plain: Array) -> Array:
        """What to add to the `plain` forecast (arms,) for these rows, (n, arms)."""
        weight = np.clip(self.blend[0] / self.blend[1], 0, 1) if self.blend[1] > 0 else 0.0
        return weight * self._departures(terms, binary, rows, plain)

    def _fitted(self, terms: Sequence[Term], binary: bool, rows: Units, y: Array) -> "Regression":
        known, arms = features.extended(self.features, terms, rows.traits), rows.chances.shape[1]
        new = 0, len(known) - len(self.features)
        X = features.matrix(known, terms, rows.traits)
        X = np.column_stack([np.ones(len(y)), np.eye(arms)[rows.arm], X])
        moments = np.pad(self.moments, ((0, 0), new)) + [rows.counts @ X**k for k in range(3)]
        mean, square = moments[1:] / max(moments[0, 0], 1.0)
        variance = np.where(mean == square, 0.5, np.maximum(square - mean**2, 1e-6 * square))
        ridge = np.append(_LEVEL_RIDGE, _RIDGE * variance[1:])  # a 0/1 column has a fixed one
        curvature, pull = np.pad(self.curvature, new), np.pad(self.pull, new)
        root, zeros = psd_root(curvature + np.diag(ridge)), np.zeros(len(y))
        psi = (Bernoulli() if binary else Gaussian(1.0)).psi
        loss = GLM(kernel_of(psi), X, zeros, rows.counts, rows.counts * y, zeros)
        objective = Penalised(loss, root, pull @ invert_triangle(root))
        theta = minimise(objective, np.pad(self.theta, new), tolerance=1e-9, steps=30).point
        _, gradient, hessian = loss.derivatives(theta)
        curvature, pull = curvature + hessian, pull + hessian @ theta - gradient
        if not all(np.isfinite(part).all() for part in (curvature, pull, moments)):
            raise FloatingPointError
        return Regression(known, theta, curvature, pull, moments, self.blend, self.failures)

    def learnt(
        self, terms: Sequence[Term], binary: bool, rows: Units, y: Array, plain: Array | None
    ) -> "Regression":
        """After a block with scaled outcomes `y` (n,), for which the `plain` forecast was made."""
        blend, within = _MEMORY * self.blend, y * (1 - y) * (binary | (rows.counts > 1))
        if plain is not None:
            moved = self._departures(terms, binary, rows, plain)[np.arange(len(y)), rows.arm]
            error = y - plain[rows.arm]
            blend = blend + np.array([error * moved, moved**2, error**2 + within]) @ rows.counts
        try:
            with np.errstate(all="ignore"):
                return replace(self._fitted(terms, binary, rows, y), blend=blend)
        except (ArithmeticError, np.linalg.LinAlgError):
            return replace(self, blend=blend, failures=self.failures + 1)
