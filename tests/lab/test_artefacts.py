"""Joins, corrections, wild events and designs as labs have them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from support import (
    KEYS,
    QUERY,
    cells,
    change,
    counts,
    dense,
    gap,
    log_normalised,
    logged,
    markers,
    noticed,
    run,
    score,
    verdict,
    with_x,
    without_held_out,
)

import ntsc
from ntsc._design.labels import respelled


def where(adata, expression):
    return adata.obs.eval(expression, engine="python").to_numpy()


@pytest.mark.parametrize("logarithms", [False, True])
@pytest.mark.parametrize(
    "lacking", ["condition == 'treated'", "condition == 'control'", "cell_type == 'type1'", "cell_type == 'type3'"]
)
def test_genes_that_a_file_lacked_are_no_response(lacking, logarithms):
    clean = counts(2000, 300, density=0.4)
    lost = np.random.default_rng(0).random(300) < 0.15
    x = dense(clean.X) * ~(where(clean, lacking)[:, None] & lost)
    adata = with_x(clean, log_normalised(x) if logarithms else x)
    clean = with_x(clean, log_normalised(clean.X)) if logarithms else clean
    with pytest.warns(UserWarning, match="not measured.*outer join"):
        run(adata)
    expected = change(clean)
    table = ntsc.get.response(adata).set_index("gene").reindex(adata.var_names)
    assert gap(table["change"][~lost].fillna(0), expected[~lost]) < 0.05
    # Nothing tells a lost gene that is off anyway from a measured one.
    lost &= (dense(clean.X)[cells(clean)] > 0).mean(0) > 0.1
    if "type3" in lacking:
        assert gap(table["change"][lost], expected[lost]) < 0.2
    else:
        assert not (table["called"][lost] == True).any()  # noqa: E712
    if "treated" not in lacking and "type3" not in lacking:
        assert not dense(ntsc.get.predicted(adata).X)[:, lost].any()


def test_a_knocked_out_gene_and_switched_on_genes_are_a_response():
    adata = counts(2000, 300, density=0.4)
    x = dense(adata.X)
    first, *others = np.argsort(-x.mean(0))[:4]
    x[where(adata, "condition == 'treated'"), first] = 0
    x[np.ix_(where(adata, "condition == 'control'"), others)] = 0
    adata = with_x(adata, x)
    found = change(adata)
    assert found[first] < -1 < 1 < found[others].min()
    assert "unmeasured genes" not in noticed(adata)


@pytest.mark.parametrize("corrected", ["condition != ''", "condition == 'treated'"])
@pytest.mark.parametrize("density", [0.05, 0.4])
def test_fractional_counts_are_counts(corrected, density):
    clean = counts(density=density)
    x = dense(clean.X)
    soup = 0.05 * x.sum(1, keepdims=True) * x.sum(0) / x.sum()
    adata = with_x(clean, (x - soup * where(clean, corrected)[:, None]).clip(min=0))
    assert gap(change(adata), change(clean)) < 0.1
    assert (adata.uns["ntnet"]["params"]["scale"], "fractional counts" in noticed(adata)) == ("counts", True)


def test_binary_peaks_stay_binary_and_free_of_depth():
    adata = with_x(counts(), dense(counts().X) > 0)
    assert set(np.unique(run(adata))) == {0, 1}
    assert score(adata, "change_error") < 0.7
    sham = counts(2000, effect=0)
    kept = np.where(where(sham, "condition == 'treated'"), 0.3, 1)[:, None]
    sham = with_x(sham, np.random.default_rng(0).binomial(dense(sham.X).astype(int), kept) > 0)
    run(sham)
    assert verdict(sham) == "poor"
    assert ntsc.get.response(sham)["called"].mean() < 0.02


@pytest.mark.parametrize("value", [1000, -1e6, 60])
@pytest.mark.parametrize("arm", [("type0", "treated"), ("type0", "control"), (QUERY, "control"), (QUERY, "treated")])
def test_a_wild_event_changes_nothing(value, arm):
    clean = markers(n_cells=50)
    adata = clean.copy()
    adata.X[np.flatnonzero(cells(adata, *arm))[0], : 12 if value == 1000 else 1] = value
    assert gap(change(adata), change(clean)) < 0.002
    assert score(adata, "change_error") < score(clean, "change_error") + 0.02
    assert "wild events" in noticed(adata)


def test_a_few_responders_among_silent_controls_are_not_wild():
    adata = markers(effect=0)
    adata.X = adata.X.clip(0, 0.5)
    adata.X[where(adata, "condition == 'treated'") & (np.arange(adata.n_obs) % 50 == 0), 0] = 7
    run(adata)
    assert "wild events" not in noticed(adata)


def test_a_huge_response_is_not_wild():
    adata = markers(effect=25)
    assert change(adata)[:3] == pytest.approx([25] * 3, abs=0.5)


@pytest.mark.parametrize("logged_rows", ["condition == 'treated'", "condition == 'control'", "donor == 'donor1'"])
def test_counts_beside_logarithms_are_refused_as_such(logged_rows):
    adata = counts()
    with pytest.raises(ValueError, match="differ in scale"):
        run(with_x(adata, np.where(where(adata, logged_rows)[:, None], log_normalised(adata.X), dense(adata.X))))


def test_linear_flow_with_large_negatives_is_refused():
    adata = markers()
    rng = np.random.default_rng(0)
    x = 3000 * np.sinh(1 + adata.X) + rng.normal(0, 1500, adata.shape)
    with pytest.raises(ValueError, match="arcsinh"):
        run(with_x(adata, np.where(rng.random(x.shape) < 0.004, -1e6, x)))


def time_course():
    adata = markers(n_cells=240)
    adata.obs["hours"] = np.tile([6, 24, 72], adata.n_obs // 3)
    adata.X[:, 5] += adata.obs["hours"].to_numpy() / 24
    return adata


@pytest.mark.parametrize("options", [{"time_key": "hours", "time": 72}, {"dose_key": "hours", "dose": 72}])
def test_drift_is_no_effect_where_each_time_has_controls(options):
    adata = time_course()
    np.testing.assert_allclose(change(adata, **options), [1.5] * 3 + [0] * 9, atol=0.2)
    assert set(adata.obs["hours"][adata.obs["ntnet_predicted"]]) == {72}
    assert ntsc.get.combined(adata).n_obs == 240


def test_several_control_labels_and_dose_zero_mark_controls():
    expected = run(counts())
    adata = counts()
    guides = np.where(np.arange(adata.n_obs) % 2, "guide1", "guide2")
    adata.obs["condition"] = np.where(adata.obs["condition"] == "control", guides, "treated")
    np.testing.assert_array_equal(run(adata, control=["guide1", "guide2"]), expected)
    assert ntsc.get.combined(adata).n_obs == 300

    adata = counts()
    adata.obs["dose"] = np.where(adata.obs["condition"] == "control", 0, 2.5)
    adata.obs["condition"] = "drug"
    np.testing.assert_array_equal(run(adata, dose_key="dose"), expected)


def test_raw_is_read_on_request(tmp_path):
    adata = logged()[:, :40].copy()
    adata.raw = counts()
    np.testing.assert_array_equal(run(adata, use_raw=True), run(counts()))
    adata.write_h5ad(tmp_path / "result.h5ad")
    reloaded = ad.read_h5ad(tmp_path / "result.h5ad")[:, :10]
    assert (len(ntsc.get.response(reloaded)), ntsc.get.combined(reloaded).shape) == (250, (300, 250))
    ntsc.tl.ntnet_predict(adata, *KEYS, query=QUERY, use_raw=True, output=tmp_path / "streamed.h5ad")
    assert len(ntsc.get.response(ad.read_h5ad(tmp_path / "streamed.h5ad"))) == 250


@pytest.fixture(scope="module")
def model():
    adata = counts(2400)
    adata.var["symbol"] = adata.var_names.str.upper()
    return ntsc.NTNet().fit(adata[adata.obs["donor"] != "donor2"], *KEYS, sample_key="donor", gene_symbols="symbol")


def new_donor():
    adata = counts(2400)
    return adata[where(adata, "donor == 'donor2' and condition == 'control'")].copy()


def test_spelling_changes_neither_cells_nor_verdicts(model):
    other = new_donor()
    other.obs["cell_type"] = other.obs["cell_type"].astype(str).str.replace("type", "Type_ ")
    other.obs["condition"] = "Control "
    expected, found = model.predict(new_donor()), model.predict(other)
    np.testing.assert_array_equal(dense(found.X), dense(expected.X))
    assert list(found.obs["ntnet_verdict"]) == list(expected.obs["ntnet_verdict"])
    assert "respelled labels" in noticed(found)


def test_the_signs_of_markers_are_no_punctuation():
    matches = respelled(["CD14-", "cd4_t", "igm"], ["CD14+", "CD4+ T", "IgM+", "IgM-"])
    assert matches == {"cd4_t": "CD4+ T"}


def test_a_new_label_earns_no_more_trust_than_the_population_it_resembles(model):
    other = new_donor()
    other.obs["cell_type"] = other.obs["cell_type"].astype(str).str.replace("type", "cluster")
    assert set(model.predict(new_donor()).obs["ntnet_verdict"]) == {"unknown"}
    assert not set(model.predict(other).obs["ntnet_verdict"]) & {"good", "fair"}


def test_genes_are_matched_through_a_column_or_a_table(model):
    adata = new_donor()
    expected = dense(model.predict(adata).X)
    names = adata.var_names
    adata.var_names = names.str.upper()
    np.testing.assert_array_equal(dense(model.predict(adata).X), expected)
    adata.var_names = [f"ENSMUSG{i}" for i in range(adata.n_vars)]
    adata.var["name"] = names
    table = pd.DataFrame({"human": names, "mouse": adata.var_names})
    for options in (
        {"gene_symbols": "name"},
        {"gene_map": table},
        {"gene_map": dict(zip(adata.var_names, names, strict=True))},
    ):
        np.testing.assert_array_equal(dense(model.predict(adata, **options).X), expected)


def test_a_third_of_the_genes_may_be_missing_and_widens_the_intervals(model):
    kept = np.arange(250) % 10 > 2
    whole = ntsc.get.response(model.predict(new_donor()))
    with pytest.warns(UserWarning, match="75 of the model's genes are missing"):
        part = ntsc.get.response(model.predict(new_donor()[:, kept]))
    whole = whole[np.tile(kept, 5)]
    assert gap(part["change"], whole["change"]) < 0.1
    assert part.eval("upper - lower").mean() > whole.eval("upper - lower").mean()


def test_another_species_is_predicted_through_its_orthologues(real):
    adata = real("hagai_fibroblast_species")
    adata = adata[adata.obs["condition"].isin(["unst", "PIC8"])]
    is_rat = (adata.obs["species"] == "rat").to_numpy()
    model = ntsc.NTNet().fit(adata[~is_rat], "condition", "species", control="unst")
    rat = adata[is_rat].copy()
    column = next(name for name in rat.var if str(rat.var[name].iloc[0]).startswith("ENSRNO"))
    orthologues = rat.var[column].astype(str)
    rat.var_names = orthologues.to_numpy()
    ntsc.tl.ntnet_predict(rat, "condition", "species", model=model, gene_map=orthologues)
    assert score(rat, "change_error") < 1


def test_controls_that_were_treated_already_are_named():
    adata = counts()
    adata = adata[~cells(adata)].copy()
    adata.obs.loc[cells(adata, condition="treated"), "condition"] = "control"
    run(adata)
    assert verdict(adata) != "good"
    assert "look treated" in adata.uns["ntnet"]["trust"]["reason"].iloc[0]


def test_known_cells_are_learned_from_and_not_scored_against():
    adata = markers()
    adata.X[cells(adata, condition="treated"), 7] += 2
    known = cells(adata, condition="treated") & (np.arange(adata.n_obs) % 10 == 0)
    assert abs(change(adata)[7]) < 0.3
    assert change(adata, known=known)[7] == pytest.approx(2, abs=0.6)
    assert (ntsc.get.combined(adata).obs["origin"] == "held_out").sum() == 90
    model = ntsc.NTNet().fit(without_held_out(adata), *KEYS)
    assert change(adata, known=known, model=model)[7] == pytest.approx(2, abs=0.6)
