"""When a replay looks at its rows, and the table of all looks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from ewa_pp.core import InputError, check_integer, only_if

MAX_LOOKS = 10_000  # in one call


def look_stops(done: int, rows: int, every: int | None) -> list[int]:
    """The looks of a replay from row `done`: at each multiple of `every`, and at the end."""
    step = rows + 1 if every is None else check_integer("look_every", every, 1)
    between = range((done // step + 1) * step, rows, step)
    if len(between) >= MAX_LOOKS:
        raise InputError(
            f"a look every {step:,} row{only_if(step > 1, 's')} makes {len(between) + 1:,} looks; "
            f"the limit for one replay is {MAX_LOOKS:,}"
        )
    return [*between, rows] if rows > done else []


def history_of(
    looks: Iterable[Iterable[Mapping[str, Any]]], columns: Sequence[str]
) -> pd.DataFrame:
    """The rows of each look's summary as one long table, with the `look` counted from 1."""
    rows = [{"look": k, **row} for k, look in enumerate(looks, start=1) for row in look]
    return pd.DataFrame(rows, columns=["look", *columns])
