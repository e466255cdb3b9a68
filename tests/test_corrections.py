"""Tables that change, are cut off, or hold a row twice."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from exported import TOTALS, UNITS, buyers, days, same

import ewa_pp as ep

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.MonitorWarning")


def monitor(**more):
    return ep.Monitor("bought ~ page", method="variational", **more)


def experiment(**more):
    return ep.Experiment("page", [*"AB"], "bought", **more)


def changed(frame, row, **cells):
    return frame.assign(**{k: frame[k].mask(frame.index == row, v) for k, v in cells.items()})


ROWS = buyers(900).assign(date=lambda f: f["date"].dt.floor("D"), user=lambda f: f.index)
LATE = int(ROWS["bought"][400:].idxmin())


@pytest.mark.parametrize("start", [monitor, experiment])
@pytest.mark.parametrize(
    ("first", "then", "said"),
    [
        (ROWS, changed(ROWS, LATE, bought=1), f"at row {LATE}"),
        (changed(ROWS, 30, bought=np.nan), ROWS, "at row 30"),
        (ROWS, changed(ROWS, 5, page="AB"[ROWS["page"][5] == "A"]), "'page'"),
        (
            ROWS,
            ROWS.iloc[[*range(47, 23, -1)]].pipe(
                lambda day: pd.concat([ROWS[:24], day, ROWS[48:]])
            ),
            "moved",
        ),
        (ROWS, ROWS.drop(77), "moved|several rows"),
    ],
)
def test_a_corrected_table_is_replayed_and_its_looks_stay_on_record(
    tmp_path, start, first, then, said
):
    path = tmp_path / "s.db"
    (before := start().catch_up(first[:600], 200)).save(path)
    with pytest.warns(ep.MonitorWarning, match=f"table has changed.*({said})"):
        start().resume(path).catch_up(then, 200).save(path)
    found, wanted = start().resume(path), start().catch_up(then, 200)
    pd.testing.assert_frame_equal(found.summary(), wanted.summary())
    old, shown = found.superseded(), before.history()
    assert len(found.findings().corrections) == 1 and set(old["correction"]) == {1}
    pd.testing.assert_frame_equal(
        old[[*shown]], shown[-len(old) :].reset_index(drop=True), check_dtype=False
    )
    assert found.catch_up(then).superseded().equals(old)
    with pytest.raises(ep.InputError, match="another writer"):
        before.save(path)


@pytest.mark.parametrize("start", [monitor, experiment])
def test_a_win_that_a_correction_undoes_is_gone(start):
    wrong = ROWS.assign(bought=ROWS["bought"] | (ROWS["page"] == "B") & (ROWS.index < 300))
    found = start().catch_up(wrong[:300], 100)
    assert found.summary()["p_value"].iloc[-1] < 1e-6
    assert found.catch_up(ROWS, 100).summary()["p_value"].iloc[-1] > 0.05
    assert found.superseded().query("p_value < 1e-6").size


@pytest.mark.parametrize("start", [monitor, experiment])
def test_only_the_latest_rows_do_not_take_the_place_of_all(start):
    found = start().catch_up(ROWS[:400])
    for rows in ROWS[400:500], ROWS[400:], ROWS[400:].drop(columns="date"):
        with pytest.raises(ep.InputError, match="must be the whole table"):
            found.catch_up(rows)
    assert found.rows_read == 400 and found.catch_up(ROWS[400:500], corrected=True).rows_read == 100


@pytest.mark.parametrize("command", TOTALS)
@pytest.mark.parametrize("earlier", [0, 12, 24])
@pytest.mark.parametrize("cut", [2, 3, 6, 14])
def test_no_conclusion_rests_on_a_line_that_is_half_written(
    answer, tmp_path, command, earlier, cut
):
    frame = days().assign(
        visits=lambda f: 10_000 + f["visits"],
        sales=lambda f: np.random.default_rng(0).binomial(f["visits"], 0.08),
    )
    text, saved = frame.to_csv(index=False), f"{command} --state s.db"
    frame[:-1].to_csv("short.csv", index=False), frame.to_csv("whole.csv", index=False)
    frame[:earlier].to_csv("a.csv", index=False), answer(saved)
    (tmp_path / "a.csv").write_text(text[:-cut])
    assert same(found := answer(saved), answer(command, "short.csv"))
    assert "line 25" in found["warnings"][-1]
    for content in text[:-1], text[:-1], text:
        (tmp_path / "a.csv").write_text(content)
        assert same(found := answer(saved), answer(command, "whole.csv"))
        assert found["rows"]["read"] == 24


@pytest.mark.parametrize("command", UNITS)
def test_a_cut_cell_that_does_not_matter_is_corrected_later(answer, tmp_path, command):
    text, saved = buyers().to_csv(index=False), f"{command} --state s.db"
    for content in text[:-2], text:
        (tmp_path / "a.csv").write_text(content)
        found = answer(saved)
    assert same(found, answer(command)) and found["n"] == 200


@pytest.mark.parametrize(
    "content",
    ["page,visits,sales\nA,9000,900\nB,1000,160", "page,sales,visits\nA,900,9000\nB,160,1000"],
)
def test_two_whole_totals_need_no_last_line_end(answer, tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    for command in TOTALS[0], TOTALS[1].replace("A,B", "A=90,B=10"):
        assert answer(command)["rows"]["read"] == 2


@pytest.mark.parametrize("start", [monitor, experiment])
@pytest.mark.parametrize(
    "copy",
    [
        lambda f: f.loc[f.index.repeat(5)],
        lambda f: f.loc[f.index.repeat(2)],
        lambda f: pd.concat([f, f]),
        lambda f: pd.concat([f] * 3).sample(frac=1, random_state=0),
    ],
)
def test_copied_rows_support_no_conclusion(start, copy):
    frame = ROWS[["user", "page", "bought"]]
    found = start().catch_up(copy(frame))
    assert "If they are a copy" in " ".join(found.warnings)
    assert found.summary()["upper"].iloc[-1] == np.inf and not start().catch_up(frame).warnings


def test_visits_of_one_user_that_differ_are_no_copies():
    frame = ROWS.assign(user=ROWS.index % 100)[["user", "page", "bought"]]
    assert not monitor().catch_up(frame).warnings
    score = frame.assign(bought=frame["user"] > 60)  # it tells the outcome, and not the arm
    assert not experiment().catch_up(score).warnings


def test_pooling_finds_shuffled_copies_by_their_identifier(answer):
    twice = pd.concat([ROWS[["user", "page", "bought"]]] * 2).sample(frac=1, random_state=0)
    twice.to_parquet("a.parquet", index=False)
    command = "experiment --arm page --split A,B --metric bought --pool"
    assert "Rows with one 'user' come again" in answer(command, "a.parquet")


@pytest.mark.parametrize("command", TOTALS)
def test_a_blank_last_cell_that_grows_by_one_digit_is_not_believed(answer, tmp_path, command):
    text = days().to_csv(index=False)
    for cut in 3, 2:
        (tmp_path / "a.csv").write_text(text[:-cut])
        found = answer(f"{command} --state s.db")
    assert same(found, answer(command)) and found["rows"]["read"] == 23


def test_late_outcomes_may_come_in_a_file(tmp_path):
    x = experiment(unit="user").update(ROWS.assign(bought=ROWS["bought"][:800]))
    ROWS[800:].rename(columns=str.title).to_csv(tmp_path / "late.csv")
    wanted = experiment(unit="user").update(ROWS).summary()
    pd.testing.assert_frame_equal(x.fill(tmp_path / "late.csv").summary(), wanted)


def test_a_stray_arm_is_named_unless_it_could_change_the_result():
    found = experiment().catch_up(changed(ROWS, 7, page="test"))
    assert found.summary().equals(experiment().catch_up(ROWS.drop(7)).summary())
    assert "row 7 (an arm that is not in the split)" in found.warnings[0]
    rng = np.random.default_rng(0)
    rare = pd.DataFrame({"page": rng.choice([*"AB"], 40_000), "bought": rng.random(40_000) < 0.005})
    assert (
        experiment().update(rare.assign(page=rare["page"].mask(rare.index % 800 == 1))).n == 39_950
    )
    lost = rare.assign(page=rare["page"].mask(rare.index.isin(rare.query("bought").index[:50])))
    with pytest.raises(ep.InputError, match="50 of 40,000 rows have none of the arms"):
        experiment().update(lost)
    with pytest.raises(ep.InputError, match="none of the arms"):
        x = experiment()
        for start in range(0, 40_000, 4000):
            x.update(
                rare[start : start + 4000].assign(page=lambda f: f["page"].mask(f.index % 200 == 1))
            )
    counts = pd.DataFrame({"page": [*"AABC"], "bought": [0, 1] * 2, "n": [9800, 200] * 2})
    with pytest.raises(ep.InputError, match="has 'C' at row 3"):
        experiment(weights="n").update(counts)


def test_a_report_names_rows_and_no_unit(tmp_path):
    frame = ROWS.assign(user=[f"person{k}@example.org" for k in ROWS.index])
    crossed = frame[3:4].assign(page="AB"[frame["page"][3] == "A"], date=frame["date"].max())
    frame = pd.concat([frame, crossed], ignore_index=True)
    for x in experiment(unit="user"), monitor(unit="user"):
        x.catch_up(frame[:800]).catch_up(
            changed(changed(frame, 9, user="b@example.org"), 899, bought=np.nan)
        )
        x.report(tmp_path / "r.html")
        assert len(x.warnings) > 1 and "example.org" not in (tmp_path / "r.html").read_text("utf-8")
        assert "example.org" not in str(x.findings().as_dict())


def test_a_state_is_a_file_whatever_its_name_and_a_lock_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "file:x", ":memory:", "a?mode=ro":
        experiment().update(ROWS[:50]).save(name)
        experiment().resume(name).catch_up(ROWS).save(name)
        assert (tmp_path / name).is_file() and ep.Experiment.load(name).n == 900
    connect = sqlite3.connect
    with closing(connect(tmp_path / "file:x")) as other:
        other.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k | {"timeout": 0}))
        with pytest.raises(OSError, match="locked"):
            ep.Experiment.load("file:x")


@pytest.mark.parametrize("kind", [lambda: monitor(family="bernoulli"), experiment])
@pytest.mark.parametrize("date", ["9999-12-31", "2025-03-01"])
def test_one_date_in_every_row_does_not_make_the_latest_rows_a_correction(kind, date):
    rows = ROWS[["page", "bought"]].assign(until=date)
    with pytest.raises(ep.InputError, match="most earlier rows have changed"):
        kind().catch_up(rows[:400]).catch_up(rows[400:])


@pytest.mark.parametrize("command", TOTALS)
def test_the_first_days_totals_may_grow_within_that_day(answer, command):
    for seed in 0, 1:
        days(1, seed).to_csv("a.csv", index=False)
        found = answer(f"{command} --state a.db")
    assert len(found["corrections"]) == 1


@pytest.mark.parametrize("command", TOTALS)
def test_a_stand_in_date_does_not_make_other_totals_a_correction(answer, command):
    for seed in 0, 1:
        days(seed=seed).assign(date="9999-12-31").to_csv("a.csv", index=False)
        found = answer(f"{command} --no-overlap --state a.db")
    assert "most earlier rows have changed" in found


@pytest.mark.parametrize("kind", [lambda: monitor(family="bernoulli"), experiment])
def test_the_first_days_rows_may_come_newest_first(kind):
    rows = ROWS[["page", "bought"]].assign(date="2025-03-01")
    assert kind().catch_up(rows[:400][::-1]).catch_up(rows[::-1]).rows_read == 900


@pytest.mark.parametrize("command", TOTALS)
def test_other_totals_by_another_clock_are_no_correction(answer, command):
    days().assign(date=lambda f: 45_717 + f.index // 2).to_csv("a.csv", index=False)
    answer(f"{command} --state a.db")
    days(24, seed=1)[24:].to_csv("a.csv", index=False)
    assert "most earlier rows have changed" in answer(f"{command} --state a.db")
