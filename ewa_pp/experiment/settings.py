"""What an experiment fixes before it sees an outcome, and the comparisons that follow from it."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ewa_pp.analysis import settings
from ewa_pp.analysis.settings import as_several
from ewa_pp.analysis.totals import Cumulative, as_cumulative
from ewa_pp.core import Array, ErrorBudget, InputError, check_integer, only_if
from ewa_pp.experiment.bets import Stakes, stakes_for
from ewa_pp.experiment.metric import Metric
from ewa_pp.experiment.split import Split
from ewa_pp.options import ExperimentOptions
from ewa_pp.tables.cells import Role, listing, strictest
from ewa_pp.tables.expressions import Expression, expression
from ewa_pp.tables.formula import Term, parse, spelling, uses_all_columns

MAX_COMPARISONS = 500


class Comparison(NamedTuple):
    """`arm` against `control`, by position, among the units of `group`; group 0 is everyone."""

    label: str
    arm: int
    control: int
    group: int


def _metric(given: Any) -> Metric:
    if isinstance(given, Metric):
        return given
    return Metric(**given) if isinstance(given, Mapping) else Metric(given)


def _terms(covariates: Any) -> tuple[Term, ...]:
    if not isinstance(covariates, str) or "~" in covariates or not covariates.strip():
        raise InputError(f"covariates are text such as 'age + sex', not {covariates!r}")
    terms = parse(formula := f"outcome ~ {covariates}")[1]
    if uses_all_columns(formula):
        raise InputError("name each covariate: '.' could take in a column that the arm affects")
    return tuple(filter(None, terms))


class Settings(ExperimentOptions, settings.Settings):
    """The arguments of `Experiment`."""

    noun = "experiment"
    split: Split  # type: ignore[assignment]
    metrics: tuple[Metric, ...]
    control: str
    pairs: tuple[tuple[str, str], ...]
    subgroups: dict[str, str]
    cumulative: Cumulative

    def _normalise(self) -> None:
        split = self.split if isinstance(self.split, Split) else Split.of(self.split)
        control = 0 if self.control is None else split.position(self.control, "the control")
        if any(len(as_several(pair)) != 2 for pair in as_several(self.pairs)):
            raise InputError("pairs is a list such as [('C', 'B')], for C against B")
        groups: Any = self.subgroups
        mapped = groups if isinstance(groups, Mapping) else None
        named = [(g, g) for g in as_several(groups)] if mapped is None else mapped.items()
        if not all(isinstance(text, str) and text for pair in named for text in pair):
            raise InputError("a subgroup is a test written as text, such as \"country == 'DE'\"")
        vars(self).update(
            split=split,
            metrics=tuple(map(_metric, as_several(self.metrics))),
            control=split.arms[control],
            delta=ErrorBudget(self.delta).delta,
            horizon=None if self.horizon is None else check_integer("the horizon", self.horizon, 1),
            pairs=tuple(
                tuple(split.arms[split.position(a, "the arm")] for a in p) for p in self.pairs
            ),
            subgroups=dict(named),
            cumulative=as_cumulative(self.cumulative),
        )

    def __post_init__(self) -> None:
        self._normalise()
        names = [metric.name for metric in self.metrics]
        if not isinstance(self.arm, str) or not all(
            isinstance(name, str | None) for name in (self.unit, self.period, self.weights)
        ):
            raise InputError("the arm, unit, period and weights are given as the names of columns")
        if not 0 < len(names) == len(set(names)):
            raise InputError(f"give one or more metrics, all different, not [{listing(names)}]")
        if len({metric.trials for metric in self.metrics}) > 1:
            raise InputError(
                "all metrics must have the same trials: the column of units that were randomised"
            )
        if (self.unit, self.trials, self.weights).count(None) < 2:
            raise InputError("a row is one unit or many: give unit or trials or weights")
        if self.cumulative and self.trials is None:
            raise InputError("running totals need a column of trials")
        if self.horizon and (vague := [m.name for m in self.metrics if m.spread is None]):
            raise InputError(
                f"a horizon needs a guess at the baseline or the sd of {listing(vague)}, as in "
                f"Metric({vague[0]!r}, baseline=0.1) or --metric {vague[0]}:baseline=0.1"
            )
        if len({frozenset(pair) for pair in self._pairs if pair[0] != pair[1]}) < len(self._pairs):
            raise InputError("a pair names two different arms that are not compared already")
        if self.among > MAX_COMPARISONS:
            raise InputError(f"that is {self.among:,} comparisons; the limit is {MAX_COMPARISONS}")
        late = [self.arm, *names, *filter(None, [self.counts])]
        early = {*self.traits, *self.split.columns, self.unit, self.period}
        if clash := [name for name in late if name in early or late.count(name) > 1]:
            raise InputError(
                f"the column {clash[0]!r} is the arm, an outcome or the trials, and can be nothing "
                "else. Covariates and subgroups must be settled before a unit is assigned"
            )

    @property
    def trials(self) -> str | None:
        return self.metrics[0].trials

    @property
    def counts(self) -> str | None:
        """The column of each row's units, if rows stand for many."""
        return self.trials or self.weights

    @property
    def series(self) -> list[str]:
        """The columns that tell one series of running totals from another."""
        named = self.cumulative if isinstance(self.cumulative, tuple) else self.traits
        return [*dict.fromkeys([self.arm, *filter(None, named)])]

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The covariates' terms."""
        return () if self.covariates is None else _terms(self.covariates)

    @cached_property
    def tests(self) -> list[Expression]:
        """One for each subgroup."""
        return [expression(text) for text in self.subgroups.values()]

    @cached_property
    def traits(self) -> dict[str, Role]:
        """The columns that covariates and subgroups read."""
        uses = [use for term in self.terms for text in term for use in expression(text).uses]
        for test in self.tests:
            if test.learns or test.categorical:
                raise InputError(f"the subgroup {test.text!r} cannot use C(), center() or scale()")
            uses += [(test.column, "number")] if test.column else test.uses
        return strictest(uses)

    @cached_property
    def roles(self) -> dict[str, Role]:
        """The columns that are read, and what each must hold."""
        uses: list[tuple[Any, Any]] = [(n, "label") for n in (self.arm, self.unit, self.period)]
        uses += [(m.name, "code" if m.binary and not m.trials else "number") for m in self.metrics]
        uses += [(name, "number") for name in (self.counts, *self.split.columns)]
        uses += [(name, "label") for name in self.series]
        return strictest(use for use in (*uses, *self.traits.items()) if use[0] is not None)

    @property
    def _pairs(self) -> list[tuple[str, str]]:
        return [*((a, self.control) for a in self.split.arms if a != self.control), *self.pairs]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Those that are made for each metric."""
        position = self.split.arms.index
        return [
            Comparison(
                arm + only_if(other != self.control, f" vs {other}") + only_if(group, f" [{name}]"),
                position(arm),
                position(other),
                group,
            )
            for group, name in enumerate(["", *self.subgroups])
            for arm, other in self._pairs
        ]

    @property
    def among(self) -> int:
        """The number of comparisons that share δ."""
        return len(self.metrics) * len(self._pairs) * (1 + len(self.subgroups))

    @cached_property
    def levels(self) -> Array:
        """log(1/α) for a difference and for a control's mean, (2,)."""
        return np.array(ErrorBudget(self.delta).comparison_levels(self.among))

    @cached_property
    def stakes(self) -> list[Stakes]:
        """For each metric, (comparisons, 2, k): for the difference, and for the control's mean.

        A subgroup's size is not known in advance, so its stakes are not tuned.
        """

        def of(metric: Metric, each: Comparison, part: int) -> Stakes:
            chances, spread = self.split.typical[[each.arm, each.control][part:]], None
            if self.horizon and metric.spread and not each.group:
                spread = metric.spread * math.sqrt(self.horizon * (1 / chances).sum())
            return stakes_for(chances, spread, self.levels[part])

        found = [[[of(m, c, 0), of(m, c, 1)] for c in self.comparisons] for m in self.metrics]
        return [Stakes(*np.moveaxis(np.array(table), 2, 0)) for table in found]

    def encoded(self) -> dict[str, Any]:
        split = dict(zip(self.split.arms, self.split.shares, strict=True))
        metrics = [asdict(m) | {"bounds": m.bounds and [*m.bounds]} for m in self.metrics]
        return self.values | {"split": split, "metrics": metrics, "pairs": [*map(list, self.pairs)]}

    def compared(self) -> dict[str, Any]:
        found = self.encoded()
        found["cumulative"] = self.series if self.cumulative else None
        for key in ("split", "subgroups"):
            found[key] = [*found[key].items()]
        for metric in found.pop("metrics"):
            found.setdefault("metrics", []).append(name := metric.pop("name"))
            found |= {f"{key} of {name}": value for key, value in metric.items()}
        return found | {"covariates": self.covariates and " ".join(spelling(self.covariates))}

    def overridden(self, given: dict[str, Any]) -> Self:
        if (metrics := given.get("metrics")) is not None:
            saved = self.encoded()["metrics"]
            given = given | {"metrics": [settings.completed(m, saved) for m in as_several(metrics)]}
        return super().overridden(given)
