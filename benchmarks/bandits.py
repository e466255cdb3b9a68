"""Regret of optimism over each set, and of Thompson sampling, on logistic and linear bandits.

Run as ``python -m benchmarks.bandits``. The optimistic policies differ in their set alone.
"""

import argparse
import math

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

import ewa_pp as ep

DELTA = 0.05
OURS = ("adaptive", "exact", "logdet")
WEIGHTED = ("weighted ratio", "weighted, small ridge")
POLICIES = (*OURS, "plug-in", *WEIGHTED, "OFUGLB", "self-normalised", "Thompson")
SETTINGS = (("logistic", 2, 4), ("logistic", 2, 10), ("logistic", 10, 6), ("linear", 10, 3))


def model(kind, d, S):
    """The family, and the prior that every policy shares."""
    return "bernoulli" if kind == "logistic" else ep.Gaussian(1.0), ep.Normal(scale=S / d**0.5)


def plug_in(family, prior, S):
    """The running likelihood-ratio set, as a function of a growing sequence."""
    own = ep.ForecasterSequence(family, ep.PlugInForecaster(family, prior), DELTA, S)
    return lambda cs: own.update(cs.rows.X[own.n :], cs.rows.y[own.n :]).confidence_set()


def bound_of(name, family, prior, S):
    rivals = {
        "plug-in": plug_in(family, prior, S),
        "weighted ratio": ep.baselines.WeightedLikelihoodRatio(),
        "weighted, small ridge": ep.baselines.WeightedLikelihoodRatio(1 / (2 * S**2)),
        "OFUGLB": ep.baselines.ofuglb,
        "self-normalised": ep.baselines.self_normalised,
    }
    return rivals.get(name, name)


def draw_arms(rng, d, count=10):
    """Uniform in the unit ball, (count, d)."""
    arms = rng.normal(size=(count, d))
    return arms * (rng.random(count) ** (1 / d) / np.linalg.norm(arms, axis=1))[:, None]


def play(name, d, S, rounds, seed, kind="logistic"):
    """The regret of each round, whether the truth was ever excluded, and the final policy."""
    rng, (family, prior) = np.random.default_rng(seed), model(kind, d, S)
    if name == "Thompson":
        policy = ep.ThompsonPolicy(family, prior, seed=seed)
    else:
        bound = bound_of(name, family, prior, S)
        policy = ep.OptimisticPolicy(family, prior, DELTA, S, bound=bound)
    truth, regret, excluded = np.full(d, (S - 1) / math.sqrt(d)), np.empty(rounds), False
    for t in range(rounds):
        arms = draw_arms(rng, d)
        means, k = expit(arms @ truth) if kind == "logistic" else arms @ truth, policy.choose(arms)
        reward = rng.random() < means[k] if kind == "logistic" else rng.normal(means[k])
        policy.update(arms[k], reward)
        regret[t] = means.max() - means[k]
        if name != "Thompson" and t % 10 == 0:
            excluded |= truth not in policy.confidence_set()
    return regret, excluded, policy


def _outcome(name, kind, d, S, rounds, seed):
    regret, excluded, _ = play(name, d, S, rounds, seed, kind)
    return {"kind": kind, "d": d, "S": S, "policy": name, "regret": regret.sum(), "out": excluded}


def study(rounds, seeds, settings=SETTINGS, policies=POLICIES):
    """Mean regret, its standard error, and the runs that excluded the truth at a tenth round."""
    runs = Parallel(n_jobs=-1)(
        delayed(_outcome)(name, kind, d, S, rounds, seed)
        for kind, d, S in settings
        for name in policies
        for seed in range(seeds)
        if kind == "linear" or name != "self-normalised"
    )
    groups = pd.DataFrame(runs).groupby(["kind", "d", "S", "policy"], sort=False)
    return groups.agg(regret=("regret", "mean"), se=("regret", "sem"), excluded=("out", "sum"))


if __name__ == "__main__":
    from benchmarks import bandits  # workers find functions by their module's name

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    print(bandits.study(**vars(parser.parse_args())).round(2).to_string())
