import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from support import QUERY, cells, counts, dense, logged, markers, run, without_held_out

import ntsc


@pytest.fixture(scope="module")
def done():
    adata = counts()
    run(adata)
    return adata


def test_predicted_cells_are_labelled_and_in_their_controls_order(done):
    predicted, controls = ntsc.get.predicted(done), done[cells(done)]
    assert list(predicted.obs["source_cell"]) == list(controls.obs_names)
    assert list(predicted.obs["donor"]) == list(controls.obs["donor"])
    assert predicted.obs_names.intersection(done.obs_names).empty
    assert (set(predicted.obs["condition"]), set(predicted.obs["origin"])) == ({"treated"}, {"predicted"})
    pd.testing.assert_frame_equal(predicted.var, done.var)


@pytest.mark.parametrize("held_out", [True, False])
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_everything_survives_a_file(kind, held_out, tmp_path):
    adata, path = counts() if held_out else without_held_out(markers()), tmp_path / f"result.{kind}"
    predicted = run(adata)
    getattr(adata, f"write_{kind}")(path)
    reloaded = getattr(ad, f"read_{kind}")(path)
    np.testing.assert_array_equal(dense(ntsc.get.predicted(reloaded).X), predicted)
    for name, table in adata.uns["ntnet"].items():
        if name != "params":
            assert reloaded.uns["ntnet"][name].astype(str).to_dict("list") == table.astype(str).to_dict("list")
    np.testing.assert_array_equal(ntsc.get.response(reloaded)["upper"], ntsc.get.response(adata)["upper"])
    assert ntsc.get.combined(reloaded).n_obs == (300 if held_out else 200)


def test_subsets_and_new_orders_of_cells_and_genes(done):
    rng = np.random.default_rng(0)
    subset = done[rng.permutation(done.n_obs)[:500], rng.permutation(done.n_vars)[:40]]
    part, whole = ntsc.get.predicted(subset), ntsc.get.predicted(done)
    np.testing.assert_array_equal(dense(part.X), dense(whole[part.obs_names, part.var_names].X))
    expected = ntsc.get.response(done).set_index("gene").loc[subset.var_names, "lower"]
    np.testing.assert_array_equal(ntsc.get.response(subset)["lower"], expected)
    with pytest.raises(ValueError, match="None of these cells"):
        ntsc.get.predicted(done[~cells(done)])


def test_combined_cells_go_straight_into_scanpy(done):
    together = ntsc.get.combined(done, normalise=True)
    assert together.obs["origin"].value_counts().to_dict() == {"control": 100, "predicted": 100, "held_out": 100}
    assert set(together.obs["cell_type"]) == {QUERY}
    assert together.obs_names.is_unique
    sc.pp.pca(together, n_comps=10)
    sc.pp.neighbors(together, n_neighbors=10, transformer="sklearn", method="gauss")
    origin = together.obs["origin"].to_numpy()
    neighbours = origin[together.obsp["distances"][origin == "predicted"].indices]
    assert (neighbours == "held_out").sum() > (neighbours == "control").sum()
    assert len(sc.pl.pca(together, color="origin", show=False).collections[0].get_offsets()) == 300


def test_combined_holds_the_real_cells_and_can_be_thinned(done):
    together = ntsc.get.combined(done, max_cells=20)
    real = together[together.obs["origin"] != "predicted"]
    assert together.n_obs == 60
    np.testing.assert_array_equal(dense(real.X), dense(done[real.obs_names].X))


def test_a_missing_or_newer_result_is_named(done):
    with pytest.raises(KeyError, match=r"Run ntsc\.tl\.ntnet_predict first"):
        ntsc.get.response(counts())
    newer = done.copy()
    newer.uns["ntnet"]["params"]["format_version"] += 1
    with pytest.raises(ValueError, match="Upgrade ntsc"):
        ntsc.get.predicted(newer)


@pytest.mark.parametrize(("make", "change"), [(counts, np.log1p), (logged, lambda x: x - x.mean(0))])
def test_cells_that_were_transformed_since_are_not_combined_with_the_prediction(make, change):
    adata = make()
    expected = run(adata)
    adata.X = change(dense(adata.X))
    with pytest.raises(ValueError, match="has changed since the prediction"):
        ntsc.get.combined(adata)
    np.testing.assert_array_equal(dense(ntsc.get.predicted(adata).X), expected)
