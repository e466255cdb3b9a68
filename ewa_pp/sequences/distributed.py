"""The confidence sequence for rows that are spread over a Dask cluster."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Self

from ewa_pp.core import AssumptionError, InputError, exclusive
from ewa_pp.evidence import SMC, Estimator, Evidence, posterior_of
from ewa_pp.families import Family
from ewa_pp.priors import GaussianPrior, Prior
from ewa_pp.sampling.diagnostics import announced
from ewa_pp.sequences.arguments import ADAPTIVE, columns_of, named_columns
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.sequences.snapshot import Snapshot
from ewa_pp.sets import ConfidenceSet


class DaskSequence:
    """The evidence and the set of a `ConfidenceSequence`, for rows that stay on Dask workers.

    Each sum over the rows runs on the partitions, by Dask's current scheduler. It needs the extra
    ``ewa_pp[dask]``.

    Parameters
    ----------
    family, prior, delta, method, norm_bound, seed, names, bound
        As in `ConfidenceSequence`. The prior must be Gaussian, a Gamma's shape must be known, and
        the method cannot be "smc". The bound is "auto", "adaptive" or "exact".
    """

    def __init__(
        self,
        family: str | Family,
        prior: Prior | None = None,
        delta: float = 0.05,
        method: str | Estimator = "auto",
        norm_bound: float | None = None,
        *,
        seed: int = 0,
        names: Sequence[str] | None = None,
        bound: str = "auto",
    ) -> None:
        if find_spec("dask") is None:
            raise InputError("a DaskSequence needs Dask: install ewa_pp[dask]")
        from ewa_pp.sequences.dask_rows import DistantProblem

        common: Any = {"seed": seed, "names": names, "bound": bound}
        own = ConfidenceSequence(family, prior, delta, method, norm_bound, **common)
        own.family.require("dask")
        needs = {
            "a Gaussian prior": not isinstance(own.prior, GaussianPrior),
            "a method other than smc, which goes row by row": isinstance(own.method, SMC),
            "the adaptive or the exact bound": own.bound not in (ADAPTIVE, "exact"),
        }
        if missing := [need for need, lacking in needs.items() if lacking]:
            raise AssumptionError(f"on Dask partitions, a sequence needs {' and '.join(missing)}")
        given, self._named = own.snapshot.problem, names is not None
        self._bound = own.bound
        settings = given.rows, given.method, given.budget, given.seed
        self._problem = DistantProblem(given.family, given.prior, *settings)
        self._snapshot, self._columns = own.snapshot, columns_of(names, own.family, own.prior)

    def __repr__(self) -> str:
        return f"DaskSequence({self._problem.family.name!r}, n={self.n})"

    @property
    def n(self) -> int:
        """The number of rows so far."""
        return self._problem.rows.n

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names; none while their number is unknown."""
        return self._snapshot.names

    @exclusive
    def update(self, X: Any, y: Any, offset: Any = None, trials: Any = None) -> Self:
        """Add rows, which the workers then keep. If this fails, nothing has changed.

        Parameters
        ----------
        X : Dask array or data frame (k, d)
            Used as given: no intercept is added.
        y, offset, trials : Dask arrays or series (k,)
            Arrays pair with X by position, and series must come from X's own frame. The last two
            may be numbers.
        """
        d, keep = len(self._columns) or None, self._bound == ADAPTIVE
        problem = self._problem.extended(d, keep, X, y=y, offset=offset, trials=trials)
        if problem is not self._problem:
            columns, named = named_columns(X, problem.rows.d, self._columns, self._named)
            posterior_of(problem)  # a prior that does not fit these columns fails now
            names, limit = problem.family.coefficient_names(columns), self._snapshot.norm_bound
            self._problem, self._snapshot = problem, Snapshot(problem, names, limit)
            self._columns, self._named = columns, named
        return self

    @property
    def evidence(self) -> Evidence:
        """The log evidence. A `ReliabilityWarning` is issued for each diagnostic that fails."""
        return announced(self._snapshot.evidence)

    def confidence_set(self) -> ConfidenceSet:
        """The set after the rows so far. Collinear columns are refused."""
        return self._snapshot.confidence_set(self._bound)
