"""Print the table of benchmarks. Everything runs on one thread unless its row says otherwise."""

import argparse
import platform
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import scipy.linalg  # noqa: F401  (loads its own BLAS, so that the limit below covers it)
from threadpoolctl import threadpool_limits

from benchmarks import harness

GROUPS = ("kernels", "evidence", "scale", "looks", "updates", "command", "files", "rounds")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
parser.add_argument("--pima", type=Path, help="the 532 Pima rows; simulated if left out")
arguments = parser.parse_args()
frame = harness.pima(arguments.pima)
source = "real" if arguments.pima else "simulated"
print(f"Python {platform.python_version()}, PyMC {version('pymc')}, {source} Pima rows\n")
print(harness.HEADER)
with threadpool_limits(1):
    for group in arguments.only:
        for row in import_module(f"benchmarks.{group}").run(frame):
            print(row, flush=True)
