import pickle
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file
from support import KEYS, counts, dense, log_normalised, markers

import ntsc

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def model():
    return ntsc.NTNet().fit(markers(), *KEYS)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(("make", "method"), [(counts, "contextual"), (markers, "contextual"), (counts, "paper")])
def test_a_loaded_model_predicts_exactly_the_same(make, method, tmp_path):
    adata, path = make(), tmp_path / "model.safetensors"
    model = ntsc.NTNet(method, steps=30, rng=7).fit(adata, *KEYS)
    model.save(path)
    loaded = ntsc.NTNet.load(path)
    assert (loaded.options, loaded.treatments) == (model.options, ["treated"])
    np.testing.assert_array_equal(dense(loaded.predict(adata).X), dense(model.predict(adata).X))
    assert list(tmp_path.iterdir()) == [path]


def test_the_file_holds_no_cell(tmp_path):
    adata, path = markers(), tmp_path / "model.safetensors"
    adata.obs_names = [f"secret{i}" for i in range(adata.n_obs)]
    adata.obs.loc["secret0", "cell_type"] = "alone"
    ntsc.NTNet().fit(adata, *KEYS).save(path)
    assert b"secret" not in path.read_bytes()
    tables = [table.reshape(-1, 12) for table in load_file(path).values() if table.shape[-1:] == (12,)]
    profiles = adata.X[:, np.argsort(adata.var_names)]
    assert np.abs(np.concatenate(tables)[:, None] - profiles).max(2).min() > 0.1


def test_an_unfitted_model_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        ntsc.NTNet().save(tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())


def test_a_failed_save_keeps_the_earlier_file(model, saved, monkeypatch):
    def full_disk(arrays, path, metadata):
        path.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    earlier = saved.read_bytes()
    monkeypatch.setattr("ntsc._model.storage.save_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [earlier]


def test_saving_replaces_only_a_model(model, saved, tmp_path):
    model.save(saved)
    markers().write_h5ad(tmp_path / "data.h5ad")
    markers().write_zarr(tmp_path / "data.zarr")
    for name, read in (("data.h5ad", ad.read_h5ad), ("data.zarr", ad.read_zarr)):
        with pytest.raises(OSError, match=name):
            model.save(tmp_path / name)
        assert read(tmp_path / name).shape == markers().shape


def newer(path):
    with safe_open(path, "numpy") as file:
        metadata = {**file.metadata(), "format_version": "99"}
    save_file({"x": np.zeros(1)}, path, metadata)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "cut off"),
        (lambda path: path.write_bytes(b""), "cut off"),
        (lambda path: path.write_bytes(path.read_bytes()[:-5000] + bytes(5000)), "damaged"),
        (lambda path: path.write_bytes(pickle.dumps({"weights": 1})), "not an ntsc model"),
        (lambda path: save_file({"x": np.zeros(1)}, path), "not an ntsc model"),
        (newer, "newer.*Upgrade"),
        (Path.unlink, "no model file"),
    ],
)
def test_a_bad_file_is_named(saved, spoil, message):
    spoil(saved)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        ntsc.NTNet.load(saved)


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format?")), ids=lambda folder: folder.name)
def test_every_format_opens_whole_and_predicts_as_well(folder, tmp_path):
    """These files were written once, and must never be written again."""
    adata = ad.read_h5ad(folder / "result.h5ad")
    stored = ntsc.get.predicted(adata)
    np.testing.assert_array_equal(dense(stored.X), dense(adata.obsm["X_ntnet"])[adata.obs["ntnet_predicted"]])
    response = ntsc.get.response(adata)[["change", "lower", "upper"]]
    np.testing.assert_allclose(response, adata.varm["response"], atol=1e-6)
    together = ntsc.get.combined(adata)
    assert set(together.obs["origin"]) == {"control", "predicted", "held_out"}

    model = ntsc.NTNet.load(folder / "model.safetensors")
    np.testing.assert_allclose(model.encode(adata), adata.obsm["codes"], atol=1e-4)
    controls = adata[stored.obs["source_cell"]]
    predicted = model.predict(controls)
    observed = together[together.obs["origin"] == "held_out"]
    comparison = ntsc.metrics.Comparison(log_normalised(controls.X), log_normalised(observed.X))
    then, now = (
        comparison.score(log_normalised(each.X), ["change_error"])["change_error"] for each in (stored, predicted)
    )
    assert now < 1.1 * then

    model.save(tmp_path / "again.safetensors")
    again = ntsc.NTNet.load(tmp_path / "again.safetensors")
    np.testing.assert_array_equal(dense(again.predict(controls).X), dense(predicted.X))


def assert_as_stored(table, path):
    stored = pd.read_csv(path)
    found = table[stored.columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, stored, check_dtype=False, check_categorical=False, atol=1e-5)


def test_the_answers_and_evaluation_of_format_2_read_back():
    folder = FIXTURES / "format2"
    adata = ad.read_h5ad(folder / "result.h5ad")
    assert_as_stored(ntsc.get.response(adata), folder / "response.csv")
    assert_as_stored(ntsc.get.response(adata, gene_sets=adata.uns["gene_sets"]), folder / "gene_sets.csv")
    assert_as_stored(ntsc.get.contrast(adata, "type1"), folder / "contrast.csv")
    assert_as_stored(adata.uns["ntnet_evaluation"]["scores"], folder / "evaluation.csv")
    ntsc.pl.scores(adata, key="ntnet_evaluation", ax=None, show=False)


def test_a_screen_of_format_2_reads_back():
    folder = FIXTURES / "format2_screen"
    screen = ad.read_h5ad(folder / "result.h5ad")
    assert_as_stored(ntsc.tl.suggest(screen, n=3), folder / "suggested.csv")

    wanted = screen[~screen.obs["measured"].to_numpy()][0]
    cells = ad.read_h5ad(folder / "controls.h5ad")
    model = ntsc.NTNet.load(folder / "doses.safetensors")
    predicted = model.predict(cells, treated=wanted.obs["treatment"].item(), dose=wanted.obs["dose"].item())
    assert np.corrcoef(ntsc.get.response(predicted)["change"], wanted.X[0])[0, 1] > 0.8
