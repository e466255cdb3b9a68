"""Dates in a table. They are kept as labels, and are written in the ISO way where that is sure."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache

import numpy as np
import pandas as pd

from ewa_pp.core import Array, InputError

_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")  # nanoseconds would not reach 9999-12-31
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\\.?"
_CLOCK = r"(?:,?[ T]\d\d?:\d\d[\d:.]{0,13}(?: ?[ap]m)?)?"
_ZONE = r"(?: ?(?:Z|UTC|[-+]\d\d(?::\d\d:\d\d|:?\d\d)?))?"
_ISO = re.compile(rf"(\d{{4}}-\d\d-\d\d(?:[ T]\d\d?:\d\d[\d:.]{{0,13}})?)({_ZONE})")
_FINER = re.compile(r"(\.\d{6})\d+")  # than microseconds, which would be read as nanoseconds
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_FORMS = (
    r"\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    rf"|{_DAY}[- ]?{_MONTH}[- ,]{{0,2}}\d\d(?:\d\d)?|{_MONTH} {_DAY},? \d{{4}}"
)
DATE = re.compile(rf"(?:[a-z]{{3,9}},? )??({_FORMS})({_CLOCK})({_ZONE})", re.I)
_EITHER = re.compile(r"(?:[a-z]{3,9},? )?(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)", re.I)
_TO_ISO = "Write dates as 2025-03-01, or give their form: --date-format with %d, %m and %Y"
# Numbers that stand for times: their range, their zero in days since 1970, and so many to a day.
_SERIALS = (2e4, 8e4, -25569, 1), (3e8, 4e9, 0, 86400), (3e11, 4e12, 0, 86_400_000)


def is_iso(label: str) -> bool:
    """Whether a label is written as an ISO date, perhaps with a time."""
    return bool(_ISO.fullmatch(label))


def first_of(labels: Sequence[str]) -> str | None:
    """Whether dates such as 03/04/2026 have the "day" or the "month" first, if they show it."""
    found = [each for each in map(_EITHER.match, labels) if each]
    years, leading = ({each[k] for each in found} for k in (4, 1))
    if len(years) > 1 + len(leading) and all(len(year) == 2 for year in years):
        return None  # 26/03/01, 26/03/02 may have the year first
    shown = {"day" for each in found if int(each[1]) > 12}
    shown |= {"month" for each in found if int(each[3]) > 12}
    if not shown and found and all(each[2] == "." for each in found):
        return "day"
    return shown.pop() if len(shown) == 1 else None


@lru_cache(maxsize=2**16)
def _day(text: str, first: str | None) -> str | None:
    """A day in the ISO way; None if it does not exist, or needs to know what comes `first`."""
    numbers = [*map(int, re.findall(r"\d+", text))]
    if name := re.search("|".join(_MONTHS), text.lower()):
        (day, year), month = numbers, 1 + _MONTHS.index(name[0])
    elif re.match(r"\d{4}", text):
        year, month, day = numbers
    elif first is None and numbers[0] != numbers[1]:
        return None
    else:
        day, month, year = numbers if first == "day" else (numbers[1], numbers[0], numbers[2])
    try:
        return date(year if year > 99 else 1969 + (year - 69) % 100, month, day).isoformat()
    except ValueError:
        return None


def _clock(text: str) -> str:
    if not (found := re.search(r"(\d+)(:[\d:.]+) ?([ap]m)?", text.lower())):
        return ""
    hour = int(found[1]) % 12 + 12 * (found[3] == "pm") if found[3] else int(found[1])
    return f" {hour:02}{found[2]}"


def as_iso(labels: Sequence[str], first: str | None) -> list[str] | None:
    """Labels with their dates in the ISO way; None if that needs to know what comes `first`."""
    found = []
    for label in labels:
        parts = None if is_iso(label) else DATE.fullmatch(label)
        day = parts and _day(parts[1], first)
        if parts and not day and first is None and _EITHER.match(label):
            return None
        found.append(day + _clock(parts[4]) + parts[5].strip() if parts and day else label)
    return found


def by_format(labels: Sequence[str], form: str) -> list[str]:
    """The same, for dates in a `form` that strptime knows."""
    cells = pd.Series(labels, dtype=object)
    try:
        times = pd.to_datetime(cells, format=form, errors="coerce")
    except ValueError as error:
        raise InputError(f"--date-format {form!r} is unusable: {error}") from None
    return cells.mask(times.notna(), times.astype(str)).tolist()


def refusal(name: str, label: str, where: str) -> InputError:
    """For a column of dates that is used as it stands."""
    day = label[:10] if is_iso(label) else "2025-03-01"
    name_ = name if name.isidentifier() else f"`{name}`"
    return InputError(
        f"column {name!r} holds dates, such as {label!r} at {where}. In a formula, write "
        f"days({name_}) for a trend, I({name_} >= '{day}') for a phase, or "
        f"C({name_}, levels=dates('{day}', 28)) for a term for each of 28 days"
    )


def since_1970(times: pd.Series | pd.Index) -> Array:
    """Times (n,) in days. Those with no zone are taken as UTC."""
    return np.array((pd.to_datetime(times, utc=True) - _EPOCH) / np.timedelta64(1, "D"), float)


def _days(labels: Sequence[str], zoned: bool) -> Array:
    found = [_ISO.fullmatch(label) for label in labels]
    texts = [
        each[1] + each[2].strip().replace("UTC", "Z") * zoned if each else "" for each in found
    ]
    cells = pd.Index([_FINER.sub(r"\1", k) if "." in k else k for k in texts], dtype=object)
    return since_1970(pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True))


def instants(labels: Sequence[str]) -> Array:
    """ISO dates (n,) as days since 1970, with their zones. Any other label is NaN."""
    return _days(labels, True)


def _unreadable(label: str, name: str) -> InputError:
    both = [as_iso([label], first) for first in ("day", "month")]
    if not (found := _EITHER.match(label)) or [label] in both:
        return InputError(f"{name} has {label[:60]!r}, which is not a date. {_TO_ISO}")
    year = "%Y" if len(found[4]) == 4 else "%y"
    clock = ["", " %H:%M", " %H:%M:%S"][min(label.count(":"), 2)]
    day, month = (
        repr(found[2].join([*each, year]) + clock) for each in (["%d", "%m"], ["%m", "%d"])
    )
    one, other = ((each or [""])[0] for each in both)
    return InputError(
        f"{name} has {label!r}, which is {one} with the day first, and {other} with the month "
        f"first. Give --date-format {day} for the first, or --date-format {month} for the second"
    )


def as_days(labels: np.ndarray, name: str) -> Array:
    """Dates (n,) as days since 1970, by the clock as written. A blank is NaN.

    They are ISO dates, or numbers: a spreadsheet's serial days, Unix times, or as in 20260301.
    """
    codes, distinct = pd.factorize(labels)
    days = _days([re.sub(r"^(20\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", k) for k in distinct], False)
    if np.isnan(days).any():
        numbers = pd.to_numeric(pd.Series(distinct, dtype=object), errors="coerce").to_numpy(float)
        for low, high, zero, per_day in _SERIALS:
            days = np.where((low <= numbers) & (numbers < high), zero + numbers / per_day, days)
    if (wrong := np.isnan(days) & (distinct != "")).any():
        odd = distinct[wrong]
        raise _unreadable(next((k for k in odd if as_iso([k], None) is None), odd[0]), name)
    return days[codes]


def day_labels(days: Array) -> np.ndarray:
    """The dates (n,) on which times fall, as labels."""
    whole = np.floor(np.nan_to_num(days)).astype("int64").astype("datetime64[D]")
    return np.where(np.isnan(days), "", whole.astype(str)).astype(object)
