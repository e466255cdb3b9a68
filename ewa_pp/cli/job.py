"""`ewa-pp run`: from the parsed options to what is printed and written."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ewa_pp.cli import output
from ewa_pp.core.errors import InputError
from ewa_pp.families import Family, Gaussian, NegativeBinomial, as_family
from ewa_pp.monitor import Monitor
from ewa_pp.monitor.findings import findings
from ewa_pp.monitor.observations import roles
from ewa_pp.monitor.settings import changes
from ewa_pp.monitor.wording import counted, level
from ewa_pp.report import terminal
from ewa_pp.tables.formula import uses_all_columns
from ewa_pp.tables.reader import read_table

_FAMILIES = ("bernoulli", "binomial", "poisson", "negative_binomial", "gaussian")


class Reading(NamedTuple):
    """The options that go to the reader."""

    sep: str
    decimal: str
    encoding: str
    skip_rows: int
    missing: Sequence[str]


def family_of(name: str, dispersion: float | None, sigma: float | None) -> Family:
    """The family that --family, --dispersion and --sigma describe."""
    name = name.lower().replace("-", "_")
    if name not in _FAMILIES:
        raise InputError(f"unknown family {name!r}: use one of {', '.join(_FAMILIES)}")
    if (dispersion is not None) != (name == "negative_binomial"):
        raise InputError("--family negative_binomial and --dispersion go together")
    if sigma is not None and name != "gaussian":
        raise InputError("--sigma goes with --family gaussian")
    if dispersion is not None:
        return NegativeBinomial(dispersion)
    return as_family(name) if sigma is None else Gaussian(sigma)


def check_outputs(file: Path | None, state: Path | None, report: Path | None) -> None:
    """Refuse, before any work, a path that cannot be written or that would overwrite an input."""
    paths = [path.resolve() for path in (file, state, report) if path is not None]
    if len(set(paths)) < len(paths):
        raise InputError("the data, --state and --report must be different files")
    for path in filter(None, (state, report)):
        if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
            raise InputError(
                f"{str(path)!r} must be a file in a folder that exists and is writable"
            )


def _resumed(monitor: Monitor, state: Path | None) -> Monitor:
    if state is None or not state.exists() or not state.stat().st_size:
        return monitor
    saved = Monitor.load(state)
    if changed := changes(saved._record.settings, monitor._record.settings):
        raise InputError(
            f"the settings differ from those saved in {str(state)!r}: {'; '.join(changed)}. The "
            "guarantee needs them fixed in advance, so repeat the original options"
        )
    return saved


def conclude(monitor: Monitor, contrasts: Sequence[str], report: Path | None) -> dict[str, Any]:
    """The findings, which are also written as a page if there is a path for one."""
    found = findings(monitor._record, contrasts)
    if report is not None:
        from ewa_pp.monitor.page import page

        report.write_text(page(monitor._record, found), encoding="utf-8")
    return found


def run(
    monitor: Monitor,
    file: Path,
    reading: Reading,
    look_every: int | None,
    contrasts: Sequence[str],
    state: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """Read the file, take the new looks, save, and print."""
    with output.working():
        monitor = _resumed(monitor, state)
        before = monitor._record
        everything = not before.table and uses_all_columns(before.settings.formula)
        columns = None if everything else roles(before.settings, before.design)
        monitor.catch_up(read_table(file, columns, *reading), look_every)
        found = conclude(monitor, contrasts, report)
        found["rows"]["new"] = added = monitor._record.rows - before.rows
        if state is not None and (added or not before.table):
            monitor.save(state)
    if as_json:
        output.print_json(found)
        return
    console = output.console()
    console.print(terminal.display(found))
    notes = []
    if not found["guarantee_in_doubt"]:
        notes.append(
            f"The {level(found['delta'])} holds over all looks and any stopping rule, if the model "
            "is right and the options were fixed before the outcomes were seen."
        )
    if len(found["coefficients"]) > 2 and not before.settings.focus:
        notes.append("For an effect that you choose in advance, --focus gives a narrower interval.")
    if state is not None:
        new = f"Added {counted(added, 'new row')} to" if added else "No new rows for"
        notes.append(f"{new} {state}" + f", which had {before.rows:,}." * bool(before.rows))
    if report is not None:
        notes.append(f"Wrote {report}")
    console.print("", *(terminal.plain(note, "dim") for note in notes), sep="\n")
