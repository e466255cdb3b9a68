"""Whole processes on long files, against plain tools on the same files."""

import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

import ewa_pp as ep
from benchmarks.harness import COMMAND, Row, cost, logistic

_FIT = """
import sys, pandas, statsmodels.api as sm
frame = pandas.read_csv(sys.argv[1])
sm.GLM(frame.pop("y"), sm.add_constant(frame), sm.families.Binomial()).fit()
"""
_MEAN = """
import sys, duckdb
link = duckdb.connect(config={"threads": 1})
link.execute("SELECT arm, avg(y) FROM read_parquet(?) GROUP BY arm", sys.argv[1:]).fetchall()
"""
_LEVELS = {"arm": "AB", "country": ["de", "fr", "uk", "us"], "device": ["phone", "tablet", "desk"]}
MODEL = "--family", "bernoulli", "--formula"
POOLED = {
    "`experiment`": ("experiment", "--arm", "arm", "--split", "A,B", "--metric", "y"),
    "`run` with three factors": ("run", *MODEL, "y ~ arm + country + device"),
}


def growing_csv(folder: Path, n: int):
    """A file of n rows by ten columns, and then the same file with 1,000 more."""
    X, y = logistic(n + 1000, 10)
    table = pa.table(pd.DataFrame(X[:, 1:].round(6)).add_prefix("x").assign(y=y.astype(int)))
    for rows in n, n + 1000:
        csv.write_csv(table[:rows], path := folder / "rows.csv")
        yield path


def monitoring(path: Path, repeats: int = 1) -> tuple[float, float, float]:
    """The seconds and peak megabytes of the best run, and the megabytes of state that change."""
    state, costs = path.with_suffix(".db"), []
    before = np.fromfile(state, "V4096") if state.exists() else np.empty(0, "V4096")
    for _ in range(repeats):
        state.unlink(missing_ok=True)
        if len(before):
            before.tofile(state)
        costs.append(cost(COMMAND, "run", path, *MODEL, "y ~ .", "--focus", "x1", "--state", state))
    after = np.fromfile(state, "V4096")
    return *min(costs), (len(after) - (after[: len(before)] == before).sum()) * 4096 / 1e6


def visits(folder: Path, millions: int) -> Path:
    """A Parquet file with three factors and a 0/1 outcome."""
    rng, path = np.random.default_rng(0), folder / "visits.parquet"
    schema = pa.schema(dict.fromkeys(_LEVELS, pa.string()) | {"y": pa.int8()})
    with parquet.ParquetWriter(path, schema) as writer:
        for _ in range(millions):
            codes = np.array([rng.integers(len(each), size=10**6) for each in _LEVELS.values()])
            y = rng.logistic(size=10**6) < [0.01, 0.1, -0.2] @ codes - 2
            labels = (pa.array([*a]).take(k) for a, k in zip(_LEVELS.values(), codes, strict=True))
            writer.write_table(pa.table([*labels, y.astype("int8")], schema=schema))
    return path


def reading(folder: Path) -> Row:
    """Both are timed in this process, after a first read."""
    path, seconds = next(growing_csv(folder, 10**6)), []
    pa.set_cpu_count(1)
    for read in partial(ep.read_table, labels=[]), pd.read_csv:
        seconds.append(min(timeit.repeat(partial(read, path), number=1, repeat=3)))
    return Row("`read_table` on 1,000,000 rows by 10", "pandas' `read_csv`", *seconds)


def run(_):
    with tempfile.TemporaryDirectory() as name:
        yield reading(folder := Path(name))
        monitoring(next(growing_csv(folder, 300_000)))  # fills the compile cache
        (folder / "rows.db").unlink()
        works = {
            "`run --focus --state` on 1,000,000 rows by 10": 1.5,
            "1,000 more rows on its state": 0.5,
        }
        for (work, most), path in zip(works.items(), growing_csv(folder, 10**6), strict=True):
            seconds, peak, written = monitoring(path, 3)
            fit = min(cost(sys.executable, "-c", _FIT, path) for _ in range(3))
            note = f"peak {peak:.0f} MB, beside {fit[1]:.0f}; {written:.3g} MB of state written"
            yield Row(work, "`read_csv` and a statsmodels fit", seconds, fit[0], None, most, note)
        path = visits(folder, 100)
        mean = min(cost(sys.executable, "-c", _MEAN, path)[0] for _ in range(2))
        for work, job in POOLED.items():
            seconds, peak = min(cost(COMMAND, *job, path) for _ in range(2))
            work, note = f"{work} on 100,000,000 rows of Parquet", f"peak {peak:.0f} MB"
            yield Row(work, "DuckDB's mean by arm", seconds, mean, at_most=5, note=note)
