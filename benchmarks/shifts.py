"""False wins where clipping, a subgroup or a covariate could make them, and the cost elsewhere.

`python -m benchmarks.shifts` prints the table of docs/measurements.md.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import ewa_pp as ep
from ewa_pp.experiment.looks import Reading

N, RUNS = 20_000, 100


def spenders(rng, size):
    """Small orders rise by `size`, and as much is lost in rare large ones."""
    arm = rng.integers(2, size=N)
    big = rng.random(N) < 0.004 - size / 14 * arm
    y = np.where(big, 1500, 100 * (rng.random(N) < 0.1 + size * arm))
    return pd.DataFrame({"arm": arm, "y": y}), {"metrics": ep.Metric("y", bounds=(0, 100))}


def checkout(rng, size, share):
    """The arm keeps some who would not buy from the checkout."""
    arm, keen = rng.integers(2, size=N), rng.random(N)
    frame = pd.DataFrame({"arm": arm, "x": keen < share - size * arm, "y": keen < share - 0.1})
    return frame, {"metrics": "y"}


def score(rng, size):
    """The arm moves a score that foretells the outcome."""
    arm, x = rng.integers(2, size=N), rng.normal(size=N)
    frame = pd.DataFrame({"arm": arm, "x": x + size * arm, "y": x + rng.normal(size=N) > 0.5})
    return frame, {"metrics": "y"}


STREAMS = {
    "rare large orders, clipped": (spenders, {}, [0.015, 0.03, 0.05]),
    "a subgroup of 90% who reached the checkout": (
        lambda rng, size: checkout(rng, size, 0.9),
        {"subgroups": "x"},
        [0.01, 0.02, 0.03],
    ),
    "the checkout, reached by 30%, as a covariate": (
        lambda rng, size: checkout(rng, size, 0.3),
        {"covariates": "x"},
        [0.012, 0.025, 0.035],
    ),
    "a score that the arm moves, as a covariate": (score, {"covariates": "x"}, [0.03, 0.06, 0.1]),
}


def run(stream, given, size, seed):
    frame, metrics = stream(np.random.default_rng(seed), size)
    return ep.Experiment("arm", [0, 1], **metrics, **given).catch_up(frame, N // 20)


def widening(experiment):
    """Of the largest subgroup's interval, or else of the only one."""
    found = [*map(Reading._make, experiment._record.last.readings[0])]
    at = max(found[1:] or found, key=lambda each: each.units)
    return (at.upper - at.lower) / (at.upper - at.lower - at.below - at.above)


def main():
    warnings.simplefilter("ignore")
    for name, (stream, given, sizes) in STREAMS.items():
        wins = [
            sum(
                run(stream, given, size, seed)
                .history()["decision"]
                .str.contains("better|worse")
                .any()
                for seed in range(RUNS)
            )
            for size in sizes
        ]
        cost = np.mean([widening(run(stream, given, 0, seed)) for seed in range(RUNS)])
        sys.stdout.write(f"| {name} | {', '.join(map(str, wins))} | {cost:.2f} |\n")


if __name__ == "__main__":
    main()
