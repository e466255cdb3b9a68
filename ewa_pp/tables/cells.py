"""The cells of a user's table, as columns of numbers or of labels.

A column of numbers is a float array with NaN for a blank. A column of labels is an object array of
strings with "" for a blank.
"""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from ewa_pp.core import InputError
from ewa_pp.data import MAX_MAGNITUDE
from ewa_pp.tables import dates, numerals

Table = dict[str, np.ndarray]
Role = Literal["number", "label", "either", "code"]  # codes are labels among which NA is a blank
Place = Callable[[int], str]

OBVIOUS = {"1": "0", "true": "false", "yes": "no", "y": "n", "success": "failure"}
BLOCK, UNITS = "(block)", "(units)"  # the columns that pooling adds
_FEW_LEVELS = 10
_WORDS = {"true": 1.0, "false": 0.0, "": np.nan}
_NO_NUMBER = ("NA", "NaN", "nan")  # how R and NumPy write a blank among numbers


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted, for a message."""
    shown = [repr(str(item)[:60]) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def label_of(value: object) -> str:
    """A value as a label: without stray spaces, and the same for 3 and 3.0."""
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    return re.sub(r"^(-?\d++)\.0++$", r"\1", text)


def likeness(label: str) -> str:
    """What two spellings of one label share: case, width, hidden marks and a final stop aside."""
    shown = filter(str.isprintable, unicodedata.normalize("NFKC", label))
    return "".join(shown).casefold().rstrip(".,; ")


def _each_distinct(values: Any, convert: Callable[[Any], Any], blank: Any) -> np.ndarray:
    codes, distinct = pd.factorize(values)
    return np.array([*map(convert, distinct), blank], dtype=object)[codes]


def as_labels(values: Any) -> np.ndarray:
    """Any column (n,) as labels."""
    return _each_distinct(values, label_of, "")


def is_labels(column: np.ndarray) -> bool:
    """Whether a column holds labels."""
    return column.dtype == object


def is_blank(column: np.ndarray) -> np.ndarray:
    """Which cells of a column (n,) are blank."""
    return column == "" if is_labels(column) else np.isnan(column)


def _unsettled(column: np.ndarray) -> bool:
    """Whether a column has held nothing yet that tells numbers from labels."""
    blank = np.isin(column, ("", *_NO_NUMBER)) if is_labels(column) else np.isnan(column)
    return bool(blank.all())


def examples(table: Table) -> Table:
    """A cell of each column that is settled, which `read_cells` can take as its earlier rows."""
    found = {k: np.array(["a"], object) if is_labels(c) else np.ones(1) for k, c in table.items()}
    return {name: cell for name, cell in found.items() if not _unsettled(table[name])}


def size(table: Table) -> int:
    """The number of rows."""
    return len(next(iter(table.values()), ()))


def select(table: Table, rows: slice | np.ndarray) -> Table:
    """Some rows of a table."""
    return {name: column[rows] for name, column in table.items()}


def joined(old: Table, new: Table) -> Table:
    """One table after another. An old column that is still unsettled takes the new one's kind."""

    def earlier(name: str) -> np.ndarray:
        if name in old and old[name].dtype == new[name].dtype:
            return old[name]
        return np.full(size(old), "" if is_labels(new[name]) else np.nan, new[name].dtype)

    return {name: np.concatenate([earlier(name), column]) for name, column in new.items()}


def first_difference(old: Table, new: Table) -> tuple[int, str] | None:
    """The first row and column at which `new`, which is no shorter, departs from `old`."""
    found = []
    for name, before in old.items():
        now = new[name][: len(before)]
        if not is_labels(now) and _unsettled(before):
            before = np.full(len(before), np.nan)
        differs = (before != now) & ~(is_blank(before) & is_blank(now))
        if differs.any():
            found.append((int(differs.argmax()), name))
    return min(found, default=None)


def strictest(uses: Iterable[tuple[str, Role]]) -> dict[str, Role]:
    """What each column must hold to serve all its `uses`."""
    roles: dict[str, Role] = {}
    order = ("number", "either", "code", "label")
    for name, role in uses:
        roles[name] = min(roles.get(name, role), role, key=order.index)
    return roles


def label_columns(roles: Mapping[str, Role], earlier: Table) -> list[str]:
    """The columns in which a number would be read as a label."""
    held = [name for name, column in earlier.items() if is_labels(column)]
    return sorted({*held, *(name for name, role in roles.items() if role in ("label", "code"))})


def places_in(frame: pd.DataFrame) -> Place:
    """A function that names the row at a position, by the frame's own index."""
    index = frame.index

    def place(position: int) -> str:
        where = f"{'line' if index.name == 'line' else 'row'} {index[position]}"
        return where if index.is_unique else f"{where} (position {position}, counting from 0)"

    return place


def require_columns(wanted: Iterable[str], present: Iterable[object], advice: str = "") -> None:
    """Refuse a header in which a wanted name is absent or repeated."""
    names = [str(name) for name in present]
    counts = Counter(names)
    for name in wanted:
        if counts[name] > 1:
            raise InputError(f"there are {counts[name]} columns named {name!r}")
        if not counts[name]:
            folded = {other.casefold(): other for other in names}
            close = difflib.get_close_matches(name.casefold(), folded, 1, 0.7)
            hint = f" Did you mean {folded[close[0]]!r}?" if close else advice
            hint = " It comes with pooled rows, so give --pool." if name in (BLOCK, UNITS) else hint
            shown = listing(names, 25) or "none"
            raise InputError(f"there is no column {name!r}; the columns are {shown}.{hint}")


def _number(label: str) -> float | None:
    return float(label) if numerals.NUMBER.fullmatch(label) else _WORDS.get(label.lower())


def _from_text(name: str, labels: np.ndarray, role: Role, place: Place) -> np.ndarray:
    """Text as numbers, unless most of its distinct values are words and the role allows labels."""
    numbers = _each_distinct(labels, _number, np.nan)
    strays = np.equal(numbers, np.array(None))
    absent = np.isin(labels, _NO_NUMBER)
    if role == "number" or (~strays & (labels != "")).any():
        numbers[absent], strays = np.nan, strays & ~absent
    if not strays.any():
        return numbers.astype(float)
    distinct, row = set(labels) - {""}, int(strays.argmax())
    odd = set(labels[strays]) - set(_NO_NUMBER)
    if 2 * len(days := {text for text in odd if dates.DATE.fullmatch(text)}) > len(distinct):
        row = next(k for k, label in enumerate(labels) if label in days)
        raise dates.refusal(name, labels[row], place(row))
    marked = numerals.with_marks(odd)
    if role == "either" and 2 * sum(_number(x) is None for x in distinct - marked) > len(distinct):
        return labels
    advice = "If it stands for a missing value, blank it or name it with --missing"
    advice = numerals.advice(labels[row], distinct) if labels[row] in marked else advice
    if role == "either" and (labels[row] not in marked or len(distinct) <= _FEW_LEVELS):
        advice += f"; if the column holds labels, write C({name}) in the formula"
    raise InputError(
        f"column {name!r} has {labels[row][:60]!r} at {place(row)}, which is not a number. {advice}"
    )


def _column(name: str, series: pd.Series, role: Role, place: Place) -> np.ndarray:
    kind = series.dtype.kind
    if role == "code":
        labels = as_labels(series)
        return np.where(np.isin(labels, _NO_NUMBER), "", labels)
    if role == "label" or (role == "either" and series.dtype == "category"):
        return as_labels(series)
    if kind == "M" and len(found := series.dropna()):
        raise dates.refusal(name, str(found.iloc[0]), place(int(series.notna().argmax())))
    if kind in "mc":
        raise InputError(f"column {name!r} has the type {series.dtype}: turn it into real numbers")
    if kind in "biuf":
        column = series.to_numpy(dtype=float, na_value=np.nan, copy=True)
    else:
        column = _from_text(name, as_labels(series), role, place)
    if not is_labels(column) and (huge := np.abs(column) > MAX_MAGNITUDE).any():
        row = int(huge.argmax())
        raise InputError(
            f"column {name!r} is {column[row]:g} at {place(row)}, but must be a finite number, of "
            f"size at most {MAX_MAGNITUDE:g}"
        )
    return column


def read_cells(frame: pd.DataFrame, roles: Mapping[str, Role], earlier: Table) -> Table:
    """The columns named in `roles`. One that has values in `earlier` keeps its kind."""
    require_columns(roles, frame.columns)
    names, place, table = [str(name) for name in frame.columns], places_in(frame), {}
    for name, role in roles.items():
        if role == "either" and name in earlier and not _unsettled(earlier[name]):
            role = "label" if is_labels(earlier[name]) else "number"
        try:
            table[name] = _column(name, frame.iloc[:, names.index(name)], role, place)
        except TypeError as error:
            raise InputError(f"column {name!r} must hold numbers or labels: {error}") from None
    return table
