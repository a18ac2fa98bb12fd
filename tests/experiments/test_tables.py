from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData

import ntsc
from ntsc.baselines import BASELINES, _shifts
from ntsc.experiments import Split, _runs, published, summary, table2, table3
from ntsc.experiments._tasks import make_task

SPLIT = Split("type", "drug", ["a", "b"], ["q"])
QUICK = {"methods": ["no_change", "pooled_shift"], "seeds": 1}


@pytest.fixture
def counts():
    """Four populations, one outside the split. The drug raises the first ten of 120 genes."""
    obs = pd.DataFrame({"type": np.repeat(list("abqz"), 80), "condition": np.tile(["control", "drug"], 160)})
    rates = np.where((obs["condition"] == "drug").to_numpy()[:, None] & (np.arange(120) < 10), 12, 1)
    x = sp.csr_matrix(np.random.default_rng(0).poisson(rates), dtype=np.float32)
    return AnnData(x, obs=obs.rename(index=str))


@pytest.fixture
def computed(monkeypatch):
    """The seed of each run that is computed, and not read back."""
    seeds, run = [], _runs._run
    monkeypatch.setattr(_runs, "_run", lambda task, method, fold: seeds.append(fold.seed) or run(task, method, fold))
    return seeds


def means(results, metric):
    return results[results["metric"] == metric].groupby("method")["value"].mean()


def test_table2_scores_each_cell_against_its_truth():
    results = table2(1, **QUICK)
    adata = ntsc.datasets.artificial(1)
    query = adata[(adata.obs["population"] == "out_of_sample") & (adata.obs["condition"] == "control")]
    errors = np.square(query.X - query.layers["truth"])
    assert list(results.columns) == ["dataset", "method", "seed", "metric", "value"]
    assert means(results, "mse")["no_change"] == pytest.approx(errors.mean(), rel=1e-5)
    assert means(results, "mse_unseen")["no_change"] == pytest.approx(errors[query.obs["unseen"]].mean(), rel=1e-5)


def test_both_ntnet_methods_beat_no_change_on_artificial_data():
    mse = means(table2(1, methods=["ntnet", "ntnet_paper", "no_change"], seeds=1), "mse")
    assert mse.idxmax() == "no_change"


def test_rivals_report_their_in_sample_fit(monkeypatch):
    gaps = []
    for steps in (1, 200):
        rival = replace(BASELINES["resnet_cyclegan"], steps=steps, hidden=32)
        monkeypatch.setattr(_runs, "resolve_methods", lambda names, rival=rival: {"resnet_cyclegan": rival})
        gaps.append(means(table2(1, methods="resnet_cyclegan", seeds=1), "in_sample_gap").item())
    assert gaps[0] > 0.7
    assert gaps[1] < 0.2


def test_table3_takes_every_form_of_a_column_and_leaves_it_unchanged(counts, tmp_path):
    counts.uns["dataset"] = {
        "split": {"population_key": "type", "treated": "drug", "sources": ["a", "b"], "query": ["q"]}
    }
    counts.write_h5ad(tmp_path / "cells.h5ad")
    before = counts.X.copy()
    results = table3({"stored": counts, "pair": (counts, SPLIT), "file": (tmp_path / "cells.h5ad", SPLIT)}, **QUICK)
    assert (results.groupby(["method", "metric"])["value"].agg(["size", "nunique"]) == [3, 1]).all(axis=None)
    assert means(results, "mmd")["pooled_shift"] < 0.2 * means(results, "mmd")["no_change"]
    assert (before != counts.X).nnz == 0


@pytest.mark.parametrize("column", ["all", "dengue"])
def test_table3_runs_the_columns_that_have_no_public_address(column, tmp_path):
    groups = (
        {"condition": ["Basal", "Das", "Bez", "Bez+Das"]}
        if column == "all"
        else {"condition": ["control", "dengue"] * 2, "patient": ["p1", "p1", "p2", "p2"]}
    )
    cells = pd.DataFrame({name: np.repeat(values, 50) for name, values in groups.items()})
    values = np.random.default_rng(0).normal(1, 0.3, (200, 3)) + np.repeat([0, 2, 1, 3], 50)[:, None]
    cells.join(pd.DataFrame(values, columns=["CD3", "CD19", "pS6"])).to_csv(tmp_path / "cells.csv", index=False)
    assert means(table3({column: tmp_path / "cells.csv"}, **QUICK), "change_error")["pooled_shift"] < 0.01


def test_table3_reads_the_papers_rna_columns_from_paths(data_dir):
    results = table3({"lupus": data_dir / "kang_scgen.h5ad", "mouse": data_dir / "haber_hpoly.h5ad"}, **QUICK)
    mmd = results[results["metric"] == "mmd"].pivot(index="dataset", columns="method", values="value")
    assert (mmd["pooled_shift"] < mmd["no_change"]).to_dict() == {"lupus": True, "mouse": True}


def test_held_out_cells_have_no_say_in_the_fold(counts):
    held_out = ((counts.obs["type"] == "q") & (counts.obs["condition"] == "drug")).to_numpy()
    x = counts.X.toarray()
    x[held_out, 50:] *= 100
    other = AnnData(x, obs=counts.obs)[~held_out | (np.arange(len(x)) % 4 == 1)]
    first, second = (make_task("t", adata, SPLIT, n_genes=10, max_cells=30) for adata in (counts, other))
    np.testing.assert_array_equal(first.fold.x, second.fold.x)
    assert first.fold.x.shape == (90, 10)
    assert first.fold.genes.tolist() == [str(gene) for gene in range(10)]
    assert set(first.fold.population[first.fold.treated]) == {"a", "b"}
    assert set(first.fold.population[first.fold.query]) == {"q"}


def test_channels_outside_the_default_mask_are_left_out(counts):
    counts.var["use_for_model"] = np.arange(120) >= 10
    assert make_task("t", counts, SPLIT, n_genes=None, max_cells=None).fold.genes.tolist() == list(
        counts.var_names[10:]
    )


def test_an_interrupted_run_resumes(counts, tmp_path, computed, monkeypatch):
    options = {"methods": ["pooled_shift"], "seeds": 3, "folder": tmp_path / "new" / "folder"}
    within_range = _shifts.within_range

    def interrupted(predicted, fold):
        if fold.seed == 2:
            raise KeyboardInterrupt
        return within_range(predicted, fold)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_shifts, "within_range", interrupted)
        table3({"NK/T": (counts, SPLIT)}, **options)
    assert len(list(options["folder"].iterdir())) == 2
    resumed = table3({"NK/T": (counts, SPLIT)}, **options)
    assert computed == [0, 1, 2, 2]
    pd.testing.assert_frame_equal(resumed, table3({"NK/T": (counts, SPLIT)}, **options | {"folder": None}))


def test_results_of_other_data_or_settings_are_not_reused(counts, tmp_path, computed, monkeypatch):
    def run(split=SPLIT, steps=1, **options):
        monkeypatch.setattr(_runs, "resolve_methods", lambda names: {"gan": replace(BASELINES["gan"], steps=steps)})
        table3({"t": (counts, split)}, methods="gan", seeds=1, folder=tmp_path, **options)
        return len(computed)

    assert [run(), run(), run(steps=2), run(n_genes=20), run(max_cells=20)] == [1, 1, 2, 3, 4]
    assert run(replace(SPLIT, sources=["a"])) == 5
    counts.X.data[counts.X.indptr[161]] += 1
    assert run() == 6
    monkeypatch.setattr(ntsc, "__version__", "other")
    assert run() == 7


def test_a_damaged_result_is_named(tmp_path):
    table2(1, methods="no_change", seeds=1, folder=tmp_path)
    next(tmp_path.iterdir()).write_text("{")
    with pytest.raises(ValueError, match=r"artificial1\.no_change\.0.*damaged"):
        table2(1, methods="no_change", seeds=1, folder=tmp_path)


@pytest.mark.parametrize(
    ("split", "options", "message"),
    [
        (SPLIT, {"methods": ["no_change", "cyclgan"]}, "cyclegan"),
        (SPLIT, {"methods": []}, "must list names"),
        (SPLIT, {"seeds": 0}, "seeds must"),
        (SPLIT, {"seeds": [-1]}, "seeds must"),
        (SPLIT, {"n_genes": 0}, "n_genes must"),
        (replace(SPLIT, query=["a"]), {}, "apart from them"),
        (replace(SPLIT, query=["Q"]), {}, "Did you mean 'q'"),
        (replace(SPLIT, treated="Drug"), {}, "Did you mean 'drug'"),
        (replace(SPLIT, population_key="cell_type"), {}, "column of obs"),
    ],
)
def test_bad_input_is_refused_before_any_run(counts, computed, split, options, message):
    with pytest.raises(ValueError, match=message):
        table3({"good": (counts, SPLIT), "bad": (counts, split)}, **QUICK | options)
    assert not computed


def test_columns_without_a_split_are_refused(counts):
    with pytest.raises(ValueError, match="records no split"):
        table3({"mine": counts}, **QUICK)
    with pytest.raises(ValueError, match="Did you mean 'lupus'"):
        table3({"Lupus": "cells.h5ad"}, **QUICK)


def test_summary_sets_our_scores_beside_the_published_ones():
    rows = [("mouse", "scgen", 0, 1.0), ("mouse", "scgen", 1, 3.0), ("mine", "scgen", 0, 5.0), ("mouse", "gan", 0, 4.0)]
    results = pd.DataFrame(rows, columns=["dataset", "method", "seed", "value"]).assign(metric="mmd")
    table = summary(results)
    assert (list(table.index), list(table.columns)) == (["scgen", "gan"], ["mouse", "mine"])
    assert table.to_numpy().tolist() == [["2.000 ± 1.414 [0.085 ± 0.005]", "5.000"], ["4.000 [0.259 ± 0.042]", ""]]
    assert summary(results, paper=False, digits=1).loc["scgen", "mouse"] == "2.0 ± 1.4"
    assert summary(results.assign(metric="change_error")).loc["gan", "mouse"] == "4.000"


def test_ntnet_is_first_in_all_thirteen_published_columns():
    best = published().pivot(index="method", columns="dataset", values="mean").idxmin()
    assert best.tolist() == ["ntnet_paper"] * 13
