"""What is particular to an experiment's intake. It keeps digests of rows, and not the rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ewa_pp.analysis.intake import Delivery, Intake, changed
from ewa_pp.analysis.memory import changed_row, digest, table_digest
from ewa_pp.analysis.notices import Notice
from ewa_pp.analysis.repeats import Chance, Copy
from ewa_pp.core import InputError
from ewa_pp.experiment import order, units
from ewa_pp.experiment.record import Record
from ewa_pp.experiment.totals import own_units
from ewa_pp.experiment.units import names_in
from ewa_pp.tables import cells
from ewa_pp.tables.cells import Place, Table, first_difference, select, size

_WHOLE_UNITS = (
    "All of a unit's rows must be in before it is analysed: give units only once their window has "
    "closed, or leave their outcomes blank until then"
)


def _key_of(batch: Table) -> str:
    """What a batch is remembered by."""
    return f"{table_digest(batch)[0]:x}"


def _chance(record: Record) -> Chance | None:
    """A named unit is known by its name."""
    settings, outcomes = record.settings, [metric.name for metric in record.settings.metrics]
    found = Chance(outcomes, [settings.arm], settings.trials, settings.weights)
    return found if settings.unit is None else None


def _copy_in(record: Record, batch: Table) -> Copy | None:
    """It may begin with all the rows so far, or equal the latest, or an earlier batch."""
    held, count, which = size(record.table), size(batch), "rows that were given before"
    if 0 < record.read <= count and table_digest(select(batch, slice(record.read))) == record.given:
        return Copy(record.read, which, 1)
    if count <= held and not first_difference(select(record.table, slice(-count, None)), batch):
        return Copy(count, which, 1 + len(record.batches))
    known = _key_of(batch) in record.batches
    return Copy(count, which, (1 + len(record.batches)) ** 2) if known else None


def _taken(record: Record, rows: Delivery, batch: Table, new: Table, place: Place) -> Record:
    """With a `batch` of rows, which is `new` once it is summed."""
    order.require_order(record, new, place, rows.allow_repeat)
    texts = order.sorted_by_outcome(record.settings, new)
    stops = [] if texts else rows.stops(record.rows, record.rows + size(new))
    texts += order.periods_by_outcome(record.settings, new)
    notes = (*rows.notes, *(Notice(text, text) for text in texts))
    batches = record.batches.added([_key_of(batch)] if size(batch) else [])
    found = replace(record, notes=notes).extended(new, stops, place)
    return replace(found, read=record.read + size(batch), batches=batches)


def _updated(record: Record, rows: Delivery) -> Record:
    settings, place = record.settings, rows.place
    batch, earlier = own_units(settings, record.earlier, rows.table, place)
    if settings.unit is not None:
        names = names_in(batch, settings.unit)
        if (row := record.units.first_among(names)) is not None:
            raise InputError(
                f"the unit {names[row]!r} at {place(row)} was in an earlier batch, and may be "
                f"analysed already. {_WHOLE_UNITS}; fill() takes late outcomes"
            )
    new, first, _ = units.summed(settings, batch, place)
    found = _taken(record, rows, batch, new, lambda k: place(first[k]))
    return replace(found, given=table_digest(batch, record.read, record.given), earlier=earlier)


def _require_prefix(record: Record, table: Table, place: Place) -> None:
    for name, rows in record.frozen.items() if record.digests else ():
        if (now := digest(table[name][:rows])) != record.digests[name]:
            row = changed_row(record.digests[name], now, rows)
            where = "in several rows" if row is None else f"at {place(row)}"
            remedy = "only an outcome that is not yet analysed may change. Or start afresh"
            raise changed(f"column {name!r}, {where}", remedy)


def _caught_up(record: Record, rows: Delivery) -> Record:
    """Outcomes that are not yet analysed are read again."""
    settings, place = record.settings, rows.place
    given, earlier = own_units(settings, {}, rows.table, place)
    table, first, owners = units.summed(settings, given, place)
    if size(table) < record.rows:
        raise changed(f"there are {size(table):,} units, not {record.rows:,}", "or start afresh")
    if (late := owners[record.read :] < max(each.done for each in record.ledgers)).any():
        row = record.read + int(late.argmax())
        raise InputError(
            f"the unit {names_in(given, settings.unit)[row]!r} has a new row at {place(row)}, but "
            f"was analysed already. {_WHOLE_UNITS}"
        )
    _require_prefix(record, table, lambda k: place(first[k]))
    held = replace(record, table=select(table, slice(record.base, record.rows)))
    units.units_of(settings, held.table, lambda k: place(first[record.base + k]))
    batch, new = select(given, slice(record.read, None)), select(table, slice(record.rows, None))
    found = _taken(held, rows, batch, new, lambda k: place(first[record.rows + k]))
    return replace(found, given=table_digest(given), earlier=earlier)


def _before_cut(record: Record, rows: Delivery) -> Record | None:
    last = select(rows.table, slice(record.read - 1, record.read))
    if not (record.before and size(last) and first_difference(record.tail, last)):
        return None
    then = select(rows.table, slice(record.read))
    then |= {name: np.append(then[name][:-1], cell) for name, cell in record.tail.items()}
    _caught_up(record, replace(rows, table=then))  # nothing else may have changed
    return record.before


def _extended(record: Record, rows: Delivery) -> Record:
    found, cut = (_caught_up if rows.whole else _updated)(record, rows), rows.open_end
    if cut is None or cut not in rows.table:
        return replace(found, tail={}, before=None)
    if found.read == record.read:
        return found
    tail = select({cut: rows.table[cut]}, slice(-1, None))
    return replace(found, tail=tail, before=replace(record, tail={}, before=None))


def _cells(record: Record, frame: pd.DataFrame) -> Table:
    return units.read(record.settings, frame, record.kinds)


INTAKE = Intake(_cells, _before_cut, _chance, _copy_in, _extended)


def fill(record: Record, frame: pd.DataFrame) -> Record:
    """With late outcomes, for units that are pending."""
    settings, place = record.settings, cells.places_in(frame)
    if settings.unit is None:
        raise InputError("fill() needs a unit column; without one, give catch_up() the whole table")
    names = [m.name for m in settings.metrics if m.name in frame] or [settings.metrics[0].name]
    roles = {name: settings.roles[name] for name in (settings.unit, *names)}
    given = units.read_outcomes(settings, cells.read_cells(frame, roles, record.kinds), place)
    who, table = names_in(given, settings.unit), dict(record.table)
    at = pd.Index(names_in(table, settings.unit) if table else [], dtype=object).get_indexer(who)
    if (twice := pd.Index(who).duplicated()).any():
        row = int(twice.argmax())
        raise InputError(f"the unit {who[row]!r} comes again at {place(row)}: give its total, once")
    for name in names:
        known, column = ~np.isnan(given[name]), np.append(table.get(name, []), 0.0)
        if (wrong := known & ~np.isnan(column[at])).any():
            row = int(wrong.argmax())
            raise InputError(f"the unit {who[row]!r} at {place(row)} has no pending {name!r}")
        column[at[known]] = given[name][known]
        table[name] = column[:-1]
    filled = replace(record, table=table)
    return filled.extended(select(table, slice(0)), (), str) if record.table else record
