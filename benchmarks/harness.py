"""Timing, simulated data, and the rows of the table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

ROOT = Path(__file__).parent.parent
COMMAND = Path(sys.executable).with_name("ewa-pp")
PIMA_COLUMNS = ["npreg", "glu", "bmi", "ped"]


class Row(NamedTuple):
    """`ours` beside `theirs`, in seconds. A target is a least speed-up, or a greatest cost."""

    work: str
    beside: str
    ours: float
    theirs: float
    faster: float | None = None
    at_most: float | None = None
    note: str = ""

    def __str__(self) -> str:
        ratio, target = self.theirs / self.ours, ""
        if self.faster:
            target = f"{self.faster:g}× faster" + ("" if ratio >= self.faster else ": **missed**")
        if self.at_most:
            target = f"at most {self.at_most:g}×" + (
                "" if 1 / ratio <= self.at_most else ": **missed**"
            )
        as_cost = self.at_most or ratio < 1
        result = f"{1 / ratio:.3g}× the time" if as_cost else f"{float(f'{ratio:.3g}'):g}× faster"
        times = f"{self.ours:.3g} / {self.theirs:.3g}"
        return f"| {' | '.join([self.work, self.beside, times, result, target, self.note])} |"


HEADER = "| work | beside | seconds | ratio | target | note |\n|---|---|---|---|---|---|"


def once(work: Callable, *arguments, **keywords):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = work(*arguments, **keywords)
    return time.perf_counter() - start, result


def warm(work: Callable[[int], object], repeats: int = 5) -> tuple[float, list]:
    """The median time of `work(seed)` after one call to warm up, and the results."""
    work(repeats)
    times, results = zip(*(once(work, seed) for seed in range(repeats)), strict=True)
    return float(np.median(times)), list(results)


def _on_one_core() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def process(*command, **environment: str) -> str:
    """The standard output of a command. All its threads share one core, where the system allows."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""} | environment
    options = {"cwd": ROOT, "env": environment, "preexec_fn": _on_one_core}
    return subprocess.check_output(command, text=True, **options)


# A direct child would inherit this process's own peak, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def cost(*command) -> tuple[float, float]:
    """The seconds and the peak megabytes of a command."""
    seconds, peak = map(float, process(sys.executable, "-c", _LAUNCHER, *command).split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def rms(values, truth: float) -> str:
    """The root mean square error, in words."""
    return f"{np.sqrt(np.mean((np.array(values) - truth) ** 2)):.2g}"


def logistic(n: int, d: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """An intercept, standard normal covariates, and a linear predictor of about unit spread."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    X[:, 0] = 1.0
    return X, 1.0 * (rng.random(n) < expit(X @ rng.normal(size=d) / np.sqrt(d)))


def pima(path: Path | None) -> pd.DataFrame:
    """The Pima diabetes table, or without a file a simulated one of the same shape."""
    if path is not None:
        return pd.read_csv(path)
    X, y = logistic(532, 5)
    return pd.DataFrame(X[:, 1:], columns=PIMA_COLUMNS).assign(type=np.where(y, "Yes", "No"))


def pima_arrays(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """An intercept and four standardised covariates, and the outcome."""
    covariates = frame[PIMA_COLUMNS]
    X = np.column_stack([np.ones(len(frame)), (covariates - covariates.mean()) / covariates.std()])
    return X, (frame["type"] == "Yes").to_numpy(float)
