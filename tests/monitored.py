"""Streams for the monitor's checks. Each gives a table, and the arguments of its `Monitor`.

The `BROKEN` ones contradict their model, and have an effect only if they are given one.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import ewa_pp as ep


def _table(arm, y, **more):
    return pd.DataFrame({"arm": 1 * arm, "y": 1 * y, **more})


def _clicks(rng, rates, arm, effect):
    return rng.random(len(arm)) < expit(logit(rates) + effect * arm)


def ramp(rng, effect=0.0, n=40_000, shares=(0.1, 0.5), rates=(0.05, 0.09)):
    """Halfway, the split and the base rate both change."""
    late = 1 * (np.arange(n) >= n // 2)
    arm = rng.random(n) < np.take(shares, late)
    return _table(arm, _clicks(rng, np.take(rates, late), arm, effect), late=late), {}


def steep_ramp(rng, effect=0.0):
    """From 5% to 95%, while the rate moves too little to test."""
    return ramp(rng, effect, 20_000, (0.05, 0.95), (0.10, 0.125))


def rollout(rng, effect=0.0):
    """From 20% to everyone, while a rare event becomes ten times as common."""
    return ramp(rng, 2 * effect, 40_000, (0.2, 1.0), (0.005, 0.05))


def nights(rng, effect=0.0, n=40_000, period=1000, part=0.5):
    """For a `part` of each period, more units get the arm, and more of all units buy."""
    dark = np.arange(n) % period >= (1 - part) * period
    arm = rng.random(n) < 0.3 + 0.4 * dark
    return _table(arm, _clicks(rng, 0.10 + 0.06 * dark, arm, effect)), {}


def weekends(rng, effect=0.0):
    return nights(rng, effect, 30_000, 4900, 2 / 7)


def quick_cycles(rng, effect=0.0):
    return nights(rng, effect, 20_000, 46)


def seasonal_counts(rng, effect=0.0, n=6000):
    """Three arms and a covariate, with a smooth cycle in the rate and in two arms' shares."""
    wave, u, x = np.sin(np.arange(n) / 50), rng.random(n), rng.gamma(2, 1, n)
    arm, other = u < 0.3 + 0.15 * wave, u > 0.7 + 0.1 * wave
    y = rng.poisson(np.exp(0.3 * wave + 0.1 * x + effect * arm))
    given = {"formula": "y ~ arm + other + x", "family": "poisson"}
    return _table(arm, y, other=1 * other, x=x), given


def faint_tilt(rng, effect=0.0, n=20_000):
    """The split moves by two points each way, and the baseline by a standard deviation."""
    side = np.where(np.arange(n) // 700 % 2, 1, -1)
    arm = rng.random(n) < 0.5 + 0.02 * side
    return _table(arm, rng.normal(side + effect * arm)), {"family": "gaussian"}


def drifting_bandit(rng, effect=0.0, n=8000):
    """A greedy policy, while the base rate falls."""
    rates = iter(np.linspace(0.45, 0.15, n // 20))
    return _greedy(rng, lambda arm: _clicks(rng, next(rates), arm, effect), n), {}


def ramped_totals(rng, effect=0.0, days=40):
    """A row for each arm and day, in either order. The share and the base rate both rise."""
    arm = rng.permuted(np.tile([0, 1], (days, 1)), axis=1).ravel()
    share, rate = (np.repeat(np.linspace(*ends, days), 2) for ends in ((0.1, 0.8), (0.04, 0.07)))
    n = rng.poisson(3000 * np.where(arm, share, 1 - share))
    y = rng.binomial(n, expit(logit(rate) + effect * arm))
    return _table(arm, y, n=n), {"family": "binomial", "trials": "n"}


def weekly_exports(rng, effect=0.0, weeks=10):
    """Each week has seven days' totals of one arm, and then of the other. Weekends differ."""
    arm, weekend = np.tile(np.repeat([0, 1], 7), weeks), np.tile(np.arange(7) > 4, 2 * weeks)
    share = 0.3 + 0.4 * weekend
    n = rng.poisson(3000 * np.where(arm, share, 1 - share))
    y = rng.binomial(n, expit(logit(0.1 + 0.06 * weekend) + effect * arm))
    return _table(arm, y, n=n), {"family": "binomial", "trials": "n"}


def switchback(rng, effect=0.0, n=60_000):
    """A coin gives each 500 rows one arm, while the base rate alternates."""
    arm, odd = np.repeat(rng.random(n // 500) < 0.5, 500), np.arange(n) // 500 % 2
    return _table(arm, _clicks(rng, 0.10 + 0.06 * odd, arm, effect)), {}


def sorted_days(rng, effect=0.0):
    """A ramp in forty days, each of whose rows are sorted by arm."""
    frame, given = ramp(rng, effect, 20_000, (0.2, 0.7))
    return frame.iloc[np.lexsort((frame["arm"], frame.index // 500))], given


def unequal_variances(rng, effect=0.0, n=2000, share=0.1, spread=15):
    """The small arm varies more."""
    arm = rng.random(n) < share
    y = rng.normal(50 + 10 * effect * arm, np.where(arm, spread, 5))
    return _table(arm, y), {"family": "gaussian"}


def tiny_noisy_arm(rng, effect=0.0):
    return unequal_variances(rng, 4 * effect, 3000, 0.02, 40)


def bursty_counts(rng, effect=0.0, n=3000):
    arm = rng.random(n) < 0.2
    return _table(arm, rng.poisson(rng.gamma(0.4, 8 * np.exp(effect * arm)))), {"family": "poisson"}


def skewed_costs(rng, effect=0.0, n=3000):
    """Gamma outcomes, whose small arm has a longer tail."""
    arm = rng.random(n) < 0.05
    shape = np.where(arm, 0.5, 6)
    return _table(arm, rng.gamma(shape, np.exp(2 * effect * arm) / shape)), {"family": "gamma"}


def returning_users(rng, effect=0.0, n=4000, users=300):
    """A row for each visit. Users differ, and each keeps one arm."""
    user = rng.integers(0, users, n)
    arm, rate = (rng.random(users) < 0.5)[user], rng.beta(0.5, 1.5, users)[user]
    return _table(arm, _clicks(rng, rate, arm, 4 * effect), user=user), {"unit": "user"}


def heavy_users(rng, effect=0.0, n=3000, users=60):
    """Gaussian outcomes of a few users, some of whom come far more often."""
    user = (users * rng.random(n) ** 3).astype(int)
    arm, own = (rng.random(users) < 0.5)[user], rng.normal(size=users)[user]
    given = {"unit": "user", "family": "gaussian"}
    return _table(arm, rng.normal(own + 8 * effect * arm), user=user), given


def users_as_trials(rng, effect=0.0, n=3000):
    """A row for each user, whose impressions are given as trials."""
    arm, trials = rng.random(n) < 0.5, 1 + rng.lognormal(1.5, 1, n).clip(0, 199).astype(int)
    y = rng.binomial(trials, expit(logit(rng.beta(0.5, 2, n)) + 2 * effect * arm))
    return _table(arm, y, n=trials), {"family": "binomial", "trials": "n"}


def ramped_classes(rng, effect=0.0, n=8000):
    late = np.arange(n) >= n // 2
    arm = rng.random(n) < 0.2 + 0.6 * late
    logits = np.outer(0.6 * late + 2 * effect * arm, [0, 0, 1]) - [0, 1, 1.5]
    y = (logits + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return _table(arm, y), {"family": ep.Multinomial(3)}


def fixed_split(rng):
    arm, x = rng.random(4000) < 0.5, rng.normal(size=4000)
    return _table(arm, rng.random(4000) < expit(-1 + 0.3 * arm + x), x=x), {
        "formula": "y ~ arm + x"
    }


def rare_events(rng):
    arm = rng.random(8000) < 0.1
    return _table(arm, rng.random(8000) < 0.005), {}


def ramp_with_an_effect(rng):
    arm = rng.random(4000) < np.repeat([0.1, 0.5], 2000)
    return _table(arm, rng.random(4000) < 0.2 + 0.07 * arm), {}


def _greedy(rng, draw, n=2000, batch=20):
    """Nineteen units in twenty get the arm that is ahead."""
    seen, parts = np.full((2, 2), 1e-9), []
    for _ in range(n // batch):
        ahead = seen[1, 1] / seen[1, 0] > seen[0, 1] / seen[0, 0]
        arm = 1 * (rng.random(batch) < (0.95 if ahead else 0.05))
        parts.append(_table(arm, y := draw(arm)))
        np.add.at(seen, arm, np.column_stack([np.ones(batch), y]))
    return pd.concat(parts, ignore_index=True)


def greedy_bernoulli(rng):
    return _greedy(rng, lambda arm: rng.random(len(arm)) < 0.3 + 0.1 * arm), {}


def greedy_gaussian(rng):
    return _greedy(rng, lambda arm: rng.normal(0.1 * arm)), {"family": "gaussian"}


def gaussian_90_10(rng):
    arm = rng.random(2000) < 0.1
    return _table(arm, rng.normal(50 + 2 * arm, 5)), {"family": "gaussian", "oblivious": True}


def poisson(rng):
    arm = rng.random(2000) < 0.1
    return _table(arm, rng.poisson(0.4 + 0.2 * arm)), {"family": "poisson"}


def negative_binomial(rng):
    arm = rng.random(2000) < 0.2
    return _table(arm, rng.negative_binomial(0.5, 0.5 / (3.5 + arm))), {
        "family": ep.NegativeBinomial(0.5)
    }


def gamma_90_10(rng):
    arm = rng.random(2000) < 0.1
    return _table(arm, rng.gamma(0.7, 1 + 0.8 * arm)), {"family": "gamma"}


def three_classes(rng):
    arm = rng.random(2000) < np.repeat([0.2, 0.5], 1000)
    logits = np.outer(arm, [0, 0, 0.8]) - [0, 1, 2] + rng.gumbel(size=(2000, 3))
    return _table(arm, logits.argmax(axis=1)), {"family": ep.Multinomial(3)}


def independent_visits(rng):
    """Users are named, and come again, but their visits are not alike."""
    user = rng.integers(0, 1000, 4000)
    arm = (rng.random(1000) < 0.5)[user]
    return _table(arm, rng.random(4000) < 0.2 + 0.05 * arm, user=user), {"unit": "user"}


def event_log(rng):
    """Each user's rows lie together."""
    arm = np.repeat(rng.random(3000) < 0.5, rng.geometric(0.4, 3000))
    return _table(arm, rng.random(len(arm)) < 0.2 + 0.03 * arm), {}


def skewed_covariate(rng):
    x = rng.lognormal(0, 1.5, 2000)
    return _table(x, rng.normal(0.01 * x)), {"family": "gaussian"}


def daily_totals(rng):
    arm, n = np.tile([0, 1], 40), rng.poisson(np.repeat(np.geomspace(500, 3000, 40), 2))
    return _table(arm, rng.binomial(n, 0.05 + 0.005 * arm), n=n), {
        "family": "binomial",
        "trials": "n",
    }


BROKEN = (
    *(nights, weekends, quick_cycles, seasonal_counts, faint_tilt, ramp, steep_ramp, sorted_days),
    *(rollout, weekly_exports, switchback),
    *(ramped_totals, ramped_classes, drifting_bandit, unequal_variances, tiny_noisy_arm),
    *(bursty_counts, skewed_costs, returning_users, heavy_users, users_as_trials),
)
STEADY = (
    *(fixed_split, rare_events, gaussian_90_10, poisson, negative_binomial, gamma_90_10),
    *(daily_totals, independent_visits, event_log, skewed_covariate),
)
MOVING = ramp_with_an_effect, greedy_bernoulli, greedy_gaussian, three_classes


def watched(stream, seed, looks, *effect, **options):
    """A monitor with default settings, after so many even looks."""
    frame, given = stream(np.random.default_rng(seed), *effect)
    monitor = ep.Monitor(**{"formula": "y ~ arm"} | given | options)
    return monitor.catch_up(frame, -(-len(frame) // looks))


def stored(monitor):
    """For the arm at each look, as it was shown then: whether it won, and its widening.

    The widening is NaN where the result was withdrawn.
    """
    record = monitor._record
    name = [name for name in record.names if name.endswith("arm")][-1]
    wins = [(k.joint | k.focused).get(name, [0])[-1] >= np.log(20) for k in record.looks]
    times = [np.nan if name in k.withdrawn else k.widened.get(name, 1.0) for k in record.looks]
    return np.array(wins), np.array(times)
