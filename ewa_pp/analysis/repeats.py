"""Rows that come a second time: a batch that was given before, or a run that was pasted twice."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array

from ewa_pp.analysis.memory import row_hashes
from ewa_pp.analysis.notices import Notice
from ewa_pp.analysis.totals import series_of
from ewa_pp.core import Array, InputError, only_if
from ewa_pp.tables.cells import Place, Table, select, size

IMPLAUSIBLE = 20.0  # nats, beyond which a pattern is no coincidence
ODD = 6.0  # beyond which it is mentioned
_SAMPLE, _LONGEST_RUN = 4096, 1024  # rows
_LEAST_KINDS = 6  # of rows, among which a pattern of copies shows


def _entropy(codes: np.ndarray) -> float:
    """About the nats in codes (n,), with few for codes that are sorted, or take turns."""

    def nats(values: np.ndarray) -> tuple[float, int]:
        counts = np.unique_counts(values).counts
        return float(counts @ np.log(len(values) / counts)), len(counts)

    (alone, kinds), before = nats(codes), nats(codes[:-1])[0]
    paired, pairs = nats(codes[:-1] * len(codes) + codes[1:])
    return min(alone, paired - before + pairs * math.log(max(kinds, 1)))


def _spread(variances: Array) -> float:
    return float(np.log1p(2 * math.pi * math.e * np.nan_to_num(np.abs(variances))).sum() / 2)


class Chance(NamedTuple):
    """The columns that are left to chance: the `outcomes`, and any randomised `arm`.

    A row may hold totals over so many `trials`, or stand for so many `weights`.
    """

    outcomes: Sequence[str]
    arm: Sequence[str]
    trials: str | None
    weights: str | None

    def surprise(self, rows: Table) -> tuple[float, float]:
        """About how many nats rows would cost to come again: their outcomes, and all else."""
        own, arms = (_entropy(series_of(rows, k, size(rows))) for k in (self.outcomes, self.arm))
        if (name := self.trials or self.weights) is None:
            return own, arms
        summed = self.outcomes if self.trials else ()
        # Days that are all alike are a pattern, and not a copy.
        *totals, counts = np.unique([rows[k] for k in (*summed, name)], axis=1)
        sizes = _spread(counts) if np.ptp(counts) else 0.0
        if self.weights:
            return sizes, 0.0
        spread = sum(_spread(y * np.where(y > counts, 1, 1 - y / counts.clip(1))) for y in totals)
        # Sizes may be fixed, as beds are, so they count only beside unlikely outcomes.
        return max(own, spread), min(sizes, 2 * max(own, spread))


class Copy(NamedTuple):
    """The first `rows` of a batch equal earlier ones, `which` in words, among so many `chances`."""

    rows: int
    which: str
    chances: float
    nats: float | None = None  # what they would cost to come again, if they alone do not tell


def judged(copy: Copy, batch: Table, chance: Chance, at: str, advice: str | None) -> list[Notice]:
    """Refuse a batch that was given before. If it may be chance, or with no `advice`, a note."""
    nats = sum(chance.surprise(select(batch, slice(copy.rows)))) if copy.nats is None else copy.nats
    surprise = nats - math.log(copy.chances)
    if advice and surprise > IMPLAUSIBLE:
        raise InputError(f"the batch from {at} repeats {copy.which}. {advice}")
    text = f"The batch from {at} equals {copy.which}, and counts as new. Is it a copy?"
    return [Notice(text, text)] if surprise > ODD else []


def _commonest_lag(hashes: np.ndarray, start: int) -> int:
    """How far back the rows from `start` most often have a twin, in runs that are rare; or 0."""
    n, length, sample = len(hashes), 1, pd.factorize(hashes[-_SAMPLE:])[0]
    wanted = (2 * math.log(n) + 4) * len(sample) / (_entropy(sample) + 1e-9)
    while length < min(wanted, _LONGEST_RUN) and 4 * length <= n:
        hashes, length = hash_array(hashes[:-length]) + hashes[length:], 2 * length
    if (np.diff(np.sort(hashes)) != 0).all():  # far quicker than to find twins
        return 0
    codes = pd.factorize(hashes)[0]
    first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))[codes]
    lags = (np.arange(len(codes)) - first)[max(start - length + 1, 0) :]
    return int(np.bincount(lags[lags >= length], minlength=1).argmax())


def _if_copied(text: str, sure: bool) -> str:
    return f"{text} If they are a copy, the intervals are too narrow: remove it." + only_if(
        not sure, " If they are not, start afresh with --no-overlap, or cumulative=False."
    )


def multiplied(rows: Table, chance: Chance, at: str, sure: bool) -> list[Notice]:
    """A note if nearly every row comes the same number of times, in a run or anywhere."""
    if size(rows) < 2 * _LEAST_KINDS:
        return []
    hashes = row_hashes(select(rows, slice(2**16)))
    starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    for firsts, lengths in (starts[:-1], np.diff(starts)), (np.sort(first), counts):
        if len(lengths) < _LEAST_KINDS or (times := int(np.quantile(lengths, 0.1))) < 2:
            continue
        fitting = np.mean(lengths % times == 0)
        nats = len(lengths) * (fitting - 1 / times) * math.log(times)
        if (
            fitting >= 0.95
            and min(nats, chance.surprise(select(rows, firsts))[0]) > IMPLAUSIBLE / 2
        ):
            text = _if_copied(f"The rows from {at} each come {times:,} times.", sure)
            return [Notice(text, text, not sure)]
    return []


def alike_within(column: str, sure: bool) -> list[Notice]:
    """A note that the rows which share a cell of an unused `column` are alike."""
    text = _if_copied(f"Rows with one {column!r} come again with the same cells.", sure)
    return [Notice(text, text, not sure)]


def copied_run(table: Table, start: int, chance: Chance, place: Place, sure: bool) -> list[Notice]:
    """A note if a run past row `start` copies an earlier one; a mild one if the user is `sure`."""
    if (n := size(table)) < max(4, start + 1):
        return []
    hashes = row_hashes(table)
    if not (lag := _commonest_lag(hashes, start)):
        return []
    edges = np.flatnonzero(np.diff(hashes[lag:] == hashes[:-lag], prepend=False, append=False))
    begins, ends = edges[::2] + lag, edges[1::2] + lag
    longest = ((ends - begins) * (ends > start)).argmax()
    row, count = int(begins[longest]), min(int(ends[longest] - begins[longest]), lag)
    outcomes, others = chance.surprise(select(table, slice(row, row + count)))
    if (sizes := table.get(chance.trials or "")) is not None:
        same = np.count_nonzero(sizes[lag:] == sizes[:-lag])
        others = 0.0 if same > 2 * count else others  # they recur outside the run too
    limit = IMPLAUSIBLE + 2 * math.log(n)
    text = _if_copied(
        f"{count:,} rows from {place(row)} equal those from {place(row - lag)}.", sure
    )
    return [Notice(text, text, outcomes > limit and not sure)] if outcomes + others > limit else []
