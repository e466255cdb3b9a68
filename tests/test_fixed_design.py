import itertools
import math

import numpy as np
import oracles
import pytest
from hypothesis import given, strategies as st
from scipy import optimize, special, stats

import ewa_pp as ep
from ewa_pp.sets.fixed_design import gaussian_radius
from ewa_pp.sets.shtarkov import log_cell_sum

LEVEL = math.log(20)


def sample(family, n, d, seed):
    X, _, _, theta = oracles.problem(family, n, d, seed)
    return X, oracles.outcomes(np.random.default_rng(seed), family, X @ theta), theta


@pytest.mark.parametrize("bound", ["closed_form", "exact"])
def test_gaussian_sets_are_the_stated_ellipsoids(bound):
    X, y, _ = sample("gaussian", 40, 3, 0)
    best = optimize.minimize_scalar(
        lambda s: (1 + 1 / s) * (3 * math.log1p(s) + 2 * LEVEL), bounds=(0.1, 100)
    )
    square = {"closed_form": 6 * math.log(3) + 4 * LEVEL, "exact": best.fun}[bound]
    half = 2 * np.sqrt(square * np.linalg.inv(X.T @ X).diagonal())
    centre = np.linalg.lstsq(X, y)[0]
    found = ep.fixed_design_set(X, y, ep.Gaussian(2.0), bound=bound)
    np.testing.assert_allclose(found.intervals().T, [centre - half, centre + half], atol=1e-4)
    assert "one sample size" in found.guarantee and "not anytime-valid" in found.guarantee


@pytest.mark.parametrize(("seed", "b"), [(0, 0.8), (1, 1.2), (2, 0.3), (3, 9.0)])
def test_the_closed_form_is_a_bregman_ball_about_the_constrained_mle(seed, b):
    X, y, _ = sample("bernoulli", 150, 3, seed)
    centre = optimize.minimize(
        lambda theta: -oracles.log_likelihood("bernoulli", X, y, theta),
        np.zeros(3),
        method="SLSQP",
        constraints=optimize.LinearConstraint(X, -b, b),
        options={"ftol": 1e-13},
    ).x
    found = ep.fixed_design_set(X, y, "bernoulli", max_predictor=b)
    m = special.expit(b) * special.expit(-b)
    assert found.center == pytest.approx(centre, abs=1e-4)
    assert 0 <= found.threshold - (3 * math.log(1 + 0.5 / m) + 2 * LEVEL) + 1e-9 < 1e-4
    for step in np.random.default_rng(0).normal(scale=0.8, size=(40, 3)):
        u, v = X @ (centre + step), X @ centre
        gap = np.sum(np.logaddexp(0, u) - np.logaddexp(0, v) - special.expit(v) * (u - v))
        assert found.contains(centre + step) == (gap <= found.threshold)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_the_exact_statistic_is_just_under_its_integral(family):
    X, y, truth = sample(family, 60, 2, 4)
    found = ep.fixed_design_set(X, y, family, bound="exact")
    for theta in truth + np.array([[0, 0], [0.6, -0.3], [-0.5, 0.9]]):
        eta = X @ theta
        curvature = np.exp(eta) if family == "poisson" else special.expit(eta) * special.expit(-eta)
        cov = gaussian_radius(2, 0.05)[1] / curvature.mean() * np.linalg.inv(X.T @ X)
        prior = stats.multivariate_normal(theta, cov)
        log_z = oracles.log_integral(
            lambda t, prior=prior: prior.logpdf(t) + oracles.log_likelihood(family, X, y, t), 2, 201
        )
        exact = log_z - oracles.log_likelihood(family, X, y, theta)
        assert exact - 0.03 < found.statistic(theta) <= exact
    with pytest.raises(ep.AssumptionError, match="need not be convex"):
        found.interval(0)


def test_one_cell_sums_match_their_known_values():
    sums = [math.exp(log_cell_sum(m)) for m in (1, 2, 10, 100)]
    assert sums == pytest.approx([2, 2.5, 4.660216, 13.209961])
    assert 0 < log_cell_sum(100_001) - log_cell_sum(100_000) < 1e-3


def test_nml_multiplies_separate_cells_and_enumerates_small_designs():
    two = ep.fixed_design_set([[1, 0], [1, 1]], [3, 40], "binomial", bound="nml", trials=[10, 100])
    assert two.radius == pytest.approx(math.log(4.660216 * 13.209961) + LEVEL)

    X, y, _ = sample("bernoulli", 7, 2, 1)
    fits = [
        optimize.minimize(
            lambda t, z=z: -oracles.log_likelihood("bernoulli", X, np.array(z), t), [0, 0], tol=1e-9
        ).fun
        for z in itertools.product([0, 1], repeat=7)
    ]
    radius = ep.fixed_design_set(X, y, "bernoulli", bound="nml").radius
    assert 0 <= radius - LEVEL - special.logsumexp(-np.array(fits)) < 1e-4


@pytest.mark.parametrize("bound", ["closed_form", "exact", "nml"])
def test_exact_coverage_over_every_outcome(bound):
    X, trials, theta = np.array([[1, -1], [1, 0], [1, 2.0]]), np.array([4, 3, 4]), [-0.4, 0.6]
    missed = sum(
        stats.binom.pmf(y, trials, special.expit(X @ theta)).prod()
        for y in itertools.product(*map(range, trials + 1))
        if theta not in ep.fixed_design_set(X, y, "binomial", 0.5, bound, 1.0, trials=trials)
    )
    assert missed <= 0.5 and (missed > 0 or bound == "closed_form")


@given(
    st.sampled_from(["closed_form", "exact", "nml"]),
    st.lists(st.floats(-6, 6), min_size=2, max_size=2),
)
def test_rescaling_the_covariates_changes_nothing(bound, exponents):
    X, y, theta = sample("bernoulli", 9 if bound == "nml" else 60, 2, 2)
    units = 10.0 ** np.array(exponents)
    plain, scaled = (
        ep.fixed_design_set(Z, y, "bernoulli", 0.05, bound, 2.0) for Z in (X, X * units)
    )
    if bound == "exact":
        assert scaled.statistic(theta / units) == pytest.approx(plain.statistic(theta), abs=1e-3)
    else:
        np.testing.assert_allclose(
            scaled.intervals() * units[:, None], plain.intervals(), rtol=1e-4
        )


def test_a_singular_design_pays_for_its_rank():
    X, y, _ = sample("gaussian", 30, 2, 0)
    found = ep.fixed_design_set(np.column_stack([X, 2 * X[:, 1]]), y, ep.Gaussian(1.0))
    assert found.radius == pytest.approx(2 * math.log(3) + 2 * LEVEL)
    assert np.isfinite(found.intervals()).tolist() == [[True] * 2, [False] * 2, [False] * 2]


@pytest.mark.parametrize(
    ("family", "bound", "message"),
    [
        ("bernoulli", "closed_form", "max_predictor"),
        ("poisson", "closed_form", "poisson"),
        ("poisson", "nml", "bernoulli and binomial"),
        ("gaussian", "exact", "sigma"),
    ],
)
def test_failed_assumptions_are_named(family, bound, message):
    with pytest.raises(ep.AssumptionError, match=message):
        ep.fixed_design_set([[1.0], [1.0]], [0, 1], family, bound=bound)
