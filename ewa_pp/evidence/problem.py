"""Everything that determines an evidence computation, its random numbers included."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from ewa_pp.core import ErrorBudget
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.likelihood import Likelihood
from ewa_pp.optimize.summary import likelihood_of
from ewa_pp.priors import Prior
from ewa_pp.sampling import Effort


class Stream(IntEnum):
    """The uses of random numbers. Each has its own stream, so none affects another."""

    PILOT = 0
    CERTIFICATE = 1
    CHAINS = 2
    BRIDGE = 3
    PARTICLES = 4
    PRIOR = 5
    SECOND_ESTIMATE = 6
    DRAWS = 7
    SLAB = 8
    PREDICTIVE = 9
    FUNNEL = 10
    SEARCH = 11


def keyed(seed: int, n: int, stream: Stream) -> np.random.Generator:
    """Random numbers keyed by (seed, n, use), and so free of how the rows were batched."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(n, int(stream))))


class Method(Protocol):
    """What a posterior needs to know of the estimator that will ask it."""

    closed_form: ClassVar[bool]
    summarises: ClassVar[bool]

    @property
    def effort(self) -> Effort: ...

    def explorers(self) -> int: ...


@dataclass(frozen=True, eq=False)
class Problem:
    """A model, its first n rows, and the settings chosen in advance."""

    family: Family
    prior: Prior
    rows: Rows
    method: Method
    budget: ErrorBudget
    seed: int

    @cached_property
    def loss(self) -> Likelihood:
        if self.method.summarises:
            return likelihood_of(self.family, self.rows)
        return self.family.likelihood(self.rows)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.family.size(self.rows.d)

    def head(self, n: int) -> "Problem":
        """The same problem as it stood after n rows."""
        return replace(self, rows=self.rows.head(n))

    def generator(self, stream: Stream) -> np.random.Generator:
        return keyed(self.seed, self.rows.n, stream)
