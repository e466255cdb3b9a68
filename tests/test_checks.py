"""The monitor's checks: they fire where a model fails, and stay quiet where it holds."""

import itertools

import monitored
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import ewa_pp as ep
from ewa_pp.monitor import drift, fit

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.MonitorWarning")


def found(frame, formula="y ~ arm", **given):
    given = {"focus": "arm", "method": "variational"} | given
    return ep.Monitor(formula, **given).update(frame).findings()


def test_at_most_one_steady_stream_in_twenty_is_ever_warned():
    warned = []
    for stream, seed in itertools.product(monitored.STEADY, range(5)):
        frame, given = stream(np.random.default_rng(seed))
        monitor = ep.Monitor(**{"formula": "y ~ arm", "method": "variational"} | given)
        stops = np.linspace(0, len(frame), 9).astype(int)[1:]
        texts = [text for stop in stops for text in monitor.catch_up(frame[:stop]).warnings]
        warned.append(any(not text.startswith("Unbounded") for text in texts))
    assert np.mean(warned) <= 0.05


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_the_test_of_a_step_is_the_score_test_of_statsmodels(family):
    rng = np.random.default_rng(0)
    X, late = np.column_stack([np.ones(900), rng.gamma(1, 1, 900)]), np.arange(900) >= 300
    y = 1.0 * (rng.random(900) < expit(X @ [-1, 0.5] + 0.4 * late))
    law = {"bernoulli": sm.families.Binomial, "poisson": sm.families.Poisson}.get(family)
    model = sm.GLM(y, X, (law or sm.families.Gaussian)()).fit()
    (ours,) = fit.fits_of(ep.ConfidenceSequence(family).update(X, y).snapshot.observed)
    score, curvature, design = (part[0] for part in drift.sums_between(ours, np.array([0, 300])))
    wanted = model.score_test(exog_extra=1.0 * late[:, None])[0]
    assert score**2 / (curvature - design @ design) / ours.scale == pytest.approx(wanted, 1e-6)


def test_a_ramp_is_named_and_its_remedies_work():
    frame = monitored.ramp(np.random.default_rng(0))[0]
    broken = found(frame)
    assert broken.guarantee_in_doubt and "is not guaranteed" in broken.conclusion
    for words in "Drift", "higher from about row 20,001", "allocation of arm", "ewa-pp experiment":
        assert words in broken.warnings[0]
    by_arm = frame.assign(age=np.arange(len(frame)) % 7).sort_values("arm", kind="stable")
    by_arm = found(by_arm, "y ~ arm + age", focus=None)
    assert "order of arm" in by_arm.warnings[0] and by_arm.withdrawn == ["arm"]
    mended = found(frame, "y ~ arm + late")
    assert mended.warnings == [] and mended.coefficients["arm"].p_value > 0.05
    days = frame.groupby([frame.index // 2000, "arm"])["y"].agg(y="sum", n="size").reset_index()
    totals = found(days, family="binomial", trials="n")
    assert totals.guarantee_in_doubt and "allocation of arm" in totals.warnings[1]
    assert "one row to each unit" not in " ".join(totals.warnings)


def test_drift_under_a_fixed_split_is_only_noted():
    frame = monitored.ramp(np.random.default_rng(0), shares=(0.3, 0.3))[0]
    days = frame.groupby([frame.index // 2000, "arm"])["y"].agg(y="sum", n="size").reset_index()
    for result in found(frame), found(days, family="binomial", trials="n"):
        assert not result.guarantee_in_doubt and [w[:6] for w in result.warnings] == ["Drift:"]
    days["y"] += np.tile([40, 0, 0, 40], 10)  # now the arms move apart within a day
    assert found(days, family="binomial", trials="n").guarantee_in_doubt


def test_a_variance_is_warned_of_only_where_it_makes_an_interval_too_narrow():
    rng = np.random.default_rng(0)
    for share, spread, warned in (0.1, 15, True), (0.5, 15, False), (0.1, 2, False):
        arm = 1 * (rng.random(2000) < share)
        frame = pd.DataFrame({"arm": arm, "y": rng.normal(50, np.where(arm, spread, 5))})
        result = found(frame, family="gaussian")
        assert result.guarantee_in_doubt == warned and "one variance" in result.guarantee
        if warned:
            model = sm.OLS(frame["y"], sm.add_constant(arm)).fit()
            ratio = model.HC2_se.iloc[1] / model.bse.iloc[1]
            assert f"up to {ratio:.1f} times as wide" in result.warnings[0]
    arm = 1 * (rng.random(4000) < 0.03)
    counts = rng.poisson(np.where(arm, rng.gamma(1, 4, 4000), 4))
    assert (
        "Unequal variances"
        in found(pd.DataFrame({"arm": arm, "y": counts}), family="poisson").warnings[0]
    )


def test_too_little_dispersion_is_warned_of():
    rng = np.random.default_rng(0)
    daily = pd.DataFrame(rng.binomial(1000, 0.1, (66, 2)))
    y = daily.rolling(7).mean().dropna().round().to_numpy().ravel()
    result = found(
        pd.DataFrame({"arm": [0, 1] * 60, "y": y, "n": 1000}), family="binomial", trials="n"
    )
    assert result.guarantee_in_doubt and "Too little dispersion" in result.warnings[0]
    frame = pd.DataFrame({"arm": [0, 1] * 60, "y": rng.normal(size=120)})
    result = found(frame, family=ep.Gaussian(3.0))
    assert not result.guarantee_in_doubt and "wider than they need be" in result.warnings[0]


def test_an_effect_on_one_count_an_arm_is_said_to_be_unchecked():
    assert (
        "cannot be checked"
        in found(pd.DataFrame({"arm": [0, 1], "y": [900, 1300]}), family="poisson").warnings[0]
    )
    assert found(pd.DataFrame({"arm": [0, 1], "y": [900, 910]}), family="poisson").warnings == []


def test_repeats_of_a_named_unit_are_warned_of_only_where_they_are_alike():
    frame = monitored.returning_users(np.random.default_rng(0))[0]
    result = found(frame, unit="user")
    assert result.guarantee_in_doubt and "rows of one 'user' are alike" in result.warnings[0]
    assert "holds approximately" in result.conclusion and "times as wide" in result.conclusion
    assert not found(frame.assign(user=frame.index // 4), unit="user").warnings


def test_one_hot_arms_that_the_prior_takes_for_an_intercept_cost_the_default_little():
    arm = np.arange(300) % 3
    X, y = np.eye(3)[arm], np.random.default_rng(0).normal(500 * (arm > 0))
    exact, swapped = (
        ep.ConfidenceSequence(ep.Gaussian(1.0), bound="exact").update(rows, y).confidence_set()
        for rows in (X, X[:, [1, 0, 2]])
    )
    adaptive = ep.ConfidenceSequence(ep.Gaussian(1.0)).update(X, y)
    assert adaptive.confidence_set().radius < 1.2 * swapped.radius < exact.radius / 10
