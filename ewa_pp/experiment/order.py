"""Signs that new rows are not new, or are not in the order of their assignment."""

import math

import numpy as np
import pandas as pd

from ewa_pp.analysis.memory import run_hashes, table_digest
from ewa_pp.core import InputError
from ewa_pp.experiment import units
from ewa_pp.experiment.record import Record
from ewa_pp.experiment.settings import Settings
from ewa_pp.experiment.units import names_in
from ewa_pp.tables import cells
from ewa_pp.tables.cells import Place, Table, select, size

_IMPLAUSIBLE = 20.0  # nats, beyond which a pattern is no coincidence
_ODD = 6.0  # beyond which a repeat is mentioned
_MANY_PERIODS = 20
_RUN = 256  # rows that are compared at a time


def require_order(record: Record, new: Table, place: Place, allow_repeat: bool) -> None:
    """A period's rows stand together. The last period may go on, but not repeat a total."""
    settings, column = record.settings, record.settings.period
    if column is None or not size(new):
        return
    names = names_in(new, column)
    last = names_in(record.table, column)[-1] if size(record.table) else None
    starts, seen = np.flatnonzero(names != np.append(np.array(last), names[:-1])), set()
    for row, name in zip(starts.tolist(), names[starts], strict=True):
        if name in seen or name in record.periods:
            raise InputError(
                f"the period {name!r} comes again at {place(row)}, after others. Sort the "
                f"rows by {column!r}, oldest first, and give each period once"
            )
        seen.add(name)
    if settings.counts is not None and not allow_repeat:
        table, key = cells.joined(record.table, new), [column, settings.arm, *settings.traits]
        key += [metric.name for metric in settings.metrics if settings.weights]
        again = pd.DataFrame({name: table[name] for name in (*key, *settings.split.columns)})
        if (twice := again.duplicated().to_numpy()[size(record.table) :]).any():
            row = int(twice.argmax())
            raise InputError(
                f"the period {names[row]!r} has a second total for one arm, at {place(row)}. Give "
                "each once, when it is final. If a period has a row for each segment, such as a "
                "country, name that column among the covariates"
            )


def _surprise(record: Record, batch: Table, place: Place) -> float:
    """About how many nats a batch would cost to come again by chance."""
    settings = record.settings
    rows = units.units_of(settings, batch, place)
    if settings.counts is None:
        return float(-np.log(rows.chances[np.arange(len(rows.arm)), rows.arm]).sum())
    if settings.period is not None:
        return np.inf
    variances = rows.counts[:, None] * np.nan_to_num(rows.y * (1 - rows.y))
    if np.ptp(rows.counts):  # so they too are left to chance
        variances = np.column_stack([variances, rows.counts])
    distinct = np.unique(variances, axis=0)  # days that are all alike are a pattern, not a copy
    return float(np.log1p(2 * math.pi * math.e * distinct).sum() / 2)


def key_of(batch: Table) -> str:
    """What a batch is remembered by."""
    return f"{table_digest(batch)[0]:x}"


def repeats(record: Record, batch: Table, place: Place, advice: str) -> list[str]:
    """Refuse rows that were given before. If they may be a coincidence, a note."""
    held, count = size(record.table), size(batch)
    start = select(batch, slice(record.read))
    everything = 0 < record.read <= count and table_digest(start) == record.given
    latest = 0 < count <= held and not cells.first_difference(
        select(record.table, slice(held - count, None)), batch
    )
    if not (everything or latest or (count and key_of(batch) in record.batches)):
        return []
    surprise = _surprise(record, start if everything else batch, place)
    surprise -= math.log1p(len(record.batches)) * (1 if everything or latest else 2)  # the chances
    if surprise > _IMPLAUSIBLE:
        raise InputError(f"the batch from {place(0)} repeats rows that were given before. {advice}")
    note = f"The batch from {place(0)} equals earlier rows, and is counted again. Is it a copy?"
    return [note] * (surprise > _ODD)


def copied_run(record: Record, table: Table, start: int, place: Place) -> list[str]:
    """A note if a long run of units, which ends after row `start`, is a copy of an earlier one."""
    if record.settings.unit or record.settings.counts or size(table) < max(2 * _RUN, start + 1):
        return []
    codes = pd.factorize(run_hashes(table, _RUN))[0]
    first, rows = np.unique(codes, return_index=True)[1][codes], np.arange(len(codes))
    again = (rows - first >= _RUN) & (np.bincount(codes)[codes] <= 3) & (rows + _RUN > start)
    if not again.any():  # a run that comes more often is a pattern, such as a sorted file has
        return []
    row = int(again.argmax())
    run = select(table, slice(row, row + _RUN))
    note = (
        f"At least {_RUN} rows from {place(row)} equal those from {place(int(first[row]))}. If "
        "they are a copy, the intervals are too narrow: remove it, and start afresh."
    )
    return [note] * (_surprise(record, run, place) > _IMPLAUSIBLE + 2 * math.log(len(codes)))


def sorted_by_outcome(settings: Settings, batch: Table) -> list[str]:
    """A note for each metric by which units are in order, beyond coincidence."""
    found = []
    for metric in settings.metrics if settings.counts is None and settings.period is None else ():
        y = batch[metric.name][~np.isnan(batch[metric.name])]
        if (np.diff(y) >= 0).all() or (np.diff(y) <= 0).all():
            counts = np.unique_counts(y).counts
            if counts @ np.log(len(y) / counts) > _IMPLAUSIBLE + np.log1p(len(y)):
                found.append(
                    f"{len(y):,} rows came sorted by {metric.name!r}. The guarantee needs them in "
                    "order of assignment, or else whole, with a period column."
                )
    return found


def periods_by_outcome(settings: Settings, batch: Table) -> list[str]:
    """The same for frequencies in many periods, as a sorted file gives once it is pooled."""
    found = []
    for metric in settings.metrics if settings.weights and settings.period and size(batch) else ():
        y = pd.Series(batch[metric.name]).groupby(batch[str(settings.period)], sort=False)
        low, high = y.min().to_numpy(), y.max().to_numpy()
        ordered = (high[:-1] <= low[1:]).all() or (low[:-1] >= high[1:]).all()
        if ordered and len(low) >= _MANY_PERIODS and low.min() < high.max():
            units = pd.Series(batch[str(settings.weights)]).groupby(batch[metric.name]).sum()
            if units.sum() - units.max() > _IMPLAUSIBLE:
                found.append(
                    f"The periods are in order of {metric.name!r}, as when the rows were sorted by "
                    "it. The guarantee needs them in order of assignment."
                )
    return found
