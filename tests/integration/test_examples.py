"""Every script and notebook runs from top to bottom: `pytest -m examples`."""

import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples"


def each(pattern):
    return pytest.mark.parametrize("path", sorted(EXAMPLES.glob(pattern)), ids=lambda it: it.name)


@pytest.mark.examples
@each("*.py")
def test_script_runs(path, tmp_path):
    done = subprocess.run(
        [sys.executable, path],
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout and "Warning" not in done.stderr


@pytest.mark.examples
@each("*.ipynb")
def test_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [
        out.text for out in outputs if out.get("name") == "stderr" and "Warning" in out.text
    ]


@each("*.ipynb")
def test_notebook_has_no_output(path):
    assert not any(cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells)


@each("*.*py*")
def test_readme_lists_example(path):
    assert f"({path.name})" in (EXAMPLES / "README.md").read_text(encoding="utf-8")
