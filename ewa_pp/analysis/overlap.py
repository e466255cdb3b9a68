"""In words, why rows do not, or may not, each hold units of their own."""

import numpy as np

from ewa_pp.analysis.running import PLAINLY, POSSIBLY, option_for
from ewa_pp.analysis.sums import summing_rows
from ewa_pp.analysis.totals import Totals, series_of
from ewa_pp.core import only_if
from ewa_pp.tables.cells import Place

_OTHERWISE = "(--help tells how to say that each row does hold units of its own)"


def overlap(rows: Totals, start: int, place: Place) -> str:
    """Why these rows plainly count some units twice, if they do. A batch begins at `start`."""
    if summing := summing_rows(rows, (0, start)):
        where = ", ".join(map(place, summing[:8])) + only_if(len(summing) > 8, " and more")
        return (
            f"a total of other rows stands at {where}, and would count their units twice. Remove "
            "such rows, or if a cell marks them, give its text, as in --skip-marked Total "
            + _OTHERWISE
        )
    if option := option_for(rows, PLAINLY):
        return (
            "these rows are running totals: each holds the units of those before it. To read what "
            f"each adds, give {option}, from the first row on {_OTHERWISE}"
        )
    return ""


def doubt(rows: Totals) -> str:
    """A sentence for rows that may as well be running totals as growing traffic."""
    option = option_for(rows, POSSIBLY)
    return option and (
        "The totals only ever move one way: if they are running totals, the intervals are "
        f"far too narrow, and the rows need {option}."
    )


def frequencies(rows: Totals, name: str | None) -> str:
    """A sentence for rows whose trials, the column `name`, seem to count units with one outcome."""
    if rows.size is None or rows.y.max() != 1 or np.median(rows.size) < 10 or (rows.y % 1).any():
        return ""
    groups = series_of(rows.keys, [*rows.keys], len(rows.y))
    counts, ones = np.bincount(groups), rows.y == 1
    if len(counts) < 2 or (np.abs(2 * np.bincount(groups, rows.y) - counts) > counts / 4).any():
        return ""
    apart = abs(np.log(np.median(rows.size[ones] + 1) / np.median(rows.size[~ones] + 1))) > 0.4
    return only_if(
        apart or (counts == 2).all(),
        f"Each group has as many rows with 0 as with 1. If {name!r} counts the units with that "
        "outcome, give it as --weights, for a 0/1 outcome.",
    )
