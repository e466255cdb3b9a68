"""From the parsed options of `run` and `experiment` to what is printed and written."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import ewa_pp as ep
from ewa_pp import InputError
from ewa_pp.cli import output
from ewa_pp.report import Summary, counted, level, plain

Reader = Callable[[Any], Any]  # from a monitor or an experiment, to its table
_NO_FOCUS = {
    "gaussian": "For gaussian outcomes, --focus narrows only with --bound adaptive or --oblivious.",
    "gamma": "For gamma outcomes, --focus narrows only with a known --shape.",
    "multinomial": "For three or more classes, --focus does not narrow the intervals.",
}
_LONG = 10**7  # rows
_FAMILIES = "bernoulli binomial poisson negative_binomial gaussian gamma exponential multinomial"


def family_of(name: str, **given: Any) -> Any:
    """The family that --family describes, with the options `given` that belong to one."""
    name, known = name.lower().replace("-", "_"), _FAMILIES.split()
    if name not in known:
        raise InputError(f"unknown family {name!r}: use one of {', '.join(known)}")
    for option, family in ("dispersion", "negative_binomial"), ("classes", "multinomial"):
        if (given[option] is not None) != (name == family):
            raise InputError(f"--family {family} and --{option} go together")
    for option, family in ("sigma", "gaussian"), ("shape", "gamma"):
        if given[option] is not None and name != family:
            raise InputError(f"--{option} goes with --family {family}")
    if (classes := given["classes"]) is not None:
        labels = [label.strip() for label in classes.split(",")]
        return ep.Multinomial(int(classes) if classes.isdecimal() else labels)
    if given["dispersion"] is not None:
        return ep.NegativeBinomial(given["dispersion"])
    if name in ("gamma", "exponential"):
        return ep.Gamma(given["shape"] if name == "gamma" else 1.0)
    return name if given["sigma"] is None else ep.Gaussian(given["sigma"])


def series(cumulative: list[str] | None, no_overlap: bool) -> Any:
    """The setting that --cumulative and --no-overlap describe."""
    if cumulative and no_overlap:
        raise InputError("--cumulative and --no-overlap contradict each other")
    return False if no_overlap else cumulative or None


def references(given: Sequence[str], columns: list[str] | None) -> dict[str, str]:
    """The levels of --reference, by column. One with no column has the empty name."""
    parts = [(text, *text.partition("=")) for text in given]
    found = dict(
        (name, level) if mark and name in (columns or [name]) else ("", text)
        for text, name, mark, level in parts
    )
    if len(found) < len(given):
        raise InputError("give each --reference its own column, as in --reference arm=control")
    return found


def _rows_in(file: Path) -> int:
    from pyarrow import parquet

    with suppress(OSError, ValueError):  # the reader names the fault
        return int(parquet.read_metadata(file).num_rows) if file.is_file() else 0
    return 0


def reader(file: Path, *layout: Any, **options: Any) -> Reader:
    """What reads the wanted columns of the file, under those of `read_table`'s options given."""
    given = {name: value for name, value in options.items() if value is not None}

    def read(analysis: Any) -> Any:
        if file.suffix.lower() in (".parquet", ".pq") and (rows := _rows_in(file)) > _LONG:
            output.aside(f"{rows:,} rows may not fit in memory. If many are alike, give --pool")
        wanted, labels = analysis.columns, analysis.label_columns
        frame = ep.read_table(file, wanted, *layout, **given, labels=labels)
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
            raise InputError(
                f"{str(path)!r} must be a file in a folder that exists and is writable"
            )
    if state is not None and state.is_file() and not state.stat().st_size:
        output.aside(f"the state file {str(state)!r} is empty, so this run starts afresh")


def run(
    monitor: ep.Monitor,
    read: Reader,
    look_every: int | None,
    shown: tuple[Sequence[str], float | None],
    state: Path | None,
    report: Path | None,
    as_json: bool,
    oblivious: bool,
) -> None:
    """Read the file, take the new looks, save, and print. `shown` has the contrasts and margin."""
    with output.working():
        monitor = monitor if state is None else monitor.resume(state)
        before, earlier = monitor.rows_read, monitor.history()
        found = monitor.catch_up(read(monitor), look_every).findings(*shown)
        added = monitor.rows_read - before
        if report is not None:
            monitor.report(report, *shown)
        if state is not None and (added or not before or not earlier.equals(monitor.history())):
            monitor.save(state)
    if as_json:
        return output.print_json(found.as_dict() | {"rows": found.rows | {"new": added}})
    notes, kinds = [], {effect.interval for effect in found.coefficients.values()}
    if not found.guarantee_in_doubt:
        notes.append(
            f"The {level(found.delta)} holds over all looks and any stopping rule, if the model "
            "is right and the options were fixed before the outcomes were seen."
            + " With --oblivious, no covariate may depend on earlier outcomes." * oblivious
            + f" The focused and the joint intervals are separate {level(found.delta)} statements."
            * ("focused" in kinds)
        )
    if found.joint and "focused" not in kinds:
        notes.append(_NO_FOCUS[found.family])
    elif len(found.coefficients) > 2 and "focused" not in kinds and found.family != "multinomial":
        notes.append("For an effect that you choose in advance, --focus gives a narrower interval.")
    _show(found.summary, notes, before, added, state, report)


def compare(
    experiment: ep.Experiment,
    read: Reader,
    look_every: int | None,
    state: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """The same for an experiment. Late outcomes can move it on with no new row."""
    with output.working():
        experiment = experiment if state is None else experiment.resume(state)
        before = experiment.rows_read
        found = experiment.catch_up(read(experiment), look_every).findings()
        added = experiment.rows_read - before
        if report is not None:
            experiment.report(report)
        if state is not None:
            experiment.save(state)
    if as_json:
        return output.print_json(found.as_dict() | {"rows": found.rows | {"new": added}})
    note = (
        "The intervals hold over all looks and any stopping rule, if units were randomised as "
        "stated and the options were fixed before the outcomes were seen."
    )
    _show(found.summary, [note] * (not found.guarantee_in_doubt), before, added, state, report)


def _show(
    summary: Summary,
    notes: list[str],
    before: int,
    added: int,
    state: Path | None,
    report: Path | None,
) -> None:
    if state is not None:
        new = f"Added {counted(added, 'new row')} to" if added else "No new rows for"
        notes.append(f"{new} {state}" + f", which had {before:,}." * bool(before))
    if report is not None:
        notes.append(f"Wrote {report}")
    output.show(summary, "", *(plain(note, "dim") for note in notes))
