import numpy as np
import pandas as pd
import pytest
from support import KEYS, QUERY, assert_untouched, cells, counts, dense, log_normalised, logged, markers

import ntsc

QUICK = {"methods": ["ntnet", "no_change"], "metrics": ["mmd", "change_error"]}


def test_the_default_table_is_tidy_stored_and_ranks_the_methods():
    adata = counts()
    table = ntsc.tl.evaluate(adata, *KEYS)
    assert list(table) == ["population", "method", "metric", "value", "seed", "treatment"]
    assert set(table["method"]) == {"ntnet", "noise_ceiling", *ntsc.baselines.SIMPLE_BASELINES}
    assert len(table) == 5 * 7 * len(ntsc.metrics.DEFAULT_METRICS)
    pd.testing.assert_frame_equal(adata.uns["ntnet_evaluation"]["scores"], table)
    mmd = table[table["metric"] == "mmd"].groupby("method", observed=True)["value"].mean().sort_values()
    assert set(mmd.index[:2]) == {"noise_ceiling", "ntnet"}
    assert mmd.index[-1] == "no_change"


def test_a_users_predictor_sees_no_held_out_cell():
    adata, folds = markers(), []
    adata.X[cells(adata, condition="treated"), 0] = -7

    def mine(fold):
        folds.append(fold)
        return fold.x[fold.query]

    table = ntsc.tl.evaluate(adata, *KEYS, query=QUERY, methods=[mine, "no_change"], n_seeds=2, rng=3)
    assert [fold.seed for fold in folds] == [3, 4]
    assert folds[0].x.shape == (900, 12)
    assert not (folds[0].x == -7).any()
    assert not folds[0].x.flags.writeable
    np.testing.assert_array_equal(*(table["value"][table["method"] == name] for name in ("mine", "no_change")))
    direct = ntsc.metrics.mmd(adata.X[cells(adata)], adata.X[cells(adata, condition="treated")])
    assert table.query("method == 'mine' and metric == 'mmd'")["value"].iloc[0] == pytest.approx(direct, abs=1e-6)


def test_the_result_depends_on_neither_n_jobs_nor_order():
    adata, options = counts(600, 150, n_types=3), {"query": ["type0", "type1"], **QUICK}
    expected = ntsc.tl.evaluate(adata, *KEYS, **options)
    pd.testing.assert_frame_equal(
        ntsc.tl.evaluate(adata[::-1, ::-1].copy(), *KEYS, n_jobs=2, **options), expected, check_exact=True
    )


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
    methods = {"ntnet": "ntnet", "spy": lambda fold: scales.append(fold.scale) or fold.x[fold.query]}
    ntsc.tl.evaluate(adata, *KEYS, query=QUERY, methods=methods)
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
