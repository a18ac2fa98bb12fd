"""Whether the models find what is there, and nothing that is not."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from support import frame

import ntsc
from ntsc._contextual.regression import NormalEquations, Observations, Penalties


def one_gene(y, treated, **obs):
    obs = pd.DataFrame({"condition": np.where(treated, "treated", "control"), **obs}, np.arange(len(y)).astype(str))
    return AnnData(y[:, None].astype(np.float32), obs)


def effects(adata, **options):
    ntsc.tl.contextual_effects(adata, "condition", genes=adata.var_names[0], **options)
    return ntsc.get.contextual_effects(adata)


@pytest.mark.parametrize(("seed", "n_idle"), [(0, 0), (1, 0), (2, 9)])
def test_smooth_effect_beats_population_and_clusters(simulate, measure, seed, n_idle):
    scores = measure.effect_scores(simulate.smooth_effect(rng=seed, n_idle=n_idle), seed)
    assert scores["contextual"] <= scores["population"] / 10
    assert scores["contextual"] <= scores["four clusters"] / 2
    assert scores["coverage"] > 0.75


@pytest.mark.parametrize(("seed", "n_idle"), [(0, 0), (1, 0), (2, 9), (3, 9)])
def test_noise_context_gives_the_population_model(simulate, measure, seed, n_idle):
    adata = simulate.smooth_effect(varies=False, rng=seed, n_idle=n_idle)
    scores = measure.effect_scores(adata, seed)
    assert scores["contextual"] == pytest.approx(scores["population"], rel=0.05)
    assert adata.uns["contextual_effects"]["params"]["model"] == "population"
    assert (adata.obsm["contextual_effects_weights"] == 1 / 8).all()


def test_subtypes_and_their_edges_are_recovered(simulate, measure):
    scores = measure.network_scores(simulate.network_subtypes(), 0)
    assert scores["adjusted Rand index"] > 0.95
    assert scores["edge AUROC"] > 0.99 > scores["edge AUROC, one network"]
    assert scores["largest edge error"] < 0.15


@pytest.mark.parametrize("n_subtypes", [1, 3])
def test_genes_that_are_their_own_context_keep_their_edges(simulate, measure, n_subtypes):
    adata = simulate.network_subtypes(2000, 10, n_subtypes=n_subtypes, n_markers=0)
    adata.X += 6 * np.eye(10, dtype=np.float32)[adata.obs["subtype"].cat.codes]
    with pytest.warns(UserWarning, match=f"one of {n_subtypes} clusters"):
        assert measure.network_scores(adata, 0)["largest edge error"] < 0.15


def test_one_network_where_only_the_means_differ(simulate):
    adata = simulate.network_subtypes(2000, 8, n_subtypes=1)
    adata.obs["kind"] = pd.Categorical(np.arange(2000) % 2)
    adata.X[::2, :8] += 4
    ntsc.tl.contextual_networks(adata, genes=adata.var_names[:8], context="kind")
    assert adata.uns["contextual_networks"]["params"]["model"] == "offsets"
    np.testing.assert_allclose(ntsc.get.contextual_network(adata, "kind", 0), adata.uns["truth"][0], atol=0.08)


def test_interferon_response(data_dir, measure):
    scores = measure.interferon_scores(ntsc.datasets.kang_lupus(path=data_dir / "kang_scgen.h5ad"), 0)
    assert scores["contextual"] < 0.6 * scores["population"]
    assert scores["monocyte AUROC"] > 0.99
    assert scores["leakage"] < 0.1


def test_default_context_finds_each_types_response(fitted, genes):
    counts = frame(fitted)
    total = fitted.uns["contextual_effects"]["params"]["normalised_total"]
    logged = np.log1p(counts[genes].div(counts.sum(axis=1), axis=0) * total)
    means = logged.groupby([fitted.obs["condition"], fitted.obs["cell_type"]], observed=True).mean()
    observed = (means.loc["treated"] - means.loc["control"]).to_numpy().ravel()
    found = ntsc.get.contextual_effects(fitted, "cell_type")
    assert np.mean((found["modelled"] - observed) ** 2) < 0.2 * np.mean((found["population"] - observed) ** 2)
    assert fitted.uns["contextual_effects"]["params"]["leakage"] < 0.05


@pytest.mark.parametrize("encoder", ["mlp", "linear"])
def test_labels_numbers_and_embeddings_combine(encoder):
    random = np.random.default_rng(0)
    treated, kind, age = random.random(1500) < 0.5, random.choice(["a", "b/c"], 1500), random.normal(50, 10, 1500)
    place = random.normal(size=(1500, 2))
    truth = (kind == "a") + (age - 50) / 20 + place[:, 1] / 2
    adata = one_gene(treated * truth + random.normal(0, 0.2, 1500), treated, kind=kind, age=age)
    adata.obsm["place"] = place
    found = effects(adata, context=["kind", "age", "place"], encoder=encoder)
    assert np.mean((found["effect"] - truth) ** 2) < 0.03 * truth.var()


def test_a_change_of_composition_is_no_effect():
    random = np.random.default_rng(0)
    treated = random.random(1000) < 0.5
    bright = random.random(1000) < np.where(treated, 0.7, 0.3)
    adata = one_gene(3 * bright + random.normal(0, 0.3, 1000), treated, bright=bright)
    found = effects(adata, context="bright")
    assert found["population"].min() > 1
    assert found["effect"].abs().max() < 0.08
    adata.obs["tissue"] = "blood"
    assert abs(ntsc.get.contextual_effects(adata, "tissue")["effect"].item()) < 0.08


def test_arms_are_compared_within_samples():
    random = np.random.default_rng(0)
    donor = random.integers(5, size=2000)
    treated = random.random(2000) < np.array([0.2, 0.3, 0.6, 0.8, 1])[donor]
    adata = one_gene(donor + treated + random.normal(0, 0.2, 2000), treated, donor=donor, idle=random.random(2000))
    np.testing.assert_allclose(effects(adata, context="idle", sample_key="donor")["effect"], 1, atol=0.04)
    assert adata.uns["contextual_effects"]["params"]["degrees_of_freedom"] == 3


@pytest.mark.parametrize("paired", [True, False])
def test_intervals_over_donors_match_a_t_interval(paired):
    donor = np.arange(1200) % 6
    treated = np.arange(1200) // 6 % 2 == 0 if paired else donor < 3
    own, random = np.array([0.0, 1, 2, 0, 1, 2]), np.random.default_rng(0)
    y = own[donor] * (treated if paired else 1) + random.normal(0, 0.01, 1200)
    adata = one_gene(y, treated, donor=donor, idle=random.random(1200))
    by_donor, by_cell = effects(adata, context="idle", sample_key="donor"), effects(adata, context="idle")
    expected = 2.015 * own.std(ddof=1) / 6**0.5 if paired else 2.132 * (2 / 3) ** 0.5
    assert by_donor["upper"][0] - by_donor["effect"][0] == pytest.approx(expected, rel=0.02 if paired else 0.15)
    adata.obs["tissue"] = "blood"
    effects(adata, context="idle", sample_key="donor")
    measured = ntsc.get.contextual_effects(adata, "tissue")
    assert measured["upper"][0] - measured["effect"][0] == pytest.approx(expected, rel=0.02)
    assert by_cell["upper"][0] - by_cell["effect"][0] < expected / 5


def test_joint_solution_equals_a_regression_for_each_gene():
    random = np.random.default_rng(0)
    y = random.normal(size=(200, 4))
    x = np.column_stack([np.ones(200), y])
    basis = np.column_stack([np.ones(200), random.normal(size=(200, 2))])
    solved = NormalEquations.of(Observations(x, y, np.ones(200), is_network=True), basis).solve(Penalties(3, 3, 3))
    for gene in range(4):
        others = [i for i in range(5) if i != gene + 1]
        terms = (basis[:, :, None] * x[:, None, others]).reshape(200, -1)
        expected = np.linalg.solve(terms.T @ terms + np.diag([0] + [3] * 11), terms.T @ y[:, gene])
        np.testing.assert_allclose(solved[:, others, gene].flatten(), expected, atol=1e-5)
        assert not solved[:, gene + 1, gene].any()
