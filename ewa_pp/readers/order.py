"""The order of time, in a table that is sorted newest first, by arm, or by file."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ewa_pp.core import Array
from ewa_pp.readers.request import Request
from ewa_pp.tables import dates
from ewa_pp.tables.cells import NUMBER, as_labels

_TIMELY = re.compile(r"(.*[_ ])?(date|datum|day|tag|week|month|period|timestamp|ts|at)", re.I)
_SAMPLE, _MOST_CUTS, _MOST_RUNS, _MOSTLY = 2000, 2000, 100, 0.95
_FEW_TOTALS = 100  # rows
_LEAP, _PRESENT = 25 * 365, (365, 47_000)  # days; those of 1971 and 2098


class Order(NamedTuple):
    """The `rows` (n,) in the order of the column `time`, or None if they stay as they are.

    Where the order is known only in part, `cuts` has the numbers of rows after which it is.
    `begins` is the first time, in days if it is a date.
    """

    rows: np.ndarray | None = None
    time: str | None = None
    begins: float | None = None
    cuts: list[int] | None = None


def may_tell_time(name: str, cells: Sequence[str]) -> bool:
    """Whether a column begins with dates, or with numbers under a name such as day."""
    pattern = [dates.DATE, *[NUMBER] * bool(_TIMELY.fullmatch(name))]
    first = cells[:9]
    return 2 * sum(any(each.fullmatch(cell) for each in pattern) for cell in first) > len(first)


def _without_stand_ins(days: Array) -> Array | None:
    """Dates (n,), where one that is decades from most, such as 9999-12-31, is brought in.

    It takes the date of the rows beside it, or else the nearest. None if most are stand-ins.
    """
    if np.ptp(days) > _LEAP:
        distinct = np.unique(days)
        era = np.searchsorted(distinct[1:][np.diff(distinct) > _LEAP], days, "right")
        real = pd.Series(days).where(era == np.bincount(era).argmax())
        before, after = real.ffill().bfill(), real.bfill().ffill()
        days = np.where(before == after, before, days.clip(real.min(), real.max()))
    return days if np.ptp(days) or _PRESENT[0] < days[0] < _PRESENT[1] else None


def _times(column: pd.Series, named: bool) -> Array | None:
    """Numbers (n,) that rise with time, if every cell has one and their order is not in doubt.

    The column may have been `named` as the period.
    """
    if column.dtype.kind in "Miuf":
        if column.isna().any():
            return None
        if column.dtype.kind != "M":
            return column.to_numpy(float)
        days = dates.since_1970(column)
        return days if named else _without_stand_ins(days)
    codes, distinct = pd.factorize(column)
    labels = as_labels(distinct).tolist()
    if numeric := all(map(NUMBER.fullmatch, labels)):
        readings = [np.array(labels, dtype=float)]
    else:
        firsts = [first] if (first := dates.first_of(labels)) else ["day", "month"]
        readings = [dates.instants(dates.as_iso(labels, each) or labels) for each in firsts]
    if codes.min() < 0 or np.isnan(readings).any():
        return None
    agreed = (readings[0].argsort() == readings[-1].argsort()).all()
    rising = [each for each in readings if (np.diff(each[codes]) >= 0).all()]
    if not (agreed or rising):
        return None
    times = (rising or readings)[0][codes]
    return times if numeric or named else _without_stand_ins(times)


def _rising(times: Array) -> float:
    """The share of the steps that go forward."""
    steps = np.diff(times)
    return float(np.mean(steps[steps != 0] > 0)) if steps.any() else np.nan


def _mixed(times: Array, runs: int) -> bool:
    """Whether many steps go each way: more than so many `runs` of sorted rows would explain."""
    steps = np.diff(times)
    fewer = min((steps > 0).sum(), (steps < 0).sum())
    return bool(fewer > runs and 1 - _MOSTLY < _rising(times) < _MOSTLY)


def _reversed(frame: pd.DataFrame, times: Array, request: Request) -> np.ndarray:
    """Rows of one time are turned round as well, unless they plainly run forward."""
    tied, ways = np.diff(times) == 0, set()
    for name in frame.columns if tied.any() else ():
        if name not in (*request.outcomes, *request.counts):
            ranks = pd.Series(as_labels(frame[name][:_SAMPLE])).rank(method="dense").to_numpy()
            steps = np.sign(np.diff(ranks)[tied[: _SAMPLE - 1]])
            ways |= {steps[0]} if len(steps) and (steps == steps[0]).all() else set()
    if ways - {0} == {1}:
        return np.argsort(times, kind="stable")
    return np.arange(len(times))[::-1]


def _in_runs(frame: pd.DataFrame, times: Array, request: Request) -> bool:
    """Whether time starts again with each arm: some column is the same within each of its runs."""
    back = np.diff(times) * (1 if _rising(times) >= 0.5 else -1) < 0
    for name in frame.columns if 2 * back.sum() < len(times) else ():
        if name not in request.outcomes:
            moves = np.diff(pd.factorize(frame[name])[0]) != 0
            if moves.any() and not (moves & ~back).any():
                return True
    return False


def _sorted(times: Array, name: str) -> Order:
    """Rows of one time stay sorted by something else, so no look may fall between them."""
    rows = np.argsort(times, kind="stable")
    cuts = 1 + np.flatnonzero(np.diff(times[rows]))
    kept = None if len(cuts) + 1 == len(rows) else cuts[:: 1 + len(cuts) // _MOST_CUTS].tolist()
    return Order(rows, name, float(times.min()), kept)


def order_of(frame: pd.DataFrame, request: Request, parts: np.ndarray | None = None) -> Order:
    """How to put rows in the order of time. `parts` (n,) says from which file each came.

    A column that is not named as the period may be a date of birth. So it is followed only where
    the rows are sorted by it already, backwards or within each arm.
    """
    unknown = Order(cuts=None if parts is None else [])
    if len(frame) < 2:
        return unknown
    names = [str(name) for name in frame.columns if name not in request.outcomes]
    names = [
        name
        for name in ([request.period] if request.period in names else names)
        if name == request.period or may_tell_time(name, as_labels(frame[name].iloc[:9]).tolist())
    ]
    step = 1 + len(frame) // _SAMPLE
    samples = {name: _times(frame[name].iloc[::step], name == request.period) for name in names}
    timed = {name: times for name, times in samples.items() if times is not None}
    for name, sample in timed.items() if parts is None and request.period is None else ():
        if _rising(sample) == 1:
            return Order(None, name, float(sample[0]))
    for name, sample in timed.items():
        named = name == request.period
        hopeless = step > 1 and not named and _mixed(sample, _MOST_RUNS)
        if hopeless or (times := _times(frame[name], named)) is None:
            continue
        if np.isnan(share := _rising(times)):  # one day so far, or a date that says nothing
            if named or _TIMELY.fullmatch(name) or len(frame) <= _FEW_TOTALS:
                unknown = unknown._replace(begins=float(times[0]))
            continue
        if share == 1 and (parts is None or np.diff(times)[np.diff(parts) != 0].all()):
            return Order(None, name, float(times[0]))
        if parts is None and share == 0:
            return Order(_reversed(frame, times, request), name, float(times[-1]))
        others = frame.drop(columns=name).assign(**{} if parts is None else {"(part)": parts})
        steady = parts is not None and all(
            not _mixed(times[parts == k], 0) for k in range(parts[-1] + 1)
        )
        if named or steady or _in_runs(others, times, request):
            return _sorted(times, name)
        if parts is None and share <= 1 - _MOSTLY:
            return Order(np.arange(len(times))[::-1], name, float(times.min()))
    return unknown
