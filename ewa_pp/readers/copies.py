"""Copies that only the whole table shows: by an unused identifier, or across its parts."""

import re

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from ewa_pp.readers.request import HEAD, Reading, Request
from ewa_pp.tables.cells import as_labels, listing

_FEWEST = 20  # rows, from which a likeness is no coincidence
_ALL = re.compile(r"\b(all|both|total|combined)\b", re.I)


def _hashes(frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    labels = pd.DataFrame({name: as_labels(frame[name]) for name in names}, dtype=object)
    return hash_pandas_object(labels, index=False).to_numpy()


def _agree(rows: pd.DataFrame, ids: np.ndarray, names: list[str]) -> bool:
    """Whether rows with one of the `ids` (n,) differ in some columns far less than by chance."""
    codes = pd.factorize(_hashes(rows, names))[0]
    shares, firsts = np.bincount(codes) / len(rows), np.unique(ids, return_index=True)[1]
    expected = (len(rows) - len(firsts)) * (1 - shares @ shares)
    return bool(expected > _FEWEST * (1 + (codes != codes[firsts][ids]).sum()))


def repeating_column(frame: pd.DataFrame, request: Request) -> str | None:
    """The first column, if it is unused, and rows that share its cell are alike in all that is.

    That it tells the outcome is not enough: so does an order's number, or a score.
    """
    outcomes = [name for name in request.outcomes if name in frame]
    others = [name for name in frame if request.wants(name) and name not in outcomes]
    if not (outcomes and others) or request.wants(first := str(frame.columns[0])):
        return None
    if len(some := frame) > 10 * HEAD:
        some = some[some[first].isin(some[first].iloc[: 10 * HEAD].unique())].iloc[: 250 * HEAD]
    ids, distinct = pd.factorize(as_labels(some[first]))
    if not _FEWEST <= len(distinct) <= 2 * len(some) / 3:
        return None
    return first if _agree(some, ids, outcomes) and _agree(some, ids, others) else None


def without_union(
    frames: dict[str, pd.DataFrame], request: Request, reading: Reading
) -> dict[str, pd.DataFrame]:
    """Where one part holds just the rows of all the others: that one, or else the others."""
    name = max(frames, key=lambda key: len(frames[key]))
    whole, others = frames[name], {key: frame for key, frame in frames.items() if key != name}
    if len(others) < 2 or not _FEWEST <= len(whole) == sum(map(len, others.values())):
        return frames
    shared = [
        k for k in whole if k not in ("file", "sheet") and all(k in f for f in others.values())
    ]
    if not (varied := [k for k in shared if whole[k].nunique(dropna=False) > 1]):
        return frames
    own, theirs = _hashes(whole, varied), [_hashes(frame, varied) for frame in others.values()]
    sure = len(np.unique(own)) >= _FEWEST or _ALL.search(name)  # a few counts may agree by chance
    if not sure or (np.sort(np.concatenate(theirs)) != np.sort(own)).any():
        return frames
    named = any(request.wants(k) and k not in varied for k in whole)
    gone, kept = ({name: whole}, others) if named else (others, {name: whole})
    reading.left_out.append(f"{listing(gone)} (the same rows as {listing(kept)})")
    return kept
