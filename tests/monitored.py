"""Streams for the monitor's checks. Each gives a table, and the arguments of its `Monitor`."""

import numpy as np
import pandas as pd
from scipy.special import expit

import ewa_pp as ep


def _table(arm, y, **more):
    return pd.DataFrame({"arm": 1 * arm, "y": 1 * y, **more})


def ramp(rng, n=40_000, shares=(0.1, 0.5), rates=(0.05, 0.09)):
    """No effect. Halfway, the split and the base rate both change."""
    late = 1 * (np.arange(n) >= n // 2)
    arm, y = (rng.random(n) < np.take(each, late) for each in (shares, rates))
    return _table(arm, y, late=late), {}


def steep_ramp(rng):
    """No effect. The split goes from 10% to 90%, and the rate moves less."""
    return ramp(rng, 20_000, (0.1, 0.9), (0.10, 0.125))


def unequal_variances(rng, n=2000):
    """No effect. 90/10, with standard deviations of 5 and 15."""
    arm = rng.random(n) < 0.1
    return _table(arm, rng.normal(50, 5 + 10 * arm)), {"family": "gaussian", "oblivious": True}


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


def daily_totals(rng):
    arm, n = np.tile([0, 1], 40), rng.poisson(np.repeat(np.geomspace(500, 3000, 40), 2))
    return _table(arm, rng.binomial(n, 0.05 + 0.005 * arm), n=n), {
        "family": "binomial",
        "trials": "n",
    }


BROKEN = ramp, steep_ramp, unequal_variances
SOUND = (
    *(fixed_split, rare_events, ramp_with_an_effect, greedy_bernoulli, greedy_gaussian),
    *(gaussian_90_10, poisson, negative_binomial, gamma_90_10, three_classes, daily_totals),
)


def looks(stream, seed, count):
    """The monitor at each of `count` even looks."""
    frame, given = stream(np.random.default_rng(seed))
    monitor = ep.Monitor(**{"formula": "y ~ arm", "focus": "arm", "method": "variational"} | given)
    for stop in np.linspace(0, len(frame), count + 1).astype(int)[1:]:
        yield monitor.catch_up(frame[:stop])


def doubts(monitor):
    """Its warnings about the model, as against those about an unbounded interval."""
    return [text for text in monitor.warnings if not text.startswith("Unbounded")]


def ever_warned(stream, seed, count):
    return any(doubts(monitor) for monitor in looks(stream, seed, count))


def warned_at_win(stream, seed, count):
    """None if no effect is ever shown."""
    for monitor in looks(stream, seed, count):
        if monitor.summary().loc["arm", "p_value"] <= 0.05:
            return monitor.findings().guarantee_in_doubt
    return None
