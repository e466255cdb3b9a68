"""Telling rows that were given before from rows that are new."""

import numpy as np

from ewa_pp.core import InputError
from ewa_pp.monitor.record import Record
from ewa_pp.tables.cells import Place, Table, first_difference, is_blank, label_of, select, size

_IMPLAUSIBLE = 20.0  # nats of entropy in the outcomes, beyond which a repeat is no coincidence


def was_cut(record: Record, table: Table) -> bool:
    """Whether a table departs from the rows taken in just the last cell, which had no line end."""
    if record.open_end is None or size(table) < record.rows or table.keys() != record.table.keys():
        return False
    others = {name: column for name, column in record.table.items() if name != record.open_end}
    where = record.rows - 1, record.open_end
    return first_difference(record.table, table) == where and not first_difference(others, table)


def require_prefix(record: Record, table: Table, place: Place) -> None:
    """Refuse a table that does not begin with the rows already taken."""
    rule = "Earlier rows must stay as they were, and new ones go at the end"
    if size(table) < record.rows:
        raise InputError(
            f"the table has {size(table):,} rows, but the monitor has already taken "
            f"{record.rows:,}. {rule}"
        )
    if (found := first_difference(record.table, table)) is not None:
        row, name = found
        before, now = (
            "blank" if is_blank(cells[name])[row] else repr(label_of(cells[name][row]))
            for cells in (record.table, table)
        )
        raise InputError(
            f"an earlier row has changed: column {name!r} at {place(row)} was {before} and is now "
            f"{now}. {rule}; to correct one, replay the table into a new monitor"
        )


def _entropy(record: Record, start: int, stop: int) -> float:
    seen = record.observations
    outcomes = seen.y[(start <= seen.positions) & (seen.positions < stop)]
    counts = np.unique_counts(outcomes).counts
    return float(counts @ np.log(counts.sum() / counts))


def repeated(record: Record, batch: Table) -> tuple[str, bool] | None:
    """In words, which earlier rows a batch repeats, and whether that is beyond coincidence.

    A few rows of a discrete outcome do repeat by chance. They are mentioned only if they repeat
    everything so far.
    """
    stops = [0, *(look.rows for look in record.looks)]
    spans = [(0, record.rows)] * (2 <= record.rows <= size(batch))
    if size(batch) >= 8:  # fewer rows cannot have the entropy
        ends = set(stops)
        spans += [(start, start + size(batch)) for start in stops if start + size(batch) in ends]
    for start, stop in spans:
        if first_difference(select(record.table, slice(start, stop)), batch) is None:
            certain = _entropy(record, start, stop) > _IMPLAUSIBLE
            if certain or stop - start == record.rows:
                return f"rows {start + 1:,} to {stop:,}, which the monitor has taken", certain
    return None
