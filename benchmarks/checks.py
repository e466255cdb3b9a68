"""What the monitor concludes from streams that break its model, and what that costs on sound ones.

python -m benchmarks.checks [--runs N] [--looks K] [--only NAME ...]
"""

import argparse
import sys
import warnings

import numpy as np
from joblib import Parallel, delayed

from benchmarks.harness import ROOT

sys.path.insert(0, str(ROOT / "tests"))
import monitored

EFFECT = 0.5


def one_run(stream, seed, looks, *effect):
    """Whether it ever won, shows a win at the end, or was withdrawn; and each look's widening."""
    with warnings.catch_warnings(action="ignore"):
        monitor = monitored.watched(stream, seed, looks, *effect)
        found = monitor.findings()
    wins, times = monitored.stored(monitor)
    arm = [each for name, each in found.coefficients.items() if name.endswith("arm")][-1]
    return wins.any(), arm.p_value <= 0.05, np.isnan(times).any() or bool(found.withdrawn), times


def runs(stream, count, looks, *effect):
    found = Parallel(-1)(delayed(one_run)(stream, seed, looks, *effect) for seed in range(count))
    return zip(*found, strict=True)


def show(stream, *cells):
    print(f"| {stream.__name__.replace('_', ' ')} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--looks", type=int, default=40)
    parser.add_argument("--only", nargs="*", default=[])
    given = parser.parse_args()
    broken, sound = (
        [stream for stream in streams if stream.__name__ in (given.only or [stream.__name__])]
        for streams in (monitored.BROKEN, monitored.STEADY + monitored.MOVING)
    )
    print("| stream | false wins | a real effect is found | widening |\n|---|---|---|---|")
    for stream in broken:
        false, *_ = runs(stream, given.runs, given.looks)
        _, found, _, times = runs(stream, given.runs // 5, given.looks, EFFECT)
        counts = (f"{sum(each)} of {len(each)}" for each in (false, found))
        show(stream, *counts, f"{np.nanmedian([each[-1] for each in times]):.2f}")
    print("\n| stream | widening, last look | later half | ever withdrawn |\n|---|---|---|---|")
    for stream in sound:
        *_, withdrawn, times = runs(stream, given.runs // 2, given.looks)
        means = (np.nanmean([each[start:] for each in times]) for start in (-1, given.looks // 2))
        show(stream, *(f"{mean:.3f}" for mean in means), f"{sum(withdrawn)} of {len(withdrawn)}")
