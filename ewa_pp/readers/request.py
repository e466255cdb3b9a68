"""What is wanted of a table, and what was found on the way to it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ewa_pp.options import ReadOptions
from ewa_pp.tables.cells import matched

READING, NOTE, OPEN_ENDS, ORDER = "reading", "note", "open_ends", "order"  # in a frame's attrs
HEAD = 200  # the rows that show how a table is written


@dataclass(frozen=True)
class Request:
    """The `columns` that an analysis reads, and perhaps `every` other one.

    Attributes
    ----------
    labels
        Those that must stay text. With None, all do.
    levels
        For a column of labels, the spellings that are known already.
    counts, outcomes
        Those that hold whole numbers; those that cannot tell the time of a row.
    period
        The one that is said to tell it.
    """

    columns: Sequence[str] = ()
    every: bool = False
    labels: Collection[str] | None = None
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    counts: Collection[str] = ()
    outcomes: Collection[str] = ()
    period: str | None = None

    def renamed(self, header: Sequence[str]) -> list[str]:
        """A header in which each wanted column has the name by which it is wanted."""
        own = {k: name for name, k in matched(self.columns, header).items()}
        return [own.get(k, name) for k, name in enumerate(header)]

    def wants(self, name: str) -> bool:
        """Whether a column is read."""
        return bool(name) and (self.every or name in self.columns)


@dataclass
class Reading:
    """How a table is being read, under the `options` that were given or remembered.

    Attributes
    ----------
    settled
        By column, what its cells could not say alone: a decimal mark, or "day" or "month" first.
    facts, left_out
        In words, what was found, and the rows that were no data.
    open_ends
        The row and the column of each last cell that had no line end.
    """

    options: ReadOptions
    settled: dict[str, str] = field(default_factory=dict)
    facts: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    open_ends: list[tuple[Any, str]] = field(default_factory=list)

    def say(self, fact: str) -> None:
        """Note a fact, once."""
        if fact not in self.facts:
            self.facts.append(fact)

    def without(self, frame: pd.DataFrame, rows: Any, what: str, place: Any) -> pd.DataFrame:
        """The frame without the `rows` (n,) that are no data, which are named as `what`."""
        if not len(at := rows.nonzero()[0]):
            return frame
        more = f" and {len(at) - 4:,} more" if len(at) > 4 else ""
        self.left_out.append(f"{', '.join(map(place, at[:4]))}{more} ({what})")
        return frame[~rows]
