"""The confidence sequence of any PyMC model whose rows are `pm.Data`."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp import progress
from ewa_pp.core import ErrorBudget, InputError, check_integer, compat, exclusive
from ewa_pp.evidence import Evidence
from ewa_pp.pymc_models import export as model_export
from ewa_pp.pymc_models.bambi_rows import BambiRows
from ewa_pp.pymc_models.focus import Focused, as_shares
from ewa_pp.pymc_models.from_bambi import is_bambi
from ewa_pp.pymc_models.model_set import ModelSet, table_of
from ewa_pp.pymc_models.prior_mass import warn_of_order
from ewa_pp.pymc_models.problem import CompiledModel, ModelProblem
from ewa_pp.pymc_models.quantities import Interval
from ewa_pp.pymc_models.regret import regret_of
from ewa_pp.pymc_models.rows import as_table, checked_terms
from ewa_pp.pymc_models.steering import Course
from ewa_pp.regret.report import Regret
from ewa_pp.sampling.diagnostics import announced
from ewa_pp.sequences.snapshot import replay_sizes

if TYPE_CHECKING:
    import pandas as pd

_LOOKS = 8
_BETS = "a focused interval has no exact solver"


def _in_pymc(model: Any) -> tuple[Any, BambiRows | None]:
    if is_bambi(model):
        return (reader := BambiRows(model)).model, reader
    if not isinstance(model, compat.pymc().Model):
        raise InputError(f"model must be a pm.Model or a bambi.Model, not a {type(model).__name__}")
    return model, None


class ModelSequence:
    """Confidence sets for a PyMC model's latent variables that hold at every sample size at once.

    The model, its priors included, must be fixed before the outcomes are seen. It is compiled
    once, and is left as it is. Whatever in it is seen to void the guarantee is refused by name.

    Parameters
    ----------
    model : pm.Model or bambi.Model
        Its outcomes and covariates are `pm.Data`, and hold the first batch, which may be empty.
        A Bambi model's own frame is the first batch.
    delta : float
        The probability that any set, at any time, misses the truth.
    convex : bool
        Declares that the log loss is convex in the latent variables, on their own scale. Only then
        are intervals certified.
    seed : int
    rows : sequence of str, optional
        The `pm.Data` that have an entry for each row. By default, all that are as long as the
        outcomes. The others are fixed as they are now.
    focus : str or sequence, optional
        The variables, Deterministics or entries, as in "beta[1]", that share δ for their
        `focused_interval`. A pair (name, weights) is a contrast. By default, all of them do.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     _ = pm.Poisson("count", pm.Normal("log_rate").exp(), observed=pm.Data("y", [3, 5]))
    >>> ms = ModelSequence(model, convex=True).update({"y": [4] * 200})
    >>> [round(end, 1) for end in ms.confidence_set().interval("log_rate")]
    [1.2, 1.5]
    """

    def __init__(
        self,
        model: Any,
        delta: float = 0.05,
        convex: bool = False,
        seed: int = 0,
        *,
        rows: Sequence[str] | None = None,
        focus: str | Sequence[Any] | None = None,
    ) -> None:
        model, self._reader = _in_pymc(model)
        settings = ErrorBudget(delta), check_integer("seed", seed, 0)
        compiled = CompiledModel(model, [rows] if isinstance(rows, str) else rows)
        table = as_table(compiled, compiled.data)
        self._template, self._convex = model_export.copy_of(model), bool(convex)
        self._alone = checked_terms(compiled, table, None)
        self._problem = ModelProblem(compiled, table, *settings)
        self._shares, self._course = as_shares(compiled, focus), Course()
        self._set: ModelSet | None = None
        self._look: Focused | None = None

    def __repr__(self) -> str:
        names = list(self._problem.model.prior.shapes)
        return f"ModelSequence({names}, delta={self.delta:g}, convex={self.convex}, n={self.n})"

    @property
    def n(self) -> int:
        """The number of rows so far."""
        return self._problem.n

    @property
    def delta(self) -> float:
        return self._problem.budget.delta

    @property
    def convex(self) -> bool:
        return self._convex

    @property
    def seed(self) -> int:
        return self._problem.seed

    @property
    def model(self) -> Any:
        """A new `pm.Model` that holds all the rows so far."""
        return model_export.with_rows(self._template, self._problem)

    @exclusive
    def update(self, data: Mapping[str, ArrayLike]) -> Self:
        """Add rows, in the order in which they arrived. If this fails, nothing has changed.

        `data` has one row or many for each `pm.Data` that is a row, by name. It may be a DataFrame,
        and for a Bambi model it is one, with the columns of the formula.
        """
        problem, data = self._problem, self._reader(data) if self._reader else data
        pairs = zip(problem.rows, as_table(problem.model, data), strict=True)
        rows = tuple(np.concatenate(pair) for pair in pairs)
        alone = checked_terms(problem.model, rows, self._alone)
        self._course = self._look.course if self._look else self._course
        self._problem, self._alone = replace(problem, rows=rows), alone
        self._set = self._look = None
        return self

    @property
    def evidence(self) -> Evidence:
        """The log evidence. A `ReliabilityWarning` is issued for each diagnostic that fails."""
        found, prior = self._problem.evidence, self._problem.model.prior
        if "log_prior_mass" in found.diagnostics:
            warn_of_order(prior, found.diagnostics["log_prior_mass"])
        return announced(found)

    @exclusive
    def confidence_set(self) -> ModelSet:
        """The set after the rows so far."""
        if self._set is None:
            self._set = ModelSet(self._problem, self._convex)
        return self._set

    @property
    def focus(self) -> tuple[str, ...]:
        """The names of the entries that have a focused interval."""
        return tuple(each.label for each in self._shares[1])

    @property
    @exclusive
    def _focused(self) -> Focused:
        if self._look is None:
            self._look = Focused(self._problem, self.confidence_set(), self._shares, self._course)
        return self._look

    def focused_interval(self, name: str, index: Any = None) -> Interval:
        """The interval for an entry in `focus`, which pays for about that one alone.

        The arguments and the result are as for `ModelSet.interval`. All focused intervals hold
        together with probability 1 − δ, which is a separate promise from the joint set's.
        """
        found = self._focused.interval(self._problem.model.quantities.find(name, index))
        self.confidence_set().say(all(found.certified), _BETS)
        return found

    def summary(self) -> "pd.DataFrame":
        """Each focus's `estimate` and focused interval, and whether its ends are `certified`."""
        whole, pairs = self.confidence_set(), []
        for each in self._shares[1]:
            pairs.append((each, self._focused.interval(each)))
            progress.report("intervals", len(pairs), len(self._shares[1]))
        whole.say(all(all(ends.certified) for _, ends in pairs), _BETS)
        return table_of((each.label, whole.estimate_of(each, ends), ends) for each, ends in pairs)

    def log_e_value(
        self,
        name: str | Mapping[str, ArrayLike],
        index: Any = None,
        value: float = 0.0,
        focused: bool = False,
    ) -> float:
        """The log e-value against the hypothesis that an entry, as in `interval`, equals `value`.

        It exceeds log(1/δ) when the joint interval, or with `focused` the focused one, excludes
        `value`. Given a dict of all the variables' values in place of a `name`, it is exact.
        """
        found = self.confidence_set()
        if isinstance(name, Mapping):
            return found.loss(name) - found.threshold - math.log(self.delta)
        if not focused:
            return found.excess(name, index, value) - math.log(self.delta)
        excess = self._focused.excess(self._problem.model.quantities.find(name, index), value)
        found.say(False, _BETS)
        return excess - math.log(self.delta)

    def radii(self) -> dict[str, float]:
        """The radius under each bound. Only "exact" exists for any model; the others are inf."""
        return {"exact": self.confidence_set().radius, "logdet": math.inf, "worst_case": math.inf}

    def regret(self, comparator: Mapping[str, ArrayLike] | None = None) -> Regret:
        """The forecaster's regret against a `comparator`, a dict of every latent variable's values.

        The Bregman gain needs `convex=True` and a smooth, log-concave prior, and the default
        comparator is then the MAP. Otherwise it is the best fit, and `note` says what is missing.
        """
        if not self.n:
            raise InputError("the regret needs at least one row")
        given = None if comparator is None else self._problem.model.parameter(comparator)
        announced(self._problem.evidence)
        return regret_of(self._problem, self.confidence_set(), given, comparator or ())

    def replay(self, at: Sequence[int] | None = None) -> Iterator[Self]:
        """This sequence as it stood at each of the sizes `at`; by default about 8 of them."""
        sizes, course = replay_sizes(at, self.n, _LOOKS), Course()
        for done, n in enumerate(sizes, start=1):
            earlier = copy.copy(self)
            if n < self.n:
                earlier._problem, earlier._alone = (
                    self._problem.of_rows(slice(n)),
                    self._alone[:, :n],
                )
                earlier._set, earlier._look, earlier._course = None, None, course
            yield earlier
            course = earlier._look.course if earlier._look and earlier.n == n else course
            progress.report("replaying", done, len(sizes))

    def regret_path(
        self, comparator: Mapping[str, ArrayLike] | None = None, at: Sequence[int] | None = None
    ) -> "pd.DataFrame":
        """The report of `regret` at the sample sizes `at`, one row each, as in `replay`."""
        import pandas as pd

        table = {each.n: each.regret(comparator)._columns() for each in self.replay(at)}
        return pd.DataFrame.from_dict(table, "index").rename_axis("n")

    def interval_path(self, name: str, at: Sequence[int] | None = None) -> "pd.DataFrame":
        """An entry's `estimate`, `lower` and `upper` at each size `n` of `at`, as in `replay`.

        They are its focused intervals, if it has them.
        """
        quantity, rows = self._problem.model.quantities.find(name), []
        for each in self.replay(at):
            whole, focused = each.confidence_set(), quantity in self._shares[1]
            ends = each._focused.interval(quantity) if focused else whole.interval_of(quantity)
            rows.append((each.n, whole.estimate_of(quantity, ends), ends))
        self.confidence_set().say(all(all(ends.certified) for *_, ends in rows), _BETS)
        return table_of(rows).rename_axis("n").reset_index()

    def to_arviz(self, by_row: bool | None = None) -> Any:
        """The posterior, in the installed ArviZ's own type.

        `by_row` says whether to include the log likelihood and the posterior predictive. By
        default they are left out only where they would be very large.
        """
        return model_export.to_arviz(self._template, self._problem, by_row)
