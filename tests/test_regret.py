"""The regret report, and the Bregman ball that follows from it."""

import math
from dataclasses import replace

import numpy as np
import oracles
import pytest
from scipy import optimize

import ewa_pp as ep


@pytest.mark.parametrize("family", ["bernoulli", "binomial", "poisson"])
@pytest.mark.parametrize("seed", range(2))
def test_the_gain_matches_its_defining_integral(family, seed):
    X, y, extra, _ = oracles.problem(family, 30, 2, seed)

    def objective(theta):
        return (theta**2).sum(axis=-1) / 8 - oracles.log_likelihood(family, X, y, theta, **extra)

    best = optimize.minimize(objective, np.zeros(2), tol=1e-10)
    slope = optimize.approx_fprime(best.x, objective)
    volume = oracles.log_integral(lambda t: best.fun + (t - best.x) @ slope - objective(t), 2, 201)
    report = oracles.exact(family, ep.Normal(scale=2.0)).update(X, y, **extra).regret()
    assert abs(report.gain - (math.log(8 * math.pi) - volume)) < 4 * report.se
    assert report.slack["exact"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("method", ["bridge", "smc"])
def test_the_path_is_the_report_at_each_size(method):
    X, y, _, theta = oracles.problem("bernoulli", 200, 3, 1)
    cs = oracles.exact("bernoulli", ep.Normal(), method=method).update(X, y)
    path = cs.regret_path(theta, at=[200, 10, 60])
    early = oracles.exact("bernoulli", ep.Normal(), method=method).update(X[:60], y[:60])
    assert path.index.tolist() == [10, 60, 200] and path.holds.all()
    assert path.loc[60, "regret"] == pytest.approx(early.regret(theta).regret)
    paid = -early.evidence.estimate + oracles.log_likelihood("bernoulli", X[:60], y[:60], theta)
    assert path.loc[60, "regret"] == pytest.approx(paid)
    assert (path.slack_exact > 0).all() and (path.slack_exact < path.slack_logdet).all()
    assert (path.slack_logdet < path.slack_worst_case).all()
    with pytest.raises(ep.InputError, match="beyond the 200 rows"):
        cs.regret_path(at=[201])


def test_a_broken_link_is_reported_unless_it_is_within_the_error():
    assert ep.Regret(5.0, 0.1, 1.0, 4.0, 3.9, 6.0).holds
    broken = ep.Regret(5.0, 0.01, 1.0, 4.0, 3.9, 6.0)
    assert not broken.holds
    assert broken.holds_by_bound == {"exact": True, "logdet": False, "worst_case": True}


CASES = {
    "bridge": ("poisson", ep.Normal(), "bridge"),
    "smc": ("bernoulli", ep.Normal(), "smc"),
    "variational": ("bernoulli", ep.Normal(), "variational"),
    "sparse": ("bernoulli", ep.SpikeSlab(), "auto"),
    "known variance": (ep.Gaussian(1.3), ep.Normal(0.4, 2.0), "auto"),
    "unknown variance": ("gaussian", None, "auto"),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("n", [1, 5, 150])
def test_an_evidence_that_is_wrong_breaks_the_first_link(case, n):
    family, prior, method = CASES[case]
    X, y, extra, _ = oracles.problem(getattr(family, "name", family), n, 3, n)
    cs = oracles.exact(family, prior, method=method).update(X, y, **extra)
    assert cs.regret().holds_by_bound["exact"]
    evidence = cs.snapshot.evidence
    vars(cs.snapshot)["evidence"] = replace(evidence, estimate=evidence.estimate + 1.0)
    assert not cs.regret().holds_by_bound["exact"]


def test_the_gaussian_ball_is_the_classical_ellipsoid():
    X, y, _, _ = oracles.problem("gaussian", 50, 3, 2)
    cs = oracles.exact(ep.Gaussian(1.0), ep.Normal(scale=2.0), norm_bound=3.0).update(X, y)
    metric = X.T @ X + np.eye(3) / 4
    square = np.linalg.slogdet(4 * metric)[1] + 9 / 4 + 2 * math.log(20)
    centre, half = (
        np.linalg.solve(metric, y @ X),
        np.sqrt(square * np.linalg.inv(metric).diagonal()),
    )
    for bound in ("exact", "logdet"):
        ball = cs.bregman_ball(bound)
        np.testing.assert_allclose(ball.intervals().T, [centre - half, centre + half], atol=1e-6)
        assert ball.radius == pytest.approx(square / 2) and ball.center == pytest.approx(centre)
    assert "norm ≤ 3" in ball.guarantee


@pytest.mark.parametrize("prior", [ep.Normal(), ep.Normal([1.0, -1.0], [0.5, 3.0])])
def test_balls_nest_and_hold_the_bounded_likelihood_set(prior):
    X, y = np.column_stack([np.ones(40), np.repeat([0, 1], 20)]), np.arange(40) >= 35
    cs = oracles.exact("bernoulli", prior, norm_bound=4.0).update(X, y)
    chain = [cs.confidence_set(), *map(cs.bregman_ball, ("exact", "logdet", "worst_case"))]
    reach = [found.support(np.random.default_rng(0).normal(size=(12, 2))) for found in chain]
    assert np.isfinite(reach).all() and (np.diff(reach, axis=0) > 0).all()


@pytest.mark.parametrize(
    ("family", "norm_bound", "bound", "message"),
    [
        ("bernoulli", None, "exact", "norm_bound"),
        ("poisson", 2.0, "logdet", "poisson"),
        ("gaussian", 2.0, "exact", "known sigma"),
    ],
)
def test_a_ball_is_refused_by_name(family, norm_bound, bound, message):
    cs = oracles.exact(family, norm_bound=norm_bound).update([[1.0], [1.0]], [0, 1])
    with pytest.raises(ep.AssumptionError, match=message):
        cs.bregman_ball(bound)
