"""Priors and models written in PyMC."""

import math

import numpy as np
import oracles
import pytest
from scipy import integrate, special, stats

import ewa_pp as ep
from ewa_pp.core import compat

pm = compat.pymc()

GRID = np.linspace(-9, 9, 721)
SCALES = np.geomspace(1e-3, 8, 400)


def on_grid(family, X, y, log_prior, grid=GRID):
    """The log evidence in two dimensions, by the trapezoid rule."""
    thetas = np.stack(np.meshgrid(grid, grid), axis=-1)
    logs = log_prior(thetas) + np.array([oracles.log_likelihood(family, X, y, t) for t in thetas])
    return logs.max() + math.log(np.trapezoid(np.trapezoid(np.exp(logs - logs.max()), grid), grid))


def hierarchical_density(thetas):
    radius = np.linalg.norm(thetas, axis=-1)
    knots = np.linspace(0, 13, 2000)[:, None]
    mixed = stats.lognorm.pdf(SCALES, 0.5) * np.exp(-0.5 * (knots / SCALES) ** 2) / SCALES**2
    return np.interp(radius, knots[:, 0], np.log(np.trapezoid(mixed, SCALES) / (2 * np.pi)))


PRIORS = {
    "laplace": (
        ep.PyMCPrior(lambda d: pm.Laplace("theta", 0, 0.7, shape=d)),
        lambda t: stats.laplace.logpdf(t, scale=0.7).sum(axis=-1),
    ),
    "student": (
        ep.PyMCPrior(lambda d: pm.StudentT("b", nu=2, sigma=1.5, shape=d, initval=np.full(d, 9.0))),
        lambda t: stats.t.logpdf(t, 2, scale=1.5).sum(axis=-1),
    ),
    "half_normal": (
        ep.PyMCPrior(lambda d: pm.HalfNormal("y", 2.0, shape=d)),
        lambda t: stats.halfnorm.logpdf(t, scale=2).sum(axis=-1),
    ),
    "hierarchical": (
        ep.PyMCPrior(lambda d: pm.LogNormal("scale", 0, 0.5) * pm.Normal("z", shape=d)),
        hierarchical_density,
    ),
}


@pytest.mark.parametrize("name", PRIORS)
def test_priors_agree_with_quadrature(name):
    (prior, density), family = PRIORS[name], "poisson" if name == "student" else "bernoulli"
    X, y, _, _ = oracles.problem(family, 40, 2, 1)
    exact = on_grid(
        family, X, y, density, np.linspace(0, 4, 601) if name == "half_normal" else GRID
    )
    for seed in range(3):
        for method, tolerance in (("bridge", 0.02), ("smc", 0.1)):
            found = ep.log_evidence(X, y, family, prior, method, seed=seed)
            assert found.estimate == pytest.approx(exact, abs=tolerance)
            assert exact - 0.1 < found.lower < exact and found.reliable


def horseshoe(d):
    return (
        pm.HalfCauchy("tau", 0.5) * pm.HalfCauchy("local", 1.0, shape=d) * pm.Normal("z", shape=d)
    )


def test_a_horseshoe_agrees_with_a_long_independent_run():
    """Given the scales the evidence is Gaussian, so plain Monte Carlo over them is accurate."""
    rng = np.random.default_rng(0)
    X = oracles.design(rng, 30, 5)
    y = X @ [0, 1.5, 0, 0, -0.5] + rng.normal(size=30)
    scales = np.abs(0.5 * rng.standard_cauchy((400_000, 1)) * rng.standard_cauchy((400_000, 5)))
    precision, score = X.T @ X + scales[:, :, None] ** -2 * np.eye(5), np.tile(y @ X, (400_000, 1))
    logs = 0.5 * (np.linalg.solve(precision, score[:, :, None])[:, :, 0] * score).sum(axis=1)
    logs -= 0.5 * np.linalg.slogdet(precision)[1] + np.log(scales).sum(axis=1)
    exact = special.logsumexp(logs) - math.log(400_000) + stats.norm.logpdf(y).sum()
    prior = ep.PyMCPrior(horseshoe)
    for method, tolerance in (("bridge", 0.05), ("smc", 0.2)):
        found = ep.ConfidenceSequence(ep.Gaussian(1.0), prior, method=method).update(X, y)
        assert found.snapshot.evidence.estimate == pytest.approx(exact, abs=tolerance)
        assert exact - 0.3 < found.snapshot.evidence.lower < exact + 0.01


def test_particles_score_a_row_before_they_see_it():
    X, y, _, _ = oracles.problem("bernoulli", 12, 2, 0)
    chances = [
        math.exp(-cs.update(X, np.append(y[:-1], last)).path().forecaster_loss.iloc[-1])
        for last in (0, 1)
        for cs in [ep.ConfidenceSequence("bernoulli", PRIORS["laplace"][0], method=ep.SMC(512))]
    ]
    assert sum(chances) == pytest.approx(1.0, abs=1e-9)


@pytest.mark.parametrize("name", ["laplace", "half_normal", "hierarchical"])
def test_the_sequences_model_holds_the_prior(name):
    X, y, _, _ = oracles.problem("bernoulli", 20, 2, 0)
    cs = ep.ConfidenceSequence("bernoulli", PRIORS[name][0]).update(X, y)
    assert cs.model.named_vars_to_dims["theta"] == ("coefficient",)
    if name == "hierarchical":
        assert ep.model_evidence(cs.model).estimate == pytest.approx(cs.evidence.estimate, abs=0.04)
        assert set(cs.to_arviz().posterior.data_vars) == {"theta", "scale", "z"}
    assert cs.regret().holds and cs.regret().gain == math.inf
    with pytest.raises(ep.AssumptionError, match="without a Gaussian prior"):
        cs.confidence_set("logdet")


def tilted(d):
    theta = pm.Normal("b", shape=d)
    pm.Potential("tilt", theta.sum())
    return theta


def doubled(d):
    def random(rng, size):
        return rng.normal(size=size)

    return pm.CustomDist("b", logp=lambda value: -0.5 * value**2, random=random, shape=d)


def funnel(d):
    def logp(value, scale):
        return pm.logp(pm.Normal.dist(0, scale), value) + 0.23

    def random(scale, rng, size):
        return rng.normal(0, scale, size)

    return pm.CustomDist("b", pm.HalfCauchy("s", 1, shape=d), logp=logp, random=random, shape=d)


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (tilted, "'tilt' is a Potential"),
        (lambda d: pm.Flat("b", shape=d), "'b' has a flat prior"),
        (lambda d: pm.Poisson("k", 1.0, shape=d) * 0.5, "'k' is discrete"),
        (lambda d: pm.Normal("b", shape=d + 1), "must return 2 coefficients"),
        (doubled, "'b' is not normalised"),
        (funnel, "'b' is not normalised"),
    ],
)
def test_a_prior_that_could_void_the_guarantee_is_refused(build, message):
    cs = ep.ConfidenceSequence("bernoulli", ep.PyMCPrior(build))
    with pytest.raises(ep.InputError, match=message):
        cs.update([[1.0, 0.0]], [1])
    assert cs.n == 0


def check(model, exact, tolerance=0.05):
    for seed in range(2):
        for method in ("smc", "bridge"):
            found = ep.model_evidence(model, method, seed=seed)
            assert abs(found.estimate - exact) < min(tolerance, 4 * found.se)
            assert exact - 0.1 < found.lower < exact and found.reliable


@pytest.fixture(scope="module")
def regression():
    """A conjugate regression in raw units, and its evidence from SciPy's multivariate t."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(42), rng.gamma(3, 2, 42) - 6])
    y, mean, cov = (
        X @ [3000, 185] + rng.normal(0, 300, 42),
        [3000, 185],
        np.array([1 / 0.06, 1 / 6]),
    )
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 3, 180000, initval=1.0)
        beta = pm.Normal("beta", mean, pm.math.sqrt(variance * cov))
        pm.Normal("y", pm.Data("X", X) @ beta, pm.math.sqrt(variance), observed=y)
    return model, stats.multivariate_t(X @ mean, 60000 * (np.eye(42) + X * cov @ X.T), 6).logpdf(y)


def test_a_conjugate_regression_and_the_model_is_left_alone(regression):
    model, exact = regression

    def state():
        generators = [rv.owner.inputs[0].get_value().bit_generator.state for rv in model.basic_RVs]
        return generators, list(model.named_vars), dict(model.rvs_to_initial_values)

    before = state()
    check(model, exact)
    assert state() == before
    assert ep.model_evidence(model, seed=3) == ep.model_evidence(model, seed=3)


def test_the_bridge_from_pm_sample(regression):
    model, exact = regression
    idata = pm.sample(1000, chains=2, cores=1, model=model, random_seed=0, progressbar=False)
    found = ep.model_evidence(model, "bridge", idata)
    assert found.estimate == pytest.approx(exact, abs=0.05) and found.reliable


def test_eight_schools():
    y, sd = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    with pm.Model() as model:
        effect = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
        pm.Normal("y", effect, sd, observed=y)

    def given(tau):
        likelihood = stats.multivariate_normal.pdf(y, cov=np.diag(sd**2 + tau**2) + 25)
        return stats.halfcauchy.pdf(tau, scale=5) * likelihood

    check(model, math.log(integrate.quad(given, 0, 1000, epsabs=0)[0]))


def test_two_modes_are_both_counted_and_chains_that_miss_one_are_flagged():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 1, 3) ** 2, 0.2, observed=pm.Data("square", 9.0))
    grid = np.linspace(-5, 5, 40001)

    def joint(square):
        return stats.norm.pdf(grid, 1, 3) * stats.norm.pdf(square, grid**2, 0.2)

    check(model, math.log(np.trapezoid(joint(9), grid)))
    from xarray import Dataset

    one = joint(9) * (grid > 0)
    draws = np.random.default_rng(0).choice(grid, (4, 500), p=one / one.sum())
    stuck = compat.inference_data({"posterior": Dataset({"root": (("chain", "draw"), draws)})})
    with pytest.warns(ep.ReliabilityWarning) as caught:
        assert not ep.model_evidence(model, idata=stuck).reliable
    assert any("miss a mode" in str(warning.message) for warning in caught)

    pm.set_data({"square": 1.0}, model=model)
    exact = math.log(np.trapezoid(joint(1), grid))
    assert ep.model_evidence(model).estimate == pytest.approx(exact, abs=0.05)


def test_invalid_parameters_and_rounding_add_nothing_to_the_evidence():
    y = np.random.default_rng(0).binomial(45, 0.27, 18)
    with pm.Model() as model:
        pm.Normal("a", 0, pm.Normal("may_be_negative", 1, 1), observed=1.0)
        k = pm.LogNormal("huge", 0, 10)
        pm.BetaBinomial("y", n=45, alpha=0.27 * k, beta=0.73 * k, observed=y)
    exact = integrate.quad(lambda s: stats.norm.pdf(s, 1) * stats.norm.pdf(1, 0, s), 0, 10)[0]
    u = np.linspace(-10, 60, 7001)
    k = np.exp(np.minimum(u, 16))  # the binomial limit has been reached by then
    likelihood = stats.betabinom.pmf(y[:, None], 45, 0.27 * k, 0.73 * k).prod(axis=0)
    exact = math.log(exact * np.trapezoid(stats.norm.pdf(u, 0, 10) * likelihood, u))
    for seed in range(3):
        found = ep.model_evidence(model, seed=seed)
        assert exact - 0.08 < found.estimate < exact + 0.02 and found.lower < exact


def test_an_ordered_prior_is_integrated_as_written_and_its_mass_is_told():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        means = pm.Normal("means", shape=2, transform=ordered, initval=[-1, 1])
        pm.Normal("y", means, 1, observed=[0.0, 1.0])
        pm.Potential("extra", -0.5 * means[0] ** 2)
    exact = integrate.dblquad(
        lambda a, b: stats.norm.pdf([a, b, a, b - 1]).prod() * math.exp(-a * a / 2),
        -6,
        6,
        -6,
        lambda b: b,
    )[0]
    with pytest.warns(UserWarning, match="ordered prior of means"):
        found = ep.model_evidence(model)
    assert found.estimate == pytest.approx(math.log(exact), abs=0.03)
    assert found.diagnostics["log_prior_mass"] == pytest.approx(-math.log(2), abs=0.03)


@pytest.mark.parametrize(
    ("latent", "message"), [(pm.HalfFlat, "'m' has a flat prior"), (pm.Poisson, "'m' is discrete")]
)
def test_a_model_with_no_evidence_to_compute_is_refused(latent, message):
    with pm.Model() as model:
        pm.Normal("y", latent("m", *[1.0] * (latent is pm.Poisson)), observed=1.0)
    with pytest.raises(ep.AssumptionError, match=message):
        ep.model_evidence(model)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (ep.Bridge(max_draws=32), "max_draws"),
        (ep.Bridge(max_iterations=1), "max_iterations"),
        (ep.SMC(4), "particles"),
    ],
)
def test_a_starved_sampler_says_what_to_change_and_its_bound_holds(regression, method, message):
    model, exact = regression
    with pytest.warns(ep.ReliabilityWarning, match=message):
        found = ep.model_evidence(model, method)
    assert not found.reliable and found.lower < exact


def test_a_descending_prior_has_the_evidence_of_its_mirror_image():
    found = []
    for sign in 1, -1:
        with pm.Model() as model:
            ordered = pm.distributions.transforms.Ordered(ascending=sign > 0)
            means = pm.Normal("means", shape=2, transform=ordered, initval=[-sign, sign])
            pm.Normal("y", means, 1, observed=[0.0, 2.0 * sign])
        with pytest.warns(UserWarning, match="ordered prior of means"):
            found.append(ep.model_evidence(model).estimate)
    exact = stats.norm.logpdf([0, 2], scale=2**0.5).sum() + stats.norm.logcdf(1)
    assert found == pytest.approx([exact] * 2, abs=0.03)
