"""The notebooks run as they are, from their own folder."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"
each_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@each_notebook
def test_a_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.outputs or cell.execution_count for cell in code_cells(notebook))


@each_notebook
def test_a_notebook_runs(path, real, tmp_path, monkeypatch):
    real("minilm")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    files = set(FOLDER.iterdir())
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": FOLDER}}).execute()
    assert set(FOLDER.iterdir()) == files

    cells = code_cells(notebook)
    shown = {kind for cell in cells for out in cell.outputs for kind in out.get("data", ())}
    assert {"text/html", "image/svg+xml"} <= shown
    # A cell that sets out to show an error must still meet it.
    assert all(cell.outputs for cell in cells if "except ge." in cell.source)
