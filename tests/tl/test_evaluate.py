import gc
from contextlib import ExitStack

import anndata as ad
import joblib
import numpy as np
import pandas as pd
import pytest
from support import KEYS, QUERY, assert_untouched, cells, counts, dense, log_normalised, logged, markers, with_x

import ntsc
from ntsc._model.fitted import Fitted
from ntsc._results.evaluation import Evaluation

SMALL = {"ntnet": ntsc.NTNet(steps=5), "no_change": "no_change"}
QUICK = {"methods": SMALL, "metrics": ["mmd", "change_error"]}


def means(table, metric):
    return table[table["metric"] == metric].groupby("method", observed=True)["value"].mean()


def screen(n_cells=3000, n_genes=100, **options):
    return ntsc.datasets.toy_screen(n_cells, n_genes, **options)


def spy_on(calls):
    def spy(known, wanted):
        calls.append((known, list(wanted)))
        return np.zeros((len(wanted), known.shape[1]))

    return spy


def test_the_default_table_is_tidy_stored_and_ranks_the_methods():
    adata = counts()
    table = ntsc.tl.evaluate(adata, *KEYS, query=["type0", QUERY])
    assert list(table) == ["population", "method", "metric", "value", "seed", "treatment"]
    assert set(table["method"]) == {"ntnet", "noise_ceiling", *ntsc.baselines.SIMPLE_BASELINES}
    assert len(table) == 2 * (7 * len(ntsc.metrics.DEFAULT_METRICS) + 6)
    assert "noise_ceiling" not in means(table, "response_error")
    pd.testing.assert_frame_equal(adata.uns["ntnet_evaluation"]["scores"], table)
    assert means(table, "response_error")["no_change"] == 1
    assert means(table, "response_error")["ntnet"] < 0.6
    mmd = means(table, "mmd").sort_values()
    assert set(mmd.index[:2]) == {"noise_ceiling", "ntnet"}
    assert mmd.index[-1] == "no_change"


def test_a_users_predictor_sees_no_held_out_cell():
    adata, folds = markers(), []
    adata.X[cells(adata, condition="treated"), 0] = -7

    def mine(fold):
        folds.append(fold)
        return fold.x[fold.query]

    table = ntsc.tl.evaluate(adata, *KEYS, query=QUERY, methods=[mine, "no_change"], n_seeds=2, rng=3)
    assert [fold.seed for fold in folds] == [3, 3, 4, 4]
    assert [fold.x.shape for fold in folds[:2]] == [(900, 12), (867, 12)]
    assert not any((fold.x == -7).any() for fold in folds)
    assert not folds[0].x.flags.writeable
    np.testing.assert_array_equal(*(table["value"][table["method"] == name] for name in ("mine", "no_change")))
    direct = ntsc.metrics.mmd(adata.X[cells(adata)], adata.X[cells(adata, condition="treated")])
    assert table.query("method == 'mine' and metric == 'mmd'")["value"].iloc[0] == pytest.approx(direct, abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing", "dask"])
def test_the_result_depends_on_neither_n_jobs_nor_order(backend, tmp_path):
    adata = counts(600, 150, n_types=3)
    options = {"query": ["type0", "type1"], "methods": SMALL, "metrics": ["mmd", "response_error"], "max_cells": 60}
    expected = ntsc.tl.evaluate(adata, *KEYS, **options)
    adata[::-1, ::-1].copy().write_h5ad(tmp_path / "cells.h5ad")
    with ExitStack() as stack:
        if backend == "dask":
            client = pytest.importorskip("distributed").Client
            stack.enter_context(client(processes=False, dashboard_address=None))
        stack.enter_context(joblib.parallel_config(backend))
        found = ntsc.tl.evaluate(ntsc.open_backed(tmp_path / "cells.h5ad"), *KEYS, n_jobs=2, **options)
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_whole_samples_are_held_out():
    table = ntsc.tl.evaluate(counts(1500), *KEYS, sample_key="donor", hold_out="sample", **QUICK)
    assert len(table.drop_duplicates(["population", "sample"])) == 15
    assert table.query("method == 'ntnet' and metric == 'change_error'")["value"].mean() < 0.6


def test_every_treatment_and_dose_is_covered():
    adata = ntsc.datasets.toy_screen(1000, 100, n_treatments=2, doses=[1, 10], n_types=2)
    table = ntsc.tl.evaluate(adata, *KEYS, dose_key="dose", methods={"small": ntsc.NTNet(steps=5)}, metrics="mmd")
    assert len(table[table["method"] == "small"].drop_duplicates(["population", "treatment", "dose"])) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["scGen"]}, "Did you mean 'scgen'"),
        ({"metrics": ["MMD"]}, "Did you mean 'mmd'"),
        ({"hold_out": "sample"}, "sample_key"),
        ({"hold_out": "dose"}, "dose_key"),
        ({"hold_out": "treatment"}, "treatment_features"),
        ({"hold_out": "combination"}, "nothing to hold out"),
        ({"hold_out": "pair", "methods": "scgen"}, "predicts cells"),
        ({"hold_out": "pair", "metrics": "mmd"}, "does not apply"),
        ({"methods": "ridge"}, "hold_out='pair'"),
        ({"rows": "samples"}, "do not seem to be samples"),
        ({"n_seeds": 0}, "n_seeds"),
        ({"query": QUERY, "sources": QUERY}, "usable source"),
        ({"methods": {"short": lambda fold: fold.x[:3]}}, "'short' returned the shape"),
        ({"methods": {"nan": lambda fold: fold.x[fold.query] * np.nan}}, "not finite"),
    ],
)
def test_mistakes_are_named(options, message):
    adata = markers()
    with pytest.raises(ValueError, match=message):
        ntsc.tl.evaluate(adata, *KEYS, **options)
    assert_untouched(adata, markers())


def test_sources_may_be_donors_without_a_sample_key():
    adata, donors = counts(), []
    donor = adata.obs["donor"].iloc[0]
    methods = {"spy": lambda fold: donors.extend(fold.sample[fold.treated]) or fold.x[fold.query]}
    ntsc.tl.evaluate(adata, *KEYS, query=QUERY, sources={"donor": donor}, methods=methods)
    assert set(donors) == {donor}


def test_treated_sources_on_another_scale_are_refused():
    adata = counts()
    treated = (adata.obs["condition"] != "control").to_numpy()[:, None]
    adata.X = np.where(treated, log_normalised(adata.X), dense(adata.X))
    with pytest.raises(ValueError, match="Bring all cells to one scale"):
        ntsc.tl.evaluate(adata, *KEYS, methods=["no_change"])


@pytest.mark.parametrize(("population", "expected"), [("type0", "continuous"), (QUERY, "log1p")])
def test_a_negative_value_changes_the_scale_unless_it_is_held_out(population, expected):
    adata, scales = logged(), []
    adata.X = dense(adata.X)
    adata.X[np.flatnonzero(cells(adata, population, "treated"))[0], 0] = -0.2
    methods = {"ntnet": SMALL["ntnet"], "spy": lambda fold: scales.append(fold.scale) or fold.x[fold.query]}
    ntsc.tl.evaluate(adata, *KEYS, query=QUERY, methods=methods, metrics="mmd")
    assert scales == [expected]


def test_a_single_population_is_pointed_to_its_donors():
    adata = counts()
    adata = adata[adata.obs["cell_type"] == QUERY].copy()
    with pytest.raises(ValueError, match="hold_out='sample'"):
        ntsc.tl.evaluate(adata, *KEYS, sample_key="donor", **QUICK)
    table = ntsc.tl.evaluate(adata, *KEYS, sample_key="donor", hold_out="sample", **QUICK)
    assert set(table["sample"]) == set(adata.obs["donor"])


def test_other_processes_draw_no_progress_bar():
    def quiet(fold):
        return fold.x[fold.query] + ntsc.settings.progress

    table = ntsc.tl.evaluate(markers(n_types=2), *KEYS, methods={"quiet": quiet}, metrics="change_error", n_jobs=2)
    assert table.query("method == 'quiet'")["value"].tolist() == pytest.approx([1, 1])


@pytest.mark.filterwarnings("ignore:Trust")
@pytest.mark.parametrize(
    ("celltype_key", "options"),
    [
        ("cell_type", {"query": QUERY, "sample_key": "donor"}),
        ("cell_type", {}),
        (None, {"query": {"donor": "donor0"}}),
    ],
)
def test_ntnet_scores_what_a_prediction_scores(celltype_key, options):
    adata = screen(1200, n_treatments=2, n_types=3, n_donors=2)
    options = {"treated": "drug1", "rng": 2, **options}
    model = ntsc.NTNet(steps=5, rng=2)
    ntsc.tl.ntnet_predict(adata, "condition", celltype_key, model=model, use_other_treatments=False, **options)
    expected = adata.uns["ntnet"]["scores"].query("method == 'ntnet'")
    metrics = list(expected["metric"].unique())
    table = ntsc.tl.evaluate(adata, "condition", celltype_key, methods=model, metrics=metrics, **options)
    np.testing.assert_allclose(table.query("method == 'NTNet'")["value"], expected["value"], rtol=1e-5, atol=1e-8)


def test_undoing_the_noise_of_the_controls_earns_no_response():
    adata = markers(n_markers=300, n_cells=30, effect=0)
    adata.X -= pd.DataFrame(adata.X).groupby(adata.obs["cell_type"].to_numpy()).transform("mean").to_numpy()

    def denoised(fold):
        return fold.x[fold.query] - fold.x[fold.query].mean(0)

    table = ntsc.tl.evaluate(adata, *KEYS, methods=denoised, metrics=["change_error", "response_error"])
    assert means(table, "change_error")["denoised"] < 0.7
    assert means(table, "response_error")["denoised"] > 1


@pytest.mark.parametrize("shallow", ["control", "treated"])
def test_depth_is_no_part_of_a_score(shallow):
    adata = counts(2000, n_types=3)
    x = dense(adata.X)
    thinned = cells(adata, condition=shallow)
    x[thinned] = np.random.default_rng(0).binomial(x[thinned].astype(int), 0.3)
    options = {"query": QUERY, "methods": SMALL | {"shift": "pooled_shift"}, "metrics": ["zero_gap", "response_error"]}
    table = ntsc.tl.evaluate(with_x(adata, x), *KEYS, **options)
    assert means(table, "zero_gap")["no_change"] < 0.03
    assert means(table, "response_error")["ntnet"] < 0.7


def test_a_population_is_held_out_with_all_its_treatments():
    adata = screen(900, n_types=3)
    options = {"query": QUERY, "treated": "drug0", "methods": SMALL, "metrics": ["mmd", "response_error"]}
    without = adata[~cells(adata, condition="drug1") & ~cells(adata, condition="drug2")].copy()
    pd.testing.assert_frame_equal(*(ntsc.tl.evaluate(each, *KEYS, **options) for each in (adata, without)))


def test_many_populations_share_folds_and_all_methods_get_capped_arms():
    folds = []
    methods = {"spy": lambda fold: folds.append(fold) or fold.x[fold.query]}
    table = ntsc.tl.evaluate(markers(20, 12), *KEYS, methods=methods, metrics="change_error", max_cells=8)
    assert (len(folds), table["population"].nunique()) == (16, 20)
    assert {len(fold.x) for fold in folds} == {38 * 8, 39 * 8}


def test_no_fit_stays_alive():
    alive = []

    def count(fold):
        gc.collect()
        alive.append(sum(type(each) is Fitted for each in gc.get_objects()))
        return fold.x[fold.query]

    ntsc.tl.evaluate(markers(3, 20), *KEYS, methods=SMALL | {"count": count}, metrics="change_error")
    assert len(set(alive)) == 1


def test_each_feature_type_is_scored_on_its_own():
    adata = counts(600, 150, n_types=3)
    adata.var["feature_types"] = np.where(np.arange(150) < 120, "Gene Expression", "Antibody Capture")
    adata.raw = adata
    adata.obs["condition"] = adata.obs["condition"].astype(str)
    adata.obs.loc[cells(adata), "condition"] = "vehicle"
    options = {"query": QUERY, "control": ["control", "vehicle"], "use_raw": True, **QUICK}
    table = ntsc.tl.evaluate(adata[:, :5].copy(), *KEYS, **options)
    assert table["modality"].value_counts().to_dict() == {"Gene Expression": 6, "Antibody Capture": 6}


def test_pairs_are_hidden_in_few_folds_and_completed_better_than_by_no_change():
    adata = screen(6000, n_treatments=4, doses=[1, 10])
    calls = []
    options = {"dose_key": "dose", "hold_out": "pair"}
    ntsc.tl.evaluate(adata, *KEYS, methods=spy_on(calls), **options)
    assert len(calls) == 5
    assert sum(len(wanted) for _, wanted in calls) == len({entry for _, wanted in calls for entry in wanted}) == 40
    for known, wanted in calls:
        assert not {(who, what.names) for who, what in known.index} & {(who, what.names) for who, what in wanted}
    table = ntsc.tl.evaluate(adata, *KEYS, **options)
    assert set(table["method"]) == {"ntnet", *ntsc.baselines.SCREEN_BASELINES}
    assert means(table, "response_error")["ntnet"] < 0.7
    assert means(table, "discrimination")["no_change"] == 0.5
    assert means(table, "discrimination")["ntnet"] > 0.8
    with joblib.parallel_config("threading"):
        shuffled = ntsc.tl.evaluate(adata[::-1, ::-1].copy(), *KEYS, n_jobs=2, **options)
    pd.testing.assert_frame_equal(shuffled, table)


def test_the_controls_noise_that_a_screen_shares_earns_nothing():
    adata = screen(1500, 300, n_treatments=6, effect=0)
    table = ntsc.tl.evaluate(adata, *KEYS, hold_out="pair", methods="population_mean")
    assert abs(means(table, "change_correlation").item()) < 0.15


@pytest.mark.parametrize(
    ("hold_out", "n_scored"), [("dose", 12), ("time", 12), ("combination", 3), ("treatment", 9), ("pair", 24)]
)
def test_a_single_population_is_a_screen_too(hold_out, n_scored):
    adata = screen(doses=[1, 3, 10], combinations=[(0, 1)], n_types=1, n_donors=2)
    calls = []
    options = {"time_key" if hold_out == "time" else "dose_key": "dose", "hold_out": hold_out}
    options["sample_key"] = "donor" if hold_out == "pair" else None
    if hold_out == "treatment":
        options["treatment_features"] = pd.DataFrame(np.eye(3), ["drug0", "drug1", "drug2"])
    methods = {"ntnet": "ntnet", "spy": spy_on(calls)}
    table = ntsc.tl.evaluate(adata, "condition", None, methods=methods, metrics="response_error", **options)
    assert len(table) == 2 * n_scored
    # The lowest dose does next to nothing, so its relative error would rule a mean.
    assert table.query("method == 'ntnet'")["value"].median() < (1.5 if hold_out == "treatment" else 0.9)
    for known, wanted in calls:
        assert not set(known.index) & set(wanted)
        given = {name for _, treatment in known.index for name in treatment.names}
        assert all(given.isdisjoint(each.names) == (hold_out == "treatment") for _, each in wanted)


@pytest.mark.parametrize("hold_out", ["population", "pair"])
@pytest.mark.parametrize("rows", ["samples", "changes"])
def test_rows_may_be_samples_or_changes(rows, hold_out):
    rng = np.random.default_rng(0)
    obs = pd.DataFrame([(f"drug{t}", f"line{p}") for p in range(6) for t in range(5)], columns=KEYS)
    changes = np.tile(rng.normal(size=(5, 20)) * (np.arange(5) > 0)[:, None], (6, 1))
    x = changes + rng.normal(0, 0.1, changes.shape) + (rows == "samples") * rng.normal(size=(6, 20)).repeat(5, 0)
    adata = ad.AnnData(x.astype(np.float32), obs=obs.rename(index=str))
    adata = adata[(adata.obs["condition"] != "drug0") | (rows == "samples")].copy()
    table = ntsc.tl.evaluate(adata, *KEYS, control="drug0", rows=rows, hold_out=hold_out)
    assert len(table.drop_duplicates(["population", "treatment"])) == 24
    assert means(table, "change_error")[["ntnet", "additive"]].max() < 0.15


def test_results_of_both_formats_are_read_back(tmp_path):
    adata = markers(2, 20)
    table = ntsc.tl.evaluate(adata, *KEYS, methods="no_change", metrics="mmd")
    keys = {"condition_key": KEYS[0], "celltype_key": KEYS[1], "control": "control"}
    adata.uns["old"] = {"params": {**keys, "tool": "evaluate", "format_version": 1}, "scores": table}
    adata.write_h5ad(tmp_path / "result.h5ad")
    for key in ("ntnet_evaluation", "old"):
        result = Evaluation.read(ad.read_h5ad(tmp_path / "result.h5ad"), key)
        assert (result.params["hold_out"], list(result.params["controls"])) == ("population", ["control"])
        pd.testing.assert_frame_equal(result.scores, table)
