"""Exports of totals, frequencies and rates, and the files that a command writes."""

import gzip
import os

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from exported import RUN, TOTALS, UNITS, buyers, days, running, same, suggested
from hypothesis import given, settings, strategies as st
from scipy import sparse

import ewa_pp as ep
from ewa_pp.analysis.overlap import doubt, overlap
from ewa_pp.analysis.totals import Totals

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.MonitorWarning")


@pytest.mark.parametrize("command", TOTALS)
@pytest.mark.parametrize("serial", [False, True])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda f, s: pd.concat([f, s(f, "page").assign(date="Total")]), "line 26, line 27"),
        (lambda f, s: pd.concat([s(f, "page").assign(date="Total"), f]), "line 2, line 3"),
        (lambda f, s: pd.concat([f, s(f.assign(page="Total"), "page")]), "line 26"),
        (
            lambda f, s: pd.concat([f, s(f, "date").assign(page="Total")]).sort_values(
                ["date", "page"]
            ),
            "line 4",
        ),
    ],
)
def test_rows_that_say_total_are_left_out_and_named(answer, command, serial, change, named):
    frame = days().assign(date=np.arange(24) // 2 + 45717) if serial else days()
    frame.to_csv("clean.csv", index=False)
    summed = change(frame, lambda f, by: f.groupby(by)[["visits", "sales"]].sum().reset_index())
    summed.to_csv("a.csv", index=False)
    assert same(found := answer(command), answer(command, "clean.csv"))
    assert named in found["warnings"][-1] and "a total" in found["warnings"][-1]


@pytest.mark.parametrize("command", TOTALS)
def test_running_totals_are_refused_with_an_option_that_mends_them(answer, command):
    days().to_csv("clean.csv", index=False)
    for rows in running(days()), running(days())[::-1]:
        rows.to_csv("a.csv", index=False)
        assert "running totals" in (message := answer(command))
        assert same(answer(f"{command} {suggested(message)}"), answer(command, "clean.csv"))


@pytest.mark.parametrize("seed", range(5))
def test_running_totals_are_declared_from_traffic_that_grows(seed):
    rng, page = np.random.default_rng(seed), {"page": np.tile([0.0, 1.0], 14)}
    for mean in np.full(14, 900), np.linspace(300, 4000, 14), 100 * 1.5 ** np.arange(14):
        n = rng.poisson(np.outer(mean, [1, 1]))
        for rate in 0.05, 0.05 + 0.01 * np.sin(np.arange(14))[:, None]:
            y = rng.binomial(n, rate)
            assert overlap(Totals(1.0 * y.ravel(), 1.0 * n.ravel(), page, True), 0, str) == ""
            summed = (1.0 * each.cumsum(axis=0).ravel() for each in (y, n))
            rows = Totals(*summed, page, True)
            plain = "are running totals" in overlap(rows, 0, str)
            assert plain or (np.ptp(mean) and "--cumulative page" in doubt(rows))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([3, 10, 300]), st.integers(3, 80))
def test_ordinary_totals_are_never_taken_for_sums(seed, most, rows):
    rng = np.random.default_rng(seed)
    n, keys = rng.integers(1, most + 1, rows), {"page": 1.0 * rng.integers(3, size=rows)}
    assert overlap(Totals(1.0 * rng.binomial(n, 0.2), 1.0 * n, keys, True), 0, str) == ""


def test_running_totals_that_come_day_by_day():
    def both(**more):
        yield ep.Monitor("sales ~ page", "binomial", trials="visits", method="variational", **more)
        yield ep.Experiment("page", [*"AB"], ep.Metric("sales", trials="visits"), **more)

    frame = running(days())
    for clean, declared, undeclared, sure in zip(
        both(), both(cumulative=True), both(), both(cumulative=False), strict=True
    ):
        with pytest.raises(ep.InputError, match="running totals"):
            for k in range(0, 8, 2):
                undeclared.update(frame[k : k + 2])
        for k in range(0, 24, 2):
            clean.update(days()[k : k + 2]), declared.update(frame[k : k + 2])
        assert declared.history().equals(clean.history()) and sure.update(frame).rows_read == 24
        with pytest.raises(ep.InputError, match="'visits' falls at row 0"):
            declared.update(frame[:2], allow_repeat=True)


def test_a_total_among_counts_with_no_size_is_named():
    frame = pd.concat([days(), days().groupby("page").sum().reset_index()], ignore_index=True)
    with pytest.raises(ep.InputError, match="row 24, row 25"):
        ep.Monitor("sales ~ page", "poisson").update(frame)


def test_a_term_for_each_day_in_a_file_that_grows(answer):
    command = f"{RUN} binomial --trials visits --focus page --formula"
    days(3).to_csv("a.csv", index=False)
    answer(f"{command} sales~page+C(date) --state old.json")
    term = "\"sales ~ page + C(date, levels=dates('2025-03-01', 28))\" --state s.json"
    answer(f"{command} {term}")
    pd.concat([days(3), days(6)[6:]]).to_csv("a.csv", index=False)
    assert "levels=dates('2025-03-01', DAYS)" in answer(
        f"{command} sales~page+C(date) --state old.json"
    )
    grown, whole = (
        answer(f"{command} {each}")["coefficients"]["page[T.B]"]
        for each in (term, "sales~page+C(date)")
    )
    assert grown["estimate"] == pytest.approx(whole["estimate"]) and grown["upper"] < 1
    assert answer(f"{command} {term}")["warnings"] == []
    assert "22 more, unbounded" in answer(f"{command} {term}", text=True)
    monitor = ep.Monitor(
        "bought ~ C(day, levels=range(1, 4)) + C(date, levels=dates('2025-03-01', 9))"
    )
    assert len(monitor.update(buyers().assign(day=2)).summary()) == 11


def test_frequencies_equal_their_units(answer):
    frame = buyers(2000)
    frame.to_csv("clean.csv", index=False)
    frame.groupby(["page", "bought"]).size().rename("count").reset_index().to_csv(
        "a.csv", index=False
    )
    command = f"{RUN} bernoulli --formula bought~page --prior-scale 2"
    found = answer(f"{command} --weights count")
    own, wanted = (
        each["coefficients"]["page[T.B]"] for each in (found, answer(command, "clean.csv"))
    )
    assert own["joint"] == pytest.approx(wanted["joint"]) and (found["n"], found["warnings"]) == (
        2000,
        [],
    )
    width = wanted["upper"] - wanted["lower"]  # a focus reads the order, which moves it a little
    assert own["upper"] - own["lower"] == pytest.approx(width, 0.03)
    assert "no looks within" in answer(f"{command} --weights count --look-every 2")
    assert (
        "--weights" in answer(f"{RUN} binomial --formula bought~page --trials count")["warnings"][0]
    )
    command = "experiment --arm page --split A,B --metric bought"
    frame.assign(day=1).to_csv("clean.csv")
    assert same(
        answer(f"{command} --weights count"), answer(f"{command} --period day", "clean.csv")
    )
    pd.DataFrame({"page": [*"AB"], "bought": 1, "count": 1.5}).to_csv("a.csv")
    assert "survey weight" in answer(f"{RUN} bernoulli --formula bought~page --weights count")


def test_frequencies_by_day_keep_their_order_and_their_state(tmp_path):
    rng, late = np.random.default_rng(0), np.arange(20_000) >= 10_000
    arm, y = (1 * (rng.random(20_000) < np.where(late, b, a)) for a, b in ((0.1, 0.5), (0.05, 0.1)))
    units = pd.DataFrame({"day": np.arange(20_000) // 2000, "arm": arm, "y": y})
    frame = units.groupby([*units]).size().rename("count").reset_index()
    whole = ep.Monitor("y ~ arm", focus="arm", weights="count", method="variational")
    whole.update(frame[:20]).save(tmp_path / "s.json")
    resumed = ep.Monitor.load(tmp_path / "s.json").catch_up(frame)
    assert resumed.history().equals(whole.catch_up(frame).history())
    assert "allocation of arm" in resumed.warnings[0]


def test_a_rate_times_its_trials(answer):
    frame = days(40).assign(rate=lambda f: f["sales"] / f["visits"])
    assert (frame["rate"] * frame["visits"] != frame["sales"]).any()
    frame.assign(rounded=frame["rate"].round(4)).to_csv("a.csv", index=False)
    clean, command = answer(TOTALS[0]), f"{RUN} binomial --trials visits --formula"
    assert same(answer(f"{command} I(rate*visits)~page"), clean)
    assert "round(rounded * visits)" in answer(f"{command} rounded~page")
    assert same(answer(f"{command} round(rounded*visits)~page"), clean)
    message = answer(TOTALS[1].replace("sales", "rate"))
    assert "rate:holds=mean" in message and "bounds" not in message
    assert same(answer(TOTALS[1].replace("sales", "rate:holds=mean")), answer(TOTALS[1]))


def test_polars_and_arrow_tables():
    def both(rows):
        monitor = ep.Monitor("bought ~ page + days(date)", method="variational").update(rows)
        return monitor.summary(), ep.Experiment("page", [*"AB"], "bought").catch_up(rows).summary()

    frame = (
        buyers()
        .astype({"bought": "Int64"})
        .mask(lambda f: (f.index == 150)[:, None] & (f.columns == "bought"))
    )
    for rows in pyarrow.table(frame), polars.from_pandas(frame):
        for found, wanted in zip(both(rows), both(frame), strict=True):
            pd.testing.assert_frame_equal(found, wanted)
    with pytest.raises(ep.InputError, match="collect"):
        both(polars.from_pandas(frame).lazy())


def test_indexes_that_disagree_are_refused():
    X, y = pd.DataFrame({"one": 1.0, "x": np.arange(6.0)}), pd.Series([0, 0, 1, 0, 1, 1])
    for first, second in (X, y[::-1]), (X[::-1], y), (X[1:5], y[2:]):
        with pytest.raises(ep.InputError, match="different indexes"):
            ep.ConfidenceSequence("bernoulli").update(first, second)
    assert ep.ConfidenceSequence("bernoulli").update(X[::2], y[::2].reset_index(drop=True)).n == 3
    assert ep.ConfidenceSequence("bernoulli").update(X[::-1], y[::-1]).n == 6


def test_the_true_cause_is_named(answer, tmp_path):
    (tmp_path / "s.json").touch()
    for call, cause in [
        (lambda: ep.ConfidenceSequence("poisson").update(sparse.eye(2).tocsr(), [1, 2]), "sparse"),
        (lambda: ep.Monitor("y ~ x + (1 | site)"), "random effects"),
        (lambda: ep.model_evidence({}), "pm.Model or a bambi.Model, not a builtins.dict"),
        (lambda: ep.Monitor.load("s.json"), "is empty"),
    ]:
        with pytest.raises(ep.InputError, match=cause):
            call()
    days().to_csv("a.csv", index=False)
    assert "'s.json' is empty: restore" in answer(f"{TOTALS[0]} --state s.json")
    (tmp_path / "a.csv").write_bytes(gzip.compress(b"page,spend\n"))
    assert "compressed" in answer(UNITS[0])


@pytest.mark.parametrize("command", TOTALS)
def test_no_file_is_destroyed(answer, tmp_path, monkeypatch, command):
    days().to_csv("a.csv", index=False)
    os.link("a.csv", "link.html")
    answer(f"{command} --state s.json --report r.html")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "different files" in answer(f"{command} --report link.html")
    assert "is a state file" in answer(f"{command} --report s.json")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "'r.html': No space left" in answer(f"{command} --delta 0.1 --report r.html")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_folder_is_flushed_after_the_rename(tmp_path, monkeypatch):
    flushed, path = [], tmp_path / "s.json"
    monkeypatch.setattr(os, "fsync", lambda fd: flushed.append((os.path.isdir(fd), path.exists())))
    ep.Monitor("y ~ x").save(path)
    assert flushed == [(False, False), (True, True)]


def test_the_terminal_says_what_is_so(answer):
    days().to_csv("a.csv", index=False)
    both = f"{TOTALS[0]} --focus page --contrast page[T.B]"
    text, units = answer(both, text=True), f"{days()['visits'].sum():,} units in 24 rows"
    assert (
        text.index(units)
        < text.index("against A")
        < text.index("After " + units)
        < text.index("Radius")
    )
    assert "page[T.B] (joint)" in text and "separate " not in text
    assert "page[T.A]" in answer(f"{TOTALS[0]} --reference B")["coefficients"]
    assert "page[T.A]" in answer(f"{TOTALS[0]} --reference page=B")["coefficients"]
    assert "there are 'A', 'B'" in answer(f"{TOTALS[0]} --reference c")
    buyers().to_csv("a.csv", index=False)
    found = answer(f"{UNITS[0]} --focus page --bound exact")["coefficients"]
    assert found["page[T.B]"]["interval"] == "focused"
    text = " ".join(answer(f"{UNITS[0]} --focus page --oblivious", text=True).split())
    assert "no covariate may depend on earlier outcomes" in text


def test_totals_that_may_be_running_are_mentioned():
    n = np.repeat([100, 200, 400, 800], 2)
    frame = pd.DataFrame({"page": [*"AB"] * 4, "visits": n, "sales": [5, 7, 9, 12, 22, 19, 38, 45]})
    monitor = ep.Monitor("sales ~ page", "binomial", trials="visits").update(frame)
    assert "move one way" in monitor.findings().conclusion and monitor.warnings == ()
    x = ep.Experiment("page", [*"AB"], ep.Metric("sales", trials="visits")).update(frame)
    assert "move one way" in x.warnings[0]


def segments():
    return pd.concat(
        [days(seed=k).assign(city=city) for k, city in enumerate("xy")], ignore_index=True
    )


@pytest.mark.parametrize("command", TOTALS)
def test_running_totals_in_other_layouts_and_under_wrong_options(answer, command):
    running(days())[::-1].drop(columns="date").to_csv("a.csv", index=False)
    assert "give the oldest rows first, and just --cumulative page" in answer(command)
    running(days()).assign(day=np.arange(24) // 2).to_csv("a.csv", index=False)
    for wrong in "sales", "visits", "date":
        assert "cannot tell one series" in answer(f"{command} --cumulative {wrong}")
    assert "are running totals" in answer(f"{command} --cumulative page --cumulative day")
    summed = segments().assign(**segments().groupby(["page", "city"])[["visits", "sales"]].cumsum())
    for order in ["city", "date"], ["city", "page"], ["date", "city"]:
        summed.sort_values(order, kind="stable").to_csv("a.csv", index=False)
        assert "are running totals" in answer(command)
    segments().sort_values(order, kind="stable").to_csv("clean.csv", index=False)
    found = answer(f"{command} --cumulative page --cumulative city")
    assert same(found, answer(command, "clean.csv"))


def test_running_totals_with_no_trials(answer):
    running(days()).to_csv("a.csv", index=False)
    assert "--cumulative page" in answer(f"{RUN} poisson --formula sales~page")
    assert "move one way" in answer(f"{RUN} gaussian --formula sales~page")["conclusion"]


@pytest.mark.parametrize("command", TOTALS)
def test_subtotals_and_totals_that_do_not_add_up(answer, command):
    both = segments().groupby(["date", "page"]).sum().reset_index().assign(city="z")
    pd.concat([segments(), both]).sort_values(["date", "page", "city"]).to_csv("a.csv", index=False)
    assert "line 4, line 7" in answer(command)
    total = days().groupby("page").sum().reset_index().assign(date="Week total")
    pd.concat([days()[2:], total]).to_csv("a.csv", index=False)
    found = answer(command)
    assert "line 24, line 25" in found["warnings"][-1] and found["rows"]["read"] == 22
    pd.concat([days(), total.assign(date="March")]).to_csv("a.csv", index=False)
    assert "line 26, line 27" in (message := answer(command)) and "--skip-marked" in message
    assert answer(f"{command} --skip-marked March")["rows"]["read"] == 24


@pytest.mark.parametrize("command", TOTALS)
def test_frequencies_as_trials_are_mentioned(answer, command):
    both = days().assign(visits=days()["sales"], sales=1), days().assign(sales=0)
    pd.concat(both).sort_values("date", kind="stable").to_csv("a.csv", index=False)
    assert "--weights" in " ".join(answer(command)["warnings"])


def test_frequencies_sorted_by_outcome_and_a_ramp_sorted_by_arm():
    frame = buyers(4000).assign(day=lambda f: f.index // 400)
    rows = frame.groupby(["page", "bought", "day"]).size().rename("count").reset_index()
    monitor = ep.Monitor("bought ~ page", focus="page", weights="count").update(rows)
    assert monitor.warnings == () and monitor.summary()["p_value"].iloc[1] > 0.05
    frame["bought"] *= (frame["day"] > 4) | (frame.index % 2 == 0)
    by_arm = frame.sort_values("page", kind="stable")
    found = ep.Monitor("bought ~ page").update(by_arm[["bought", "page"]]).findings()
    assert found.guarantee_in_doubt and "the order of page" in found.warnings[0]
    timed, wanted = (ep.Monitor("bought ~ page").update(f).summary() for f in (by_arm, frame))
    pd.testing.assert_frame_equal(timed, wanted)


@pytest.mark.parametrize("seed", range(5))
def test_tables_with_a_trend_are_no_running_totals(seed):
    rng, k, left, months = np.random.default_rng(seed), np.arange(30), 50_000, []
    for hazard in 1 / (1 + np.exp(1 + 0.7 * np.log(k[1:13]))):
        months.append((left, rng.binomial(left, hazard)))
        left -= months[-1][1]
    bands = 1000 + 500 * k[:8]
    for y, size in [
        np.transpose(months)[::-1],
        (rng.binomial(bands, 1 / (1 + np.exp(4 - 0.25 * k[:8]))), bands),
        (rng.poisson(200 * 1.1 ** k[:15]), None),
        (rng.poisson(20_000 * 0.9**k), None),
    ]:
        assert (
            overlap(Totals(1.0 * y, None if size is None else 1.0 * size, {}, True), 0, str) == ""
        )


def test_one_series_of_running_totals_and_decimals_beside_a_zero(answer):
    frame = days().query("page == 'A'").assign(day=range(12))
    frame.to_csv("clean.csv"), running(frame).to_csv("a.csv")
    command = f"{RUN} binomial --formula sales~day --trials visits"
    assert "--cumulative ''" in answer(command)
    assert same(answer(f"{command} --cumulative ''"), answer(command, "clean.csv"))
    buyers().assign(spend=["0", "2.961", "1.250", "3.114"] * 50).to_csv("a.csv")
    assert answer(UNITS[0])["n"] == 200


@pytest.mark.parametrize("seed", range(3))
def test_wild_counts_in_many_batches_are_never_taken_for_sums(seed):
    rng = np.random.default_rng(seed)
    y, page = 1.0 * rng.negative_binomial(0.5, 0.12, 1500), 1.0 * (rng.random(1500) < 0.2)
    for stop in range(10, 1500, 10):
        assert overlap(Totals(y[:stop], None, {"page": page[:stop]}, True), stop - 10, str) == ""


def test_a_total_under_a_long_table_is_named():
    frame = days(2000)
    frame = pd.concat([frame, frame.groupby("page").sum().reset_index()], ignore_index=True)
    with pytest.raises(ep.InputError, match="row 4000, row 4001"):
        ep.Monitor("sales ~ page", "binomial", trials="visits").update(frame)
