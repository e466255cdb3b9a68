"""Files as they come. Each gives the clean file's result, or a message whose option mends it."""

import gzip
import json
import os
import re
import shlex
import sys

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from hypothesis import given, settings, strategies as st
from scipy import sparse

import ewa_pp as ep
from ewa_pp import cli
from ewa_pp.analysis.overlap import doubt, overlap
from ewa_pp.analysis.totals import Totals

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.MonitorWarning")
RUN = "run --method variational --family"
TOTALS = [
    f"{RUN} binomial --formula sales~page --trials visits",
    "experiment --arm page --split A,B --metric sales --trials visits",
]
UNITS = [
    f"{RUN} gaussian --formula spend~page",
    "experiment --arm page --split A,B --metric spend:bounds=0..2e6",
]


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """The results of a command as JSON, or else its message."""
    monkeypatch.chdir(tmp_path)

    def call(command, file="a.csv", text=False):
        arguments = [*shlex.split(command), file, *["--json"] * (not text)]
        monkeypatch.setattr(sys, "argv", ["ewa-pp", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        assert stop.value.code in (0, 2)
        return err if stop.value.code else out + err if text else json.loads(out)

    return call


def numbers(found):
    rows = found.get("scores") or found["coefficients"].values()
    return pytest.approx([row[end] for row in rows for end in ("lower", "upper")], 1e-6)


def same(first, second):
    return numbers(first).expected == numbers(second)


def days(count=12, seed=0):
    rng, dates = np.random.default_rng(seed), pd.date_range("2025-03-01", periods=count)
    visits = rng.poisson(1000, 2 * count)
    frame = pd.DataFrame({"date": dates.astype(str).repeat(2), "page": [*"AB"] * count})
    return frame.assign(visits=visits, sales=rng.binomial(visits, 0.05))


def running(frame):
    return frame.assign(**frame.groupby("page")[["visits", "sales"]].cumsum())


def buyers(n=200):
    rng = np.random.default_rng(0)
    page, date = rng.choice([*"AB"], n), pd.date_range("2025-03-01", periods=n, freq="h")
    spend, bought = rng.integers(700, 1300, n), rng.integers(2, size=n)
    return pd.DataFrame({"date": date, "page": page, "bought": bought, "spend": spend})


def suggested(message):
    """The options in a message, as a user would paste them."""
    pattern = r"""--(?:thousands|decimal|strip|cumulative|skip-marked) (?:"[^"]"|'[^']+'|\w+)"""
    return " ".join(re.findall(pattern, message))


@pytest.mark.parametrize("command", TOTALS)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (running, "running totals"),
        (
            lambda f: pd.concat([f, f.groupby("page").sum().reset_index().assign(date="Total")]),
            "line 26, line 27",
        ),
        (
            lambda f: pd.concat([f.groupby("page").sum().reset_index().assign(date="Total"), f]),
            "line 2, line 3",
        ),
        (lambda f: pd.concat([f, f.sum().to_frame().T.assign(date="", page="Total")]), "line 26"),
        (
            lambda f: pd.concat(
                [f, f.groupby("date").sum().reset_index().assign(page="Total")]
            ).sort_values(["date", "page"]),
            "line 4",
        ),
    ],
)
def test_rows_that_overlap_are_refused_with_an_option_that_mends_them(run, command, change, cause):
    days().to_csv("clean.csv", index=False)
    change(days()).replace({"date": {d: d[-2:] for d in days()["date"]}}).to_csv(
        "a.csv", index=False
    )
    assert cause in (message := run(command))
    assert same(run(f"{command} {suggested(message)}"), run(command, "clean.csv"))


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


@pytest.mark.parametrize("command", UNITS)
@pytest.mark.parametrize(
    ("write", "wrong"),
    [
        ("{:,}".format, "--decimal"),
        (lambda x: f"{x:,}".replace(",", "."), "none"),
        (lambda x: f"{x:,}".replace(",", "\u202f"), "--decimal"),
        (lambda x: f"{x:,}".replace(",", "’"), "--decimal"),
        (lambda x: f"{x:,.2f}".translate({44: ".", 46: ","}), "none"),
        ("{},0".format, "--thousands"),
        *(
            (form.format, "C(")
            for form in ("¥{}", "₹{}", "R$ {}", "CHF {}", "{} mg", "{} €", "{}%")
        ),
        ("${:,}".format, "--decimal"),
    ],
)
def test_numbers_with_marks_are_refused_with_options_that_mend_them(run, command, write, wrong):
    buyers().to_csv("clean.csv", index=False)
    buyers().assign(spend=buyers()["spend"].map(write)).to_csv("a.csv", index=False)
    found, options = run(command), ""
    for _ in range(2):
        if isinstance(found, str):
            assert wrong not in found
            options += f" {suggested(found)}"
            found = run(command + options)
    assert options and same(found, run(command, "clean.csv"))


@pytest.mark.parametrize("form", ["¥{}", "₹{}", "R$ {}", "CHF {}", "{} mg", "{:,}"])
def test_a_covariate_with_marks_is_no_factor(form):
    frame = buyers().assign(spend=lambda f: (f["spend"] // 20 * 20).map(form.format))
    with pytest.raises(ep.InputError, match="which is not a number"):
        ep.Monitor("bought ~ page + spend").update(frame)


def test_what_only_looks_marked_is_read_as_before(run):
    frame = buyers().assign(
        dose=["5 mg", "10 mg"] * 100, site=[f"Site {k % 20}" for k in range(200)]
    )
    frame.assign(spend=frame["spend"] / 1000).to_csv("a.csv", index=False)
    assert len(run(f"{RUN} gaussian --formula spend~dose+site")["coefficients"]) == 21
    frame.assign(spend=[f"{k} mg" if k % 9 else "2 g" for k in frame["spend"]]).to_csv("a.csv")
    assert "--strip" not in run(UNITS[0])
    frame.assign(spend=[950, "1.175"] * 100).to_csv("a.csv")
    assert (
        "looks like thousands" in run(UNITS[0]) and run(f"{UNITS[0]} --thousands none")["n"] == 200
    )


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y-%m-%dT%H:%M+01:00"]
)
def test_dates_are_named_and_can_be_compared_and_be_a_trend(run, form):
    frame = buyers()
    day = (frame["date"] - frame["date"][0]).dt.total_seconds() / 86400
    day = day if "%H" in form else np.floor(day)
    frame.assign(date=frame["date"].dt.strftime(form), day=day).to_csv("a.csv", index=False)
    command, iso = f"{RUN} bernoulli --formula", form.startswith("%Y")
    message = run(f"{command} bought~page+date")
    assert "holds dates" in message and ("--date-format" in message) != iso
    terms = "days(date, '2025-03-01') + I(date > '2025-03-03')"
    dated = run(f'{command} "bought ~ {terms}"' + f" --date-format '{form}'" * (not iso))
    assert same(dated, run(f'{command} "bought ~ day + I(day >= 3)"'))
    assert iso or "not an ISO date" in run(f"{command} bought~days(date)")


def test_a_term_for_each_day_in_a_file_that_grows(run):
    command = f"{RUN} binomial --trials visits --focus page --formula"
    days(3).to_csv("a.csv", index=False)
    run(f"{command} sales~page+C(date) --state old.json")
    term = "\"sales ~ page + C(date, levels=dates('2025-03-01', 28))\" --state s.json"
    run(f"{command} {term}")
    pd.concat([days(3), days(6)[6:]]).to_csv("a.csv", index=False)
    assert "levels=dates('2025-03-01', DAYS)" in run(
        f"{command} sales~page+C(date) --state old.json"
    )
    grown, whole = (
        run(f"{command} {each}")["coefficients"]["page[T.B]"]
        for each in (term, "sales~page+C(date)")
    )
    assert grown["estimate"] == pytest.approx(whole["estimate"]) and grown["upper"] < 1
    assert run(f"{command} {term}")["warnings"] == []
    assert "22 more, unbounded" in run(f"{command} {term}", text=True)
    monitor = ep.Monitor(
        "bought ~ C(day, levels=range(1, 4)) + C(date, levels=dates('2025-03-01', 9))"
    )
    assert len(monitor.update(buyers().assign(day=2)).summary()) == 11


def test_frequencies_equal_their_units(run):
    frame = buyers(2000)
    frame.to_csv("clean.csv", index=False)
    frame.groupby(["page", "bought"]).size().rename("count").reset_index().to_csv(
        "a.csv", index=False
    )
    command = f"{RUN} bernoulli --formula bought~page --prior-scale 2"
    found = run(f"{command} --weights count")
    own, wanted = (each["coefficients"]["page[T.B]"] for each in (found, run(command, "clean.csv")))
    assert own["joint"] == pytest.approx(wanted["joint"]) and (found["n"], found["warnings"]) == (
        2000,
        [],
    )
    width = wanted["upper"] - wanted["lower"]  # a focus reads the order, which moves it a little
    assert own["upper"] - own["lower"] == pytest.approx(width, 0.03)
    assert "no looks within" in run(f"{command} --weights count --look-every 2")
    assert "--weights" in run(f"{RUN} binomial --formula bought~page --trials count")["warnings"][0]
    command = "experiment --arm page --split A,B --metric bought"
    frame.assign(day=1).to_csv("clean.csv")
    assert same(run(f"{command} --weights count"), run(f"{command} --period day", "clean.csv"))
    pd.DataFrame({"page": [*"AB"], "bought": 1, "count": 1.5}).to_csv("a.csv")
    assert "survey weight" in run(f"{RUN} bernoulli --formula bought~page --weights count")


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


def test_a_rate_times_its_trials(run):
    frame = days(40).assign(rate=lambda f: f["sales"] / f["visits"])
    assert (frame["rate"] * frame["visits"] != frame["sales"]).any()
    frame.assign(rounded=frame["rate"].round(4)).to_csv("a.csv", index=False)
    clean, command = run(TOTALS[0]), f"{RUN} binomial --trials visits --formula"
    assert same(run(f"{command} I(rate*visits)~page"), clean)
    assert "round(rounded * visits)" in run(f"{command} rounded~page")
    assert same(run(f"{command} round(rounded*visits)~page"), clean)
    message = run(TOTALS[1].replace("sales", "rate"))
    assert "rate:holds=mean" in message and "bounds" not in message
    assert same(run(TOTALS[1].replace("sales", "rate:holds=mean")), run(TOTALS[1]))


@pytest.mark.parametrize("command", UNITS)
@pytest.mark.parametrize("cut", [2, 9])
@pytest.mark.parametrize("earlier", [0, 50])
def test_a_last_line_that_is_still_being_written(run, tmp_path, command, cut, earlier):
    lines, path = buyers().to_csv(index=False).splitlines(keepends=True), tmp_path / "a.csv"
    stem, saved = "".join(lines[:101]), f"{command} --state s.json"
    if earlier:
        path.write_text("".join(lines[:earlier]))
        run(saved)
    path.write_text(stem[:-cut] if cut == 2 else stem[: stem.rindex(",") + 1])
    run(saved)
    path.write_text(stem.replace(lines[7], lines[7][:-1] + "1\n"))
    assert "an earlier row has changed" in run(saved)
    path.write_text(stem[:-1])
    assert same(run(saved), run(command)) and run(saved)["rows"]["new"] == 0
    path.write_text("".join(lines))
    assert same(found := run(saved), run(command)) and found["n"] == 200
    path.write_text("".join(lines)[:-2] + "\n")
    assert "an earlier row has changed" in run(saved)
    path.write_text(stem[:-8])
    assert "still being written" in run(command)


@pytest.mark.parametrize("command", TOTALS)
@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "zip", "parquet"])
def test_other_formats(run, tmp_path, command, suffix):
    frame, path = days(), tmp_path / f"a.{suffix}"
    frame.to_csv("a.csv", index=False)
    frame.to_parquet(path) if suffix == "parquet" else frame.to_csv(path, index=False)
    assert run(command, path.name) == run(command)
    (tmp_path / "data").write_bytes(content := path.read_bytes())
    assert "--format" in run(command, "data")
    name = suffix.removeprefix("csv.").replace("gz", "gzip")
    assert run(f"{command} --format {name}", "data") == run(command)
    path.write_bytes(content[: len(content) // 2])
    assert "cannot be read as" in run(command, path.name)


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


def test_the_true_cause_is_named(run, tmp_path):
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
    assert "is empty, so this run starts afresh" in run(f"{TOTALS[0]} --state s.json", text=True)
    (tmp_path / "a.csv").write_bytes(gzip.compress(b"page,spend\n"))
    assert "compressed" in run(UNITS[0])


def test_huge_input_is_refused(run, tmp_path):
    (tmp_path / "a.csv").write_text("page,spend\nA,1\nB," + "1" * 60_000 + "x\n")
    assert "which is not a number" in run(UNITS[0])
    (tmp_path / "a.csv").write_text(
        ",".join(f"x{k}" for k in range(15_000)) + "\n" + "1," * 14_999 + "1\n"
    )
    assert "the limit is 200" in run(f"{RUN} bernoulli --formula x0~.")


@pytest.mark.parametrize("command", TOTALS)
def test_no_file_is_destroyed(run, tmp_path, monkeypatch, command):
    days().to_csv("a.csv", index=False)
    os.link("a.csv", "link.html")
    run(f"{command} --state s.json --report r.html")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "different files" in run(f"{command} --report link.html")
    assert "is a state file" in run(f"{command} --report s.json")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "'r.html': No space left" in run(f"{command} --delta 0.1 --report r.html")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_folder_is_flushed_after_the_rename(tmp_path, monkeypatch):
    flushed, path = [], tmp_path / "s.json"
    monkeypatch.setattr(os, "fsync", lambda fd: flushed.append((os.path.isdir(fd), path.exists())))
    ep.Monitor("y ~ x").save(path)
    assert flushed == [(False, False), (True, True)]


def test_the_terminal_says_what_is_so(run):
    days().to_csv("a.csv", index=False)
    both = f"{TOTALS[0]} --focus page --contrast page[T.B]"
    text, units = run(both, text=True), f"{days()['visits'].sum():,} units in 24 rows"
    assert (
        text.index(units)
        < text.index("against A")
        < text.index("After " + units)
        < text.index("Radius")
    )
    assert "page[T.B] (joint)" in text and "separate" not in text
    assert "page[T.A]" in run(f"{TOTALS[0]} --reference B")["coefficients"]
    assert "page[T.A]" in run(f"{TOTALS[0]} --reference page=B")["coefficients"]
    assert "there are 'A', 'B'" in run(f"{TOTALS[0]} --reference b")
    buyers().to_csv("a.csv", index=False)
    found = run(f"{UNITS[0]} --focus page --bound exact")["coefficients"]
    assert found["page[T.B]"]["interval"] == "focused"
    text = " ".join(run(f"{UNITS[0]} --focus page --oblivious", text=True).split())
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
def test_running_totals_in_other_layouts_and_under_wrong_options(run, command):
    running(days())[::-1].to_csv("a.csv", index=False)
    assert "give the oldest rows first, and just --cumulative page" in run(command)
    running(days()).assign(day=np.arange(24) // 2).to_csv("a.csv", index=False)
    for wrong in "sales", "visits", "date":
        assert "cannot tell one series" in run(f"{command} --cumulative {wrong}")
    assert "are running totals" in run(f"{command} --cumulative page --cumulative day")
    summed = segments().assign(**segments().groupby(["page", "city"])[["visits", "sales"]].cumsum())
    for order in ["city", "date"], ["city", "page"], ["date", "city"]:
        summed.sort_values(order, kind="stable").to_csv("a.csv", index=False)
        assert "are running totals" in run(command)
    segments().sort_values(order, kind="stable").to_csv("clean.csv", index=False)
    found = run(f"{command} --cumulative page --cumulative city")
    assert same(found, run(command, "clean.csv"))


def test_running_totals_with_no_trials(run):
    running(days()).to_csv("a.csv", index=False)
    assert "--cumulative page" in run(f"{RUN} poisson --formula sales~page")
    assert "move one way" in run(f"{RUN} gaussian --formula sales~page")["conclusion"]


@pytest.mark.parametrize("command", TOTALS)
def test_subtotals_and_totals_that_do_not_add_up(run, command):
    both = segments().groupby(["date", "page"]).sum().reset_index().assign(city="z")
    pd.concat([segments(), both]).sort_values(["date", "page", "city"]).to_csv("a.csv", index=False)
    assert "line 4, line 7" in run(command)
    total = days().groupby("page").sum().reset_index().assign(date="Week total")
    pd.concat([days()[2:], total]).to_csv("a.csv", index=False)
    assert "line 24, line 25" in (message := run(command))
    assert run(f"{command} {suggested(message)}")["rows"]["read"] == 22


@pytest.mark.parametrize("command", TOTALS)
def test_a_short_last_cell_and_frequencies_as_trials_are_mentioned(run, tmp_path, command):
    text = days().to_csv(index=False)
    for cut, mentioned in (1, False), (2, True):
        (tmp_path / "a.csv").write_text(text[:-cut])
        assert ("its last cell is short" in run(command, text=True)) == mentioned
    both = days().assign(visits=days()["sales"], sales=1), days().assign(sales=0)
    pd.concat(both).sort_values("date", kind="stable").to_csv("a.csv", index=False)
    assert "--weights" in " ".join(run(command)["warnings"])


def test_a_few_prices_with_thousands_points(run):
    buyers().assign(spend=["9", "19", "2.900", "4.900"] * 50).to_csv("a.csv", index=False)
    assert "looks like thousands" in run(UNITS[0])


def test_frequencies_sorted_by_outcome_and_a_ramp_sorted_by_arm():
    frame = buyers(4000).assign(day=lambda f: f.index // 400)
    rows = frame.groupby(["page", "bought", "day"]).size().rename("count").reset_index()
    monitor = ep.Monitor("bought ~ page", focus="page", weights="count").update(rows)
    assert monitor.warnings == () and monitor.summary()["p_value"].iloc[1] > 0.05
    frame["bought"] *= (frame["day"] > 4) | (frame.index % 2 == 0)
    found = ep.Monitor("bought ~ page").update(frame.sort_values("page", kind="stable")).findings()
    assert found.guarantee_in_doubt and "the order of page" in found.warnings[0]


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


def test_one_series_of_running_totals_and_decimals_beside_a_zero(run):
    frame = days().query("page == 'A'").assign(day=range(12))
    frame.to_csv("clean.csv"), running(frame).to_csv("a.csv")
    command = f"{RUN} binomial --formula sales~day --trials visits"
    assert "--cumulative ''" in run(command)
    assert same(run(f"{command} --cumulative ''"), run(command, "clean.csv"))
    buyers().assign(spend=["0", "2.961", "1.250", "3.114"] * 50).to_csv("a.csv")
    assert run(UNITS[0])["n"] == 200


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
