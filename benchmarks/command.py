"""Whole processes, against importing PyMC."""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import COMMAND, PIMA_COLUMNS, Row, once, process, warm


def run(frame):
    base = warm(lambda _: process(sys.executable, "-W", "ignore", "-c", "import pymc"))[0]
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(data := Path(folder) / "pima.csv", index=False)
        job = COMMAND, "run", data, "--family", "bernoulli", "--formula"
        job += ("type ~ " + " + ".join(PIMA_COLUMNS),)
        cache = {"PYTENSOR_FLAGS": f"base_compiledir={folder}/cache"}
        process(*job)  # so that Python's own cache is as after an install
        cold = once(process, *job, **cache)[0]
        seconds = warm(lambda _: process(*job, **cache))[0]
    yield Row("`ewa-pp run` on Pima, warm cache", "`import pymc`", seconds, base, at_most=1.3)
    yield Row("the same, cold cache", "`import pymc`", cold, base, at_most=4)
    seconds = warm(lambda _: process(COMMAND, "--help"))[0]
    yield Row("`ewa-pp --help`", "`import pymc`", seconds, base, at_most=0.3)
