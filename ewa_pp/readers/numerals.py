"""Numbers as people write them: with marks, signs, currencies and units.

A column is read with a decimal point or with a decimal comma. Most fit only one of the two. One
such as 1.237 fits both, and is read as the rest of its file shows, or else refused.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from ewa_pp.core import InputError, only_if
from ewa_pp.tables.cells import NO_NUMBER

POINT, COMMA = ".", ","
OTHER = {POINT: COMMA, COMMA: POINT}
_PARTS = (
    r"^(?P<open>\(?) ?(?P<sign>[-+]?) ?(?P<before>(?:[^\d\s.,()+-]{1,4}\.?)?) ?(?P<inner>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][-+]?\d+)?) ?"
    r"(?P<after>[^\d()+-]{0,8}?) ?(?P<trailing>-?)(?P<close>\)?)$"
)
_CURRENCY = re.compile(
    "AED|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|NGN|NOK|NZD|PLN|RMB|"
    r"RON|RUB|SEK|SGD|THB|TRY|USD|ZAR|Fr\.|[Kk]r\.?|Rs\.?|Rp|zł|Kč|円|元"
)
_MULTIPLES = ("k", "m", "b", "bn", "mm", "mio", "mn")
_MANY = 10  # distinct values, above which numbers with one unit are no factor
_BLANKS = pa.array(["", *NO_NUMBER])


def _fitting(decimal: str) -> str:
    """Thousands are marked in threes, or in the Indian way."""
    other = OTHER[decimal]
    whole = rf"\d+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d\d\d|[1-9]\d{{0,2}}(?:[{other}' ]\d\d\d)+"
    return rf"^(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$"


def _has(cells: Any, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def as_floats(cells: Any) -> np.ndarray | None:
    """Text (n,) as floats, if it holds only plain finite numbers and blanks."""
    with suppress(pa.ArrowInvalid):
        if np.isfinite(found := np.asarray(cells.cast("float64"))).all():
            return found
    with suppress(pa.ArrowInvalid):  # not by if_else, which some releases get wrong on sliced text
        known, found = pc.invert(pc.is_in(cells, _BLANKS)), np.full(len(cells), np.nan)
        found[np.asarray(known)] = numbers = np.asarray(cells.filter(known).cast("float64"))
        return found if np.isfinite(numbers).all() else None
    return None


def points_are_plain(cells: Any) -> bool:
    """Whether plain numbers (n,) have no point, or soon have one that cannot mark thousands."""
    head = cells[:1000]
    sure = _has(head, r"\.") & ~_has(head, r"^[-+]?[1-9]\d{0,2}\.\d\d\d$")
    return bool(sure.any()) or not pc.any(pc.match_substring(cells, ".")).as_py()


class Numerals:
    """The distinct `cells` (k,) of a column, taken apart. The texts in `strip` mean nothing."""

    def __init__(self, cells: pa.Array, strip: Collection[str] = ()) -> None:
        text = pc.utf8_normalize(cells, "NFKC")
        for affix in sorted(strip, key=len, reverse=True):
            affix = unicodedata.normalize("NFKC", affix)
            text = pc.utf8_trim_whitespace(
                pc.replace_substring(text, affix, "", max_replacements=1)
            )
        for mark, plain in ("−", "-"), ("–", "-"), ("’", "'"):
            text = pc.replace_substring(text, mark, plain)
        text = pc.replace_substring_regex(text, r"^(\p{Sc} *-|- *\p{Sc})$", "0")  # as in accounts
        self.cells, parts = cells, pc.extract_regex(text, _PARTS)
        self._parts = {
            f.name: p.fill_null("") for f, p in zip(parts.type, parts.flatten(), strict=True)
        }
        self.digits = self._parts["digits"]
        sound = self._is("open", "(") == self._is("close", ")")
        self.fits = {mark: sound & _has(self.digits, _fitting(mark)) for mark in OTHER}
        self.numeric = self.fits[POINT] | self.fits[COMMA]
        self.marked = self.numeric & _has(self.digits, r"[.,]")

    def _is(self, part: str, text: str) -> np.ndarray:
        return np.asarray(pc.equal(self._parts[part], text))

    @cached_property
    def _affixes(self) -> pa.Array:
        return pc.binary_join_element_wise(self._parts["before"], self._parts["after"], "")

    @cached_property
    def affix(self) -> str | None:
        """The one currency, per cent sign or unit of these numbers, if they are numbers at all."""
        filled = np.count_nonzero(~np.asarray(pc.is_in(self.cells, _BLANKS)))
        if 2 * self.numeric.sum() <= filled:
            return None
        nonzero = self.numeric & _has(self.digits, "[1-9]")
        found = pc.unique(self._affixes.filter(self.numeric)).to_pylist()
        if len(named := [*filter(None, found)]) != 1:
            return None if named else ""
        (affix,) = named
        scaled = affix == "¢" or affix[:-1].casefold() in _MULTIPLES
        if _CURRENCY.fullmatch(affix) or (unicodedata.category(affix[-1]) == "Sc" and not scaled):
            return affix
        everywhere = self._is("after", affix)[nonzero].all()
        many = self.numeric.sum() > _MANY and affix.casefold() not in _MULTIPLES
        return affix if everywhere and (affix == "%" or many) else None

    def only(self, decimal: str) -> np.ndarray:
        """Which cells (k,) fit this decimal mark, and not the other."""
        return self.fits[decimal] & ~self.fits[OTHER[decimal]]

    @property
    def shown(self) -> set[str]:
        """The decimal marks that some cell can only have."""
        return {mark for mark in OTHER if self.only(mark).any()}

    def example(self, among: np.ndarray) -> str:
        """The first of some cells (k,)."""
        return self.cells[int(among.argmax())].as_py()

    def plain(self, decimal: str, per_cent: bool) -> pa.Array:
        """The cells, with those that fit the `decimal` mark written plainly."""
        text = pc.replace_substring_regex(self.digits, f"[{OTHER[decimal]}' ]", "")
        text = pc.replace_substring(text, COMMA, POINT)
        minus = np.any([self._is(part, "-") for part in ("sign", "inner", "trailing")], axis=0)
        sign = pc.if_else(minus | self._is("open", "("), "-", "")
        text = pc.binary_join_element_wise(sign, text, "e-2" if per_cent else "", "")
        if per_cent:  # as the shortest text, so that 12% and 0.12 are one label
            fits = self.fits[decimal] & ~_has(self.digits, "[eE]")
            return pc.if_else(
                fits, pc.if_else(fits, text, "0").cast("float64").cast("string"), self.cells
            )
        return pc.if_else(self.fits[decimal], text, self.cells)

    @cached_property
    def _wholes(self) -> np.ndarray:
        """Those under a thousand that have no mark."""
        small = self.digits.filter(self.numeric & _has(self.digits, r"^[1-9]\d{0,2}$"))
        return np.asarray(small.cast("int64"))

    @cached_property
    def jumps(self) -> bool:
        """Whether those with no mark are far above the others read as decimals: 840, and 1.237."""
        leading = pc.replace_substring_regex(self.digits.filter(self.marked), r"\D.*", "")
        wholes = self._wholes
        return bool(len(wholes) and np.median(wholes) >= 20 * np.median(leading.cast("int64")))

    def likely(self, sep: str | None, counts: bool, dotted: bool) -> str | None:
        """The decimal mark of a column that fits both, where nothing else in its file has one.

        `counts` says that it holds whole numbers, and `dotted` that the file has dates as 1.3.2026.
        """
        marked = self.digits.filter(self.marked)
        mark = COMMA if _has(marked, ",").any() else POINT
        if (self.numeric & _has(self.digits, r"^\d{4,}$")).any():
            return mark
        if mark == sep or (counts and not _has(marked, "000$").all()):
            return OTHER[mark]
        wholes, padded = self._wholes, _has(marked, "0$").any()
        if len(wholes) and sep != COMMA:  # 975 beside 1.030 is no way to write decimals
            sure = (padded and np.median(wholes) >= 100) or (dotted and (mark, sep) == (POINT, ";"))
            return OTHER[mark] if sure else None
        leading = np.asarray(pc.replace_substring_regex(marked, r"\D.*", "").cast("int64"))
        odd = len(wholes) and (padded or np.median(wholes) >= 5 * np.median(leading))
        return mark if (mark == COMMA) == (sep == ";") and not odd else None


def both_readings(name: str, cell: str, where: str) -> InputError:
    """For a column that can be read in two ways."""
    number = re.sub(r"[^\d.,]", "", unicodedata.normalize("NFKC", cell)).strip(".")
    mark = COMMA if COMMA in number else POINT
    return InputError(
        f"column {name!r} has {cell!r} at {where}, which is {number.replace(mark, '')} if the "
        f"{'point' if mark == POINT else 'comma'} marks thousands, and {number.replace(mark, '.')} "
        f'if it marks decimals. Give --thousands "{mark}" for the first, or --decimal "{mark}" for '
        "the second"
    )


def require_fit(
    name: str, column: Numerals, decimal: str, why: str, at: Callable[[str], str]
) -> None:
    """Refuse a cell that can only have the other decimal mark than the one that is taken."""
    if (wrong := column.only(OTHER[decimal])).any():
        cell = column.example(wrong)
        raise InputError(
            f"column {name!r} has {cell!r} at {at(cell)}, but its decimal mark is taken to be "
            f"{decimal!r}, {why}. Correct the cell"
            + only_if(not column.only(decimal).any(), f', or give --decimal "{OTHER[decimal]}"')
        )


def shown_by(head: Sequence[Sequence[str]]) -> set[str]:
    """The decimal marks that a file's first rows show, in any column of numbers."""
    width, found = max(map(len, head), default=0), set()
    for k in range(min(width, 200)):
        cells = [*{row[k] for row in head if k < len(row)}]
        if any("." in cell or "," in cell for cell in cells):
            column = Numerals(pa.array(cells, pa.string()))
            found |= column.shown if column.affix is not None else set()
    return found
