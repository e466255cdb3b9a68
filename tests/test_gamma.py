"""The Gamma family, against SciPy's density, statsmodels and quadrature."""

import math
from dataclasses import replace

import numpy as np
import oracles
import pytest
import statsmodels.api as sm
from hypothesis import given, settings, strategies as st
from scipy import optimize, special, stats

import ewa_pp as ep
from ewa_pp.data import Rows
from ewa_pp.evidence import smc
from ewa_pp.families.gamma import best_shape, mean_deviance, normaliser

PRIOR = ep.Normal(scale=2.0)


def problem(n, d, shape, seed):
    rng = np.random.default_rng(seed)
    X, theta = oracles.design(rng, n, d), rng.normal(scale=0.5, size=d)
    return X, rng.gamma(shape, np.exp(X @ theta) / shape), theta


def log_likelihood(X, y, thetas, shape):
    mean = np.exp(np.clip(thetas @ X.T, -300, 300))
    return stats.gamma.logpdf(y, shape, scale=mean / shape).sum(axis=-1)


def evidence(X, y, shape):
    """On a stretched grid of θ about statsmodels' fit, at each of a grid of shapes."""
    fit = sm.GLM(y, X, sm.families.Gamma(sm.families.links.Log())).fit()
    u, factor = np.linspace(-5, 5, 81), np.linalg.cholesky(fit.cov_params())
    grid = np.stack(np.meshgrid(*[u] * X.shape[1]), axis=-1).reshape(-1, X.shape[1])
    thetas = fit.params + np.sinh(grid) @ factor.T
    logs = stats.norm.logpdf(thetas, scale=2) + np.log(
        np.cosh(grid) * (u[1] - u[0]) * factor.diagonal()
    )
    t = np.arange(-8, 9, 0.15) if shape is None else np.log([shape])
    given = [
        special.logsumexp(logs.sum(axis=1) + log_likelihood(X, y, thetas, k)) for k in np.exp(t)
    ]
    return given[0] if shape else special.logsumexp(given, b=0.15 * stats.norm.pdf(t, 1, 3))


@pytest.mark.parametrize(
    ("known", "shape", "n", "d"),
    [
        (1, 1, 30, 2),
        (1, 0.2, 12, 2),
        (1, 500, 20, 2),
        (0, 0.4, 25, 2),
        (0, 300, 15, 1),
        (0, 2, 4, 1),
    ],
)
def test_every_method_agrees_with_quadrature(known, shape, n, d):
    X, y, _ = problem(n, d, shape, 1)
    family = ep.Gamma(shape if known else None)
    exact = evidence(X, y, family.shape)
    for seed in range(2):
        for method, tolerance in ("bridge", 0.02), ("smc", 0.15):
            found = ep.log_evidence(X, y, family, PRIOR, method, seed=seed)
            assert found.estimate == pytest.approx(exact, abs=tolerance)
            assert exact - 0.1 < found.lower < exact and found.reliable
    assert exact - 0.4 < ep.log_evidence(X, y, family, PRIOR, "variational").lower < exact


def profile(X, y, value, shape):
    """The least loss where the last coefficient is `value`, by statsmodels and SciPy."""
    link = sm.families.Gamma(sm.families.links.Log())
    fit = sm.GLM(y, X[:, :-1], link, offset=value * X[:, -1]).fit(tol=1e-12)
    theta = np.append(fit.params, value)
    if shape:
        return -log_likelihood(X, y, theta, shape)
    return optimize.minimize_scalar(lambda t: -log_likelihood(X, y, theta, math.exp(t))).fun


@pytest.mark.parametrize("shape", [None, 3.0])
@pytest.mark.parametrize("unit", [1.0, 1e7])
def test_an_interval_ends_where_the_profile_meets_the_threshold(shape, unit):
    X, y, _ = problem(150, 3, 3.0, 2)
    cs = ep.ConfidenceSequence(ep.Gamma(shape)).update(X, y := y * unit)
    found = cs.confidence_set()
    fit = sm.GLM(y, X, sm.families.Gamma(sm.families.links.Log())).fit(tol=1e-12)
    np.testing.assert_allclose(found.center, fit.params, atol=1e-6)
    least = profile(X, y, fit.params[-1], shape)
    assert found.radius == pytest.approx(found.threshold - least, abs=1e-6)
    for end in found.interval(2):
        assert profile(X, y, end, shape) == pytest.approx(found.threshold, abs=1e-3)
    assert found.excess(2, 0.3) == pytest.approx(profile(X, y, 0.3, shape) - found.threshold, 1e-5)
    assert cs.set_at(4.0).threshold == pytest.approx(least + 4)
    report = cs.regret()
    assert report.holds and report.gain_logdet == math.inf
    assert cs.regret(found.center).regret == pytest.approx(-cs.evidence.estimate - least)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.floats(-12, 12))
def test_the_best_shape_inverts_the_mean_deviance(t):
    shape = math.exp(t)
    assert best_shape(mean_deviance(shape)) == pytest.approx(shape, rel=1e-7)
    plain = shape - shape * t + special.gammaln(shape)
    assert normaliser(shape) == pytest.approx(plain, abs=1e-8)


@pytest.mark.parametrize("shape", [None, 40.0])
def test_the_particles_score_is_a_density_of_the_next_outcome(shape):
    X, y, _ = problem(3, 2, 40.0, 0)
    cs = ep.ConfidenceSequence(ep.Gamma(shape), PRIOR, method=ep.SMC(32)).update(X[:2], y[:2])

    def log_density(outcome):
        row = Rows.of(X[2:], np.array([outcome]), np.zeros(1), np.ones(1))
        later = replace(cs.snapshot.problem, rows=cs.rows.extend(row))
        return -smc._score(cs.snapshot.state, later, 3)[1]["forecaster_loss"][0]

    logs = math.log(y[2]) + np.sinh(np.linspace(-5, 3.5, 1200))
    mass = np.trapezoid(np.exp([log_density(math.exp(t)) + t for t in logs]), logs)
    assert 0.98 < mass < 1.001


@pytest.mark.parametrize("method", ["bridge", "smc", "variational"])
def test_few_rows_and_equal_outcomes_leave_the_truth_in(method):
    cs = ep.ConfidenceSequence("gamma", method=method)
    assert cs.confidence_set().interval(0) == (-math.inf, math.inf)
    found = cs.update([1.0, 0.5], 7.0).confidence_set()
    assert found.interval(1) == (-math.inf, math.inf) and found.radius == math.inf
    for _ in range(2):
        cs.update([[1.0, 0.0], [1.0, 1.0]] * 10, [7.0] * 20)
        assert [math.log(7), 0.0] in cs.confidence_set()


@pytest.mark.parametrize("family", [ep.Gamma(), ep.Gamma(0.5)])
def test_coverage_under_optional_stopping(family):
    table = ep.simulate.study(
        "stopping",
        family,
        ["exact", "adaptive", "focused"],
        n=60,
        looks=3,
        replications=24,
        delta=0.4,
        method="variational",
    )
    assert (table["coverage"] >= 0.6).all() and np.isfinite(table["width"]).all()


def test_the_adaptive_radius_and_the_focus_need_a_known_shape_for_their_full_gain():
    X, y, theta = problem(6000, 6, 2.0, 3)
    known, unknown = (
        ep.ConfidenceSequence(family, bound="adaptive", focus=[1]).update(X, y)
        for family in (ep.Gamma(2.0), ep.Gamma())
    )
    assert known.radii()["adaptive"] < 0.65 * known.radii()["exact"]
    assert unknown.radii()["adaptive"] < unknown.radii()["exact"]
    assert theta in known.confidence_set() and theta in unknown.confidence_set()
    assert np.ptp(known.focused_interval(1)) < 0.8 * np.ptp(known.confidence_set().interval(1))
    assert unknown.focused_interval(1) == pytest.approx(unknown.confidence_set().interval(1))


def test_bad_input_is_named():
    for call, cause in [
        (lambda: ep.ConfidenceSequence("gamma").update([1.0], 0.0), "must be a number above 0"),
        (lambda: ep.Gamma(0), "above 0"),
        (
            lambda: ep.ConfidenceSequence("gamma", ep.SpikeSlab()),
            r"does not support priors.*gamma \(known shape\)",
        ),
        (lambda: ep.PlugInForecaster("gamma"), "known shape"),
    ]:
        with pytest.raises(ep.InputError, match=cause):
            call()
