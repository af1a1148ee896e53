"""The example notebook runs, and what is stored in it is fit to publish."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]


@pytest.fixture
def notebook():
    return nbformat.read(ROOT / "examples" / "notebook.ipynb", as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def shown(notebook, kind):
    return [output.data[kind] for output in outputs(notebook) if kind in output.get("data", {})]


def test_the_stored_outputs_hold_pictures_and_no_messages(notebook):
    assert len(shown(notebook, "image/png")) == 5
    assert {output.output_type for output in outputs(notebook)} == {
        "execute_result",
        "display_data",
    }


@pytest.mark.slow
def test_it_runs_and_gives_the_stored_results(notebook, tmp_path, monkeypatch):
    def results():
        """Return the tables and the model's summary, as the words and numbers in them."""
        pages = [
            re.sub(r"(?s)<style.*?</style>", "", page) for page in shown(notebook, "text/html")
        ]
        return [re.sub(r"<.*?>", " ", page).split() for page in pages]

    stored = results()
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert results() == stored and len(stored) == 4
    assert len(shown(notebook, "image/png")) == 5
