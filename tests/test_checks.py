"""The monitor's checks: they fire where a model fails, and stay quiet where it holds."""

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


@pytest.mark.parametrize("stream", [monitored.ramp, monitored.unequal_variances])
def test_nine_false_wins_in_ten_carry_a_warning(stream):
    """benchmarks/checks.py does this and the next with more runs and looks."""
    seeds = range(8 if stream is monitored.ramp else 60)
    wins = [w for seed in seeds if (w := monitored.warned_at_win(stream, seed, 20)) is not None]
    assert len(wins) >= 8 and np.mean(wins) >= 0.9


def test_at_most_one_sound_stream_in_twenty_is_ever_warned():
    runs = [monitored.ever_warned(s, seed, 10) for s in monitored.SOUND for seed in range(7)]
    assert np.mean(runs) <= 0.05


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_the_test_of_a_step_is_the_score_test_of_statsmodels(family):
    rng = np.random.default_rng(0)
    X, late = np.column_stack([np.ones(900), rng.gamma(1, 1, 900)]), np.arange(900) >= 300
    y = 1.0 * (rng.random(900) < expit(X @ [-1, 0.5] + 0.4 * late))
    law = {"bernoulli": sm.families.Binomial, "poisson": sm.families.Poisson}.get(family)
    model = sm.GLM(y, X, (law or sm.families.Gaussian)()).fit()
    (ours,) = fit.fits_of(ep.ConfidenceSequence(family).update(X, y))
    score, curvature, design = (part[0] for part in drift.sums_between(ours, np.array([0, 300])))
    wanted = model.score_test(exog_extra=1.0 * late[:, None])[0]
    assert score**2 / (curvature - design @ design) / ours.scale == pytest.approx(wanted, 1e-6)


def test_a_ramp_is_named_and_its_remedies_work():
    frame = monitored.ramp(np.random.default_rng(0))[0]
    broken = found(frame)
    assert broken.guarantee_in_doubt and "no conclusion is safe" in broken.conclusion
    for words in "Drift", "higher from about row 20,001", "allocation of arm", "ewa-pp experiment":
        assert words in broken.warnings[0]
    by_arm = frame.assign(age=np.arange(len(frame)) % 7).sort_values("arm", kind="stable")
    assert "in order of arm" in found(by_arm, "y ~ arm + age", focus=None).warnings[0]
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


def test_a_win_that_a_phase_term_would_undo_says_so():
    half = [(0, 0, 1440), (0, 1, 360), (1, 0, 150), (1, 1, 50)]
    cells = [*half, (0, 0, 160), (0, 1, 40), (1, 0, 1350), (1, 1, 450)]
    rows = np.repeat([cell[:2] for cell in cells], [2 * cell[2] for cell in cells], axis=0)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        np.vstack([*map(rng.permutation, np.split(rows, 2))]), columns=["arm", "y"]
    )
    result = found(frame, effect_size=0.3)
    assert result.warnings == [] and "leans on there being no drift" in result.conclusion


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
            assert f"about {ratio:.1f} times as wide" in result.warnings[0]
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


def test_repeats_of_a_named_unit_are_found_and_change_no_number(tmp_path):
    frame = monitored.rare_events(np.random.default_rng(0))[0].assign(user=lambda f: f.index // 4)
    result = found(frame, unit="user")
    assert result.guarantee_in_doubt and "2,000 of the 2,000 values of 'user'" in result.warnings[0]
    frame["user"] = frame.index.where(frame.index > 5, 0).where(frame.index < 7000)
    result = found(frame, unit="user")
    assert not result.guarantee_in_doubt and "They are few" in result.warnings[0]
    assert result.coefficients == found(frame).coefficients


def test_one_hot_arms_that_the_prior_takes_for_an_intercept_cost_the_default_little():
    arm = np.arange(300) % 3
    X, y = np.eye(3)[arm], np.random.default_rng(0).normal(500 * (arm > 0))
    exact, swapped = (
        ep.ConfidenceSequence(ep.Gaussian(1.0), bound="exact").update(rows, y).confidence_set()
        for rows in (X, X[:, [1, 0, 2]])
    )
    adaptive = ep.ConfidenceSequence(ep.Gaussian(1.0)).update(X, y)
    assert adaptive.confidence_set().radius < 1.2 * swapped.radius < exact.radius / 10
