"""How often the monitor warns: at a false win, and ever on a stream that fits its model.

python -m benchmarks.checks [--runs N] [--looks K]
"""

import argparse
import sys
import warnings

from joblib import Parallel, delayed

from benchmarks.harness import ROOT

sys.path.insert(0, str(ROOT / "tests"))
import monitored


def quietly(work, *arguments):
    with warnings.catch_warnings(action="ignore"):
        return work(*arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--looks", type=int, default=40)
    given = parser.parse_args()
    for work, streams, count, what in [
        (
            monitored.warned_at_win,
            monitored.BROKEN,
            given.runs,
            "false wins that carry a serious warning",
        ),
        (monitored.ever_warned, monitored.SOUND, given.runs // 2, "runs that are ever warned"),
    ]:
        print(f"\n| stream | {what} |\n|---|---|")
        for stream in streams:
            runs = (delayed(quietly)(work, stream, seed, given.looks) for seed in range(count))
            found = [each for each in Parallel(-1)(runs) if each is not None]
            print(
                f"| {stream.__name__.replace('_', ' ')} | {sum(found)} of {len(found)} |",
                flush=True,
            )
