"""One file, or one sheet."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd


class Part(NamedTuple):
    """Some columns of a table, as a `frame`, beside its whole `header`.

    `head` has its first rows as text, and `sep` its separator, which both show how it is written.
    `open_end` is the column of its last cell, if that had no line end. `name` is a sheet's.
    """

    name: str
    frame: pd.DataFrame
    header: Sequence[str]
    head: Sequence[Sequence[str]] = ()
    sep: str | None = None
    open_end: str | None = None
