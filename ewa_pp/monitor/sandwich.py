"""An estimate's variance as its residuals show it, with rows or clusters of rows as the units."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from ewa_pp.core import Array, gram
from ewa_pp.monitor.fit import Fit
from ewa_pp.monitor.neighbours import Estimate

_SATURATED = 1e-7  # of a cluster's variance, below which its residual shows none


class Ratio(NamedTuple):
    """A sandwich variance over the model's, its degrees of freedom, and its p-value."""

    value: float
    freedom: float
    p: float


class Sandwich:
    """For an `estimate` near a `fit`, and each row's cluster (n,); with None, each is its own.

    A cluster that its own coefficient fits exactly shows no variance. If the model is `trusted`, it
    is given the model's. Otherwise nothing is known of an estimate that rests on it.
    """

    def __init__(
        self, fit: Fit, estimate: Estimate, clusters: np.ndarray | None, trusted: bool
    ) -> None:
        self._fit, self._estimate, self._trusted = fit, estimate, trusted
        n = fit.rows.n
        members = None if clusters is None else (np.ones(n), (clusters, np.arange(n)))
        self._members = members and sparse.csr_array(members)

    @cached_property
    def _covariance(self) -> Array:
        return gram(self._estimate.influence, self._estimate.curvature)

    def _explained(self, design: Array, influence: Array) -> Array:
        """How much (m,) of a sum's variance the fit takes up, from its weighted rows (m, k)."""
        if self._estimate.influence is self._fit.design:
            return np.einsum("ij,ij->i", design, design)
        return np.einsum("ij,ij->i", design, 2 * influence - design @ self._covariance)

    @cached_property
    def _free(self) -> Array:
        found = self._estimate
        return 1 - found.curvature * self._explained(self._fit.design, found.influence)

    @cached_property
    def _carried(self) -> Array:
        """How far each row's residual moves its own η, (n,); zeros where the loss is quadratic."""
        fit = self._fit
        return fit.family.psi.self_concordance * fit.leverage * self._estimate.score

    def ratio(self, axis: Array) -> Ratio:
        """Along an `axis` (k,) of the fit's coordinates. Under the model, its mean is 1."""
        fit, found, members = self._fit, self._estimate, self._members
        pull = found.influence @ axis
        pull /= math.sqrt(found.curvature @ pull**2)
        shares, sums = found.curvature * pull**2, pull * found.score
        excess, carried = shares**2 * (fit.kurtosis - 2), self._carried
        if members is None:
            free = self._free
        else:
            weighted = members * (found.curvature * pull)
            shares, sums, excess, carried = (members @ x for x in (shares, sums, excess, carried))
            taken = self._explained(weighted @ fit.design, weighted @ found.influence)
            free = 1 - taken / np.maximum(shares, 1e-300)
        # Without a cluster that carries a share a of its arm's events, the log of their rate would
        # fall by −log(1 − a), and not by a.
        carried = (carried if fit.family.log_link else np.abs(carried)).clip(1e-9, 1 - 1e-9)
        sums = sums * np.log1p(-carried) / carried
        blind = (free < _SATURATED) & self._trusted
        weights = ~blind / free.clip(_SATURATED, None)
        value = float(weights @ sums**2) / fit.scale + float(shares @ blind)
        plain, tails = float(weights @ shares**2), float(weights @ excess)
        if not plain > 1e-12 / len(shares):
            return Ratio(1.0, math.inf, 1.0)
        freedom = 2 / max(2 * plain + tails, 0.1 * plain)  # Satterthwaite's, under the model
        return Ratio(value, 1 / plain, float(chdtrc(freedom, freedom * value)))
