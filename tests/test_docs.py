"""The examples in the README and the docs run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
WITH_CODE = sorted(path for path, text in PAGES.items() if "```python" in text)
COMMAND = re.compile(r"(?:^|-m )jaxbandit ([^`\n]*)$", re.MULTILINE)
COMMANDS = sorted(COMMAND.findall("\n".join(PAGES.values())))
ON_A_LOG = ("fit ", "allocate ")  # these read a file that their page's Python has written


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL))
    exec(compile(code, page.name, "exec"), {"__name__": __name__})
    assert "nan" not in capsys.readouterr().out
    for command in COMMAND.findall(PAGES[page]):
        if command.startswith(ON_A_LOG):
            result = CliRunner().invoke(app, command.split())
            assert result.exit_code == 0, result.output


@pytest.mark.slow
@pytest.mark.parametrize("command", [line for line in COMMANDS if not line.startswith(ON_A_LOG)])
def test_commands_run_when_shortened(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shorter = " --horizon 20 --replicas 2" if command.startswith("run") else ""
    if command.startswith("reproduce"):
        shorter = " --horizon 20 --replicas 2 --figure 6"
    result = CliRunner().invoke(app, (command + shorter).split())
    assert result.exit_code == 0, result.output


def test_links_lead_to_files_and_headings():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[target].lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("module", [jb, jb.agents, jb.envs, jb.models, jb.logs, jb.plots, jb.paper])
def test_the_reference_lists_every_public_name(module):
    listed = re.findall(r"`(\w+)", PAGES[ROOT / "docs" / "api.md"])
    assert set(module.__all__) - set(listed) == set()
