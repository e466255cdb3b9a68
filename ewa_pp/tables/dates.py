"""Dates in a table. They are kept as labels, and only ISO dates are ever read as times."""

import re

import numpy as np
import pandas as pd

from ewa_pp.core import Array, InputError, only_if

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\\.?"
_CLOCK = r"(?:,?[ T]\d\d?:\d\d[\d:.]{0,13}(?: ?[ap]m)?)?"
_ZONE = r"(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?"
_ISO = re.compile(rf"(\d{{4}}-\d\d-\d\d{_CLOCK}){_ZONE}")
_FORMS = (
    r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d\d?\.?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
)
DATE = re.compile(rf"(?:[a-z]{{3,9}},? )?(?:{_FORMS}){_CLOCK}{_ZONE}", re.I)
_TO_ISO = "Write dates as 2025-03-01, or give their form: --date-format with %d, %m and %Y"


def is_iso(label: str) -> bool:
    """Whether a label is written as an ISO date, perhaps with a time."""
    return bool(_ISO.fullmatch(label))


def refusal(name: str, label: str, where: str) -> InputError:
    """For a column of dates that is used as it stands."""
    day = label[:10] if is_iso(label) else "2025-03-01"
    name_ = name if name.isidentifier() else f"`{name}`"
    return InputError(
        f"column {name!r} holds dates, such as {label!r} at {where}. In a formula, write "
        f"days({name_}) for a trend, I({name_} >= '{day}') for a phase, or "
        f"C({name_}, levels=dates('{day}', 28)) for a term for each of 28 days"
        + only_if(not is_iso(label), f". {_TO_ISO}")
    )


def as_days(labels: np.ndarray, name: str) -> Array:
    """ISO dates (n,) as days since 1970, by the clock as written. A blank is NaN."""
    codes, distinct = pd.factorize(labels)
    texts = [found[1] if (found := _ISO.fullmatch(label)) else "" for label in distinct]
    times = pd.to_datetime(pd.Index(texts, dtype=object), format="ISO8601", errors="coerce")
    if (wrong := times.isna() & (distinct != "")).any():
        raise InputError(
            f"{name} has {distinct[wrong][0][:60]!r}, which is not an ISO date. {_TO_ISO}"
        )
    return ((times - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(dtype=float)[codes]


def day_labels(days: Array) -> np.ndarray:
    """The dates (n,) on which times fall, as labels."""
    whole = np.floor(np.nan_to_num(days)).astype("int64").astype("datetime64[D]")
    return np.where(np.isnan(days), "", whole.astype(str)).astype(object)
