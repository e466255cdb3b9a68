"""One table, however it was saved. What can be read in two ways gets a message with both."""

import csv
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow as pa
import pytest
from exported import RUN, TOTALS, UNITS, buyers, days, same, suggested
from hypothesis import given, settings, strategies as st
from pyarrow import parquet

import ewa_pp as ep
from ewa_pp.readers import text, workbook
from ewa_pp.tables import dates

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.MonitorWarning")
DATES = "%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d"
DIALECTS = st.fixed_dictionaries(
    {
        "sep": st.sampled_from(",;\t|"),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "end": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "marks": st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("'", ".")]),
        "money": st.sampled_from(["{}", "${}", "{} €", "CHF {}"]),
        "dates": st.sampled_from(DATES),
        "flags": st.sampled_from(["0 1", "no yes", "FALSE TRUE", "f t", "N Y"]),
        "case": st.sampled_from([str.lower, str.upper, str.title]),
        "title": st.sampled_from([[], [["Orders, by day; Q1"], []], [["Shop"], ["From", "May"]]]),
        "columns": st.permutations(range(7)),
        **dict.fromkeys(["gaps", "newest_first", "per_cent", "padded", "ended"], st.booleans()),
    }
)


def orders(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "date": pd.date_range("2026-02-20", periods=40),
            "shop": rng.choice(["Zürich", "NA", "Köln, Süd", 'the "old" one'], 40),
            "paid": rng.integers(2, size=40),
            "spend": (rng.lognormal(6, 1.5, 40) * rng.choice([1, 1, -1], 40)).round(2),
            "visits": rng.integers(1, 4000, 40),
            "share": rng.integers(1, 1000, 40) / 1000,
            "remark": rng.choice(["", "a;b", "two\nlines", "1,2", "x|y"], 40),
        }
    )


def written(frame, d):
    def number(value, digits):
        return f"{value:,.{digits}f}".translate({44: d["marks"][0], 46: d["marks"][1]})

    def cells(r):
        share = number(100 * r.share, 1) + "%" if d["per_cent"] else number(r.share, 3)
        spend, paid = d["money"].format(number(r.spend, 2)), d["flags"].split()[r.paid]
        found = r.date.strftime(d["dates"]), r.shop, paid, spend, number(r.visits, 0), share
        return [*(f" {cell} " if d["padded"] else cell for cell in found), r.remark]

    rows = [*map(cells, frame[:: -1 if d["newest_first"] else 1].itertuples())]
    rows = [[row[k] for k in d["columns"]] for row in ([*map(d["case"], frame)], *rows)]
    rows[9:9] = [[], [""] * 7] * d["gaps"]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=d["sep"], quoting=d["quoting"], lineterminator="\n")
    writer.writerows(d["title"] + rows)
    return (
        file.getvalue()[: None if d["ended"] else -1].replace("\n", d["end"]).encode(d["encoding"])
    )


@settings(max_examples=200)
@given(st.integers(0, 50), DIALECTS)
def test_one_table_in_many_dialects(tmp_path_factory, seed, dialect):
    frame, path = orders(seed), tmp_path_factory.mktemp("dialect") / "a.csv"
    path.write_bytes(written(frame, dialect))
    found = ep.read_table(path, [*frame][:-1], labels=["shop", "paid"])
    assert found["date"].tolist() == frame["date"].astype(str).tolist()
    assert found["shop"].tolist() == frame["shop"].tolist()
    assert found["paid"].tolist() == [dialect["flags"].split()[k] for k in frame["paid"]]
    for name in "spend", "visits", "share":
        assert found[name].tolist() == frame[name].tolist()


@pytest.fixture
def read(tmp_path):
    def call(content, *columns, **options):
        (path := tmp_path / "a.csv").write_bytes(content.encode())
        return ep.read_table(path, columns or ["y"], labels=[], **options)

    return call


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("y;x\n4;0,5\n1.237;1,25\n", [4, 1237]),
        ("y;x\n4;0.5\n1.237;1.25\n", [4, 1.237]),
        ("y;version\n840;2.1\n1.237;2.1\n975;2.2\n1.030;2.2\n", [840, 1237, 975, 1030]),
        ('y,picks\n975,"1,2"\n"1,237","2,3"\n', [975, 1237]),
        ("y,x\n0,1\n2.961,1\n1.250,1\n", [0, 2.961, 1.25]),
        ('y,x\n"$1,200.50",1\n$-,1\n($4.00),1\n', [1200.5, 0, -4]),
        ("y,x\n−12.5,≥65\n3,✓\n", [-12.5, 3]),
        ("y,x\n12%,1\n7.5%,1\n", [0.12, 0.075]),
        ('y,x\n"1,23,456",1\n7,1\n', [123456, 7]),
        ('"x","y"\n"1","a",2\n"2","b",3\n', [2, 3]),
        ("x y\na 2\nb 3\n", [2, 3]),
        (" x   y\naa   2 \n b  30\n", [2, 30]),
        ("y\n\n2\n\n3\n\n4\n", [2, 3, 4]),
        ("stars,y\n1,2\nAverage,3\n" + "2,4\n" * 20, [2, 3] + [4] * 20),
        (" x | y\n---+---\n a | 2\n b | 3\n(2 rows)\n", [2, 3]),
        ("sep=;\nx;y\na;2\nb;3\n", [2, 3]),
        ("id,y\nno.,kg\n1,2\n2,3\n3,4\nAverage,3\n", [2, 3, 4]),
        ("x,y\na,2\nx,y\nb,3\n", [2, 3]),
        ('y\n2\n\n3\n""\n', [2, np.nan, 3, np.nan]),
    ],
)
def test_what_a_file_shows_is_followed(read, content, values):
    np.testing.assert_array_equal(read(content)["y"], values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y;x\n4;a\n1.237;b\n", "is 1237 if the point marks thousands, and 1.237 if"),
        ("y;x\n1,5;a\n2,25;a\n2.75;b\n", "'2.75' at line 4, but its decimal mark"),
        ('y,x\n1,"a\n2,b\n3,c"\n4,d\n', "left open at line 2 has swallowed rows"),
        ("x,y,z\na,1,2\n#1002,3\nb,1,2\n", "line 3 has fewer cells"),
        ("x,y\na,1\nb,1,5\nc,2\n", "line 3 has more cells"),
        ("y,y\n1,2\n", "2 columns named 'y'"),
        ("\n\n", "is empty"),
    ],
)
def test_what_it_does_not_show_is_refused(read, content, message):
    with pytest.raises(ep.InputError, match=message):
        read(content)


@pytest.mark.parametrize("cells", ["1.25 50¢ 2.10", "800 1.2k€ 950", "12% 0.13 14%"])
def test_cells_in_two_units_are_no_numbers(read, cells):
    assert read("y,x\n" + "".join(f"{k},1\n" for k in cells.split()))["y"].tolist() == cells.split()


@pytest.mark.parametrize("command", UNITS)
def test_each_reading_in_a_message_has_an_option_that_picks_it(answer, command):
    frame = buyers().assign(spend=["9", "19", "2.900", "4.900"] * 50)
    frame.to_csv("a.csv", index=False, sep=";")
    assert suggested(answer(command)) == '--thousands "." --decimal "."'
    for option, prices in ("thousands", [2900, 4900]), ("decimal", [2.9, 4.9]):
        frame.assign(spend=[9, 19, *prices] * 50).to_csv("clean.csv", index=False)
        assert same(answer(f"{command} --{option} ."), answer(command, "clean.csv"))


@pytest.mark.parametrize("form", ["{:,}", "R$ {}", "{} mg"])
def test_a_data_frames_marked_numbers_are_numbers(form):
    frame = buyers().assign(spend=lambda f: f["spend"] // 20 * 20)
    found, wanted = (
        ep.Monitor("bought ~ page + spend", method="variational").update(rows).summary()
        for rows in (frame.assign(spend=frame["spend"].map(form.format)), frame)
    )
    pd.testing.assert_frame_equal(found, wanted)


def test_a_few_doses_and_many_sites_stay_labels(answer):
    sites = [f"Site {k % 20}" for k in range(200)]
    buyers().assign(dose=["5 mg", "10 mg"] * 100, site=sites).to_csv("a.csv", index=False)
    assert len(answer(f"{RUN} gaussian --formula spend~dose+site")["coefficients"]) == 21


@pytest.mark.parametrize("form", [*DATES[:3], DATES[4], "%Y-%m-%dT%H:%M+01:00", "%Y%m%d", "serial"])
def test_dates_can_be_compared_and_be_a_trend(answer, form):
    frame = buyers()
    day = (frame["date"] - frame["date"][0]).dt.total_seconds() / 86400
    day = day if "%H" in form else np.floor(day)
    date = 45717 + day if form == "serial" else frame["date"].dt.strftime(form)
    frame.assign(date=date, day=day).to_csv("a.csv", index=False)
    command = f"{RUN} bernoulli --formula"
    dated = f"{command} \"bought ~ days(date, '2025-03-01') + I(date > '2025-03-03')\""
    if "/" in form:
        assert "2025-01-03 with the day first, and 2025-03-01 with" in (message := answer(dated))
        assert suggested(message) == "--date-format '%d/%m/%Y' --date-format '%m/%d/%Y'"
        dated += f" --date-format {form}"
    assert same(answer(dated), answer(f'{command} "bought ~ day + I(day >= 3)"'))


def test_a_year_that_may_come_first_is_not_guessed(read):
    assert read("y,x\n26/03/01,1\n26/03/02,1\n26/03/03,1\n")["y"].iloc[0] == "26/03/01"


@pytest.mark.parametrize("command", UNITS)
def test_a_saved_state_keeps_its_reading(answer, command):
    frame = buyers().assign(spend=lambda f: (f["spend"] / 1000 + 1).map("{:.3f}".format))
    frame[:100].to_csv("a.csv", index=False, sep=";")
    answer(saved := f"{command} --state s.db --thousands .")
    frame[:150].to_csv("a.csv", index=False, sep=";")
    assert same(answer(f"{command} --state s.db"), answer(f"{command} --thousands ."))
    frame[:100].to_csv("a.csv", index=False, sep="\t")
    answer(saved := f"{command} --state t.db")
    frame.assign(spend=frame["spend"].mask(frame.index == 150, "2.100,5")).to_csv(
        "a.csv", index=False, sep="\t"
    )
    assert "as in the earlier rows" in answer(saved)


def book(path, **sheets):
    with pd.ExcelWriter(path) as file:
        for name, frame in sheets.items():
            frame.to_excel(file, sheet_name=name, index=False, startrow=2)
            file.sheets[name]["A1"] = "Quarterly figures"


@pytest.mark.parametrize("command", TOTALS)
def test_workbooks_files_and_orders_give_one_result(answer, command):
    frame = days()
    frame.to_csv("a.csv", index=False)
    wanted, dated = answer(command), frame.assign(date=pd.to_datetime(frame["date"]))
    arms = {name: rows.drop(columns="page") for name, rows in dated.groupby("page")}
    book("one.xlsx", about=pd.DataFrame({"note": ["made by hand"]}), data=dated)
    book("arms.xlsx", Summary=frame.groupby("page").sum(numeric_only=True).reset_index(), **arms)
    book("both.xlsx", All=dated, **arms)
    for name, rows in arms.items():
        rows[::-1].to_csv(f"{name}.csv", index=False, sep=";")
    frame[::-1].to_csv("newest.csv", index=False)
    frame.sort_values("page", kind="stable").to_csv("sorted.csv", index=False)
    for files in "one.xlsx", "arms.xlsx", "both.xlsx", "A.csv B.csv", "newest.csv", "sorted.csv":
        assert same(answer(command, files), wanted), files
    assert "the sheet 'Summary'" in answer(command, "arms.xlsx")["warnings"][-1]
    assert answer(f"{command} --sheet Summary", "arms.xlsx")["rows"]["read"] == 2
    assert "Read 'newest.csv': separated by commas; rows put" in answer(command, "newest.csv", True)
    assert "given twice" in answer(command, "a.csv ./a.csv")


@pytest.mark.parametrize("command", UNITS)
def test_rows_with_no_time_are_one_look_and_days_are_found_in_a_long_file(answer, command):
    frame, often = buyers(3000), f"{command} --look-every 100"
    frame["date"] = frame["date"][0] + pd.to_timedelta(frame.index // 500, "D")
    for name, rows in frame.groupby("page"):
        rows[["spend"]].to_csv(f"{name}.csv", index=False)
    frame[["page", "spend"]].sort_values("page").to_csv("a.csv", index=False)
    assert answer(often, "A.csv B.csv")["looks"] == answer(often)["looks"] == [3000]
    frame.sort_values("page", kind="stable").to_csv("a.csv", index=False)
    assert answer(often)["looks"] == [*range(500, 3001, 500)]


def test_a_sheet_of_all_rows_beside_its_parts_counts_once(tmp_path):
    frame = buyers()
    book(path := tmp_path / "a.xlsx", All=frame, early=frame[:80], late=frame[80:])
    x = ep.Experiment("page", [*"AB"], "bought").catch_up(path)
    assert x.n == 200 and "'early', 'late' (the same rows as 'All')" in x.warnings[0]


def test_an_arm_whose_counts_are_those_of_the_others_is_kept(tmp_path):
    for name, (n, events) in {"placebo": (200, 60), "low": (100, 10), "high": (100, 50)}.items():
        pd.DataFrame({"y": np.arange(n) < events}).to_csv(tmp_path / f"{name}.csv", index=False)
    assert ep.Monitor("y ~ arm", method="variational").catch_up([*tmp_path.iterdir()]).n == 400


@pytest.mark.parametrize("command", TOTALS)
@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "zip", "parquet"])
def test_other_formats(answer, tmp_path, command, suffix):
    frame, path = days(), tmp_path / f"a.{suffix}"
    frame.to_csv("a.csv", index=False)
    frame.to_parquet(path) if suffix == "parquet" else frame.to_csv(path, index=False)
    assert answer(command, path.name) == answer(command)
    (tmp_path / "data").write_bytes(content := path.read_bytes())
    assert "--format" in answer(command, "data")
    name = suffix.removeprefix("csv.").replace("gz", "gzip")
    assert answer(f"{command} --format {name}", "data") == answer(command)
    path.write_bytes(content[: len(content) // 2])
    assert "cannot be read as" in answer(command, path.name)


@pytest.mark.parametrize("pool", ["", " --pool"])
def test_parquet_folders_bytes_and_checksums(answer, tmp_path, pool):
    command, frame = f"{RUN} bernoulli --formula bought~page{pool}", buyers(400)[["page", "bought"]]
    frame.to_parquet("clean.parquet")
    table = pa.table({"page": pa.array(frame["page"]).cast(pa.binary()), "bought": frame["bought"]})
    (tmp_path / "parts").mkdir(), (tmp_path / "parts" / "_SUCCESS").touch()
    for name, start in (2, 0), (10, 200):
        parquet.write_table(table.slice(start, 200), f"parts/part-{name}.parquet")
    assert same(answer(command, "parts"), answer(command, "clean.parquet"))
    plainly = {"compression": None, "use_dictionary": False, "write_page_checksum": True}
    parquet.write_table(table, path := tmp_path / "a.parquet", **plainly)
    content, cells = path.read_bytes(), frame["bought"].to_numpy("<i8").tobytes()
    path.write_bytes(content.replace(cells, cells[8:] + cells[:8]))
    assert "checksum" in answer(command, "a.parquet")


@pytest.mark.parametrize(
    ("kind", "end"),
    [(pa.date32(), 2_932_896), (pa.date32(), 2**31 - 1), (pa.timestamp("us", "UTC"), 2**63 - 1)],
)
def test_an_unused_column_that_ends_at_9999_or_infinity_changes_nothing(answer, kind, end):
    command, frame = f"{RUN} bernoulli --formula bought~page", buyers()[["page", "bought"]]
    frame.to_csv("a.csv", index=False)
    frame.assign(until=["2025-03-01", *["9999-12-31"] * 199]).to_csv("b.csv", index=False)
    until = pa.array([20_000, *[end] * 199], f"int{kind.bit_width}").cast(kind)
    parquet.write_table(table := pa.table({"until": until, **frame}), "a.parquet")
    assert same(clean := answer(command), answer(command, "a.parquet"))
    assert same(clean, answer(command, "b.csv"))
    wanted = ep.Experiment("page", [*"AB"], "bought").update(frame).summary()
    assert ep.Experiment("page", [*"AB"], "bought").update(table).summary().equals(wanted)
    assert ep.pool_table("a.parquet", ["page"], timed=True)["(units)"].sum() == 200


@pytest.mark.parametrize("stand_in", ["9999-12-31", "1900-01-01"])
@pytest.mark.parametrize("row", [0, 199])
def test_a_stand_in_for_a_date_sets_no_order(answer, stand_in, row):
    frame = buyers().assign(until=lambda f: np.where(f.index == row, "2025-04-01", stand_in))
    frame[["page", "spend"]].to_csv("a.csv", index=False)
    frame[["until", "page", "spend"]].to_csv("b.csv", index=False)
    frame[["until", "date", "page", "spend"]][::-1].to_csv("c.csv", index=False)
    wanted = answer(UNITS[0])
    assert same(wanted, answer(UNITS[0], "b.csv")) and same(wanted, answer(UNITS[0], "c.csv"))


@pytest.mark.parametrize("row", [0, 90, 199])
def test_one_bad_date_leaves_the_order_of_the_others(answer, row):
    frame = buyers().assign(date=lambda f: f["date"].dt.date.astype(str))[["date", "page", "spend"]]
    frame.to_csv("a.csv", index=False)
    frame.loc[row, "date"] = "1970-01-01"
    frame[::-1].to_csv("b.csv", index=False)
    assert same(answer(UNITS[0]), answer(UNITS[0], "b.csv"))
    frame.sort_values(["page", "date"]).to_csv("c.csv", index=False)
    assert "in the order of 'date'" in answer(UNITS[0], "c.csv", text=True)


@pytest.mark.parametrize(
    ("unit", "end", "zone"),
    [
        ("us", 253_402_300_799 * 10**6, "Europe/Berlin"),
        ("us", -62_135_596_800 * 10**6, "America/New_York"),
        ("ns", 2**63 - 1, "Asia/Tokyo"),
    ],
)
def test_the_ends_of_the_calendar_in_any_zone(tmp_path, unit, end, zone):
    frame, real = buyers()[["page", "bought"]], np.datetime64("2025-03-01", unit).astype(int)
    times = np.where(frame.index % 2, end, real).astype(f"datetime64[{unit}]")
    frame["until"] = pd.DatetimeIndex(times).tz_localize("UTC").tz_convert(zone)
    frame.to_parquet(path := tmp_path / "a.parquet")
    formula = "bought ~ page + I(until " + ("> '2030-01-01')" if end > 0 else "< '2020-01-01')")
    plain = ep.Monitor("bought ~ page + odd", "bernoulli").update(frame.assign(odd=frame.index % 2))
    for rows in frame, path:
        found = ep.Monitor(formula, "bernoulli").update(rows).summary()
        np.testing.assert_allclose(found["estimate"], plain.summary()["estimate"], 1e-6)
    assert ep.pool_table(path, ["until"])["(units)"].tolist() == [100, 100]


def test_a_last_instant_with_seven_decimals_is_a_date():
    labels = np.array(["2025-03-01 12:00:00.0000000", "9999-12-31 23:59:59.9999999"], object)
    assert dates.as_days(labels, "until") == pytest.approx([20_148.5, 2_932_897])
    assert not dates.DATE.fullmatch("2025-03-01-000123")


def test_polars_factors():
    frame = buyers()[["page", "bought"]]
    wanted = ep.Experiment("page", [*"AB"], "bought").update(frame).summary()
    for kind in polars.Categorical, polars.Enum([*"AB"]):
        rows = polars.DataFrame(frame.to_dict("list")).cast({"page": kind})
        assert ep.Experiment("page", [*"AB"], "bought").update(rows).summary().equals(wanted)


def test_single_precision_is_compared_as_pandas_compares_it():
    frame = pd.DataFrame({"dose": np.float32([0.1, 0.7, 0.9, 0.7] * 9), "y": [0, 1, 1] * 12})
    for test in "dose >= 0.7", "dose > 0.1", "dose == 0.7":
        X = ep.Monitor(f"y ~ I({test})", method="variational").update(frame).sequence.rows.X
        assert X[:, 1].tolist() == eval(test, {"dose": frame["dose"]}).tolist()


def test_input_past_a_limit_is_refused(answer, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("page,spend\nA,1\nB," + "1" * 60_000 + "x\n")
    assert "which is not a number" in answer(UNITS[0])
    (tmp_path / "a.csv").write_text(",".join(f"x{k}" for k in range(2000)) + "\n")
    assert "the limit is 200" in answer(f"{RUN} bernoulli --formula x0~.")
    (tmp_path / "a.csv").write_text("page,spend\nA," + "1" * 2 * text.MAX_LINE)
    assert "a line above the limit" in answer(UNITS[0])
    monkeypatch.setattr(text, "MAX_UNPACKED", text.MAX_LINE)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"A,1\n" * text.MAX_LINE, 1))
    assert "unpacks to over" in answer(UNITS[0], "a.gz")
    far = openpyxl.Workbook()
    far.active["A1"] = far.active["XFD900000"] = 1
    far.save("a.xlsx")
    assert "reaches XFD900000" in answer(UNITS[0], "a.xlsx")
    monkeypatch.setattr(workbook, "MAX_UNPACKED", 10**6)
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("xl/sharedStrings.xml", " " * 2 * 10**6)
    assert "the limit for a workbook" in answer(UNITS[0], "a.xlsx")
