"""Successes and failures, with the logit link."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import betaln, expit

from ewa_pp.core import Array, compat
from ewa_pp.data import COUNT, is_count
from ewa_pp.families.base import Column, Family, Terms, Variance
from ewa_pp.graphs.log_partition import SOFTPLUS


@dataclass(frozen=True)
class Binomial(Family):
    """Successes out of a known number of trials, with the logit link."""

    name, measure, psi, smoothness = "binomial", "odds", SOFTPLUS, 0.25
    outcomes = "a whole number of successes from 0 to the row's trials"
    remedy = "Add a term for what makes the rows differ, such as the phase or the day."
    columns: ClassVar[Mapping[str, Column]] = {
        "trials": Column(is_count, COUNT, "; for one outcome a row, use bernoulli")
    }
    canonical = True

    def terms(self, y: Array, trials: Array) -> Terms:
        constant = np.zeros(len(y))
        mixed = (y > 0) & (y < trials)
        k, m = y[mixed], trials[mixed]
        constant[mixed] = np.log1p(m) + betaln(k + 1, m - k + 1)
        return Terms(np.zeros(len(y)), trials, y, constant)

    def allows(self, y: Array, trials: Array) -> np.ndarray:
        return is_count(y) & (y <= trials)

    def variance(self, eta: Array, trials: Array) -> Variance | None:
        if not trials.max() > 1:
            return None
        return Variance(trials * expit(eta), 0.0, 1.0, -1 / np.maximum(trials, 1))

    def sample(self, eta: Array, trials: int, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(trials, expit(eta))

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        n, observed = trials.astype("int64"), y.astype(np.int64)
        return compat.pymc().Binomial("y", n=n, logit_p=eta, observed=observed, dims="row")


@dataclass(frozen=True)
class Bernoulli(Binomial):
    """Outcomes 0 and 1, with the logit link."""

    name, outcomes, columns, binary = "bernoulli", "0 or 1", Family.columns, True

    def observe(self, eta: Any, y: Array, trials: Array, sigma: Any = None) -> Any:
        return compat.pymc().Bernoulli("y", logit_p=eta, observed=y.astype(np.int64), dims="row")
