"""Copies that only the whole table shows: by an unused identifier, or across its parts."""

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from ewa_pp.readers.request import HEAD, Reading, Request
from ewa_pp.tables.cells import as_labels, listing

_FEWEST = 20  # rows, from which a likeness is no coincidence


def _hashes(frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    labels = pd.DataFrame({name: as_labels(frame[name]) for name in names}, dtype=object)
    return hash_pandas_object(labels, index=False).to_numpy()


def repeating_column(frame: pd.DataFrame, request: Request) -> str | None:
    """The first column, if it is unused, and rows that share its cell have the same outcomes."""
    outcomes = [name for name in request.outcomes if name in frame]
    if not outcomes or request.wants(first := str(frame.columns[0])) or len(frame) < 2 * _FEWEST:
        return None
    some = frame[[first, *outcomes]]
    if len(frame) > 10 * HEAD:
        some = some[some[first].isin(some[first].iloc[: 10 * HEAD].unique())].iloc[: 250 * HEAD]
    again = some.duplicated(first).sum()
    if 3 * again < len(some) or len(some) - again < _FEWEST:
        return None
    codes = pd.factorize(_hashes(some, outcomes))[0]
    shares = np.bincount(codes) / len(some)
    firsts = pd.Series(codes).groupby(pd.factorize(some[first])[0]).transform("first")
    expected = again * (1 - shares @ shares)
    return first if expected > _FEWEST * (1 + (codes != firsts).sum()) else None


def without_union(
    frames: dict[str, pd.DataFrame], request: Request, reading: Reading
) -> dict[str, pd.DataFrame]:
    """Where one part holds just the rows of all the others: that one, or else the others."""
    name = max(frames, key=lambda key: len(frames[key]))
    whole, others = frames[name], {key: frame for key, frame in frames.items() if key != name}
    if len(others) < 2 or not _FEWEST <= len(whole) == sum(map(len, others.values())):
        return frames
    wanted = [k for k in whole if request.wants(k) and all(k in f for f in others.values())]
    varied = [k for k in wanted if whole[k].nunique(dropna=False) > 1]
    if not varied:
        return frames
    theirs = np.concatenate([_hashes(frame, varied) for frame in others.values()])
    if (np.sort(theirs) != np.sort(_hashes(whole, varied))).any():
        return frames
    gone, kept = (others, {name: whole}) if varied == wanted else ({name: whole}, others)
    reading.left_out.append(f"{listing(gone)} (the same rows as {listing(kept)})")
    return kept
