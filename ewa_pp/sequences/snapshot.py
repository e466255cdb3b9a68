"""A stream as it stands after n rows, with everything that follows from it computed on demand."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ewa_pp import progress
from ewa_pp.core.errors import InputError, check_integer
from ewa_pp.core.linalg import Array
from ewa_pp.data import Rows
from ewa_pp.evidence import smc
from ewa_pp.evidence.conjugate import ConjugatePosterior
from ewa_pp.evidence.estimators import SMC
from ewa_pp.evidence.posterior import Posterior, posterior_of
from ewa_pp.evidence.problem import Problem
from ewa_pp.optimize import Geometry
from ewa_pp.sampling.results import Certificate, Evidence


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A problem, and the particle forecaster that has read its rows if the method is SMC."""

    problem: Problem
    particles: smc.Particles | None = None

    def extended(self, rows: Rows) -> "Snapshot":
        """The snapshot after `rows`. This one stays as it is."""
        return self._advanced(replace(self.problem, rows=self.problem.rows.extend(rows)))

    def _advanced(self, problem: Problem) -> "Snapshot":
        method = problem.method
        if not isinstance(method, SMC) or problem.family.free_scale or not problem.rows.n:
            return Snapshot(problem)
        particles = self.particles or smc.start(problem, method.particles)
        return Snapshot(problem, smc.advance(particles, problem))

    def replay(self, at: Sequence[int] | None = None) -> Iterator["Snapshot"]:
        """The snapshots at the sizes `at`, in order; by default about 30, spread geometrically."""
        rows = self.problem.rows
        if at is None:
            at = np.geomspace(1, max(rows.n, 1), 30).round().astype(int).tolist() if rows.n else []
        sizes = sorted({check_integer("a sample size", n, 1) for n in at})
        if sizes and sizes[-1] > rows.n:
            raise InputError(f"the sample size {sizes[-1]} is beyond the {rows.n} rows so far")
        earlier = Snapshot(self.problem.head(0))
        for done, n in enumerate(sizes, start=1):
            earlier = self if n == rows.n else earlier._advanced(self.problem.head(n))
            yield earlier
            progress.report("replaying", done, len(sizes))

    @cached_property
    def posterior(self) -> Posterior:
        return posterior_of(self.problem)

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.problem.loss)

    @property
    def certificate(self) -> Certificate:
        """What sets the threshold.

        The particles' loss and the evidence belong to different martingales. The method, chosen
        in advance, picks one: taking the better of the two would not be valid.
        """
        return (self.particles or self.posterior).certificate

    @cached_property
    def evidence(self) -> Evidence:
        if self.particles is None:
            return self.posterior.evidence
        return self.particles.evidence(-self.posterior.certificate.loss)

    @cached_property
    def path(self) -> dict[str, Array]:
        """Columns (n,) of `smc.COLUMNS`. Without particles or a closed form, particles are run."""
        problem = self.problem
        if isinstance(self.posterior, ConjugatePosterior):
            values = self.posterior.path()
            exact = (-np.diff(values, prepend=0.0), values, 0.0, math.nan, 0.0, math.nan)
            records = np.column_stack(np.broadcast_arrays(*exact))
        elif self.particles is not None:
            records = self.particles.records()
        else:
            records = smc.advance(smc.start(problem, SMC().particles), problem).records()
        return dict(zip(smc.COLUMNS, records.T, strict=True))
