import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "tutorials"
NOTEBOOKS = sorted(path.name for path in FOLDER.glob("*.ipynb"))
SETUP = """
%reset -f
import os

import pooch

def refuse(*args, **kwargs):
    raise SystemError("The quick form must not download anything.")

pooch.retrieve = pooch.HTTPDownloader = refuse
os.environ.update(NTSC_TUTORIAL_QUICK="1", NTSC_TUTORIAL_DATA={data!r}, NTSC_CACHE={folder!r})
os.chdir({folder!r})
del os, pooch
%matplotlib inline
"""


def shown(notebook):
    """The text of a notebook's outputs, and how many pictures they hold."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "".join(output.get("text") or output.data["text/plain"] for output in outputs)
    return text, sum("image/png" in output.get("data", ()) for output in outputs)


@pytest.fixture(scope="module")
def kernel():
    """One for all notebooks, since importing takes longer than most of them."""
    manager = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
    manager.start_kernel()
    yield manager
    manager.shutdown_kernel(now=True)


@pytest.fixture
def run(kernel, tmp_path):
    def run(name, data=""):
        notebook = nbformat.read(FOLDER / name, as_version=4)
        notebook.cells.insert(0, nbformat.v4.new_code_cell(SETUP.format(data=str(data), folder=str(tmp_path))))
        client = NotebookClient(notebook, kernel, timeout=900, startup_timeout=300)
        client.execute()
        client.kc.stop_channels()
        return shown(notebook)

    return run


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_quick_form_runs_and_says_that_it_simulates(run, name):
    text, pictures = run(name)
    assert "SIMULATION" in text
    assert pictures


def test_a_local_file_takes_the_place_of_the_simulation(run, data_dir):
    text, pictures = run("1_interferon.ipynb", data_dir / "kang_scgen.h5ad")
    assert "SIMULATION" not in text
    assert "ISG15" in text
    assert pictures >= 3


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_stored_outputs_are_of_real_data_without_paths_or_bars(name):
    notebook = nbformat.read(FOLDER / name, as_version=4)
    nbformat.validate(notebook)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    text, pictures = shown(notebook)
    assert not re.search(r"SIMULATION|(?<!\w)/\w+/|\.py:\d|\d%\|", text)
    assert pictures


def test_the_stored_notebooks_are_small():
    assert sum((FOLDER / name).stat().st_size for name in NOTEBOOKS) < 1_500_000
