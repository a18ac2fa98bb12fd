"""Every way of storing a matrix gives the same rows, and damage is named."""

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from support import dense

import ntsc
from ntsc._cells import stack
from ntsc._reading import matrix, rows
from ntsc._reading.matrix import BlockMatrix
from ntsc._reading.multimodal import as_anndata

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:mudata", "ignore:var_names are not unique")
X = np.random.default_rng(0).poisson(1.0, (120, 30)).astype(np.float32)
read_lazy = ad.experimental.read_lazy
OPENERS = {
    "h5ad": [ntsc.open_backed, lambda path: ad.read_h5ad(path, backed="r"), read_lazy, ad.read_h5ad],
    "zarr": [ntsc.open_backed, read_lazy],
}


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(matrix, "BLOCK_ENTRIES", 1500)
    monkeypatch.setattr(rows, "LONGEST_READ", 600)
    monkeypatch.setattr(rows, "SHORTEST_SKIP", 60)


def read(adata, chosen=None, layer=None, **options):
    chosen = np.arange(adata.n_obs) if chosen is None else chosen
    return dense(stack(list(BlockMatrix(adata, layer, **options).map(dense, chosen, dense=False, description=""))))


def stored(path, x, zarr_format=3, **options):
    """Write `x` in several chunks, with its double as raw."""
    adata = ad.AnnData(x[:, :20], raw={"X": x * 2})
    root = h5py.File(path, "w") if path.suffix == ".h5ad" else zarr.open_group(path, mode="w", zarr_format=zarr_format)
    ad.io.write_elem(root, "/", adata)
    chunks = options.pop("chunks", (100,) if sp.issparse(x) else (40, 10))
    ad.io.write_elem(root, "X", adata.X, dataset_kwargs={"chunks": chunks, **options})
    if path.suffix == ".h5ad":
        root.close()
    return path


def chunk_files(folder):
    return sorted(file for file in folder.rglob("*") if file.is_file() and file.name[0].isdigit())


@pytest.mark.parametrize("container", [np.array, sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize("kind", OPENERS)
def test_scattered_rows_views_and_raw_are_read_alike_from_everywhere(kind, container, tmp_path):
    path = stored(tmp_path / f"in.{kind}", container(X))
    chosen = np.array([0, 1, 2, 4, 30, 31, 77, 119])
    for opener in OPENERS[kind]:
        adata = opener(path)
        np.testing.assert_array_equal(read(adata, chosen), X[chosen, :20])
        np.testing.assert_array_equal(read(adata, chosen, use_raw=True), 2 * X[chosen])
        assert BlockMatrix(adata, None, use_raw=True).var.shape[0] == 30
        view = adata[[90, 3, 50]][:, [7, 2]] if not adata.isbacked else adata[[90, 3, 50], [7, 2]]
        np.testing.assert_array_equal(read(view), X[[90, 3, 50]][:, [7, 2]])
        np.testing.assert_array_equal(read(view, use_raw=True), 2 * X[[90, 3, 50]])


def test_raw_stays_on_disk_and_is_asked_for_plainly(tmp_path):
    adata = ntsc.open_backed(stored(tmp_path / "in.h5ad", sp.csr_matrix(X)))
    assert not sp.issparse(adata.raw.X)
    with pytest.raises(ValueError, match="either use_raw=True or layer="):
        BlockMatrix(adata, "counts", use_raw=True)
    with pytest.raises(ValueError, match="raw is empty"):
        BlockMatrix(ad.AnnData(X), None, use_raw=True)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("indptr", 10**9, "pointer"), ("indptr", 1, "pointer"), ("indices", 20, "column"), ("indices", -1, "column")],
)
def test_a_wrong_pointer_or_index_is_named(name, value, message, tmp_path):
    path = stored(tmp_path / "in.h5ad", sp.csr_matrix(X))
    with h5py.File(path, "r+") as file:
        file["X"][name][50] = value
    for opener in OPENERS["h5ad"]:
        where = "adata.X" if opener is ad.read_h5ad else "in.h5ad'"
        with pytest.raises(ValueError, match=f"{where} is damaged.*{message}"):
            read(opener(path))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("name", ["data", "indices", "indptr"])
def test_a_lost_or_cut_chunk_of_a_sparse_store_is_named(name, zarr_format, tmp_path):
    path = stored(tmp_path / "in.zarr", sp.csr_matrix(X), zarr_format)
    for file in chunk_files(path / "X" / name)[:2]:
        whole = file.read_bytes()
        for harm in (file.unlink, lambda file=file, whole=whole: file.write_bytes(whole[: len(whole) // 2])):
            harm()
            for opener in OPENERS["zarr"]:
                with pytest.raises(ValueError, match=r"in\.zarr' is damaged"):
                    read(opener(path))
        file.write_bytes(whole)


def test_lost_indices_are_noticed_after_loading_too(tmp_path):
    path = stored(tmp_path / "in.zarr", sp.csr_matrix(X))
    chunk_files(path / "X" / "indices")[1].unlink()
    with pytest.raises(ValueError, match="all its values in column 0"):
        read(ad.read_zarr(path))


def test_a_corrupt_compressed_chunk_is_named(tmp_path):
    path = stored(tmp_path / "in.h5ad", sp.csr_matrix(X), compression="gzip")
    with h5py.File(path, "r+") as file:
        file["X/data"].id.write_direct_chunk((100,), b"no gzip stream")
    for opener in OPENERS["h5ad"][:3]:
        with pytest.raises(ValueError, match=r"in\.h5ad' is damaged"):
            read(opener(path))


def test_chunks_that_zarr_rightly_leaves_out_are_no_damage(tmp_path):
    x = X.copy()
    x[:, 10:20] = 0
    np.testing.assert_array_equal(read(ntsc.open_backed(stored(tmp_path / "dense.zarr", x))), x[:, :20])
    x[:100] = 0
    x[-2:, 1:] = 0
    x[-2:, 0] = 1
    path = stored(tmp_path / "sparse.zarr", sp.csr_matrix(x), chunks=(2,))
    np.testing.assert_array_equal(read(ntsc.open_backed(path)), x[:, :20])


def test_a_dense_store_is_refused_if_it_has_lost_whole_cells(tmp_path):
    path = stored(tmp_path / "in.zarr", X, zarr_format=2)
    left, right = chunk_files(path / "X")[:2]
    left.unlink()
    with pytest.warns(UserWarning, match="no file for 1 of its chunks"):
        read(ntsc.open_backed(path))
    right.unlink()
    with pytest.raises(ValueError, match="rows 0 to 40 are missing"):
        read(ntsc.open_backed(path))


@pytest.fixture
def cite():
    mudata = pytest.importorskip("mudata")
    cells = pd.Index([f"cell{number}" for number in range(120)])
    rna = ad.AnnData(
        sp.csr_matrix(X[:, :27]), pd.DataFrame({"cell_type": "B"}, cells), layers={"counts": X[:, :27] + 1}
    )
    rna.var_names = ["CD4", *rna.var_names[1:]]
    rna.var["highly_variable"] = True
    prot = ad.AnnData(X[:, 27:], pd.DataFrame(index=cells), pd.DataFrame(index=["CD4", "CD8", "CD19"]))
    prot.layers["counts"] = prot.X + 1
    mdata = mudata.MuData({"rna": rna, "prot": prot[:9:-1].copy()})
    mdata.obs["number"] = mdata.obs_names.str[4:].astype(int)
    return mdata


def test_a_mudata_is_its_shared_cells_in_memory_and_on_disk(cite, tmp_path):
    cite.write(tmp_path / "cite.h5mu")
    cite.write_zarr(tmp_path / "cite.zarr")
    for adata in (as_anndata(cite), ntsc.open_backed(tmp_path / "cite.h5mu"), ntsc.open_backed(tmp_path / "cite.zarr")):
        np.testing.assert_array_equal(read(adata), X[10:])
        np.testing.assert_array_equal(read(adata, layer="counts"), X[10:] + 1)
        np.testing.assert_array_equal(dense(adata[[5, 2], [28, 0]].X), X[[15, 12]][:, [28, 0]])
        np.testing.assert_array_equal(dense(adata.to_memory().X), X[10:])
        assert list(adata.obs["number"]) == list(range(10, 120))
        assert set(adata.obs["cell_type"]) == set(adata.obs["rna:cell_type"]) == {"B"}
        assert list(adata.var["feature_types"]) == 27 * ["Gene Expression"] + 3 * ["Antibody Capture"]
        assert adata.var.loc["prot:CD4", ["modality", "highly_variable"]].tolist() == ["prot", False]
    assert not sp.issparse(adata.X)


def test_one_modality_opens_with_the_labels_of_all(cite, tmp_path):
    cite.write(path := tmp_path / "cite.h5mu")
    for prot in (ntsc.open_backed(path, "prot"), ntsc.open_backed(path / "prot")):
        np.testing.assert_array_equal(read(prot), X[prot.obs["number"], 27:])
        assert set(prot.obs["cell_type"]) == {"B"}
    with pytest.raises(ValueError, match="Did you mean 'prot'"):
        ntsc.open_backed(path, "protein")


def test_an_h5mu_opens_without_mudata(tmp_path):
    with h5py.File(path := tmp_path / "two.h5mu", "w") as file:
        parts = {"rna": ad.AnnData(sp.csr_matrix(X[:, :27])), "prot": ad.AnnData(X[:, 27:])}
        ad.io.write_elem(file, "mod", parts)
        ad.io.write_elem(file, "obs", parts["rna"].obs)
        file["mod"].attrs["mod-order"] = list(parts)
    adata = ntsc.open_backed(path)
    np.testing.assert_array_equal(read(adata[::2]), X[::2])
    np.testing.assert_array_equal(dense(adata[[5, 2], [28, 0]].X), X[[5, 2]][:, [28, 0]])
    np.testing.assert_array_equal(dense(adata.to_memory().X), X)
