"""The multinomial logit, against statsmodels, quadrature and the Bernoulli."""

import math

import numpy as np
import oracles
import pytest
import statsmodels.api as sm
from hypothesis import given, settings, strategies as st
from scipy import optimize, special, stats

import ewa_pp as ep
from ewa_pp.families import validate
from ewa_pp.likelihood import Softmax

THREE, PRIOR = ep.Multinomial(3), ep.Normal(scale=2.0)


def log_likelihood(X, y, thetas):
    blocks = np.reshape(thetas, (*np.shape(thetas)[:-1], -1, X.shape[1]))
    eta = np.insert(blocks @ X.T, 0, 0.0, axis=-2)
    return special.log_softmax(eta, axis=-2)[..., y.astype(int), np.arange(len(y))].sum(axis=-1)


def problem(n, d, classes, seed):
    rng = np.random.default_rng(seed)
    X, theta = oracles.design(rng, n, d), rng.normal(scale=0.5, size=(classes - 1, d))
    theta[:, 0] = -0.5 * np.arange(1, classes)
    chances = special.softmax(np.insert(X @ theta.T, 0, 0.0, axis=1), axis=1)
    return X, (rng.random((n, 1)) > chances.cumsum(axis=1)).sum(axis=1), theta.ravel()


@pytest.mark.parametrize("counts", [(30, 9, 2), (5, 0, 1), (400, 300, 7)])
def test_every_method_agrees_with_quadrature(counts):
    y = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], counts))
    X = np.ones((len(y), 1))

    def joint(thetas):
        logs = special.log_softmax(np.insert(thetas, 0, 0.0, axis=-1), axis=-1)
        return stats.norm.logpdf(thetas, scale=2).sum(axis=-1) + logs @ counts

    exact = oracles.log_integral(joint, 2, 201)
    for seed in range(2):
        for method, tolerance in ("bridge", 0.02), ("smc", 0.12):
            found = ep.log_evidence(X, y, THREE, PRIOR, method, seed=seed)
            assert found.estimate == pytest.approx(exact, abs=tolerance)
            assert exact - 0.06 < found.lower < exact and found.reliable
    assert exact - 0.3 < ep.log_evidence(X, y, THREE, PRIOR, "variational").lower < exact


@pytest.mark.parametrize("origin", [0.0, 1.7e9])
def test_the_fit_and_the_intervals_agree_with_statsmodels(origin):
    X, y, _ = problem(400, 3, 4, 0)
    raw = X * [1, 1, 1000] + [0, 0, origin]
    cs = ep.ConfidenceSequence(ep.Multinomial(4), names=["one", "dose", "time"]).update(raw, y)
    found, fit = cs.confidence_set(), sm.MNLogit(y, X).fit(disp=0, tol=1e-12)
    assert cs.names[3:6] == ("2:one", "2:dose", "2:time")
    np.testing.assert_allclose(found.center[1::3], fit.params[1], atol=1e-6)
    assert found.radius == pytest.approx(found.threshold + fit.llf, abs=1e-5)
    for end in found.interval("2:dose"):
        least = optimize.minimize(
            lambda rest, v=end: -log_likelihood(X, y, np.insert(rest, 4, v)), np.zeros(8)
        )
        assert least.fun == pytest.approx(found.threshold, abs=2e-3)
    radii = cs.radii()
    assert cs.regret().holds and radii["exact"] < radii["logdet"] < radii["worst_case"]


@pytest.mark.parametrize("method", ["bridge", "smc", "variational"])
def test_two_classes_are_the_bernoulli(method):
    X, y, extra, _ = oracles.problem("bernoulli", 300, 3, 0)
    two, coin = (
        ep.ConfidenceSequence(family, method=method, focus=[1], bound="adaptive").update(
            X, y, **extra
        )
        for family in (ep.Multinomial(2), "bernoulli")
    )
    assert two.radii() == coin.radii() and two.evidence.lower == coin.evidence.lower
    assert two.focused_interval(1) == coin.focused_interval(1)
    rows, thetas = two.rows, np.random.default_rng(0).normal(size=(5, 3))
    general, plain = (
        Softmax.of(rows.X, rows.offset, np.array([1 - rows.y, rows.y])),
        coin.family.loss(rows),
    )
    np.testing.assert_allclose(general.batch(thetas), plain.batch(thetas))
    for own, other in zip(
        general.derivatives(thetas[0]), plain.derivatives(thetas[0]), strict=True
    ):
        np.testing.assert_allclose(own, other)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.floats(0.02, 4.0))
def test_the_expected_loss_is_bounded_from_above_and_the_curvature_as_stated(seed, width):
    X, y, theta = problem(8, 2, 3, seed)
    loss, rng = THREE.loss(validate(THREE, X, y)), np.random.default_rng(seed)
    factor = width * rng.normal(size=(4, 4)) / 2
    steps = rng.normal(size=(4000, 4)) @ factor.T
    losses = -(log_likelihood(X, y, theta + steps) + log_likelihood(X, y, theta - steps)) / 2
    assert loss.expectation(theta, factor, 8)[0] > losses.mean() - 4 * stats.sem(losses)
    near = loss.derivatives(theta)[2]
    ceiling = THREE.smoothness * np.kron(THREE.coupling.T @ THREE.coupling, X.T @ X)
    assert np.linalg.eigvalsh(ceiling - near).min() > -1e-9
    floor = loss.rebased(np.eye(4), theta).curvature()(np.exp(-loss.moves(steps[:1].T)))
    assert np.linalg.eigvalsh(loss.derivatives(theta + steps[0])[2] - floor).min() > -1e-9


def test_a_step_changes_a_log_odds_between_any_two_classes():
    loss = THREE.loss(validate(THREE, [[2.0]], [0]))
    assert loss.moves(np.array([[1.0], [-1.0]])) == pytest.approx([4.0])


def test_a_class_that_a_group_lacks_is_open_on_one_side_only():
    X = np.repeat([[1.0, 0.0], [1.0, 1.0]], 60, axis=0)
    y = np.concatenate([np.tile([0, 1, 2], 20), np.tile([0, 1], 30)])
    found = ep.ConfidenceSequence(THREE).update(X, y).confidence_set()
    ends = found.intervals()
    assert ends[3, 0] == -math.inf and np.isfinite(ends).sum() == 7
    assert "2:x1: the outcomes are separated" in found.warnings[0]
    least = optimize.minimize(
        lambda v: -log_likelihood(X, y, np.append(v, ends[3, 1])), np.zeros(3)
    )
    assert least.fun == pytest.approx(found.threshold, abs=1e-3)


def test_collinear_columns_and_single_rows():
    X, y, _ = problem(200, 3, 3, 1)
    cs = ep.ConfidenceSequence(THREE).update(np.column_stack([X, X[:, 0] + X[:, 1]]), y)
    assert np.isfinite(cs.confidence_set().intervals()).all(axis=1).tolist() == [0, 0, 1, 0] * 2
    assert np.isinf(next(cs.replay([1])).confidence_set().intervals()).all()


@pytest.mark.parametrize("prior", [ep.SpikeSlab(2.0), None])
def test_other_priors(prior):
    X, y, _ = problem(30, 1, 3, 0)
    if prior is None:
        prior = ep.PyMCPrior(lambda p: ep.core.compat.pymc().Normal("b", 0, 2, shape=p))
        exact = ep.log_evidence(X, y, THREE, PRIOR).estimate
    else:
        parts = [log_likelihood(X, y, np.zeros(2))] + [
            oracles.log_integral(
                lambda t, a=axes: (
                    stats.norm.logpdf(t, scale=2).sum(-1) + log_likelihood(X, y, t @ a)
                ),
                len(axes),
                101,
            )
            for axes in (np.eye(2)[:1], np.eye(2)[1:], np.eye(2))
        ]
        exact = special.logsumexp(parts, b=np.array([4, 1, 1, 1]) / 7)
    found = ep.log_evidence(X, y, THREE, prior)
    assert found.estimate == pytest.approx(exact, abs=0.03) and found.lower < exact + 0.01


def test_the_adaptive_radius_stops_growing_and_covers():
    X, y, theta = problem(20_000, 4, 3, 2)
    cs = ep.ConfidenceSequence(THREE, bound="adaptive", method="variational").update(X, y)
    found = cs.confidence_set()
    assert "centred on the truth" in found.forecaster and theta in found
    assert found.radius < 0.6 * cs.radii()["exact"]
    options = {"theta": [-0.3, 0.5, 0.2, -0.5], "n": 400, "looks": 3, "replications": 16}
    names = ["exact", "adaptive", "logdet", "plug_in"]
    table = ep.simulate.study("stopping", THREE, names, delta=0.4, method="variational", **options)
    assert (table["coverage"][:3] >= 0.6).all() and "does not support forecasters" in table[
        "refusal"
    ][3]


def test_bad_input_is_named():
    for call, cause in [
        (lambda: ep.ConfidenceSequence(THREE).update([1.0], 3), "from 0 to 2"),
        (lambda: ep.Multinomial(["a", "a"]), "different labels"),
        (lambda: ep.Multinomial(1), "at least 2"),
        (lambda: ep.ConfidenceSequence(THREE, ep.Normal([0, 0, 0])), "needs 2 for each column"),
        (lambda: ep.OptimisticPolicy(THREE), "does not support bandits"),
    ]:
        with pytest.raises(ep.InputError, match=cause):
            call()
