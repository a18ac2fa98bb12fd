"""What is reported for a group must be what its own cells show."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData
from support import frame

import ntsc
from ntsc._contextual.group_networks import measured_edges

KANG_GENES = ["ISG15", "IFI6", "IFIT1", "CXCL10", "CXCL11", "CCL2", "CCL8", "APOBEC3A", "IL8", "RSAD2"]


def test_intervals_of_groups_cover_the_truth_at_their_rate():
    random = np.random.default_rng(0)
    group = random.integers(40, size=4000)
    treated = random.random(4000) < 0.4
    truth = random.normal(size=(40, 10))
    x = truth[group] * treated[:, None] + random.exponential(size=(4000, 10)) - 1
    obs = pd.DataFrame({"treated": treated, "group": group, "idle": random.random(4000)}, np.arange(4000).astype(str))
    adata = AnnData(x.astype(np.float32), obs)
    ntsc.tl.contextual_effects(adata, "treated", control=False, genes=adata.var_names, context="idle")
    found = ntsc.get.contextual_effects(adata, "group")
    assert 0.85 < ((found["lower"] < truth.ravel()) & (truth.ravel() < found["upper"])).mean() < 0.95


def test_a_group_with_one_arm_gets_the_models_effect(fitted):
    found = ntsc.get.contextual_effects(fitted, "condition")
    means = pd.DataFrame(fitted.obsm["contextual_effects"]).groupby(fitted.obs["condition"].to_numpy()).mean()
    np.testing.assert_allclose(found["effect"], means.to_numpy().ravel(), atol=1e-5)
    assert not found["measured"].any()


def test_intervals_of_edges_cover_the_truth_at_their_rate(simulate):
    adata = simulate.network_subtypes(600, 30, n_subtypes=1, n_markers=0)
    edges = measured_edges(adata.X, 0 * adata.X, slopes=False)
    truth = adata.uns["truth"][0]
    pairs = np.triu_indices(30, 1)
    assert 0.85 < (np.abs(edges.estimate - truth) < 1.645 * edges.error)[pairs].mean() < 0.95
    assert edges.supported(0.9)[truth != 0].all() and edges.supported(0.9)[truth == 0].mean() < 0.02
    slopes = np.linalg.lstsq(np.column_stack([adata.X[:, 1:], np.ones(600)]), adata.X[:, 0])[0][:-1]
    np.testing.assert_allclose(measured_edges(adata.X, 0 * adata.X, slopes=True).estimate[1:, 0], slopes, atol=0.02)


def test_a_few_cells_make_no_edge():
    random = np.random.default_rng(0)
    silent = np.zeros((900, 6))
    silent[:4, :2] = 3
    noisy = random.normal(0, 0.1, (900, 6)) + silent
    for values in (silent, noisy):
        assert not measured_edges(values, 0 * values, slopes=False).supported(0.9).any()


def test_fewer_cells_than_genes_make_no_edges_of_noise():
    values = np.random.default_rng(0).normal(size=(40, 100))
    assert not measured_edges(values, 0 * values, slopes=False).supported(0.9).any()


@pytest.mark.parametrize("logged", [False, True])
def test_depth_is_no_effect(toy, genes, logged):
    sham = toy[toy.obs["condition"] == "control"].copy()
    random = np.random.default_rng(0)
    shallow = random.random(sham.n_obs) < 0.5
    counts = random.binomial(10 * frame(sham).to_numpy(int), np.where(shallow, 0.02, 0.1)[:, None])
    normalised = np.log1p(counts / counts.sum(1, keepdims=True) * 500)
    sham.X = sp.csr_matrix(normalised if logged else counts, dtype=np.float32)
    sham.obs["condition"] = np.where(shallow, "treated", "control")
    sham.obs["tissue"] = "blood"
    assert (normalised[shallow].mean() - normalised[~shallow].mean()) < -0.1
    ntsc.tl.contextual_effects(sham, "condition", genes=sham.var_names[:60])
    assert abs(sham.obsm["contextual_effects"].mean()) < 0.03
    assert abs(ntsc.get.contextual_effects(sham, "tissue")["effect"].mean()) < 0.03


def test_effects_of_blood_cell_types(real):
    adata = real("kang_scgen")
    ntsc.tl.contextual_effects(adata, "condition", genes=KANG_GENES)
    means = frame(adata[:, KANG_GENES]).groupby([adata.obs["condition"], adata.obs["cell_type"]], observed=True).mean()
    plain = (means.loc["stimulated"] - means.loc["control"]).to_numpy().ravel()
    np.testing.assert_allclose(ntsc.get.contextual_effects(adata, "cell_type")["effect"], plain, atol=0.25)


def test_networks_of_blood_cells(real):
    adata = real("kang_scgen")
    differences = []
    for seed in (0, 1):
        ntsc.tl.contextual_networks(adata, genes=KANG_GENES, rng=seed)
        assert ntsc.get.contextual_network(adata, "condition", "control").loc["CCL2", "CCL8"] == 0
        assert ntsc.get.contextual_network(adata, "condition", "stimulated").loc["CCL2", "CCL8"] > 0.1
        differences.append(ntsc.get.contextual_network(adata, "condition", "stimulated", reference="control").stack())
    assert np.corrcoef(differences)[0, 1] > 0.9
