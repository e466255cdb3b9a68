"""Parquet files that are pooled as they are read."""

import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import ewa_pp as ep
from ewa_pp.cli import pooled as choosing
from ewa_pp.readers import arrow, hidden, pooling, text

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.MonitorWarning")


def visits(n):
    noise = np.random.default_rng(0).random((n, 4))
    arm, land = np.where(noise[:, 0] < 0.5, "A", "B"), (noise[:, 1] ** 2 * 3).astype(int)
    y, clicks = noise[:, 2] < 0.1 + 0.05 * (arm == "B"), (-np.log(noise[:, 3]) / 3).astype(int)
    return pd.DataFrame({"arm": arm, "land": land, "y": y, "clicks": clicks})


@pytest.mark.parametrize("n", [0, 1, 256, 40_001])
def test_pooling_counts_what_pandas_counts_however_the_file_is_cut(n, tmp_path, monkeypatch):
    frame = visits(n).assign(arm=lambda f: f.arm.mask(f.index % 97 == 5))
    frame.to_parquet(path := tmp_path / "a.parquet", row_group_size=7001)
    found = ep.pool_table(path, ["arm", "y"])
    monkeypatch.setattr(pooling, "_BATCH", 1000)
    pd.testing.assert_frame_equal(ep.pool_table(path, ["arm", "y"]), found)
    block = np.searchsorted(pooling.block_edges(n), frame.index, "right")
    groups = frame.assign(row=frame.index + 1).groupby([block, "arm", "y"], dropna=False).row
    assert dict(found["(units)"]) == dict(zip(groups.min(), groups.size(), strict=True))
    assert found.y.tolist() == frame.y[found.index - 1].tolist()


@pytest.mark.parametrize(("family", "y"), [("bernoulli", "y"), ("poisson", "clicks")])
def test_a_pooled_model_has_the_intervals_of_its_rows(run, family, y):
    visits(30_000).to_parquet("a.parquet")
    job = "run", "a.parquet", "--family", family, "--formula", f"{y} ~ arm + C(land)", "--json"
    whole, pooled = (json.loads(run(*job, *more)[1]) for more in ((), ("--pool",)))
    assert pooled["radius"]["adaptive"] < min(
        1.1 * whole["radius"]["adaptive"], whole["radius"]["exact"] - 5
    )
    job += "--bound", "exact"
    whole, pooled = (json.loads(run(*job, *more)[1]) for more in ((), ("--pool",)))
    assert pooled["n"] < 1000
    for name, effect in whole["coefficients"].items():
        found = pooled["coefficients"][name]
        width = (found["upper"] - found["lower"]) / pooled["widened"].get(name, 1)
        assert width == pytest.approx(effect["upper"] - effect["lower"], 0.05)
        for key in ("estimate", "lower", "upper")[: 1 if name in pooled["widened"] else 3]:
            joint = effect.get("joint", effect)[key]
            assert found.get("joint", found)[key] == pytest.approx(joint, abs=1e-6)


def test_the_order_within_a_block_plays_no_part_in_a_pooled_model(tmp_path):
    visits(9000).to_parquet(tmp_path / "a.parquet")
    frame = ep.pool_table(tmp_path / "a.parquet", ["arm", "land"], events="y")
    given = {
        "trials": "(units)",
        "cumulative": False,
        "prior": ep.Normal(),
        "method": "variational",
    }
    first, second = (
        ep.Monitor("y ~ arm + C(land) - 1", "binomial", **given).update(rows).sequence
        for rows in (frame, frame.sort_values(["(block)", "y"]))
    )
    starts = [epoch.start for epoch in first.snapshot.epochs]
    assert starts and all(frame["(block)"].diff().iloc[starts] == 1)
    ends = [cs.confidence_set().cut.inner.intervals() for cs in (first, second)]
    np.testing.assert_allclose(*ends, atol=1e-4)


@pytest.mark.parametrize("cycles", [True, False])
def test_a_cycle_that_pooling_would_hide_is_refused_and_a_ramp_is_not(run, cycles):
    rng, row = np.random.default_rng(0), np.arange(20_000)
    night = row // 250 % 2 if cycles else row > 12_000
    frame = pd.DataFrame({"arm": rng.random(20_000) < 0.3 + 0.4 * night})
    frame.assign(y=rng.random(20_000) < 0.1).to_parquet("a.parquet")
    status, _, err = run(
        "run", "a.parquet", "--pool", "--family", "bernoulli", "--formula", "y ~ arm"
    )
    assert (status, "allocation keeps moving" in err) == ((2, True) if cycles else (0, False))


def test_a_file_of_rows_that_were_pooled_earlier_goes_on_without_the_flag(run):
    visits(3000).to_parquet("a.parquet")
    ep.pool_table("a.parquet", ["arm"], events="y").to_csv("p.csv", index=False)
    job = "--formula", "y ~ arm", "--state", "s.db", "--family"
    for _ in range(2):
        assert run("run", "p.csv", *job, "binomial", "--trials", "(units)", "--no-overlap")[0] == 0
    assert "began with pooled" in run("run", "a.parquet", "--state", "s.db", "--no-pool")[2]
    assert "differ from those saved" in run("run", "a.parquet", *job, "poisson")[2]


MODEL = "run --family bernoulli --formula 'y ~ arm + land'"
TRIAL = "experiment --arm arm --split A,B --metric y"


@pytest.fixture
def long(monkeypatch):
    """Files are long from 10,000 rows."""
    monkeypatch.setattr(choosing, "MOST_ROWS", 10_000)


@pytest.mark.parametrize("job", [MODEL, TRIAL])
def test_a_long_file_is_pooled_by_itself_and_a_state_goes_on_as_it_began(job, answer, long):
    def pools(more=""):
        return "rows were pooled into" in answer(f"{job} {more}", "a.parquet", text=True)

    visits(9000).to_parquet("a.parquet")
    assert not pools("--state short.db")
    visits(15_000).to_parquet("a.parquet")
    assert answer(job, "a.parquet") == answer(f"{job} --pool", "a.parquet")
    assert pools("--state long.db") and not pools("--no-pool")
    visits(20_000).to_parquet("a.parquet")
    assert pools("--state long.db") and not pools("--state short.db")
    assert "pooled" in answer(f"{job.split()[0]} --state long.db", "a.parquet", text=True)


@pytest.mark.parametrize(
    ("change", "more", "cause"),
    [
        (lambda f: f, "--look-every 10000", "--look-every"),
        (lambda f: f.assign(land=f.index**0.5 % 1), "", "few values"),
        (lambda f: f.assign(day=30 - f.index // 1000), "", "the order of 'day'"),
        (lambda f: f, "--formula 'y ~ arm + center(land)'", "center()"),
    ],
)
def test_a_long_file_that_cannot_be_pooled_is_read_whole(
    change, more, cause, answer, long, monkeypatch
):
    monkeypatch.setattr(pooling, "MAX_POOLED", 5000)
    change(visits(20_000)).to_parquet("a.parquet")
    shown = answer(f"{MODEL} {more}", "a.parquet", text=True)
    assert "are not pooled" in shown and cause in shown and "20,000 rows, over" in shown


@pytest.mark.parametrize(("mix", "rate"), [(0, 0.03), (0.2, 0), (0.2, 0.03)])
def test_a_cycle_that_begins_after_the_first_rows_is_not_hidden_in_the_blocks(
    mix, rate, answer, monkeypatch
):
    rng, row = np.random.default_rng(0), np.arange(1_500_000)
    night = (row // 1024 % 2 - 0.5) * (row > 600_000)
    frame = pd.DataFrame({"arm": np.where(rng.random(len(row)) < 0.5 + mix * night, "A", "B")})
    frame.assign(y=rng.random(len(row)) < 0.1 + rate * night).to_parquet("a.parquet")
    assert ep.pool_table("a.parquet", ["arm", "y"]).attrs["hidden"]["moving"] == (
        ["arm"] * bool(mix) + ["y"] * bool(rate)
    )
    found = answer("run --pool --family bernoulli --formula y~arm", "a.parquet")
    assert ("the mix of 'arm' change" in found) == bool(mix and rate)
    monkeypatch.setattr(choosing, "MOST_ROWS", 10_000)
    monkeypatch.setattr(arrow, "MAX_CELLS", 10_000)
    for job in "run --family bernoulli --formula y~arm", TRIAL:
        assert ("the mix of 'arm' change" in answer(job, "a.parquet")) == bool(mix)


@pytest.mark.parametrize(
    ("group", "batch"), [(700, 2**18), (2**20, 700), (5000, 2**18), (700, 700)]
)
@pytest.mark.parametrize("mix", [0, 0.1])
def test_a_cycle_is_found_however_the_file_is_cut(group, batch, mix, tmp_path, monkeypatch):
    """Each row group numbers its labels in its own way, which is no change of the mix."""
    rng, row = np.random.default_rng(0), np.arange(600_000)
    share = 0.2 + mix * (row // 700 % 2) * (row > 300_000)
    frame = pd.DataFrame({"arm": np.where(rng.random(len(row)) < share, "A", "B")})
    frame.to_parquet(path := tmp_path / "a.parquet", row_group_size=group)
    monkeypatch.setattr(pooling, "_BATCH", batch)
    assert ep.pool_table(path, ["arm"]).attrs["hidden"]["moving"] == ["arm"] * bool(mix)


def test_the_files_of_a_folder_may_differ_in_their_types_and_levels(tmp_path):
    strict = pa.schema([("arm", pa.dictionary(pa.int8(), pa.string(), True)), ("y", "int8", False)])
    parquet.write_table(pa.table({"arm": [*"BAB"], "y": [1, 0, 1]}, strict), tmp_path / "1.parquet")
    parquet.write_table(pa.table({"arm": pa.array([None], "float64"), "y": [1]}), tmp_path / "3.pq")
    later = pa.table({"arm": ["C", None, "A", "A"], "y": [1, 1, None, 0]})
    parquet.write_table(later, tmp_path / "2.parquet", row_group_size=2)
    found = ep.pool_table(tmp_path, ["arm", "y"])
    assert found["(units)"].to_dict() == {1: 2, 2: 2, 4: 1, 5: 2, 6: 1}
    assert [*found["arm"].cat.categories] == [*"BAC"]


@pytest.mark.parametrize("group", [1000, 2**20])
def test_a_copy_is_found_in_short_row_groups_and_beside_nan(group, tmp_path):
    frame, path = visits(300_000), tmp_path / "a.parquet"
    y = pa.array(np.where(frame.index % 19, frame["y"], np.nan), from_pandas=False)
    table = pa.table({"arm": frame["arm"], "y": y})
    for copy in table[:0], table[100_001:115_000]:
        parquet.write_table(pa.concat_tables([table, copy]), path, row_group_size=group)
        assert ep.pool_table(path, ["arm", "y"]).attrs["hidden"]["copied"] == bool(len(copy))


@pytest.mark.parametrize("job", [MODEL, TRIAL])
def test_a_batch_that_was_loaded_twice_is_found_anywhere(job, answer):
    frame = visits(300_000)
    pd.concat([frame, frame[130_001:145_000]]).to_parquet("a.parquet", row_group_size=70_000)
    assert "comes twice" in answer(f"{job} --pool", "a.parquet")
    assert "comes twice" not in answer(f"{job} --pool --no-overlap", "a.parquet")
    frame.assign(arm=frame.index % 2, y=frame.index % 997 == 0).to_parquet("a.parquet")
    assert not ep.pool_table("a.parquet", ["arm", "y"]).attrs["hidden"]["copied"]


def test_a_blank_arm_has_the_worst_case_of_its_single_rows(answer):
    frame = visits(30_000)
    lost = (frame.index % 12 == 0) & (frame.y == (frame.arm == "A"))
    frame.assign(arm=frame.arm.mask(lost), clicks=frame.clicks.mask(lost)).to_parquet("a.parquet")
    single, pooled = (
        answer(f"run --family bernoulli --formula y~arm {more}", "a.parquet")["coefficients"]
        for more in ("", "--pool")
    )
    for end in "lower", "upper":
        assert pooled["arm[T.B]"][end] == pytest.approx(single["arm[T.B]"][end], abs=0.02)
    assert "blank count" in answer("run --family poisson --formula clicks~land --pool", "a.parquet")


@pytest.mark.parametrize("more", ["", "--pool"])
def test_a_category_keeps_its_order_and_an_unused_list_is_passed_over(more, answer):
    frame = visits(3000).assign(arm=lambda f: pd.Categorical(f.arm, ["B", "A"]))
    frame.insert(0, "tags", [[1, 2]] * 3000)
    frame.to_parquet("a.parquet")
    assert "arm[T.A]" in answer(f"{MODEL} {more}", "a.parquet")["coefficients"]


def test_a_ratio_metric_is_read_whole(answer, long):
    visits(12_000).to_parquet("a.parquet")
    job = "experiment --arm arm --split A,B --metric y:per=clicks,per_bounds=0..9,baseline=1"
    assert answer(job, "a.parquet") == answer(f"{job} --no-pool", "a.parquet") != ""


def test_a_file_past_the_limit_of_memory_is_refused_before_it_is_read(answer, monkeypatch):
    monkeypatch.setattr(arrow, "MAX_CELLS", 1000)
    monkeypatch.setattr(text, "MAX_TEXT", 1000)
    visits(400).to_parquet("a.parquet")
    visits(400).to_csv("a.csv")
    assert "1,200 cells" in answer(MODEL, "a.parquet") and "limit for text" in answer(MODEL)


def test_a_pooled_experiment_goes_on_as_its_file_grows(run):
    job = "experiment", "a.parquet", "--arm", "arm", "--split", "A,B", "--metric", "y", "--json"
    for n in 20_000, 50_000:
        visits(n).to_parquet("a.parquet")
        status, out, err = run(*job, "--pool", "--state", "s.db")
    visits(49_664).to_parquet("a.parquet")
    assert status == 0 and "the last 336 rows wait" in err
    assert json.loads(run(*job, "--state", "s.db")[1])["scores"] == json.loads(out)["scores"]
    resumed, once, whole = (
        json.loads(text)["scores"][0] for text in (out, run(*job, "--pool")[1], run(*job)[1])
    )
    for key in "n", "difference", "lower", "upper":
        assert resumed[key] == pytest.approx(once[key], rel=1e-9)
        assert once[key] == pytest.approx(whole[key], rel=0.01)
    visits(60_000).assign(y=lambda f: f.y ^ (f.index == 7)).to_parquet("a.parquet")
    assert "table has changed" in run(*job, "--pool", "--state", "s.db")[1]
    visits(20_000).assign(y=lambda f: f.clicks > 0).sort_values("y").to_parquet("a.parquet")
    assert "in order of 'y'" in run(*job, "--pool")[1]


@pytest.mark.parametrize(
    ("formula", "more", "message"),
    [
        ("y ~ arm", ["--method", "smc"], "declare it with --oblivious"),
        ("y ~ arm", ["--look-every", "10"], "cannot be used with --look-every"),
        ("clicks ~ arm", [], "must be 0 or 1"),
        ("I(clicks > 0) ~ arm", [], "plain column"),
        ("y ~ arms", [], "Did you mean 'arm'"),
        ("y ~ arm + time", [], "'time' has 3,000"),
    ],
)
def test_what_cannot_be_pooled_is_named(run, monkeypatch, formula, more, message):
    monkeypatch.setattr(pooling, "MAX_POOLED", 2000)
    visits(3000).assign(time=np.arange(3000)).to_parquet("a.parquet")
    job = "run", "a.parquet", "--family", "bernoulli", "--pool", "--formula", formula
    status, _, err = run(*job, *more)
    assert status == 2 and message in err


@pytest.mark.parametrize(
    ("change", "job", "message"),
    [
        (
            lambda f: f.assign(arm=[*"AAAAB"] * 50).sample(frac=1, random_state=0),
            "experiment",
            "Sample-ratio mismatch",
        ),
        (lambda f: f.assign(clicks=f.clicks * 30), "run", "Overdispersion"),
        (
            lambda f: f.assign(
                arm=[*"AB"] * 125, clicks=np.arange(250) // 2 * 3 + 3 + f.clicks.cumsum()
            ),
            "run",
            "check that pooling could hide|running total",
        ),
    ],
)
def test_a_fault_within_one_block_is_not_hidden(run, change, job, message):
    change(visits(250)).astype({"arm": "category"}).to_parquet("a.parquet", row_group_size=5)
    options = {
        "run": ("--family", "poisson", "--formula", "clicks ~ arm"),
        "experiment": ("--arm", "arm", "--split", "A,B", "--metric", "y"),
    }
    status, out, err = run(job, "a.parquet", "--pool", *options[job])
    assert (status, out) == (2, "") and re.search(message, err)


def test_copied_rows_and_blanks_are_counted_before_pooling(run):
    frame = pd.concat([visits(1000)] * 2, ignore_index=True)
    frame.assign(y=(1 * frame.y).mask(frame.index >= 1900)).to_parquet("a.parquet")
    job = "experiment", "a.parquet", "--arm", "arm", "--split", "A,B", "--metric", "y", "--pool"
    status, _, err = run(*job)
    assert status == 2 and "from row 1001 equal those from row 1." in err
    assert "100 of the former have a" in run(*job, "--no-overlap")[2]


def test_a_column_need_not_vary_in_the_rows_that_are_checked(run, monkeypatch):
    monkeypatch.setattr(hidden, "_CHECKED", 1000)
    visits(3000).assign(late=np.arange(3000) // 2000).to_parquet("a.parquet")
    job = "run", "a.parquet", "--family", "bernoulli", "--formula", "y ~ arm + scale(late)"
    assert run(*job, "--pool")[0] == 0
