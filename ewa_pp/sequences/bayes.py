"""The confidence sequence, on arrays."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp.core import ErrorBudget, exclusive
from ewa_pp.core.errors import AssumptionError, InputError, check_integer, check_positive
from ewa_pp.core.linalg import Array
from ewa_pp.data import Rows
from ewa_pp.evidence import SMC, Estimator, Evidence, Problem, Stream, as_method, posterior_of
from ewa_pp.families import Family, as_family, validate
from ewa_pp.priors import Prior, as_prior
from ewa_pp.regret.report import Regret, regret_at
from ewa_pp.sampling.diagnostics import announced
from ewa_pp.sequences import arguments
from ewa_pp.sequences.arguments import ADAPTIVE, as_bound, columns_of, positions_of
from ewa_pp.sequences.dispersed import DispersedSnapshot
from ewa_pp.sequences.export import to_arviz
from ewa_pp.sequences.foci import Foci
from ewa_pp.sequences.follow_up import Places, followed
from ewa_pp.sequences.posterior_model import build_model
from ewa_pp.sequences.snapshot import Snapshot
from ewa_pp.sequences.statement import Statement
from ewa_pp.sets import bregman_ball, set_at
from ewa_pp.sets.base import ConfidenceSet, Contrast, Target, aligned, as_vectors
from ewa_pp.sets.focused.huber import Huber
from ewa_pp.sets.focused.intervals import focused_guarantee
from ewa_pp.sets.focused.steering import Steering

if TYPE_CHECKING:
    import pandas as pd


class ConfidenceSequence:
    """Confidence sets for a GLM's coefficients that hold at every sample size at once.

    Every argument must be fixed before the outcomes are seen.

    Parameters
    ----------
    family : str or Family
        "bernoulli", "binomial", "poisson", "gaussian" (variance unknown), "gamma" (shape
        unknown), "negative_binomial" (dispersion unknown), or a family object.
    prior : Prior, optional
        It affects the sets' width, never their coverage. The default is `DefaultPrior`.
    delta : float
        The probability that any set, at any time, misses the truth.
    method : str or settings
        "auto", "bridge", "smc" or "variational", or `Bridge(...)` or `SMC(...)`. Gaussian outcomes
        of unknown variance always use their closed form.
    norm_bound : float, optional
        A known bound on ‖θ‖, with which the likelihood-ratio sets are intersected.
    focus : "all", or sequence of int, str or array (d,), optional
        The coefficients or contrasts for which `focused_interval` will be asked. They share δ.
    seed : int
        Of the Monte Carlo draws.
    names : sequence of str, optional
        Of X's columns. By default, those of the first X if it is a DataFrame.
    oblivious : bool
        Declares that no covariate depends on earlier outcomes. Focused intervals for Gaussian
        outcomes then take a narrower closed form; nothing else changes.
    bound : {"auto", "adaptive", "exact", "logdet", "worst_case"}
        What sets the threshold. "auto" is the adaptive bound, which is at most 1.2 nats above the
        paper's "exact" one, and with many rows or coefficients is far below it.
    effect_size : float or sequence of float, optional
        The size of the focus coefficients that matters. Their intervals are then narrowest at about
        the time when such an effect can first be seen, and somewhat wider long before and after.

    References
    ----------
    Clerico, Flynn, Kotłowski and Neu, arXiv 2504.16555.

    Examples
    --------
    >>> cs = ConfidenceSequence("binomial")
    >>> cs = cs.update([[1, 0], [1, 1]], [100, 300], trials=1000)
    >>> lower, upper = cs.confidence_set().interval(1)
    >>> round(lower, 1), round(upper, 1)
    (0.7, 2.0)
    """

    def __init__(
        self,
        family: str | Family,
        prior: Prior | None = None,
        delta: float = 0.05,
        method: str | Estimator = "auto",
        norm_bound: float | None = None,
        focus: Sequence[Contrast] | str | None = None,
        seed: int = 0,
        *,
        names: Sequence[str] | None = None,
        oblivious: bool = False,
        bound: str = "auto",
        effect_size: float | Sequence[float] | None = None,
    ) -> None:
        family = as_family(family)
        prior = as_prior(prior, family)
        limit = None if norm_bound is None else check_positive("norm_bound", norm_bound)
        self._foci = Foci.of(family, focus, effect_size, oblivious)
        self._named = names is not None
        self._columns = columns_of(names, family, prior)
        names, d = family.coefficient_names(self._columns), len(self._columns)
        if self._named:
            positions_of(self._foci.named, names)
        self._bound = as_bound(bound)
        self._steering: Steering | Huber = Steering()
        self._statement: Statement | None = None
        settings = as_method(method), ErrorBudget(delta), check_integer("seed", seed, 0)
        if isinstance(settings[0], SMC):
            family.require("smc")
        problem = Problem(family, prior, Rows.empty(d or 1), *settings)
        dispersed = family.free_scale and family.counted
        self._snapshot = (DispersedSnapshot if dispersed else Snapshot)(problem, names, limit)
        self._places: Places = {}
        if self._bound not in (ADAPTIVE, "exact"):
            self.confidence_set()  # a bound that does not exist is refused now

    def __repr__(self) -> str:
        settings = f"delta={self.delta:g}, method={self.method.name!r}, bound={self.bound!r}"
        return f"ConfidenceSequence({self.family.name!r}, {settings}, n={self.n})"

    @property
    def snapshot(self) -> Snapshot:
        """The immutable state after the rows so far. Internal."""
        return self._snapshot

    @property
    def family(self) -> Family:
        return self._snapshot.problem.family

    @property
    def prior(self) -> Prior:
        return self._snapshot.problem.prior

    @property
    def delta(self) -> float:
        return self._snapshot.problem.budget.delta

    @property
    def method(self) -> Estimator:
        return self._snapshot.method

    @property
    def seed(self) -> int:
        return self._snapshot.problem.seed

    @property
    def bound(self) -> str:
        return self._bound

    @property
    def norm_bound(self) -> float | None:
        return self._snapshot.norm_bound

    @property
    def rows(self) -> Rows:
        """The data so far, read-only: `X` (n, d), and `y`, `offset` and `trials` (n,)."""
        return self._snapshot.problem.rows

    @property
    def n(self) -> int:
        """The number of rows so far."""
        return self.rows.n

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names; none while their number is unknown."""
        return self._snapshot.names

    @exclusive
    def update(
        self,
        X: ArrayLike,
        y: ArrayLike,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        **columns: ArrayLike | None,
    ) -> Self:
        """Add rows, in the order in which they arrived. If this fails, nothing has changed.

        Parameters
        ----------
        X : array (k, d), or (d,) for one row
            Used as given: no intercept is added.
        y : array (k,), or a number
        offset : array (k,) or a number, optional
            Added to the linear predictor. For counts, the log of the exposure.
        trials : array (k,) or a number
            For the binomial family only.
        **columns : arrays (k,)
            Any others that the family's rows have. `Survival` needs a `duration`, and may have a
            `unit` that names each subject: a subject's new row then replaces its earlier one.
        """
        return self._added(X, y, offset, columns | {"trials": trials})

    def _added(
        self, X: Any, y: Any, offset: Any, columns: dict[str, Any], copy: bool = True
    ) -> Self:
        """`update`, which need not `copy` arrays that nothing will change."""
        d, trials = len(self._columns) or None, columns.pop("trials", None)
        unit = columns.pop("unit", None) if self.family.grows else None
        given = aligned(X, self._columns), y, offset, trials
        rows = validate(self.family, *given, d, copy, **columns)
        names, named = arguments.named_columns(X, rows.d, self._columns, self._named)
        positions_of(self._foci.named, coefficients := self.family.coefficient_names(names))
        if unit is None:
            rows, places = self.rows.extend(rows), self._places
        else:
            rows, places = followed(self.rows, self._places, rows, unit)
        snapshot = self._snapshot.advanced(rows, coefficients)
        if self.n == 0:
            posterior_of(snapshot.problem)  # a prior that does not fit these columns fails now
        self._steering = self._last_steering
        self._snapshot, self._columns, self._named = snapshot, names, named
        self._statement, self._places = None, places
        return self

    @property
    def _last_steering(self) -> Steering | Huber:
        return vars(self._statement or self).get("steering", self._steering)

    def _sized(self, what: str) -> Snapshot:
        if not self.names:
            raise InputError(f"{what} needs the number of coefficients: add rows, or pass names=")
        return self._snapshot

    @property
    def evidence(self) -> Evidence:
        """The log evidence. A `ReliabilityWarning` is issued for each diagnostic that fails."""
        return announced(self._snapshot.evidence)

    @property
    def model(self) -> Any:
        """A new `pm.Model` of the current posterior, which is the forecaster's next move."""
        rows = self._sized("the model").problem.rows
        return build_model(self.family, self.prior, rows, self.names)

    def path(self) -> "pd.DataFrame":
        """The forecaster's record, with one row for each t = 1 … n.

        `log_loss` is the EWA forecaster's mixture log loss, `log_evidence` is minus its running
        sum, and `se` is the standard error of that. `forecaster_loss` is what the particles really
        paid; under SMC its sum sets the threshold. Under "bridge" and "variational", a particle
        forecaster is run over the rows to fill the table, and the sets are not affected.
        """
        import pandas as pd

        path = self._snapshot.path
        columns = {
            "log_loss": -np.diff(path["log_evidence"], prepend=0.0),
            **{name: path[name] for name in ("log_evidence", "se", "forecaster_loss")},
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(1, self.n + 1, name="t"))

    def confidence_set(self, bound: str = "auto") -> ConfidenceSet:
        """The set after the rows so far.

        Parameters
        ----------
        bound : {"auto", "adaptive", "exact", "logdet", "worst_case"}
            "auto" is the sequence's own. The others are for comparison: to pick between the
            adaptive set and another after seeing them is not valid.
        """
        bound = self.bound if bound == "auto" else as_bound(bound)
        if bound == ADAPTIVE != self.bound:
            raise AssumptionError(f"the bound is chosen in advance, and here is {self.bound!r}")
        return self._snapshot.confidence_set(bound)

    def set_at(self, radius: float) -> ConfidenceSet:
        """{θ : L(θ) − inf L ≤ radius}, for a radius of your own. Its coverage is yours to prove."""
        if not self.n:
            raise InputError("set_at needs at least one row")
        if isinstance(self._snapshot, DispersedSnapshot):
            raise AssumptionError("set_at needs a known dispersion")
        return set_at(self._snapshot.observed, check_positive("radius", radius))

    def radii(self) -> dict[str, float]:
        """The radius under each bound; infinite where that bound does not exist.

        "adaptive" is there if it is the sequence's own. It is the radius of equal volume.
        """
        found = dict.fromkeys(arguments.bounds_beside(self.bound), math.inf)
        for bound in found:
            with suppress(AssumptionError):
                found[bound] = float(self.confidence_set(bound).radius)
        return found

    def draw(self, size: int = 1, seed: int | np.random.Generator | None = None) -> Array:
        """Draws (size, d) of θ from the posterior. They are approximate, and set no threshold.

        Without a `seed`, they are a function of the sequence's own seed and its rows.
        """
        snapshot, size = self._sized("a draw"), check_integer("size", size, 1)
        if seed is None:
            seed = snapshot.problem.generator(Stream.DRAWS)
        elif not isinstance(seed, np.random.Generator):
            seed = np.random.default_rng(check_integer("seed", seed, 0))
        return snapshot.draw(size, seed)

    def replay(self, at: Sequence[int] | None = None) -> Iterator[Self]:
        """This sequence as it stood at each of the sizes `at`; by default about 30 of them."""
        for snapshot in self._snapshot.replay(at):
            earlier = copy.copy(self)
            earlier._snapshot, earlier._statement = snapshot, None
            earlier._steering = type(self._steering)()
            yield earlier

    @property
    def focus(self) -> tuple[Target, ...]:
        """The focus coefficients' positions and contrasts; none while the columns are unknown."""
        return self._foci.targets(self.names)

    def for_table(self, slopes: Sequence[int] | None) -> Self:
        """A copy in which these `slopes` are focused too, and share δ with the rest. Internal.

        With None, it is a stream that was stored when a focus had a δ and a steering of its own.
        """
        found = copy.copy(self)
        found._foci = replace(self._foci, slopes=None if slopes is None else tuple(slopes))
        found._steering = Huber() if slopes is None else Steering()
        return found

    def in_blocks(self, starts: np.ndarray | None) -> Self:
        """A copy whose rows are in order only between blocks, with these `starts`. Internal."""
        found = copy.copy(self)
        if starts is not None:
            found._snapshot = self._snapshot.in_blocks(starts)
        return found

    @property
    def focused_guarantee(self) -> str:
        """In words, what the focused intervals promise and what they assume."""
        return focused_guarantee(self.family, self.delta, self.norm_bound, self._foci.oblivious)

    @property
    @exclusive
    def statement(self) -> Statement:
        """The joint set and the foci at their shares of δ, once there are rows. Internal."""
        if (last := self._statement) is None or last.snapshot is not self._snapshot:
            last = self._foci.statement(self._snapshot, self.bound, self._steering)
            self._statement = last
        return last

    def _position(self, coefficient: Contrast) -> int | None:
        """Among the foci of the `statement`; None if the joint set serves, at all of δ."""
        k = self._foci.position(coefficient, self.names)
        return k if self.n and self.statement.foci else None

    def focused_interval(self, j: Contrast) -> tuple[float, float]:
        """The interval for a coefficient or contrast in `focus`, which pays for it alone.

        All focused intervals hold together with probability 1 − δ. That is a separate promise
        from the joint set's: to intersect the two would cost 2δ.

        References
        ----------
        With `oblivious`: Lindon, Ham, Tingley and Bojinov (2022).
        """
        if (k := self._position(j)) is None:
            return self.confidence_set().interval(j)
        lower, upper = self.statement.intervals[k].tolist()
        return lower, upper

    def log_e_value(self, contrast: Contrast, value: float = 0.0, focused: bool = False) -> float:
        """The log e-value against the hypothesis that a coefficient or contrast equals `value`.

        It exceeds log(1/δ) exactly when the joint interval, or with `focused` the focused one,
        excludes `value`. The smallest exp(−log e) over the looks so far is an anytime p-value.
        """
        if not focused or (k := self._position(contrast)) is None:
            return self.confidence_set().excess(contrast, value) - math.log(self.delta)
        if not math.isfinite(value):
            raise InputError("a hypothesis needs a finite value")
        values = np.where(np.arange(len(self.focus)) == k, value, math.nan)
        return float(self.statement.excesses(values)[k]) - math.log(self.delta)

    def bregman_ball(self, bound: str = "exact") -> ConfidenceSet:
        """The Bregman ball about the MAP. It needs `norm_bound` and a Gaussian prior.

        `bound` is "exact", "logdet" or "worst_case". For the Gaussian family it is an ellipsoid.
        """
        if bound == ADAPTIVE:
            raise AssumptionError("there is no adaptive Bregman ball; use confidence_set()")
        snapshot = self._sized("a Bregman ball")
        prior, budget = snapshot.posterior.gaussian_prior, snapshot.problem.budget
        return bregman_ball(snapshot.observed, prior, snapshot.certificate(bound), budget)

    def regret_path(
        self, comparator: ArrayLike | None = None, at: Sequence[int] | None = None
    ) -> "pd.DataFrame":
        """The report of `regret` at the sample sizes `at`, one row each.

        Without a comparator, each row is against the MAP of its own time. `at` is as in `replay`.
        """
        import pandas as pd

        table = {cs.n: cs.regret(comparator)._columns() for cs in self.replay(at)}
        return pd.DataFrame.from_dict(table, "index").rename_axis("n")

    def to_arviz(
        self, log_likelihood: bool | None = None, posterior_predictive: bool | None = None
    ) -> Any:
        """The posterior and the sampler's record, in the installed ArviZ's own type.

        The arguments say whether to include those groups. By default they are left out only where
        they would be very large.
        """
        return to_arviz(self._sized("to_arviz"), log_likelihood, posterior_predictive)

    def regret(self, comparator: ArrayLike | None = None) -> Regret:
        """The forecaster's regret and its bounds, against `comparator` (d,) or else the MAP."""
        snapshot, theta = self._snapshot, None
        if comparator is not None:
            d = len(self._sized("a comparator").names)
            theta = as_vectors("the comparator", aligned(comparator, self.names), d)
        return regret_at(snapshot.posterior, snapshot.evidence, theta)


def set_from(answer: object, sequence: ConfidenceSequence) -> ConfidenceSet:
    """The set that a user's function stands for when it returns a radius or a set."""
    if isinstance(answer, ConfidenceSet):
        return answer
    if not isinstance(answer, Real):
        raise InputError(f"the function must return a radius or a ConfidenceSet, not {answer!r}")
    return sequence.set_at(float(answer))


def log_evidence(
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    prior: Prior | None = None,
    method: str | Estimator = "auto",
    offset: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    delta: float = 0.05,
    seed: int = 0,
) -> Evidence:
    """The log evidence of outcomes y (n,) given X (n, d), with all constants kept.

    The arguments are those of `ConfidenceSequence` and its `update`. The certified bound `lower`
    fails with probability at most δ/100.
    """
    sequence = ConfidenceSequence(family, prior, delta, method, seed=seed)
    return sequence.update(X, y, offset, trials).evidence
