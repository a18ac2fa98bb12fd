from types import SimpleNamespace

import anndata as ad
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from support import KEYS, QUERY, assert_untouched, counts, dense, markers, run

import ntsc
from ntsc._reading import matrix
from ntsc._reading.stores import BlockWriter

OPENERS = {
    "backed": ("h5ad", lambda path: ad.read_h5ad(path, backed="r")),
    "h5ad": ("h5ad", lambda path: ntsc.open_backed(path)),
    "zarr": ("zarr", lambda path: ntsc.open_backed(path)),
    "lazy h5ad": ("h5ad", ad.experimental.read_lazy),
    "lazy zarr": ("zarr", ad.experimental.read_lazy),
}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(matrix, "BLOCK_ENTRIES", 4000)


def by_columns():
    adata = counts()
    adata.X = sp.csc_matrix(adata.X)
    return adata


@pytest.mark.parametrize(
    ("make", "opener"), [*((m, o) for m in (counts, markers) for o in OPENERS), (by_columns, "backed")]
)
def test_data_on_disk_gives_the_same_result(make, opener, tmp_path):
    (kind, open_file), adata = OPENERS[opener], make()
    getattr(adata, f"write_{kind}")(tmp_path / f"in.{kind}")
    on_disk = open_file(tmp_path / f"in.{kind}")
    np.testing.assert_array_equal(run(on_disk), run(adata))
    np.testing.assert_array_equal(on_disk.uns["ntnet"]["scores"]["value"], adata.uns["ntnet"]["scores"]["value"])
    np.testing.assert_array_equal(dense(ntsc.get.combined(on_disk).X), dense(ntsc.get.combined(adata).X))


@pytest.mark.parametrize("make", [counts, markers])
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_a_streamed_file_holds_the_same_cells_and_tables(make, kind, tmp_path):
    adata, path = make(), tmp_path / f"out.{kind}"
    for overwrite in (False, True):
        ntsc.tl.ntnet_predict(adata, *KEYS, query=QUERY, output=path, overwrite=overwrite)
    assert_untouched(adata, make())
    streamed = getattr(ad, f"read_{kind}")(path)
    np.testing.assert_array_equal(dense(streamed.X), run(adata))
    assert list(streamed.obs_names) == list(ntsc.get.predicted(adata).obs_names)
    np.testing.assert_array_equal(ntsc.get.response(streamed)["lower"], ntsc.get.response(adata)["lower"])
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_midway_keeps_the_earlier_output(failure, tmp_path, monkeypatch):
    def fail(*_):
        raise failure

    path = tmp_path / "out.h5ad"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(BlockWriter, "annotate", fail)
    with pytest.raises(type(failure)):
        ntsc.tl.ntnet_predict(markers(), *KEYS, query=QUERY, output=path, overwrite=True)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize(
    ("name", "message"), [("taken.h5ad", "exists"), ("out.csv", "must end in"), ("missing/out.h5ad", "does not exist")]
)
def test_a_bad_destination_is_refused(name, message, tmp_path):
    (tmp_path / "taken.h5ad").touch()
    with pytest.raises((OSError, ValueError), match=message):
        ntsc.tl.ntnet_predict(markers(), *KEYS, output=tmp_path / name)


@pytest.mark.parametrize("opener", ["backed", "h5ad", "zarr"])
def test_the_input_is_never_the_output(opener, tmp_path):
    kind, open_file = OPENERS[opener]
    getattr(counts(), f"write_{kind}")(path := tmp_path / f"in.{kind}")
    with pytest.raises(ValueError, match="is the input"):
        ntsc.tl.ntnet_predict(open_file(path), *KEYS, output=path, overwrite=True)


def test_a_result_too_large_for_memory_names_the_streaming_route(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=30_000))
    with pytest.raises(MemoryError, match="output="):
        run(markers())
    ntsc.tl.ntnet_predict(markers(), *KEYS, query=QUERY, output=tmp_path / "out.h5ad")
    assert ad.read_h5ad(tmp_path / "out.h5ad").n_obs == 100


def test_what_is_not_anndata_on_disk_is_named(tmp_path):
    (tmp_path / "text.h5ad").write_text("cell,gene")
    for path in (tmp_path / "text.h5ad", tmp_path):
        with pytest.raises(ValueError, match="is not a whole"):
            ntsc.open_backed(path)


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_a_lazy_input_is_never_the_output_but_an_earlier_output_is_replaced(kind, tmp_path):
    pytest.importorskip("xarray")
    getattr(counts(), f"write_{kind}")(path := tmp_path / f"in.{kind}")
    lazy, output = ad.experimental.read_lazy(path), tmp_path / f"out.{kind}"
    with pytest.raises(ValueError, match="is the input"):
        ntsc.tl.ntnet_predict(lazy, *KEYS, query=QUERY, output=path, overwrite=True)
    for query in ("type0", QUERY):
        ntsc.tl.ntnet_predict(lazy, *KEYS, query=query, output=output, overwrite=True)
    assert set(ntsc.open_backed(output).obs["cell_type"]) == {QUERY}


def test_a_view_of_a_backed_file_can_be_streamed(tmp_path):
    counts().write_h5ad(tmp_path / "in.h5ad")
    kept, output = (counts().obs["cell_type"] != "type0").to_numpy(), tmp_path / "out.h5ad"
    view = ad.read_h5ad(tmp_path / "in.h5ad", backed="r")[kept]
    with pytest.raises(ValueError, match="no copy to return"):
        ntsc.tl.ntnet_predict(view, *KEYS, query=QUERY, output=output, copy=True)
    ntsc.tl.ntnet_predict(view, *KEYS, query=QUERY, output=output)
    np.testing.assert_array_equal(dense(ad.read_h5ad(output).X), run(counts()[kept].copy()))
