"""Numbers as people write them: with marks, currencies and units. None of those is guessed."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import median

from ewa_pp.core import InputError, only_if
from ewa_pp.tables.dates import DATE

NUMBER = re.compile(r"[-+]?((\d++\.?\d*+|\.\d++)(e[-+]?\d++)?|inf|infinity)", re.I)
_SPACES = " \u00a0\u202f\u2009"
_DIGITS = re.compile(rf"[-+]?[.,]?\d[\d.,'’{_SPACES}]*+(e[-+]?\d++)?", re.I)
_AFFIXED = re.compile(
    r"[-+−(<>' ]*+([^\d.,+−-]{0,5}?\.?) ?[-+−]?([.,]?\d[\d.,'’ ]*+(?:e[-+]?\d++)?)(\D{0,8}?)[) -]*",
    re.I,
)
_CURRENCY = re.compile(
    "AED|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|NGN|NOK|NZD|PLN|RMB|"
    r"RON|RUB|SEK|SGD|THB|TRY|USD|ZAR|Fr\.|[Kk]r\.?|Rs\.?|Rp|zł|Kč"
)
_MULTIPLES = ("k", "m", "b", "bn", "mm", "mio", "mn")
_MANY = 10  # distinct values, above which numbers with one unit are no factor


def _affix(label: str) -> tuple[str, str] | None:
    """What stands before and after the number in a label, if it holds just one."""
    found = _AFFIXED.fullmatch(label) if len(label) < 100 else None
    return found and (found[1].strip(), found[3].strip())


def with_marks(labels: Collection[str]) -> set[str]:
    """Those of some distinct labels that are numbers with marks, a currency or a unit."""
    affixes = {label: parts for label in labels if (parts := _affix(label))}
    counts = Counter(affixes.values())
    return {
        label
        for label, (before, after) in affixes.items()
        if (not before and (after in ("", "%") or counts[before, after] > _MANY))
        or _CURRENCY.fullmatch(before + after)
        or "Sc" in map(unicodedata.category, before + after)  # a currency's sign
    }


def _grouped(mark: str, decimal: str) -> re.Pattern[str]:
    """Numbers with thousands marks, in threes or in the Indian way."""
    mark = f"[{_SPACES if mark == ' ' else mark + only_if(mark == chr(39), '’')}]"
    return re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:{mark}\d\d\d?)*{mark}\d\d\d(?:[{decimal}]\d*+)?")


def _advice_on_marks(labels: Collection[str]) -> str:
    """The option under which all of these are numbers. Where two would do, both, with a test."""
    numeric = [label for label in labels if _DIGITS.fullmatch(label)]
    small = [label for label in numeric if re.fullmatch(r"[-+]?\d{1,3}", label)]
    commas = [label for label in numeric if not re.fullmatch(r"[-+]?\d++", label)]
    decimal = all(re.fullmatch(r"[-+]?\d*+,\d++(e[-+]?\d++)?", label, re.I) for label in commas)
    for mark, point in (",", "."), (".", ","), (" ", "."), (" ", ","), ("'", "."):
        plain, grouped = re.compile(rf"[-+]?\d{{1,3}}([{point}]\d*+)?"), _grouped(mark, point)
        if any(map(grouped.fullmatch, numeric)) and all(
            plain.fullmatch(label) or grouped.fullmatch(label) for label in numeric
        ):
            option = f'--thousands "{mark}"' + only_if(point == ",", ' --decimal ","')
            if not decimal or _thousands_likely(commas, small, mark):
                return f"For thousands marks, give {option}"
            otherwise = 'if it marks decimals, --decimal ","'
            return f"If its comma marks thousands, give {option}; {otherwise}"
    comma = 'For a decimal comma, give --decimal ","'
    return comma if commas and decimal else "Write plain numbers"


def _thousands_likely(marked: Sequence[str], whole: Sequence[str], mark: str) -> bool:
    """Whether 950 stands beside 1.175, or 9 beside 2.900: as decimals, both would be odd."""
    sizes = [abs(int(label)) for label in whole if int(label)]
    if sizes and any(label.endswith("0") for label in marked):
        return True
    return bool(sizes) and median(sizes) >= 5 * median(abs(int(m.split(mark)[0])) for m in marked)


def advice(label: str, labels: Collection[str]) -> str:
    """How to read a column of these distinct `labels`, of which `label` is a number with marks."""
    if _affix(label) == ("", ""):
        return _advice_on_marks(labels)
    affixes = Counter(parts for each in labels if (parts := _affix(each)) and each.strip("0.,"))
    texts = [text for text in next(iter(affixes)) if text] if len(affixes) == 1 else []
    if not texts or any(text.casefold() in _MULTIPLES for text in texts):
        return "Write plain numbers, all in one unit"
    return "To read the numbers without it, give " + " ".join(f"--strip '{text}'" for text in texts)


def _ambiguous(texts: Sequence[str], decimal: str) -> tuple[str, str] | None:
    """A cell whose decimal mark looks like one for thousands, and what to do about it."""
    grouped = _grouped(decimal, "x")
    marked = (t for t in texts if decimal in t and NUMBER.fullmatch(t.replace(decimal, "")))
    first, second = itertools.tee(marked)
    if not all(map(grouped.fullmatch, first)) or not (found := [*second]):
        return None
    whole = [text for text in texts if re.fullmatch(r"[-+]?\d++", text)]
    if any(len(text.lstrip("+-")) > 3 for text in whole) or not _thousands_likely(
        found, whole, decimal
    ):
        return None
    option = '--thousands "."' if decimal == "." else '--thousands "," and no decimal comma'
    return found[0], (
        f"which looks like thousands, since it stands beside {max(whole, key=int)!r}. Give {option}"
        " (--help tells how to say that a file has no such marks)"
    )


def _bare(label: str, strip: Collection[str]) -> str:
    for affix in strip:
        label = label.replace(affix, "", 1).strip()
    return label if _DIGITS.fullmatch(label) and not DATE.fullmatch(label) else ""


def without_marks(
    labels: list[str], decimal: str, thousands: str | None, strip: Collection[str]
) -> list[str] | tuple[str, str]:
    """Distinct cells with their numbers written plainly; or a cell that prevents that, and why."""
    as_given = decimal == "." and not thousands and not strip
    bare = labels if as_given else [_bare(label, strip) for label in labels]
    if thousands is None and (doubt := _ambiguous(bare, decimal)):
        return doubt
    if as_given:
        return labels
    found, grouped = [], _grouped(thousands, decimal) if thousands else None
    for label, text in zip(labels, bare, strict=True):
        if grouped and grouped.fullmatch(text):
            text = re.sub(rf"[^-+\d{decimal}]", "", text)
        if thousands == "," and "," in text:
            return label, "which does not fit thousands marks that are commas"
        if decimal == "," and "." in text:
            return label, f"but the decimal mark is taken to be a comma. {_points(bare, thousands)}"
        found.append(text.replace(decimal, ".") if text else label)
    return found


def _points(bare: Sequence[str], thousands: str | None) -> str:
    if not thousands and all(_grouped(".", ",").fullmatch(text) for text in bare if "." in text):
        return 'If that point marks thousands, add --thousands "."'
    return "All columns must use the same marks"


def marks(decimal: str, thousands: str | None) -> tuple[str, str | None]:
    """The two marks, checked. Points for thousands mean commas for decimals."""
    thousands = {"space": " ", "none": ""}.get(thousands or "", thousands)
    known = decimal in (".", ",") and thousands in (None, "", ".", ",", " ", "'")
    if not known or decimal == thousands == ",":
        raise InputError(
            "--decimal must be '.' or ',', and --thousands another of . , ' space and none"
        )
    return "," if thousands == "." else decimal, thousands
