"""The time of one bandit round, against solving for each arm with SciPy's SLSQP."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.bandits import draw_arms, play
from benchmarks.harness import Row, once


def by_slsqp(X, y, threshold, S, arms, start):
    """Each arm's upper bound, with exact gradients, from a start inside the set."""
    constraints = [
        {
            "type": "ineq",
            "fun": lambda t: threshold - np.logaddexp(0, X @ t).sum() + y @ X @ t,
            "jac": lambda t: (y - expit(X @ t)) @ X,
        },
        {"type": "ineq", "fun": lambda t: S**2 - t @ t, "jac": lambda t: -2 * t},
    ]
    settings = {"jac": True, "method": "SLSQP", "constraints": constraints}
    return np.array([-minimize(lambda t, a=a: (-a @ t, -a), start, **settings).fun for a in arms])


def run(_):
    for d in (2, 10):
        policy, rng = play("exact", d, 6, 2500, 0)[2], np.random.default_rng(1)
        truth, ours, theirs, agree = np.full(d, 5 / np.sqrt(d)), 0.0, 0.0, 0
        for _ in range(200):
            arms, rows = draw_arms(rng, d), policy.sequence.rows
            choosing, k = once(policy.choose, arms)
            start = policy.confidence_set().center
            solving, bounds = once(by_slsqp, rows.X, rows.y, policy.threshold, 6, arms, start)
            updating = once(policy.update, arms[k], rng.random() < expit(arms[k] @ truth))[0]
            ours, theirs = ours + choosing + updating, theirs + solving
            agree += bounds[k] > bounds.max() - 1e-3
        note = f"the same arm in {agree} of 200 rounds; SLSQP is handed the threshold"
        work = f"a bandit round with its evidence bound, n = 2,500, d = {d}"
        yield Row(work, "SLSQP on ten arms", ours / 200, theirs / 200, 5, note=note)
