"""A stream as it stands after n rows, with everything that follows from it computed on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ewa_pp import progress
from ewa_pp.core import Array, Basis, Certificate, InputError, check_integer
from ewa_pp.data import Rows
from ewa_pp.evidence import SMC, Auto, Estimator, Posterior, Problem, posterior_of, smc
from ewa_pp.regret.report import bound_certificate
from ewa_pp.sampling.results import Evidence
from ewa_pp.sets import Observed


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A problem, the estimator's `state` after its rows, and what the sets need besides."""

    problem: Problem
    names: tuple[str, ...]
    norm_bound: float | None
    state: Any = None

    @property
    def _estimator(self) -> Estimator:
        return Auto() if self.problem.family.free_scale else self.problem.method

    def advanced(self, rows: Rows, names: tuple[str, ...]) -> "Snapshot":
        """The snapshot of `rows`, which begin with this one's. This one stays as it is."""
        problem = replace(self.problem, rows=rows)
        state = self._estimator.step(self.state, problem) if rows.n else None
        return Snapshot(problem, names, self.norm_bound, state)

    def replay(self, at: Sequence[int] | None = None) -> Iterator["Snapshot"]:
        """The snapshots at the sizes `at`, in order; by default about 30, spread geometrically."""
        rows = self.problem.rows
        if at is None:
            at = np.geomspace(1, max(rows.n, 1), 30).round().astype(int).tolist() if rows.n else []
        sizes = sorted({check_integer("a sample size", n, 1) for n in at})
        if sizes and sizes[-1] > rows.n:
            raise InputError(f"the sample size {sizes[-1]} is beyond the {rows.n} rows so far")
        earlier = self.advanced(rows.head(0), self.names)
        for done, n in enumerate(sizes, start=1):
            earlier = self if n == rows.n else earlier.advanced(rows.head(n), self.names)
            yield earlier
            progress.report("replaying", done, len(sizes))

    def check_head(self, n: int) -> None:
        """Raise the `PrecisionError`, if any, that the columns of the first n rows cause."""
        head = self.problem.head(n)
        Observed(head.family, head.rows, head.loss, self.names, self.norm_bound)

    @cached_property
    def posterior(self) -> Posterior:
        return posterior_of(self.problem)

    @cached_property
    def observed(self) -> Observed:
        problem = self.problem
        return Observed(problem.family, problem.rows, problem.loss, self.names, self.norm_bound)

    def certificate(self, bound: str = "exact") -> Certificate:
        """The total loss behind a set: the estimator's, or a closed-form bound on it."""
        if bound != "exact":
            return bound_certificate(self.posterior, bound)
        if not self.problem.rows.n:
            return Certificate(0.0, Basis.BOUND, "the absence of data")
        return self._estimator.certificate(self.posterior, self.state)

    @cached_property
    def evidence(self) -> Evidence:
        if not self.problem.rows.n:
            return Evidence(0.0, 0.0, 0.0, self.posterior.label or self._estimator.label)
        return self._estimator.evidence(self.posterior, self.state)

    @cached_property
    def path(self) -> dict[str, Array]:
        """The fields (n,) of `smc.RECORD`. Without particles or a closed form, some are run."""
        if (values := self.posterior.exact_path()) is None:
            records = (self.state or SMC().step(None, self.problem)).records()
        else:
            records = np.zeros(len(values), smc.RECORD)
            records["forecaster_loss"] = -np.diff(values, prepend=0.0)
            records["log_evidence"], records["ess"], records["acceptance"] = values, np.nan, np.nan
        return {name: records[name] for name in smc.FIELDS}
