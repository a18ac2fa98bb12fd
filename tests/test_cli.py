import os
import signal
import subprocess
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import ntsc
from ntsc._cli.commands import main

KEYS = ["--condition-key", "condition", "--celltype-key", "cell_type"]
PREDICT = ["predict", "in.h5ad", *KEYS]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture(autouse=True)
def adata(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    adata = ntsc.datasets.toy(900, 120)
    adata.write_h5ad("in.h5ad")
    return adata


def files(folder):
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_help_and_version_import_nothing_heavy():
    done = python(
        "import sys; from ntsc._cli.commands import main; main(['--version']); main(['--help']);"
        "main(['predict', '--help']);"
        "sys.exit(sorted({'numpy', 'torch', 'pandas', 'anndata', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(ntsc.__version__)
    assert all(
        word in done.stdout
        for word in ("demo", "info", "screen", "evaluate", "fit", "apply", "reproduce", "--condition-key")
    )


def test_demo_beats_no_change(capsys, tmp_path):
    assert main(["demo", "--report", "demo.html"]) == 0
    printed = capsys.readouterr().out
    scores = printed.split("lower is better")[1].splitlines()[2:12]
    ours, no_change = np.array([line.split()[2:4] for line in scores], dtype=float).T
    assert (ours < no_change).all()
    assert "noticed" in printed.lower()
    assert "simulated" in (tmp_path / "demo.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("source", "output"), [("in.h5ad", "out.zarr"), ("in.zarr", "out.h5ad")])
def test_predict_equals_the_function(adata, capsys, source, output):
    adata.write_zarr("in.zarr")
    assert main(["predict", source, *KEYS, "--query", "type0", "--query", "type2", "-o", output, "--quiet"]) == 0
    assert capsys.readouterr().out == ""
    written = ad.read_zarr(output) if output.endswith("zarr") else ad.read_h5ad(output)
    ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query=["type0", "type2"])
    pd.testing.assert_frame_equal(written.to_df(), ntsc.get.predicted(adata).to_df())
    assert set(written.uns["ntnet"]["scores"]["population"]) == {"type0", "type2"}


def test_a_whole_sample_replaces_an_earlier_output_if_asked(tmp_path, capsys):
    (tmp_path / "out.h5ad").write_text("earlier")
    options = ["--sample-key", "donor", "--query-sample", "donor1", "--overwrite"]
    assert main([*PREDICT, *options, "--output", "out.h5ad"]) == 0
    assert set(ad.read_h5ad("out.h5ad").obs["donor"]) == {"donor1"}
    assert "donor1" in capsys.readouterr().out


def test_fit_and_apply_with_the_stored_columns(tmp_path, capsys):
    screen = ntsc.datasets.toy_screen(1500, 120, n_treatments=2, doses=[1, 10], n_types=4, n_donors=1)
    screen.obs["condition"] = screen.obs["condition"].cat.rename_categories({"control": "DMSO", "drug1": "none"})
    screen[screen.obs["cell_type"] != "type0"].copy().write_h5ad("old.h5ad")
    new = screen[(screen.obs["cell_type"] == "type0") & (screen.obs["condition"] == "DMSO")].copy()
    new.write_h5ad("labelled.h5ad")
    new.obs = new.obs[["cell_type"]]
    new.write_h5ad("new.h5ad")
    assert main(["fit", "old.h5ad", *KEYS, "--control", "DMSO", "--dose-key", "dose", "-o", "model"]) == 0
    capsys.readouterr()

    assert main(["apply", "model", "new.h5ad", "--treated", "none", "--dose", "3", "-o", "a.h5ad"]) == 0
    assert "ntsc: warning: obs has no column 'condition'" in capsys.readouterr().err
    expected = ntsc.NTNet.load("model").predict(ad.read_h5ad("labelled.h5ad"), "none", dose=3).to_df()
    np.testing.assert_allclose(ad.read_h5ad("a.h5ad").to_df().mean(), expected.mean(), rtol=0.2, atol=0.3)
    options = ["--control", "DMSO", "--model", "model", "--treated", "none", "--dose", "none=3", "-o", "b.h5ad"]
    assert main(["predict", "labelled.h5ad", *KEYS, *options]) == 0
    pd.testing.assert_frame_equal(ad.read_h5ad("b.h5ad").to_df(), expected)

    assert main(["apply", "model", "labelled.h5ad", "--treated", "none", "-o", "c.h5ad"]) == 1
    assert "Pass --dose." in capsys.readouterr().err
    assert main(["apply", "model", "labelled.h5ad", "-o", "c.h5ad", "--report", "model", "--overwrite"]) == 1
    assert "would change the input 'model'" in capsys.readouterr().err


def test_labels_stay_text_in_csv_and_on_the_terminal(adata, capsys, tmp_path):
    labels = ["=1+1", "-DC", 'a,"b"\n', "\x1b[31m[red]T", "[1]"]
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(labels)
    adata.write_h5ad("in.h5ad")
    options = ["--method", "pooled_shift", "--metric", "mmd", "-o", "scores.csv", "--report", "scores.html"]
    assert main(["evaluate", "in.h5ad", *KEYS, *options]) == 0
    table = pd.read_csv("scores.csv")
    assert set(table["population"]) == {"'=1+1", "'-DC", *labels[2:]}
    expected = ntsc.tl.evaluate(adata, "condition", "cell_type", methods="pooled_shift", metrics="mmd")
    np.testing.assert_allclose(table["value"], expected["value"])
    assert f"{expected[expected['method'] == 'pooled_shift']['value'].mean():.3f}" in capsys.readouterr().out
    assert (tmp_path / "scores.html").exists()

    assert main([*PREDICT, "--query", labels[3], "--query", "[1]", "-o", "out.h5ad"]) == 0
    printed = capsys.readouterr().out
    assert r"\x1b[31m[red]T" in printed
    assert "\x1b" not in printed


def test_reproduce(capsys):
    options = ["--data", "2", "--method", "pooled_shift", "--seeds", "1", "-o", "table.csv"]
    assert main(["reproduce", "table2", *options]) == 0
    expected = ntsc.experiments.table2([2], methods=["pooled_shift"], seeds=1)
    np.testing.assert_allclose(pd.read_csv("table.csv")["value"], expected["value"])
    assert f"{expected['value'].iloc[0]:.3f}" in capsys.readouterr().out


def test_reproduce_draws_figure3():
    assert main(["reproduce", "figure3", "--seeds", "1", "-o", "figure.png"]) == 0
    assert imread("figure.png").std() > 0.05


def test_reproduce_on_a_local_file(data_dir, capsys):
    options = ["--data", f"lupus={data_dir / 'kang_scgen.h5ad'}", "--method", "no_change", "--seeds", "1"]
    assert main(["reproduce", "table3", *options]) == 0
    assert capsys.readouterr().out.splitlines()[1].split() == ["method", "lupus"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predikt"], "predict"),
        (PREDICT, "--output"),
        ([*PREDICT, "-o", "out.h5ad", "--seed", "x"], "--seed"),
        ([*PREDICT, "-o", "out.h5ad", "--query", "typ0"], "Did you mean 'type0'?"),
        ([*PREDICT, "-o", "out.h5ad", "--control", "ctrl"], "as --control."),
        ([*PREDICT, "-o", "out.h5ad", "--layer", "counts"], "error: Unknown layer"),
        ([*PREDICT, "-o", "out.h5ad", "--query-sample", "donor0"], "--sample-key"),
        ([*PREDICT, "-o", "out.h5ad", "--query", "type0", "--query-sample", "donor0"], "not both"),
        ([*PREDICT, "-o", "out.h5ad", "--dose", "high"], "one number"),
        ([*PREDICT, "-o", "out.h5ad", "--model", "taken.html"], "not an ntsc model"),
        ([*PREDICT, "-o", "out.h5ad", "--report", "taken.html"], "pass --overwrite"),
        ([*PREDICT, "-o", "out.csv"], "must end in .h5ad or .zarr"),
        ([*PREDICT, "-o", "nowhere/out.h5ad"], "does not exist"),
        ([*PREDICT, "-o", "in.h5ad", "--overwrite"], "would change the input"),
        ([*PREDICT, "-o", "link.h5ad", "--overwrite"], "would change the input"),
        ([*PREDICT, "-o", "store.zarr", "--report", "store.zarr/a.html", "--overwrite"], "would change the output"),
        (["predict", "store.zarr", *KEYS, "-o", "store.zarr/out.zarr"], "would change the input"),
        (["predict", "missing.h5ad", *KEYS, "-o", "out.h5ad"], "does not exist"),
        (["predict", "taken.html", *KEYS, "-o", "out.h5ad"], "not a whole .h5ad"),
        (["fit", "in.h5ad", *KEYS, "-o", "model.h5ad"], "model.safetensors"),
        (["evaluate", "in.h5ad", *KEYS, "--method", "scgem"], "Did you mean 'scgen'?"),
        (["reproduce", "table2", "--data", "lupus"], "from 1 to 8"),
        (["reproduce", "figure3"], "needs an --output"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(tmp_path, capsys, arguments, message):
    (tmp_path / "taken.html").write_text("earlier")
    (tmp_path / "link.h5ad").hardlink_to("in.h5ad")
    (tmp_path / "store.zarr").mkdir()
    (tmp_path / "store.zarr" / "zarr.json").write_text("{}")
    before = files(tmp_path)
    assert main(arguments) in (1, 2)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("ntsc: error: ")
    assert message in line
    assert files(tmp_path) == before


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_keeps_the_earlier_output(tmp_path, monkeypatch, capsys, name):
    (tmp_path / "out.h5ad").write_text("earlier")
    before, number = files(tmp_path), getattr(signal, name)
    monkeypatch.setattr("ntsc._reading.writer.BlockWriter.annotate", lambda *_: signal.raise_signal(number))
    # A job in the background starts with Ctrl-C ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert main([*PREDICT, "--query", "type0", "-o", "out.h5ad", "--overwrite"]) == 128 + number
    finally:
        signal.signal(signal.SIGINT, handler)
    assert capsys.readouterr().err.splitlines() == ["ntsc: error: Interrupted. No unfinished file was kept."]
    assert files(tmp_path) == before


@posix
@pytest.mark.parametrize("output", ["out.h5ad", "out.zarr"])
def test_no_room_is_one_line_and_leaves_nothing(tmp_path, output):
    before = files(tmp_path)
    done = python(
        "import resource, sys; from ntsc._cli.commands import main; sys.dont_write_bytecode = True;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)); sys.exit(main())",
        *[*PREDICT, "--query", "type0", "-o", output, "--quiet"],
    )
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "no room" in line
    assert files(tmp_path) == before
