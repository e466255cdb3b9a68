"""Stored rows and looks, put once through the checks that new rows must pass."""

from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from ewa_pp.analysis.intake import noted
from ewa_pp.analysis.notices import Notice
from ewa_pp.core import PrecisionError
from ewa_pp.monitor.looks import Look
from ewa_pp.monitor.observations import double_counting
from ewa_pp.monitor.record import Record, stored_row

PRECISION = "precision"


def _guarded(record: Record, look: Look) -> Look:
    with suppress(PrecisionError):  # the audit has a note for that
        if look.joint:
            return record.guarded(look, record.guard_of(record.sequence.snapshot.head(look.n)))
    return look


def weighed(record: Record) -> Record:
    """The record with how far the blanks could move each of its looks."""
    if not record.lost:
        return noted(record, looks=tuple(replace(look, blanks={}) for look in record.looks))
    looks = [*record.looks]
    for k, look in enumerate(record.looks):
        if look.joint:
            with suppress(PrecisionError):  # the audit has a note for that
                seen = record.sequence.snapshot.head(look.n)
                looks[k] = record.weighed(look, seen, record.directions)
    return noted(record, looks=tuple(looks))


def audited(record: Record) -> Record:
    """The record with its looks guarded, and a serious note for what would have been refused.

    Rounding is checked at the first and the last look of each doubling in n.
    """
    sizes = [look.n for look in record.looks if look.joint]
    doublings = [[*group] for _, group in groupby(sizes, int.bit_length)]
    settings, notes = record.settings, []
    try:
        for n in {group[end] for group in doublings for end in (0, -1)}:
            record.sequence.snapshot.head(n)
        for sequence in next(record.replay(), record.sequence), record.sequence:
            sequence.radii()
    except PrecisionError as error:
        text = f"Some stored intervals cannot be trusted, because for their rows {error}."
        notes.append(Notice(PRECISION, text, serious=True))
    if record.n and (
        twice := double_counting(settings, record.design, record.observations, 0, stored_row)
    ):
        notes.append(Notice("overlap", f"Units are counted twice: {twice}.", serious=True))
        settings = replace(settings, cumulative=False)  # so that the stream can go on
    notes = [*dict.fromkeys([*record.notes, *notes])]
    looks = tuple(_guarded(record, look) for look in record.looks)
    found = replace(record, settings=settings, notes=tuple(notes), looks=looks)
    vars(found).update(sequence=record.sequence, observations=record.observations)
    return found
