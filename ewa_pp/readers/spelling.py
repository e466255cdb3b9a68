"""A file's own ways of writing blanks, dates and numbers, as the user has declared them."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ewa_pp.core import InputError
from ewa_pp.tables import numerals


class Spelling(NamedTuple):
    """The options of `read_table` that rewrite cells."""

    missing: Collection[str]
    date_format: str | None
    decimal: str
    thousands: str | None
    strip: Collection[str]

    def _dated(self, labels: list[str]) -> list[str]:
        try:
            times = pd.to_datetime(
                pd.Series(labels, dtype=object), format=self.date_format, errors="coerce"
            )
        except ValueError as error:
            raise InputError(f"--date-format {self.date_format!r} is unusable: {error}") from None
        return pd.Series(labels, dtype=object).mask(times.notna(), times.astype(str)).tolist()

    def _plain(self, distinct: list[Any], column: pd.Series) -> list[Any]:
        found: Any = distinct
        if all(isinstance(label, str) for label in distinct):
            found = ["" if label in self.missing else label for label in distinct]
            found = self._dated(found) if self.date_format else found
            found = numerals.without_marks(found, self.decimal, self.thousands, self.strip)
        if isinstance(found, tuple):
            row = column.index[column.str.contains(found[0], regex=False, na=False)][0]
            where = f"{column.index.name or 'row'} {row}"
            raise InputError(f"column {column.name!r} has {found[0]!r} at {where}, {found[1]}")
        codes = [code.replace(self.decimal, ".") for code in self.missing]
        if numbers := [float(code) for code in codes if numerals.NUMBER.fullmatch(code)]:
            cells = pd.Series(found, dtype=object)  # -999 is also -999.0
            return cells.mask(pd.to_numeric(cells, errors="coerce").isin(numbers), "").tolist()
        return found

    def undone(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame with blanks for what is missing, and its dates and numbers written plainly."""
        changed = {}
        for name, column in frame.items():
            if column.dtype.kind == "O" or self.missing:
                codes, distinct = pd.factorize(column.to_numpy(dtype=object))
                if (plain := self._plain(given := distinct.tolist(), column)) != given:
                    cells = np.array([*plain, ""], dtype=object)[codes]
                    changed[str(name)] = pd.Series(cells, frame.index, dtype=object)
        for name, column in changed.items():
            frame[name] = column
        return frame
