"""Looks, checks, saved state and the report."""

import base64
import json
import math
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import trial_frame

import ewa_pp as ep
from ewa_pp.monitor import MonitorWarning

FIXTURE = Path(__file__).parent / "fixtures" / "state-v1.json"
FORMULA = "y ~ treated + arm + center(age)"


def test_a_monitor_with_no_rows_knows_nothing(tmp_path):
    monitor = ep.Monitor("y ~ treated", focus="treated")
    row = monitor.summary().loc["treated"]
    assert (row["lower"], row["running_upper"], row["p_value"]) == (-np.inf, np.inf, 1)
    monitor.report(tmp_path / "empty.html")
    assert "Nothing can be concluded" in (tmp_path / "empty.html").read_text()
    monitor.save(tmp_path / "state")
    assert ep.Monitor.load(tmp_path / "state").update(trial_frame(20, 0)).n == 20


def test_every_slope_is_focused_and_a_named_one_gets_more_of_delta():
    frame = trial_frame(3000, 0)
    plain, named = (
        ep.Monitor("y ~ treated + age + arm", focus=f).update(frame) for f in (None, "treated")
    )
    summary, slopes = named.summary(), slice("treated", None)
    assert [*summary.interval] == [*plain.summary().interval] == ["joint", *["focused"] * 4]
    assert tuple(summary.loc["age", ["lower", "upper"]]) == named.sequence.focused_interval("age")
    joint, every, one = (
        table.eval("upper - lower") for table in (plain.summary(True), plain.summary(), summary)
    )
    assert one["treated"] < 0.93 * every["treated"] and one["age"] > every["age"]
    assert (every[slopes] < joint[slopes]).all() and "two separate" not in named.guarantee
    # The table's joint set has given up some of δ. The model's own has all of it.
    assert (joint > np.diff(plain.sequence.confidence_set().intervals())[:, 0]).all()
    assert summary.loc["treated", "odds_ratio"] == math.exp(summary.loc["treated", "estimate"])


@pytest.mark.parametrize("focus", [None, "treated"])
def test_a_fading_effect_keeps_its_p_value_and_its_running_interval_in_step(focus):
    frame = pd.concat([trial_frame(500, 1, 1.0), trial_frame(1750, 2, 0.0)], ignore_index=True)
    monitor = ep.Monitor("y ~ treated", focus=focus).catch_up(frame, look_every=125)
    looks = monitor.history().query("coefficient == 'treated'")
    excludes = ~((looks.running_lower <= 0) & (looks.running_upper >= 0))
    assert ((looks.p_value <= 0.05) == excludes).all()
    assert looks.p_value.iloc[0] > 0.05 > looks.p_value.iloc[-1]
    assert looks.lower.iloc[-1] < 0 < looks.upper.iloc[-1]
    assert "current 95%" in str(monitor) and "running 95%" in str(monitor)


@pytest.mark.filterwarnings("ignore:Overdispersion")
def test_drift_gives_an_empty_intersection_and_never_a_point():
    y = np.random.default_rng(0).normal(size=400) + np.repeat([0, 5], 200)
    with pytest.warns(MonitorWarning, match="drift over time or misfit"):
        monitor = ep.Monitor("y ~ 1", ep.Gaussian(1.0)).catch_up(pd.DataFrame({"y": y}), 200)
    row = monitor.summary().iloc[0]
    assert row["running_empty"] and (row["running_lower"], row["p_value"]) == (-np.inf, 1)
    assert "no conclusion is safe" in str(monitor)


@pytest.mark.filterwarnings("error::ewa_pp.monitor.MonitorWarning")
@pytest.mark.parametrize("seed", range(3))
def test_overdispersion_is_flagged_and_the_remedy_is_not(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.integers(0, 2, 600)})
    frame["calm"] = rng.poisson(3 + frame.x)
    frame["wild"] = rng.negative_binomial(0.7, 0.7 / (3.7 + frame.x))
    with pytest.raises(MonitorWarning, match=r"widened.*NegativeBinomial"):
        ep.Monitor("wild ~ x", "poisson").update(frame)
    assert not ep.Monitor("calm ~ x", "poisson").update(frame).warnings
    assert not ep.Monitor("wild ~ x", ep.NegativeBinomial(0.7)).update(frame).warnings


def test_an_effect_inside_an_interaction_is_said_to_be_conditional():
    monitor = ep.Monitor("y ~ treated * (age + arm)", focus="treated").update(trial_frame(300, 0))
    assert "(against 0), where age = 0 and arm = a," in " ".join(str(monitor).split())


def test_a_distant_prior_is_flagged():
    with pytest.warns(MonitorWarning, match="prior is far"):
        ep.Monitor("y ~ treated", prior=ep.Normal(3.0, 0.3), bound="exact").update(
            trial_frame(500, 0)
        )


def test_rare_events_in_millions_of_trials_give_a_finite_e_value():
    frame = pd.DataFrame({"y": [100, 3000], "t": [0, 1], "m": 10**6})
    row = ep.Monitor("y ~ t", "binomial", trials="m").update(frame).summary().loc["t"]
    assert 1000 < row["log_e_value"] < 2000 and row["p_value"] == 0


def test_a_contrast_is_the_same_as_a_change_of_reference():
    frame, flat = trial_frame(500, 3), ep.Normal(scale=1.0)
    monitor = ep.Monitor("y ~ arm", prior=flat).update(frame)
    row = monitor.contrast("arm[T.c] - arm[T.b]")
    rates = frame.groupby("arm").y.mean()
    assert row["odds_ratio"] == pytest.approx(rates.c / (1 - rates.c) * (1 - rates.b) / rates.b)
    assert (row["lower"], row["upper"]) == monitor.sequence.statement.joint.interval([0, -1, 1])


@pytest.mark.parametrize("method", ["bridge", "variational", ep.SMC(256)])
def test_resuming_gives_the_same_numbers_as_never_stopping(tmp_path, method):
    frame, path = trial_frame(450, 4), tmp_path / "state"
    whole = ep.Monitor(FORMULA, focus="treated", method=method, seed=3).catch_up(frame, 150)
    ep.Monitor(FORMULA, focus="treated", method=method, seed=3).update(frame[:150]).save(path)
    ep.Monitor.load(path).catch_up(frame[:300]).save(path)
    resumed = ep.Monitor.load(path).update(frame[300:])
    pd.testing.assert_frame_equal(resumed.history(), whole.history(), check_exact=True)
    assert repr(resumed.sequence.evidence) == repr(whole.sequence.evidence)


def test_rows_are_not_counted_twice_or_changed_in_silence():
    frame = trial_frame(200, 5)
    monitor = ep.Monitor(FORMULA).update(frame)
    with pytest.raises(ep.InputError, match="repeats rows 1 to 200"):
        monitor.update(frame)
    assert monitor.catch_up(frame).n == 200
    frame.loc[17, "age"] += 1
    with pytest.warns(ep.MonitorWarning, match="'age' at row 17 was"):
        monitor.catch_up(frame)


def test_a_second_writer_cannot_lose_the_rows_of_the_first(tmp_path):
    path = tmp_path / "state"
    ep.Monitor(FORMULA).update(trial_frame(100, 0)).save(path)
    first, second = ep.Monitor.load(path), ep.Monitor.load(path)
    first.update(trial_frame(30, 1)).save(path)
    with pytest.raises(ep.InputError, match="another writer"):
        second.update(trial_frame(50, 2)).save(path)
    assert ep.Monitor.load(path).n == 130


def test_a_save_that_is_cut_short_leaves_the_previous_state(tmp_path, monkeypatch):
    path, monitor = tmp_path / "state.json", ep.Monitor.load(FIXTURE)
    path.write_bytes(FIXTURE.read_bytes())

    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        monitor.update(trial_frame(30, 1)).save(path)
    assert path.read_bytes() == FIXTURE.read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: data.replace(b'"delta":0.05', b'"delta":0.5'), "altered"),
        (lambda data: b"y,x\n1,2\n", "not an ewa_pp state file"),
    ],
)
def test_a_damaged_state_file_is_named_and_not_overwritten(tmp_path, damage, message):
    path = tmp_path / "state"
    path.write_bytes(content := damage(FIXTURE.read_bytes()))
    for action in (ep.Monitor.load, ep.Monitor(FORMULA).save):
        with pytest.raises(ep.InputError, match=message):
            action(path)
    assert path.read_bytes() == content


@pytest.mark.filterwarnings("ignore::ewa_pp.monitor.MonitorWarning")
def test_the_version_1_fixture_opens_whole_and_goes_on(tmp_path):
    saved, monitor = json.loads(FIXTURE.read_text()), ep.Monitor.load(FIXTURE)
    assert (saved["version"], monitor.n) == (1, 119)
    widened = monitor.summary().loc["treated", "upper"]  # by the one blank
    monitor = ep.Monitor.load(FIXTURE, blank="skip")
    looks = monitor.history().query("coefficient == 'treated'")
    assert widened > looks["upper"].iloc[-1]
    stored = [[float(v) for v in look["focused"]["treated"][:3]] for look in saved["looks"]]
    assert looks[["estimate", "lower", "upper"]].values.tolist() == stored
    assert monitor.sequence.focused_interval("treated") == pytest.approx(stored[-1][1:], rel=0.01)
    assert monitor.sequence.rows.y.sum() == saved["table"]["y"]["values"].count("1")
    monitor.update(trial_frame(40, 9)).save(tmp_path / "later")
    assert ep.Monitor.load(tmp_path / "later").n == 159


def test_users_text_stays_text_and_the_report_loads_nothing(tmp_path):
    tag, markup = "<script>alert(1)</script>", "[bold]$x$"
    frame = trial_frame(200, 0).rename(columns={"treated": tag, "age": markup})
    monitor = ep.Monitor(f"y ~ `{tag}` + `{markup}`", focus=tag).catch_up(frame, 50)
    monitor.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for html in (page, monitor._repr_html_()):
        assert "<script" not in html and "&lt;script&gt;alert(1)" in html and markup in html
    addresses = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(addresses) == 2 and all(link.startswith("data:image/svg") for link in addresses)
    assert all(b"<script" not in base64.b64decode(link.split(",")[1]) for link in addresses)
    assert tag in str(monitor) and markup in str(monitor)


def test_every_arm_is_shown_against_the_reference(tmp_path):
    frame = trial_frame(600, 0)
    monitor = ep.Monitor("y ~ arm + age", focus="arm", reference="c").update(frame)
    by_formula = ep.Monitor("y ~ C(arm, Treatment('c')) + age", focus="arm").update(frame)
    assert (
        monitor.summary().to_numpy().tolist()[1][:7]
        == by_formula.summary().to_numpy().tolist()[1][:7]
    )
    arms, means = monitor.findings().arms["arm"], frame.groupby("arm").y.mean()
    assert [*arms] == [*"cab"] and {k: v["mean"] for k, v in arms.items()} == means.to_dict()
    monitor.report(tmp_path / "r.html")
    assert f"{means.b / means.c - 1:+.1%}" in (tmp_path / "r.html").read_text(encoding="utf-8")
    monitor.save(tmp_path / "s.json")
    with pytest.raises(ep.InputError, match="reference was"):
        ep.Monitor("y ~ arm + age", reference="b").resume(tmp_path / "s.json")


@pytest.mark.parametrize(
    ("family", "more"),
    [("bernoulli", {"bound": "exact"}), ("gaussian", {"oblivious": True}), ("gaussian", {})],
)
def test_a_contrast_in_focus_is_a_coefficient_of_the_recoded_model(tmp_path, family, more):
    """The prior is carried over too, so that the two are one martingale."""
    frame, name = trial_frame(900, 1), "arm[T.c] - 2 * arm[T.b]"
    given = {"family": family, "method": "variational", **more}
    monitor = ep.Monitor("y ~ arm", prior=ep.Normal(scale=1.0), focus=name, **given)
    monitor.update(frame[:1]).catch_up(frame, 450).save(tmp_path / "s.json")
    b, c = (1.0 * (frame.arm == arm) for arm in "bc")
    move = np.array([[1, 0, 0], [0, -2, 1], [0, 0, 1]])
    recoded = ep.ConfidenceSequence(prior=ep.Normal(cov=move @ move.T), focus=[1], **given)
    recoded = recoded.for_table([2])
    recoded.update(np.column_stack([np.ones(900), -b / 2, c + b / 2]), frame.y)
    row, close = (
        ep.Monitor.load(tmp_path / "s.json").summary().loc[name],
        1e-5 if more else 0.01,
    )
    assert (row["lower"], row["upper"]) == pytest.approx(recoded.focused_interval(1), close)
    assert row["interval"] == "focused" and row["upper"] < monitor.contrast(name)["upper"]
    assert f"the contrast {name}" in monitor.findings().conclusion
    monitor.report(tmp_path / "r.html")


def test_a_margin_is_tested_by_the_running_interval():
    monitor = ep.Monitor("y ~ treated", focus="treated").update(trial_frame(2000, 0, 0.2))
    row = monitor.summary().loc["treated"]
    assert 0 < -row["running_lower"] < row["running_upper"]
    margins = -0.9 * row["running_lower"], -1.01 * row["running_lower"], 1.1 * row["running_upper"]
    tests = [monitor.summary(margin=m).loc["treated", "margin_test"] for m in margins]
    assert tests == ["open", "not lower", "within"]
    assert (
        "odds ratio of treated is between 0.368 and 2.72" in monitor.findings(margin=1).conclusion
    )
