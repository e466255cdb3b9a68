"""A prior's mass above 1 is charged. With X = 0, any proper prior has the evidence 2^−n."""

import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, stats

import ewa_pp as ep
from ewa_pp.core import compat
from ewa_pp.pymc_models.prior_mass import Mass
from ewa_pp.pymc_models.vetting import is_normalised

pm = compat.pymc()
pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")
Y = [0, 1, 0, 1]


def heavy(extra, d, name=None):
    """A standard normal whose log density is too large by `extra`."""
    settings = {
        "logp": lambda value, mean: pm.logp(pm.Normal.dist(mean), value) + extra,
        "random": lambda mean, rng=None, size=None: rng.normal(mean, 1, size=size),
        "shape": d,
    }
    return pm.CustomDist(name, 0.0, **settings) if name else pm.CustomDist.dist(0.0, **settings)


def lkj(d):
    chol, *_ = pm.LKJCholeskyCov("L", n=d, eta=1.0, sd_dist=pm.LogNormal.dist(0, 0.5, shape=d))
    return chol @ pm.Normal("z", shape=d)


def mixture(d):
    return pm.Mixture("b", [0.5, 0.5], [heavy(0.9, d), pm.Normal.dist(shape=d)], shape=d)


def slightly_heavy(d):
    return heavy(0.02, d, "b")


def stretched(d):
    class Careless(type(pm.distributions.transforms.log)):
        def log_jac_det(self, value, *inputs):
            return value + 1.0

    return pm.Exponential("b", 1.0, shape=d, default_transform=Careless())


@pytest.mark.parametrize("build", [lkj, mixture, slightly_heavy, stretched])
def test_a_sequence_pays_for_its_priors_mass(build):
    prior = ep.PyMCPrior(build)
    for seed in range(2):
        found = ep.log_evidence(np.zeros((4, 2)), Y, "bernoulli", prior, seed=seed)
        assert -0.3 < found.lower + 4 * math.log(2) <= 0
        assert found.estimate == pytest.approx(-4 * math.log(2), abs=0.05)


@pytest.mark.parametrize("method", ["smc", "bridge"])
def test_a_model_pays_too(method):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=0 * mixture(2).sum(), observed=Y)
    found = ep.model_evidence(model, method)
    assert -0.3 < found.lower + 4 * math.log(2) <= 0
    assert found.estimate == pytest.approx(-4 * math.log(2), abs=0.05)
    mass = 2 * math.log((1 + math.exp(0.9)) / 2)
    assert found.diagnostics["excess_prior_mass"] == pytest.approx(mass, abs=0.03)


def test_a_prior_that_cannot_be_sampled_is_measured_from_given_draws():
    from xarray import Dataset

    with pm.Model() as model:
        pm.Normal("y", pm.CustomDist("b", logp=lambda value: -0.5 * value**2), 1.0, observed=3.0)
    draws = np.random.default_rng(0).normal(1.5, 0.5**0.5, (4, 500))
    idata = compat.inference_data({"posterior": Dataset({"b": (("chain", "draw"), draws)})})
    found, exact = ep.model_evidence(model, idata=idata), -0.5 * math.log(4 * math.pi) - 9 / 4
    assert exact - 0.3 < found.lower <= exact
    assert found.estimate == pytest.approx(exact, abs=0.05)


def test_mass_that_no_draw_finds_is_cut_away():
    """A far spike holds 1,000 times the mass, and the data sit on it."""

    def spiked(d):
        def logp(value):
            spike = pm.logp(pm.Normal.dist(14.0, 0.01), value) + math.log(1000)
            return pm.math.logaddexp(pm.logp(pm.Normal.dist(), value), spike)

        return pm.CustomDist(
            "b", logp=logp, random=lambda rng, size: rng.normal(size=size), shape=d
        )

    family, y = ep.Gaussian(sigma=0.01), [14.0]
    best_possible = -math.log(0.01 * math.sqrt(2 * math.pi))  # the likelihood at its peak
    assert ep.log_evidence([[1.0]], y, family, ep.PyMCPrior(spiked)).lower < best_possible


def test_the_bound_on_the_mass_fails_no_more_often_than_it_says():
    rng, risk = np.random.default_rng(0), -math.log(0.2)
    for chance in 0.002, 0.3:
        bounds = [
            Mass(5.0, shares=1.0 * (rng.random(400) < chance)).charge(risk) for _ in range(500)
        ]
        assert np.mean(np.array(bounds) < 5 + math.log(30 * chance)) <= 0.2


STOCK = {
    "AsymmetricLaplace": {"b": 1.3, "kappa": 0.6, "mu": 0.2},
    "Beta": {"alpha": 2, "beta": 3},
    "Cauchy": {"alpha": 0.1, "beta": 2},
    "ExGaussian": {"mu": 0.2, "sigma": 0.7, "nu": 1.4},
    "Exponential": {"lam": 1.7},
    "Gamma": {"alpha": 2.5, "beta": 1.5},
    "Gumbel": {"mu": 0.3, "beta": 1.2},
    "HalfCauchy": {"beta": 1.5},
    "HalfNormal": {"sigma": 1.5},
    "HalfStudentT": {"nu": 4, "sigma": 1.5},
    "InverseGamma": {"alpha": 3, "beta": 2},
    "Kumaraswamy": {"a": 2, "b": 3},
    "Laplace": {"mu": 0, "b": 1.5},
    "LogNormal": {"mu": 0.2, "sigma": 0.6},
    "Logistic": {"mu": 0.2, "s": 0.6},
    "Moyal": {"mu": 0.2, "sigma": 0.6},
    "Pareto": {"alpha": 3, "m": 1},
    "Rice": {"nu": 1.2, "sigma": 0.7},
    "SkewNormal": {"mu": 0.2, "sigma": 0.7, "alpha": 3},
    "SkewStudentT": {"a": 2, "b": 3, "mu": 0.2, "sigma": 0.7},
    "StudentT": {"nu": 4, "sigma": 0.7},
    "Triangular": {"lower": 0, "c": 0.3, "upper": 1},
    "TruncatedNormal": {"mu": 0.2, "sigma": 0.7, "lower": 0, "upper": 1},
    "Wald": {"mu": 1.2, "lam": 2},
    "Weibull": {"alpha": 2, "beta": 1.3},
}


@pytest.mark.parametrize("name", STOCK)
def test_what_is_taken_on_trust_integrates_to_one(name):
    with pm.Model() as model:
        variable = getattr(pm, name)("b", **STOCK[name], shape=())
    u = np.linspace(-9.0, 9.0, 20_001)
    graph = model.logp(sum=False)[0]
    from pytensor.graph import vectorize_graph

    values = vectorize_graph(graph, {model.value_vars[0]: compat.tensor().as_tensor(np.sinh(u))})
    with np.errstate(all="ignore"):
        density = np.nan_to_num(np.exp(values.eval(mode="FAST_COMPILE")), posinf=0)
    assert is_normalised(model, variable)
    assert integrate.trapezoid(density * np.cosh(u), u) == pytest.approx(1, abs=1e-3)


def test_trust_follows_the_parts_and_the_transform():
    transforms = pm.distributions.transforms
    with pm.Model() as model:
        suspect = heavy(1.0, (), "suspect")
        trusted = [
            pm.Normal("child", suspect),
            pm.MvNormal("pair", np.zeros(2), np.eye(2)),
            pm.Dirichlet("shares", np.ones(3)),
            pm.ZeroSumNormal("effects", shape=3),
            pm.NormalMixture("peaks", [0.5, 0.5], [0, 3]),
        ]
        doubted = [
            suspect,
            pm.Truncated("cut", pm.Wald.dist(1, 2), 0.5, 2),
            pm.CustomDist("made", dist=lambda size: pm.Normal.dist(size=size).arctan()),
            pm.NormalMixture("broadcast", np.ones(1), [0, 1.0], 1),
            pm.NormalMixture("late", pm.Data("w", np.ones(1)), [0, 1.0], 1),
            pm.MvNormal("stretched", np.zeros(2), [[100.0]]),
            pm.Normal("squeezed", shape=3, transform=transforms.simplex),
            pm.Dirichlet("loose", np.ones(3), default_transform=None),
            pm.GaussianRandomWalk("walk", init_dist=heavy(1.0, ()), steps=3),
            pm.CustomDist("wrapped", dist=lambda size: heavy(1.0, ()) + 1),
        ]
    assert [v.name for v in trusted + doubted if is_normalised(model, v)] == [
        v.name for v in trusted
    ]


FLOAT32 = """
import numpy as np, pytensor, ewa_pp as ep
from scipy import stats
pytensor.config.floatX = "float32"
import pymc as pm
y = np.random.default_rng(0).poisson(20_000, 500)
with pm.Model() as model:
    pm.Poisson("y", pm.Gamma("rate", 2, 2**-13), observed=y)
exact = stats.poisson.logpmf(y, 2e4).sum() + stats.gamma.logpdf(2e4, 2, scale=2**13)
exact -= stats.gamma.logpdf(2e4, 2 + y.sum(), scale=1 / (500 + 2**-13))
prior = ep.PyMCPrior(lambda d: pm.math.log(pm.Gamma("rate", 2, 2**-13, shape=d)))
with pm.Model() as mixed:
    shares = pm.Dirichlet("shares", np.ones(2))
    pm.NormalMixture("y", shares, [0, 0], 1, observed=[0.0])
    pm.Categorical("k", logit_p=0 * pm.ZeroSumNormal("z", shape=3), observed=[1])
assert abs(ep.model_evidence(mixed).estimate - np.log(stats.norm.pdf(0) / 3)) < 0.03
found = ep.model_evidence(model), ep.log_evidence(np.ones((500, 1)), y, "poisson", prior)
print(*[value - exact for each in found for value in (each.estimate, each.lower)])
"""


def test_float32_settings_do_not_reach_the_evidence():
    shown = subprocess.run([sys.executable, "-c", FLOAT32], capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    estimate, lower, own_estimate, own_lower = map(float, shown.stdout.split())
    assert max(abs(estimate), abs(own_estimate)) < 0.03
    assert -0.2 < min(lower, own_lower) <= max(lower, own_lower) <= 0


def test_a_literal_that_pymc_stores_in_float32_does_not_reach_the_evidence():
    y = np.random.default_rng(0).gamma(1000, 1e-3, 5000)
    with pm.Model() as model:
        pm.Gamma("y", alpha=1000.0, beta=pm.Exponential("rate", 2**-10), observed=y)
    exact = stats.gamma.logpdf(y, 1000, scale=1e-3).sum() + stats.expon.logpdf(1e3, scale=2**10)
    exact -= stats.gamma.logpdf(1e3, 1 + 1000 * len(y), scale=1 / (y.sum() + 2**-10))
    assert exact - 0.2 < ep.model_evidence(model, ep.SMC(256)).lower <= exact
