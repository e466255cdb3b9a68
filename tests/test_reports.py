"""The two HTML reports, as a committee reads them."""

import base64
import datetime
import html
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ewa_pp as ep
from ewa_pp.experiment import findings
from ewa_pp.report import ticks
from ewa_pp.report.forest import Axis, Row, in_words

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.MonitorWarning")
PRIVATE = r"focused|joint|radius|e-value|anytime|futile|δ|stake|forecaster|R-hat|\binf\b|\bnan\b"


def shop(n=4000, gain=0.1):
    rng = np.random.default_rng(0)
    page, age = rng.choice([*"AB"], n), rng.normal(size=n)
    bought = rng.random(n) < 0.2 + gain * (page == "B")
    profit = rng.normal(-1, 1, n).clip(-5, 5)
    return pd.DataFrame({"page": page, "age": age, "bought": 1 * bought, "profit": profit})


def experiment(metrics="bought", **options):
    return ep.Experiment("page", [*"AB"], metrics, **options)


@pytest.fixture
def written(tmp_path):
    def write(analysis, **options):
        analysis.report(tmp_path / "r.html", **options)
        return (tmp_path / "r.html").read_text("utf-8")

    return write


def words(page):
    """The text of the main part."""
    main = page[page.index("<main>") : page.index("</main>")]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def decision(page):
    return html.unescape(re.search(r'class="decision">(.*?)</p>', page)[1])


def marks(page):
    """The place of each tick of the first axis, by its text."""
    scale = re.search(r'class="scale last".*?</svg>', page, re.S)[0]
    return {text: float(x) for x, text in re.findall(r'<text x="([\d.]+)%"[^>]*>(.*?)<', scale)}


def bar(page):
    found = re.search(r'class="span" x1="([\d.]+)%" x2="([\d.]+)%".*?cx="([\d.]+)%"', page, re.S)
    return [*map(float, found.groups())]


def rescored(monkeypatch, change):
    """Have the page see a scorecard with the fields that `change` gives."""
    real = findings.scorecard
    monkeypatch.setattr(findings, "scorecard", lambda r: replace(real(r), **change(real(r))))


def test_the_parts_come_in_order_with_no_private_term(written):
    x = experiment().catch_up(shop(), 1000)
    monitor = ep.Monitor("bought ~ page + age", focus="page").catch_up(shop(), 1000)
    order = ["Results", "Intervals over time", "Counts by arm", "The plan", "Checks"]
    for page in (written(x), written(monitor)):
        assert re.findall(r"<h2>(.*?)</h2>", page)[:5] == order
        assert page.index('class="decision"') < page.index("<h2>") and page.count('"panel"') == 1
        assert decision(page).endswith(".") and ". " not in decision(page)
        assert not re.search(PRIVATE, words(page), re.I)
        day = datetime.date.fromisoformat(re.search(r'datetime="(.*?)"', page)[1])
        assert abs((datetime.date.today() - day).days) <= 1
    assert (
        decision(page) == "The data show that page = B (against A) goes with higher odds of bought."
    )
    terms = page[page.index("<h3>Terms") :]
    assert all(term in terms for term in ("Radius", "Joint set", "Anytime p", "Log e", "δ"))


@pytest.mark.parametrize(
    ("better", "rows", "claim"),
    [
        ("higher", 4000, "support adopting B (higher on bought), taking higher values as good."),
        ("lower", 4000, "speak against B (higher on bought), taking lower values as good."),
        ("higher", 60, "are not yet enough to decide on B, taking higher values as good."),
    ],
)
def test_the_decision_says_which_way_is_good(written, better, rows, claim):
    x = experiment(ep.Metric("bought", better=better)).update(shop()[:rows])
    page = written(x)
    assert decision(page) == f"Compared with A, the results {claim}"
    assert (x.findings().conclusion in words(page)) == (rows == 60)


def test_a_failed_check_comes_first_and_nothing_is_drawn(written):
    page = written(ep.Experiment("page", {"A": 0.3, "B": 0.7}, "bought").catch_up(shop(), 1000))
    assert decision(page).startswith("No decision") and "<svg" not in page and "<img" not in page
    assert page.index("Sample-ratio mismatch") < page.index("<h2>")
    assert "Anytime p A p-value that" in words(page)


def test_a_monitors_warnings_name_an_effect_as_its_plot_does(written):
    rng, share = np.random.default_rng(0), np.linspace(0.1, 0.9, 3000)
    arm = np.where(rng.random(3000) < share, "b", "a")
    monitor = ep.Monitor("y ~ arm").update(
        pd.DataFrame({"arm": arm, "y": rng.random(3000) < share})
    )
    assert "arm[T.b]" in monitor.warnings[0]  # as in the terminal's table
    text = words(written(monitor))
    assert "llocation of arm = b (against a)" in text and "[T." not in text


def test_no_gain_is_not_given_more_units(written):
    x = experiment(ep.Metric("bought", baseline=0.2), horizon=1000).update(shop(1500, gain=0.02))
    assert x.summary()["decision"].tolist() == ["futile"]
    results = words(written(x)).split(" Results ")[1]
    assert "no gain shown" in results and not re.search("futile|more units", results)


def test_bars_and_margins_stand_where_the_ticks_say(written):
    x = experiment(ep.Metric("bought", margin=0.02)).update(shop())
    page, row = written(x), x.summary().iloc[0]
    zero, step = marks(page)["0%"], (marks(page)["+50%"] - marks(page)["0%"]) / 0.5
    lifts = row[["lift_lower", "lift_upper", "lift"]].to_numpy(float)
    assert bar(page) == pytest.approx(zero + step * lifts, abs=0.1)
    width = float(re.search(r'class="band".*?width="([\d.]+)%"', page)[1])
    assert width == pytest.approx(2 * step * 0.02 / row["control_mean"], abs=0.1)
    monitor = ep.Monitor("bought ~ page").catch_up(shop(), 1000)
    page, row = written(monitor), monitor.summary().iloc[1]
    one, step = marks(page)["1"], (marks(page)["2"] - marks(page)["1"]) / math.log(2)
    logs = row[["running_lower", "running_upper", "estimate"]].to_numpy(float)
    assert bar(page) == pytest.approx(one + step * logs, abs=0.1)


def test_a_metric_with_no_relative_change_has_its_own_scale(written):
    page = written(experiment(["bought", ep.Metric("profit", (-5, 5))]).update(shop()))
    _, relative, own = page.split('"panel"')
    assert "profit" not in relative and "profit" in own and "in its own units" in own


@pytest.mark.parametrize("count", [5, 45])
def test_leads_stand_apart_and_leave_the_axis_and_the_decision(written, monkeypatch, count):
    x = experiment().catch_up(shop(), 2000)
    alone = written(x)

    def with_leads(found):
        lead = found.scores[0]._replace(lift_upper=9.0, decision="exploratory", exploratory=True)
        leads = [lead._replace(arm=f"B [group {k}]") for k in range(count)]
        return {
            "scores": [*found.scores, leads[0]._replace(decision="exploratory: worse"), *leads[1:]]
        }

    rescored(monkeypatch, with_leads)
    page = written(x)
    main, leads = page.split("<h3>Exploratory results")
    assert decision(page) == decision(alone) and marks(main) == marks(leads) == marks(alone)
    assert "B [group" not in main and page.count("<img") == 1
    assert leads.count('class="arrow"') == (count if count < 40 else 1)
    assert ("<details>" in leads) == (count > 40) and f"B [group {count - 1}]" in leads


def test_the_plan_has_what_was_fixed_in_advance(written, monkeypatch):
    metrics = [
        ep.Metric("bought", baseline=0.2, margin=0.01),
        ep.Metric("profit", (-5, 5), sd=1, margin="5%", guardrail=True),
    ]
    x = experiment(metrics, horizon=4000, covariates="age", delta=0.1).catch_up(shop(), 2000)
    text = words(written(x))
    for part in (
        "A (control) and B, in equal shares",
        "bought: decides the result; higher is better; margin 1 point ",
        "profit: guardrail; higher is better; clipped to between -5 and 5; margin 5% of",
        "Planned size 4,000 units Confidence level 90%",
        "Adjusted for age",
        "looks are not combined",
    ):
        assert part in text

    def designed(found):
        first, second = found.settings["metrics"]
        design = {"last_look": 4000, "block_size": 4, "strata": ["site"], "cluster": "ward"}
        return {"settings": found.settings | design | {"metrics": [first | {"per": "n"}, second]}}

    rescored(monkeypatch, designed)
    text = words(written(x))
    assert "each ward assigned at random, with all its units, in blocks of 4, separately" in text
    assert "(higher on bought per n" in text and "the last look is at 4,000" in text
    assert "steady over time" in text and "not combined" not in text


def test_the_source_is_named_without_its_folder_and_is_never_saved(written, tmp_path):
    (folder := tmp_path / "secret").mkdir()
    shop()[:900].to_csv(file := folder / "sales.csv", index=False)
    x = experiment()
    assert "Source: no rows yet" in written(x)
    assert "Source: sales.csv ·" in written(x.update(file)) and "secret" not in written(x)
    with pytest.raises(ep.InputError):
        x.update(shop().drop(columns="page"))
    assert "Source: sales.csv ·" in written(x)
    x.save(state := tmp_path / "x.json")
    assert b"sales.csv" not in state.read_bytes()
    x = ep.Experiment.load(state)
    assert "Source: a saved state" in written(x)
    assert "Source: a data frame, added to earlier rows" in written(x.update(shop()[900:]))


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("experiment --arm page --split A,B --metric bought", "a.csv"),
        ("experiment --arm page --split A,B --metric bought --pool", "a.parquet"),
        ("run --formula bought~page --family bernoulli", "a.csv"),
    ],
)
def test_the_commands_give_the_title_and_the_file(answer, tmp_path, command, file):
    shop(500).to_csv("a.csv", index=False)
    shop(500).to_parquet("a.parquet")
    assert "give --report" in answer(f"{command} --title T", file)
    answer(f"{command} --report r.html --title '<b>May</b>'", file)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<h1>&lt;b&gt;May&lt;/b&gt;</h1>" in page and f"Source: {file} ·" in page


def test_the_charts_have_round_ticks(written):
    page = written(ep.Monitor("bought ~ page").catch_up(shop(), 500))
    chart = base64.b64decode(re.search(r'base64,([^"]*)', page)[1]).decode()
    numbers = re.findall(r">([\d.,]+)</text>", chart)
    assert {"1", "2", "2,000"} <= {*numbers}
    assert all(len(re.sub(r"\D", "", each).strip("0")) <= 2 for each in numbers)


@pytest.mark.parametrize(
    ("low", "high", "wanted"),
    [
        (0.15, 6, [0.2, 0.5, 1, 2, 5]),
        (0.75, 1.25, [0.8, 0.9, 1, 1.1, 1.2]),
        (0.005, 200, [0.01, 0.1, 1, 10, 100]),
        (1e-25, 1e25, [1e-20, 1e-10, 1, 1e10, 1e20]),
    ],
)
def test_ratios_are_round(low, high, wanted):
    assert ticks.ratios(math.log(low), math.log(high)) == pytest.approx(wanted, rel=1e-12, abs=0)


def test_one_wide_interval_runs_off_the_axis():
    ends = (-1, 2), (0, 2), (-1, 500), (-math.inf, 1)
    rows = [Row("", 0.5, *pair, [], "") for pair in ends]
    axis = Axis.around(rows, "")
    assert axis.high < 4 and [text for _, text in axis.ticks] == ["−1", "0", "+1", "+2"]
    assert [axis.bar(row).cut for row in rows[1:]] == [(False, False), (False, True), (True, False)]
    assert axis.bar(Row("", 0.5, -math.inf, math.inf, [], "")) is None
    assert in_words("-1e-05 (-inf to +inf)") == "−1e-05 (no lower limit to no upper limit)"
