"""A table's own ways to write blanks, dates, numbers and labels, made plain."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from ewa_pp.core import InputError, only_if
from ewa_pp.readers import numerals
from ewa_pp.readers.grid import TEXT
from ewa_pp.readers.numerals import COMMA, OTHER, POINT, Numerals
from ewa_pp.readers.part import Part
from ewa_pp.readers.request import HEAD, Reading, Request
from ewa_pp.tables import dates
from ewa_pp.tables.cells import NUMBER, label_of, likeness, listing, places_in

_IN_PER_CENT = re.compile(r"%|pct|per ?cent", re.I)
_DOTTED = re.compile(r"\d\d?\.\d\d?\.\d{2,4}\b")
_MOST_LEVELS = 200
_WRITTEN = {POINT: "1,234.5", COMMA: "1.234,5"}


def as_text(column: pd.Series) -> Any:
    """A column as Arrow's text, if it holds text alone. A blank is ""."""
    if column.dtype != TEXT and pd.api.types.infer_dtype(column) != "string":
        return None
    cells = pa.chunked_array(pa.array(column, pa.string(), from_pandas=True))
    return cells if column.dtype == TEXT else compute.utf8_trim_whitespace(cells.fill_null(""))


def _each_distinct(cells: Any, change: Callable[[pa.Array], Any]) -> Any:
    """Text (n,) after a `change` of its distinct cells, which gives None to leave them."""
    coded = cells.combine_chunks().dictionary_encode()
    found = change(coded.dictionary)
    if found is None or (found := pa.array(found, pa.string())).equals(coded.dictionary):
        return cells
    return pa.chunked_array(found.take(coded.indices))


def without_missing(column: pd.Series, codes: Sequence[str]) -> pd.Series:
    """A column with blanks for some `codes`. -999 is also -999.0."""
    numbers = [float(c) for code in codes if NUMBER.fullmatch(c := code.replace(COMMA, POINT))]
    at, distinct = pd.factorize(column)
    labels = pd.Series([*map(str, distinct), ""], dtype=object).str.strip()
    values = pd.to_numeric(labels.str.replace(r",(0{1,2})$", r".\1", regex=True), errors="coerce")
    gone = (labels.isin(codes) | values.isin(numbers)).to_numpy()[at]
    return column.mask(gone, "" if column.dtype == TEXT else None) if gone.any() else column


class Speller:
    """Rewrites the wanted columns of one `part`."""

    def __init__(self, part: Part, request: Request, reading: Reading) -> None:
        self.part, self.request, self.reading = part, request, reading
        self.options = reading.options
        self._doubtful: dict[str, Numerals] = {}
        self._shown: set[str] = set()
        self._all_seen = False

    def _at(self, name: str) -> Callable[[str], str]:
        frame = self.part.frame
        return lambda cell: places_in(frame)(as_text(frame[name]).index(cell).as_py())

    def _first(self) -> str | None:
        """Whether the day or the month comes first, by any of the file's dates."""
        found = {dates.first_of([*column]) for column in zip(*self.part.head, strict=False)}
        found -= {None}
        return found.pop() if len(found) == 1 else None

    def _dates(self, name: str, distinct: pa.Array) -> list[str] | None:
        """Dates that are ambiguous stay as they are: they may be wanted only as labels."""
        labels, form = distinct.to_pylist(), self.options.date_format
        if form is not None:
            return dates.by_format(labels, form)
        pinned, own = self.reading.settled.get(name), dates.first_of(labels)
        if pinned in ("day", "month") and own not in (None, pinned):
            raise InputError(
                f"the dates in column {name!r} were read with the {pinned} first, but some now "
                f"have the {own} first. Correct those, or give --date-format with %d, %m and %Y"
            )
        first = own or (pinned if pinned in ("day", "month") else self._first())
        if (found := dates.as_iso(labels, first)) is not None and found != labels:
            was, now = next(pair for pair in zip(labels, found, strict=True) if pair[0] != pair[1])
            self.reading.say(f"dates as in {was} for {now}")
            self.reading.settled |= {name: first} if first else {}
        return found

    def _mark(self, name: str, column: Numerals) -> str | None:
        """The decimal mark that is given, remembered or shown. A conflict is refused."""
        options, pinned = self.options, self.reading.settled.get(name)
        if options.decimal or options.thousands:
            mark, why = options.decimal or OTHER.get(options.thousands or "", ""), "as was given"
            if options.thousands == "none" and not mark:
                mark = COMMA if "," in column.example(column.marked) else POINT
            if mark:
                numerals.require_fit(name, column, mark, why, self._at(name))
                return mark
        if pinned in OTHER:
            numerals.require_fit(name, column, pinned, "as in the earlier rows", self._at(name))
            return pinned
        if not (shown := column.shown):
            return None
        mark = max(sorted(shown), key=lambda each: column.only(each).sum())
        why = f"as in {column.example(column.only(mark))!r}"
        numerals.require_fit(name, column, mark, why, self._at(name))
        return mark

    def _written(self, name: str, column: Numerals, mark: str, affix: str) -> pa.Array:
        per_cent = affix == "%" and not _IN_PER_CENT.search(name)
        if affix:
            self.reading.say(f"{affix} in {name!r}" + only_if(per_cent, " as hundredths"))
        if column.marked.any():
            self._shown.add(mark)
            self.reading.settled[name] = mark
            if mark == COMMA or "," in column.example(column.marked) or self.part.sep == ";":
                self.reading.say(f"numbers as in {_WRITTEN[mark]}")
        return column.plain(mark, per_cent)

    def _label_numbers(self, name: str, column: Numerals) -> pa.Array | None:
        """Labels lose only a decimal comma, and what is to be stripped."""
        known, options = self.request.levels.get(name, ()), self.options
        given = options.decimal == COMMA or options.thousands or options.strip
        comma = column.shown == {COMMA} and self.part.sep not in (COMMA, None)
        if column.affix != "" or not (given or comma) or any(COMMA in label for label in known):
            return None
        mark = options.decimal or OTHER.get(options.thousands or "") or (COMMA if comma else POINT)
        return column.plain(mark, False)

    def _numbers(self, name: str, distinct: pa.Array, open_cell: str | None) -> pa.Array | None:
        """A cell that may be cut off has no say in how its column is read."""
        column = whole = Numerals(distinct, self.options.strip)
        if name in (self.request.labels or ()):
            return self._label_numbers(name, column)
        if open_cell is not None and len(distinct) > 2 and distinct[-1].as_py() == open_cell:
            column = Numerals(distinct[:-1], self.options.strip)
        if whole.affix is None and column.affix is not None:  # it stays text, and is held back
            return pa.concat_arrays(
                [self._numbers(name, distinct[:-1], None) or distinct[:-1], distinct[-1:]]
            )
        if whole.affix is None:
            return None
        mark = self._mark(name, column if column.marked.any() else whole)
        if mark is None and whole.marked.any():
            counts = name in self.request.counts
            dotted = any(_DOTTED.match(cell) for row in self.part.head[:5] for cell in row)
            others = numerals.shown_by(self.part.head[:-1])
            if self.part.sep == COMMA and COMMA not in whole.example(whole.marked):
                others &= {POINT}  # a decimal comma would need quotation marks
            others = {*self._shown} or others
            if whole.jumps and (self.part.sep, *others) != (COMMA, POINT):
                others -= {*whole.example(whole.marked)}  # they may be of versions, or lists
            likely = whole.likely(self.part.sep, counts, dotted)
            mark = others.pop() if len(others) == 1 and not (counts and likely) else likely
            if mark is None or not self._all_seen:
                self._doubtful[name] = whole
                return None
        return self._written(name, whole, mark or POINT, whole.affix)

    def _text(self, name: str, cells: Any) -> Any:
        options, head = self.options, [cell for cell in cells[:HEAD].to_pylist() if cell]
        if head and not any(map(re.compile(r"\d").search, head)) and not options.date_format:
            return cells
        known = self.request.levels.get(name, ())
        dated = sum(map(bool, map(dates.DATE.fullmatch, head))) * 2 > len(head)
        if options.date_format or dated:
            as_written = any(dates.DATE.fullmatch(k) and not dates.is_iso(k) for k in known)
            if options.date_format or not (as_written or all(map(dates.is_iso, head))):
                before = cells
                cells = _each_distinct(cells, lambda distinct: self._dates(name, distinct))
                dated = dated or cells is not before
            if dated:
                return cells
        usual = COMMA not in (options.decimal, self.reading.settled.get(name))
        if (
            usual
            and options.thousands != POINT
            and (floats := numerals.as_floats(cells)) is not None
        ):
            if name in (self.request.labels or ()):
                return cells
            if numerals.points_are_plain(cells):
                if (floats > np.floor(floats)).any():
                    self._shown.add(POINT)
                    self.reading.settled[name] = POINT
                return cells if self.request.labels is None else floats
        if len({*head}) > HEAD / 2 and Numerals(pa.array(head), options.strip).affix is None:
            return cells  # identifiers
        open_cell = cells[-1].as_py() if name == self.part.open_end else None
        found = _each_distinct(cells, lambda distinct: self._numbers(name, distinct, open_cell))
        if self.request.labels is None or name in self.request.labels or name in self._doubtful:
            return found
        return found if (floats := numerals.as_floats(found)) is None else floats

    def plain(self) -> dict[str, Any]:
        """The columns (n,) that change: as Arrow's text, as floats, or as a series."""
        found: dict[str, Any] = {}
        texts = {}
        for name, column in self.part.frame.items():
            if self.request.wants(name := str(name)):
                if self.options.missing:
                    column = found[name] = without_missing(column, [*self.options.missing])
                if column.dtype.kind in "OU" and (cells := as_text(column)) is not None:
                    texts[name] = cells
                    found |= {name: new} if (new := self._text(name, cells)) is not cells else {}
        doubtful, self._doubtful, self._all_seen = self._doubtful, {}, True
        for name in doubtful:  # a later column may have shown the mark
            found[name] = self._text(name, texts[name])
        for name, each in self._doubtful.items():
            cell = each.example(each.marked)
            raise numerals.both_readings(name, cell, self._at(name)(cell))
        return found


def one_spelling(column: pd.Series, known: Sequence[str], reading: Reading) -> pd.Series | None:
    """Labels that differ only in case, width or a final stop, as the known or the commonest one.

    Known labels are never merged. Nor are the only labels of a column, such as AA, Aa and aa.
    """
    if column.dtype.kind not in "OU" or (column.dtype == "category" and not known):
        return None
    codes, distinct = pd.factorize(column)
    if len(distinct) > _MOST_LEVELS:
        return None
    labels, counts = [*map(label_of, distinct)], np.bincount(codes + 1, minlength=1)[1:]
    common = [labels[k] for k in np.argsort(-counts, kind="stable")]
    chosen = {likeness(label): label for label in [*known, *common][::-1]}
    if len(chosen.keys() - {""}) < 2:
        return None
    twins = {likeness(label) for label in known if chosen[likeness(label)] != label} | {""}
    found = [k if k in known or likeness(k) in twins else chosen[likeness(k)] for k in labels]
    if not (pairs := {old: new for old, new in zip(labels, found, strict=True) if old != new}):
        return None
    reading.say(f"{listing(pairs, 3)} in {column.name!r} as {listing(pairs.values(), 3)}")
    return pd.Series(np.array([*found, ""], dtype=object)[codes], column.index, object)
