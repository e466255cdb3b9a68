"""The optimistic policy."""

import numpy as np
import oracles
import pytest
from hypothesis import given, settings, strategies as st
from laws import FAMILIES
from scipy import special

import ewa_pp as ep
from ewa_pp.optimize.elimination import undominated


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


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from(FAMILIES),
    st.sampled_from(["adaptive", lambda cs: 4.0]),
    st.sampled_from([None, 4.0]),
    st.sampled_from([5, 60, 1500]),
)
def test_so_it_has_under_the_adaptive_bound_or_a_function(seed, families, bound, norm_bound, n):
    X, y, extra, _ = oracles.problem(families[1], n, 3, seed)
    policy = ep.OptimisticPolicy(families[0], ep.Normal(), norm_bound=norm_bound, bound=bound)
    policy.update(X, y, **extra)
    arms, found = np.random.default_rng(seed).normal(size=(6, 3)), policy.confidence_set()
    upper = found.support(arms)
    assert upper[policy.choose(arms)] >= upper.max() - 2e-3
    wanted = 4.0 if callable(bound) else policy.sequence.radii()["adaptive"]
    assert found.radius == pytest.approx(wanted, abs=0.5)


@pytest.mark.parametrize("bound", ["exact", "adaptive", ep.baselines.ofuglb])
@pytest.mark.parametrize("rounds", [0, 10])
def test_tied_arms_take_turns_while_rewards_are_late(bound, rounds):
    policy = ep.OptimisticPolicy("binomial", ep.Normal(), norm_bound=5.0, bound=bound)
    arms = np.vstack([np.eye(3), [0.1, 0.1, 0.1]])
    for _ in range(rounds):
        policy.update(np.eye(3), [5, 5, 5], trials=10)
    assert np.bincount([policy.choose(arms) for _ in range(9)], minlength=4).tolist() == [
        3,
        3,
        3,
        0,
    ]


def test_a_radius_excludes_nothing_until_the_variance_can_be_estimated():
    policy, arms = ep.OptimisticPolicy("gaussian", bound=lambda cs: 5.0), np.eye(2)
    for reward in 1.0, 2.0:
        policy.update(arms[policy.choose(arms)], reward)
        assert [1e9, -1e9] in policy.confidence_set()
    assert policy.choose(arms) in (0, 1)


def test_a_function_that_returns_nonsense_is_named():
    policy = ep.OptimisticPolicy("bernoulli", bound=lambda cs: "wide")
    policy.update([1.0], 1)
    with pytest.raises(ep.InputError, match="a radius or a ConfidenceSet"):
        policy.choose([[1.0]])


@pytest.mark.parametrize(
    ("law", "options"),
    [("poisson", {}), ("bernoulli", {}), ("bernoulli", {"method": "smc"}), ("gaussian", {})],
)
def test_draws_have_the_skewed_posteriors_quantiles(law, options):
    X, y, grid = np.ones((6, 1)), np.zeros(6), np.linspace(-15, 8, 5001)
    family = ep.Gaussian(1.0) if law == "gaussian" else law
    cs = ep.ConfidenceSequence(family, ep.Normal(scale=3.0), **options).update(X, y)
    mass = special.softmax(oracles.log_likelihood(law, X, y, grid[:, None]) - grid**2 / 18)
    rng = np.random.default_rng(0)
    for draws in cs.draw(4000)[:, 0], np.array([cs.draw(1, rng)[0, 0] for _ in range(500)]):
        shares = np.interp(np.quantile(draws, [0.1, 0.5, 0.9]), grid, mass.cumsum())
        assert shares == pytest.approx([0.1, 0.5, 0.9], abs=0.02 + len(draws) ** -0.5)
    assert (cs.draw(3) == cs.draw(3)).all() and (cs.draw(3, seed=1) != cs.draw(3)).any()


def test_thompson_plays_each_arm_as_often_as_it_may_be_best():
    policy = ep.ThompsonPolicy(ep.Gaussian(1.0), ep.Normal(scale=1.0))
    assert {policy.choose(np.eye(2)) for _ in range(20)} == {0, 1}
    policy.update(np.eye(2), [0.0, 1.5])  # the posteriors are N(0, ½) and N(¾, ½)
    share = np.mean([policy.choose(np.eye(2)) for _ in range(1000)])
    assert share == pytest.approx(special.ndtr(0.75), abs=0.04)
