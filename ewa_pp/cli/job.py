"""From the parsed options of `run` and `experiment` to what is printed and written."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from functools import partial
from itertools import combinations, product
from pathlib import Path
from typing import Any

import ewa_pp as ep
from ewa_pp import InputError
from ewa_pp.cli import output, parsing, pooled
from ewa_pp.cli.declared import Given, Job
from ewa_pp.cli.pooled import Reader
from ewa_pp.report import counted, level, only_if, plain


def _reader(files: list[Path], given: Given) -> Reader:
    """What reads the wanted columns of the files, under the options of `read_table`."""

    def read(analysis: Any) -> Any:
        frame = analysis.read(files, **given)
        output.aside(frame.attrs["note"])
        frame.attrs["unshared"] = True
        return frame

    return read


def _same(first: Path, second: Path) -> bool:
    exist = first.exists() and second.exists()
    return first.samefile(second) if exist else first.resolve() == second.resolve()


def check_outputs(files: list[Path], state: Path | None, report: Path | None) -> None:
    """Refuse, before any work, a path that cannot be written or that would overwrite an input."""
    written = [path for path in (state, report) if path is not None]
    if any(_same(*pair) for pair in (*combinations(written, 2), *product(files, written))):
        raise InputError("the data, --state and --report must be different files")
    for path in written:
        if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
            raise InputError(f"{str(path)!r} must be a file in a folder that can be written to")


def _checked(files: list[Path], given: Given, job: Job, *needed: str) -> Given:
    """The options, with what --no-overlap says. Without a state, some are `needed`."""
    check_outputs(files, job.state, job.report)
    if not job.resumes and (missing := [name for name in needed if name not in given]):
        raise InputError(f"give --{missing[0].removesuffix('s')}, or a --state to resume")
    if job.no_overlap and "cumulative" in given:
        raise InputError("--cumulative and --no-overlap contradict each other")
    return given | ({"cumulative": False} if job.no_overlap else {})


def _opened(kind: Any, given: Given, job: Job) -> Any:
    return kind.load(job.state, **given) if job.resumes else kind(**given)


def _carry_out(
    analysis: Any, read: Reader, job: Job, notes: Callable[[Any], list[str]], **shown: Any
) -> None:
    """Read the file, take the new looks, save, and print the findings with their `notes`."""
    before = analysis.rows_read
    looks = analysis.history()["look"].nunique() if analysis.options.get("duration") else math.inf
    with output.working():
        analysis.catch_up(read(analysis), job.look_every, corrected=job.corrected)
        found, added = analysis.findings(**shown), max(analysis.rows_read - before, 0)
        if job.report is not None:
            analysis.report(job.report, title=job.title, **shown)
        if job.state is not None:
            analysis.save(job.state)
    if job.json:
        return output.print_json(found.as_dict() | {"rows": found.rows | {"new": added}})
    lines = notes(found)
    if job.state is not None:
        new = f"Added {counted(added, 'new row')} to" if added else "No new rows for"
        if not added and len(getattr(found, "looks", ())) > looks:
            new = "Took a new look, with no new rows, for"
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


def _experiment_notes(options: Given, found: Any) -> list[str]:
    note = (
        "The intervals hold over all looks and any stopping rule, if units were randomised as "
        "stated and the options were fixed before the outcomes were seen."
    ) + only_if(options["last_look"], " A last look takes the effect as steady over time.")
    return [] if found.guarantee_in_doubt else [note]


def monitor(files: list[Path], given: Given, shown: Given, job: Job, reading: Given) -> None:
    """Carry out `ewa-pp run`."""
    given = _checked(files, given, job, "formula", "family")
    shown |= {"margin": parsing.margin(shown["margin"])} if "margin" in shown else {}

    def work(pool: bool) -> None:
        if pool:
            pooled.refuse(given, job, reading)
        own, read = dict(pooled.totals(given) if pool else given), _reader(files, reading)
        if levels := own.pop("reference", None):
            own["reference"] = parsing.references(levels, _opened(ep.Monitor, own, job).columns)
        analysis = _opened(ep.Monitor, own, job)
        if pool:
            read = pooled.reader(files, job, reading, *pooled.for_first_rows(analysis, job))
        _carry_out(analysis, read, job, partial(_monitor_notes, analysis.options), **shown)

    pooled.carry_out(work, ep.Monitor, files, job, reading)


def experiment(
    files: list[Path], given: Given, blank: str | None, job: Job, reading: Given
) -> None:
    """Carry out `ewa-pp experiment`. Late outcomes can move it on with no new row."""
    given = _checked(files, given, job, "arm", "split", "metrics")
    if blank is not None:
        saved = () if "metrics" in given else ep.Experiment.load(str(job.state)).options["metrics"]
        metrics = given.get("metrics") or [{"name": metric.name} for metric in saved]
        given["metrics"] = [{"blank": blank} | metric for metric in metrics]

    def work(pool: bool) -> None:
        if pool:
            pooled.refuse(given, job, reading)
        own = given | {"period": pooled.BLOCK, "weights": pooled.UNITS} if pool else given
        analysis, read = _opened(ep.Experiment, own, job), _reader(files, reading)
        if pool:
            single = ep.Experiment(**analysis.options | {"period": None, "weights": None})
            read = pooled.reader(files, job, reading, single)
        _carry_out(analysis, read, job, partial(_experiment_notes, analysis.options))

    pooled.carry_out(work, ep.Experiment, files, job, reading)
