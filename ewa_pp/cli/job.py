"""From the parsed options of `run` and `experiment` to what is printed and written."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import ewa_pp as ep
from ewa_pp import InputError
from ewa_pp.cli import output, parsing, pooled
from ewa_pp.cli.declared import Given, Job
from ewa_pp.report import counted, level, only_if, plain

Reader = Callable[[Any], Any]  # from a monitor or an experiment, to its table
_LONG = 10**7  # rows


def _rows_in(file: Path) -> int:
    from pyarrow import parquet

    with suppress(OSError, ValueError):  # the reader names the fault
        return int(parquet.read_metadata(file).num_rows) if file.is_file() else 0
    return 0


def _reader(file: Path, given: Given) -> Reader:
    """What reads the wanted columns of the file, under the options of `read_table`."""

    def read(analysis: Any) -> Any:
        if file.suffix.lower() in (".parquet", ".pq") and (rows := _rows_in(file)) > _LONG:
            output.aside(f"{rows:,} rows may not fit in memory. If many are alike, give --pool")
        wanted, labels = analysis.columns, analysis.label_columns
        frame = ep.read_table(file, wanted, **given, labels=labels)
        if "note" in frame.attrs:
            output.aside(frame.attrs["note"])
        return frame

    return read


def _same(first: Path, second: Path) -> bool:
    exist = first.exists() and second.exists()
    return first.samefile(second) if exist else first.resolve() == second.resolve()


def check_outputs(file: Path | None, state: Path | None, report: Path | None) -> None:
    """Refuse, before any work, a path that cannot be written or that would overwrite an input."""
    paths = [path for path in (file, state, report) if path is not None]
    if any(_same(*pair) for pair in combinations(paths, 2)):
        raise InputError("the data, --state and --report must be different files")
    for path in filter(None, (state, report)):
        if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
            raise InputError(f"{str(path)!r} must be a file in a folder that can be written to")
    if state is not None and state.is_file() and not state.stat().st_size:
        output.aside(f"the state file {str(state)!r} is empty, so this run starts afresh")


def _resumes(job: Job) -> bool:
    return job.state is not None and job.state.is_file() and job.state.stat().st_size > 0


def _checked(file: Path, given: Given, job: Job, *needed: str) -> Given:
    """The options, with what --no-overlap says. Without a state, some are `needed`."""
    check_outputs(file, job.state, job.report)
    if not _resumes(job) and (missing := [name for name in needed if name not in given]):
        raise InputError(f"give --{missing[0].removesuffix('s')}, or a --state to resume")
    if job.no_overlap and "cumulative" in given:
        raise InputError("--cumulative and --no-overlap contradict each other")
    return given | ({"cumulative": False} if job.no_overlap else {})


def _opened(kind: Any, given: Given, job: Job) -> Any:
    return kind.load(job.state, **given) if _resumes(job) else kind(**given)


def _carry_out(
    analysis: Any, read: Reader, job: Job, notes: Callable[[Any], list[str]], **shown: Any
) -> None:
    """Read the file, take the new looks, save, and print the findings with their `notes`."""
    before, earlier = analysis.rows_read, analysis.history() if job.state else None
    with output.working():
        found = analysis.catch_up(read(analysis), job.look_every).findings(**shown)
        added = analysis.rows_read - before
        if job.report is not None:
            analysis.report(job.report, **shown)
        if earlier is not None and (added or not before or not earlier.equals(analysis.history())):
            analysis.save(job.state)
    if job.json:
        return output.print_json(found.as_dict() | {"rows": found.rows | {"new": added}})
    lines = notes(found)
    if job.state is not None:
        new = f"Added {counted(added, 'new row')} to" if added else "No new rows for"
        lines.append(f"{new} {job.state}" + only_if(before, f", which had {before:,}."))
    if job.report is not None:
        lines.append(f"Wrote {job.report}")
    output.show(found.summary, "", *(plain(line, "dim") for line in lines))


def _monitor_notes(options: Given, found: ep.Findings) -> list[str]:
    notes, kinds = [], {effect.interval for effect in found.coefficients.values()}
    if not found.guarantee_in_doubt:
        sure, apart = level(found.delta), "two separate" in found.guarantee
        notes.append(
            f"The {sure} holds over all looks and any stopping rule, if the model is right and the "
            "options were fixed before the outcomes were seen."
            + only_if(
                options["oblivious"],
                " With --oblivious, no covariate may depend on earlier outcomes.",
            )
            + only_if(
                apart, f" The focused and the joint intervals are separate {sure} statements."
            )
        )
    if options["focus"] and "focused" not in kinds:
        notes.append("Here, --focus does not narrow the intervals.")
    return notes


def monitor(file: Path, given: Given, shown: Given, job: Job, reading: Given) -> None:
    """Carry out `ewa-pp run`."""
    given, read = _checked(file, given, job, "formula", "family"), _reader(file, reading)
    if job.pool:
        pooled.refuse(given, job, reading)
        given = pooled.totals(given)
    if levels := given.pop("reference", None):
        given["reference"] = parsing.references(levels, _opened(ep.Monitor, given, job).columns)
    analysis = _opened(ep.Monitor, given, job)
    if job.pool:
        read = pooled.reader(file, job, reading, *pooled.for_first_rows(analysis, job))
    notes = partial(_monitor_notes, analysis.options)
    _carry_out(analysis, read, job, notes, **shown)


def experiment(file: Path, given: Given, job: Job, reading: Given) -> None:
    """Carry out `ewa-pp experiment`. Late outcomes can move it on with no new row."""
    given, read = _checked(file, given, job, "arm", "split", "metrics"), _reader(file, reading)
    if job.pool:
        pooled.refuse(given, job, reading)
        given = given | {"period": pooled.BLOCK, "weights": pooled.UNITS}
    analysis = _opened(ep.Experiment, given, job)
    if job.pool:
        single = ep.Experiment(**analysis.options | {"period": None, "weights": None})
        read = pooled.reader(file, job, reading, single)
    note = (
        "The intervals hold over all looks and any stopping rule, if units were randomised as "
        "stated and the options were fixed before the outcomes were seen."
    )
    _carry_out(analysis, read, job, lambda found: [] if found.guarantee_in_doubt else [note])
