"""A formula's columns, with levels and transforms frozen once."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ewa_pp.core import Array, InputError, only_if, tiles
from ewa_pp.data import MAX_MAGNITUDE
from ewa_pp.tables import dates
from ewa_pp.tables.cells import Place, Table, as_labels, is_labels, likeness, listing, size
from ewa_pp.tables.expressions import Constants, Expression, expression
from ewa_pp.tables.formula import MAX_COEFFICIENTS, Term, coding, too_many

MAX_LEVELS = 100
INTERCEPT = "Intercept"


class Column(NamedTuple):
    """A column of X: the product of its parts, each a factor's value or one level's indicator."""

    name: str
    parts: tuple[tuple[str, str | None], ...]


def _order(labels: set[str]) -> list[str]:
    if all(re.fullmatch(r"-?\d+(\.\d+)?", label) for label in labels):
        return sorted(labels, key=lambda label: (float(label), label))
    return sorted(labels)


def _declaration(factor: Expression, levels: Sequence[str]) -> str:
    return f"C({factor.column or '...'}, levels=[{listing(levels)}])"


def _seen_levels(factor: Expression, labels: np.ndarray, place: Place) -> list[str]:
    levels, spellings = _order(set(labels) - {""}), dict[str, str]()
    for level in levels if len(levels) <= MAX_LEVELS else ():
        other = spellings.setdefault(likeness(level), level)
        if other != level:
            row = max(int((labels == label).argmax()) for label in (level, other))
            raise InputError(
                f"{factor.name!r} has both {other!r} and {level!r} (see {place(row)}). Give them "
                f"one spelling, or if they do differ write {_declaration(factor, levels)}"
            )
    return levels


@dataclass(frozen=True, eq=False)
class Design:
    """How a table becomes X.

    Attributes
    ----------
    outcome, terms
        As `formula.parse` gives them.
    constants : mapping
        For each factor with center() or scale().
    levels : mapping
        For each categorical factor. The first is the reference.
    learnt : mapping
        For each factor whose constants or levels came from the data, from how many rows.
    columns : tuple of Column
        Empty until the design is frozen, which needs a row, and two levels of each factor.
    prefixes : tuple of str
        If there are several classes, the start of the names of each one's coefficients.
    baselines : tuple of str
        The family's own coefficients, which come last, and take the intercept's place.
    """

    outcome: str
    terms: tuple[Term, ...]
    constants: Mapping[str, Constants] = field(default_factory=dict)
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    learnt: Mapping[str, int] = field(default_factory=dict)
    columns: tuple[Column, ...] = ()
    prefixes: tuple[str, ...] = ("",)
    baselines: tuple[str, ...] = ()

    @cached_property
    def factors(self) -> list[Expression]:
        return [expression(text) for text in dict.fromkeys(itertools.chain(*self.terms))]

    @cached_property
    def shown(self) -> tuple[Column, ...]:
        """The columns; until they are frozen, as far as they can be told."""
        return self.columns or self._expanded()

    @cached_property
    def coefficients(self) -> tuple[Column, ...]:
        """The column of each coefficient, under that coefficient's name."""
        pairs = itertools.product(self.prefixes, self.shown)
        own = (Column(prefix + name, parts) for prefix, (name, parts) in pairs)
        return (*own, *(Column(name, ()) for name in self.baselines))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.coefficients)

    @cached_property
    def intercepts(self) -> tuple[str, ...]:
        return tuple(name for name, parts in self.coefficients if not parts)

    def _expanded(self) -> tuple[Column, ...]:
        def choices(text: str, reduced: bool) -> list[tuple[str, tuple[str, str | None]]]:
            name, mark = expression(text).name, "T." if reduced else ""
            if text not in self.levels:
                return [(name, (text, None))]
            return [(f"{name}[{mark}{v}]", (text, v)) for v in self.levels[text][reduced:]]

        blocks = [[choices(*part) for part in block] for block in coding(self.terms, self.levels)]
        count = sum(math.prod(map(len, block)) for block in blocks) * len(self.prefixes)
        if count > MAX_COEFFICIENTS:
            raise too_many(f"{count:,}")
        columns = tuple(
            Column(
                ":".join(name for name, _ in chosen[::-1]) or INTERCEPT,
                tuple(part for _, part in chosen[::-1]),
            )
            for block in blocks
            for chosen in itertools.product(*block[::-1])  # the first factor varies fastest
        )
        columns = tuple(column for column in columns if column.parts or not self.baselines)
        for name, copies in Counter(column.name for column in columns).items():
            if copies > 1:
                raise InputError(f"the formula gives {copies} coefficients the name {name!r}")
        return columns

    def _with_levels(self, factor: Expression, levels: Sequence[str]) -> "Design":
        if len(levels) > MAX_LEVELS:
            raise InputError(
                f"{factor.name!r} has {len(levels):,} levels ({listing(levels, 3)}); the limit is "
                f"{MAX_LEVELS}. If it is an identifier or a date, leave it out of the formula"
            )
        if factor.reference not in (None, *levels):
            raise InputError(
                f"the reference {factor.reference!r} is not a level of {factor.name!r}, which has "
                + listing(levels)
            )
        ordered = sorted(levels, key=lambda level: level != factor.reference)
        return replace(self, levels={**self.levels, factor.text: tuple(ordered)})

    def declared(self, categories: Mapping[str, Sequence[str]]) -> "Design":
        """With the levels named in C(), or else by the `categories` of a column's dtype."""
        design = self
        for factor in self.factors if not self.columns else ():
            levels = factor.levels or categories.get(factor.column or "", ())
            if factor.text not in self.levels and len(levels) > 1:
                design = design._with_levels(factor, levels)
        return design

    def referenced(self, references: Sequence[tuple[str, str]]) -> "Design":
        """With each level first in its column's factors, or with no column, in any that has it."""
        levels = dict(self.levels)
        for column, level in references:
            named = [text for text in levels if column in ("", expression(text).column)]
            having = [text for text in named if level in levels[text]]
            if self.columns and not having:
                present = listing(dict.fromkeys(label for text in named for label in levels[text]))
                raise InputError(
                    f"the reference {level!r} is not a level of {column or 'any factor'}: "
                    + (f"there are {present}" if named else "for numbered arms, write C(column)")
                )
            for text in having:
                levels[text] = tuple(sorted(levels[text], key=level.__ne__))
        design = replace(self, levels=levels, columns=())
        return replace(design, columns=design.shown) if self.columns else design

    def _values(self, factor: Expression, table: Table, place: Place) -> np.ndarray:
        values = factor.values(table, self.constants.get(factor.text))
        if is_labels(values):
            return values
        require_finite(factor.name, values, place)
        return as_labels(values) if factor.categorical or factor.text in self.levels else values

    def fitted(self, first: Table, at_hand: Table, place: Place) -> "Design":
        """With constants from the `first` batch, and levels from all the rows `at_hand`.

        Both tables are without blanks, and `first` is not empty. What is frozen stays as it is.
        """
        if self.columns:
            return self
        design = self
        for factor in self.factors:
            if factor.learns and factor.text not in design.constants:
                constants = {**design.constants, factor.text: factor.learn(first)}
                learnt = {**design.learnt, factor.text: size(first)}
                design = replace(design, constants=constants, learnt=learnt)
        waiting = design
        for factor in self.factors:
            values = design._values(factor, at_hand, place)
            if is_labels(values) and factor.text not in design.levels:
                levels = _seen_levels(factor, values, place)
                if len(levels) < 2:
                    return waiting
                design = design._with_levels(factor, levels)
                design = replace(design, learnt={**design.learnt, factor.text: size(at_hand)})
        return replace(design, columns=design.shown)

    def unlearnt(self) -> "Design":
        """As it was before it learnt anything from rows. Declared levels stay."""
        levels = {text: own for text, own in self.levels.items() if text not in self.learnt}
        return replace(self, constants={}, levels=levels, learnt={}, columns=())

    def single_levels(self, table: Table) -> list[tuple[Expression, str]]:
        """The factors that keep the design from freezing, each with its only label so far."""
        found = []
        for factor in self.factors if size(table) and not self.columns else ():
            values = self._values(factor, table, str)
            if is_labels(values) and factor.text not in self.levels and len(set(values)) == 1:
                found.append((factor, values[0]))
        return found

    def matrix(self, table: Table, place: Place) -> Array:
        """X (n, d) for rows without blanks. It has no columns until the design is frozen."""
        X = np.empty((size(table), len(self.columns)))
        if not len(X):
            return X
        values = {factor.text: self._values(factor, table, place) for factor in self.factors}
        for text, levels in self.levels.items():
            position = {level: k for k, level in enumerate(levels)}
            at, distinct = pd.factorize(values[text])
            codes = np.array([position.get(label, -1) for label in distinct], np.int16)[at]
            if codes.min() < 0:
                row, factor = int(codes.argmin()), expression(text)
                label = values[text][row]
                declared = _declaration(factor, [*levels, label])
                if dates.is_iso(label):
                    declared = f"C({factor.column}, levels=dates('{min(levels)[:10]}', DAYS))"
                elif all(map(str.isdecimal, (*levels, label))):
                    declared += f", or levels=range({min(levels, key=int)}, STOP) for days to come"
                raise InputError(
                    f"{factor.name!r} has the new level {label!r} at {place(row)}, but its levels "
                    f"are fixed as {listing(levels)}. Correct the cell, or start a monitor that "
                    f"declares every level: {declared}"
                )
            values[text] = codes
        for some in tiles(len(X), 2**14):
            block = np.ones(X[some].shape[::-1])
            for own, column in zip(block, self.columns, strict=True):
                for text, level in column.parts:
                    cells = values[text][some]
                    own *= cells if level is None else cells == self.levels[text].index(level)
            X[some] = block.T
        for j, column in enumerate(self.columns):
            if len(column.parts) > 1:
                require_finite(column.name, X[:, j], place)
        return X

    def positions(self, focus: Sequence[str]) -> tuple[int, ...]:
        """The coefficients that `focus` names: by their own name, their factor or their column."""

        def aliases(column: Column) -> set[str]:
            if len(column.parts) != 1:
                return set()
            factor = expression(column.parts[0][0])
            sources = {name for name, _ in factor.uses}
            found = {factor.name, factor.text, *(sources if len(sources) == 1 else ())}
            return found | {f"{name}[T.{column.parts[0][1]}]" for name in found}

        found: list[int] = []
        for name in focus:
            wanted = {name} if self.columns else {name, re.sub(r"\[T\..*?\]", "", name)}
            columns = self.shown * len(self.prefixes)
            matches = [j for j, c in enumerate(columns) if wanted & {c.name, self.names[j]}]
            matches = matches or [j for j, c in enumerate(columns) if wanted & aliases(c)]
            matches += [self.names.index(name)] if name in self.baselines else []
            if not matches:
                have = "coefficients" if self.columns else "terms"
                hint = ". One level of a factor is written as in 'arm[T.b]'"
                raise InputError(
                    f"the focus {name!r} is not in the model, whose {have} are "
                    + listing(self.names, 25)
                    + only_if(not self.columns, hint)
                )
            found += matches
        return tuple(dict.fromkeys(found))


def require(good: np.ndarray, name: str, values: Array, wanted: str, place: Place) -> None:
    """Refuse the first of `values` (n,) that is not `good`, naming its row and column."""
    if not good.all():
        row = int(good.argmin())
        value = "undefined" if np.isnan(values[row]) else f"{values[row]:.12g}"
        raise InputError(f"{name!r} is {value} at {place(row)}, but must be {wanted}")


def require_finite(name: str, values: Array, place: Place) -> None:
    """Refuse values (n,) that are undefined, infinite or too large to work with."""
    wanted = f"a finite number, of size at most {MAX_MAGNITUDE:g}"
    require(np.abs(values) <= MAX_MAGNITUDE, name, values, wanted, place)
