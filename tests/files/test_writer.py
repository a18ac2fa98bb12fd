"""What is streamed to a file works in the next step of an analysis."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from support import counts, dense

from ntsc._reading import writer
from ntsc._reading.stores import block_writer, check_output

pytestmark = pytest.mark.parametrize("kind", ["h5ad", "zarr"])


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(writer, "CHUNK_ENTRIES", 700)


def streamed(adata, path):
    check_output(path, adata, overwrite=False)
    with block_writer(path, adata.shape, overwrite=False) as blocks:
        for start in range(0, adata.n_obs, 70):
            blocks.append(adata.X[start : start + 70])
        blocks.annotate(adata)
    result = ad.read_zarr(path) if path.suffix == ".zarr" else ad.read_h5ad(path)
    np.testing.assert_array_equal(dense(result.X), dense(adata.X))
    return result


@pytest.mark.parametrize("container", [sp.csr_matrix, dense])
def test_scanpy_works_on_the_result(kind, container, tmp_path):
    adata = counts(200, 40)
    adata.X = container(adata.X)
    result = streamed(adata, tmp_path / f"out.{kind}")
    sc.pp.calculate_qc_metrics(result, percent_top=None, out=False)
    np.testing.assert_array_equal(result.obs["total_counts"], dense(adata.X).sum(1))
    sc.pp.log1p(result)
    sc.tl.rank_genes_groups(result, "condition")
    assert len(sc.get.rank_genes_groups_df(result, "control")) == 40


@pytest.mark.parametrize(("largest", "dtype"), [(2**31 - 1, np.int32), (100, np.int64)])
def test_pointers_and_indices_have_one_type_that_is_wide_enough(kind, largest, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_INT32", largest)
    streamed(counts(200, 40), path := tmp_path / f"out.{kind}")
    x = writer.zarr.open_group(path / "X", mode="r") if kind == "zarr" else writer.h5py.File(path)["X"]
    assert {name: x[name].dtype for name in x} == {"data": np.float32, "indices": dtype, "indptr": dtype}


def test_a_matrix_without_values_is_written(kind, tmp_path):
    assert streamed(ad.AnnData(sp.csr_matrix((5, 3), dtype=np.float32)), tmp_path / f"out.{kind}").X.nnz == 0


def test_columns_that_anndata_refuses_are_written(kind, tmp_path):
    adata = ad.AnnData(np.ones((3, 2), dtype=np.float32))
    adata.obs = pd.DataFrame(
        {
            "barcode": pd.array(["a", "b", "c"], dtype="string"),
            "note": pd.array(["a", None, "a"], dtype="string"),
            "stage": pd.Categorical(
                ["late", "early", "late"], pd.Index(["late", "early"], dtype="string"), ordered=True
            ),
            "mixed": [1, "x", None],
            "flag": [True, None, False],
            "dose": pd.array([0.5, None, 2], dtype="Float64"),
            "day": pd.to_datetime(["2020-01-01", None, "2020-01-03"]),
            7: pd.array([1, None, 3], dtype="Int64"),
        },
        index=pd.Index(["x", "y", "z"], dtype="string", name="barcode"),
    )
    adata.var["_index"] = ["CD4", "CD8"]
    before = adata.obs.copy()
    result = streamed(adata, tmp_path / f"out.{kind}")
    pd.testing.assert_frame_equal(adata.obs, before)
    assert list(result.obs_names) == ["x", "y", "z"]
    assert result.obs.loc["x"].tolist() == ["a", "a", "late", "1", True, 0.5, "2020-01-01 00:00:00", 1]
    assert result.obs.loc["y"].isna().tolist() == [False, True, False, False, True, True, True, True]
    assert result.obs["stage"].max() == "early"
    assert list(result.var["_index_"]) == ["CD4", "CD8"]


def test_a_column_that_cannot_be_written_is_refused_beforehand(kind, tmp_path):
    adata = counts(200, 40)
    adata.obs.insert(0, "condition", 1, allow_duplicates=True)
    with pytest.raises(ValueError, match="'condition' of obs"):
        check_output(tmp_path / f"out.{kind}", adata, overwrite=False)
