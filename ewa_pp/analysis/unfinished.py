"""A last line with no line end, which may be whole, or may be still being written."""

from collections.abc import Collection, Sequence

import numpy as np

from ewa_pp.tables.cells import Table, is_blank, is_labels, size

Result = tuple[str, float, float]  # a conclusion, an estimate, and the width of its interval
_ABOVE = 1000  # rows


def may_be_cut(
    table: Table, name: str, row: int, trials: str | None, outcomes: Collection[str]
) -> bool:
    """Whether a cell could be the start of one like the others in its column.

    Totals and their `trials` are compared at the same rate.
    """
    column, near = table[name], np.r_[max(row - _ABOVE, 0) : min(row + _ABOVE, size(table))]
    near = near[(near != row) & ~is_blank(column[near])]
    if is_blank(column[row : row + 1])[0] or not len(near):
        return True
    cell, others = column[row], column[near]
    if is_labels(column):
        return cell not in others or any(k != cell and k.startswith(cell) for k in {*others})
    if (others % 1).any():
        return len(f"{cell:.15g}") < np.median([len(f"{each:.15g}") for each in others])
    partner = table.get(next(iter(outcomes), "") if name == trials else trials or "")
    if name in (trials, *outcomes) and partner is not None and not is_labels(partner):
        known = (partner[near] > 0) & (partner[row] > 0)
        others = others[known] * partner[row] / partner[near][known] if known.any() else others
    return bool(0 < 10 * abs(cell) <= 3 * np.abs(others).max())


def swayed(without: Sequence[Result], whole: Sequence[Result]) -> bool:
    """Whether the line changes a conclusion, or moves an estimate by about a standard error."""
    if len(without) != len(whole):
        return any(found for found, _, _ in whole)
    pairs = zip(without, whole, strict=True)
    return any(old[0] != new[0] or abs(new[1] - old[1]) > old[2] / 7 for old, new in pairs)
