"""The `ewa-pp` command. Nothing heavy is imported until a subcommand runs."""

import atexit
import gc
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import ewa_pp as ep
from ewa_pp import options as o
from ewa_pp.cli import parsing
from ewa_pp.cli.declared import Given, Job, Printing, Reporting, command
from ewa_pp.options import Several, option

_FILES = "CSV, a workbook or Parquet. Several are one table."
Files = Annotated[list[Path], typer.Argument(metavar="FILE", help=_FILES)]
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"ewa-pp {ep.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Confidence intervals that stay valid however often you look.

    For a regression, use run. For a randomised experiment, use plan and experiment.
    """


@dataclass(frozen=True, eq=False)
class _Shown(o.Options):
    contrasts: Any = option((), 'Also show a sum: "x[T.c] - x[T.b]".', "SUM", Several, "--contrast")
    margin: Any = option(None, "Also test against -M and +M, a log ratio; or as in 5%.", "M")


@dataclass(frozen=True, eq=False)
class _Metrics(o.Options):
    guardrail: Any = option((), "A metric that need only be not worse.", "SPEC", Several)
    exploratory: Any = option(
        (), "A metric to explore. It plays no part in the decision.", "SPEC", Several
    )
    trials: Any = option(None, "The column of each row's units, for totals.", "COL")
    blank: Any = option(None, "What a blank outcome means. By default it is unknown.", "0|skip")


@command(app, o.MonitorOptions, Reporting, only="seed bound")
def demo(given: Given, wanted: Given) -> None:
    """Monitor a simulated adaptive trial whose truth is known."""
    from ewa_pp.cli.trial import run_demo

    run_demo(given, Reporting(**wanted))


@command(app, o.MonitorOptions, o.FamilyArguments, _Shown, Job, o.ReadOptions)
def run(
    files: Files, given: Given, family: Given, shown: Given, wanted: Given, reading: Given
) -> None:
    """Fit a regression to a file, and look as often as you like.

    It needs --formula and --family. With a --state, an option that you leave out is the file's.
    """
    from ewa_pp.cli import job

    job.monitor(files, parsing.monitor(given, family), shown, Job(**wanted), reading)


@command(app, o.ExperimentOptions, _Metrics, Job, o.ReadOptions)
def experiment(files: Files, given: Given, metrics: Given, wanted: Given, reading: Given) -> None:
    """Compare the arms of a randomised experiment, with no model.

    It needs --arm, --split and --metric. With a --state, an option that you leave out is the
    file's.
    """
    from ewa_pp.cli import job

    blank = metrics.pop("blank", None)
    job.experiment(files, parsing.experiment(given, **metrics), blank, Job(**wanted), reading)


@command(app, o.PlanOptions, Printing)
def plan(given: Given, wanted: Given) -> None:
    """Find the size of an experiment, or what it can detect.

    It needs --baseline.
    """
    from ewa_pp.cli import output
    from ewa_pp.report import plain

    if "baseline" not in given:
        raise ep.InputError("give --baseline, the control's mean")
    found = ep.plan(**parsing.plan(given))
    if wanted:
        return output.print_json(found.as_dict())
    keys = [key for key in ("baseline", "bounds", "sd", "margin", "better") if key in given]
    spec = ",".join(f"{key}={given[key]}" for key in keys)
    then = f"Then: ewa-pp experiment FILE --last-look {found.last_look} --metric NAME:{spec} ..."
    output.show(found.summary, "", plain(then, "dim"))


def main() -> None:
    """Run the command. Bad input gives a short message and exit status 2."""
    # Imports make a million objects that live to the end. Looking through them for garbage, as
    # they are made and again at exit, would take a quarter of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda **_: None)(errors="backslashreplace")
    try:
        app(prog_name="ewa-pp")
    except SystemExit:  # before InputError is looked up, which imports NumPy and SciPy
        raise
    except (ep.InputError, OSError, MemoryError) as error:
        message = str(error) or "there is not enough memory for this table"
        if isinstance(error, OSError) and error.strerror and error.filename:
            message = f"{os.fspath(error.filename)!r}: {error.strerror}"
        safe = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
        typer.echo(f"ewa-pp: error: {safe}", err=True)
        sys.exit(2)
