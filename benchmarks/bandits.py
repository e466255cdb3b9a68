"""Regret of optimism under three radii, on logistic bandits.

Run as ``python -m benchmarks.bandits``. The policies differ in their threshold alone.
"""

import argparse
import math

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

import ewa_pp as ep
from ewa_pp.core.budget import Basis, Certificate
from ewa_pp.evidence.posterior import Tracked
from ewa_pp.optimize import minimise, minimise_in_ball

DELTA = 0.05
POLICIES = ("exact", "logdet", "OFUGLB")


class OFUGLB(ep.OptimisticPolicy):
    """Lee, Yun and Jun (2024): radius log(1/δ) + d log max(e, 2eSL/d), about the bounded MLE."""

    _free = None

    def _tracked(self):
        cs = self.sequence
        if self._known is None or self._known[0] != cs.n:
            loss, d, S = cs.snapshot.problem.loss, cs.rows.d, cs.norm_bound
            start = self._free if self._free is not None else np.zeros(d)
            fit = minimise(loss, start, tolerance=1e-8, steps=8)
            self._free = fit.point if fit.gap < 1e-6 and np.linalg.norm(fit.point) < 3 * S else None
            if self._free is None or np.linalg.norm(fit.point) > S:
                fit = minimise_in_ball(loss, np.zeros(d), np.eye(d), 0.0, S)
            lipschitz = (1 + S / 2) * cs.n  # n rows have been seen when round n + 1 is played
            radius = d * math.log(max(math.e, 2 * math.e * S * lipschitz / d))
            self._known = Tracked(
                cs.n, Certificate(fit.value + radius, Basis.BOUND, "OFUGLB"), fit.point
            )
        return self._known


def make_policy(name, d, S):
    settings = "bernoulli", ep.Normal(scale=S / math.sqrt(d)), DELTA, S
    return OFUGLB(*settings) if name == "OFUGLB" else ep.OptimisticPolicy(*settings, bound=name)


def draw_arms(rng, d, count=10):
    """Uniform in the unit ball, (count, d)."""
    arms = rng.normal(size=(count, d))
    return arms * (rng.random(count) ** (1 / d) / np.linalg.norm(arms, axis=1))[:, None]


def play(name, d, S, rounds, seed):
    """The regret of each round, whether the truth was ever excluded, and the final policy."""
    rng, policy = np.random.default_rng(seed), make_policy(name, d, S)
    truth = np.full(d, (S - 1) / math.sqrt(d))
    regret, true_loss, excluded = np.empty(rounds), 0.0, False
    for t in range(rounds):
        arms = draw_arms(rng, d)
        means, k = expit(arms @ truth), policy.choose(arms)
        reward = rng.random() < means[k]
        policy.update(arms[k], reward)
        regret[t] = means.max() - means[k]
        true_loss -= math.log(means[k] if reward else 1 - means[k])
        excluded |= true_loss > policy.threshold
    return regret, excluded, policy


def _outcome(name, d, S, rounds, seed):
    regret, excluded, _ = play(name, d, S, rounds, seed)
    return {"d": d, "S": S, "policy": name, "regret": regret.sum(), "excluded": excluded}


def study(rounds, seeds, settings=((2, 4), (2, 6), (2, 10), (10, 6))):
    """Mean regret, its standard error, and the runs that ever excluded the truth."""
    runs = Parallel(n_jobs=-1)(
        delayed(_outcome)(name, d, S, rounds, seed)
        for d, S in settings
        for name in POLICIES
        for seed in range(seeds)
    )
    groups = pd.DataFrame(runs).groupby(["d", "S", "policy"], sort=False)
    table = groups.agg(
        regret=("regret", "mean"), se=("regret", "sem"), excluded=("excluded", "sum")
    )
    table["over OFUGLB"] = table.regret / table.regret.groupby(["d", "S"]).transform("last")
    return table


if __name__ == "__main__":
    from benchmarks import bandits  # workers find functions by their module's name

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=10)
    print(bandits.study(**vars(parser.parse_args())).round(2).to_string())
