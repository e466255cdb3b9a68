"""The `ewa-pp` command. Nothing heavy is imported until a subcommand runs."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import ewa_pp as ep
from ewa_pp.cli import experiments, options as o
from ewa_pp.cli.options import option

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


@app.command()
def demo(
    seed: o.Seed = 0, report: o.Report = None, json: o.Json = False, bound: o.Bound = "exact"
) -> None:
    """Monitor a simulated adaptive trial whose truth is known."""
    from ewa_pp.cli.trial import run_demo

    run_demo(seed, report, json, bound)


@app.command()
def run(
    file: o.File,
    formula: Annotated[str, option("F", 'Such as "died ~ treated + age".')],
    family: Annotated[
        str,
        option(
            "NAME",
            "bernoulli, binomial, poisson, negative_binomial, gaussian, gamma, exponential or "
            "multinomial.",
        ),
    ],
    focus: Annotated[
        list[str] | None,
        option(
            "NAME", "A column, coefficient or contrast that gets a narrower interval. Repeatable."
        ),
    ] = None,
    bound: o.Bound = "exact",
    effect_size: Annotated[
        float | None,
        option("E", "The size of a --focus coefficient that matters, such as a log odds ratio."),
    ] = None,
    contrast: Annotated[
        list[str] | None,
        option("SUM", 'Also show a sum such as "arm[T.c] - arm[T.b]". Repeatable.'),
    ] = None,
    reference: Annotated[
        list[str] | None,
        option("[COL=]LEVEL", "The arm that the others are compared with. Repeatable."),
    ] = None,
    margin: Annotated[
        float | None, option("M", "Also test against -M and +M, such as a log odds ratio.")
    ] = None,
    unit: Annotated[
        str | None, option("COL", "The column of users or patients, to check for repeats.")
    ] = None,
    success: Annotated[str | None, option("VALUE", "The outcome that counts as 1.")] = None,
    trials: Annotated[str | None, option("COL", "The column of trials (binomial).")] = None,
    exposure: Annotated[str | None, option("COL", "The column of exposure (counts).")] = None,
    dispersion: Annotated[
        float | None, option("D", "For negative_binomial: the variance is mean + mean^2 / D.")
    ] = None,
    sigma: Annotated[float | None, option("S", "For gaussian: the noise's known SD.")] = None,
    shape: Annotated[
        float | None, option("K", "For gamma: the known shape. The variance is mean^2 / K.")
    ] = None,
    classes: Annotated[
        str | None,
        option("A,B,C", "For multinomial: the labels, reference first; or K, for 0 to K - 1."),
    ] = None,
    oblivious: Annotated[
        bool,
        typer.Option(
            "--oblivious",
            help="Declare that no covariate depends on earlier outcomes. Narrows --focus for "
            "gaussian.",
        ),
    ] = False,
    prior_scale: Annotated[
        float | None,
        option("S", "N(0, S^2) on every coefficient; for gaussian without --sigma, in noise SDs."),
    ] = None,
    delta: Annotated[
        float,
        option(
            "D",
            "The chance that a joint interval ever misses; and, apart, a focused one.",
        ),
    ] = 0.05,
    method: Annotated[str, option("M", "auto, bridge, smc or variational.")] = "auto",
    seed: o.Seed = 0,
    weights: o.Weights = None,
    cumulative: o.Cumulative = None,
    no_overlap: o.NoOverlap = False,
    look_every: o.LookEvery = None,
    state: o.State = None,
    report: o.Report = None,
    json: o.Json = False,
    sep: o.Sep = ",",
    decimal: o.Decimal = ".",
    encoding: o.Encoding = "utf-8-sig",
    skip_rows: o.SkipRows = 0,
    missing: o.Missing = None,
    thousands: o.Thousands = None,
    strip: o.Strip = None,
    date_format: o.DateFormat = None,
    skip_marked: o.SkipMarked = None,
    format: o.Format = None,
    pool: o.Pool = False,
) -> None:
    """Fit a generalised linear model to a file, with anytime-valid intervals."""
    from ewa_pp.cli import job, pooled

    model = job.family_of(family, dispersion=dispersion, sigma=sigma, shape=shape, classes=classes)
    prior = None if prior_scale is None else ep.Normal(scale=prior_scale)
    given: Any = {"trials": trials, "exposure": exposure, "success": success, "seed": seed}
    given |= {"method": method, "oblivious": oblivious, "bound": bound, "effect_size": effect_size}
    given |= {"weights": weights, "unit": unit, "cumulative": job.series(cumulative, no_overlap)}
    monitor = ep.Monitor(formula, model, prior, delta, focus, **given)
    if reference:
        given["reference"] = job.references(reference, monitor.columns)
        monitor = ep.Monitor(formula, model, prior, delta, focus, **given)
    job.check_outputs(file, state, report)
    cells = {"missing": missing, "thousands": thousands, "strip": strip, "date_format": date_format}
    layout = sep, decimal, encoding, skip_rows
    read = job.reader(file, *layout, **cells, skip_marked=skip_marked, format=format)
    if pool:
        sizes = {"exposure": exposure, "trials": trials, "weights": weights, "unit": unit}
        others = {"cumulative": cumulative, "success": success, "look_every": look_every}
        pooled.refuse(sizes | others | cells | {"missing": None, "skip_marked": skip_marked})
        single = pooled.for_first_rows(monitor, formula, given, focus)
        model, changed, total = pooled.model(monitor, formula, given, focus)
        monitor = ep.Monitor(formula, model, prior, delta, focus, **given | changed)
        read = pooled.reader(file, state is not None, missing, single, **total)
    job.run(monitor, read, look_every, (contrast or (), margin), state, report, json, oblivious)


app.command()(experiments.experiment)
app.command()(experiments.plan)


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
    except (ep.InputError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.strerror and error.filename:
            message = f"{os.fspath(error.filename)!r}: {error.strerror}"
        safe = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
        typer.echo(f"ewa-pp: error: {safe}", err=True)
        sys.exit(2)
