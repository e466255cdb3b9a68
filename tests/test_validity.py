"""Coverage, and the facts from which it follows."""

import copy
import itertools

import numpy as np
import oracles
import pytest
from hypothesis import given, strategies as st
from scipy import special, stats

import ewa_pp as ep
from ewa_pp.sampling.certify import markov_bound

DELTA, RUNS = 0.2, 80
LOOKS = (4, 8, 14, 22, 32)


def worst_excess(family, law, method, seed):
    """The most that the truth's loss exceeds a threshold, as a design chases its own outcomes."""
    rng, theta = np.random.default_rng(seed), np.array([-0.4, 0.8])
    cs = oracles.exact(family, ep.Normal(scale=1.0), DELTA, method, seed=seed)
    X, y, arm, worst = [], [], 1.0, -np.inf
    for look in LOOKS:
        while len(y) < look:
            X.append([1.0, arm])
            y.append(oracles.outcomes(rng, law, X[-1:] @ theta)[0])
            arm = arm if y[-1] > 0 else -arm  # play the winner
        found = cs.update(X[cs.n :], y[cs.n :]).confidence_set()
        excess = -oracles.log_likelihood(law, X, np.array(y), theta) - found.threshold
        if family == "gaussian":
            squares = np.mean((y - np.array(X) @ theta) ** 2)
            excess = look / 2 * (np.log(2 * np.pi * squares) + 1) - found.threshold
        assert found.contains(theta) == (excess <= 0)
        worst = max(worst, excess)
    return worst


@pytest.mark.parametrize(
    ("family", "law", "method"),
    [
        ("bernoulli", "bernoulli", "bridge"),
        ("bernoulli", "bernoulli", "variational"),
        ("bernoulli", "bernoulli", ep.SMC(256)),
        ("bernoulli", "bernoulli", ep.SMC(16)),
        ("poisson", "poisson", "bridge"),
        ("poisson", "poisson", ep.SMC(16)),
        (ep.Gaussian(1.0), "gaussian", "auto"),
        ("gaussian", "gaussian", "auto"),
    ],
    ids=str,
)
def test_coverage_under_an_adaptive_design(family, law, method):
    excess = np.array([worst_excess(family, law, method, seed) for seed in range(RUNS)])
    allowed = stats.binom.ppf(0.99, RUNS, DELTA)
    assert np.sum(excess > 0) <= allowed
    # The same check fails with a lower threshold. The flat prior on σ costs some nats of its own.
    lowered = 7 if family == "gaussian" else 3
    assert np.sum(excess > -lowered) > allowed


@pytest.mark.parametrize("particles", [2, 16, 300])
def test_the_particles_forecasts_sum_to_one_over_all_outcomes(particles):
    """Only a forecaster that cannot see y_t can pass this, whatever it does between rows."""
    X, total = 3 * oracles.design(np.random.default_rng(0), 6, 2), 0.0
    for y in itertools.product([0, 1], repeat=6):
        cs = oracles.exact("bernoulli", ep.Normal(), method=ep.SMC(particles)).update(X, y)
        total += np.exp(np.log(20) - cs.confidence_set().threshold)
    assert 0.99 < total <= 1 + 1e-9


@pytest.mark.parametrize("t", [0, 1, 5, 23])
def test_changing_an_outcome_changes_nothing_that_scored_it(t):
    X, y, extra, _ = oracles.problem("binomial", 30, 3, seed=1)
    extra["trials"][t], scores, before = 40, [], []
    for y[t] in range(41):
        cs = oracles.exact("binomial", method=ep.SMC(64)).update(X, y, **extra)
        losses = cs.path().forecaster_loss.to_numpy()
        scores.append(losses[t])
        before.append(losses[:t])
    assert (np.array(before) == before[0]).all()
    assert 0.99 < np.exp(special.logsumexp(-np.array(scores))) <= 1 + 1e-9


def test_smc_sets_its_threshold_by_its_own_loss_alone():
    X, y, _, _ = oracles.problem("bernoulli", 40, 3, seed=2)
    gaps = []
    for seed in range(12):
        cs = oracles.exact("bernoulli", method=ep.SMC(32), seed=seed).update(X, y)
        own = cs.path().forecaster_loss.sum()
        assert cs.confidence_set().threshold == pytest.approx(own + np.log(20))
        gaps.append(own + cs.snapshot.evidence.lower)
    assert max(gaps) > 0.1  # the evidence bound was on offer, smaller, and not taken


def test_the_bridge_sets_its_threshold_by_the_bound_alone():
    X, y, _, _ = oracles.problem("bernoulli", 10, 3, seed=2)
    cs = oracles.exact("bernoulli").update(X, y)
    assert cs.confidence_set().threshold == pytest.approx(-cs.evidence.lower - np.log(0.99 * 0.05))
    assert cs.evidence.lower < cs.evidence.estimate


@given(
    st.sampled_from(["bridge", "variational", ep.SMC(64)]),
    st.sampled_from(["bernoulli", "poisson", "gaussian"]),
    st.sets(st.integers(0, 40), max_size=5),
)
def test_batching_and_looking_do_not_change_the_set(method, family, cuts):
    X, y, _, _ = oracles.problem(family, 40, 3, seed=len(cuts))
    whole = oracles.exact(family, method=method).update(X, y).confidence_set()
    cs = oracles.exact(family, method=method)
    for cut in [*sorted(cuts), 40]:
        found = cs.update(X[cs.n : cut], y[cs.n : cut]).confidence_set()
    if isinstance(method, str):
        assert found.threshold == whole.threshold
    np.testing.assert_allclose(found.intervals(), whole.intervals(), rtol=1e-7)


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
def test_copies_do_not_share_their_futures(family):
    X, y, _, _ = oracles.problem(family, 600, 2, seed=3)
    settings = {"method": ep.SMC(32), "focus": [1]}
    first = oracles.exact(family, **settings).update(X[:200], y[:200])
    first.update(X[200], y[200]).focused_interval(1)
    second = copy.copy(first)
    first.update(X[201:400], y[201:400]).focused_interval(1)
    second.update(X[400:], y[400:]).focused_interval(1)
    for cs, rows in ((first, np.r_[:400]), (second, np.r_[:201, 400:600])):
        fresh = oracles.exact(family, **settings).update(X[rows], y[rows])
        np.testing.assert_allclose(cs.path(), fresh.path(), atol=1e-8)
        np.testing.assert_allclose(cs.focused_interval(1), fresh.focused_interval(1), atol=1e-6)


@pytest.mark.parametrize("zeros", [0.0, 0.3])
def test_the_monte_carlo_bound_fails_no_more_often_than_it_may(zeros):
    """Skewed weights of mean 1, some of which vanish, at a risk high enough to see."""
    rng = np.random.default_rng(0)
    logs = rng.normal(-0.125, 0.5, (2000, 60)) - np.log(1 - zeros)
    logs[rng.random(logs.shape) < zeros] = -np.inf
    bounds = np.array([markov_bound(row, 15, np.log(2.0)) for row in logs])
    assert 0.05 < (bounds > 0).mean() < 0.5 and bounds.min() > -1.5


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_default_settings_cover_under_a_greedy_design(family):
    """Nine rows in ten get the arm that is ahead. Only δ is not at its default."""
    theta, runs, misses, cuts = np.array([-0.2, 0.1, 0.5, 0.0, -0.3]), 25, np.zeros(2), 0
    for seed in range(runs):
        rng, ahead, missed = np.random.default_rng(seed), 1, np.zeros(2, dtype=bool)
        cs = ep.ConfidenceSequence(family, delta=DELTA, focus=[1])
        for size in 20, 60, 200, 700, 2500:
            arm = np.where(rng.random(size) < 0.9, ahead, 1 - ahead)
            X = np.c_[np.ones(size), arm, rng.gamma(2.0, 0.5, (size, 3)) - 1]
            found = cs.update(X, oracles.outcomes(rng, family, X @ theta)).confidence_set()
            lower, upper = cs.focused_interval(1)
            missed |= [theta not in found, not lower <= theta[1] <= upper]
            ahead = int(found.center[1] > 0)
        misses, cuts = misses + missed, cuts + (found.cut is not None)
    assert misses.max() <= DELTA * runs and cuts > runs / 3  # so the epochs took part
