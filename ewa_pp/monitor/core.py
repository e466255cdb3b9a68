"""The monitor that users hold."""

import copy
import os
from collections.abc import Sequence
from typing import Any, Self

import pandas as pd

from ewa_pp.analysis.core import Analysis
from ewa_pp.analysis.notices import announce
from ewa_pp.core import InputError, exclusive
from ewa_pp.monitor import checks, findings, intake as repeats, wording
from ewa_pp.monitor.observations import design_of, roles
from ewa_pp.monitor.record import Record
from ewa_pp.monitor.results import Findings
from ewa_pp.monitor.settings import Settings
from ewa_pp.monitor.state import STATE
from ewa_pp.options import MonitorOptions, method_takes
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.storage.states import write_report
from ewa_pp.tables import cells
from ewa_pp.tables.contrasts import Weights, targets_of
from ewa_pp.tables.design import Design
from ewa_pp.tables.formula import plain_names, uses_all_columns
from ewa_pp.tables.reader import OPEN_END, as_frame


class Monitor(Analysis[Record]):
    """Anytime-valid intervals for a formula's coefficients, from a table that grows.

    Every argument must be fixed before the outcomes are seen. You may then look as often as you
    like, and stop for any reason.

    Examples
    --------
    >>> import pandas as pd
    >>> day = pd.DataFrame({"arm": ["a", "b"], "sales": [100, 300], "visits": [1000, 1000]})
    >>> monitor = Monitor("sales ~ arm", "binomial", trials="visits").update(day)
    >>> round(float(monitor.summary().loc["arm[T.b]", "odds_ratio"]), 2)
    3.86
    """

    _format = STATE

    @method_takes(MonitorOptions)
    def __init__(self, given: dict[str, Any]) -> None:
        settings = Settings(**given)
        design = design_of(settings, [])
        if not uses_all_columns(settings.formula):
            targets_of(design, settings.focus)
        self._begin(Record(settings, design, {}), given)

    @property
    def n(self) -> int:
        """The number of rows used so far. One with a weight counts so many times."""
        return self._record.n

    @property
    def rows_read(self) -> int:
        """The number of rows given so far, used or not."""
        return self._record.rows

    @property
    def columns(self) -> list[str] | None:
        """The columns that are read; None while a `.` in the formula waits for the first table."""
        record = self._record
        return (
            None if record.undecided else list(roles(record.settings, record.design, record.table))
        )

    @property
    def label_columns(self) -> list[str]:
        """Those that hold labels even where they look like numbers; see `read_table`."""
        settings, design = self._record.settings, self._record.design
        if self.columns is None:  # `.` must stand for something, or its products would vanish
            design = design_of(settings, [*{*plain_names(settings.formula), "any column"}])
        return cells.label_columns(roles(settings, design), self._record.table)

    @property
    def sequence(self) -> ConfidenceSequence:
        """The confidence sequence at the last look. It is a copy: updating it changes nothing."""
        return copy.copy(self._record.sequence)

    @property
    def guarantee(self) -> str:
        """In words, what holds and what it assumes."""
        return " ".join(wording.guarantee(self._record))

    @property
    def warnings(self) -> tuple[str, ...]:
        """Every check that fails at the last look, the most serious first."""
        return tuple(notice.text for notice in findings.all_notices(self._record))

    @staticmethod
    def _read(record: Record, frame: pd.DataFrame) -> tuple[Design, cells.Table]:
        design = record.design
        if not record.table:
            design = design_of(record.settings, [str(name) for name in frame.columns])
        wanted = roles(record.settings, design, record.table or frame.columns)
        table = cells.read_cells(frame, wanted, record.table)
        categories = {
            str(name): list(dict.fromkeys(filter(None, map(cells.label_of, dtype.categories))))
            for name, dtype in frame.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype)
        }
        return design.declared(categories), table

    def _commit(self, record: Record, *messages: str) -> Self:
        """Warn, and only then move on: a warning that is raised as an error changes nothing."""
        notices = checks.notices(record)
        more_blanks = checks.blank_rows(record) > checks.blank_rows(self._record)
        told = self._announced - {"blanks"} if more_blanks else self._announced
        self._announced, self._record = announce(notices, told, messages), record
        return self

    @exclusive
    def update(self, frame: pd.DataFrame, *, allow_repeat: bool = False) -> Self:
        """Add new rows, in the order in which they arrived, and take one look.

        If this fails, nothing has changed. A check that starts to fail issues a `MonitorWarning`.
        A batch that repeats earlier rows beyond coincidence is refused, unless `allow_repeat`.
        """
        frame = as_frame(frame)
        record, (design, batch), messages = self._record, self._read(self._record, frame), []
        if not allow_repeat and (found := repeats.repeated(record, batch)):
            advice = (
                "For a table that holds all the rows so far, use catch_up(); if the rows really "
                "are new, pass allow_repeat=True."
            )
            if found[1]:
                raise InputError(f"this batch repeats {found[0]}. {advice}")
            messages.append(f"This batch repeats {found[0]}, and is counted again. {advice}")
        stops = [record.rows + len(frame)] if len(frame) else []
        table = cells.joined(record.table, batch)
        return self._commit(
            record.extended(design, table, stops, cells.places_in(frame)), *messages
        )

    @exclusive
    def catch_up(self, frame: pd.DataFrame, look_every: int | None = None) -> Self:
        """Take the whole table so far, and add only its new rows. Changed earlier rows are refused.

        There is a look at every multiple of `look_every` rows, and one at the end. If this fails,
        nothing has changed.
        """
        frame = as_frame(frame)
        record, (design, table) = self._record, self._read(self._record, frame)
        if look_every is not None and record.settings.weights is not None:
            raise InputError(
                "a table of frequencies is ordered by outcome, so it has no looks within"
            )
        if repeats.was_cut(record, table):
            record = record.undone(design_of(record.settings, [*record.table]))
            design, table = self._read(record, frame)
        repeats.require_prefix(record, table, cells.places_in(frame))
        stops = cells.look_stops(record.rows, len(frame), look_every)
        place, open_end = cells.places_in(frame), frame.attrs.get(OPEN_END)
        return self._commit(
            record.extended(design, table, stops, lambda k: place(record.rows + k), open_end)
        )

    def summary(self, joint: bool = False, margin: float | None = None) -> pd.DataFrame:
        """The last look, with a row for each coefficient.

        `lower`, `upper` and `log_e_value` (against zero) are the last look's own. `running_lower`,
        `running_upper` and `p_value` combine all looks. An empty interval has NaN ends, and sets
        `running_empty`. `interval` says whether a row is "focused" or "joint"; with `joint`, every
        row comes from the joint set. Odds or rate ratios are for the current interval. With a
        `margin` on the coefficients' scale, `margin_test` says where the running interval lies.
        """
        names = self._record.design.names if joint else self._record.names
        effects = (findings.effects(self._record, name, joint)[-1] for name in names)
        rows = [effect.as_dict(margin) for effect in effects]
        return pd.DataFrame(rows, index=pd.Index(names, name="coefficient"))

    def history(self, joint: bool = False) -> pd.DataFrame:
        """The summary at every look, as one long table with `look`, `n` and `coefficient`."""
        return findings.history(self._record, joint)

    def contrast(self, weights: Weights) -> pd.Series:
        """The summary's row for a sum of coefficients, such as ``"arm[T.c] - arm[T.b]"``.

        `weights` may also map names to numbers. It comes from the joint set, which covers every
        contrast at once, so it may be chosen after seeing the data.
        """
        return pd.Series(findings.contrast(self._record, weights).as_dict(), name=str(weights))

    def findings(self, contrasts: Sequence[str] = (), margin: float | None = None) -> Findings:
        """Everything that is shown about the last look, with a row for each of `contrasts` too."""
        return findings.findings(self._record, contrasts, margin)

    @exclusive
    def report(
        self,
        path: str | os.PathLike[str],
        contrasts: Sequence[str] = (),
        margin: float | None = None,
    ) -> None:
        """Write one self-contained HTML page, with a row for each of `contrasts` too."""
        from ewa_pp.monitor.page import page

        write_report(path, page(self._record, self.findings(contrasts, margin)))

    def __repr__(self) -> str:
        return f"Monitor({self._record.settings.formula!r}, n={self.n})"

    def __str__(self) -> str:
        return str(self.findings().summary)

    def _repr_html_(self) -> str:
        from ewa_pp.report.html import render

        return render("ewa_pp.monitor", "fragment.html", self.findings().summary)
