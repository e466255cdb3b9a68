"""An experiment's totals, as the units that each row adds."""

import numpy as np

from ewa_pp.analysis.overlap import doubt, frequencies, overlap
from ewa_pp.analysis.totals import HEAD, Totals, increments, require_series, series_of
from ewa_pp.core import InputError
from ewa_pp.experiment.metric import Metric
from ewa_pp.experiment.settings import Settings
from ewa_pp.tables.cells import Place, Table, joined, select, size


def _totals(settings: Settings, metric: Metric, table: Table) -> tuple[Totals, np.ndarray]:
    """A metric's totals, on the scale of its bounds, and the rows in which they are known."""
    known = np.flatnonzero(~np.isnan(table[metric.name]))
    rows = select(table, known)
    count, keys = rows[str(settings.trials)], {name: rows[name] for name in settings.series}
    y = (rows[metric.name] - metric.low * count) / metric.width
    return Totals(y, count, keys, metric.binary), known


def _require_apart(
    settings: Settings, metric: Metric, table: Table, start: int, place: Place
) -> None:
    rows, known = _totals(settings, metric, table)
    if settings.cumulative is not False and len(known) >= 3:
        first = int(np.searchsorted(known, start))
        if cause := overlap(rows, first, lambda k: place(known[k])):
            raise InputError(cause)


def doubts(settings: Settings, earlier: Table) -> list[str]:
    """Sentences, if the first rows may as well be running totals, or frequencies."""
    if settings.cumulative is not None or not earlier:
        return []
    rows = _totals(settings, settings.metrics[0], earlier)[0]
    found = (doubt(rows), frequencies(rows, settings.trials)) if len(rows.y) >= 3 else ()
    return [*filter(None, found)]


def own_units(
    settings: Settings, earlier: Table, batch: Table, place: Place
) -> tuple[Table, Table]:
    """A batch in which no row holds another's units, and the rows to keep for the next one.

    Those are each series' last running total, or else the first rows, in which any would show.
    """
    if settings.trials is None:
        return batch, {}
    table, start = joined(earlier, batch), size(earlier)

    def where(row: int) -> str:
        return place(row - start) if row >= start else "an earlier row"

    if not settings.cumulative:
        for metric in settings.metrics:
            _require_apart(settings, metric, table, start, where)
        return batch, select(table, slice(HEAD))
    measured = [settings.trials, settings.period, *(m.name for m in settings.metrics)]
    require_series(settings.series, table, measured)
    series = series_of(table, settings.series, size(table))
    last = size(table) - 1 - np.unique(series[::-1], return_index=True)[1]
    rising = {settings.trials: True} | {
        m.name: m.low >= 0 and m.holds == "total" for m in settings.metrics
    }
    added = {name: increments(name, table[name], series, where, up) for name, up in rising.items()}
    batch = batch | select(added, slice(start, None))
    for metric in settings.metrics:
        _require_apart(settings, metric, batch, 0, place)
    return batch, select(table, np.sort(last))
