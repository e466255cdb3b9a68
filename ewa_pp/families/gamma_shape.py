"""The loss of Gamma outcomes as a function of their shape k, and of θ's total D."""

import math
from typing import Any, NamedTuple

import numpy as np

from ewa_pp.data import Rows
from ewa_pp.families.gamma import best_shape, mean_deviance, normaliser

_RANGE = -300.0, 40.0  # of log k


class ShapeProfile(NamedTuple):
    """k D + n h(k) + `log_y`, for n rows whose outcomes' logarithms sum to `log_y`."""

    n: int
    log_y: float

    @classmethod
    def of(cls, rows: Rows) -> "ShapeProfile":
        return cls(rows.n, float(np.log(rows.y).sum()))

    @property
    def _floor(self) -> float:
        """Added to D: without it, outcomes that are all equal would have a loss of −∞."""
        return 1e-14 * self.n

    @property
    def rounding(self) -> float:
        return 1e-13 * (self.n + abs(self.log_y))

    def at(self, shape: Any, deviance: Any) -> Any:
        """The loss at shapes and totals D, which broadcast."""
        return shape * (deviance + self._floor) + self.n * normaliser(shape) + self.log_y

    def shape(self, deviance: float) -> float:
        """The shape that fits a total D best."""
        return best_shape(min(max(deviance, 0.0) + self._floor, 1e250) / self.n)

    def least(self, deviance: float) -> float:
        """The loss at that shape. It rises with D."""
        return float(self.at(self.shape(deviance), max(deviance, 0.0))) if self.n else 0.0

    def largest(self, threshold: float) -> float:
        """A total D above all whose least loss is within `threshold`."""
        from scipy.optimize import brentq

        def excess(t: float) -> float:
            shape = math.exp(t)
            each = shape * mean_deviance(shape) + float(normaliser(shape))
            return self.n * each + self.log_y - threshold

        low, high = _RANGE
        if excess(low) > 0:
            low = high if excess(high) >= 0 else brentq(excess, low, high, xtol=1e-13) - 1e-12
        return self.n * mean_deviance(math.exp(low))
