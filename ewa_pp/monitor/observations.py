"""From the cells of a table to the rows of a GLM: outcomes, trials, exposure and blanks."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ewa_pp.analysis.overlap import overlap
from ewa_pp.analysis.totals import Totals, increments, require_series, series_of
from ewa_pp.core import Array, InputError
from ewa_pp.families.validation import MAX_LOG_EXPOSURE
from ewa_pp.monitor import weights
from ewa_pp.monitor.settings import Settings
from ewa_pp.tables import Place, Role, Table, label_of, listing, select, size
from ewa_pp.tables.cells import (
    BLOCK,
    OBVIOUS,
    UNITS,
    is_blank,
    is_labels,
    joined,
    require_columns,
    strictest,
)
from ewa_pp.tables.design import Design, require, require_finite
from ewa_pp.tables.expressions import expression
from ewa_pp.tables.formula import parse, plain_names, uses_all_columns

_WHOLE = 1e-9
_OPPOSITES = {"false": "true", "f": "t", "no": "yes", "n": "y", "failure": "success"}


def _labelled_outcome(settings: Settings, design: Design) -> str | None:
    return expression(design.outcome).column if settings.family.categorical else None


def _in_blocks(settings: Settings, header: Collection[str]) -> bool:
    return BLOCK in header and UNITS in (settings.trials, settings.exposure)


def design_of(settings: Settings, header: list[str]) -> Design:
    """The design before any row is read, where `.` stands for the rest of `header`."""
    outcome = expression(parse(settings.formula)[0])
    if header and uses_all_columns(settings.formula):  # a misspelt name would subtract nothing
        require_columns(plain_names(settings.formula), header)
    sources = {name for name, _ in outcome.uses}
    rest = [name for name in header if name not in {*settings.numbers, settings.unit, *sources}]
    (name, terms), family = parse(settings.formula, rest), settings.family
    if family.baselines and not any(terms) and (header or not uses_all_columns(settings.formula)):
        raise InputError(f"the {family.name} family needs a term to compare, such as the arm")
    terms = tuple(dict.fromkeys([(), *terms])) if family.baselines else terms
    prefixes = family.coefficient_names([""])[: family.predictors]
    design = Design(name, terms, prefixes=prefixes, baselines=family.baselines)
    design = design.declared({}).referenced(settings.reference)
    if outcome.learns or outcome.categorical:
        raise InputError(
            f"the outcome {outcome.text!r} cannot use C(), center() or scale(): nothing may be "
            "tuned on the outcomes"
        )
    known = {name for factor in design.factors for name, _ in factor.uses}
    if sources <= known | {*settings.named.values()}:
        raise InputError(f"the outcome {outcome.name!r} cannot also be used to predict itself")
    if settings.duration in known:
        raise InputError(f"the duration {settings.duration!r} is part of the outcome, and no term")
    if settings.success is not None and outcome.column is None:
        raise InputError("a success level needs an outcome that is a plain column")
    return design


def roles(settings: Settings, design: Design, header: Collection[str] = ()) -> dict[str, Role]:
    """The columns that are read, and what each must hold. A pooled `header` adds its blocks."""
    outcome = expression(design.outcome)
    role: Role = "number"
    if _labelled_outcome(settings, design):
        named = settings.family.labels or [settings.success or "1"]
        role = "code" if all(label.isdecimal() for label in named) else "label"
    uses = [(outcome.column, role)] if outcome.column else list(outcome.uses)
    uses += [use for factor in design.factors for use in factor.uses]
    uses += [(name, "number") for name in settings.numbers]
    uses += [(name, "label") for name in (*settings.series, settings.unit) if name is not None]
    if _in_blocks(settings, header) and BLOCK not in dict(uses):
        uses.append((BLOCK, "number"))
    return strictest(uses)


def success_level(settings: Settings, design: Design, table: Table, place: Place) -> str | None:
    """The label that counts as 1, for a Bernoulli outcome that is a plain column."""
    name = _labelled_outcome(settings, design)
    if name is None or name not in table or settings.family.labels:
        return settings.success
    spelt: dict[str, str] = {}
    for label in pd.unique(table[name]):
        spelt.setdefault(label.casefold(), label)
    spelt.pop("", None)
    if settings.success is not None:
        success = settings.success.casefold()
        allowed = {success, next((label for label in spelt if label != success), success)}
    else:
        success = next((label for label in spelt if OBVIOUS.get(label)), "1")
        success = (
            _OPPOSITES.get(next(iter(spelt), ""), success) if success not in spelt else success
        )
        allowed = {*OBVIOUS}
    strays = [label for folded, label in spelt.items() if folded not in allowed]
    if not strays:
        return spelt.get(success, settings.success or success) if spelt else settings.success
    values = f"the outcome {name!r} has the values {listing(spelt.values())}"
    if len(spelt) > 2:
        rarest = min(strays, key=lambda label: (table[name] == label).sum())
        raise InputError(
            f"{values}, but the {settings.family.name} family allows two; {rarest[:60]!r} is at "
            f"{place(int((table[name] == rarest).argmax()))}. Correct such cells, name them with "
            f"--missing, or write the outcome as a test, such as I({name} == {strays[0][:60]!r})"
        )
    if settings.success is not None:
        raise InputError(f"{values}, and the success level {settings.success!r} is not one of them")
    raise InputError(
        f"{values}: say which is the success, with --success {strays[-1]} on the command line or "
        f"success={strays[-1]!r} in Python"
    )


def _classes(labels: Sequence[str], name: str, cells: np.ndarray, place: Place) -> Array:
    """The position (n,) of each outcome among the `labels`."""
    y = pd.Index([label_of(label) for label in labels]).get_indexer(cells).astype(float)
    if (y < 0).any():
        row = int(y.argmin())
        raise InputError(
            f"the outcome {name!r} is {cells[row][:60]!r} at {place(row)}, but its classes are "
            f"{listing(labels)}. Name them all in advance, the reference or the lowest first, as "
            "in --classes a,b,c or classes=['a', 'b', 'c']"
        )
    return y


def outcomes_of(settings: Settings, design: Design, cells: Table, place: Place) -> Array:
    """The outcomes (n,) of rows in which they are not blank."""
    if (name := _labelled_outcome(settings, design)) is None:
        return expression(design.outcome).values(cells).astype(float)
    if settings.family.labels:
        return _classes(settings.family.labels, name, cells[name], place)
    codes, labels = pd.factorize(cells[name])
    means = OBVIOUS if settings.success is None else {settings.success.casefold(): 1.0}
    return np.array([means.get(label.casefold(), 0.0) for label in labels])[codes]


def covariates(design: Design) -> list[str]:
    """The columns that the terms read."""
    return [*dict.fromkeys(name for factor in design.factors for name, _ in factor.uses)]


def filled(settings: Settings, design: Design, table: Table) -> Table:
    """The table with the number that a blank outcome is said to mean. Zero is no success."""
    if not isinstance(settings.blank, float):
        return table
    found, known = dict(table), {*covariates(design), *settings.numbers}
    for name in dict(expression(design.outcome).uses).keys() & table.keys() - known:
        column, value = table[name], label_of(settings.blank)
        if is_labels(column) and settings.success not in (None, value):
            others = (
                k
                for k in pd.unique(column)
                if k.casefold() not in ("", settings.success.casefold())
            )
            value = next(others, value) if value == "0" else settings.success or value
        found[name] = np.where(
            is_blank(column), value if is_labels(column) else settings.blank, column
        )
    return found


def blanks(settings: Settings, design: Design, table: Table) -> dict[str, np.ndarray]:
    """For each column in which a blank drops its row, where they are (n,)."""
    needed = {*covariates(design), *settings.numbers, *dict(expression(design.outcome).uses)}
    table = filled(settings, design, table)
    return {name: is_blank(column) for name, column in table.items() if name in needed}


class Observations(NamedTuple):
    """The m rows of a table that are used: their `positions` (m,) in it, `cells`, and outcomes."""

    positions: np.ndarray
    cells: Table
    y: Array
    offset: Array | None
    columns: Table  # the family's own
    blocks: np.ndarray | None  # of pooled rows: the row at which each begins

    @property
    def trials(self) -> Array | None:
        return self.columns.get("trials")


def observe(
    settings: Settings, design: Design, table: Table, place: Place, stops: Sequence[int]
) -> Observations:
    """Check the outcomes. Rows with a blank, and rows with no exposure, are left out.

    A row with a weight comes so many times, within the batches that end at `stops`.
    """
    family, outcome, table = (
        settings.family,
        expression(design.outcome),
        filled(settings, design, table),
    )
    positions = np.flatnonzero(~np.any([*blanks(settings, design, table).values()], axis=0))
    if settings.weights is not None and table:
        positions = weights.spread(table, settings.weights, positions, stops, settings.seed, place)
    whole = settings.weights is None and len(positions) == size(table)
    cells = select(table, slice(None) if whole else positions)

    def where(row: int) -> str:
        return place(int(positions[row]))

    success_level(settings, design, table, place)
    y = outcomes_of(settings, design, cells, where)
    require_finite(outcome.name, y, where)
    if outcome.column is None and family.counted:  # such as a rate times its trials
        y = np.where(np.abs(y - y.round()) <= _WHOLE * np.abs(y), y.round(), y)
    if settings.cumulative:
        names = covariates(design) if settings.cumulative is True else settings.series
        require_series(names, cells, [*settings.sizes, *dict(outcome.uses)])
        series = series_of(cells, names, len(y))
        cells |= {name: increments(name, cells[name], series, where) for name in settings.sizes}
        y = increments(outcome.name, y, series, where, rising=not family.least_squares)
    columns = {option: cells[settings.named[option]] for option in family.columns}
    for option, column in family.columns.items():
        values = columns[option]
        require(column.allows(values), settings.named[option], values, column.wanted, where)
    trials = columns.get("trials")
    possible = family.allows(y, np.ones(size(cells)) if trials is None else trials)
    wanted = f"{family.outcomes} for the {family.name} family"
    if not possible.all() and trials is not None and (y != y.round()).any():
        rate = outcome.column and y.min() >= 0 and y.max() <= 1
        product = f"{outcome.name} * {settings.trials}" if rate else "..."
        if rate or not outcome.column:
            wanted += f". For a rate with enough digits to fix the count, write round({product})"
    require(possible, outcome.name, y, wanted, where)

    def observations(kept: Any, offset: Array | None) -> Observations:
        own = select(cells, kept)
        blocks = np.flatnonzero(own[BLOCK][1:] != own[BLOCK][:-1]) + 1 if pooled else None
        return Observations(positions[kept], own, y[kept], offset, select(columns, kept), blocks)

    pooled = _in_blocks(settings, table)
    if settings.exposure is None:
        return observations(slice(None), None)
    exposure = cells[settings.exposure]
    usable = (exposure == 0) | (exposure >= math.exp(1 - MAX_LOG_EXPOSURE))
    require(usable, settings.exposure, exposure, "zero or a positive number", where)
    exposed = exposure > 0
    require(exposed | (y == 0), outcome.name, y, f"0 where {settings.exposure!r} is zero", where)
    return observations(exposed, np.log(exposure[exposed]))


def extends(settings: Settings, old: Table, new: Table) -> bool:
    """Whether the rows that a `new` table adds to an `old` one can be observed on their own."""
    linked = settings.cumulative or settings.weights or settings.family.grows or BLOCK in new
    same = old.keys() == new.keys() and all(old[k].dtype == new[k].dtype for k in old)
    return same and not (linked or isinstance(settings.blank, float))


def observe_more(
    settings: Settings,
    design: Design,
    table: Table,
    place: Place,
    labels: Table,
    start: int,
    old: Observations,
) -> Observations:
    """`observe`, given the table's distinct `labels`, and what the rows before `start` gave."""
    try:
        success_level(settings, design, labels, str)
    except InputError:
        success_level(settings, design, table, place)  # which names the row
    new = observe(
        settings, design, select(table, slice(start, None)), lambda k: place(start + k), ()
    )
    positions, y = np.append(old.positions, start + new.positions), np.append(old.y, new.y)
    cells = dict(table) if len(y) == size(table) else joined(old.cells, new.cells)
    offset = None if old.offset is None or new.offset is None else np.append(old.offset, new.offset)
    return Observations(positions, cells, y, offset, joined(old.columns, new.columns), None)


def totals_of(settings: Settings, design: Design, seen: Observations) -> Totals | None:
    """The rows as totals, if they could hold one another's units."""
    single = settings.family.categorical or settings.weights
    if single or settings.cumulative is False or len(seen.y) < 3:
        return None
    size = seen.trials if settings.exposure is None else seen.cells[settings.exposure]
    keys = {name: seen.cells[name] for name in (*covariates(design), *settings.series)}
    return Totals(seen.y, size, keys, settings.family.counted)


def double_counting(
    settings: Settings, design: Design, seen: Observations, start: int, place: Place
) -> str:
    """Why the rows plainly hold some units twice, if they do. A batch begins at row `start`."""
    if (rows := totals_of(settings, design, seen)) is None:
        return ""
    first = int(np.searchsorted(seen.positions, start))
    return overlap(rows, first, lambda k: place(int(seen.positions[k])))
