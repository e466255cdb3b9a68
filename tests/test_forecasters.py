import itertools
import math

import numpy as np
import oracles
import pytest
from scipy import special, stats

import ewa_pp as ep


class Spy:
    """Bets on two atoms with weights that do not sum to 1, and notes all that it is shown."""

    def __init__(self, log):
        self.log = log

    def predict(self, x):
        self.log.append(("predict", x.tolist()))
        return [[0.0], [1.0]], [30.0, 10.0]

    def learn(self, rows):
        self.log.append(("learn", rows.y.tolist()))
        return self


def test_a_forecaster_is_scored_before_it_sees_the_outcome():
    log = []
    cs = ep.ForecasterSequence("bernoulli", Spy(log)).update([[1.0], [2.0]], [1, 0])
    assert log == [("predict", [1]), ("learn", [1]), ("predict", [2]), ("learn", [1, 0])]
    chances = 0.75 * 0.5 + 0.25 * special.expit([1, -2])
    assert cs.path().log_loss.tolist() == pytest.approx(-np.log(chances))
    assert cs.confidence_set().threshold == pytest.approx(math.log(20 / chances.prod()))


@pytest.mark.parametrize(
    "answer", [np.zeros(1), ([[0.0, 1.0]], [1.0]), ([[0.0], [1.0]], [2, -1]), ([[np.nan]], [1])]
)
def test_a_malformed_forecast_is_refused_and_changes_nothing(answer):
    spy = Spy([])
    cs = ep.ForecasterSequence("bernoulli", spy).update([1.0], 1)
    spy.predict = lambda x: answer
    with pytest.raises(ep.InputError, match=r"forecast|predict"):
        cs.update([1.0], 0)
    assert cs.n == len(cs.path()) == 1


def test_the_plug_in_forecaster_is_online_ridge_regression():
    X, y, _, _ = oracles.problem("gaussian", 40, 3, 0)
    family = ep.Gaussian(1.0)
    cs = ep.ForecasterSequence(family, ep.PlugInForecaster(family, ep.Normal(scale=1.0)))
    cs.update(X[:7], y[:7]).update(X[7:], y[7:])
    own = np.array(
        [X[t] @ np.linalg.solve(np.eye(3) + X[:t].T @ X[:t], y[:t] @ X[:t]) for t in range(40)]
    )
    assert cs.path().log_loss.tolist() == pytest.approx(-stats.norm.logpdf(y, own))

    # Σ ⟨θ_t − θ, x_t⟩² ≤ 4R + 8 log(1/δ) is an ellipsoid about the fit to the predictions.
    regret = (np.sum((y - own) ** 2) - np.linalg.lstsq(X, y)[1][0]) / 2
    centre, (misfit,), *_ = np.linalg.lstsq(X, own)
    half = np.sqrt((4 * regret + 8 * math.log(20) - misfit) * np.linalg.inv(X.T @ X).diagonal())
    ends = cs.algorithmic_set().intervals().T
    np.testing.assert_allclose(ends, [centre - half, centre + half], atol=1e-6)


def test_the_ewa_forecaster_pays_about_minus_the_log_evidence():
    X, y, extra, _ = oracles.problem("poisson", 80, 2, 3)
    cs = ep.ForecasterSequence("poisson", ep.EWAForecaster("poisson", ep.Normal(scale=1.0)))
    paid = cs.update(X, y, **extra).path().log_loss.sum()
    assert paid == pytest.approx(-oracles.log_evidence("poisson", X, y, 1.0, **extra), abs=0.5)


@pytest.mark.parametrize("a", [0.3, 0.5])
def test_the_algorithmic_statistic_makes_a_martingale(a):
    """Over every sequence of outcomes, the bound behind the set has mean exactly 1."""
    X, _, _, theta = oracles.problem("bernoulli", 5, 2, 0)
    mean, learner = 0.0, ep.PlugInForecaster("bernoulli", ep.Normal(scale=2.0))
    for y in map(np.array, itertools.product([0, 1], repeat=5)):
        cs = ep.ForecasterSequence("bernoulli", learner).update(X, y)
        found, truth = cs.algorithmic_set(a), oracles.log_likelihood("bernoulli", X, y, theta)
        regret = cs.path().log_loss.sum() + truth
        assert found.threshold >= a * regret + math.log(20)
        mean += math.exp(truth + found.statistic(theta) - a * regret)
    assert mean == pytest.approx(1.0)
    long = cs.update(np.ones((100, 2)), np.ones(100)).algorithmic_set(a)
    assert long.contains([3.0, 3.0]) and not long.contains([-3.0, 0.0])


def test_families_without_the_needed_form_are_refused():
    with pytest.raises(ep.AssumptionError, match=r"unknown sigma.*do:.*known sigma"):
        ep.PlugInForecaster("gaussian")
    cs = ep.ForecasterSequence(ep.NegativeBinomial(2.0), Spy([])).update([1.0], 3)
    with pytest.raises(ep.AssumptionError, match="canonical link"):
        cs.algorithmic_set()
