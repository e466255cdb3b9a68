"""The cells of a user's table, as columns of numbers or of labels.

A column of numbers is a float array with NaN for a blank. A column of labels is an object array of
strings with "" for a blank.
"""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from ewa_pp.core import InputError, tiles
from ewa_pp.data import MAX_MAGNITUDE
from ewa_pp.tables import dates

Table = dict[str, np.ndarray]
Role = Literal["number", "label", "either", "code"]  # codes are labels among which NA is a blank
Place = Callable[[int], str]

NUMBER = re.compile(r"[-+]?((\d++\.?\d*+|\.\d++)(e[-+]?\d++)?|inf|infinity)", re.I)
_YES = "1 true t yes y success on ja j wahr oui vrai sí si sim"
_NO = "0 false f no n failure off nein falsch non faux não nao nee"
OBVIOUS = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)
# How programs write a blank among numbers.
NO_NUMBER = ("NA", "NaN", "nan", "N/A", "n/a", "#N/A", "NULL", "null", "<NA>", "\\N", "#DIV/0!")
BLOCK, UNITS = "(block)", "(units)"  # the columns that pooling adds
UNSHARED = "unshared"  # in a frame's attrs: nothing will change it, so its cells need no copy
_WORDS = {"true": 1.0, "false": 0.0, "": np.nan}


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
    blocks = (column[some] for some in tiles(len(column)))
    return all(
        (np.isin(k, ("", *NO_NUMBER)) if is_labels(k) else np.isnan(k)).all() for k in blocks
    )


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


def labels_in(table: Table, earlier: Table, skipped: str | None) -> Table:
    """Each column of labels that is not `skipped`, after its `earlier` ones, without repeats."""
    return {
        name: pd.unique(np.concatenate([earlier.get(name, column[:0]), pd.unique(column)]))
        for name, column in table.items()
        if is_labels(column) and name != skipped
    }


def joined(old: Table, new: Table) -> Table:
    """One table after another. An old column that is still unsettled takes the new one's kind."""

    def earlier(name: str) -> np.ndarray:
        if name in old and old[name].dtype == new[name].dtype:
            return old[name]
        return np.full(size(old), "" if is_labels(new[name]) else np.nan, new[name].dtype)

    return {name: np.concatenate([earlier(name), column]) for name, column in new.items()}


def differences(old: Table, new: Table) -> dict[str, np.ndarray]:
    """By column, the rows (n,) at which `new`, which is no shorter, departs from `old`."""
    found = {}
    for name, before in old.items():
        now = new[name][: len(before)]
        if not is_labels(now) and _unsettled(before):
            before = np.full(len(before), np.nan)
        found[name] = changed = before != now
        changed[changed] = ~(is_blank(before[changed]) & is_blank(now[changed]))
    return found


def first_difference(old: Table, new: Table) -> tuple[int, str] | None:
    """The first such row, and its column."""
    each = differences(old, new).items()
    return min(((int(rows.argmax()), name) for name, rows in each if rows.any()), default=None)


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
    """A function that names the row at a position. An index of text may identify people."""
    index = frame.index

    def place(position: int) -> str:
        if index.names == ["file", "line"]:
            return "line {1} of {0!r}".format(*index[position])
        if index.dtype.kind not in "iu" or index.name not in (None, "line"):
            return f"position {position}, counting from 0"
        where = f"{'line' if index.name == 'line' else 'row'} {index[position]}"
        return where if index.is_unique else f"{where} (position {position}, counting from 0)"

    return place


def matched(wanted: Collection[str], header: Sequence[str]) -> dict[str, int]:
    """Where each name stands: as it is, or else as the only one alike but for case and spaces."""
    exact, alike = {name: k for k, name in enumerate(header)}, dict[str, list[int]]()
    found = {name: exact[name] for name in wanted if name in exact}
    if absent := [name for name in wanted if name not in exact]:
        for k, name in enumerate(header):
            if name not in found:
                alike.setdefault(re.sub(r"[\s_-]", "", likeness(name)), []).append(k)
    for name in absent:
        if len(at := alike.pop(re.sub(r"[\s_-]", "", likeness(name)), [])) == 1:
            found[name] = at[0]
    return found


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


def _number(label: str, words: Mapping[str, float] = _WORDS) -> float | None:
    return float(label) if NUMBER.fullmatch(label) else words.get(label.lower())


def _from_text(name: str, labels: np.ndarray, role: Role, place: Place) -> np.ndarray:
    """Text as numbers, unless most of its distinct values are words and the role allows labels."""
    binary = role == "number" and all(
        k.lower() in OBVIOUS or k in ("", *NO_NUMBER) for k in pd.unique(labels)
    )
    numbers = _each_distinct(
        labels, partial(_number, words=_WORDS | OBVIOUS if binary else _WORDS), np.nan
    )
    strays = np.equal(numbers, np.array(None))
    absent = np.isin(labels, NO_NUMBER)
    if role == "number" or (~strays & (labels != "")).any():
        numbers[absent], strays = np.nan, strays & ~absent
    if not strays.any():
        return numbers.astype(float)
    distinct, row = set(labels) - {""}, int(strays.argmax())
    odd = set(labels[strays]) - set(NO_NUMBER)
    if 2 * len(days := {text for text in odd if dates.DATE.fullmatch(text)}) > len(distinct):
        row = next(k for k, label in enumerate(labels) if label in days)
        raise dates.refusal(name, labels[row], place(row))
    digits = {text for text in odd if re.fullmatch(r"\W{0,2}\d[\d.,' ]*\W{0,2}", text)}
    if role == "either" and 2 * sum(_number(x) is None for x in distinct - digits) > len(distinct):
        return labels
    advice = "If it stands for a missing value, blank it or name it with --missing"
    if unit := re.fullmatch(r"[-+]?[\d.,]+ ?([^\d\s]{1,8})", labels[row]):
        same = all(text.endswith(unit[1]) for text in odd) and len(odd) == len(distinct - {"0"})
        advice = f"To drop the unit, give --strip {unit[1]!r}" if same else "Write one unit only"
    advice += f"; if the column holds labels, write C({name})" if role == "either" else ""
    raise InputError(
        f"column {name!r} has {labels[row][:60]!r} at {place(row)}, which is not a number. {advice}"
    )


def _column(name: str, series: pd.Series, role: Role, place: Place, copy: bool) -> np.ndarray:
    kind = series.dtype.kind
    if role == "code":
        return _each_distinct(
            series, lambda k: "" if (own := label_of(k)) in NO_NUMBER else own, ""
        )
    if role == "label" or (role == "either" and series.dtype == "category"):
        return as_labels(series)
    if kind == "M" and len(found := series.dropna()):
        raise dates.refusal(name, str(found.iloc[0]), place(int(series.notna().argmax())))
    if kind in "mc":
        raise InputError(f"column {name!r} has the type {series.dtype}: turn it into real numbers")
    if kind in "biuf":
        column = series.to_numpy(dtype=float, na_value=np.nan, copy=copy)
    else:
        column = _from_text(name, as_labels(series), role, place)
    if not is_labels(column) and (huge := np.abs(column) > MAX_MAGNITUDE).any():
        row = int(huge.argmax())
        raise InputError(
            f"column {name!r} is {column[row]:g} at {place(row)}, but must be a finite number, of "
            f"size at most {MAX_MAGNITUDE:g}"
        )
    return column


def read_cells(
    frame: pd.DataFrame, roles: Mapping[str, Role], earlier: Table, limits: Iterable[float] = ()
) -> Table:
    """The columns named in `roles`. One that has values in `earlier` keeps its kind.

    A short float that is as near as it can be to one of the `limits` of comparisons equals it.
    """
    require_columns(roles, frame.columns)
    names, place, table = [str(name) for name in frame.columns], places_in(frame), {}
    for name, role in roles.items():
        if role == "either" and name in earlier and not _unsettled(earlier[name]):
            role = "label" if is_labels(earlier[name]) else "number"
        series = frame.iloc[:, names.index(name)]
        try:
            table[name] = _column(name, series, role, place, not frame.attrs.get(UNSHARED))
        except TypeError as error:
            raise InputError(f"column {name!r} must hold numbers or labels: {error}") from None
        kind = getattr(series.dtype, "numpy_dtype", series.dtype)
        if kind in (np.float32, np.float16) and not is_labels(column := table[name]):
            with np.errstate(over="ignore"):
                for limit in limits:
                    column[column == float(kind.type(limit))] = limit
    return table
