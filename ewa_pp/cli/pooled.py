"""What --pool changes in `run` and `experiment`."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ewa_pp as ep
from ewa_pp.cli import output

BLOCK, UNITS = "(block)", "(units)"
EXPERIMENT = {"period": BLOCK, "weights": UNITS}
_MODELS = {
    "bernoulli": ("binomial", "trials", "events"),
    "poisson": ("poisson", "exposure", "counts"),
}


def refuse(given: Mapping[str, Any]) -> None:
    """Refuse any of these options that was `given`."""
    if names := [name for name, value in given.items() if value]:
        raise ep.InputError(f"--pool cannot be used with --{names[0].replace('_', '-')}")


def model(monitor: ep.Monitor, formula: str, given: Mapping[str, Any], focus: Any) -> Any:
    """For a `monitor` of single rows: the family and options for pooled ones, and what to sum."""
    family, outcome = monitor.sequence.family.name, formula.partition("~")[0].strip().strip("`")
    if family not in _MODELS:
        raise ep.InputError("--pool is for --family bernoulli or poisson")
    if (monitor.columns or [])[:1] != [outcome]:
        raise ep.InputError(
            "--pool needs an outcome that is a plain column, and no . in the formula"
        )
    ordered = focus or given["bound"] == "adaptive" or given["method"] == "smc"
    if ordered and not given["oblivious"]:
        raise ep.InputError(
            "pooling loses the order within a block, which --focus, --bound adaptive and --method "
            "smc rely on. If no covariate depends on earlier outcomes, declare it with --oblivious"
        )
    pooled, size, total = _MODELS[family]
    return pooled, {size: UNITS, "cumulative": False}, {total: outcome}


def for_first_rows(
    monitor: ep.Monitor, formula: str, given: Mapping[str, Any], focus: Any
) -> ep.Monitor:
    """A quick `monitor` for the checks alone. It needs no level, and no spread, to be there yet."""
    columns = [name for name in focus or () if name in (monitor.columns or ())]
    options: Any = {"focus": columns, "method": "variational", "cumulative": given["cumulative"]}
    return ep.Monitor(re.sub(r"\bscale\(", "center(", formula), monitor.sequence.family, **options)


def _check(single: ep.Monitor | ep.Experiment, head: Any) -> None:
    found, where = single.catch_up(head).findings(), f"the first {len(head):,} rows"
    if found.guarantee_in_doubt:
        raise ep.InputError(f"{where} fail a check that --pool could hide. {found.warnings[0]}")
    for text in found.warnings if isinstance(single, ep.Experiment) else ():
        output.aside(f"in {where}: {text}")


def reader(
    file: Path, growing: bool, missing: Any, single: ep.Monitor | ep.Experiment, **total: str
) -> Callable[[Any], Any]:
    """What pools the columns that an analysis reads. `single` checks the first rows, unpooled."""

    def read(analysis: Any) -> Any:
        wanted = [name for name in analysis.columns if name not in (BLOCK, UNITS)]
        options: Any = {"growing": growing, "missing": missing or (), **total}
        frame = ep.pool_table(file, wanted, check=partial(_check, single), **options)
        blank = frame[UNITS][(frame.isna() | frame.isin([""])).any(axis=1)].sum()
        notes = [f"{frame[UNITS].sum():,} rows were pooled into {len(frame):,}, the rows below"]
        notes += [f"{blank:,} of the former have a blank"] * bool(blank)
        output.aside("; ".join([*notes, *frame.attrs.values()]))
        return frame

    return read
