"""The published sets, and the parts from which a comparison is made."""

import itertools

import numpy as np
import oracles
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

import ewa_pp as ep

S = 1.5


def bounded(law, n, seed, **options):
    X, y, _, _ = oracles.problem(law, n, 2, seed)
    family = ep.Gaussian(2.0) if law == "gaussian" else law
    return ep.ConfidenceSequence(family, norm_bound=S, **options).update(X, y), X, y


def least_in_ball(function):
    inside = {"type": "ineq", "fun": lambda theta: S**2 - theta @ theta}
    return optimize.minimize(function, np.zeros(2), constraints=inside, tol=1e-12)


@pytest.mark.parametrize("law", ["bernoulli", "poisson", "gaussian"])
def test_set_at_gives_the_profile_likelihood_interval(law):
    X, y, _, _ = oracles.problem(law, 120, 2, seed=0)
    family = {"bernoulli": sm.families.Binomial, "poisson": sm.families.Poisson}.get(law)

    def fit(columns, offset):
        model = sm.GLM(y, columns, family(), offset) if family else sm.OLS(y - offset, columns)
        return model.fit().llf

    found = ep.ConfidenceSequence(law).update(X, y).set_at(1.92)
    assert found.radius == pytest.approx(1.92) and found.guarantee.startswith("None")
    for end in found.interval(1):
        assert fit(X, 0 * y) - fit(X[:, :1], end * X[:, 1]) == pytest.approx(1.92, abs=1e-4)
    with pytest.raises(ep.InputError, match="radius"):
        ep.ConfidenceSequence(law).update(X, y).set_at(-1)


@pytest.mark.parametrize("seed", range(3))
def test_ofuglb_has_the_radius_of_its_paper_about_the_bounded_fit(seed):
    cs, X, y = bounded("bernoulli", 60, seed)
    best = least_in_ball(lambda theta: -oracles.log_likelihood("bernoulli", X, y, theta)).fun
    radius = np.log(20) + 2 * np.log(np.e * S * 500)  # d log(2eSL/d), at L = 500
    assert ep.baselines.ofuglb(cs, 500).threshold == pytest.approx(best + radius, abs=1e-5)
    ring = S * np.array([f(np.linspace(0, 7, 200)) for f in (np.cos, np.sin)]).T
    steepest = np.linalg.norm((special.expit(ring @ X.T) - y) @ X, axis=1).max()
    crude = np.linalg.norm(X, axis=1).sum()
    low, high = (ep.baselines.ofuglb(cs, L).threshold for L in (steepest, crude))
    assert low < ep.baselines.ofuglb(cs).threshold < high


@pytest.mark.parametrize("ridge", [None, 0.3])
def test_the_self_normalised_ellipsoid_is_that_of_its_theorem(ridge):
    cs, X, y = bounded("gaussian", 50, 0)
    lam = ridge or 4 / S**2
    V = lam * np.eye(2) + X.T @ X
    reach = 2 * np.sqrt(np.log(np.linalg.det(V / lam) * 400)) + np.sqrt(lam) * S
    half = reach * np.sqrt(np.linalg.inv(V).diagonal())
    wanted = np.linalg.solve(V, X.T @ y)[:, None] + np.outer(half, [-1, 1])
    assert ep.baselines.self_normalised(cs, ridge).intervals() == pytest.approx(wanted, abs=1e-5)


def test_the_weighted_ratio_is_that_of_a_plain_loop_however_it_is_batched():
    cs, X, y = bounded("gaussian", 25, 1)
    V, paid, weights = 0.2 * np.eye(2), 0.0, []
    for t in range(25):
        fit = least_in_ball(lambda v, t=t: np.sum((y[:t] - X[:t] @ v) ** 2) / 8 + 0.2 * v @ v).x
        V = V + np.outer(X[t], X[t]) / 4
        weights.append(4 / (4 + 2 * 0.2 * S**2 * X[t] @ np.linalg.solve(V, X[t])))
        paid -= weights[-1] * stats.norm.logpdf(y[t], X[t] @ fit, 2)
    rival = ep.baselines.WeightedLikelihoodRatio(0.2)
    for earlier in [bounded("gaussian", 9, 2)[0], *cs.replay([1, 10, 25])]:
        found = rival(earlier)
    assert found.threshold == pytest.approx(paid + np.log(20), abs=1e-4)
    loss = -stats.norm.logpdf(y, X @ [0.3, 0.2], 2) @ weights
    assert found.region.value(np.array([0.3, 0.2])) == pytest.approx(loss)


def test_the_weighted_ratio_is_a_supermartingale_over_all_outcomes():
    X, theta, mean = oracles.design(np.random.default_rng(0), 6, 2), np.array([-0.5, 1.0]), 0.0
    for y in map(np.array, itertools.product([0, 1], repeat=6)):
        cs = ep.ConfidenceSequence("bernoulli", norm_bound=S).update(X, y)
        found = ep.baselines.WeightedLikelihoodRatio(0.05)(cs)
        log_ratio = found.region.value(theta) - found.threshold + np.log(20)
        mean += np.exp(log_ratio + oracles.log_likelihood("bernoulli", X, y, theta))
    assert 0.5 < mean <= 1


def test_a_baseline_names_what_it_lacks():
    with pytest.raises(ep.AssumptionError, match="norm_bound"):
        ep.baselines.ofuglb(ep.ConfidenceSequence("poisson").update([1.0], 1))
    with pytest.raises(ep.AssumptionError, match="linear models"):
        ep.baselines.self_normalised(bounded("poisson", 5, 0)[0])
    with pytest.raises(ep.AssumptionError, match=r"unknown sigma.*do:.*known sigma"):
        ep.baselines.ofuglb(ep.ConfidenceSequence("gaussian", norm_bound=1).update([1.0], 1))


def test_a_forecasters_regret_is_its_loss_less_the_comparators():
    X, y, _, theta = oracles.problem("poisson", 40, 2, seed=0)
    cs = ep.ForecasterSequence("poisson", ep.PlugInForecaster("poisson", ep.Normal(scale=1.0)))
    assert cs.regret() == 0
    paid = cs.update(X, y).path()["log_loss"].sum()
    assert cs.regret(theta) == pytest.approx(paid + oracles.log_likelihood("poisson", X, y, theta))
    assert cs.regret() == pytest.approx(paid + sm.GLM(y, X, sm.families.Poisson()).fit().llf)


def test_a_study_takes_your_design_constructions_and_stopping_rule():
    def after_a_success(rows, rng):
        return [1.0, rows.y[-1] if rows.n else rng.random()]

    rows = ep.simulate.generate(after_a_success, "bernoulli", [0, 1], 50, np.random.default_rng(0))
    assert (rows.X[1:, 1] == rows.y[:-1]).all()
    own = {
        "exact": "exact",
        "same": lambda cs: cs.radii()["exact"],
        "rival": ep.baselines.ofuglb,
        "wrong": lambda cs: (5.0, 6.0),
    }
    options = {"theta": [-1, 2], "n": 600, "looks": 6, "replications": 8, "norm_bound": 4.0}
    table = ep.simulate.study(
        after_a_success,
        "bernoulli",
        own,
        stop=lambda found, cs: found.interval(-1)[0] > 0,
        **options,
    ).set_index("construction")
    assert set(table.design) == {"after_a_success"}
    assert table.width["same"] == pytest.approx(table.width["exact"])
    assert table.n["wrong"] == 100 < table.n["exact"] < table.n["rival"] < 600
    assert table.coverage.tolist() == [1, 1, 1, 0]
    with pytest.raises(ep.InputError, match="label them"):
        ep.simulate.study(constructions=[lambda cs: 1.0, lambda cs: 2.0])
