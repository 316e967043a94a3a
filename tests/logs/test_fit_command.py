import json
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit.cli import app

ARMS = {"=1+1": (0.2, 2), "\x1b[31m[red]": (0.1, 2), "007": (0.1, 2)}


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jb.logs.make_log(ARMS, rows=900).to_csv("log.csv", index=False)

    def fit(options, file="log.csv"):
        command = f"fit {file} --start clicked --converted bought {options}"
        return CliRunner().invoke(app, command.split(), color=True)

    return fit


def test_json_holds_the_library_s_report(fit):
    result = fit("--by arm --as-of 2026-02-20 --within 7d --backtest 2026-02-01 --json")
    summary = json.loads(result.stdout)
    how = {"by": "arm", "as_of": "2026-02-20", "within": "7d"}
    report = jb.logs.fit("log.csv", start="clicked", converted="bought", **how)
    assert summary["groups"] == report.groups.to_dict("records")
    assert {group["group"] for group in summary["groups"]} == set(ARMS)
    assert (summary["rows"], summary["conversions"]) == tuple(
        report.overall[["rows", "conversions"]]
    )
    assert (summary["as_of"], summary["within"]) == ("2026-02-20T00:00:00Z", 7 * 86400)
    assert summary["backtest"]["as_of"] == "2026-02-01T00:00:00Z"
    assert "As of 2026-02-20" in result.stderr
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


def test_names_stay_text_in_the_terminal_and_in_the_saved_tables(fit):
    result = fit("--by arm --id id --out report")
    assert r"\x1b[31m[red]" in result.stdout
    assert "\x1b" not in result.stdout
    assert "As of 2026-03-01" in result.stdout
    pending = pd.read_csv("report/pending.csv", dtype={"group": str})
    assert set(pending["group"]) == {"'=1+1", "\x1b[31m[red]", "007"}
    assert (pending["row"] == pending["id"] + 1).all()
    summary = json.loads(Path("report/summary.json").read_text())
    assert pending["score"].sum() == pytest.approx(summary["overall"]["to_come"], rel=1e-3)
    assert {path.name for path in Path("report").glob("*.png")} == {"delays.png", "cohorts.png"}


def test_a_second_fit_leaves_only_its_own_files(fit):
    fit("--within 7d --backtest 2026-02-01 --out report")
    Path("report/effects.csv").write_text("the user's own")
    fit("--by arm,device --out report")
    assert not Path("report/backtest.csv").exists()
    assert Path("report/effects.csv").read_text() == "the user's own"
    groups = set(pd.read_csv("report/groups.csv")["group"])
    assert len(groups) == 6
    assert "007 / phone" in groups


def test_the_log_is_never_overwritten(fit):
    before = Path("log.csv").rename("pending.csv").read_bytes()
    assert "would overwrite" in fit("--out .", "pending.csv").stderr
    assert Path("pending.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "file", "message"),
    [
        ("", "absent.csv", "No such file"),
        ("--by nothing", "log.csv", "no column 'nothing'"),
        ("--level 95", "log.csv", "level must be below 1"),
        ("--conversions log.csv", "log.csv", "goes with --id"),
        ("--out log.csv", "log.csv", "cannot write"),
    ],
)
def test_mistakes_get_a_message(fit, options, file, message):
    result = fit(options, file)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
