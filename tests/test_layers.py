import ast
import subprocess
import sys
from pathlib import Path

import jaxbandit

PACKAGE = Path(jaxbandit.__file__).parent
LEVELS = {"core": 0, "models": 1, "agents": 2, "envs": 2, "simulation": 3, "logs": 4}
LEVELS |= {"plots": 5, "paper": 6, "cli": 7}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_each_layer_imports_only_from_those_below_it():
    pairs = {
        (path.relative_to(PACKAGE).parts[0], name[1])
        for path in PACKAGE.glob("*/**/*.py")
        for name in imports_of(path)
        if name[0] == "jaxbandit" and name[1:]
    }
    assert {layer for layer, _ in pairs} == set(LEVELS)
    assert [(a, b) for a, b in pairs if a != b and LEVELS[a] <= LEVELS[b]] == []


def test_importing_starts_no_device_and_loads_no_plotting_library():
    script = """
import sys, jaxbandit.cli
assert "jax" not in sys.modules
import jax, jaxbandit.agents, jaxbandit.envs, jaxbandit.simulation.sweep
assert not {"matplotlib", "pandas", "duckdb"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # refused once a device has started
"""
    subprocess.run([sys.executable, "-c", script], check=True)
