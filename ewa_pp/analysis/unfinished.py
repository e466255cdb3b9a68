"""A last line with no line end, which may be whole, or may be still being written."""

from collections.abc import Sequence

import numpy as np

from ewa_pp.tables.cells import is_blank, is_labels

Result = tuple[str, float, float]  # a conclusion, an estimate, and the width of its interval
_ABOVE = 1000  # rows


def may_be_cut(column: np.ndarray, row: int) -> bool:
    """Whether a cell could be the start of one like the others in its column (n,)."""
    cell, start = column[row], max(row - _ABOVE, 0)
    others = np.delete(column[start : row + _ABOVE], row - start)
    if is_blank(column[row : row + 1])[0] or not len(others := others[~is_blank(others)]):
        return True
    if is_labels(column):
        return cell not in others or any(k != cell and k.startswith(cell) for k in {*others})
    if (others % 1).any():
        return len(f"{cell:.15g}") < np.median([len(f"{each:.15g}") for each in others])
    return bool(0 < 10 * abs(cell) <= 3 * np.abs(others).max())


def swayed(without: Sequence[Result], whole: Sequence[Result]) -> bool:
    """Whether the line changes a conclusion, or moves an estimate by about a standard error."""
    if len(without) != len(whole):
        return any(found for found, _, _ in whole)
    pairs = zip(without, whole, strict=True)
    return any(old[0] != new[0] or abs(new[1] - old[1]) > old[2] / 7 for old, new in pairs)
