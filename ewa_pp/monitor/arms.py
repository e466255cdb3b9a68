"""The raw outcomes in each arm, which every summary leads with."""

import math
from typing import Any

import numpy as np

from ewa_pp.monitor.record import Record
from ewa_pp.tables.cells import as_labels
from ewa_pp.tables.expressions import expression

_MOST_ARMS, _MOST_FACTORS = 12, 3


def is_indicator(record: Record, name: str) -> bool:
    """Whether a coefficient's column has held only 0 and 1."""
    rows = record.sequence.rows
    column = rows.X[:, record.design.names.index(name) % rows.d]
    return bool(((column == 0) | (column == 1)).all())


def units_by_look(record: Record) -> list[int]:
    """The units at each look: the trials, or else the rows."""
    trials = record.observations.trials if record.n else None
    sizes = np.append(0, trials.cumsum()) if trials is not None else None
    return [int(look.n if sizes is None else sizes[look.n]) for look in record.looks]


def _factors(record: Record) -> list[str]:
    """Those in focus that are arms; with no focus, the first in the formula that is."""
    design, found = record.design, []
    weights = np.abs([record.direction(name) for name in record.focus or design.names]).sum(axis=0)
    for column, weight in zip(design.coefficients, weights, strict=True):
        if weight and len(column.parts) == 1:
            text = column.parts[0][0]
            few = text in design.levels and (record.focus or len(design.levels[text]) <= _MOST_ARMS)
            if few or (text not in design.levels and is_indicator(record, column.name)):
                found.append(text)
    return [*dict.fromkeys(found)][: _MOST_FACTORS if record.focus else 1]


def arms(record: Record) -> dict[str, dict[str, dict[str, Any]]]:
    """By factor and level, the reference first: the `size`, the outcomes' `total` and `mean`.

    For classes, the last two are NaN, and `classes` has the count of each.
    """
    if not record.sequence.n:
        return {}
    design, seen, found = record.design, record.observations, dict[str, Any]()
    exposure = record.settings.exposure
    size = record.sequence.rows.trials if exposure is None else seen.cells[exposure]
    for text in _factors(record):
        factor = expression(text)
        labels = as_labels(factor.values(seen.cells, design.constants.get(text)))
        table = found[factor.column or factor.name] = {}
        for level in design.levels.get(text, ("0", "1")):
            units, total = (float(part[labels == level].sum()) for part in (size, seen.y))
            table[level] = {"size": units, "total": total, "mean": total / (units or math.nan)}
            if classes := record.settings.family.labels:
                counts = np.bincount(seen.y[labels == level].astype(int), minlength=len(classes))
                by_class = dict(zip(classes, counts.tolist(), strict=True))
                table[level] |= {"total": math.nan, "mean": math.nan, "classes": by_class}
    return found
