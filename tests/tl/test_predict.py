import random

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from support import KEYS, QUERY, assert_untouched, cells, counts, dense, logged, markers, run, score, without_held_out

import ntsc
from ntsc._reading import matrix
from ntsc._threads import torch_threads

EXPERIMENTS = pytest.mark.parametrize("make", [counts, logged, markers])


@pytest.fixture(scope="module")
def done():
    adata = counts()
    run(adata)
    return adata


@EXPERIMENTS
def test_it_beats_no_change(make):
    adata = make()
    run(adata)
    assert score(adata, "mmd") < 0.3 * score(adata, "mmd", "no_change")
    assert score(adata, "change_error") < 0.5


def test_it_writes_the_documented_fields_and_nothing_else(done):
    adata, before, asked = done.copy(), counts(), cells(done)
    x, result = adata.obsm.pop("X_ntnet"), adata.uns.pop("ntnet")
    assert (x.format, x.dtype, x.shape) == ("csr", np.float32, adata.shape)
    np.testing.assert_array_equal(np.diff(x.indptr) > 0, asked)
    np.testing.assert_array_equal(adata.obs.pop("ntnet_predicted"), asked)
    assert adata.obs.pop("ntnet_unfamiliar").mean() < 0.02
    np.testing.assert_array_equal(adata.var.pop("ntnet_column"), np.arange(adata.n_vars))
    assert adata.var.pop("ntnet_modelled").all()
    adata.var = adata.var[before.var.columns].set_axis(before.var.columns, axis=1)
    assert_untouched(adata, before)
    assert list(result["scores"]) == ["population", "method", "metric", "value", "treatment"]
    assert set(result["weights"]["source"]) == {"type0", "type2", "type3", "type4"}
    assert result["weights"]["weight"].sum() == pytest.approx(1)
    assert [result["params"][name] for name in ("scale", "seed", "treated")] == ["counts", 0, "treated"]


def test_dense_input_has_nan_in_other_rows():
    adata = markers()
    run(adata)
    np.testing.assert_array_equal(np.isnan(adata.obsm["X_ntnet"]).all(1), ~cells(adata))


def test_scores_are_the_public_metric_against_the_real_controls():
    adata = markers()
    predicted, observed = run(adata), adata.X[cells(adata, condition="treated")]
    assert score(adata, "mmd") == pytest.approx(ntsc.metrics.mmd(predicted, observed), abs=1e-6)
    assert score(adata, "mmd", "no_change") == pytest.approx(
        ntsc.metrics.mmd(adata.X[cells(adata)], observed), abs=1e-6
    )


@EXPERIMENTS
def test_held_out_cells_change_no_prediction(make):
    adata = make()
    expected, held_out = run(adata), cells(adata, condition="treated")
    x = dense(adata.X)
    x[held_out] = np.random.default_rng(0).normal(20, 30, x[held_out].shape)
    garbled = ad.AnnData(x, obs=adata.obs[list(KEYS)], var=adata.var[[]])
    removed = without_held_out(make())
    np.testing.assert_array_equal(run(garbled), expected)
    np.testing.assert_array_equal(run(removed), expected)
    assert removed.uns["ntnet"]["scores"].empty
    pd.testing.assert_frame_equal(*(ntsc.get.response(each).drop(columns="observed") for each in (removed, adata)))


def test_by_default_each_population_is_held_out_in_turn():
    adata, changed = counts(600, 150, n_types=3), counts(600, 150, n_types=3)
    run(adata, None)
    assert set(adata.uns["ntnet"]["scores"]["population"]) == {"type0", "type1", "type2"}
    assert adata.obs["ntnet_predicted"].equals(adata.obs["condition"] == "control")
    weights = adata.uns["ntnet"]["weights"].astype(str)
    assert (weights["population"] != weights["source"]).all()
    assert score(adata, "change_error") < 0.6

    x = dense(adata.X)
    x[cells(adata, condition="treated")] = x[cells(adata, condition="treated")][:, ::-1]
    changed.X = sp.csr_matrix(x)
    run(changed, None)
    assert (changed.obsm["X_ntnet"][cells(adata)] != adata.obsm["X_ntnet"][cells(adata)]).nnz == 0


def test_by_default_the_query_is_what_lacks_the_treatment(done):
    adata = without_held_out(counts())
    np.testing.assert_array_equal(run(adata, None), dense(ntsc.get.predicted(done).X))


def test_the_seed_decides_and_global_state_is_left_alone(done):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before, adata = states(), counts()
    drawn = run(adata, rng=np.random.default_rng(5))
    assert states() == before
    np.testing.assert_array_equal(run(counts(), rng=adata.uns["ntnet"]["params"]["seed"]), drawn)
    assert (drawn != dense(ntsc.get.predicted(done).X)).any()


@EXPERIMENTS
def test_reordering_only_reorders(make):
    adata, rng = make(), np.random.default_rng(0)
    shuffled = adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy()
    run(adata), run(shuffled)
    expected = ntsc.get.predicted(adata)
    np.testing.assert_array_equal(
        dense(ntsc.get.predicted(shuffled)[expected.obs_names, adata.var_names].X), dense(expected.X)
    )


@EXPERIMENTS
def test_the_block_size_changes_nothing(make, monkeypatch):
    expected = run(make())
    monkeypatch.setattr(matrix, "BLOCK_ENTRIES", 700)
    np.testing.assert_array_equal(run(make()), expected)


@EXPERIMENTS
def test_a_donor_is_edited_with_others_as_it_is_alone(make, monkeypatch):
    adata = make()
    adata.obs["donor"] = np.random.default_rng(0).choice(["a", "b", "c"], adata.n_obs)
    model = ntsc.NTNet().fit(adata, *KEYS, sample_key="donor")
    expected = dense(model.predict(adata).X)
    monkeypatch.setattr("ntsc._network.statewise.CACHED_ENTRIES", 1)
    monkeypatch.setattr("ntsc._cells.PIECE_ENTRIES", 3000)
    np.testing.assert_array_equal(dense(model.predict(adata).X), expected)


@EXPERIMENTS
def test_the_number_of_threads_changes_nothing_and_is_restored(make, monkeypatch):
    monkeypatch.setattr(matrix, "SMALLEST_BLOCK", 1)
    results = []
    for count in (1, 3):
        with torch_threads(count):
            results.append(run(make(), None))
            assert torch.get_num_threads() == count
    np.testing.assert_array_equal(*results)


def test_genes_outside_the_mask_keep_their_control_values():
    adata = counts()
    adata.var["chosen"] = mask = np.arange(adata.n_vars) % 3 > 0
    predicted, controls = run(adata, mask_var="chosen"), dense(adata.X[cells(adata)])
    np.testing.assert_array_equal(predicted[:, ~mask], controls[:, ~mask])
    np.testing.assert_array_equal(adata.var["ntnet_modelled"], mask)
    np.testing.assert_array_equal(run(counts(), mask_var=mask), predicted)
    assert (predicted != controls).any()
    assert list(ntsc.get.response(adata)["gene"]) == list(adata.var_names[mask])


def test_channels_that_are_not_markers_stay_out_by_default():
    adata = markers()
    adata.X[:, -1] = np.arange(adata.n_obs) * 1e3
    adata.var["use_for_model"] = np.arange(adata.n_vars) < adata.n_vars - 1
    np.testing.assert_array_equal(run(adata)[:, :-1], run(markers()[:, :-1].copy()))


def test_sources_decide_the_effect():
    adata = markers()
    adata.X[cells(adata, "type4", "treated"), 5] += 3
    assert abs((run(adata, sources=["type0", "type2"]) - adata.X[cells(adata)])[:, 5].mean()) < 0.15
    assert set(adata.uns["ntnet"]["weights"]["source"]) == {"type0", "type2"}
    assert (run(adata, sources="type4") - adata.X[cells(adata)])[:, 5].mean() > 2.5


def test_a_response_that_all_sources_share_exactly_is_predicted_exactly():
    adata, rng = markers(n_markers=200), np.random.default_rng(0)
    rates = np.repeat(rng.normal(5, 0.3, (5, 200)), 200, 0) + rng.normal(0, 0.6, 200)
    rates[adata.obs["condition"] == "treated", :40] += 1
    adata.X = rng.poisson(np.exp(rates)).astype(np.float32)
    run(adata)
    assert score(adata, "change_error") < 0.005


def test_a_similar_source_counts_for_more():
    adata = markers(n_types=6)
    for number, name in enumerate(adata.obs["cell_type"].unique()):
        own = (adata.obs["cell_type"] == name).to_numpy()
        adata.X[own, 6:] = np.random.default_rng(number).normal(4 * (number % 2), 0.5, (own.sum(), 6))
        adata.X[cells(adata, name, "treated"), 4] += 2 if number % 2 else -2
    assert (run(adata) - adata.X[cells(adata)])[:, 4].mean() == pytest.approx(2, abs=0.5)
    assert adata.uns["ntnet"]["weights"].set_index("source")["weight"][["type3", "type5"]].sum() > 0.85


@pytest.mark.parametrize("make", [counts, markers])
def test_the_papers_method_gives_the_decoders_output(make):
    adata = make()
    predicted = run(adata, method="paper")
    assert score(adata, "change_error") < 1
    assert (predicted != np.rint(predicted)).any()
    assert (predicted.min() >= 0) == (make is counts)
    np.testing.assert_allclose(adata.uns["ntnet"]["weights"]["weight"], 0.25, atol=0.02)


def test_copy_and_key_added(done):
    adata = counts()
    result = ntsc.tl.ntnet_predict(adata, *KEYS, query=QUERY, copy=True, key_added="other")
    assert_untouched(adata, counts())
    assert (result.obsm["X_other"] != done.obsm["X_ntnet"]).nnz == 0
    with pytest.raises(KeyError, match="key= as one of 'other'"):
        ntsc.get.predicted(result)


def test_unfiltered_genes_cost_no_dense_matrix(monkeypatch):
    adata, toarray = counts(3000, 30000, density=0.01), sp.csr_matrix.toarray

    def small_only(self, *args, **kwargs):
        assert np.prod(self.shape) < 0.15 * np.prod(adata.shape)
        return toarray(self, *args, **kwargs)

    monkeypatch.setattr(sp.csr_matrix, "toarray", small_only)
    run(adata)
    assert score(adata, "change_error") < 0.7


def test_slow_work_shows_a_bar_unless_turned_off(monkeypatch, capsys):
    monkeypatch.setattr("ntsc._settings.PATIENCE", 0)
    run(markers())
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(ntsc.settings, "progress", True)
    run(markers())
    assert "Training" in capsys.readouterr().err


def test_raw_and_annotations_stay_with_their_cells():
    adata = logged()
    adata.raw, adata.obs["number"], adata.var["symbol"] = counts(), np.arange(adata.n_obs), adata.var_names.str.upper()
    order = np.random.default_rng(0).permutation(adata.n_obs)
    adata = adata[order].copy()
    run(adata)
    predicted = ntsc.get.predicted(adata)
    np.testing.assert_array_equal(dense(adata.raw.X), dense(counts().X)[order])
    np.testing.assert_array_equal(predicted.obs["number"], order[cells(adata)])
    assert list(predicted.obs["source_cell"]) == list(counts().obs_names[order[cells(adata)]])
    assert list(predicted.var["symbol"]) == list(adata.var["symbol"])


def test_the_device_is_chosen_and_recorded(done):
    assert done.uns["ntnet"]["params"]["device"].startswith("cuda" if torch.cuda.is_available() else "cpu")
