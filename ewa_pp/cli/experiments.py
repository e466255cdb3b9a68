"""`ewa-pp experiment` and `ewa-pp plan`."""

import csv
import re
from typing import Annotated, Any

import ewa_pp as ep
from ewa_pp.cli import options as o
from ewa_pp.cli.options import option

_KEYS = ("bounds", "baseline", "sd", "margin", "better", "holds")
Delta = Annotated[float, option("D", "The chance that any interval, of any metric, ever misses.")]


def _items(text: str) -> list[str]:
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True), [])]


def _number(text: str) -> float | str:
    """A number, a fraction or a percentage; other text stays as it is."""
    if found := re.fullmatch(r"\s*(\d+)\s*/\s*([1-9]\d*)\s*", text[:100]):
        return int(found[1]) / int(found[2])
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return text


def _bounds(text: str) -> tuple[Any, ...]:
    if text.count("..") != 1:
        raise ep.InputError(f"bounds are written as in 0..500, not {text!r}")
    return tuple(map(_number, text.split("..")))


def _split(text: str) -> dict[str, Any]:
    pairs = [item.rsplit("=", 1) for item in _items(text)]
    split = {arm.strip(): _number(share[0].strip()) if share else None for arm, *share in pairs}
    if len(split) < len(pairs):
        raise ep.InputError(f"--split names an arm twice: {text!r}")
    return split


def _metric(text: str, trials: str | None, guardrail: bool) -> "ep.Metric":
    name, _, rest = text.rpartition(":")
    if not name or "=" not in rest:
        name, rest = text, ""
    given: dict[str, Any] = {}
    for key, _, value in (item.partition("=") for item in _items(rest)):
        if (key := key.strip()) not in _KEYS:
            raise ep.InputError(
                f"the metric {text!r} has {key!r}, but may have {', '.join(_KEYS)}, as in "
                "spend:bounds=0..500,sd=15"
            )
        given[key] = (_bounds if key == "bounds" else _number)(value.strip())
    return ep.Metric(name, trials=trials, guardrail=guardrail, **given)


def experiment(
    file: o.File,
    arm: Annotated[str, option("COL", "The column that names each unit's arm.")],
    split: Annotated[
        str,
        option("ARMS", "As in A=0.9,B=0.1. A,B,C is an equal split; B=COL reads each row's own."),
    ],
    metric: Annotated[
        list[str] | None,
        option(
            "SPEC",
            "A 0/1 column, or as in spend:bounds=0..500,sd=15. Also baseline=, margin=, "
            "better=lower, and holds=mean for a rate. Repeatable.",
        ),
    ] = None,
    guardrail: Annotated[
        list[str] | None, option("SPEC", "A metric that need only be not worse. Repeatable.")
    ] = None,
    control: Annotated[str | None, option("ARM", "By default, the split's first arm.")] = None,
    horizon: Annotated[
        int | None, option("N", "The planned units. Needs each metric's baseline or sd.", min=1)
    ] = None,
    covariates: Annotated[
        str | None, option("TERMS", 'Settled before assignment, as in "age + sex".')
    ] = None,
    trials: Annotated[str | None, option("COL", "The units in each row, for totals.")] = None,
    unit: Annotated[str | None, option("COL", "What was randomised; its rows are summed.")] = None,
    period: Annotated[
        str | None, option("COL", "Such as the date: rows that share it may be in any order.")
    ] = None,
    pair: Annotated[list[str] | None, option("C,B", "Also compare C with B. Repeatable.")] = None,
    subgroup: Annotated[
        list[str] | None, option("TEST", 'Also compare within it, as in "age >= 65". Repeatable.')
    ] = None,
    delta: Delta = 0.05,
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
    """Compare the arms of a randomised experiment, with no model to get wrong."""
    from ewa_pp.cli import job, pooled

    metrics = [_metric(text, trials, False) for text in metric or ()]
    metrics += [_metric(text, trials, True) for text in guardrail or ()]
    more: Any = {"period": period, "pairs": [*map(_items, pair or ())], "subgroups": subgroup or ()}
    more |= {"weights": weights, "cumulative": job.series(cumulative, no_overlap)}
    cells = {"missing": missing, "thousands": thousands, "strip": strip, "date_format": date_format}
    if pool:
        sizes = {"trials": trials, "weights": weights, "unit": unit, "period": period}
        others = {"cumulative": cumulative, "look_every": look_every, "skip_marked": skip_marked}
        pooled.refuse(sizes | others | cells | {"missing": None})
    design = arm, _split(split), metrics, control, covariates, delta, horizon, unit
    given = ep.Experiment(*design, **more)
    job.check_outputs(file, state, report)
    layout = sep, decimal, encoding, skip_rows
    read = job.reader(file, *layout, **cells, skip_marked=skip_marked, format=format)
    if pool:
        read = pooled.reader(file, state is not None, missing, given)
        given = ep.Experiment(*design, **more | pooled.EXPERIMENT)
    job.compare(given, read, look_every, state, report, json)


def plan(
    baseline: Annotated[float, option("B", "The control's mean: 0.10 for a rate of 10%.")],
    lift: Annotated[float | None, option("L", "The relative effect: 0.10 for +10%.")] = None,
    difference: Annotated[
        float | None, option("D", "Or the effect in the outcome's units.")
    ] = None,
    power: Annotated[float, option("P", "The chance of finding that effect.")] = 0.8,
    n: Annotated[
        int | None, option("UNITS", "A size: gives the effect that it detects, or its power.")
    ] = None,
    bounds: Annotated[str | None, option("LOW..HIGH", "For an outcome that is not 0/1.")] = None,
    sd: Annotated[float | None, option("S", "Its standard deviation.")] = None,
    margin: Annotated[float, option("M", "Plan to show: not worse by this much.")] = 0.0,
    better: Annotated[str, option("WAY", "higher or lower.")] = "higher",
    arms: Annotated[
        str, option("K", "How many equal arms, or their shares, the control's first: 0.9,0.1.")
    ] = "2",
    metrics: Annotated[int, option("K", "How many metrics share delta.")] = 1,
    comparisons: Annotated[
        int | None, option("K", "How many intervals in all, with pairs and subgroups.")
    ] = None,
    looks: Annotated[int, option("K", "How often you will look.")] = 50,
    delta: Delta = 0.05,
    json: o.Json = False,
) -> None:
    """Find the size of an experiment, or the effect that it can detect."""
    from ewa_pp.cli import output
    from ewa_pp.report import plain

    given: Any = {"n": n, "difference": difference, "sd": sd, "margin": margin, "better": better}
    given |= {"metrics": metrics, "comparisons": comparisons, "looks": looks}
    given["arms"] = int(arms[:9]) if arms.isdecimal() else [*map(_number, _items(arms))]
    given["bounds"] = None if bounds is None else _bounds(bounds)
    found = ep.plan(baseline, lift, power, delta, **given)
    if json:
        return output.print_json(found.as_dict())
    spec = f"baseline={baseline:.12g}" + f",bounds={bounds},sd={sd}" * bool(bounds)
    spec += f",margin={margin:.12g}" * bool(margin) + ",better=lower" * (better == "lower")
    then = f"Then: ewa-pp experiment FILE --horizon {found.n} --metric NAME:{spec} ..."
    output.show(found.summary, "", plain(then, "dim"))
