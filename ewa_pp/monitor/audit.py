"""Stored rows and looks, put once through the checks that new rows must pass."""

from dataclasses import replace
from itertools import groupby

from ewa_pp.analysis.notices import Notice
from ewa_pp.core import PrecisionError
from ewa_pp.monitor.observations import double_counting
from ewa_pp.monitor.record import Record, stored_row

PRECISION = "precision"


def audited(record: Record) -> Record:
    """The record, with a serious note for each fault that would have been refused.

    The first and the last look of each doubling in n are checked, which bounds the cost.
    """
    sizes = [look.n for look in record.looks if look.joint]
    doublings = [[*group] for _, group in groupby(sizes, int.bit_length)]
    settings, notes = record.settings, []
    try:
        for n in {group[end] for group in doublings for end in (0, -1)}:
            record.sequence.snapshot.check_head(n)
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
    return replace(record, settings=settings, notes=tuple(notes)) if notes else record
