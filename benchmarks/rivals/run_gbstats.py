"""GrowthBook's sequential t-test, on running sums. It runs in its own environment.

The file named first holds the tuning parameter, and `sums` (runs, looks, arms, ·) of units,
outcomes and their squares; for its regression adjustment, also of a covariate, its square and their
product. The intervals for the difference, (runs, looks, 2), go to the second.
"""

import sys

import numpy as np
from gbstats.frequentist.tests import SequentialConfig, SequentialTwoSidedTTest
from gbstats.models.statistics import RegressionAdjustedStatistic, SampleMeanStatistic

given = np.load(sys.argv[1])
config = SequentialConfig(
    difference_type="absolute", sequential_tuning_parameter=float(given["tuning"])
)


def statistic(sums):
    n, outcome = int(sums[0]), SampleMeanStatistic(int(sums[0]), *sums[1:3])
    if len(sums) == 3:
        return outcome
    return RegressionAdjustedStatistic(n, outcome, SampleMeanStatistic(n, *sums[3:5]), sums[5], 0)


def interval(arms):
    control, treated = map(statistic, arms)
    return SequentialTwoSidedTTest(control, treated, config).compute_result().ci


np.save(sys.argv[2], [[interval(arms) for arms in run] for run in given["sums"]])
