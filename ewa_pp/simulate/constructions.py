"""Each way of making a set, behind one interface: rows in, a verdict out."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ewa_pp.core import Array, InputError, psd_solve
from ewa_pp.data import Rows
from ewa_pp.evidence import Estimator
from ewa_pp.families import Family
from ewa_pp.priors import Prior
from ewa_pp.sequences.bayes import ConfidenceSequence, set_from
from ewa_pp.sequences.conversion import ForecasterSequence
from ewa_pp.sequences.forecasters import PlugInForecaster
from ewa_pp.sets import ConfidenceSet, MembershipSet
from ewa_pp.sets.fixed_design import fixed_design_set


class Interval(NamedTuple):
    """A claim about the last coefficient alone."""

    lower: float
    upper: float

    def contains(self, theta: Array) -> bool:
        return bool(self.lower <= theta[-1] <= self.upper)

    def interval(self, contrast: int) -> tuple[float, float]:
        """So that one stopping rule serves sets and intervals."""
        if contrast != -1:
            raise InputError("this construction covers the last coefficient alone: ask for -1")
        return self.lower, self.upper


Claim = ConfidenceSet | MembershipSet | Interval
Construction = Callable[[ConfidenceSequence], Any]


@dataclass(eq=False)
class Replication:
    """One replication's rows, revealed up to the current look `n`."""

    family: Family
    rows: Rows
    theta: Array
    prior: Prior | None
    delta: float
    method: Estimator
    seed: int
    norm_bound: float | None = None
    options: dict[str, Any] = field(default_factory=dict)  # for "focused" and users' functions
    n: int = 0
    _sequences: dict[tuple[Any, ...], ConfidenceSequence] = field(default_factory=dict)

    @cached_property
    def _plug_in(self) -> ForecasterSequence:
        return ForecasterSequence(
            self.family, PlugInForecaster(self.family, self.prior), self.delta
        )

    def _from(self, start: int) -> tuple[Array, Array, None, Array | None]:
        rows, new = self.rows, slice(start, self.n)
        return rows.X[new], rows.y[new], None, rows.trials[new] if self.family.has_trials else None

    def sequence(self, bounded: bool = False, **options: Any) -> ConfidenceSequence:
        """The EWA sequence at this look; if `bounded`, with a norm bound: by default ‖θ‖ + 1."""
        options = {"bound": "exact", "effect_size": None} | options
        if (key := (bounded, repr(options))) not in self._sequences:
            limit = self.norm_bound or (float(np.linalg.norm(self.theta)) + 1 if bounded else None)
            focus = [len(self.theta) - 1]
            settings = self.family, self.prior, self.delta, self.method, limit, focus
            self._sequences[key] = ConfidenceSequence(*settings, self.seed, **options)
        cs = self._sequences[key]
        return cs.update(*self._from(cs.n)) if cs.n < self.n else cs

    def own(self) -> ConfidenceSequence:
        """A copy of the sequence that has the study's own options."""
        return copy.copy(self.sequence(**self.options))

    def plug_in(self) -> ForecasterSequence:
        """The plug-in forecaster's sequence at this look."""
        cs = self._plug_in
        return cs.update(*self._from(cs.n)) if cs.n < self.n else cs

    def fixed(self, bound: str) -> Claim:
        """A fixed-design set at this look. ‖θ‖₁ bounds the linear predictor."""
        X, y, _, trials = self._from(0)
        limit = max(float(np.abs(self.theta).sum()), 0.1)
        return fixed_design_set(X, y, self.family, self.delta, bound, limit, trials=trials)

    def wald(self) -> Interval:
        """The textbook interval, which is the whole line where the MLE does not exist."""
        geometry, axis = self.sequence().snapshot.observed.geometry, np.eye(len(self.theta))[-1]
        estimate, slope = geometry.estimate(axis), geometry.moving_basis[-1]
        variance = float(slope @ psd_solve(geometry.minimum.hessian, slope))
        if self.family.free_scale:
            freedom = self.n - geometry.rank
            variance *= 2 * geometry.minimum.value / freedom if freedom else math.inf
        if not math.isfinite(estimate):
            return Interval(-math.inf, math.inf)
        half = -ndtri(self.delta / 2) * math.sqrt(variance)
        return Interval(estimate - half, estimate + half)


_MAKERS: dict[str, Callable[[Replication], Claim]] = {
    "exact": lambda run: run.sequence().confidence_set(),
    "logdet": lambda run: run.sequence().confidence_set("logdet"),
    "worst_case": lambda run: run.sequence().confidence_set("worst_case"),
    "bregman": lambda run: run.sequence(bounded=True).bregman_ball(),
    "focused": lambda run: Interval(*run.own().focused_interval(-1)),
    "plug_in": lambda run: run.plug_in().confidence_set(),
    "algorithmic": lambda run: run.plug_in().algorithmic_set(),
    "fixed_closed_form": partial(Replication.fixed, bound="closed_form"),
    "fixed_exact": partial(Replication.fixed, bound="exact"),
    "fixed_nml": partial(Replication.fixed, bound="nml"),
    "wald": Replication.wald,
    "adaptive": lambda run: run.sequence(bound="adaptive").confidence_set(),
}
CONSTRUCTIONS = tuple(_MAKERS)


def claim(construction: str | Construction, run: Replication) -> Claim:
    """What a construction claims at the experiment's current look."""
    if not callable(construction):
        return _MAKERS[construction](run)
    answer = construction(run.own())
    if isinstance(answer, tuple) and len(answer) == 2:
        return Interval(*map(float, answer))
    return answer if isinstance(answer, MembershipSet) else set_from(answer, run.sequence())


def size_of(found: Claim) -> tuple[float, float]:
    """The width of the last coefficient's interval, and the radius; NaN for what is not known."""
    if isinstance(found, MembershipSet):
        return math.nan, math.nan
    lower, upper = found.interval(-1)
    return max(upper - lower, 0.0), getattr(found, "radius", math.nan)
