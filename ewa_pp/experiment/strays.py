"""Rows with no arm of the split. They are left out, if they could hide in the noise."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from ewa_pp.analysis.intake import Delivery
from ewa_pp.core import Array, InputError, only_if
from ewa_pp.experiment import units
from ewa_pp.experiment.record import Record
from ewa_pp.tables.cells import as_labels, listing, places_in, require_columns

_SHARE, _SHIFT = 0.01, 0.5  # of the units; and of a standard error, by which they could move it


def _sizes(record: Record, frame: pd.DataFrame) -> tuple[Array, Array]:
    """Each row's units (n,), and their mean scaled outcomes (n, metrics), NaN where blank."""
    settings = record.settings
    table = units.read(settings, frame.assign(**{settings.arm: settings.control}), record.kinds)
    count = table[settings.counts] if settings.counts else np.ones(len(frame))
    each = np.maximum(count, 1) if settings.trials else 1.0
    y = [metric.scaled(table[metric.name] / each).clip(0, 1) for metric in settings.metrics]
    return count, np.column_stack(y)


def _weight(record: Record, frame: pd.DataFrame, stray: np.ndarray) -> tuple[float, float, float]:
    """The units that are `stray` (n,); as many of the usual spread; and all units."""
    count, y = np.ones(len(frame)), np.full((len(frame), len(record.ledgers)), np.nan)
    for rows in stray, ~stray:
        with suppress(InputError):  # a line that is no data has no outcome
            count[rows], y[rows] = _sizes(record, frame[rows])
    if record.settings.cumulative:  # an arm's last row holds the others
        count *= ~frame[record.settings.arm].duplicated("last").to_numpy()
    weights = count[:, None] * ~np.isnan(y)
    known = weights.sum(axis=0) + 1
    mean = (weights * np.nan_to_num(y)).sum(axis=0) / known
    gaps = np.nan_to_num(np.abs(y - mean))
    variance = mean * (1 - mean) if record.settings.trials else count @ gaps**2 / known
    pull = (count * stray) @ gaps / np.sqrt(variance + 1 / known)
    return float(count @ stray), float(pull.max()), float(count.sum())


def without_strays(record: Record, rows: Delivery) -> Delivery:
    """The rows that have an arm. One unit may always be left out."""
    settings, frame = record.settings, rows.frame
    require_columns([settings.arm], frame.columns)
    labels = as_labels(frame[settings.arm])
    stray = pd.Index(settings.split.arms, dtype=object).get_indexer(labels) < 0
    before = [0.0] * 2 if rows.whole else record.reading.get("strays", [0.0] * 2)
    if not stray.any():
        return replace(rows, remembered={"strays": before})
    count, pull, total = np.add(
        _weight(record, frame, stray), [*before, 0 if rows.whole else record.assigned]
    ).tolist()
    row, n = int(stray.argmax()), int(stray.sum())
    where = places_in(frame)(row)
    if count > 1 and (count > _SHARE * total or max(count, pull) > _SHIFT * total**0.5):
        cell = f"has {labels[row][:60]!r}" if labels[row] else "is blank"
        raise InputError(
            f"column {settings.arm!r} {cell} at {where}, and {n:,} of {len(frame):,} rows have "
            f"none of the arms {listing(settings.split.arms)}. List every arm that units were "
            "assigned to, and remove only rows that were never assigned"
        )
    text = f"{where}{only_if(n > 1, f' and {n - 1:,} more')} (an arm that is not in the split)"
    kept = rows.taken(np.flatnonzero(~stray))
    return replace(kept, left_out=(text,), remembered={"strays": [count, pull]})
