"""Half-widths of the joint and focused intervals in Wald standard errors, on simulated designs.

Run as ``python -m benchmarks.widths``. Each figure is the mean over five seeds.
"""

import numpy as np
import pandas as pd
import statsmodels.api as sm

import ewa_pp as ep

DESIGNS = {
    "balanced, n = 2,000, d = 5": ("bernoulli", 2000, 5, lambda rng, n: rng.random(n) < 0.5),
    "balanced, n = 20,000, d = 12": ("bernoulli", 20_000, 12, lambda rng, n: rng.random(n) < 0.5),
    "balanced, n = 100,000, d = 12": ("bernoulli", 100_000, 12, lambda rng, n: rng.random(n) < 0.5),
    "90/10 allocation": ("bernoulli", 20_000, 12, lambda rng, n: rng.random(n) < 0.1),
    "a normal focus column": ("bernoulli", 20_000, 12, lambda rng, n: rng.normal(size=n)),
    "an exponential focus column": (
        "bernoulli",
        20_000,
        12,
        lambda rng, n: rng.exponential(size=n),
    ),
    "Poisson, balanced": ("poisson", 20_000, 12, lambda rng, n: rng.random(n) < 0.5),
}


def half_widths(family, n, d, column, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    X[:, 0], X[:, 1] = 1, column(rng, n)
    eta = X @ np.r_[-0.5, 0.2, np.full(d - 2, 0.15)]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else 1.0 * (rng.logistic(size=n) < eta)
    law = sm.families.Poisson() if family == "poisson" else sm.families.Binomial()
    cs = ep.ConfidenceSequence(family, focus=[1]).update(X, y)
    ends = [cs.confidence_set().interval(1), cs.focused_interval(1)]
    return np.diff(ends).ravel() / 2 / sm.GLM(y, X, law).fit().bse[1]


if __name__ == "__main__":
    means = {
        name: np.mean([half_widths(*design, seed) for seed in range(5)], axis=0)
        for name, design in DESIGNS.items()
    }
    print(pd.DataFrame(means, ["joint", "focused"]).T.round(2).to_string())
