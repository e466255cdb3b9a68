"""A natural exponential family that the user writes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ewa_pp.core import Array, InputError, check_positive, compat
from ewa_pp.families.base import Family, Terms
from ewa_pp.graphs.log_partition import LogPartition


@dataclass(frozen=True)
class ExponentialFamily(Family):
    """The likelihood h(y) exp(ηy − ψ(η)), from your own log-partition function.

    Parameters
    ----------
    log_partition : callable
        ψ, applied elementwise to a PyTensor variable. It must be convex, twice differentiable and
        finite on the whole real line.
    log_base : callable, optional
        log h, from outcomes (n,) to an array (n,), and −inf for an impossible outcome. Leaving it
        out moves the evidence and the threshold by the same constant, and changes no set.
    max_curvature : float, optional
        A bound on ψ''. The logdet and worst-case bounds need it.
    """

    log_partition: Callable[[Any], Any]
    log_base: Callable[[Array], Array] | None = None
    max_curvature: float | None = field(default=None, kw_only=True)
    name, canonical = "exponential_family", True
    outcomes = "a value at which log_base is finite"

    def __post_init__(self) -> None:
        if not callable(self.log_partition):
            raise InputError("log_partition must be a function of a PyTensor variable")
        if self.log_base is not None and not callable(self.log_base):
            raise InputError("log_base must be a function of an array of outcomes")
        if self.max_curvature is not None:
            check_positive("max_curvature", self.max_curvature)

    @property
    def psi(self) -> LogPartition:
        return LogPartition(self.log_partition)

    @property
    def smoothness(self) -> float:
        return self.max_curvature or math.inf

    def _log_base(self, y: Array) -> Array:
        return np.zeros(len(y)) + (0.0 if self.log_base is None else self.log_base(y))

    def terms(self, y: Array, trials: Array) -> Terms:
        return Terms(np.zeros(len(y)), trials, y, -self._log_base(y))

    def allows(self, y: Array, trials: Array) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.isfinite(self._log_base(y))

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        def logp(value: Any, eta: Any, base: Any) -> Any:
            return value * eta - self.log_partition(eta) + base

        base = self._log_base(y)
        return compat.pymc().CustomDist("y", eta, base, logp=logp, observed=y, dims="row")
