"""Rows that say that they are totals of other rows."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from ewa_pp.readers.request import HEAD, Reading, Request
from ewa_pp.readers.spelling import as_text
from ewa_pp.tables.cells import NUMBER, places_in
from ewa_pp.tables.dates import DATE

_TOTAL = (
    r"^((\w+ )?(sub)?tota(l|ls|le|al)|sum|summe|gesamt\w*|overall|all|average|mean|median"
    r"|合計|合计|итого)([ :(].*)?$"
)
_FOOT = 4  # the last rows, where an average may stand


def _marked(column: pd.Series) -> np.ndarray | None:
    """Which cells (n,) say Total. A column may hold dates or numbers beside its text."""
    if column.dtype.kind not in "OU" or (column.dtype == "category" and len(column) > 10**5):
        return None
    if (cells := as_text(column)) is None:
        cells = pa.array([cell.strip() if isinstance(cell, str) else "" for cell in column])
    if not compute.any(compute.greater_equal(cells, "A")).as_py():
        return None
    few = len(compute.unique(cells[:HEAD])) < HEAD / 2
    distinct = compute.unique(cells) if few else cells
    marks = distinct.filter(compute.match_substring_regex(distinct, _TOTAL, ignore_case=True))
    return np.asarray(compute.is_in(cells, compute.unique(marks))) if len(marks) else None


def _add_up(frame: pd.DataFrame, marked: np.ndarray) -> bool:
    """Whether in some column the marked rows are the largest, and hold the others once or twice."""
    for _, column in frame.items():
        digits = column.astype(str).str.replace(r"[^\d.,-]", "", regex=True)
        for marks in ",", ".", ".,":
            text = digits.str.replace(f"[{marks}]", "", regex=True).str.replace(",", ".")
            values = pd.to_numeric(text.astype(object), errors="coerce").fillna(0).to_numpy(float)
            total, rest = values[marked], values[~marked]
            if (
                total.max() > rest.max() > 0
                and np.isclose(total.sum(), [1, 2] * rest.sum(keepdims=True), 1e-9).any()
            ):
                return True
    return False


def without_totals(frame: pd.DataFrame, request: Request, reading: Reading) -> pd.DataFrame:
    """A row is a total if it says so among dates or numbers, or says so and adds up.

    Among labels the word alone proves nothing: a hip replacement may be total.
    """
    if marks := [*reading.options.skip_marked]:
        marked = frame.astype(object).isin(marks).any(axis=1).to_numpy()
        frame = reading.without(frame, marked, "marked", places_in(frame))
    for name in frame.columns:
        if (marked := _marked(frame[name])) is None or marked.all():
            continue
        label = str(frame[name][marked].iloc[0]).strip()
        average = re.match("average|mean|median", label, re.I)
        if label in request.levels.get(name, ()) or (average and marked[:-_FOOT].any()):
            continue
        others = frame[name][~marked][:HEAD].dropna().astype(str).str.strip()
        plain = np.mean([bool(DATE.fullmatch(c) or NUMBER.fullmatch(c)) for c in others] or [False])
        rest = frame[marked].drop(columns=name).astype(str)
        says = bool(average or re.search("tota|sum|gesamt", label, re.I))
        few = 2 * marked.sum() < len(frame)
        alone = marked[-1] and marked.sum() == 1 and (rest == "").any(axis=None)
        if (says and few and (plain > 0.9 or alone)) or (not average and _add_up(frame, marked)):
            frame = reading.without(frame, marked, "a total", places_in(frame))
    return frame
