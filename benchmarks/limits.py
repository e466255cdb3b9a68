"""Time and memory at ten times the size of the other benchmarks. It needs 8 GB of memory."""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import expit

import ewa_pp as ep
from benchmarks import files
from benchmarks.harness import COMMAND, cost, once

_WIDE = "from benchmarks.scale import analyse, logistic; analyse(*logistic(50_000, 200))"


def on_dask(n: int) -> tuple[float, float]:
    """The seconds for the evidence and all intervals, and the larger worker's peak megabytes."""
    import dask.array as da
    from distributed import Client, LocalCluster

    rng, local = da.random.default_rng(0), {"dashboard_address": None, "memory_limit": None}
    X = rng.normal(size=(n, 10), chunks=(250_000, 10))
    y = rng.random(n, chunks=250_000) < (X @ np.linspace(-0.5, 0.5, 10)).map_blocks(expit)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **local) as cluster,
        Client(cluster) as client,
    ):
        cs = ep.DaskSequence("bernoulli")
        seconds = once(lambda: (cs.update(X, y).evidence, cs.confidence_set().intervals()))[0]
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return seconds, max(peaks.values()) * (1 if sys.platform == "darwin" else 1024) / 1e6


def show(work: str, seconds: float, peak: float, *_: float) -> None:
    print(f"| {work} | {seconds:.0f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    print("| work | seconds | peak MB |\n|---|---|---|")
    show("10,000,000 rows by 10 on two Dask workers; the peak of one", *on_dask(10**7))
    show("the evidence and all intervals of 50,000 rows by 200", *cost(sys.executable, "-c", _WIDE))
    with tempfile.TemporaryDirectory() as name:
        path = next(files.growing_csv(Path(name), 10**7))
        show("`run --focus --state` on 10,000,000 rows by 10", *files.monitoring(path))
        path = files.visits(Path(name), 1000)
        for work, job in files.POOLED.items():
            show(f"{work} on 1,000,000,000 rows", *cost(COMMAND, *job, path))
