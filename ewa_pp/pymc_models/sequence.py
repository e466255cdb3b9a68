"""The confidence sequence of any PyMC model whose rows are `pm.Data`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp.core import AssumptionError, ErrorBudget, InputError, check_integer, compat, exclusive
from ewa_pp.evidence import Evidence
from ewa_pp.pymc_models import export as model_export
from ewa_pp.pymc_models.from_bambi import is_bambi
from ewa_pp.pymc_models.model_set import ModelSet
from ewa_pp.pymc_models.problem import CompiledModel, ModelProblem
from ewa_pp.pymc_models.rows import as_table, checked_terms
from ewa_pp.sampling.diagnostics import announced


def _check(model: Any) -> None:
    if is_bambi(model):
        raise AssumptionError(
            "Bambi scales its default priors from the outcomes. That is fine for model_evidence, "
            "but voids a confidence sequence. Write the model in PyMC, with priors fixed in "
            "advance and its rows as pm.Data"
        )
    if not isinstance(model, compat.pymc().Model):
        raise InputError(f"model must be a pm.Model, not a {type(model).__name__}")


class ModelSequence:
    """Confidence sets for a PyMC model's latent variables that hold at every sample size at once.

    The model, its priors included, must be fixed before the outcomes are seen. It is compiled
    once, and is left as it is. Whatever in it is seen to void the guarantee is refused by name.

    Parameters
    ----------
    model : pm.Model
        Its outcomes and covariates are `pm.Data`, and hold the first batch, which may be empty.
    delta : float
        The probability that any set, at any time, misses the truth.
    convex : bool
        Declares that the log loss is convex in the latent variables, on their own scale. Only then
        are intervals certified.
    seed : int
    rows : sequence of str, optional
        The `pm.Data` that have an entry for each row. By default, all that are as long as the
        outcomes. The others are fixed as they are now.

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
    ) -> None:
        _check(model)
        settings = ErrorBudget(delta), check_integer("seed", seed, 0)
        compiled = CompiledModel(model, [rows] if isinstance(rows, str) else rows)
        table = as_table(compiled, compiled.data)
        self._template, self._convex = model_export.copy_of(model), bool(convex)
        self._alone = checked_terms(compiled, table, None)
        self._problem = ModelProblem(compiled, table, *settings)
        self._set: ModelSet | None = None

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

        `data` has one row or many for each `pm.Data` that is a row, by name. It may be a DataFrame.
        """
        problem = self._problem
        pairs = zip(problem.rows, as_table(problem.model, data), strict=True)
        rows = tuple(np.concatenate(pair) for pair in pairs)
        alone = checked_terms(problem.model, rows, self._alone)
        self._problem, self._alone, self._set = replace(problem, rows=rows), alone, None
        return self

    @property
    def evidence(self) -> Evidence:
        """The log evidence. A `ReliabilityWarning` is issued for each diagnostic that fails."""
        return announced(self._problem.evidence)

    @exclusive
    def confidence_set(self) -> ModelSet:
        """The set after the rows so far."""
        if self._set is None:
            model, labels = self._template, {}
            for name, shape in self._problem.model.prior.shapes.items():
                dims = zip(model.named_vars_to_dims.get(name) or shape, shape, strict=True)
                labels[name] = [list(model.coords.get(dim) or range(k)) for dim, k in dims]
            self._set = ModelSet(self._problem, self._convex, labels)
        return self._set

    def log_e_value(
        self, name: str | Mapping[str, ArrayLike], index: Any = None, value: float = 0.0
    ) -> float:
        """The log e-value against the hypothesis that an entry, as in `interval`, equals `value`.

        It exceeds log(1/δ) when the interval excludes `value`, and is certified where that is.
        Given a dict of all the variables' values in place of a `name`, it is always exact.
        """
        found = self.confidence_set()
        if isinstance(name, Mapping):
            return found.loss(name) - found.threshold - math.log(self.delta)
        return found.excess(name, index, value) - math.log(self.delta)

    def to_arviz(self, by_row: bool | None = None) -> Any:
        """The posterior, in the installed ArviZ's own type.

        `by_row` says whether to include the log likelihood and the posterior predictive. By
        default they are left out only where they would be very large.
        """
        return model_export.to_arviz(self._template, self._problem, by_row)
