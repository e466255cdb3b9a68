"""The compiled losses, against SciPy, finite differences and PyMC's own log density."""

import tracemalloc

import numpy as np
import oracles
import pytensor.tensor as pt
import pytest
from hypothesis import given, strategies as st
from scipy import special, stats
from threadpoolctl import threadpool_limits

import ewa_pp as ep
from ewa_pp.core import compat
from ewa_pp.families import validate
from ewa_pp.graphs import kernel_of
from ewa_pp.graphs.log_partition import EXP, SOFTPLUS

USER_POISSON = ep.ExponentialFamily(pt.exp, lambda y: -special.gammaln(y + 1))
FAMILIES = {
    "bernoulli": (ep.Bernoulli(), "bernoulli"),
    "binomial": (ep.Binomial(), "binomial"),
    "poisson": (ep.Poisson(), "poisson"),
    "gaussian": (ep.Gaussian(sigma=1.0), "gaussian"),
    "user": (USER_POISSON, "poisson"),
}


def loss_of(family, X, y, **extra):
    return family.likelihood(validate(family, X, y, **extra))


@pytest.mark.parametrize("name", FAMILIES)
def test_loss_is_scipys_log_likelihood(name):
    family, law = FAMILIES[name]
    X, y, extra, _ = oracles.problem(law, 700, 4, seed=1)
    thetas = np.random.default_rng(0).normal(size=(300, 4))
    loss, expected = (
        loss_of(family, X, y, **extra),
        oracles.log_likelihood(law, X, y, thetas, **extra),
    )
    np.testing.assert_allclose(loss.batch(thetas), -expected, rtol=1e-12)
    assert loss.value(thetas[0]) == pytest.approx(-expected[0], rel=1e-12)


def test_negative_binomial_is_scipys():
    X, y, extra, theta = oracles.problem("poisson", 50, 3, seed=2)
    mean = np.exp(X @ theta + extra["offset"])
    expected = stats.nbinom.logpmf(y, 1.7, 1.7 / (1.7 + mean)).sum()
    assert loss_of(ep.NegativeBinomial(1.7), X, y, **extra).value(theta) == pytest.approx(-expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_derivatives_match_finite_differences(name):
    family, law = FAMILIES[name]
    X, y, extra, theta = oracles.problem(law, 60, 3, seed=3)
    loss, steps = loss_of(family, X, y, **extra), 1e-5 * np.eye(3)
    _, gradient, hessian = loss.derivatives(theta)
    slopes = [(loss.value(theta + h) - loss.value(theta - h)) / 2e-5 for h in steps]
    bends = [
        (loss.derivatives(theta + h)[1] - loss.derivatives(theta - h)[1]) / 2e-5 for h in steps
    ]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(hessian, bends, rtol=1e-6)


@pytest.mark.parametrize("name", [*FAMILIES, "negative_binomial"])
@pytest.mark.parametrize("prior", [None, ep.Normal(mean=[0.3, -1, 0], scale=[1, 2, 3])])
def test_kernels_equal_the_models_log_density(name, prior):
    family, law = FAMILIES.get(name, (ep.NegativeBinomial(2.0), "poisson"))
    X, y, extra, theta = oracles.problem(law, 40, 3, seed=4)
    cs = ep.ConfidenceSequence(family, prior, method="bridge").update(X, y, **extra)
    logp = cs.model.compile_logp(mode="FAST_COMPILE")
    thetas = np.array([theta, -theta, 3 * theta])
    expected = [logp({"theta": point}) for point in thetas]
    np.testing.assert_allclose(cs.snapshot.posterior.log_density(thetas), expected, rtol=1e-7)


def test_pymc_samples_the_model():
    X, y, _, _ = oracles.problem("gaussian", 80, 2, seed=5)
    cs = ep.ConfidenceSequence("gaussian").update(X, 40 * y)
    options = {"chains": 1, "progressbar": False, "compute_convergence_checks": False}
    trace = compat.pymc().sample(400, tune=400, model=cs.model, random_seed=0, **options)
    draws = trace.posterior["theta"].values[0]
    estimate, squares, *_ = np.linalg.lstsq(X, 40 * y)
    se = np.sqrt(squares / 78 * np.linalg.inv(X.T @ X).diagonal())
    assert (np.abs(draws.mean(axis=0) - estimate) < 0.3 * se).all()
    np.testing.assert_allclose(draws.std(axis=0), se, rtol=0.25)


@given(st.lists(st.floats(-480, 480), min_size=1, max_size=40))
def test_polynomials_match_the_c_library(values):
    eta = np.array(values)
    value, slope, curvature = kernel_of(SOFTPLUS).derivatives(eta)
    np.testing.assert_allclose(value, np.logaddexp(0, eta), rtol=1e-13, atol=1e-17)
    np.testing.assert_allclose(slope, special.expit(eta), rtol=1e-13, atol=1e-17)
    expected = special.expit(eta) * special.expit(-eta)
    np.testing.assert_allclose(curvature, expected, rtol=1e-13, atol=1e-17)
    np.testing.assert_allclose(kernel_of(EXP).values(eta), np.exp(eta), rtol=1e-12)


@given(st.integers(0, 10**6), st.sampled_from(["bernoulli", "binomial", "poisson"]))
def test_pooling_keeps_the_loss(seed, name):
    rng = np.random.default_rng(seed)
    X, offset = rng.integers(-1, 2, size=(400, 3)).astype(float), rng.choice([0, 0.5], 400)
    extra = {"offset": offset} | ({"trials": rng.integers(0, 5, 400)} if name == "binomial" else {})
    y, theta = oracles.outcomes(rng, name, offset, extra.get("trials")), rng.normal(size=3)
    loss = loss_of(FAMILIES[name][0], X, y, **extra)
    assert len(loss.X) <= 54
    assert loss.value(theta) == pytest.approx(-oracles.log_likelihood(name, X, y, theta, **extra))


def test_rows_that_only_hash_alike_are_not_pooled():
    X = np.column_stack([np.full(100, 1e20), np.arange(100) % 2])
    y, theta = X[:, 1], np.array([0.0, 2.0])
    expected = -oracles.log_likelihood("bernoulli", X, y, theta)
    assert loss_of(ep.Bernoulli(), X, y).value(theta) == pytest.approx(expected)


def test_threads_do_not_change_a_bit_and_memory_is_tiled():
    X, y, _, _ = oracles.problem("bernoulli", 9000, 3, seed=6)
    loss, thetas = loss_of(ep.Bernoulli(), X, y), np.random.default_rng(0).normal(size=(2000, 3))
    with threadpool_limits(1):
        one = loss.batch(thetas)
    tracemalloc.start()
    with threadpool_limits(2):
        two = loss.batch(thetas)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (one == two).all()
    assert peak < 9000 * 2000 * 8 / 20


def test_a_users_family_gives_the_built_in_answer():
    X, y, extra, _ = oracles.problem("poisson", 30, 2, seed=7)
    y[X[:, 1] > 0] = 0
    X[:, 1] = X[:, 1] > 0
    own, built_in = (
        ep.ConfidenceSequence(family, ep.Normal()).update(X, y, **extra)
        for family in (USER_POISSON, "poisson")
    )
    truth = oracles.log_evidence("poisson", X, y, 2.5, **extra)
    assert truth - 0.1 < own.evidence.lower <= truth
    assert own.confidence_set().interval(1)[0] == -np.inf
    np.testing.assert_allclose(
        own.confidence_set().intervals(), built_in.confidence_set().intervals(), rtol=0.02
    )


@pytest.mark.parametrize(
    ("family", "y", "cause"),
    [
        (ep.ExponentialFamily(pt.sin), 1, "convex"),
        (ep.ExponentialFamily(lambda eta: -pt.log(-eta)), 1, "finite on the whole real line"),
        (ep.ExponentialFamily(pt.exp, max_curvature=1.0), 1, "max_curvature"),
        (ep.ExponentialFamily(pt.exp), -1, "outcomes from 0"),
        (ep.ExponentialFamily(lambda eta: eta.no_such_method()), 1, "PyTensor function"),
    ],
)
def test_a_faulty_log_partition_is_refused(family, y, cause):
    with pytest.raises(ep.InputError, match=cause):
        ep.ConfidenceSequence(family).update([1.0], y)
