"""What an experiment fixes before it sees an outcome, and the comparisons that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ewa_pp.analysis import settings
from ewa_pp.analysis.settings import as_several
from ewa_pp.analysis.totals import Cumulative, as_cumulative
from ewa_pp.core import ErrorBudget, InputError, check_integer, only_if
from ewa_pp.experiment.groups import MAX_LEVELS, Group, groups_of, is_column
from ewa_pp.experiment.metric import Metric
from ewa_pp.experiment.split import Split
from ewa_pp.experiment.tuples import largest_block, parts_of
from ewa_pp.options import ExperimentOptions
from ewa_pp.tables.cells import Role, listing, strictest
from ewa_pp.tables.expressions import Expression, expression
from ewa_pp.tables.formula import Term, parse, uses_all_columns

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


def _size(name: str, given: Any) -> int | None:
    return None if given is None else check_integer(name, given, 1)


@dataclass(frozen=True, eq=False)
class _Seen(ExperimentOptions):
    seen: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)


class Layout(_Seen, settings.Settings):
    """The arguments of `Experiment`, and the subgroups' levels that have been `seen`, by name."""

    noun = "experiment"
    split: Split  # type: ignore[assignment]
    strata: tuple[str, ...]
    metrics: tuple[Metric, ...]
    control: str
    pairs: tuple[tuple[str, str], ...]
    subgroups: dict[str, str]
    cumulative: Cumulative

    def _normalise(self) -> None:
        split = self.split if isinstance(self.split, Split) else Split.of(self.split)
        if self.block is not None:
            if split.columns:
                raise InputError(
                    "permuted blocks need a fixed split, and no column of probabilities"
                )
            parts = parts_of(split.typical)
            split = Split(split.arms, tuple(part / sum(parts) for part in parts))
        if self.cluster is not None and self.unit not in (None, self.cluster):
            raise InputError("give unit or cluster: each names what was randomised")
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
            horizon=_size("the horizon", self.horizon),
            last_look=_size("the last look", self.last_look),
            unit=self.cluster or self.unit,
            strata=tuple(as_several(self.strata)),
            primary_subgroups=bool(self.primary_subgroups),
            seen=tuple(map(tuple, self.seen)),
            pairs=tuple(
                tuple(split.arms[split.position(a, "the arm")] for a in p) for p in self.pairs
            ),
            subgroups=dict(named),
            cumulative=as_cumulative(self.cumulative),
        )

    def _check_blocks(self) -> None:
        if self.block is None:
            if self.strata or self.block_size is not None:
                raise InputError(
                    "strata and block_size describe permuted blocks, so give the block column too. "
                    "If each unit was drawn on its own, the strata can be covariates"
                )
        elif self.counts or self.period:
            raise InputError("blocks need a row for each unit: give no trials, weights or period")
        elif not isinstance(self.block_size, str | None):
            least, most = sum(self.parts), largest_block(self.parts)
            vars(self).update(block_size=(size := check_integer("block_size", self.block_size, 1)))
            if size % least or size > most:
                raise InputError(f"block_size must be a multiple of {least}, and at most {most}")

    def __post_init__(self) -> None:
        self._normalise()
        self._check_blocks()
        names = [metric.name for metric in self.metrics]
        if not isinstance(self.arm, str) or not all(
            isinstance(name, str | None) for name in (*self.labels, self.weights)
        ):
            raise InputError(
                "the arm, unit, period, weights, block and strata are names of columns"
            )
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
        if all(metric.exploratory for metric in self.metrics):
            raise InputError("at least one metric must be primary, and not exploratory")
        vague = [m.name for m in self.metrics if m.scored.spread is None and not m.per]
        if self.horizon and vague:
            raise InputError(
                f"a horizon needs a guess at the baseline or the sd of {listing(vague)}, as in "
                f"Metric({vague[0]!r}, baseline=0.1) or --metric {vague[0]}:baseline=0.1"
            )
        if len({frozenset(pair) for pair in self._pairs if pair[0] != pair[1]}) < len(self._pairs):
            raise InputError("a pair names two different arms that are not compared already")
        if (count := len(self.metrics) * len(self.comparisons)) > MAX_COMPARISONS:
            raise InputError(f"that is {count:,} comparisons; the limit is {MAX_COMPARISONS}")
        if self.primary_subgroups and any(test.categorical for test in self.tests.values()):
            raise InputError("a primary subgroup is one test, such as \"country == 'DE'\"")
        flags = {m.name for m in self.metrics if m.binary and self.unit and not self.cluster}
        if both := [m.per for m in self.metrics if m.per in flags]:
            raise InputError(f"{both[0]!r} is a denominator, so it adds up by unit: give it bounds")
        late = [self.arm, *self.measured, *filter(None, [self.counts])]
        early = {*self.traits, *self.split.columns, *self.labels, self.block_size}
        if clash := [name for name in late if name in early or late.count(name) > 1]:
            raise InputError(
                f"the column {clash[0]!r} is the arm, an outcome or the trials, and can be nothing "
                "else. Covariates and subgroups must be settled before a unit is assigned"
            )

    @property
    def labels(self) -> list[str]:
        """The columns that name units, periods and blocks."""
        return [*filter(None, [self.unit, self.period, self.block, *self.strata])]

    @cached_property
    def parts(self) -> tuple[int, ...]:
        """The arms' units in the smallest block."""
        return parts_of(self.split.typical)

    @cached_property
    def outcomes(self) -> list[Metric]:
        """What is bet on: one for each metric, and then each ratio's denominator."""
        return [*(m.scored for m in self.metrics), *(m.denominator for m in self.metrics if m.per)]

    @cached_property
    def measured(self) -> dict[str, Metric]:
        """The columns of outcomes, each with a metric that reads it."""
        own = {metric.name: metric for metric in self.metrics}
        return own | {m.per: m.denominator for m in self.metrics if m.per and m.per not in own}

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
    def tests(self) -> dict[str, Expression]:
        """One for each of `subgroups`."""
        return {name: expression(text) for name, text in self.subgroups.items()}

    @cached_property
    def by_level(self) -> dict[str, str]:
        """The subgroups that stand for each level of a column, with that column."""
        columns = {name: str(test.column) for name, test in self.tests.items() if is_column(test)}
        return {} if self.primary_subgroups else columns

    @cached_property
    def groups(self) -> list[Group]:
        """The subgroups so far. Levels come last, in the order in which they were seen."""
        return groups_of(self.tests, self.by_level, self.seen)

    @property
    def most_groups(self) -> int:
        """How many there can come to be, with that of all units."""
        return 1 + len(self.tests) + (MAX_LEVELS - 1) * len(self.by_level)

    @cached_property
    def traits(self) -> dict[str, Role]:
        """The columns that covariates and subgroups read."""
        uses = [use for term in self.terms for text in term for use in expression(text).uses]
        for name, test in self.tests.items():
            if test.learns or (test.categorical and not is_column(test)):
                raise InputError(f"the subgroup {test.text!r} cannot use C(), center() or scale()")
            uses += (
                [(test.column, "number")]
                if test.column and name not in self.by_level
                else test.uses
            )
        return strictest(uses)

    @cached_property
    def relied_on(self) -> set[str]:
        """Those on which primary comparisons rest."""
        own = {name for term in self.terms for text in term for name, _ in expression(text).uses}
        return {*self.traits} if self.primary_subgroups else own

    @cached_property
    def roles(self) -> dict[str, Role]:
        """The columns that are read, and what each must hold."""
        uses: list[tuple[Any, Any]] = [(n, "label") for n in (self.arm, *self.labels)]
        for name, metric in self.measured.items():
            uses.append((name, "code" if metric.binary and not metric.trials else "number"))
        uses += [(name, "number") for name in (self.counts, *self.split.columns)]
        uses += [(self.block_size, "number")] if isinstance(self.block_size, str) else []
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
            for group, name in enumerate(["", *(each.name for each in self.groups)])
            for arm, other in self._pairs
        ]

    @property
    def among(self) -> int:
        """The number of primary comparisons, which share δ."""
        return sum(map(self.primary, range(len(self.metrics))))

    def primary(self, metric: int) -> int:
        """How many of a metric's comparisons are primary. They come first."""
        groups = 1 + len(self.subgroups) * self.primary_subgroups
        return 0 if self.metrics[metric].exploratory else len(self._pairs) * groups

    @property
    def room(self) -> int:
        """How many more subgroups the limit on comparisons allows."""
        return MAX_COMPARISONS // (len(self.metrics) * len(self._pairs)) - 1 - len(self.groups)

    @property
    def most_comparisons(self) -> int:
        return len(self.metrics) * len(self._pairs) * self.most_groups
