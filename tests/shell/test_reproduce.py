import json

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbandit as jb
from experiments import paper_claims, paper_runs
from jaxbandit.agents import Greedy
from jaxbandit.cli import app
from jaxbandit.paper import FIGURES, reproduction
from jaxbandit.simulation import program


def invoke(command, *more):
    return CliRunner().invoke(app, [*command.split(), *map(str, more)])


@pytest.fixture
def light(monkeypatch):
    """The paper's worlds, with an agent that compiles quickly."""
    for number, study in FIGURES.items():
        monkeypatch.setitem(FIGURES, number, study._replace(agents=[Greedy(), Greedy(ridge=9)]))


def test_the_files_agree_and_record_every_setting(light, tmp_path):
    command = "reproduce --figure 6 --figure 2 --horizon 40 --replicas 3 --seed 7 --json --out"
    record = json.loads(invoke(command, tmp_path).stdout)
    assert record == json.loads((tmp_path / "record.json").read_text())
    assert {path.name for path in tmp_path.iterdir()} == {"record.json", "regret.csv"} | {
        f"figure-{number}.{kind}" for number in (2, 6) for kind in ("png", "npz")
    }
    assert (record["seed"], record["replicas"], record["versions"]["jax"]) == (
        7,
        3,
        jax.__version__,
    )
    pareto = record["figures"][1]
    assert pareto["envs"]["alpha 0.5"]["delay"] == {"name": "pareto", "alpha": 0.5}
    assert pareto["agents"]["greedy"] == {"name": "greedy", "m": None, "ridge": 1}

    again = jb.sweep(FIGURES[2].agents, FIGURES[2].envs, 40, replicas=3, seed=7)
    np.testing.assert_array_equal(jb.Results.load(tmp_path / "figure-2.npz").regret, again.regret)
    last = pd.read_csv(tmp_path / "regret.csv").query("figure == 2 and round == 40")
    expected = again.regret[..., -1].mean(axis=2).ravel()
    np.testing.assert_allclose(last["regret_mean"], expected, rtol=1e-6)
    np.testing.assert_allclose([row["regret_mean"] for row in pareto["results"]], expected, 1e-6)


def test_it_resumes_and_refuses_other_settings(light, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = "reproduce --figure 6 --horizon 40 --replicas 1 --out"
    with monkeypatch.context() as patch:
        patch.setattr(reproduction, "_draw", interrupt)
        assert invoke(command, tmp_path).exit_code == 130
    refused = invoke(command, tmp_path, "--seed", 1)
    assert refused.exit_code == 2
    assert "other settings: seed 0, not 1" in refused.stderr
    monkeypatch.delattr(program, "drafts")  # nothing is left to run
    assert "Figure 6: Uniform delays" in invoke(command, tmp_path).stdout


def test_run_takes_a_checkpoint(tmp_path):
    command = f"run --agent random --horizon 9 --out {tmp_path} --checkpoint {tmp_path}/saved"
    assert invoke(command).exit_code == 0
    assert "other settings: replicas 20, not 3" in invoke(command, "--replicas", 3).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--figure 9", "figures must be among [1, 2, 3, 4, 5, 6, 7, 8], not [9]"),
        ("--replicas 0", "replicas must be at least 1"),
        ("--horizon 0", "horizon must be at least 1"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(tmp_path, options, message):
    result = invoke(f"reproduce {options} --out", tmp_path / "new")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr


@pytest.mark.slow
def test_another_delay_law_or_seed_compiles_nothing(compiles, tmp_path):
    jb.paper.reproduce(tmp_path, [6], replicas=2, horizon=20)
    compiles.clear()
    record = jb.paper.reproduce(tmp_path, [1, 2, 4, 5, 7], replicas=2, horizon=20, seed=5)
    assert not compiles
    assert sum(len(figure["results"]) for figure in record["figures"]) == 15 * 8


def test_every_agent_of_a_figure_has_a_line_of_its_own():
    for study in FIGURES.values():
        dashes = reproduction._dashes(study)
        lines = {(label.partition(":")[0], dash) for label, dash in dashes.items()}
        assert len(lines) == len(study.agents)


@pytest.mark.parametrize(
    ("gap", "outcomes"),
    [
        (0.5, [None, None, True]),
        (5, [False, True, True]),
        (11, [False, True, None]),
        (-20, [True, False, False]),
    ],
)
def test_a_claim_is_judged_by_its_paired_interval(gap, outcomes):
    second = np.linspace(50, 150, 100)
    first = second + gap + np.resize([5, -5], 100)  # an interval of ± 1; unpaired, of ± 8
    assert [paper_runs.holds(first, relation, second) for relation in "<>≈"] == outcomes


def test_the_claims_cover_the_worlds_of_the_figures():
    claimed = {world for worlds, _ in paper_claims.SECTIONS.values() for world in worlds}
    drawn = {
        (env.delay.spelled_as, env.theta, study.horizon)
        for study in FIGURES.values()
        for env in study.envs.values()
    }
    assert len(drawn) == 18
    assert drawn <= claimed
