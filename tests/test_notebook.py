import subprocess
import tempfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def notebook():
    return nbformat.read(ROOT / "experiments" / "colab.ipynb", as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_installing_pins_the_jax_that_is_there(notebook, monkeypatch):
    def pip(command, **_):
        return subprocess.CompletedProcess(command, 1, stderr=" ".join(command))

    there = [SimpleNamespace(name=name, version="0.7.2") for name in ("jax", "jaxlib")]
    monkeypatch.setattr(metadata, "distributions", lambda: there)
    monkeypatch.setattr(subprocess, "run", pip)
    with pytest.raises(RuntimeError, match=r"pip install .* jax==0\.7\.2 jaxlib==0\.7\.2"):
        exec(code_cells(notebook)[0].source, {})


@pytest.mark.slow
def test_the_notebook_runs_on_a_cpu(notebook, tmp_path, monkeypatch):
    from jupyter_client import AsyncKernelManager
    from nbclient import NotebookClient

    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    with tempfile.TemporaryDirectory() as sockets:  # whose paths must be short
        kernel = AsyncKernelManager(transport="ipc", ip=f"{sockets}/kernel")
        client = NotebookClient(notebook, kernel, resources={"metadata": {"path": tmp_path}})
        client.execute(cleanup_kc=True)
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    text = "".join(output.get("text", "") for output in outputs)
    for expected in ("on cpu: 8 replicas", "Regret after 3,000 rounds", "email"):
        assert expected in text
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
