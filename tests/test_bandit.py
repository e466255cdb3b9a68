"""The optimistic policy."""

import numpy as np
import oracles
import pytest
from hypothesis import given, settings, strategies as st
from scipy import special

import ewa_pp as ep
from ewa_pp.optimize.elimination import undominated

FAMILIES = [
    ("bernoulli", "bernoulli"),
    ("binomial", "binomial"),
    ("poisson", "poisson"),
    (ep.NegativeBinomial(3.0), "poisson"),
    (ep.Gaussian(1.0), "gaussian"),
    ("gaussian", "gaussian"),
]


@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.sampled_from(FAMILIES),
    st.sampled_from([None, 1.5, 4.0]),
    st.sampled_from([1, 3, 10, 40, 400]),
)
def test_the_chosen_arm_has_the_highest_upper_bound(seed, families, norm_bound, n):
    X, y, extra, _ = oracles.problem(families[1], n, 3, seed)
    policy = ep.OptimisticPolicy(families[0], ep.Normal(), norm_bound=norm_bound)
    policy.update(X, y, **extra)
    arms = np.random.default_rng(seed).normal(size=(6, 3))
    arms[0] = 0
    upper = policy.confidence_set().support(arms)
    assert upper[policy.choose(arms)] >= upper.max() - 2e-3


def test_hopeless_arms_are_never_solved_for():
    X, y, _, _ = oracles.problem("bernoulli", 2000, 3, seed=0)
    cs = ep.ConfidenceSequence("bernoulli").update(X, y)
    found, arms = cs.confidence_set(), np.random.default_rng(0).normal(size=(50, 3))
    left = undominated(cs.snapshot.problem.loss, found.threshold, None, arms, found.center)
    assert list(left) == [np.argmax(found.support(arms))]


@pytest.mark.parametrize("seed", range(2))
def test_a_run_learns_and_its_warm_started_threshold_is_certified(seed):
    rng, theta = np.random.default_rng(seed), np.array([2.0, -1.0])
    policy, regret = ep.OptimisticPolicy("bernoulli", ep.Normal(scale=2), norm_bound=3), []
    for t in range(1, 401):
        arms = rng.uniform(-0.7, 0.7, size=(8, 2))
        means, k = special.expit(arms @ theta), policy.choose(arms)
        policy.update(arms[k], rng.random() < means[k])
        regret.append(means.max() - means[k])
        if t in (3, 60, 400):
            rows = policy.sequence.rows
            exact = np.log(20) - oracles.log_evidence("bernoulli", rows.X, rows.y, 2.0)
            assert exact <= policy.threshold < exact + 0.1
    assert np.mean(regret[200:]) < 0.03  # choosing at random gives 0.25


def test_bad_input_is_refused():
    policy = ep.OptimisticPolicy("bernoulli")
    policy.update([1, 0], 1)
    with pytest.raises(ep.InputError, match="2 coefficients"):
        policy.choose(np.ones((4, 3)))
    with pytest.raises(ep.InputError, match="arms has shape"):
        policy.choose([1, 0])
    with pytest.raises(ep.AssumptionError, match="poisson"):
        ep.OptimisticPolicy("poisson", bound="logdet")
