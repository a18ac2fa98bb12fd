from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "tutorials"
NOTEBOOKS = sorted(path.name for path in FOLDER.glob("*.ipynb"))
NO_DOWNLOADS = """
import pooch

def refuse(*args, **kwargs):
    raise SystemError("The quick form must not download anything.")

pooch.retrieve = pooch.HTTPDownloader = refuse
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name, data=""):
        """Run the quick form, and return what it printed and how many pictures it drew."""
        monkeypatch.setenv("NTSC_TUTORIAL_QUICK", "1")
        monkeypatch.setenv("NTSC_TUTORIAL_DATA", str(data))
        monkeypatch.setenv("NTSC_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("MPLBACKEND", raising=False)
        notebook = nbformat.read(FOLDER / name, as_version=4)
        notebook.cells.insert(0, nbformat.v4.new_code_cell(NO_DOWNLOADS))
        NotebookClient(notebook, timeout=900, startup_timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        printed = "".join(output.get("text", "") for output in outputs)
        return printed, sum("image/png" in output.get("data", ()) for output in outputs)

    return run


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_quick_form_runs_and_says_that_it_simulates(run, name):
    notebook = nbformat.read(FOLDER / name, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    printed, pictures = run(name)
    assert "simulat" in printed.lower()
    assert pictures


@pytest.mark.parametrize(
    ("name", "file"),
    [("1_interferon.ipynb", "kang_scgen.h5ad"), ("4_cytometry.ipynb", "bodenmiller_bcrxl_patients.h5ad")],
)
def test_a_local_file_takes_the_place_of_the_simulation(run, data_dir, name, file):
    printed, pictures = run(name, data_dir / file)
    assert "simulat" not in printed.lower()
    assert pictures >= 3
