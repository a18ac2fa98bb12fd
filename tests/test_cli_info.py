import shlex
import shutil
import subprocess
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import ntsc
from ntsc._cli.commands import main
from ntsc._cli.likely import likely_columns
from ntsc._cli.wording import shell_command

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def info(capsys):
    """What `ntsc info` prints, and the arguments of the command among that."""

    def run(*arguments):
        capsys.readouterr()
        assert main(["info", *map(str, arguments)]) == 0
        text = capsys.readouterr().out
        return text, next((shlex.split(line)[1:] for line in text.splitlines() if line.startswith("ntsc ")), None)

    return run


def test_the_printed_command_runs_and_its_result_is_described(info):
    adata = ntsc.datasets.toy_screen(1500, 100, n_treatments=1, doses=[1, 10], n_types=3, n_donors=2)
    labels = {"control": "DMSO 'only' control", "drug0": "-$(drug) 1"}
    adata.obs["condition"] = adata.obs["condition"].cat.rename_categories(labels)
    adata.obs = adata.obs.rename(columns={"condition": "Drug name", "cell_type": "CellLine", "dose": "dose_uM"})
    adata.write_zarr("my cells.zarr")
    text, command = info("my cells.zarr")
    assert " ".join(command) == (
        "predict my cells.zarr --condition-key Drug name --celltype-key CellLine --control DMSO 'only' control"
        " --sample-key donor --dose-key dose_uM --treated=-$(drug) 1 --dose 10 --output predicted.h5ad"
    )
    assert "X  counts" in text
    assert main(command) == 0
    text, command = info("predicted.h5ad")
    assert "A result of ntnet_predict" in text
    assert "verdict" in text
    assert command is None
    assert info("my cells.zarr")[1][-1] == "predicted2.h5ad"


def test_a_refused_matrix_gives_its_cause_and_one_that_works(info):
    adata = ntsc.datasets.toy(600, 200)
    counts = adata.to_df().to_numpy()
    adata.raw = adata.copy()
    adata.X = 1e4 * counts / counts.sum(1, keepdims=True)
    adata.write_h5ad("in.h5ad")
    text, command = info("in.h5ad")
    assert "refused: adata.X looks normalised but not logged" in text
    assert "--use-raw" in command
    del adata.raw
    adata.write_h5ad("alone.h5ad")
    assert info("alone.h5ad")[1] is None
    adata.X = (counts - counts.mean(0)) / (counts.std(0) + 1e-6)
    adata.layers["umi"] = counts
    adata.write_h5ad("scaled.h5ad")
    assert "--layer umi" in " ".join(info("scaled.h5ad")[1])


@pytest.mark.parametrize(("first", "rows"), [("vehicle", "samples"), ("drug", "changes")])
def test_rows_that_are_no_cells_go_to_screen(info, first, rows):
    obs = pd.MultiIndex.from_product([list("abcd"), [first, "x", "y"]], names=["line", "compound"]).to_frame(
        index=False
    )
    x = np.random.default_rng(0).normal(size=(12, 30)).astype(np.float32)
    ad.AnnData(x, obs.set_axis(obs.index.astype(str))).write_h5ad("in.h5ad")
    _, command = info("in.h5ad")
    assert f"--rows {rows}" in " ".join(command)
    assert main(command) == 0


def test_no_control_label_is_made_up(info):
    adata = ntsc.datasets.toy(600, 100)
    adata.obs["condition"] = adata.obs["condition"].cat.rename_categories(["A", "B"])
    adata.write_h5ad("in.h5ad")
    text, command = info("in.h5ad")
    assert "Name one with --control" in text
    assert command is None


def test_likely_controls():
    obs = pd.DataFrame({"guide": ["NTC_1", "NTC_2", "positive control", "KLF1+ctrl"], "cell_type": "naive"})
    assert likely_columns(obs).controls == ("NTC_1", "NTC_2")
    assert likely_columns(pd.DataFrame({"drug": ["DMSO_TF", "imatinib in DMSO"]})).controls == ("DMSO_TF",)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/model.safetensors")), ids=lambda path: path.parent.name)
def test_models_and_results_of_every_format(info, path):
    text, command = info(path)
    assert ntsc.NTNet.load(path).treatments[0] in text
    assert command[:2] == ["apply", str(path)]
    assert "verdict" in info(path.with_name("result.h5ad"))[0]


def test_an_evaluation(info):
    adata = ntsc.datasets.toy(600, 100)
    table = ntsc.tl.evaluate(adata, "condition", "cell_type", query="type0", methods="pooled_shift", metrics="mmd")
    adata.write_h5ad("in.h5ad")
    assert f"{table['value'].iloc[0]:.3f}" in info("in.h5ad")[0]


def test_a_folder_of_fcs_files(info, data_dir):
    pytest.importorskip("flowio")
    text, command = info(data_dir / "fcs")
    assert "pStat1" in text
    assert command is None
    Path("plate").mkdir()
    files = [Path(shutil.copy(file, "plate")).name for file in sorted((data_dir / "fcs").iterdir())]
    sheet = {"file": files, "gate": ["dendritic", "igm-", "igm-"], "stimulus": ["reference", "reference", "BCR"]}
    pd.DataFrame(sheet).to_csv("plate/samples.csv", index=False)
    _, command = info("plate")
    assert "--sample-sheet plate/samples.csv --cofactor 5" in " ".join(command)
    assert main(command) == 0
    assert set(ad.read_h5ad("predicted.h5ad").obs["gate"]) == {"dendritic"}


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_a_shell_reads_labels_back_as_text():
    labels = ["$(echo a)", "it's `b`; c", "two\nlines \x1b[31m é1", "*", ""]
    line = shell_command("predict", ["-a.h5ad"], {"control": labels})
    assert line.isprintable()
    done = subprocess.run(["bash", "-c", f"ntsc() {{ printf '%s\\0' \"$@\"; }}; {line}"], capture_output=True)
    words = done.stdout.decode().split("\0")
    assert words[1::2][: len(labels) + 1] == ["./-a.h5ad", *labels]
