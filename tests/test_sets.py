"""Intervals, against profile likelihoods, linear programmes and closed forms."""

import numpy as np
import oracles
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from scipy import optimize

import ewa_pp as ep

INF = np.inf


def set_of(family, X, y, prior=None, norm_bound=None, **extra):
    cs = ep.ConfidenceSequence(family, prior, norm_bound=norm_bound)
    return cs.update(X, y, **extra).confidence_set()


def two_arms(events, trials, **settings):
    return set_of("binomial", [[1, 0], [1, 1]], events, trials=trials, **settings)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_ends_lie_just_outside_statsmodels_profile(family, seed):
    X, y, extra, _ = oracles.problem(family, 90, 4, seed)
    found, law = set_of(family, X, y, **extra), sm.families.Poisson()
    if family == "bernoulli":
        law = sm.families.Binomial()
    fit = sm.GLM(y, X, law, **extra).fit(tol=1e-13)
    np.testing.assert_allclose(found.center, fit.params, atol=1e-6)
    assert found.radius == pytest.approx(found.threshold + fit.llf)
    for end in found.interval(3):
        offset = extra["offset"] + end * X[:, 3]
        profile = -sm.GLM(y, X[:, :3], law, offset=offset).fit(tol=1e-13).llf
        assert 0 <= profile - found.threshold < 1e-4
        assert found.excess(3, end) == pytest.approx(profile - found.threshold, abs=1e-7)


@given(st.integers(0, 10**6), st.floats(0.8, 4), st.sampled_from(["bernoulli", "poisson"]))
def test_a_norm_bound_matches_slsqp(seed, bound, family):
    X, y, _, _ = oracles.problem(family, 2 + seed % 30, 3, seed)
    found = set_of(family, X, y, ep.Normal(scale=3.0), bound)
    direction = np.random.default_rng(seed).normal(size=3)
    slacks = [
        lambda theta: found.threshold + oracles.log_likelihood(family, X, y, theta),
        lambda theta: bound**2 - theta @ theta,
    ]
    if found.is_empty:
        ball = {"type": "ineq", "fun": slacks[1]}
        assert optimize.minimize(lambda t: -slacks[0](t), np.zeros(3), constraints=ball).fun > 0
        return
    best = optimize.minimize(
        lambda theta: -direction @ theta,
        0.99 * found.center,
        constraints=[{"type": "ineq", "fun": slack} for slack in slacks],
        tol=1e-11,
    )
    assert -1e-6 < found.support(direction) + best.fun < 1e-4
    assert found.contains(found.center)


@given(st.integers(0, 10**6), st.sampled_from(["bernoulli", "poisson"]))
def test_ends_are_infinite_exactly_where_a_linear_programme_says(seed, family):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 25)
    X = rng.integers(-1, 3, size=(n, 4)) * (rng.random((n, 4)) < 0.5) * 1.0
    y = oracles.outcomes(rng, family, X @ rng.normal(size=4) / 2 - 1)
    sign = 1 - 2 * y if family == "bernoulli" else np.ones(n)
    limits = {"A_ub": sign[:, None] * X, "b_ub": np.zeros(n), "bounds": (-1, 1)}
    if family == "poisson":
        limits |= {"A_eq": X * (y > 0)[:, None], "b_eq": np.zeros(n)}
    directions = np.vstack([np.eye(4), -np.eye(4), X[:2]])
    units = 10.0 ** rng.integers(-3, 4, size=4)
    found = set_of(family, X * units, y, ep.Normal(scale=2 / units))
    open_ends = [optimize.linprog(-c, **limits).fun < -1e-9 for c in directions]
    assert list(found.support(directions * units) == INF) == open_ends
    assert found.contains(found.center)


def test_no_events_in_one_arm():
    found = two_arms([0, 5], 20)
    lower, upper = found.interval(1)
    assert upper == INF == found.estimate(1)

    def profile(effect):
        def loss(a):
            return -oracles.log_likelihood(
                "binomial", [[1, 0], [1, 1]], np.array([0, 5]), [a, effect], trials=20
            )

        return optimize.minimize_scalar(loss, (-3, 0)).fun

    exact = optimize.brentq(lambda effect: profile(effect) - found.threshold, -20, 5)
    assert exact - 1e-4 < lower <= exact
    assert np.isfinite(found.interval([1, 1])).all()
    assert "separated" in found.warnings[0]


def test_a_column_that_is_the_sum_of_two_others():
    X, y, _, _ = oracles.problem("bernoulli", 300, 4, seed=0)
    wide = set_of("bernoulli", np.column_stack([X, X[:, 1] + X[:, 2]]), y)
    assert list(np.isinf(wide.intervals()).sum(axis=1)) == [0, 2, 2, 0, 2]
    assert "x1, x2, x4: their columns are collinear" in wide.warnings[0]
    assert wide.estimate([0, 1, 0, 0, 1]) == pytest.approx(set_of("bernoulli", X, y).estimate(1))
    assert np.isnan(wide.estimate(1))


@pytest.mark.parametrize("method", ["auto", "smc", "variational"])
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian", ep.Gaussian(1.0)], ids=str)
def test_too_little_data_says_nothing(family, method):
    cs = ep.ConfidenceSequence(family, method=method, focus=[1])
    batches = [(np.zeros((0, 3)), []), ([[1, 0, 2]], [1]), ([[1, 0, 1]] * 4, [0, 1, 1, 0])]
    for batch in [None, *batches]:
        found = (cs.update(*batch) if batch else cs).confidence_set()
        assert found.interval(1) == cs.focused_interval(1) == (-INF, INF)
        assert cs.log_e_value(1) <= 0.011  # p = 1, but for the share of δ kept for Monte Carlo
        assert cs.log_e_value(1, focused=True) < np.log(2)
        assert found.contains([0, 50, 0])
        assert np.isfinite(cs.evidence.estimate)
        assert len(cs.path()) == cs.n


def test_one_binomial_row_is_ten_bernoulli_rows():
    one = ep.ConfidenceSequence("binomial", method="variational").update([1], 2, trials=10)
    ten = ep.ConfidenceSequence("bernoulli", method="variational")
    ten.update(np.ones((10, 1)), [1, 1] + [0] * 8)
    assert one.evidence.lower - ten.evidence.lower == pytest.approx(np.log(45), abs=1e-6)
    for bound in ("exact", "logdet", "worst_case"):
        ends = [cs.confidence_set(bound).interval(0) for cs in (one, ten)]
        np.testing.assert_allclose(*ends, rtol=1e-5)


def test_overwhelming_evidence_stays_finite():
    cs = ep.ConfidenceSequence("binomial").update([[1, 0], [1, 1]], [100, 3000], trials=10**6)
    assert 1680 < cs.log_e_value(1) < 1709  # the likelihood ratio itself is 1708.3


@pytest.mark.parametrize("unit", [1e-3, 1.0, 1e9])
def test_longley_in_raw_units(unit):
    data = sm.datasets.longley.load()
    X, y = sm.add_constant(np.asarray(data.exog)), unit * np.asarray(data.endog)
    found, (Q, R) = set_of("gaussian", X, y), np.linalg.qr(X)
    estimate = np.linalg.solve(R, Q.T @ y)
    np.testing.assert_allclose(found.center, estimate, rtol=1e-7)
    room = 16 / (2 * np.pi) * np.exp(found.threshold / 8 - 1) - np.sum((y - X @ estimate) ** 2)
    half = np.sqrt(room) * np.linalg.norm(np.linalg.inv(R), axis=1)
    np.testing.assert_allclose(np.diff(found.intervals())[:, 0], 2 * half, rtol=1e-6)


def test_the_three_bounds_nest_and_match_their_formulas():
    X, y, _, _ = oracles.problem("bernoulli", 200, 3, seed=4)
    cs = ep.ConfidenceSequence("bernoulli", ep.Normal(scale=2.0)).update(X, y)
    at_map = optimize.minimize(
        lambda t: t @ t / 8 - oracles.log_likelihood("bernoulli", X, y, t), np.zeros(3)
    ).fun
    logdet = np.linalg.slogdet(np.eye(3) + X.T @ X)[1] / 2
    worst = 1.5 * np.log1p((X**2).sum(axis=1).max() * 200 / 3)
    sets = [cs.confidence_set(bound) for bound in ("exact", "logdet", "worst_case")]
    assert sets[1].threshold == pytest.approx(at_map + logdet + np.log(20))
    assert sets[2].threshold == pytest.approx(at_map + worst + np.log(20))
    assert (np.diff([found.intervals() * [-1, 1] for found in sets], axis=0) > 0).all()


def test_a_norm_bound_that_the_data_contradict_empties_the_set():
    found = two_arms([900, 900], 1000, norm_bound=0.1)
    assert found.is_empty
    assert found.interval(0) == (INF, -INF)
    assert "empty" in found.warnings[0]


def test_the_default_prior_is_blind_to_where_covariates_are_centred():
    X, y, _, _ = oracles.problem("bernoulli", 200, 3, seed=5)
    near, far = (set_of("bernoulli", X + shift, y) for shift in ([0, 0, 0], [0, 2007, -4e5]))
    np.testing.assert_allclose(near.intervals()[1:], far.intervals()[1:], rtol=2e-3)


def test_a_small_column_that_is_collinear_with_huge_ones_is_unbounded():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.integers(0, 10**6, 300), rng.integers(0, 10, 300)
    X = np.column_stack([start, duration, start + duration, rng.normal(size=300)])
    cs = ep.ConfidenceSequence(ep.Gaussian(1.0), ep.Normal(scale=1.0))
    found = cs.update(X, duration + rng.normal(size=300)).confidence_set()
    assert np.isfinite(found.intervals()).any(axis=1).tolist() == [False, False, False, True]
    assert np.isfinite(found.interval([0, 1, 1, 0])).all()
