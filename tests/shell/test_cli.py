import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit.cli import app
from jaxbandit.cli.run import _suited_to
from jaxbandit.cli.specs import parse
from jaxbandit.simulation.labels import label_of

SMALL = "run --horizon 30 --agent greedy"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(line):
    return CliRunner().invoke(app, line.split())


def test_json_is_the_python_result_in_agent_order():
    options = "--env linear:3,arms=4 --delay weibull:5,0.8 --window 9 --batch 2 --replicas 3"
    result = invoke(f"{SMALL} --agent Random --agent greedy {options} --seed 5 --out out --json")
    report = json.loads(result.stdout)
    env = jb.envs.Linear(dim=3, arms=4, delay=jb.envs.Weibull(5, 0.8), window=9)
    agents = [jb.agents.Greedy(), jb.agents.Random(), jb.agents.Greedy()]
    expected = jb.sweep(agents, env, 30, batch=2, replicas=3, seed=5).summary()
    assert [row["agent"] for row in report["results"]] == ["greedy", "Random", "greedy (2)"]
    for row, same in zip(report["results"], expected, strict=True):
        assert (row["regret_mean"], row["regret_se"]) == (same["regret_mean"], same["regret_se"])
        assert min(row["compile_seconds"], row["run_seconds"]) > 0
    assert json.loads(Path("out/summary.json").read_text()) == report
    rows = list(csv.DictReader(Path("out/regret.csv").read_text().splitlines()))
    assert float(rows[-1]["regret_mean"]) == pytest.approx(expected[-1]["regret_mean"])


def test_a_campaign_s_arms_take_their_own_rates_and_delays():
    options = "--env campaign:rates=0.5/0.1 --delay fixed:9 --delay spike:2,0.5 --agent random"
    [row] = json.loads(invoke(f"run --horizon 200 {options} --json").stdout)["results"]
    assert row["regret_mean"] == pytest.approx(200 * 0.4 / 2, rel=0.05)
    env = jb.envs.Campaign(2, delay=[jb.envs.Fixed(9), jb.envs.Fixed(1)])
    assert label_of(env) == "campaign:arms=2,delay=fixed:9/fixed:1"


def test_by_default_it_prints_a_table_and_never_overwrites_a_run():
    for _ in range(2):
        result = invoke(SMALL)
        assert all(word in result.stdout for word in ["linear, criteo delays", "greedy", "±"])
    assert [plot.read_bytes()[1:4] for plot in Path().glob("results/*/regret.png")] == [b"PNG"] * 2


@pytest.mark.parametrize("env", ["linear", "campaign"])
def test_the_default_agents_start_with_conversion_ts(env):
    assert _suited_to(parse("environment", env).spec(1, 1))[0] == "conversion-ts"


def test_one_replica_has_no_standard_error():
    assert (
        json.loads(invoke(f"{SMALL} --replicas 1 --json").stdout)["results"][0]["regret_se"] is None
    )


def test_a_file_name_stays_text():
    Path("[bold]$\\x$.txt").write_text("1\n2\n")
    result = invoke(f"{SMALL} --delay empirical:[bold]$\\x$.txt")
    assert result.exit_code == 0
    assert "[bold]" in result.stdout


def test_every_listed_spec_parses():
    listing = json.loads(invoke("list --json").stdout)
    assert [len(listing[kind]) for kind in ("agents", "environments", "delays")] == [20, 5, 11]
    for kind in ("agent", "environment"):
        for entry in listing[f"{kind}s"]:
            if "FILE" not in entry["spec"]:
                assert label_of(parse(kind, entry["spec"])) == entry["name"]
            assert entry["spec"] in invoke("list").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--agent gredy", "unknown agent 'gredy'. Did you mean 'greedy'?"),
        ("--env moon", "unknown environment 'moon'"),
        ("--delay geometric", "lacks its mean: the form is geometric:MEAN"),
        ("--delay geometric:-5", "mean must be at least 1, not -5"),
        ("--delay geometric:nan", "mean must be finite"),
        ("--delay geometric:soon", "mean must be a number, not 'soon'"),
        ("--delay criteo:1", "too many settings"),
        ("--delay empirical", "needs a file"),
        ("--delay empirical:absent.txt", "cannot read absent.txt"),
        ("--agent greedy:ridge=0", "ridge must be above 0"),
        ("--agent greedy:5,m=6", "sets m twice"),
        ("--agent otf-lin-ucb:n=5", "unknown otf-lin-ucb setting 'n'"),
        ("--env linear:theta=wild", "theta must be fixed or random"),
        ("--env linear:window=5", "with --window"),
        ("--env dataset", "needs a file: dataset:FILE,label=1"),
        ("--env dataset:absent.csv", "cannot read absent.csv"),
        ("--agent kernel-minmax", "zero-after:TICKS,agent=SPEC"),
        ("--env kernel --horizon 40 --agent gp-bucb:pending=1", "needs a larger `pending`"),
        ("--horizon 0", "horizon must be at least 1, not 0"),
        ("--window -1", "window must be at least 0"),
        ("--env linear:arms=1e7,dim=1e4", "not enough memory"),
        ("--replicas 1000000000", "not enough memory"),
        (f"--out {__file__}/below", "cannot write to"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing_behind(options, message):
    result = invoke(f"run {options} --json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not list(Path().iterdir())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_a_cached_program_gives_the_same_and_a_blocked_cache_costs_nothing(tmp_path):
    def regret(cache):
        command = f"-m jaxbandit run --agent greedy --horizon 50 --json --out {tmp_path}".split()
        changes = {"XDG_CACHE_HOME": str(cache), "JAX_ENABLE_COMPILATION_CACHE": "true"}
        done = subprocess.run(
            [sys.executable, *command], env=os.environ | changes, capture_output=True, check=True
        )
        assert b"compilation cache" not in done.stderr
        return json.loads(done.stdout)["results"][0]["regret_mean"]

    first = regret(tmp_path / "cache")
    assert list(tmp_path.glob("cache/jaxbandit/*/jit_advance*"))
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked" / "jaxbandit").touch()
    assert regret(tmp_path / "cache") == regret(tmp_path / "blocked") == first


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_a_damaged_cache_mends_itself(tmp_path):
    def entries():
        command = [sys.executable, "-m", "jaxbandit", "run", "--agent", "random", "--horizon", "9"]
        changes = {"XDG_CACHE_HOME": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": "true"}
        done = subprocess.run(command, env=os.environ | changes, cwd=tmp_path, capture_output=True)
        assert (done.returncode, b"compilation cache" in done.stderr) == (0, False)
        return list(tmp_path.glob("jaxbandit/*/jit_advance*-cache"))

    [entry] = entries()
    entry.write_bytes(entry.read_bytes()[:100])
    entry.with_name("orphan-cache").write_bytes(b"without its time of use")
    assert entries() == [entry]
    assert entry.stat().st_size > 100
