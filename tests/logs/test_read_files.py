"""A log as people save it gives the clean file's rows, or a message that names the cause."""

import gzip

import duckdb
import numpy as np
import pandas as pd
import polars
import pytest

import jaxbandit as jb

FRAME = pd.DataFrame(
    {
        "clicked": pd.to_datetime(["2026-03-04 09:30", "2026-03-14 21:05", "2026-03-20 00:10"]),
        "bought": pd.to_datetime(["2026-03-05 21:30", None, "2026-03-20 00:10"]),
        "channel": ["São Paulo, ads", "007", "NA"],
        "price": [1234.5, np.nan, 0.25],
    }
)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HOW = {"start": "clicked", "converted": "bought", "by": "channel", "features": "price"}


def spelled(form, **options):
    return FRAME.to_csv(index=False, date_format=form, **options)


@pytest.fixture
def read(tmp_path):
    def read(content, name="it's a log [1].csv", **how):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return jb.logs.read(path, **HOW | how)

    return read


def assert_clean(log):
    assert log.facts()["as_of"] == "2026-03-20T00:10:00Z"
    assert (log.rows["time"] / 60).tolist() == [36 * 60, 5 * 1440 + 185, 0]
    assert log.rows["converted"].tolist() == [True, False, True]
    assert log.rows["group"].tolist() == FRAME["channel"].tolist()
    np.testing.assert_array_equal(log.features["price"], FRAME["price"])
    assert log.rejected.empty


SAVED = {
    "clean": CLEAN,
    "spreadsheet": "\ufeff"
    + spelled("%d.%m.%Y %H:%M", sep=";", decimal=",", lineterminator="\r\n"),
    "tabs": spelled("%Y.%m.%d %H:%M", sep="\t", na_rep="NULL"),
    "american": spelled("%m/%d/%Y %I:%M %p", quoting=1),
    "month names": spelled("%d %b %Y %H:%M:%S", sep="|"),
    "twelve hours": spelled("%Y-%m-%d %I:%M %p"),
    "zulu": spelled("%Y-%m-%dT%H:%M:%S.000Z"),
    "named zones": CLEAN.replace("09:30:00", "04:30:00 EST").replace("21:05:00", "23:05 cest"),
    "named zones after 12 hours": spelled("%m/%d/%Y %I:%M %p UTC").replace(
        "09:30 AM UTC", "02:30 AM PDT"
    ),
    "Snowflake": spelled("%Y-%m-%d %H:%M:%S.000 Z"),
    "nanoseconds": spelled("%Y-%m-%d %H:%M:%S.000000000 +0000"),
    "SQL Server": spelled("%Y-%m-%d %H:%M:%S.0000000 +00:00"),
    "Go": spelled("%Y-%m-%d %H:%M:%S +0000 UTC"),
    "RFC 2822": spelled("%a, %d %b %Y %H:%M:%S GMT").replace("09:30:00 GMT", "15:00:00 +0530"),
    "narrow space": spelled("%b %d, %Y, %I:%M\u202f%p"),
    "Japanese": spelled("%Y年%m月%d日 %H:%M"),
    "digits alone": spelled("%Y%m%d%H%M.0"),
    "short offsets": CLEAN.replace("09:30:00", "10:30 GMT+1").replace("21:05:00", "20:05-01"),
    "a city's zone": CLEAN.replace("09:30:00", "10:30:00 Europe/Paris"),
    "Unicode text": spelled(None, sep="\t").encode("utf-16"),
    "minus one": CLEAN.replace(",,007", ",-1,007"),
    "mixed zones": CLEAN.replace("09:30:00", "11:30+02").replace("21:05:00", "18:05:00 -0300"),
    "title": "sep=,\nLeads, exported today\n\n" + CLEAN.replace("clicked,", " Clicked ,"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n  \r\n"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "never": CLEAN.replace(",,007", ",9999-12-31,007"),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(read, form):
    assert_clean(read(SAVED[form]))


def test_every_kind_of_source(read, tmp_path):
    duckdb.from_df(FRAME).write_parquet(str(tmp_path / "log.parquet"))
    zoned = FRAME.assign(clicked=FRAME["clicked"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    assert_clean(jb.logs.read(tmp_path / "log.parquet", **HOW))
    assert_clean(jb.logs.read(zoned, **HOW))
    assert_clean(read(gzip.compress(CLEAN.encode()), "log.csv.GZ"))


def test_workbooks_json_lines_and_other_libraries_frames(tmp_path):
    FRAME.to_excel(tmp_path / "log.xlsx", index=False, startrow=2)
    FRAME.to_json(tmp_path / "log.jsonl.gz", orient="records", lines=True, date_format="iso")
    theirs = polars.read_csv(
        CLEAN.encode(), schema_overrides={"channel": str}, try_parse_dates=True
    )
    for source in (tmp_path / "log.xlsx", tmp_path / "log.jsonl.gz", theirs, theirs.to_arrow()):
        assert_clean(jb.logs.read(source, **HOW))


def test_parquet_in_parts(tmp_path):
    for number, part in enumerate([FRAME[:1], FRAME[1:]]):
        (folder := tmp_path / "log" / f"day={number}").mkdir(parents=True)
        duckdb.from_df(part).write_parquet(str(folder / "part.parquet"))
    (tmp_path / "log" / "_SUCCESS").touch()
    assert_clean(jb.logs.read(tmp_path / "log", **HOW))
    assert_clean(jb.logs.read(tmp_path / "log" / "*" / "*.parquet", **HOW))
    assert jb.logs.read(tmp_path / "log", **HOW | {"by": "day"}).rows["group"].tolist() == [*"011"]


@pytest.mark.parametrize("footer", ["Total,,,1234.75", "Total,3", "(3 rows)"])
def test_a_footer_is_left_out_and_named(read, footer):
    log = read(CLEAN + footer)
    assert (len(log.rows), log.rejected["row"].tolist()) == (3, [5])


def test_durations_that_parquet_keeps_as_nanoseconds_are_refused(tmp_path):
    FRAME.assign(delay=FRAME["bought"] - FRAME["clicked"]).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(jb.SettingError, match="may count ms, us or ns"):
        jb.logs.read(tmp_path / "log.parquet", start="clicked", duration="delay", unit="d")


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8.*`encoding`", {"encoding": "cp1252"}),
        (spelled("%d/%m/%y %H:%M"), "both ways.*`date_order='ymd'`", {"date_order": "dmy"}),
    ],
    ids=["cp1252", "short years"],
)
def test_an_option_settles_what_a_file_cannot_show(read, content, message, remedy):
    with pytest.raises(jb.SettingError, match=message):
        read(content)
    assert_clean(read(content, **remedy))


def test_dates_that_read_both_ways_are_never_guessed(read):
    text, how = "clicked,bought\n03/04/2018,04/04/2018\n", {"by": None, "features": ()}
    with pytest.raises(jb.SettingError, match=r"dmy.. if it is 3 April.*mdy.. if it is 4 March"):
        read(text, **how)
    days = [read(text, date_order=o, **how).rows["time"].item() / 86400 for o in ("dmy", "mdy")]
    assert days == [1, 31]
    # A date in the other column settles it.
    assert read(text.replace("04/04", "13/04"), **how).rows["time"].item() == 10 * 86400


@pytest.mark.parametrize(
    ("content", "how", "message"),
    [
        ("", {}, "is empty"),
        (CLEAN.partition("\n")[0], {}, "no rows"),
        (CLEAN, {"by": "chanel"}, "no column 'chanel', only 'clicked', 'bought'"),
        (CLEAN.replace("price", "bought"), {}, "2 columns headed 'bought'"),
        (CLEAN + "\n2026-03-21,", {}, "row 6: every row needs the same number of cells"),
        (CLEAN + '2026-03-21,,"a,1\n2026-03-22,,b,1\n', {}, "every quote closed"),
        (CLEAN + "2026-03-21,,a,cheap\n", {}, "row 5: 'cheap' in column 'price'"),
        (CLEAN + "13/01/2026,01/13/2026,a,1\n", {}, "dates in two orders"),
        (CLEAN, {"converted": "channel", "by": None}, "'São Paulo, ads' .* is not a date"),
        (CLEAN, {"features": "bought"}, "holds the outcome"),
        (CLEAN, {"within": "90"}, "like 90d"),
        (CLEAN, {"within": "3 months"}, "takes the units"),
        (CLEAN, {"as_of": "yesterday"}, "`as_of` must be like"),
        (CLEAN, {"as_of": "2025-01-01"}, "no row had started"),
        (CLEAN, {"converted": None}, "name the log's columns"),
        (CLEAN, {"encoding": "klingon"}, "no encoding"),
        (gzip.compress(CLEAN.encode())[:-20], {"name": "log.gz"}, "cannot read"),
        (CLEAN, {"name": "log.parquet"}, "cannot read"),
        (CLEAN, {"name": "log.xlsx"}, "cannot read"),
    ],
    ids=range(19),
)
def test_what_cannot_be_read_is_named(read, content, how, message):
    with pytest.raises(jb.SettingError, match=message):
        read(content, **how)


def test_names_and_cells_stay_text(read):
    heading = "x\"; DROP TABLE cells; --'"
    text = FRAME.rename(columns={"channel": heading}).to_csv(index=False)
    assert_clean(read(text, by=heading, missing=["') OR true --"]))


CRITEO = {
    "criteo-conversions": (
        "10\t70" + "\t1" * 8 + "\tab" * 9,
        "20\t" + "\t" * 8 + "\tcd" * 9,
        "cat1",
    ),
    "criteo-attribution": (
        "timestamp\tcampaign\tconversion\tconversion_timestamp\n10\t7\t1\t70",
        "20\t8\t0\t-1",
        "campaign",
    ),
    "criteo-search": ("1\t9.5\t60\t10" + "\t1" * 19, "0\t-1\t-1\t20" + "\t-1" * 19, "device_type"),
}


@pytest.mark.parametrize("layout", CRITEO)
def test_criteo_layouts(read, layout):
    *lines, feature = CRITEO[layout]
    how = {"start": None, "converted": None, "by": None, "features": feature, "within": "30d"}
    log = read("\n".join(lines), layout=layout, **how)
    assert log.rows[["time", "converted"]].to_numpy().tolist() == [[60, True], [50, False]]
    assert (log.within, log.features[feature].dtype) == (30 * 86400, "category")


def test_criteo_s_marks_for_missing_values(read):
    how = {"start": None, "converted": None, "by": None, "features": ()}
    search = "\n".join([*CRITEO["criteo-search"][:2], "0\t-1\t-1\t0" + "\t-1" * 19])
    assert read(search, layout="criteo-search", **how).rejected["row"].tolist() == [3]
    text = "timestamp\tconversion_timestamp\ttime_since_last_click\n1\t-1\t-1\n2\t9\t5"
    log = read(text, layout="criteo-attribution", **how | {"features": "time_since_last_click"})
    np.testing.assert_array_equal(log.features, [[np.nan], [5]])


def test_columns_by_number_in_a_file_without_headings(read):
    log = read("10\t70\ta\n20\t-1\tb\n", start=1, converted=2, by=3, features=())
    assert log.rows[["group", "time"]].to_numpy().tolist() == [["a", 60], ["b", 50]]


@pytest.mark.slow
def test_the_columns_of_a_long_file_stay_in_step(tmp_path):
    frame = jb.logs.make_log(rows=1_500_000)
    duckdb.from_df(frame).write_csv(str(tmp_path / "log.csv"))
    log = jb.logs.read(tmp_path / "log.csv", start="clicked", converted="bought", by="arm")
    np.testing.assert_array_equal(log.rows["converted"] | log.rows["late"], frame["bought"].notna())
    assert log.rows["group"].tolist() == frame["arm"].tolist()


def test_a_zone_of_several_meanings_is_refused(read):
    with pytest.raises(jb.SettingError, match=r"row 3: .*BST' in column 'clicked' has a zone"):
        read(CLEAN.replace("21:05:00", "22:05:00 BST"))
