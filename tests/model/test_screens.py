"""Cells for any entry: from the query's other treatments, from features, from samples, and without labels."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from support import KEYS, QUERY, cells, change, counts, dense, gap, log_normalised, markers, run, score

import ntsc


def sensitive_lines(n_lines=8, n_drugs=8, seed=0):
    """Lines whose controls look alike, and which differ in how strongly they respond to every drug."""
    rng = np.random.default_rng(seed)
    arms = [(f"type{line}", drug) for line in range(n_lines) for drug in range(-1, n_drugs)]
    obs = pd.DataFrame(np.repeat(np.array(arms, dtype=object), 30, 0), columns=["cell_type", "drug"])
    effects = np.vstack([rng.normal(size=12) + 0.5 * rng.normal(size=(n_drugs, 12)), np.zeros(12)])
    strengths = np.repeat(rng.permutation(np.linspace(0.2, 2, n_lines)), 30 * (n_drugs + 1))
    strengths[obs["cell_type"] == QUERY] = 2
    x = rng.normal(0, 0.4, (len(obs), 12)) + strengths[:, None] * effects[obs["drug"].to_numpy(int)]
    obs["condition"] = np.where(obs.pop("drug") < 0, "control", [f"drug{drug}" for _, drug in arms for _ in range(30)])
    return ad.AnnData(x.astype("f"), obs=obs.rename(index=str))


def test_the_querys_other_treatments_are_learned_from_unless_switched_off():
    adata = sensitive_lines()
    model = ntsc.NTNet().fit(adata[adata.obs["cell_type"] != QUERY], *KEYS)
    for options in ({}, {"model": model}):
        run(adata, treated="drug0", use_other_treatments=False, **options)
        alone = score(adata, "change_error")
        run(adata, treated="drug0", **options)
        assert score(adata, "change_error") < 0.5 * alone


def test_the_held_out_treatment_reaches_nothing_in_a_screen():
    adata = sensitive_lines()
    expected = run(adata, treated="drug0")
    adata.X[cells(adata, condition="drug0")] *= -1
    np.testing.assert_array_equal(run(adata, treated="drug0"), expected)


def test_switched_off_the_querys_treated_cells_reach_nothing():
    adata = sensitive_lines()
    expected = run(adata, treated="drug0", use_other_treatments=False)
    adata.X[(adata.obs["cell_type"] == QUERY) & (adata.obs["condition"] != "control")] *= -1
    np.testing.assert_array_equal(run(adata, treated="drug0", use_other_treatments=False), expected)


def test_a_single_population_gets_a_new_dose():
    adata = ntsc.datasets.toy_screen(2400, 150, n_treatments=1, doses=[0.1, 1, 3, 10], n_types=1, n_donors=1)
    run(adata, None, dose_key="dose", dose=3)
    assert score(adata, "change_error") < 0.3


def test_a_treatment_that_nobody_received_is_predicted_from_its_features():
    adata = sensitive_lines()
    features = pd.DataFrame(np.eye(9), index=[f"drug{i}" for i in range(9)])
    features.loc["drug8"] = features.loc["drug2"]
    twin = adata.X[cells(adata, condition="drug2")].mean(0)
    assert gap(change(adata, treated="drug8", treatment_features=features), twin) < 0.3
    with pytest.raises(ValueError, match="treatment_features"):
        run(adata, treated="drug8")
    with pytest.raises(ValueError, match="no row for 'drug0'"):
        run(adata, treated="drug8", treatment_features=features[1:])


def pseudobulk(adata):
    sums = (
        pd.DataFrame(dense(adata.X), columns=adata.var_names).groupby([adata.obs[key].to_numpy() for key in KEYS]).sum()
    )
    return ad.AnnData(sums.to_numpy(), obs=sums.index.to_frame(False, KEYS).rename(index=str), var=adata.var[[]])


@pytest.mark.parametrize("rows", ["samples", "changes"])
def test_a_bulk_study_edits_cells(rows, tmp_path):
    adata = counts(3000, density=0.4)
    bulk = pseudobulk(adata[adata.obs["cell_type"] != QUERY])
    options = {}
    if rows == "changes":
        logs = log_normalised(bulk.X, 1e5) / np.log(2)
        bulk = ad.AnnData(logs[4:] - logs[:4], obs=bulk.obs[4:], var=bulk.var)
        options = {"log_base": 2}
    ntsc.NTNet().fit(bulk, *KEYS, rows=rows, **options).save(tmp_path / "bulk")
    predicted = run(adata, model=ntsc.NTNet.load(tmp_path / "bulk"))
    np.testing.assert_array_equal(predicted, np.rint(predicted))
    assert score(adata, "change_error") < 0.35


def test_medians_of_markers_edit_cells():
    adata = markers()
    medians = (
        pd.DataFrame(adata.X, columns=adata.var_names).groupby([adata.obs[key].to_numpy() for key in KEYS]).median()
    )
    bulk = ad.AnnData(medians.to_numpy(), obs=medians.index.to_frame(False, KEYS).rename(index=str), var=adata.var)
    run(adata, model=ntsc.NTNet().fit(bulk[bulk.obs["cell_type"] != QUERY], *KEYS, rows="samples"))
    assert score(adata, "change_error") < 0.05


@pytest.mark.parametrize(("rows", "make"), [("cells", pseudobulk), ("changes", pseudobulk), ("samples", lambda a: a)])
def test_rows_that_are_something_else_are_refused(rows, make):
    with pytest.raises(ValueError, match=f"do not seem to be {rows}"):
        ntsc.NTNet().fit(make(counts()), *KEYS, rows=rows)


def opposite_types():
    """Two types that respond in opposite ways, in four donors. The last donor has mostly the first type."""
    adata = markers(n_types=2, n_cells=600, effect=0)
    adata.X[adata.obs["cell_type"] == QUERY, 6:] += 2
    adata.X[cells(adata, "type0", "treated"), :3] += 1.5
    adata.X[cells(adata, QUERY, "treated"), :3] -= 1.5
    adata.obs["donor"] = [f"donor{i % 4}" for i in range(adata.n_obs)]
    return adata[
        (adata.obs["donor"] != "donor3") | (adata.obs["cell_type"] != QUERY) | (np.arange(2400) % 12 == 3)
    ].copy()


@pytest.mark.filterwarnings("ignore:obs has no column")
@pytest.mark.parametrize("route", ["call", "model with labels", "model without"])
def test_unlabelled_cells_respond_as_the_source_cells_like_them(route):
    adata = opposite_types()
    new = adata[(adata.obs["donor"] == "donor3") & (adata.obs["condition"] == "control")].copy()
    types = new.obs.pop("cell_type")
    if route == "call":
        ntsc.tl.ntnet_predict(adata, "condition", None, query={"donor": "donor3"})
        predicted = ntsc.get.predicted(adata)
        assert score(adata, "change_error") < 0.1
        assert ntsc.get.combined(adata).n_obs == 3 * new.n_obs
    else:
        key = "cell_type" if route == "model with labels" else None
        predicted = ntsc.NTNet().fit(adata[adata.obs["donor"] != "donor3"], "condition", key).predict(new)
    shifts = pd.Series((predicted.X - new.X)[:, :3].mean(1)).groupby(types.to_numpy()).mean()
    np.testing.assert_allclose(shifts, [1.5, -1.5], atol=0.25)


def test_a_cell_unlike_all_source_cells_is_flagged():
    adata = markers()
    odd = np.flatnonzero(cells(adata))[:5]
    adata.X[odd, 4:10] += 4
    run(adata)
    assert adata.obs["ntnet_unfamiliar"].iloc[odd].all()


def test_many_populations_are_held_out_in_groups_without_a_leak():
    adata = markers(n_types=20, n_cells=20)
    model = ntsc.NTNet(steps=5)
    expected = run(adata, None, model=model)
    assert len(adata.uns["ntnet"]["trust"]) == 20
    adata.X[cells(adata, condition="treated")] += 1
    own = (adata.obs["cell_type"] == QUERY)[adata.obs["ntnet_predicted"]].to_numpy()
    np.testing.assert_array_equal(run(adata, None, model=model)[own], expected[own])
