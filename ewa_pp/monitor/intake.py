"""What is particular to a monitor's intake. It keeps every row, so it compares cells."""

import math

import numpy as np
import pandas as pd

from ewa_pp.analysis.intake import Delivery, Intake, changed
from ewa_pp.analysis.repeats import Chance, Copy
from ewa_pp.core import InputError
from ewa_pp.monitor.observations import design_of, roles
from ewa_pp.monitor.record import Record
from ewa_pp.tables import Table, label_of, select, size
from ewa_pp.tables.cells import first_difference, is_blank, joined, read_cells
from ewa_pp.tables.design import Design
from ewa_pp.tables.expressions import expression


def _design(record: Record, frame: pd.DataFrame) -> Design:
    return record.design if record.table else design_of(record.settings, [*map(str, frame.columns)])


def _cells(record: Record, frame: pd.DataFrame) -> Table:
    wanted = roles(record.settings, _design(record, frame), record.table or frame.columns)
    return read_cells(frame, wanted, record.table)


def was_cut(record: Record, table: Table) -> bool:
    """Whether a table departs from the rows taken in just the last cell, which had no line end."""
    if record.open_end is None or size(table) < record.read or table.keys() != record.table.keys():
        return False
    others = {name: column for name, column in record.table.items() if name != record.open_end}
    where = record.read - 1, record.open_end
    return first_difference(record.table, table) == where and not first_difference(others, table)


def _before_cut(record: Record, rows: Delivery) -> Record | None:
    if not was_cut(record, rows.table):
        return None
    return record.undone(design_of(record.settings, [*record.table]))


def _chance(record: Record) -> Chance:
    settings, outcomes = record.settings, dict(expression(record.design.outcome).uses)
    return Chance([*outcomes], (), settings.trials or settings.exposure, settings.weights)


def _nats(record: Record, start: int, stop: int) -> float | None:
    """What rows would cost to come again, if they are running totals or their sizes are fixed."""
    seen, count, chance = record.observations, stop - start, _chance(record)
    if record.settings.cumulative:  # every series stands still, of which so many moved last time
        moved = np.count_nonzero(seen.y[(start <= seen.positions) & (seen.positions < stop)])
        return -count * math.log1p(-moved / (count + 1))
    sizes = record.table.get(chance.trials or "", np.empty(0))
    fixed = len(sizes) > count and np.mean(sizes[count:] == sizes[:-count]) > 0.5
    return chance.surprise(select(record.table, slice(start, stop)))[0] if fixed else None


def _copy_in(record: Record, batch: Table) -> Copy | None:
    """It may begin with all the rows so far, or equal the latest, or those between two looks."""
    read, count, stops = record.read, size(batch), {0, *record.stops}
    spans = {(stop - count, stop): len(stops) ** 2 for stop in stops if stop - count in stops}
    spans |= {(max(read - count, 0), read): len(stops) if count < read else 1}
    for (start, stop), chances in reversed(spans.items()):
        if start < stop and not first_difference(select(record.table, slice(start, stop)), batch):
            which = f"rows {start + 1:,} to {stop:,}, which were taken"
            return Copy(stop - start, which, chances, _nats(record, start, stop))
    return None


def _require_prefix(record: Record, rows: Delivery) -> None:
    if found := first_difference(record.table, rows.table):
        row, name = found
        before, now = (
            "blank" if is_blank(cells[name])[row] else repr(label_of(cells[name][row]))
            for cells in (record.table, rows.table)
        )
        how = f"column {name!r} at {rows.place(row)} was {before} and is now {now}"
        raise changed(how, "to correct one, replay the table into a new monitor")


def _extended(record: Record, rows: Delivery) -> Record:
    if rows.look_every is not None and record.settings.weights is not None:
        raise InputError("a table of frequencies is ordered by outcome, so it has no looks within")
    if rows.whole:
        _require_prefix(record, rows)
    categories = {
        str(name): list(dict.fromkeys(filter(None, map(label_of, dtype.categories))))
        for name, dtype in rows.frame.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype)
    }
    table = rows.table if rows.whole else joined(record.table, rows.table)
    design = _design(record, rows.frame).declared(categories)
    stops = rows.stops(record.read, size(table))
    kept = {"notes": rows.notes, "open_end": rows.open_end}
    return record.extended(design, table, stops, lambda k: rows.place(rows.start + k), **kept)


INTAKE = Intake(_cells, _before_cut, _chance, _copy_in, _extended)
