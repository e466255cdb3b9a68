"""What an experiment's update costs as it grows, and what a plan costs."""

import copy
import sys

import numpy as np
import pandas as pd

import ewa_pp as ep
from benchmarks.harness import Row, logistic, once, process, warm


def run(_):
    X, y = logistic(1_001_000, 6)
    frame = pd.DataFrame(X[:, 1:]).add_prefix("x")
    terms, rng = " + ".join(frame), np.random.default_rng(1)
    frame = frame.assign(y=y, arm=rng.integers(2, size=len(y)), user=np.arange(len(y)))
    for name, options in (
        ("", {}),
        (" with covariates and units", {"covariates": terms, "unit": "user"}),
    ):
        times = []
        for n in 1_000_000, 10_000:
            x = ep.Experiment("arm", [0, 1], "y", **options).update(frame[:n])
            times.append(warm(lambda _, x=x, n=n: copy.copy(x).update(frame[n : n + 1000]), 15)[0])
        work = f"1,000 more rows of an experiment{name}, at n = 1,000,000"
        yield Row(work, "at n = 10,000", *times, at_most=1.5)
    imports = once(process, sys.executable, "-c", "from ewa_pp import plan")[0]
    yield Row(
        "`plan(0.10, 0.10)`",
        "its imports",
        warm(lambda _: ep.plan(0.1, 0.1))[0],
        imports,
        at_most=1,
    )
