"""Small experiments and comparisons that many tests share."""

from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

import ntsc
from ntsc._cells import to_dense as dense

KEYS = ("condition", "cell_type")
QUERY = "type1"


@cache
def _toy(*sizes, **options):
    return ntsc.datasets.toy(*sizes, **options)


def counts(n_cells=1000, n_genes=250, **options):
    return _toy(n_cells, n_genes, **options).copy()


def frame(adata):
    """As `to_df`, which gives sparse columns that pandas cannot do float32 arithmetic on."""
    return pd.DataFrame(dense(adata.X), adata.obs_names, adata.var_names)


def log_normalised(x, total=1000):
    x = dense(x)
    return np.log1p(x / np.maximum(x.sum(1, keepdims=True), 1) * total).astype(np.float32)


def logged(*sizes, **options):
    adata = counts(*sizes, **options)
    adata.X = sp.csr_matrix(log_normalised(adata.X))
    return adata


def markers(n_types=5, n_cells=100, n_markers=12, effect=1.5, rng=0):
    """A cytometry-like panel, with negative values, whose first three markers respond."""
    rng = np.random.default_rng(rng)
    obs = pd.DataFrame(
        [(c, f"type{t}") for t in range(n_types) for c in ("control", "treated") for _ in range(n_cells)], columns=KEYS
    )
    x = np.repeat(rng.normal(0.5, 0.7, (n_types, n_markers)), 2 * n_cells, 0) + rng.normal(
        0, 0.5, (len(obs), n_markers)
    )
    x[obs["condition"] == "treated", :3] += effect
    var = pd.DataFrame(index=[f"marker{i}" for i in range(n_markers)])
    return ad.AnnData(x.astype(np.float32), obs=obs.set_axis([f"cell{i}" for i in obs.index]), var=var)


def cells(adata, population=QUERY, condition="control"):
    return ((adata.obs["cell_type"] == population) & (adata.obs["condition"] == condition)).to_numpy()


def without_held_out(adata, population=QUERY):
    return adata[~cells(adata, population, "treated")].copy()


def run(adata, query=QUERY, **options):
    """Predict in place, and return the predicted cells as a dense matrix."""
    ntsc.tl.ntnet_predict(adata, *KEYS, query=query, **options)
    return dense(ntsc.get.predicted(adata, key=options.get("key_added", "ntnet")).X)


def score(adata, metric, method="ntnet"):
    table = adata.uns["ntnet"]["scores"]
    return table["value"][(table["metric"] == metric) & (table["method"] == method)].mean()


def assert_untouched(adata, before):
    np.testing.assert_array_equal(dense(adata.X), dense(before.X))
    pd.testing.assert_frame_equal(adata.obs, before.obs)
    pd.testing.assert_frame_equal(adata.var, before.var)
    assert (set(adata.obsm), set(adata.uns), set(adata.layers)) == (
        set(before.obsm),
        set(before.uns),
        set(before.layers),
    )


def with_x(adata, x):
    adata = adata.copy()
    adata.X = np.asarray(x, dtype=np.float32)
    return adata


def change(adata, query=QUERY, **options):
    """Predict in place, and return each gene's reported change."""
    run(adata, query, **options)
    return ntsc.get.response(adata)["change"].to_numpy()


def gap(found, expected):
    """The squared difference, as a share of what is expected."""
    return np.square(np.asarray(found) - np.asarray(expected)).sum() / np.square(expected).sum()


def verdict(adata):
    return adata.uns["ntnet"]["trust"]["verdict"].iloc[0]


def noticed(adata):
    return set(adata.uns["ntnet"]["noticed"]["finding"])
