"""FCS files, MuData and tables as inputs, and the options that go with them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import ntsc
from ntsc._cli.commands import main
from ntsc._cli.wording import with_options

KEYS = ["--condition-key", "condition", "--celltype-key", "cell_type"]
PLATE = ["plate", "--sample-sheet", "plate/samples.csv", *KEYS]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.fixture
def plate(tmp_path):
    """Treatment triples pSTAT1. The type c has only controls."""
    flowio = pytest.importorskip("flowio")
    rng = np.random.default_rng(0)
    (tmp_path / "plate").mkdir()
    tubes = [("a", "control"), ("a", "IFN"), ("b", "control"), ("b", "IFN"), ("c", "control")]
    sheet = pd.DataFrame(tubes, columns=["Cell type", "Condition"]).assign(File=[f"{n}.fcs" for n in range(5)])
    sheet.to_csv("plate/samples.csv", index=False)
    for name, (_, condition) in zip(sheet["File"], tubes, strict=True):
        events = rng.lognormal(5, 0.3, (150, 4)) * [1, 1, 1, 3 if condition == "IFN" else 1]
        with (tmp_path / "plate" / name).open("wb") as file:
            flowio.create_fcs(
                file, events.ravel(), ["Time", "Pr141Di", "Nd142Di", "Nd143Di"], ["", "CD3", "CD4", "pSTAT1"]
            )


@pytest.fixture
def screen():
    screen = ntsc.datasets.toy_screen(1800, 100, n_treatments=3, n_types=3, n_donors=1)
    screen.var["symbol"] = ["=SUM(1)", *(f"S{n}" for n in range(1, 100))]
    screen.write_h5ad("in.h5ad")
    return screen


@pytest.mark.usefixtures("plate")
def test_a_folder_of_fcs_files_is_predicted_and_a_pattern_applied():
    cofactors = ["--cofactor", "CD3=5", "--cofactor", "CD4=50", "--cofactor", "Nd143Di=5"]
    assert main(["predict", *PLATE, *cofactors, "-o", "plate/out.h5ad", "--genes", "markers.csv"]) == 0
    predicted = ad.read_h5ad("plate/out.h5ad")
    assert set(predicted.obs["cell_type"]) == {"c"}
    assert predicted.var["cofactor"]["CD4"] == 50
    change = pd.read_csv("markers.csv").set_index("gene")["change"]
    np.testing.assert_allclose(change[["CD3", "CD4", "pSTAT1"]], [0, 0, np.log(3)], atol=0.15)

    assert main(["fit", *PLATE, *cofactors, "-o", "model"]) == 0
    assert main(["apply", "model", "plate/[4].fcs", *cofactors, "-o", "new.h5ad"]) == 0
    np.testing.assert_allclose(ad.read_h5ad("new.h5ad").X.mean(0), predicted.X.mean(0), atol=0.1)


@pytest.mark.usefixtures("plate")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", *PLATE, "-o", "out.h5ad"], "--cofactor 5"),
        (["predict", *PLATE, "-o", "out.h5ad", "--cofactor", "CD3=5"], "--cofactor lacks 'CD4', 'pSTAT1'"),
        (["predict", *PLATE, "-o", "out.h5ad", "--cofactor", "5", "--file-column", "tube"], "as --file-column."),
        (["predict", *PLATE, "-o", "out.h5ad", "--cofactor", "5", "--data-set", "1"], "no --data-set 1"),
        (["predict", *PLATE, "-o", "out.h5ad", "--genes", "plate/samples.csv"], "would change the input"),
        (["predict", *PLATE, "-o", "out.h5ad", "--gene-map", "t.csv", "--genes", "t.csv"], "would change the input"),
        (["fit", *PLATE, "-o", "plate/0.fcs"], "would change the input"),
        (["evaluate", *PLATE, "--spillover", "t.csv", "-o", "t.csv"], "would change the input"),
        (["evaluate", *PLATE, "--treatment-features", "t.csv", "-o", "t.csv"], "would change the input"),
        (["screen", *PLATE, "-o", "out.h5ad", "--query", "t.csv", "--entries", "t.csv"], "would change the input"),
        (["predict", "in.h5ad", *KEYS, "-o", "out.h5ad", "--compensate"], "--compensate is for FCS files"),
        (["predict", "a.h5ad", "b.h5ad", *KEYS, "-o", "out.h5ad"], "Only FCS files are read together"),
        (["predict", "plate/*.lmd", *KEYS, "-o", "out.h5ad"], "Found no FCS file"),
    ],
)
def test_a_mistake_changes_no_input(tmp_path, capsys, arguments, message):
    (tmp_path / "t.csv").write_text("a,b\nx,1\n")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert main([*arguments, "--overwrite"]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_the_options_reach_the_function_and_scanpy_takes_the_output(screen):
    obs = screen.obs
    obs["condition"] = np.where((obs["condition"] == "control") & (np.arange(len(obs)) % 2), "PBS", obs["condition"])
    obs["run"] = np.where(np.arange(len(obs)) % 5, "main", "pilot")
    screen.raw = screen.copy()
    screen.X = screen.X * 0
    screen.write_h5ad("in.h5ad")
    options = ["--control", "control", "--control", "PBS", "--treated", "drug0", "--query", "type0", "--use-raw"]
    options += ["--known", "run=pilot", "--no-other-treatments", "--gene-symbols", "symbol", "--genes", "genes.csv"]
    assert main(["predict", "in.h5ad", *KEYS, *options, "-o", "out.h5ad"]) == 0

    options = {"control": ["control", "PBS"], "treated": "drug0", "query": "type0", "use_raw": True}
    options |= {"known": (obs["run"] == "pilot").to_numpy(), "use_other_treatments": False}
    ntsc.tl.ntnet_predict(screen, "condition", "cell_type", **options)
    genes = pd.read_csv("genes.csv")
    assert list(genes["gene"][:2]) == ["'=SUM(1)", "S1"]
    np.testing.assert_allclose(genes["lower"], ntsc.get.response(screen)["lower"], atol=1e-5)
    predicted = ad.read_h5ad("out.h5ad")
    metrics, _ = sc.pp.calculate_qc_metrics(predicted, percent_top=None)
    np.testing.assert_array_equal(metrics["total_counts"], ntsc.get.predicted(screen).to_df().sum(axis=1))


def test_a_model_of_log_fold_changes_edits_cells_through_a_gene_map(screen):
    changes = np.random.default_rng(0).normal(np.repeat([1, -1, 0], [10, 10, 80]), 0.02, (3, 100))
    obs = pd.DataFrame({"condition": "drug", "cell_type": list("abc")}, index=list("abc"))
    ad.AnnData(changes, obs, pd.DataFrame(index=[str(n) for n in range(100)])).write_h5ad("bulk.h5ad")
    pd.DataFrame({"name": screen.var_names, "entrez": [*map(str, range(99)), ""]}).to_csv("map.csv", index=False)
    assert main(["fit", "bulk.h5ad", *KEYS, "--rows", "changes", "--log-base", "2", "-o", "model"]) == 0
    assert main(["apply", "model", "in.h5ad", "--gene-map", "map.csv", "-o", "out.h5ad"]) == 0
    ratio = ad.read_h5ad("out.h5ad").to_df().mean() / screen[screen.obs["condition"] == "control"].to_df().mean()
    assert ratio[:10].median() / ratio[20:].median() == pytest.approx(2, rel=0.25)


def test_times_and_held_out_pairs(screen):
    screen.obs["hours"] = np.arange(screen.n_obs) % 2 + 1.0
    screen.write_h5ad("in.h5ad")
    data = ["in.h5ad", *KEYS, "--time-key", "hours"]
    assert main(["predict", *data, "--treated", "drug0", "--query", "type0", "--time", "2", "-o", "out.h5ad"]) == 0
    assert set(ad.read_h5ad("out.h5ad").obs["hours"]) == {2}
    assert main(["evaluate", *data, "--hold-out", "pair", "--method", "additive", "-o", "scores.csv"]) == 0
    expected = ntsc.tl.evaluate(screen, "condition", "cell_type", time_key="hours", hold_out="pair", methods="additive")
    np.testing.assert_allclose(pd.read_csv("scores.csv")["value"], expected["value"], rtol=1e-5)


def test_a_mudata_file_without_labels(screen):
    mudata = pytest.importorskip("mudata")
    proteins = ad.AnnData(np.random.default_rng(0).poisson(30, (screen.n_obs, 5)).astype(np.float32), screen.obs[[]])
    mudata.MuData({"rna": screen, "prot": proteins}).write("in.h5mu")
    assert main(["predict", "in.h5mu", "--condition-key", "condition", "--treated", "drug0", "-o", "out.h5ad"]) == 0
    assert ad.read_h5ad("out.h5ad").shape == ((screen.obs["condition"] == "control").sum(), 105)


@pytest.mark.parametrize("output", ["out.h5ad", "out.zarr"])
def test_screen_equals_the_function(screen, capsys, monkeypatch, tmp_path, output):
    monkeypatch.setattr("ntsc._cli.screening.LINES_AT_ONCE", 200)
    screen = screen[(screen.obs["cell_type"] != "type0") | (screen.obs["condition"] != "drug0")].copy()
    screen.write_h5ad("in.h5ad")
    query = pd.DataFrame({"population": ["type0", "type1", "type1"], "treatment": ["drug0", "drug0", "=new"]})
    query.to_csv("query.csv", index=False)
    features = pd.DataFrame({"a": [1, 0, 0, 1], "b": [0, 1, 1, 0]}, index=["drug0", "drug1", "drug2", "=new"])
    features.to_csv("features.csv")
    options = ["--query", "query.csv", "--treatment-features", "features.csv", "--gene-symbols", "symbol"]
    options += ["--suggest", "1", "--entries", "entries.csv", "--genes", "genes.csv"]
    options += ["--report", "screen.html"] * (output == "out.h5ad")
    assert main(["screen", "in.h5ad", *KEYS, *options, "-o", output]) == 0
    assert "Measure next" in capsys.readouterr().out
    assert (tmp_path / "screen.html").exists() == (output == "out.h5ad")

    expected = ntsc.tl.complete_screen(screen, "condition", "cell_type", query=query, treatment_features=features)
    written = ad.read_zarr(output) if output.endswith("zarr") else ad.read_h5ad(output)
    np.testing.assert_allclose(written.layers["upper"], expected.layers["upper"], atol=1e-5)
    genes = pd.read_csv("genes.csv")
    np.testing.assert_allclose(genes["change"], expected.X.ravel(), atol=1e-5)
    assert genes.loc[200, ["treatment", "gene"]].tolist() == ["'=new", "'=SUM(1)"]
    chosen = pd.read_csv("entries.csv").query("suggested == 1")
    assert list(chosen["population"]) == list(ntsc.tl.suggest(written, n=1)["population"])

    assert main(["info", output]) == 0
    assert "A result of complete_screen" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass rows='changes', or control=.", "Pass --rows 'changes', or --control."),
        ("Leave out use_raw=True, or name a sample_key.", "Leave out --use-raw, or name a --sample-key."),
        (
            "The model's label 'time=5' in 'sample_key' needs dose=.",
            "The model's label 'time=5' in 'sample_key' needs --dose.",
        ),
        ("Pass use_other_treatments=False or `markers`.", "Pass --no-other-treatments or --marker."),
    ],
)
def test_messages_name_options_and_leave_labels_alone(message, expected):
    assert with_options(message) == expected
