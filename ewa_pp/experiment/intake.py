"""Three ways to give an experiment rows. Each refuses what would count a unit twice."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ewa_pp.core import InputError
from ewa_pp.experiment import units
from ewa_pp.experiment.memory import changed_row, digest, table_digest
from ewa_pp.experiment.record import Record
from ewa_pp.experiment.units import names_in
from ewa_pp.tables import cells
from ewa_pp.tables.cells import Place, Table, select, size

_IMPLAUSIBLE = 20.0  # nats, beyond which a repeat is no coincidence
_ODD, _ODD_AT_ONCE = 12.0, 4.0  # beyond which it is mentioned; if it follows its original
_APPEND = "Earlier rows must stay as they were, and new ones go at the end"
_WHOLE_UNITS = (
    "All of a unit's rows must be in before it is analysed: give units only once their window has "
    "closed, or leave their outcomes blank until then"
)


def _require_order(record: Record, new: Table, place: Place) -> None:
    """A period's rows stand together. The last period may go on."""
    column = record.settings.period
    if column is None or not size(new):
        return
    names = names_in(new, column)
    last = names_in(record.table, column)[-1] if size(record.table) else None
    starts, seen = np.flatnonzero(names != np.append(np.array(last), names[:-1])), set()
    for row, name in zip(starts, names[starts], strict=True):
        if name in seen or name in record.periods:
            raise InputError(
                f"the period {name!r} comes again at {place(int(row))}, after others. Sort the "
                f"rows by {column!r}, oldest first, and give each period once"
            )
        seen.add(name)


def _surprise(record: Record, batch: Table, place: Place) -> float:
    """About how many nats a batch would cost to come again by chance."""
    settings = record.settings
    rows = units.units_of(settings, batch, place)
    if settings.trials is None:
        return float(-np.log(rows.chances[np.arange(len(rows.arm)), rows.arm]).sum())
    if settings.period is not None:
        return np.inf
    variances = rows.counts[:, None] * np.nan_to_num(rows.y * (1 - rows.y))
    if np.ptp(rows.counts):  # so they too are left to chance
        variances = np.column_stack([variances, rows.counts])
    return float(np.log1p(2 * np.pi * np.e * variances).sum() / 2)


def _repeat(record: Record, batch: Table, key: str, place: Place) -> list[str]:
    """Refuse rows that were given before. If they may be a coincidence, a message."""
    held, count = size(record.table), size(batch)
    start = select(batch, slice(record.read))
    everything = 0 < record.read <= count and table_digest(start) == record.given
    latest = 0 < count <= held and not cells.first_difference(
        select(record.table, slice(held - count, None)), batch
    )
    if not (everything or latest or key in record.batches):
        return []
    advice = (
        "For a table that holds all the rows so far, use catch_up(); if the rows really are new, "
        "pass allow_repeat=True."
    )
    surprise = _surprise(record, start if everything else batch, place)
    if surprise > _IMPLAUSIBLE:
        raise InputError(f"this batch repeats rows that were given before. {advice}")
    odd = surprise > (_ODD_AT_ONCE if everything or latest else _ODD)
    return [f"This batch repeats earlier rows, and is counted again. {advice}"] * odd


def update(record: Record, frame: pd.DataFrame, allow_repeat: bool) -> tuple[Record, list[str]]:
    """With new rows, and any message about them."""
    settings, place = record.settings, cells.places_in(frame)
    batch = units.read(settings, frame, record.kinds)
    key, messages = f"{table_digest(batch)[0]:x}", []
    if settings.unit is not None:
        names = names_in(batch, settings.unit)
        if (row := record.units.first_among(names)) is not None:
            raise InputError(
                f"the unit {names[row]!r} at {place(row)} was in an earlier batch, and may be "
                f"analysed already. {_WHOLE_UNITS}; fill() takes late outcomes"
            )
    elif not allow_repeat:
        messages = _repeat(record, batch, key, place)
    new, first, _ = units.summed(settings, batch, place)
    _require_order(record, new, lambda k: place(first[k]))
    found = record.extended(new, (), lambda k: place(first[k]))
    given, batches = table_digest(batch, record.read, record.given), record.batches.added([key])
    return replace(found, read=record.read + len(frame), given=given, batches=batches), messages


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
    """With the whole table so far. Outcomes that are not yet analysed are read again."""
    settings, place = record.settings, cells.places_in(frame)
    given = units.read(settings, frame, record.kinds)
    table, first, owners = units.summed(settings, given, place)
    if len(frame) < record.read or size(table) < record.rows:
        raise InputError(
            f"the table has {len(frame):,} rows, but the experiment has already taken "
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
    new, stops = (
        select(table, slice(record.rows, None)),
        cells.look_stops(record.rows, size(table), look_every),
    )
    _require_order(held, new, lambda k: place(first[record.rows + k]))
    found = held.extended(new, stops, lambda k: place(first[record.rows + k]))
    return replace(found, read=len(frame), given=table_digest(given))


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
