"""The conventions that the contextual tools share with the others."""

from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from matplotlib.figure import Figure
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ntsc

EFFECTS, NETWORKS = "contextual_effects", "contextual_networks"


def both(adata, genes, **options):
    ntsc.tl.contextual_effects(adata, "condition", genes=genes, **options)
    ntsc.tl.contextual_networks(adata, genes=genes, **options)
    return adata


def test_what_is_written(toy, fitted, genes):
    assert not toy.obsm
    of_effects = {EFFECTS + end for end in ("", "_weights", "_refits", "_observed", "_design")}
    assert set(fitted.obsm) == of_effects | {NETWORKS + end for end in ("", "_observed", "_expected")}
    assert set(fitted.uns) - set(toy.uns) == {EFFECTS, NETWORKS}
    assert fitted.obs.equals(toy.obs) and fitted.var.equals(toy.var) and not (fitted.X != toy.X).nnz
    assert fitted.obsm[EFFECTS].shape == (1200, 6) and fitted.obsm[EFFECTS].dtype == np.float32
    assert fitted.uns[NETWORKS]["archetypes"].shape == (8, 6, 6)
    np.testing.assert_allclose(fitted.obsm[NETWORKS].sum(1), 1, atol=1e-5)
    for key in (EFFECTS, NETWORKS):
        params = fitted.uns[key]["params"]
        assert (params["tool"], params["scale"], params["model"]) == (key, "counts", "contextual")
        assert list(fitted.uns[key]["genes"]) == genes


def test_order_and_container_change_nothing(toy, fitted, genes):
    random, state = np.random.default_rng(0), torch.get_rng_state()
    cells = random.permutation(toy.n_obs)
    other = toy[cells, random.permutation(toy.n_vars)].copy()
    other.layers["counts"], other.X = other.X.toarray(), None
    with torch.no_grad():
        both(other, genes[::-1], layer="counts")
    np.testing.assert_allclose(other.obsm[EFFECTS][:, ::-1], fitted.obsm[EFFECTS][cells], atol=1e-5)
    np.testing.assert_allclose(other.obsm[NETWORKS], fitted.obsm[NETWORKS][cells], atol=1e-5)
    networks = [ntsc.get.contextual_network(each, edges="slope").loc[genes, genes] for each in (other, fitted)]
    np.testing.assert_allclose(*networks, atol=1e-5)
    assert torch.equal(torch.get_rng_state(), state)


def test_backed_input_in_small_blocks(toy, fitted, genes, tmp_path, monkeypatch):
    toy.write_h5ad(tmp_path / "toy.h5ad")
    monkeypatch.setattr("ntsc._reading.matrix.BLOCK_ENTRIES", 6000)
    backed = both(ad.read_h5ad(tmp_path / "toy.h5ad", backed="r"), genes)
    for key in (EFFECTS, NETWORKS):
        np.testing.assert_allclose(backed.obsm[key], fitted.obsm[key], atol=1e-5)


def test_sparse_input_stays_sparse_and_training_is_capped(toy, genes, monkeypatch):
    sizes, toarray = [], sp.csr_matrix.toarray
    monkeypatch.setattr(sp.csr_matrix, "toarray", lambda x: sizes.append(np.prod(x.shape)) or toarray(x))
    both(toy, genes, max_cells=300)
    assert max(sizes) <= toy.n_obs * len(genes)
    assert toy.uns[EFFECTS]["params"]["n_cells"] == 300 and np.isfinite(toy.obsm[EFFECTS]).all()


def test_cells_outside_learn_from_have_no_say(toy, genes):
    toy.obs["seen"] = seen = np.arange(toy.n_obs) < 600
    alone = ntsc.tl.contextual_effects(toy[seen], "condition", genes=genes, copy=True)
    ntsc.tl.contextual_effects(toy, "condition", genes=genes, learn_from="seen")
    np.testing.assert_allclose(toy.obsm[EFFECTS][seen], alone.obsm[EFFECTS], atol=1e-5)


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
@pytest.mark.filterwarnings("ignore:.*zarr")
def test_results_survive_files_and_subsetting(fitted, kind, tmp_path):
    getattr(fitted, f"write_{kind}")(tmp_path / f"cells.{kind}")
    kept = np.flatnonzero(fitted.obs["cell_type"] == "type1")[::-1]
    part = getattr(ad, f"read_{kind}")(tmp_path / f"cells.{kind}")[kept, :3]
    whole = ntsc.get.contextual_effects(fitted, "cell_type").query("group == 'type1'").reset_index(drop=True)
    pd.testing.assert_frame_equal(ntsc.get.contextual_effects(part, "cell_type"), whole)
    network = ntsc.get.contextual_network(fitted, "cell_type", "type1")
    pd.testing.assert_frame_equal(ntsc.get.contextual_network(part), network)


def test_results_are_read_from_a_lazy_file(fitted, tmp_path):
    fitted.write_zarr(tmp_path / "cells.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    for read in (ntsc.get.contextual_effects, partial(ntsc.get.contextual_network, group="type1")):
        pd.testing.assert_frame_equal(read(lazy, "cell_type"), read(fitted, "cell_type"))


def test_get_effects(fitted, genes):
    cells = ntsc.get.contextual_effects(fitted)
    np.testing.assert_allclose(cells["effect"], fitted.obsm[EFFECTS].ravel(), atol=1e-5)
    assert list(cells["gene"][:6]) == genes and list(cells["cell"][::6]) == list(fitted.obs_names)
    narrow, wide = (ntsc.get.contextual_effects(fitted, "donor", genes=genes[2], level=p) for p in (0.5, 0.99))
    assert ((wide["lower"] < narrow["lower"]) & (narrow["lower"] < narrow["effect"])).all()
    assert narrow["n_cells"].sum() == 1200


def test_get_network_differences(fitted):
    def network(*labels, **options):
        return ntsc.get.contextual_network(fitted, "cell_type", *labels, **options).to_numpy()

    first = network("type0")
    assert np.allclose(first, first.T) and not first.diagonal().any()
    assert network("type0", reference="rest")[0, 1] > 0.3
    own, rest = (
        ntsc.get.contextual_network(fitted, "cell_type", each, long=True) for each in ("type0", ["type1", "type2"])
    )
    difference = ntsc.get.contextual_network(fitted, "cell_type", "type0", reference="rest", long=True)
    np.testing.assert_allclose(difference["estimate"], own["estimate"] - rest["estimate"])
    np.testing.assert_allclose(first[np.triu_indices(6, 1)], own["estimate"] * own["supported"])
    cell = ntsc.get.contextual_network(fitted[fitted.obs["cell_type"] == "type0"][0])
    assert cell.iloc[0, 1] > 0.3
    with pytest.raises(ValueError, match="Did you mean 'type0'"):
        network("Type0")
    with pytest.raises(ValueError, match="Name both"):
        network()
    with pytest.raises(KeyError, match=r"Run ntsc\.tl\.contextual_effects first"):
        ntsc.get.contextual_effects(ntsc.datasets.toy(20, 20))


def test_cells_without_label_or_context_get_nan(toy, genes):
    toy.obs["condition"] = np.where(np.arange(1200) < 20, "other", toy.obs["condition"].astype(str))
    toy.obs.loc[toy.obs_names[20:25], "cell_type"] = np.nan
    with pytest.warns(UserWarning, match="5 cells have a missing value"):
        ntsc.tl.contextual_effects(toy, "condition", genes=genes, treated="treated", context="cell_type")
    assert np.isnan(toy.obsm[EFFECTS][:25]).all() and np.isfinite(toy.obsm[EFFECTS][25:]).all()
    assert ntsc.get.contextual_effects(toy, "donor")["n_cells"][::6].sum() == 1175


def test_a_silent_gene_has_no_effect_and_no_edges(toy, genes):
    toy.X = toy.X.toarray() * (toy.var_names != genes[0])
    both(toy, genes, context="cell_type")
    assert not toy.obsm[EFFECTS][:, 0].any() and not ntsc.get.contextual_network(toy)[genes[0]].any()


def test_networks_with_conditions_and_samples(toy, genes):
    options = {"condition_key": "condition", "sample_key": "donor", "key_added": "nets"}
    ntsc.tl.contextual_networks(toy, genes=genes, context=["state", "condition"], **options)
    told = ntsc.get.contextual_network(toy, "condition", "treated", reference="control", key="nets")
    assert told.loc[genes[2], genes[3]] > 0.3


def test_warnings(toy, genes):
    toy.obs["leaky"], toy.obs["batch"] = toy.obs["condition"] == "treated", toy.obs["condition"].astype(str)
    with pytest.warns(UserWarning, match="which cells are treated"):
        ntsc.tl.contextual_effects(toy, "condition", genes=genes, context="leaky")
    with pytest.warns(UserWarning, match="only one usable sample"):
        ntsc.tl.contextual_effects(toy, "condition", genes=genes, context="donor", sample_key="batch")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"genes": ["nope"]}, KeyError, "Unknown gene 'nope'"),
        ({"genes": []}, ValueError, "at least one gene"),
        ({"genes": [True, False]}, ValueError, "For a mask"),
        ({"genes": ["a", "a"]}, ValueError, "twice"),
        ({"context": "Donor"}, KeyError, "Did you mean 'donor'"),
        ({"context": np.ones((1200, 2))}, TypeError, "names of obs columns"),
        ({"context": "barcode"}, ValueError, "too many to learn from"),
        ({"context": "infinite"}, ValueError, "infinite values"),
        ({"condition_key": "condition", "control": "ctrl"}, ValueError, "control="),
        ({"n_archetypes": 1}, ValueError, "n_archetypes"),
        ({"encoder": "tree"}, ValueError, "Unknown encoder"),
        ({"learn_from": np.arange(1200) < 8}, ValueError, "too few cells"),
        ({"learn_from": [1, 2]}, ValueError, "True or False"),
        ({"layer": "broken"}, ValueError, "NaN or infinite"),
        ({"key_added": "a/b"}, ValueError, "slashes"),
    ],
)
@pytest.mark.parametrize("tool", [EFFECTS, NETWORKS])
def test_bad_input_writes_nothing(toy, genes, tool, options, error, message):
    toy.obs["barcode"], toy.obs["infinite"] = toy.obs_names, np.inf
    toy.layers["broken"], before = toy.X.toarray(), set(toy.uns)
    toy.layers["broken"][7, 3] = np.nan
    with pytest.raises(error, match=message):
        getattr(ntsc.tl, tool)(toy, **{"genes": genes, "condition_key": "condition", **options})
    assert not toy.obsm and set(toy.uns) == before


def test_each_tools_own_refusals(toy, genes):
    with pytest.raises(ValueError, match="cannot also be a context"):
        ntsc.tl.contextual_effects(toy, "condition", genes=genes, context="condition")
    with pytest.raises(ValueError, match="from 2 to 80 genes"):
        ntsc.tl.contextual_networks(toy, genes=toy.var_names, n_archetypes=50)
    with pytest.raises(ValueError, match="at least 5"):
        ntsc.tl.contextual_networks(toy, genes=genes, sample_key="cell_type")


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(toy, genes):
    cpu, cuda = (both(toy.copy(), genes, device=device) for device in ("cpu", "cuda"))
    for read in (
        lambda adata: ntsc.get.contextual_effects(adata, "cell_type")["effect"],
        lambda adata: ntsc.get.contextual_network(adata, "cell_type", "type0"),
    ):
        np.testing.assert_allclose(read(cuda), read(cpu), atol=0.1)


def test_raw_symbols_and_several_controls(toy, fitted, genes):
    toy.var["symbol"] = toy.var_names.str.upper() + "!"
    toy.raw = toy.copy()
    toy = toy[:, :5].copy()
    labels = toy.obs["condition"].astype(str)
    toy.obs["condition"] = labels.mask((labels == "control") & (np.arange(toy.n_obs) % 2 == 0), "vehicle")
    symbols = [gene.upper() + "!" for gene in genes]
    both(toy, symbols, use_raw=True, gene_symbols="symbol", control=["control", "vehicle"])
    np.testing.assert_allclose(toy.obsm[EFFECTS], fitted.obsm[EFFECTS], atol=1e-5)
    assert list(ntsc.get.contextual_network(toy)) == symbols

    fitted.var["symbol"] = fitted.var_names.str.upper() + "!"
    assert list(ntsc.get.contextual_network(fitted, gene_symbols="symbol")) == symbols
    assert set(ntsc.get.contextual_effects(fitted, genes=symbols[1], gene_symbols="symbol")["gene"]) == {symbols[1]}
    ax = ntsc.pl.contextual_effects(fitted, "donor", symbols[2], gene_symbols="symbol", ax=Figure().subplots())
    assert ax.get_title() == symbols[2]


def test_antibodies_do_not_enter_the_genes_totals(toy, fitted, genes):
    bound = np.random.default_rng(0).poisson(np.where(toy.obs["condition"] == "treated", 90, 5)[:, None], (1200, 4))
    var = pd.DataFrame(
        {"feature_types": ["Gene Expression"] * 200 + ["Antibody Capture"] * 4}, [*toy.var_names, *"abcd"]
    )
    whole = ad.AnnData(sp.hstack([toy.X, bound], format="csr", dtype=np.float32), toy.obs, var)
    ntsc.tl.contextual_effects(whole, "condition", genes=[*genes, "a"])
    np.testing.assert_allclose(whole.obsm[f"{EFFECTS}_observed"][:, :6], fitted.obsm[f"{EFFECTS}_observed"], atol=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_released_results_read_back(version):
    folder = Path(__file__).parents[1] / "fixtures" / f"format{version}_contextual"
    adata = ad.read_h5ad(folder / "result.h5ad")
    effects = pd.read_csv(folder / "effects.csv")
    found = ntsc.get.contextual_effects(adata, "cell_type")[effects.columns]
    pd.testing.assert_frame_equal(found, effects, check_dtype=False)
    network = ntsc.get.contextual_network(adata, "cell_type", "type0", reference="rest")
    np.testing.assert_allclose(network, pd.read_csv(folder / "network.csv", index_col=0))
    graph = ntsc.pl.contextual_network(adata, ax=Figure().subplots())
    bars = ntsc.pl.contextual_effects(adata, "cell_type", network.index[0], ax=Figure().subplots())
    assert graph.collections[0].get_segments() and len(bars.collections[0].get_segments()) == 3


class Synchronisations(TorchDispatchMode):
    """Counts the operations that would make the host wait for a GPU."""

    NAMES = ("_local_scalar_dense", "nonzero", "check_errors", "unique", "masked_select", "cholesky_inverse")
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        by_mask = "index" in str(func) and any(getattr(each, "dtype", 0) == torch.bool for each in tree_leaves(args))
        self.count += by_mask or any(name in str(func) for name in self.NAMES)
        return func(*args, **(kwargs or {}))


def test_the_host_waits_only_for_the_held_out_errors(toy, genes):
    with Synchronisations() as seen:
        ntsc.tl.contextual_effects(toy, "condition", genes=genes)
    assert len(toy.uns[EFFECTS]["loss"]) <= seen.count < 100


def test_torchs_global_settings_change_nothing(toy, fitted, genes):
    torch.use_deterministic_algorithms(True)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            both(toy, genes)
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_default_dtype(torch.float32)
    for key in (EFFECTS, NETWORKS):
        np.testing.assert_allclose(toy.obsm[key], fitted.obsm[key], atol=1e-5)
