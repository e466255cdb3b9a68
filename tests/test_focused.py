"""Focused intervals."""

import itertools

import numpy as np
import oracles
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from scipy import optimize, special, stats

import ewa_pp as ep
from ewa_pp.sets.focused import bets as focused_mixture
from ewa_pp.sets.focused.bets import Mixture, plain_bets
from ewa_pp.sets.focused.huber import directions, extend_rules

FAMILIES = {
    "bernoulli": ("bernoulli", "bernoulli"),
    "binomial": ("binomial", "binomial"),
    "poisson": ("poisson", "poisson"),
    "negative_binomial": (ep.NegativeBinomial(2.0), "poisson"),
    "gaussian": (ep.Gaussian(1.0), "gaussian"),
}


def focused(family, X, y, extra=None, **settings):
    settings = {"prior": ep.Normal(), "method": "variational", "focus": [1]} | settings
    return oracles.exact(family, **settings).update(X, y, **extra or {})


def steering(cs):
    return directions(cs.rows, extend_rules(cs.family, cs.rows, 1, ()))


def mixture(cs):
    return Mixture.of(
        cs.family,
        cs.rows,
        plain_bets(cs.family, steering(cs)),
        np.eye(cs.rows.d),
        -cs.evidence.lower,
    )


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_each_part_of_the_mixture_is_convex_where_that_is_hardest(family):
    """For one row far down an exponential tail, no less damping would do."""
    cs = focused(family, [[1.0, 0.0]], [0])
    G = Mixture.of(cs.family, cs.rows, plain_bets(cs.family, np.ones(1)), np.eye(2), 0.0)
    parts = np.array([G._logs(np.array([eta, 0.0])) for eta in np.linspace(-6, 2, 17)])
    assert (np.diff(parts, 2, axis=0) > -1e-12).all()


@given(st.integers(0, 10**6), st.sampled_from(list(FAMILIES)), st.floats(0.01, 3))
def test_the_mixture_is_convex(seed, name, spread):
    family, law = FAMILIES[name]
    X, y, extra, theta = oracles.problem(law, 50, 3, seed)
    G = mixture(focused(family, X, y, extra))
    a, b = theta + spread * np.random.default_rng(seed).normal(size=(2, 3))
    values = np.array([G.value(a + t * (b - a)) for t in np.linspace(0, 1, 30)])
    assert (np.diff(values, 2) > -1e-11 * (1 + np.abs(values).max())).all()


@pytest.mark.parametrize("name", ["bernoulli", "poisson"])
def test_the_interval_is_the_projection_of_the_stated_set(name):
    X, y, _, _ = oracles.problem(name, 400, 3, seed=1)
    cs = focused(name, X, y)
    z, s, lower = steering(cs), focused_mixture.STEPS, cs.evidence.lower
    psi = np.exp if name == "poisson" else lambda eta: np.logaddexp(0, eta)
    weights = np.append(focused_mixture.JOINT_WEIGHT, focused_mixture.WEIGHTS)
    assert weights.sum() == pytest.approx(1)

    def G(theta):
        eta, K = X @ theta, lower - oracles.log_likelihood(name, X, y, theta)
        g = (s[:, None] * z * y - psi(eta + s[:, None] * z) + psi(eta)).sum(axis=1)
        lam = np.expm1(np.abs(s))
        return special.logsumexp(np.append(K, (g + lam * K) / (1 + lam)), b=weights)

    for end in cs.focused_interval(1):
        best = optimize.minimize(lambda rest, end=end: G([rest[0], end, rest[1]]), [-1, 0])
        assert 0 <= best.fun - np.log(20) < 1e-4
        assert cs.log_e_value(1, end, focused=True) == pytest.approx(best.fun, abs=1e-6)


def test_the_mixture_has_mean_at_most_one_over_all_outcomes():
    X, theta, mean = oracles.design(np.random.default_rng(0), 8, 2), np.array([-0.5, 1.0]), 0.0
    for y in map(np.array, itertools.product([0, 1], repeat=8)):
        chance = oracles.log_likelihood("bernoulli", X, y, theta)
        mean += np.exp(chance + mixture(focused("bernoulli", X, y)).value(theta))
    assert 0.5 < mean <= 1


@given(st.integers(0, 79), st.sampled_from(["bernoulli", "poisson"]))
def test_z_never_sees_its_own_outcome_or_later_rows(t, family):
    X, y, _, _ = oracles.problem(family, 80, 3, seed=t)
    z = steering(focused(family, X, y))
    y[t:], X[t + 1 :] = y[t:] == 0, -X[t + 1 :]
    assert (steering(focused(family, X, y))[: t + 1] == z[: t + 1]).all()
    assert 0.5 < np.abs(z).max() <= 1


def test_batching_does_not_matter_and_focus_terms_share_delta():
    X, y, _, _ = oracles.problem("bernoulli", 500, 3, seed=2)
    cs = oracles.exact("bernoulli", ep.Normal(), 0.1, "variational", focus=[1, "x2"])
    for cut in (1, 2, 50, 51, 333, 500):
        found = cs.update(X[cs.n : cut], y[cs.n : cut]).focused_interval(1)
    assert found == focused("bernoulli", X, y, delta=0.05).focused_interval(1)


@pytest.mark.parametrize("name", ["bernoulli", "poisson", "gaussian"])
def test_coverage_under_response_adaptive_allocation_and_optional_stopping(name):
    (family, law), theta, worst = FAMILIES[name], np.array([-0.3, 0.4, 0.5]), []
    for seed in range(60):
        rng, share, logs = np.random.default_rng(seed), 0.5, []
        cs = ep.ConfidenceSequence(family, ep.Normal(), 0.2, "variational", focus=[1])
        for size in (20, 40, 80, 160, 320, 640):
            X = np.column_stack([np.ones(size), rng.random(size) < share, rng.normal(size=size)])
            cs.update(X, oracles.outcomes(rng, law, X @ theta))
            logs.append(cs.log_e_value(1, theta[1], focused=True))
            share = 0.8 if cs.confidence_set().estimate(1) > theta[1] else 0.2
        worst.append(max(logs) - np.log(5))
    allowed = stats.binom.ppf(0.99, 60, 0.2)
    assert np.sum(np.array(worst) > 0) <= allowed < np.sum(np.array(worst) > -4)


def test_the_width_in_wald_standard_errors():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(20000), rng.random(20000) < 0.5, rng.normal(size=(20000, 10))])
    y = oracles.outcomes(rng, "bernoulli", X @ rng.normal(scale=0.3, size=12))
    se = sm.GLM(y, X, sm.families.Binomial()).fit().bse[1]
    cs = ep.ConfidenceSequence("bernoulli", focus=[1]).update(X, y)
    assert 3 < np.diff(cs.focused_interval(1))[0] / (2 * se) < 4.6


def test_separation_leaves_one_end_open():
    X = np.column_stack([np.ones(400), np.arange(400) % 2])
    lower, upper = focused("bernoulli", X, np.arange(400) % 4 == 1).focused_interval(1)
    assert 0 < lower < upper == np.inf


def test_the_oblivious_closed_form_is_a_bayes_factor_of_t_statistics():
    X, y, _, _ = oracles.problem("gaussian", 40, 3, seed=3)
    cs, fit = focused("gaussian", X, 5 * y, oblivious=True), sm.OLS(5 * y, X).fit()
    inflation = np.sqrt(1 + 2.5**2 / fit.normalized_cov_params[1, 1])
    for end in cs.focused_interval(1):
        t = (fit.params[1] - end) / fit.bse[1]
        assert stats.t.pdf(t, 37, scale=inflation) / stats.t.pdf(t, 37) == pytest.approx(20)
        assert cs.log_e_value(1, end, focused=True) == pytest.approx(np.log(20))
    assert "no covariate depends" in cs.focused_guarantee
    assert "any adaptive design" in focused("gaussian", X, 5 * y).focused_guarantee


def test_the_oblivious_closed_form_with_known_variance():
    X, y, _, _ = oracles.problem("gaussian", 40, 3, seed=4)
    cs = focused(ep.Gaussian(3.0), X, y, oblivious=True)
    estimate, se = np.linalg.lstsq(X, y)[0][1], 3 * np.sqrt(np.linalg.inv(X.T @ X)[1, 1])
    for end in cs.focused_interval(1):
        wide, narrow = stats.norm.pdf(estimate, end, [np.hypot(se, 2.5), se])
        assert wide / narrow == pytest.approx(20)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "bernoulli"])
@pytest.mark.parametrize("days", [1, 5])
def test_rows_that_are_sorted_by_outcome_get_an_interval_that_does_not_read_the_order(family, days):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = np.c_[np.ones(2000), rng.integers(0, 2, 2000)]
        y = oracles.outcomes(rng, family, X @ [0, 0.5])
        order = np.lexsort((y * (-1) ** seed, np.arange(2000) * days // 2000))
        given, sort = (
            ep.ConfidenceSequence(family, method="variational", focus=[1]).update(X[k], y[k])
            for k in (slice(None), order)
        )
        (low, high), (lower, upper) = given.focused_interval(1), sort.focused_interval(1)
        assert lower < low < 0.5 < high < upper
