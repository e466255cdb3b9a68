"""Gamma outcomes and several classes, through formulas, checks, state files and reports."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import ewa_pp as ep

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.MonitorWarning")
PLANS = ep.Multinomial(["none", "basic", "pro"])


def shop(n=900, seed=0):
    rng = np.random.default_rng(seed)
    arm, age = rng.choice(["a", "b", "c"], n), rng.integers(18, 80, n)
    logits = np.outer(arm == "c", [0, 0.2, 1.5]) + np.outer(age - 50, [0, 0.01, -0.02])
    plan = (logits + rng.gumbel(size=(n, 3))).argmax(axis=1)
    cost = rng.gamma(2, 500 * np.exp(0.6 * (arm == "c") + 0.01 * age))
    return pd.DataFrame({"arm": arm, "age": age, "cost": cost, "code": plan}).assign(
        plan=np.take(PLANS.labels, plan)
    )


@pytest.mark.parametrize("family", [ep.Gamma(), ep.Gamma(2.0), PLANS])
def test_a_formula_gives_statsmodels_fit_and_resumes_with_the_same_numbers(family, tmp_path):
    frame, classes = shop(), family is PLANS
    formula = f"{'plan' if classes else 'cost'} ~ arm + age"
    effect = "pro:arm[T.c]" if classes else "arm[T.c]"
    whole, first = (ep.Monitor(formula, family, focus=effect, bound="adaptive") for _ in range(2))
    whole.catch_up(frame, 450)
    first.update(frame[:450]).save(tmp_path / "state.json")
    resumed = first.resume(tmp_path / "state.json").catch_up(frame)
    pd.testing.assert_frame_equal(resumed.history(), whole.history())
    if classes:
        fit = smf.mnlogit("code ~ arm + age", frame).fit(disp=0).params.to_numpy().T.ravel()
    else:
        link = sm.families.Gamma(sm.families.links.Log())
        fit = smf.glm(formula, frame, family=link).fit(tol=1e-12).params
    np.testing.assert_allclose(whole.summary()["estimate"], fit, atol=1e-5)
    assert not whole.warnings and whole.summary().loc[effect, "lower"] > 0
    assert ("pro (against none)" if classes else "mean") in whole.findings().conclusion
    whole.report(tmp_path / "page.html")
    assert effect in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("family", "column", "cell", "message"),
    [("gamma", "cost", 0.0, "'cost' is 0 at row 7"), (PLANS, "plan", "plus", "'plus' at row 7")],
)
def test_an_outcome_outside_the_family_is_named(family, column, cell, message):
    frame = shop(30)
    frame.loc[7, column] = cell
    with pytest.raises(ep.InputError, match=message):
        ep.Monitor(f"{column} ~ arm", family).update(frame)


def test_broken_assumptions_draw_no_conclusion():
    rng, n = np.random.default_rng(0), 12_000
    late = np.arange(n) >= n / 2
    ramp, small = rng.random(n) < 0.1 + 0.6 * late, rng.random(n) < 0.1
    for family, arm, y in [
        (ep.Gamma(1.0), small, rng.gamma(0.3, size=n)),
        ("gamma", small, rng.gamma(shape := np.where(small, 0.5, 20), 1 / shape)),
        ("gamma", small, rng.lognormal(0, 2, n)),
        ("gamma", ramp, rng.gamma(2, 1 + 0.5 * late)),
        (ep.Multinomial(3), ramp, (np.outer(late, [0, 0, 1]) + rng.gumbel(size=(n, 3))).argmax(1)),
    ]:
        monitor = ep.Monitor("y ~ arm", family, method="variational")
        assert monitor.update(pd.DataFrame({"arm": 1 * arm, "y": y})).findings().guarantee_in_doubt


@pytest.mark.parametrize("seed", range(5))
def test_one_huge_gamma_outcome_in_a_small_arm_is_named(seed):
    y = np.random.default_rng(seed).gamma(5, 10, 40)
    frame = pd.DataFrame({"arm": np.tile([*"aaab"], 10), "y": y})
    assert not ep.Monitor("y ~ arm", "gamma", method="variational").update(frame).warnings
    frame.loc[3, "y"] *= 1000
    found = ep.Monitor("y ~ arm", "gamma", method="variational").update(frame).findings()
    assert found.guarantee_in_doubt and "row 4 (" in " ".join(found.warnings)


@pytest.mark.parametrize("focus", [None, "z:arm - y:arm"])
def test_drift_between_two_classes_is_found_when_the_reference_is_rare(focus):
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 6000)
    y = np.where(rng.random(6000) < 0.1 + 0.8 * time, "y", "z")
    y[rng.random(6000) < 0.003] = "x"
    frame = pd.DataFrame({"arm": 1 * (rng.random(6000) < 0.2 + 0.6 * time), "y": y})
    monitor = ep.Monitor("y ~ arm", ep.Multinomial([*"xyz"]), method="variational", focus=focus)
    assert monitor.update(frame).findings().guarantee_in_doubt
    assert "'y'" in monitor.warnings[0] and "'z'" in monitor.warnings[0]


def test_classes_that_read_as_one_label_are_refused():
    with pytest.raises(ep.InputError, match="read as one label"):
        ep.Monitor("y ~ arm", ep.Multinomial(["1", "2", "1.0"]))


def test_a_shape_beyond_the_known_ones_is_no_misfit():
    frame = pd.DataFrame({"arm": np.arange(600) % 2, "y": 1.7e9 + 600 * np.arange(600)})
    monitor = ep.Monitor("y ~ arm", "gamma", method="variational").update(frame)
    assert "dispersion" not in " ".join(monitor.warnings)
    ramp = np.random.default_rng(0).random(600) < np.linspace(0.1, 0.9, 600)
    monitor = ep.Monitor("y ~ arm", "gamma", method="variational")
    assert monitor.update(frame.assign(arm=1 * ramp)).findings().guarantee_in_doubt


@pytest.mark.parametrize("huge", [[3, 19], [3, 19, 23], [3, 4]])
def test_gamma_outliers_do_not_hide_one_another(huge):
    y = np.random.default_rng(0).gamma(5, 10, 40)
    y[huge] = [999_999, 5000, 99_999][: len(huge)] if 4 in huge else 99_999
    frame = pd.DataFrame({"arm": np.tile([*"aaab"], 10), "y": y})
    found = ep.Monitor("y ~ arm", "gamma", method="variational").update(frame).findings()
    assert found.guarantee_in_doubt and "row 4 (" in " ".join(found.warnings)


def test_drift_is_found_in_arms_that_lack_the_most_frequent_class():
    noise, late = np.random.default_rng(0).random((4, 6000)), np.repeat([0.2, 0.8], 3000)
    arm = np.where(noise[0] < 0.45, "c", np.where(noise[1] < late, "b", "a"))
    y = np.where(noise[2] < 0.97 * (arm == "c"), "z", np.where(noise[3] < late, "y", "x"))
    monitor = ep.Monitor("y ~ arm", ep.Multinomial([*"xyz"]), method="variational")
    assert monitor.update(pd.DataFrame({"arm": arm, "y": y})).findings().guarantee_in_doubt
