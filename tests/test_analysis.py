"""What a monitor and an experiment share: each fault of a table is met alike by both."""

import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import ewa_pp as ep
from ewa_pp.analysis.repeats import Chance, copied_run

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.MonitorWarning")


def users(n, rate=0.2, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"arm": rng.choice([*"AB"], n, p=[0.8, 0.2]), "y": rng.random(n) < rate})


def days(n, seed=0):
    rng = np.random.default_rng(seed)
    visits = rng.poisson(np.tile([8000, 2000], n // 2))
    return pd.DataFrame({"arm": [*"AB"] * (n // 2), "y": rng.binomial(visits, 0.2), "n": visits})


def monitor(rows, **more):
    totals = {"family": "binomial", "trials": "n"} if rows is days else {}
    return ep.Monitor("y ~ arm", method="variational", **totals, **more)


def experiment(rows, **more):
    metric = ep.Metric("y", trials="n" if rows is days else None)
    return ep.Experiment("arm", {"A": 0.8, "B": 0.2}, metric, **more)


both = pytest.mark.parametrize("start", [monitor, experiment])
tables = pytest.mark.parametrize(("rows", "n"), [(users, 1000), (days, 20)])


@both
@tables
def test_a_table_that_was_pasted_twice_draws_no_conclusion(start, rows, n, tmp_path):
    twice = pd.concat([rows(n)] * 2, ignore_index=True)
    assert not start(rows).update(rows(2 * n)).warnings
    start(rows).catch_up(twice).save(tmp_path / "s.db")
    found = start(rows).resume(tmp_path / "s.db").update(rows(n, seed=1)).findings()
    assert found.guarantee_in_doubt and "see the warnings" in found.conclusion
    assert f"{n:,} rows from row {n} equal those from row 0." in found.warnings[0]
    sure = start(rows, cumulative=False).catch_up(twice).findings()
    assert not sure.guarantee_in_doubt and "equal those from row 0." in sure.warnings[0]


@both
@tables
def test_a_batch_that_comes_again_is_refused_and_changes_nothing(start, rows, n):
    frame = rows(3 * n)
    analysis = start(rows).update(frame[:n]).update(frame[n : 2 * n]).update(frame[2 * n :])
    for again in frame, frame[n : 2 * n], frame[2 * n :]:
        with pytest.raises(ep.InputError, match=r"repeats rows.*allow_repeat"):
            analysis.update(again)
        with pytest.raises(ep.InputError, match=r"repeats rows.*--no-overlap"):
            analysis.catch_up(pd.concat([frame, again]))
    with pytest.raises(ep.InputError, match=f"has {n:,} rows, but the {start.__name__} has"):
        analysis.catch_up(frame[:n])
    assert analysis.update(frame[:n], allow_repeat=True).rows_read == 4 * n


@given(st.integers(0, 99), st.sampled_from([0.003, 0.05, 0.5]), st.sampled_from(["", "y", "arm"]))
def test_chance_and_sorting_are_no_copy_and_a_copy_is_found_anywhere(seed, rate, by):
    frame, chance = users(20_000, rate, seed), Chance(["y"], ["arm"], None, None)

    def notes(rows):
        table = {"arm": rows.arm.to_numpy(object), "y": rows.y.to_numpy(float)}
        return copied_run(table, 0, chance, str, False)

    assert not notes(frame.sort_values(by, kind="stable") if by else frame)
    copied = frame[100 * seed :][: round(30 / rate) + 200]
    (note,) = notes(pd.concat([frame, copied]))
    assert note.serious


@both
@pytest.mark.parametrize("how", ["update", "catch_up"])
def test_a_table_passes_through_each_stage_once(start, how):
    frame, calls = users(600), Counter()
    take = getattr(start(users).update(frame[:300]), how)
    stages = {
        monitor: "read_cells take observe matrix _added take_look notices",
        experiment: "read_cells take summed extended take_look notices",
    }[start].split()
    homes = {"cells", "intake", "observations", "design", "bayes", "looks", "checks"}
    homes |= {"units", "record"}

    def count(running, event, _):
        module = running.f_globals.get("__name__", "")
        if event == "call" and module.startswith("ewa_pp") and module.split(".")[-1] in homes:
            calls[running.f_code.co_name] += running.f_code.co_qualname != "Units.take"

    sys.setprofile(count)
    try:
        take(frame if how == "catch_up" else frame[300:])
    finally:
        sys.setprofile(None)
    assert {stage: calls[stage] for stage in stages} == dict.fromkeys(stages, 1)


@pytest.mark.parametrize("wards", [3, 8, 20])
def test_quiet_days_with_fixed_sizes_are_no_copy(wards):
    rng = np.random.default_rng(wards)
    beds = np.tile(rng.integers(50, 900, wards), 200)
    frame = pd.DataFrame({"beds": beds, "y": rng.poisson(beds * 2e-5)})
    daily = ep.Monitor("y ~ 1", "poisson", exposure="beds", method="variational")
    for day in range(1, 13):
        daily.catch_up(frame[: day * wards])
    whole = ep.Monitor("y ~ 1", "poisson", exposure="beds").catch_up(frame)
    assert not [text for text in daily.warnings + whole.warnings if "copy" in text]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_day_of_running_totals_that_comes_again_is_no_day_of_zeros(family):
    totals = np.random.default_rng(0).poisson(200, (6, 12)).cumsum(axis=0)
    analysis = ep.Monitor("y ~ 1", family, cumulative="shop")
    for day in totals:
        analysis.update(last := pd.DataFrame({"shop": [*"abcdefghijkl"], "y": day}))
    with pytest.raises(ep.InputError, match="repeats rows 61 to 72"):
        analysis.update(last)


@both
def test_a_doubled_table_is_still_mentioned_when_rows_are_said_not_to_overlap(start):
    analysis = start(users, cumulative=False).catch_up(frame := users(1000))
    analysis.catch_up(pd.concat([frame, frame], ignore_index=True))
    assert analysis.rows_read == 2000 and "Is it a copy?" in analysis.warnings[0]


def test_a_short_batch_that_comes_again_is_mentioned():
    frame = pd.DataFrame({"y": np.random.default_rng(0).normal(size=7)})
    twice = ep.Monitor("y ~ 1", "gaussian").update(frame).update(frame)
    assert "Is it a copy?" in twice.warnings[0]


def test_a_day_whose_few_events_fall_in_the_same_wards_is_no_copy():
    beds, events = np.random.default_rng(0).integers(50, 900, 40), np.eye(40)
    daily = ep.Monitor("y ~ 1", "poisson", exposure="beds", method="variational")
    for wards in [1, 2], [3], [4, 5], [4, 5]:
        daily.update(pd.DataFrame({"beds": beds, "y": events[wards].sum(axis=0)}))
    assert daily.rows_read == 160


@pytest.mark.parametrize("seed", range(2))
def test_running_totals_of_rare_events_may_stand_still(seed):
    analysis = ep.Monitor("y ~ 1", "poisson", cumulative="shop", method="variational")
    for day in np.random.default_rng(seed).poisson(0.05, (30, 20)).cumsum(axis=0):
        analysis.update(pd.DataFrame({"shop": np.arange(20), "y": day}))
    assert not [text for text in analysis.warnings if "copy" in text]
