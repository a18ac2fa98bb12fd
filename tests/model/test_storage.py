import pickle
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import KEYS, counts, dense, markers

import ntsc

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"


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
    def full_disk(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise OSError(28, "No space left on device")

    earlier = saved.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [earlier]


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


def test_format_1_still_opens():
    """These files were written once, and must never be written again."""
    adata, model = ad.read_h5ad(FORMAT_1 / "result.h5ad"), ntsc.NTNet.load(FORMAT_1 / "model.safetensors")
    stored = ntsc.get.predicted(adata)
    np.testing.assert_allclose(model.encode(adata), adata.obsm["codes"], atol=1e-4)
    # Another processor may round a draw the other way.
    assert (dense(model.predict(adata[stored.obs["source_cell"]]).X) == dense(stored.X)).mean() > 0.99
    np.testing.assert_allclose(
        ntsc.get.response(adata)[["change", "lower", "upper"]], adata.varm["response"], atol=1e-6
    )
    assert set(ntsc.get.combined(adata).obs["origin"]) == {"control", "predicted", "held_out"}
