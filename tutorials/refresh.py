"""Run the tutorials on real data, and store them with their outputs.

    python tutorials/refresh.py DATA [NUMBER ...]

DATA is a folder with the files named in `LOCAL`; each tutorial says where its own come from. Read the notebooks
afterwards, since their text describes their outputs.
"""

import argparse
import base64
import io
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from PIL import Image

FOLDER = Path(__file__).parent
LOCAL = {
    "1": "kang_scgen.h5ad",
    "2": "kang_scgen.h5ad",
    "3": "kang_bcells_8donors.h5ad",
    "4": "bodenmiller_bcrxl_patients.h5ad",
    "5": ".",
    "6": "kang_scgen.h5ad",
    "7": "kang_scgen.h5ad",
    "8": "tognetti_breast_timecourse_medians.h5ad",
}
# The paper's tables take hundreds of networks in their full form.
QUICK = {"2"}
SETUP = """
%matplotlib inline
import warnings

import matplotlib
import pandas

import ntsc

ntsc.settings.progress = False
matplotlib.rcParams["figure.dpi"] = 80
pandas.set_option("display.float_format", "{:.3f}".format, "display.max_colwidth", 200)
# The usual form shows the path of the calling file.
warnings.formatwarning = lambda message, category, *_: f"{category.__name__}: {message}\\n"
"""


def with_palette(png: str) -> str:
    """A picture in base64, at a fraction of its size."""
    picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    file = io.BytesIO()
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(file, "png", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def refresh(number: str, data: Path) -> None:
    (path,) = FOLDER.glob(f"{number}_*.ipynb")
    notebook = nbformat.read(path, as_version=4)
    os.environ["NTSC_TUTORIAL_DATA"] = str(data.resolve() / LOCAL[number])
    os.environ["NTSC_TUTORIAL_QUICK"] = "1" if number in QUICK else "0"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SETUP))
    with TemporaryDirectory() as scratch:
        resources = {"metadata": {"path": scratch}}
        NotebookClient(notebook, record_timing=False, coalesce_streams=True, resources=resources).execute()
    del notebook.cells[0]
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if "image/png" in output.get("data", ()):
                output.data["image/png"] = with_palette(output.data["image/png"])
    nbformat.write(notebook, path)
    print(f"{path.name}: {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("numbers", nargs="*", default=list(LOCAL))
    arguments = parser.parse_args()
    for number in arguments.numbers:
        refresh(number, arguments.data)
