"""GrowthBook's sequential t-test, on running sums. It runs in its own environment.

The file named first holds `sums` (runs, looks, arms, 3) of units, outcomes and their squares, and
the tuning parameter. The intervals for the difference, (runs, looks, 2), go to the second.
"""

import sys

import numpy as np
from gbstats.frequentist.tests import SequentialConfig, SequentialTwoSidedTTest
from gbstats.models.statistics import SampleMeanStatistic

given = np.load(sys.argv[1])
config = SequentialConfig(
    difference_type="absolute", sequential_tuning_parameter=float(given["tuning"])
)


def interval(arms):
    control, treated = (SampleMeanStatistic(int(n), total, square) for n, total, square in arms)
    return SequentialTwoSidedTTest(control, treated, config).compute_result().ci


np.save(sys.argv[2], [[interval(arms) for arms in run] for run in given["sums"]])
