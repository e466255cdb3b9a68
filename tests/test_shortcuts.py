"""Each shortcut for long or wide data, against the long way round."""

import numpy as np
import oracles
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from scipy.signal import lfilter

import ewa_pp as ep
from ewa_pp.core import compat
from ewa_pp.likelihood import expansion
from ewa_pp.optimize import together
from ewa_pp.sampling import convergence

FAMILIES = {"bernoulli": "bernoulli", "poisson": "poisson", "gamma": ep.Gamma(2.0)}


def skewed(name, n, d, seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.exponential(size=(n, d - 1))])
    eta = X @ rng.normal(size=d) * 0.3 - 1
    y = {
        "bernoulli": lambda: rng.logistic(size=n) < eta,
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "gamma": lambda: rng.gamma(2.0, np.exp(eta) / 2),
        "gaussian": lambda: eta + rng.normal(size=n),
    }[name]()
    return X * 10.0 ** (np.arange(d) % 3), 1.0 * y


@pytest.mark.parametrize("name", [*FAMILIES, "gaussian"])
@pytest.mark.parametrize(("n", "bound"), [(60, "exact"), (600, "exact"), (3000, "adaptive")])
def test_all_directions_together_equal_each_alone(name, n, bound):
    cs = oracles.exact(FAMILIES.get(name, name), bound=bound)
    found = cs.update(*skewed(name, n, 9, n)).confidence_set()
    alone = np.array([found.interval(j) for j in range(9)])
    assert (np.abs(found.intervals() - alone) < 1e-6 * np.diff(alone)).all()
    np.testing.assert_allclose(found.excesses(), [*map(found.excess, range(9))], 1e-7, 1e-7)


@pytest.mark.parametrize("seed", range(2))
def test_ends_that_are_solved_together_meet_the_statsmodels_profile(seed, monkeypatch):
    monkeypatch.setattr(expansion, "LEAST_TERMS", 0)
    monkeypatch.setattr("ewa_pp.likelihood.base.CHUNK_BLOCKS", 1)
    monkeypatch.delattr("ewa_pp.optimize.region.Region.support")
    monkeypatch.delattr("ewa_pp.optimize.region.Region.profile")
    X, y = skewed("bernoulli", 2500, 8, seed)
    found = oracles.exact("bernoulli").update(X, y).confidence_set()
    for j, (ends, excess) in enumerate(zip(found.intervals(), found.excesses(), strict=True)):
        rest, kind = np.delete(X, j, axis=1), sm.families.Binomial()
        *above, at_zero = (
            -sm.GLM(y, rest, kind, offset=end * X[:, j]).fit(tol=1e-12).llf - found.threshold
            for end in (*ends, 0.0)
        )
        assert 0 < min(above) <= max(above) < 1e-6 and -1e-10 < at_zero - excess < 1e-5


@pytest.mark.parametrize("name", FAMILIES)
def test_a_probe_never_overstates_the_curvature(name, monkeypatch):
    monkeypatch.setattr(expansion, "LEAST_TERMS", 0)
    monkeypatch.setattr("ewa_pp.likelihood.base.CHUNK_BLOCKS", 1)
    X, y = skewed(name, 2100, 3, 0)
    X[1024:, 1] *= 0.01
    loss = oracles.exact(FAMILIES[name]).update(X, y).snapshot.problem.loss
    anchor, *thetas = np.random.default_rng(0).normal(size=(20, 3)) * [0.1, 0.1, 0.001]
    for theta, *probed, share in zip(thetas, *loss.probe(np.array(thetas), anchor), strict=True):
        value, gradient, hessian = loss.derivatives(theta)
        np.testing.assert_allclose(np.hstack(probed), [value, *gradient], rtol=1e-9)
        ratios = np.linalg.eigvals(np.linalg.solve(loss.derivatives(anchor)[2], hessian))
        assert 0 < share <= ratios.real.min()


def test_a_direction_that_does_not_settle_is_solved_alone(monkeypatch):
    found = oracles.exact("poisson").update(*skewed("poisson", 200, 8, 0)).confidence_set()
    monkeypatch.setattr(together, "_ROUNDS", 2)
    assert found.intervals().tolist() == [[*found.interval(j)] for j in range(8)]
    assert found.excesses().tolist() == [*map(found.excess, range(8))]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("n", "d"), [(150, 1), (3000, 3)])
def test_the_expansion_keeps_within_its_remainder(name, n, d, monkeypatch):
    monkeypatch.setattr(expansion, "LEAST_TERMS", 0)
    monkeypatch.setattr("ewa_pp.likelihood.base.CHUNK_BLOCKS", 1)
    cs = oracles.exact(FAMILIES[name]).update(*skewed(name, n, d, 1))
    loss, law = cs.snapshot.problem.loss, cs.snapshot.posterior.fit.law
    v = np.random.default_rng(0).normal(size=(200, d)) * np.geomspace([0.1], 20, 200)
    found, exact = expansion.Expansion.of(loss, law), loss.batch(thetas := law.locate(v))
    gaps, bounds = np.abs(found.taylor.values(v) - exact), found.taylor.remainders(v)
    assert (gaps <= bounds + 1e-9).all() and bounds.min() < expansion.TOLERANCE < gaps.max()
    assert np.abs(found.batch(thetas) - exact).max() <= expansion.TOLERANCE
    assert (found.batch(thetas, True) > exact - 1e-9).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_the_expansion_gives_the_same_evidence_and_its_bound_pays_for_it(name, monkeypatch):
    X, y = skewed(name, 250, 2, 0)
    quick, slow = (oracles.exact(FAMILIES[name]).update(X, y).snapshot.posterior for _ in range(2))
    seen = []
    monkeypatch.setattr(quick, "sampled_bound", lambda sampler, _: seen.append(sampler) or np.inf)
    monkeypatch.setattr("ewa_pp.sampling.certify.Plan.gap", -np.inf)
    first, thetas = quick.evidence, quick.sampler.pilot.points
    assert quick._expansion and (seen[0].target(thetas) < quick.log_density(thetas) + 1e-9).all()
    monkeypatch.setattr(expansion, "LEAST_TERMS", np.inf)
    assert first.estimate == pytest.approx(slow.evidence.estimate, abs=first.se / 3)


def test_an_unknown_shape_is_not_expanded(monkeypatch):
    X, y = skewed("gamma", 300, 2, 0)
    wanted = ep.log_evidence(X, y, "gamma")
    monkeypatch.setattr(expansion, "LEAST_TERMS", 0)
    assert ep.log_evidence(X, y, "gamma").lower == wanted.lower


@given(st.integers(2, 4), st.integers(4, 300), st.floats(-0.95, 0.999), st.integers(0, 3))
def test_convergence_diagnostics_are_those_of_arviz(chains, draws, memory, digits):
    noise = np.random.default_rng(draws).standard_t(3, size=(chains, draws))
    series = lfilter([1], [1, -memory], noise).round(digits)
    arviz = compat._statistics()
    with np.errstate(all="ignore"):
        wanted = [arviz.rhat(series), *(arviz.ess(series, method=m) for m in ("bulk", "mean"))]
    found = convergence.rhat(series), convergence.ess(series), convergence.ess(series, bulk=False)
    np.testing.assert_allclose(found, wanted, rtol=1e-9)
