"""When `run` and `experiment` pool the rows of a file, and what that changes."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ewa_pp as ep
from ewa_pp.cli import output
from ewa_pp.cli.declared import Given, Job
from ewa_pp.report import only_if
from ewa_pp.support import TABLE

BLOCK, UNITS = "(block)", "(units)"
MOST_ROWS = 10**7  # of a Parquet file that is read into memory, if it could be pooled
Reader = Callable[[Any], Any]  # from a monitor or an experiment, to its table
_LONG, _WIDENED = 4096, 1.05  # rows from which a cycle is sought, and the widening that shows it
_TOTALS = {line.name: line.pools_as for line in TABLE if line.pools_as}
_EXCLUDED = (
    "exposure trials weights unit period cumulative success look_every thousands strip "
    "date_format skip_marked sheet block cluster"
)


def _rows_in(files: list[Path], reading: Given) -> int:
    """Those of one Parquet file or folder of single rows; 0 for anything else."""
    usual = "parquet" if files[0].is_dir() or files[0].suffix.lower() in (".parquet", ".pq") else ""
    if len(files) == 1 and reading.get("format", usual) == "parquet":
        from pyarrow import dataset

        with suppress(OSError, ValueError):  # the reader names the fault
            source = dataset.dataset(files[0].absolute(), format="parquet")
            return 0 if UNITS in source.schema.names else int(source.count_rows())
    return 0


def carry_out(
    work: Callable[[bool], None], kind: Any, files: list[Path], job: Job, reading: Given
) -> None:
    """Do the `work` of a `kind` of analysis, with pooled rows or without.

    A state goes on as it began. Otherwise a long file is pooled, unless that is refused.
    """
    if job.pool and job.no_pool:
        raise ep.InputError("--pool and --no-pool contradict each other")
    if job.pool or not (rows := _rows_in(files, reading)):
        return work(job.pool)
    if job.resumes:
        if (pooled := UNITS in (kind.load(job.state).columns or ())) and job.no_pool:
            raise ep.InputError("the state began with pooled rows, so leave --no-pool out")
        return work(pooled)
    if job.no_pool or rows <= MOST_ROWS:
        return work(False)
    try:
        work(True)
    except ep.InputError as cause:
        output.aside(f"The {rows:,} rows are not pooled, so they are read into memory: {cause}")
        return work(False)
    if job.state is None:
        output.aside(
            f"Runs on up to {MOST_ROWS:,} rows are not pooled, and are a separate analysis with "
            "an error rate of its own. A --state keeps one analysis as a file grows"
        )


def refuse(given: Given, job: Job, reading: Given) -> None:
    """Refuse the options that pooled rows cannot serve."""
    metrics = {key: value for each in given.get("metrics", ()) for key, value in each.items()}
    if metrics.get("per"):
        raise ep.InputError("pooling cannot be used with a ratio metric")
    typed = {**metrics, **given, **vars(job), **reading}
    if names := [name for name in _EXCLUDED.split() if typed.get(name)]:
        raise ep.InputError(f"pooling cannot be used with --{names[0].replace('_', '-')}")


def totals(given: Given) -> Given:
    """The options of a monitor of single rows, as those of a monitor of their totals."""
    if "family" not in given:
        return given
    if given["family"]["name"] not in _TOTALS:
        raise ep.InputError(f"pooling is for --family {' or '.join(_TOTALS)}")
    name, size = _TOTALS[given["family"]["name"]]
    return given | {"family": given["family"] | {"name": name}, size: UNITS, "cumulative": False}


def for_first_rows(monitor: ep.Monitor, job: Job) -> tuple[ep.Monitor, Given]:
    """For a `monitor` of totals: a quick one of single rows, for the checks; and what to sum.

    The quick one needs no level, and no spread, to be there yet.
    """
    given, columns = monitor.options, monitor.columns or []
    outcome = given["formula"].partition("~")[0].strip().strip("`")
    binary = given["trials"] == UNITS
    if UNITS not in columns or columns[0] != outcome:
        raise ep.InputError(
            "pooling needs an outcome that is a plain column, no . in the formula, and no --state "
            "that was made without it"
        )
    if given["method"].name == "smc" and not given["oblivious"]:
        raise ep.InputError(
            "pooling loses the order within a block, which --method smc relies on. If no covariate "
            "depends on earlier outcomes, declare it with --oblivious"
        )
    if not (job.pool or job.resumes) and re.search(r"\b(scale|center)\(", given["formula"]):
        raise ep.InputError("center() and scale() would refer to the pooled rows")
    formula = re.sub(r"\bscale\(", "center(", given["formula"])
    focus = [name for name in given["focus"] if name in columns]
    family, total = ("bernoulli", "events") if binary else ("poisson", "counts")
    quick: Given = {"method": "variational", "cumulative": False if job.no_overlap else None}
    if isinstance(given["blank"], float) and given["blank"]:
        raise ep.InputError("with pooling, --blank can be only 0 or skip")
    return ep.Monitor(formula, family, focus=focus, **quick), {total: outcome}


def _cycles(single: ep.Monitor, head: Any) -> list[str]:
    """The arms whose allocation keeps moving, where a ramp would move in one part of the rows."""
    with suppress(ep.InputError):  # a part may lack a level
        parts = head[len(head) // 2 : 3 * len(head) // 4], head[3 * len(head) // 4 :]
        found = [ep.Monitor(**single.options).update(part).findings() for part in parts]
        moved = [" ".join(k for k, v in each.widened.items() if v > _WIDENED) for each in found]
        return [arm for arm in found[0].arms if all(arm in names for names in moved)]
    return []


def _check(single: ep.Monitor | ep.Experiment, head: Any) -> None:
    found, where = single.catch_up(head).findings(), f"the first {len(head):,} rows"
    if found.guarantee_in_doubt:
        raise ep.InputError(f"{where} fail a check that pooling could hide. {found.warnings[0]}")
    if isinstance(single, ep.Monitor) and len(head) >= _LONG and (arms := _cycles(single, head)):
        raise ep.InputError(
            f"the allocation keeps moving for {arms[0]!r} within {where}, and pooling could hide a "
            "baseline that moves with it"
        )
    for text in found.warnings if isinstance(single, ep.Experiment) else ():
        output.aside(f"in {where}: {text}")


def _require_nothing_hidden(frame: Any, options: Given, job: Job, total: Given) -> None:
    """Refuse what the pooled rows cannot show. `total` names a model's outcome."""
    hidden, outcome = frame.attrs.pop("hidden"), [*total.values()]
    if hidden["copied"] and not job.no_overlap:
        raise ep.InputError(
            "a long run of rows comes twice, and pooling would hide that. Remove the copy, or if "
            "the rows really are new, give --no-overlap"
        )
    if "counts" in total and options["blank"] is None and frame[outcome[0]].isna().any():
        raise ep.InputError(
            "pooling hides how large a blank count could be. Say what one means, with --blank"
        )
    reported = " ".join(options["focus"] or hidden["moving"]) if total else options["arm"]
    names = [name for name in hidden["moving"] if name in reported and name not in outcome]
    if names and (not job.pool or {*outcome} & {*hidden["moving"]}):
        advice = ". If that column is only a covariate, name the arm's column with --focus"
        advice = only_if(total and not options["focus"], advice)
        advice += only_if(not job.pool, ". If the baseline is steady, give --pool")
        raise ep.InputError(
            f"the mix of {names[0]!r} changes over time within blocks of rows, and pooling could "
            f"hide a baseline that moves with it{advice}"
        )


def reader(
    files: list[Path],
    job: Job,
    reading: Given,
    single: ep.Monitor | ep.Experiment,
    total: Given | None = None,
) -> Reader:
    """What pools the columns that an analysis reads. `single` checks the first rows, unpooled."""
    if len(files) > 1:
        raise ep.InputError("--pool takes one Parquet file, or one folder of them")

    def read(analysis: Any) -> Any:
        wanted = [name for name in analysis.columns if name not in (BLOCK, UNITS)]
        options: Any = {"growing": job.state is not None, "missing": reading.get("missing", ())}
        options |= {"check": partial(_check, single), "timed": not job.pool, **(total or {})}
        frame = ep.pool_table(files[0], wanted, **options)
        _require_nothing_hidden(frame, analysis.options, job, total or {})
        blank = frame[UNITS][(frame.isna() | frame.isin([""])).any(axis=1)].sum()
        notes = [f"{frame[UNITS].sum():,} rows were pooled into {len(frame):,}, the rows below"]
        notes += [f"{blank:,} of the former have a blank"] if blank else []
        output.aside("; ".join([*notes, *frame.attrs.values()]))
        frame.attrs["files"] = [files[0].absolute().name]
        return frame

    return read
