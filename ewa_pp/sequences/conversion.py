"""The online-to-confidence-set conversion, for any forecaster."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from ewa_pp import progress
from ewa_pp.core import Array, Basis, Certificate, ErrorBudget, as_floats, exclusive
from ewa_pp.core.errors import InputError, check_delta, check_positive
from ewa_pp.data import Rows
from ewa_pp.families import Family, validate
from ewa_pp.sequences.forecasters import Forecaster, known_likelihood
from ewa_pp.sets import ConfidenceSet, MembershipSet, Observed, algorithmic_set, likelihood_set
from ewa_pp.sets.base import as_vectors, default_names

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class _Played:
    """The rows so far, and the forecaster's loss and its mean ⟨θ, x_t⟩ on each, (n, 2)."""

    family: Family
    norm_bound: float | None
    rows: Rows
    forecaster: Forecaster
    scores: Array

    @cached_property
    def observed(self) -> Observed:
        if not self.rows.n:
            raise InputError("there is no set until the first row shows the number of coefficients")
        loss, names = self.family.likelihood(self.rows), default_names(self.rows.d)
        return Observed(self.family, self.rows, loss, names, self.norm_bound)


def _forecast(forecaster: Forecaster, x: Array) -> tuple[Array, Array]:
    """The forecaster's atoms (k, d), and their probabilities (k,)."""
    answer = forecaster.predict(x.copy())
    if not isinstance(answer, tuple) or len(answer) != 2:
        raise InputError("predict(x) must return a pair: atoms (k, d) and weights (k,)")
    atoms = np.atleast_2d(as_vectors("the forecast's atoms", answer[0], len(x), many=True))
    weights = np.atleast_1d(as_floats("the forecast's weights", answer[1]))
    if weights.shape != atoms.shape[:1] or (weights < 0).any() or not 0 < weights.sum() < math.inf:
        raise InputError(f"the forecast needs {len(atoms)} weights, at least 0 and not all 0")
    return atoms, weights / weights.sum()


class ForecasterSequence:
    """Confidence sets from the log loss of any forecaster, valid at every sample size at once.

    The sequence does the scoring and normalises the weights, so no forecaster that learns only
    from what it is handed can break the guarantee.

    Parameters
    ----------
    family : str or Family
    forecaster : Forecaster
    delta, norm_bound
        As for `ConfidenceSequence`.

    References
    ----------
    Clerico, Flynn, Kotłowski and Neu, arXiv 2504.16555.

    Examples
    --------
    >>> from ewa_pp import Normal, PlugInForecaster
    >>> cs = ForecasterSequence("bernoulli", PlugInForecaster("bernoulli", Normal(scale=1.0)))
    >>> cs.update([[1.0]] * 100, [1, 1, 1, 0] * 25).confidence_set().contains([0.0])
    False
    """

    def __init__(
        self,
        family: str | Family,
        forecaster: Forecaster,
        delta: float = 0.05,
        norm_bound: float | None = None,
    ) -> None:
        if not isinstance(forecaster, Forecaster):
            raise InputError("a forecaster needs the methods predict(x) and learn(rows)")
        self.family, self.delta = known_likelihood(family), check_delta(delta)
        self.norm_bound = None if norm_bound is None else check_positive("norm_bound", norm_bound)
        empty = Rows.empty(1), forecaster, np.empty((0, 2))
        self._played = _Played(self.family, self.norm_bound, *empty)

    @property
    def n(self) -> int:
        """The number of rows so far."""
        return self._played.rows.n

    @property
    def forecaster(self) -> Forecaster:
        """The forecaster after those rows."""
        return self._played.forecaster

    @exclusive
    def update(
        self,
        X: ArrayLike,
        y: ArrayLike,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Self:
        """Score rows one by one, with the arguments of `ConfidenceSequence.update`."""
        family, rows, forecaster = self.family, self._played.rows, self.forecaster
        prior_size = getattr(getattr(forecaster, "prior", None), "dimension", None)
        new = validate(family, X, y, offset, trials, rows.d if rows.n else prior_size)
        loss, scores = family.loss(new), np.empty((new.n, 2))
        for t in range(new.n):
            (atoms, shares), one = _forecast(forecaster, new.X[t]), slice(t, t + 1)
            logs = loss.take(one).pointwise(atoms)[0]
            scores[t] = -logsumexp(logs, b=shares), shares @ (atoms @ new.X[t])
            # Each row is copied in as its turn comes, so later outcomes are not even in memory.
            rows = rows.extend(new.take(one))
            forecaster = forecaster.learn(rows)
            if not hasattr(forecaster, "predict"):
                raise InputError("learn(rows) must return the forecaster for the next row")
            progress.report("scoring rows", t + 1, new.n)
        scores = np.vstack([self._played.scores, scores])
        self._played = _Played(family, self.norm_bound, rows, forecaster, scores)
        return self

    def path(self) -> "pd.DataFrame":
        """For each t = 1 … n, the forecaster's `log_loss` and its mean `prediction` of ⟨θ, x_t⟩."""
        import pandas as pd

        index = pd.RangeIndex(1, self.n + 1, name="t")
        return pd.DataFrame(self._played.scores, index, ["log_loss", "prediction"], copy=True)

    def confidence_set(self) -> ConfidenceSet:
        """Every θ whose total loss is within log(1/δ) of the forecaster's."""
        played, source = self._played, "the forecaster's own log loss"
        loss = Certificate(float(played.scores[:, 0].sum()), Basis.FORECAST, source)
        return likelihood_set(played.observed, loss, ErrorBudget(self.delta))

    def regret(self, comparator: ArrayLike | None = None) -> float:
        """The forecaster's total log loss less that of `comparator` (d,), or else of the best θ.

        The set's radius is the regret against the best θ, plus log(1/δ).
        """
        if not self.n:
            return 0.0
        seen, paid = self._played.observed, float(self._played.scores[:, 0].sum())
        if comparator is None:
            return paid - seen.geometry.minimum.value
        return paid - seen.loss.value(as_vectors("the comparator", comparator, seen.rows.d))

    def algorithmic_set(self, a: float = 0.5) -> ConfidenceSet | MembershipSet:
        """Every θ whose predictions are close to those of the forecaster's mean.

        `a`, between 0 and 1, must be fixed in advance. For Gaussian outcomes the set is an
        ellipsoid; otherwise it need not be convex. The norm bound is not used.
        """
        played = self._played
        return algorithmic_set(played.observed, played.scores[:, 1], a, ErrorBudget(self.delta))
