"""Three ways to give an experiment rows. Each refuses what would count a unit twice."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ewa_pp.analysis.memory import changed_row, digest, table_digest
from ewa_pp.analysis.notices import Notice
from ewa_pp.core import InputError
from ewa_pp.experiment import order, units
from ewa_pp.experiment.record import Record
from ewa_pp.experiment.totals import own_units
from ewa_pp.experiment.units import names_in
from ewa_pp.tables import cells
from ewa_pp.tables.cells import Place, Table, select, size
from ewa_pp.tables.reader import OPEN_END

_REPEAT = (
    "For a table that holds all the rows so far, use catch_up(); if the rows really are new, pass "
    "allow_repeat=True."
)
_APPEND = "Earlier rows must stay as they were, and new ones go at the end"
_WHOLE_UNITS = (
    "All of a unit's rows must be in before it is analysed: give units only once their window has "
    "closed, or leave their outcomes blank until then"
)


def _noted(texts: list[str]) -> list[Notice]:
    return [Notice(text, text) for text in texts]


def _taken(
    record: Record, batch: Table, new: Table, stops: list[int], place: Place, advice: str | None
) -> Record:
    """With a `batch` of rows, which is `new` once it is summed. No `advice` allows a repeat."""
    order.require_order(record, new, place, allow_repeat=advice is None)
    notes = order.sorted_by_outcome(record.settings, new)
    found = record.extended(new, () if notes else stops, place)
    notes += order.periods_by_outcome(record.settings, new)
    if advice and record.settings.unit is None:
        notes += order.repeats(record, batch, place, advice)
    batches = record.batches.added([order.key_of(batch)] * bool(size(batch)))
    return replace(
        found,
        read=record.read + size(batch),
        batches=batches,
        notes=(*record.notes, *_noted(notes)),
    )


def update(record: Record, frame: pd.DataFrame, allow_repeat: bool) -> Record:
    """With new rows."""
    settings, place = record.settings, cells.places_in(frame)
    batch, earlier = own_units(
        settings, record.earlier, units.read(settings, frame, record.kinds), place
    )
    if settings.unit is not None:
        names = names_in(batch, settings.unit)
        if (row := record.units.first_among(names)) is not None:
            raise InputError(
                f"the unit {names[row]!r} at {place(row)} was in an earlier batch, and may be "
                f"analysed already. {_WHOLE_UNITS}; fill() takes late outcomes"
            )
    new, first, _ = units.summed(settings, batch, place)
    found = _taken(
        record, batch, new, [], lambda k: place(first[k]), None if allow_repeat else _REPEAT
    )
    notes = (*found.notes, *_noted(order.copied_run(record, batch, 0, place)))
    return replace(
        found,
        given=table_digest(batch, record.read, record.given),
        notes=notes,
        earlier=earlier,
        tail={},
        before=None,
    )


def _require_prefix(record: Record, table: Table, place: Place) -> None:
    for name, rows in record.frozen.items() if record.digests else ():
        if (now := digest(table[name][:rows])) != record.digests[name]:
            row = changed_row(record.digests[name], now, rows)
            where = "in several rows" if row is None else f"at {place(row)}"
            raise InputError(
                f"an earlier row has changed: column {name!r}, {where}. {_APPEND}; only an outcome "
                "that is not yet analysed may change. To correct one, start afresh"
            )


def catch_up(record: Record, frame: pd.DataFrame, look_every: int | None) -> Record:
    """With the whole table so far. Outcomes that are not yet analysed are read again.

    If the last row taken had no line end, and has grown since, the call that took it is undone.
    """
    place, cut = cells.places_in(frame), frame.attrs.get(OPEN_END)
    read = units.read(record.settings, frame, record.kinds)
    last = select(read, slice(record.read - 1, record.read))
    if record.before and size(last) and cells.first_difference(record.tail, last):
        then = {
            name: np.append(column[: record.read - 1], record.tail[name])
            if name in record.tail
            else column[: record.read]
            for name, column in read.items()
        }
        _caught_up(record, then, None, place)  # nothing else may have changed
        record = record.before
    found = _caught_up(record, read, look_every, place)
    if cut not in read:
        return replace(found, tail={}, before=None)
    if found.read == record.read:
        return found
    tail = select({cut: read[cut]}, slice(-1, None))
    return replace(found, tail=tail, before=replace(record, tail={}, before=None))


def _caught_up(record: Record, read: Table, look_every: int | None, place: Place) -> Record:
    settings = record.settings
    given, earlier = own_units(settings, {}, read, place)
    table, first, owners = units.summed(settings, given, place)
    if size(given) < record.read or size(table) < record.rows:
        raise InputError(
            f"the table has {size(given):,} rows, but the experiment has already taken "
            f"{record.read:,}"
            + f", of {record.rows:,} units" * bool(settings.unit)
            + f". {_APPEND}"
        )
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
    stops, advice = cells.look_stops(record.rows, size(table), look_every), "Remove a second copy."
    found = _taken(held, batch, new, stops, lambda k: place(first[record.rows + k]), advice)
    notes = (*found.notes, *_noted(order.copied_run(record, given, record.read, place)))
    return replace(found, given=table_digest(given), notes=notes, earlier=earlier)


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
    return (
        replace(record, table=table).extended(select(table, slice(0)), (), str)
        if record.table
        else record
    )
