"""Focused intervals with an effect size, and with unknown variance."""

import itertools

import numpy as np
import oracles
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from scipy import optimize, special, stats

import ewa_pp as ep
from ewa_pp.evidence.learnt_scale import learnt_scale_certificate
from ewa_pp.sets.focused import bets as focused_mixture
from ewa_pp.sets.focused.bets import Mixture, tuned_bets
from ewa_pp.sets.focused.huber import directions, extend_rules, tuned_steps


def focused(family, X, y, **options):
    options = {"method": "variational", "focus": [1], "bound": "adaptive"} | options
    return ep.ConfidenceSequence(family, **options).update(X, y)


def steps(cs, effect):
    return tuned_steps(cs.family, cs.rows, extend_rules(cs.family, cs.rows, 1, ()), effect)


@given(st.floats(0.01, 1), st.floats(-30, 10), st.floats(-30, 10))
def test_whatever_the_damping_the_terms_lie_under_fixed_shares_of_the_martingales(size, g, K):
    bets = tuned_bets(ep.Poisson(), np.array([size, -size / 3]))
    F = bets.damping * g + (1 - bets.damping) * K
    total = focused_mixture.JOINT_WEIGHT * np.exp(K) + np.exp(bets.log_weights + F).sum()
    share = 0.9 * (1 - focused_mixture.JOINT_WEIGHT)
    assert total <= (share * np.exp(g) + (1 - share) * np.exp(K)) * (1 + 1e-12)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_each_tuned_part_is_convex_where_that_is_hardest(family):
    cs = focused(family, [[1.0, 0.0], [0.0, 1.0]], [0, 0])
    G = Mixture.of(cs.family, cs.rows, tuned_bets(cs.family, np.array([0.7, 0.1])), np.eye(2), 0.0)
    parts = np.array([G._logs(np.array([eta, 0.0])) for eta in np.linspace(-6, 2, 17)])
    assert (np.diff(parts, 2, axis=0) > -1e-12).all()


def test_the_tuned_e_value_has_mean_at_most_one_over_all_outcomes():
    X, theta, mean = oracles.design(np.random.default_rng(0), 7, 2), np.array([-0.5, 1.0]), 0.0
    for y in map(np.array, itertools.product([0, 1], repeat=7)):
        region = focused("bernoulli", X, y, effect_size=8.0)._focused_on(1).whole.region
        mean += np.exp(oracles.log_likelihood("bernoulli", X, y, theta) + region.value(theta))
    assert 0.2 < mean <= 1


@given(st.integers(0, 79), st.sampled_from(["bernoulli", "poisson", "gaussian"]))
def test_a_tuned_step_never_sees_its_own_outcome(t, family):
    X, y, _, _ = oracles.problem(family, 80, 3, seed=t)
    before = steps(focused(family, X, y), 0.5)
    y[t:], X[t + 1 :] = y[t:] == 0, -X[t + 1 :]
    assert (steps(focused(family, X, y), 0.5)[: t + 1] == before[: t + 1]).all() and before.any()


@pytest.mark.parametrize(("law", "width"), [("bernoulli", 3.7), ("gaussian", 3.3)])
@pytest.mark.parametrize("unit", [1.0, 1e-3])
def test_an_effect_size_in_any_units_narrows_the_interval(law, width, unit):
    rng = np.random.default_rng(0)
    X = oracles.design(rng, 8000, 5)
    X[:, 1] = rng.integers(0, 2, 8000) * unit
    y = oracles.outcomes(rng, law, X[:, 2:].sum(axis=1) * 0.3 - 1) * (
        70 if law == "gaussian" else 1
    )
    se = sm.GLM(y, X, sm.families.Binomial() if law == "bernoulli" else None).fit().bse[1]
    plain, tuned = (
        np.diff(focused(law, X, y, effect_size=size).focused_interval(1))[0] / 2 / se
        for size in (None, -3 * se)
    )
    assert 2.9 < tuned < width + 0.15 and tuned < plain - 0.2


@pytest.mark.parametrize("effect", [None, 20.0])
@pytest.mark.parametrize("n", [40, 400])
def test_with_unknown_variance_it_is_the_projection_of_the_stated_set(n, effect):
    X, y, _, _ = oracles.problem("gaussian", n, 3, seed=n)
    cs = focused("gaussian", X, y := 50 * y, effect_size=effect)
    second = learnt_scale_certificate(cs.snapshot.problem, cs.snapshot.observed.geometry).loss
    lower = np.logaddexp(cs.evidence.lower, -second) - np.log(2)
    z = directions(cs.rows, extend_rules(cs.family, cs.rows, 1, ()))
    bets = tuned_bets(cs.family, steps(cs, effect)) if effect else None
    z, s = bets[:2] if bets else (z, focused_mixture.STEPS)
    weights = np.exp(bets.log_weights) if bets else focused_mixture.WEIGHTS
    weights = np.append(focused_mixture.JOINT_WEIGHT, weights)
    assert weights.sum() == pytest.approx(1)

    def G(rest, end):
        eta, sigma = X @ [50 * rest[0], end, 50 * rest[1]], 50 * np.exp(rest[2])
        logs = stats.norm.logpdf(y, eta + np.append(0, s)[:, None] * z * sigma, sigma).sum(axis=1)
        return special.logsumexp(np.append(lower, logs[1:]) - logs[0], b=weights)

    for end in cs.focused_interval(1):
        best = optimize.minimize(G, [-1, 0, 0], (end,))
        assert -1e-6 < best.fun - np.log(20) < 1e-4
        assert cs.log_e_value(1, end, focused=True) == pytest.approx(best.fun, abs=1e-5)


def test_with_unknown_variance_it_covers_under_a_greedy_design_with_stopping():
    table = ep.simulate.study(
        "stopping",
        "gaussian",
        ["focused", "exact"],
        theta=[0.5, 0.3, -0.2, 0.1, 0.2],
        n=300,
        looks=6,
        replications=60,
        delta=0.3,
        bound="adaptive",
        effect_size=0.3,
    )
    assert table.coverage[0] >= 0.7 and table.width[0] < 0.5 * table.width[1]


def test_too_few_rows_or_an_exact_fit_give_the_whole_line():
    X = np.column_stack([np.ones(3), [0, 1, 1], [2, 5, 3]])
    assert np.abs(focused("gaussian", X[:2], [1, 2]).focused_interval(1)).min() == np.inf
    lower, upper = focused("gaussian", X, [1, 2, 4]).focused_interval(1)
    assert upper - lower > 1e3


def test_a_known_variance_under_a_fixed_design_is_tuned_as_the_normal_mixture():
    X, y, _, _ = oracles.problem("gaussian", 200, 2, seed=0)
    cs = focused(ep.Gaussian(2.0), X, y, oblivious=True, effect_size=0.4)
    fit = sm.OLS(y, X).fit()
    se, estimate = 2 * fit.normalized_cov_params[1, 1] ** 0.5, fit.params[1]
    ratio = stats.norm.logpdf(estimate, 0, np.hypot(se, 0.4)) - stats.norm.logpdf(estimate, 0, se)
    assert cs.log_e_value(1, focused=True) == pytest.approx(ratio, abs=1e-6)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("poisson", {"focus": None}, "needs a focus"),
        ("poisson", {"effect_size": 0}, "not 0"),
        ("poisson", {"effect_size": np.nan}, "finite"),
        ("poisson", {"effect_size": [1, 2]}, "one for each focus"),
        ("gamma", {}, "does not support narrower focused"),
        ("gaussian", {"oblivious": True}, "prior's scale"),
    ],
)
def test_an_effect_size_that_cannot_serve_is_refused(family, options, message):
    with pytest.raises(ep.InputError, match=message):
        ep.ConfidenceSequence(family, **{"focus": [1], "effect_size": 0.3} | options)


def test_where_sigma_is_left_open_the_joint_term_keeps_only_its_own_weight():
    X, y, _, _ = oracles.problem("gaussian", 3, 3, seed=0)
    cs = focused("gaussian", X, y, focus=[1, 2])
    second = learnt_scale_certificate(cs.snapshot.problem, cs.snapshot.observed.geometry).loss
    weighted = focused_mixture.JOINT_WEIGHT * (np.exp(cs.evidence.lower) + np.exp(-second)) / 2
    assert cs._focused_on(1).whole.threshold == pytest.approx(np.log(2 * 20 / weighted))
