"""From the cells of a table to randomised units: arms, probabilities, outcomes and subgroups."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ewa_pp.core import Array, InputError
from ewa_pp.data import COUNT, is_count
from ewa_pp.experiment.metric import CAP_ADVICE, Metric
from ewa_pp.experiment.settings import Settings
from ewa_pp.tables import cells
from ewa_pp.tables.cells import OBVIOUS, Place, Table, as_labels, is_blank, listing, select, size
from ewa_pp.tables.design import require

_BINARY = {"": np.nan} | dict.fromkeys(OBVIOUS, 1.0) | dict.fromkeys(OBVIOUS.values(), 0.0)


class Units(NamedTuple):
    """n rows of `counts` (n,) units, with their `arm` (n,) and its `chances` (n, arms).

    `y` (n, metrics) is their mean scaled outcome, NaN while it is pending, and `clipped` marks it.
    `member` (n, groups) says which groups they are in, and `traits` has their covariates' cells.
    """

    arm: np.ndarray
    counts: Array
    chances: Array
    y: Array
    clipped: np.ndarray
    member: np.ndarray
    traits: Table

    def take(self, rows: slice) -> "Units":
        """Some of the rows."""
        return Units._make([*(part[rows] for part in self[:-1]), select(self.traits, rows)])


def _zero_or_one(metric: Metric, labels: np.ndarray, place: Place) -> Array:
    codes, distinct = pd.factorize(labels)
    for code, label in enumerate(distinct):
        if label.casefold() not in _BINARY:
            name, where = metric.name, place(int((codes == code).argmax()))
            raise InputError(
                f"the metric {name!r} is {label[:60]!r} at {where}, but without bounds it must be "
                f"0/1, true/false or yes/no. For numbers, give Metric({name!r}, bounds=(0, CAP)) "
                f"or --metric {name}:bounds=0..CAP. {CAP_ADVICE}"
            )
    return np.array([_BINARY[label.casefold()] for label in distinct], dtype=float)[codes]


def read_outcomes(settings: Settings, table: Table, place: Place) -> Table:
    """The table, with the 0/1 outcomes that it holds as numbers."""
    coded = [m for m in settings.metrics if m.name in table and settings.roles[m.name] == "code"]
    return table | {m.name: _zero_or_one(m, table[m.name], place) for m in coded}


def read(settings: Settings, frame: pd.DataFrame, kinds: Table) -> Table:
    """The cells that are used. Only an outcome or a trait may be blank."""
    place = cells.places_in(frame)
    table = read_outcomes(settings, cells.read_cells(frame, settings.roles, kinds), place)
    needed = settings.arm, settings.unit, settings.period, settings.counts, *settings.split.columns
    for name in filter(None, needed):
        if (blank := is_blank(table[name])).any():
            raise InputError(
                f"column {name!r} is blank at {place(int(blank.argmax()))}. No row may be dropped "
                "from a randomised experiment: fill it in, or remove it if it was never assigned"
            )
    means = [metric.name for metric in settings.metrics if metric.holds == "mean"]
    return table | {name: table[name] * table[str(settings.trials)] for name in means}


def summed(settings: Settings, table: Table, place: Place) -> tuple[Table, np.ndarray, np.ndarray]:
    """A row for each unit, in order of arrival; each one's first row (u,); each row's unit (n,).

    Outcomes add up, and a 0/1 outcome is 1 if it ever is. All else is read from the first row.
    """
    if settings.unit is None:
        return table, np.arange(size(table)), np.arange(size(table))
    codes, arms = pd.factorize(table[settings.unit])[0], table[settings.arm]
    first = np.unique(codes, return_index=True)[1]
    if (moved := arms != arms[first][codes]).any():
        row = int(moved.argmax())
        earlier = int(first[codes[row]])
        raise InputError(
            f"the unit {names_in(table, settings.unit)[row]!r} is in arm {arms[earlier]!r} at "
            f"{place(earlier)} and in {arms[row]!r} at {place(row)}. A unit must keep the arm that "
            "it was first given: write that arm in all its rows"
        )
    found = select(table, first)
    for metric in settings.metrics:
        total = np.bincount(codes, table[metric.name], len(first)).astype(float)
        found[metric.name] = np.minimum(total, 1.0) if metric.binary else total
    return found, first, codes


def _arms(settings: Settings, table: Table, place: Place) -> np.ndarray:
    labels = table[settings.arm]
    arm = pd.Index(settings.split.arms, dtype=object).get_indexer(pd.Index(labels, dtype=object))
    if (arm < 0).any():
        row = int(arm.argmin())
        raise InputError(
            f"column {settings.arm!r} has {labels[row][:60]!r} at {place(row)}, but the split has "
            f"the arms {listing(settings.split.arms)}. List every arm that units were assigned to"
        )
    return arm


def _scaled(metric: Metric, table: Table, count: Array, place: Place) -> Array:
    total = table[metric.name]
    y = metric.scaled(total if metric.trials is None else total / np.maximum(count, 1))
    if metric.trials is not None:
        good = np.where(count > 0, (y > -1e-12) & (y < 1 + 1e-12), total == 0)
        wanted = f"a total of outcomes within its bounds, one for each of {metric.trials!r}"
        if metric.holds == "mean":
            total, wanted = total / np.maximum(count, 1), "a mean within its bounds: 5% is 0.05"
        elif metric.binary:
            good &= np.abs(total - total.round()) <= 1e-9 * total
            wanted = f"a whole number from 0 to {metric.trials!r}"
            if not (total > 1).any():
                wanted += f". For a rate, give holds='mean', or --metric {metric.name}:holds=mean"
            else:
                wanted += ". A total of other numbers needs bounds, and a mean needs holds=mean too"
        require(good | np.isnan(total), metric.name, total, wanted, place)
        return np.clip(y, 0.0, 1.0)
    return y


def units_of(settings: Settings, table: Table, place: Place) -> Units:
    """Check a table that has a row for each unit, or for each total."""
    arm, chances = _arms(settings, table, place), settings.split.chances(table, place)
    count = np.ones(len(arm)) if settings.counts is None else table[settings.counts]
    require(is_count(count), str(settings.counts), count, COUNT, place)
    own = chances[np.arange(len(arm)), arm]
    require((own > 0) | (count == 0), "the assigned arm's probability", own, "above 0", place)
    y = np.column_stack([_scaled(metric, table, count, place) for metric in settings.metrics])
    member = np.ones((len(arm), 1 + len(settings.tests)), dtype=bool)
    for group, test in enumerate(settings.tests, start=1):
        value = test.values(table)
        wanted = "true or false, as a test such as age >= 65 is"
        require(np.isin(value, (0, 1)) | np.isnan(value), test.text, value, wanted, place)
        blank = np.any([is_blank(table[name]) for name, _ in test.uses], axis=0)
        member[:, group] = (value == 1) & ~blank
    traits = {name: table[name] for name in settings.traits}
    return Units(arm, count, chances, np.clip(y, 0, 1), (y < 0) | (y > 1), member, traits)


def names_in(table: Table, column: str | None) -> np.ndarray:
    """The units or periods (n,) of a table, as labels."""
    found = table[str(column)]
    return found if cells.is_labels(found) else as_labels(found)
