"""Every estimator and bound, against closed forms and quadrature."""

import numpy as np
import oracles
import pytest
from hypothesis import given, strategies as st
from scipy import integrate, special, stats

import ewa_pp as ep
from ewa_pp.core.budget import ErrorBudget
from ewa_pp.graphs import kernel_of
from ewa_pp.graphs.log_partition import SOFTPLUS
from ewa_pp.likelihood.expectation import expected
from ewa_pp.likelihood.scoring import smooth_log_score
from ewa_pp.sampling import certify
from ewa_pp.sampling.bridge import optimal_bridge

TOLERANCE = {"auto": 0.02, "bridge": 0.02, "smc": 0.1, "variational": 0.02}
INTERCEPT_ONLY = [
    (ep.Gaussian(1.0), [1, 2, 3], None, 1, -5.94996),
    (ep.Gaussian(0.01), [0, 0, 0], None, 1, 5.9042),
    ("binomial", [2], 10, 1, -2.35731),
    ("bernoulli", [1, 1] + [0] * 8, None, 1, -6.16397),
    ("poisson", [10**6], None, 10, -17.99138),
]


@pytest.mark.parametrize("method", TOLERANCE)
@pytest.mark.parametrize(("family", "y", "trials", "scale", "truth"), INTERCEPT_ONLY)
def test_intercept_only_values(method, family, y, trials, scale, truth):
    e = ep.log_evidence(np.ones((len(y), 1)), y, family, ep.Normal(0, scale), method, trials=trials)
    assert e.estimate == pytest.approx(truth, abs=TOLERANCE[method])
    assert truth - 0.05 < e.lower < truth + 1e-5
    assert e.reliable


def skewed(family):
    """Few rows and a wide prior: far from Gaussian, and separated for the Bernoulli family."""
    X, y, extra, _ = oracles.problem(family, 12, 2, seed=3)
    if family == "bernoulli":
        X[:, 1] = X[:, 1] > 0.5
        y[X[:, 1] == 1] = 1
    return X, y, extra


@pytest.mark.parametrize("method", ["bridge", "smc"])
@pytest.mark.parametrize("family", ["bernoulli", "binomial", "poisson"])
def test_skewed_problems_over_seeds(family, method):
    X, y, extra = skewed(family)
    truth = oracles.log_evidence(family, X, y, 8.0, **extra)
    runs = [
        ep.log_evidence(X, y, family, ep.Normal(scale=8.0), method, seed=seed, **extra)
        for seed in range(40)
    ]
    errors, ses, lowers = np.array([(e.estimate - truth, e.se, e.lower) for e in runs]).T
    assert np.abs(errors).max() < TOLERANCE[method]
    assert np.mean(np.abs(errors) < 2 * ses) >= 0.85
    assert 0.6 < np.sqrt(np.mean((errors / ses) ** 2)) < 1.4
    assert truth - 0.1 < lowers.min() <= lowers.max() <= truth


@pytest.mark.parametrize("method", ["bridge", "smc"])
def test_many_coefficients_in_independent_cells(method):
    counts = np.random.default_rng(0).binomial(6, 0.15, size=25)
    cells = [oracles.log_evidence("binomial", [[1.0]], k, 2.0, trials=6) for k in counts]
    # An isotropic prior is blind to a rotation, but the estimators are not told so.
    X = stats.ortho_group.rvs(25, random_state=0)
    e = ep.log_evidence(X, counts, "binomial", ep.Normal(scale=2.0), method, trials=6)
    assert e.estimate == pytest.approx(sum(cells), abs=2 * TOLERANCE[method])
    assert sum(cells) - 0.15 < e.lower < sum(cells)


@given(
    st.integers(0, 10**6),
    st.sampled_from(["bernoulli", "binomial", "poisson"]),
    st.floats(0.1, 300),
)
def test_the_variational_bound_is_below_the_truth(seed, family, scale):
    X, y, extra, _ = oracles.problem(family, 1 + seed % 9, 1, seed)
    lower = ep.log_evidence(X, y, family, ep.Normal(scale=scale), "variational", **extra).lower
    truth = oracles.log_evidence(family, X, y, scale, **extra)
    assert truth - 2.5 < lower <= truth


@given(st.floats(-30, 30), st.floats(-3, 3), st.floats(0, 6))
def test_quadrature_errs_upward(mean, log_sd, log_weight):
    sd, kernel = 10**log_sd, kernel_of(SOFTPLUS)
    bound = expected(kernel, *np.array([[mean], [sd**2], [10**log_weight]]), d=3)[0, 0]
    kink = np.clip(-mean / sd + np.array([-30, 0, 30]) / sd, -11, 11)
    options = {"points": kink, "epsabs": 1e-13, "epsrel": 1e-12, "limit": 200}
    truth = integrate.quad(
        lambda z: np.logaddexp(0, mean + sd * z) * stats.norm.pdf(z), -12, 12, **options
    )[0]
    assert truth * (1 - 1e-10) - 1e-12 <= bound <= truth + 1e-3 * (1 + sd)


@pytest.mark.parametrize(("mean", "sd", "trials"), [(0, 3, 40), (-6, 0.5, 300), (20, 200, 1)])
def test_smooth_scores_sum_to_just_under_one(mean, sd, trials):
    k, kernel = np.arange(trials + 1), kernel_of(SOFTPLUS)
    scores = [smooth_log_score(kernel, mean, sd, trials, y) for y in k]
    assert 0.998 < np.sum(special.comb(trials, k) * np.exp(scores)) <= 1


def test_the_markov_bound_fails_no_more_often_than_allowed():
    logs = np.random.default_rng(0).normal(-0.02, 0.2, size=(4000, 64))  # weights of mean 1
    above = np.mean([certify.markov_bound(row, 16, np.log(5)) > 0 for row in logs])
    assert above <= 0.2 < np.mean(special.logsumexp(logs, axis=1) > np.log(64))
    total = sum(np.exp(-ErrorBudget(0.05).risk(n)) for n in range(1, 10**4))
    assert 0.999 * 0.0005 < total <= 0.0005


def test_the_bridges_error_allows_for_autocorrelation():
    def log_ratio(x):
        return stats.norm.logpdf(x) - stats.norm.logpdf(x, 0.7, 1.2)

    z = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        sticky = np.repeat(rng.normal(size=(4, 50)), 20, axis=1)
        found = optimal_bridge(log_ratio(sticky), log_ratio(rng.normal(0.7, 1.2, 200)), 100)
        z.append(found.estimate / found.se)
    assert 0.7 < np.std(z) < 1.3


def test_gaussian_closed_forms_are_scipys_densities():
    X, y, extra, _ = oracles.problem("gaussian", 300, 3, seed=1)
    mean, cov = np.array([1.0, -2, 0.5]), np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 4]])
    centre, spread = X @ mean + extra["offset"], X @ cov @ X.T
    known = ep.ConfidenceSequence(ep.Gaussian(0.7), ep.Normal(mean, cov=cov))
    unknown = ep.ConfidenceSequence("gaussian", ep.NormalInverseGamma(mean, cov, 3, 5))
    for t in (1, 17, 300):
        rows, eye = slice(known.n, t), np.eye(t)
        laws = (
            stats.multivariate_normal(centre[:t], 0.49 * eye + spread[:t, :t]),
            stats.multivariate_t(centre[:t], 5 / 3 * (eye + spread[:t, :t]), df=6),
        )
        for cs, law in zip((known, unknown), laws, strict=True):
            e = cs.update(X[rows], y[rows], extra["offset"][rows]).evidence
            assert e.estimate == pytest.approx(law.logpdf(y[:t]), rel=1e-10)
            assert (e.lower, e.se) == (e.estimate, 0)
            assert -cs.path().log_loss.sum() == pytest.approx(e.estimate, rel=1e-10)


@pytest.mark.parametrize("method", ["bridge", "smc"])
@pytest.mark.parametrize("y", [[0, 0, 0, 0], [1, 3, 20, 140], [0, 2, 10**6, 1]])
def test_poisson_with_a_huge_covariate(method, y):
    x, y = np.array([[100.0], [1200], [3000], [5000]]), np.array(y)
    grid = 1e-7 * np.sinh(np.linspace(-21, 21, 20001))
    for _ in range(2):  # the second grid is centred on the first one's peak
        logs = oracles.log_likelihood("poisson", x, y, grid[:, None])
        logs += stats.norm.logpdf(grid, scale=10)
        truth = special.logsumexp(logs, b=np.gradient(grid))
        grid = grid + grid[np.argmax(logs)]
    cs = ep.ConfidenceSequence("poisson", ep.Normal(scale=10), method=method).update(x, y)
    assert cs.evidence.estimate == pytest.approx(truth, abs=TOLERANCE[method])
    assert truth - 0.2 < cs.evidence.lower < truth + 1e-4
    assert np.isfinite(cs.path()).all(axis=None)


def test_smc_resolves_a_million_trials():
    sets = [
        ep.ConfidenceSequence("binomial", ep.Normal(), method=method)
        .update([1.0], 31_000, trials=10**6)
        .confidence_set()
        for method in ("smc", "bridge")
    ]
    assert sets[0].threshold == pytest.approx(sets[1].threshold, abs=0.3)


@pytest.mark.parametrize("method", ["smc", "bridge"])
def test_the_path_follows_the_evidence(method):
    X, y, _, _ = oracles.problem("poisson", 60, 2, seed=5)
    path = ep.ConfidenceSequence("poisson", ep.Normal(), method=method).update(X, y).path()
    assert list(path) == ["log_loss", "log_evidence", "se", "forecaster_loss"]
    for t in (1, 2, 7, 30, 60):
        truth = oracles.log_evidence("poisson", X[:t], y[:t], 2.5)
        assert abs(path.log_evidence[t] - truth) < min(0.1, 4 * path.se[t])
        assert path.log_loss.loc[:t].sum() == pytest.approx(-path.log_evidence[t])
    assert path.forecaster_loss.sum() == pytest.approx(-truth, abs=2)
