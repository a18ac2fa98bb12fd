"""What must not matter to a response: depth, total, log base, and features of another type."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from support import KEYS, QUERY, cells, change, counts, dense, gap, log_normalised, noticed, run, score, verdict, with_x

import ntsc
from ntsc._tuning.measuring import MeasuringTuning
from ntsc._tuning.method import Tuning

SEEDS = pytest.mark.parametrize("seed", range(3))


def deep(seed=0, **options):
    return counts(2000, 200, density=0.6, rng=seed, **options)


def is_treated(adata):
    return (adata.obs["condition"] == "treated").to_numpy()


def thinned(adata, rows, kept):
    return with_x(
        adata, np.random.default_rng(0).binomial(dense(adata.X).astype(int), np.where(rows, kept, 1)[:, None])
    )


@SEEDS
@pytest.mark.parametrize("logged", [False, True])
def test_depth_alone_is_no_response(seed, logged):
    rng = np.random.default_rng(seed)
    adata = deep(seed, effect=0)
    adata = thinned(adata, is_treated(adata) == bool(seed % 2), rng.uniform(0.15, 0.4))
    adata = with_x(adata, log_normalised(adata.X, 1e4)) if logged else adata
    run(adata)
    table = ntsc.get.response(adata)
    assert verdict(adata) == "poor"
    assert table["called"].mean() < 0.02
    assert abs(table["observed"].mean()) < 0.03
    assert "unequal depth" in noticed(adata)
    assert score(adata, "mmd", "no_change") < 0.005


def test_without_the_correction_depth_is_a_response():
    adata = deep(effect=0)
    adata = thinned(adata, is_treated(adata), 0.2)
    run(adata, model=ntsc.NTNet(tuning=Tuning(MeasuringTuning(equalise_depth=False, carry_depth=False))))
    assert ntsc.get.response(adata)["called"].mean() > 0.3


@SEEDS
def test_a_response_survives_any_depth_of_the_sources(seed):
    clean = deep(seed)
    rng = np.random.default_rng(seed)
    shares = rng.uniform(0.25, 1, (5, 2))[clean.obs["cell_type"].cat.codes, is_treated(clean).astype(int)]
    shallow = thinned(clean, ~cells(clean), shares)
    clean, shallow = (with_x(each, log_normalised(each.X)) for each in (clean, shallow))
    assert gap(change(shallow), change(clean)) < 0.1


def test_a_change_is_carried_to_the_depth_of_the_query():
    adata = deep()
    adata = thinned(adata, adata.obs["cell_type"] == QUERY, 0.1)
    adata = with_x(adata, log_normalised(adata.X, 1e4))
    errors = []
    for carry in (True, False):
        predicted = change(adata, model=ntsc.NTNet(tuning=Tuning(MeasuringTuning(carry_depth=carry))))
        errors.append(gap(predicted, ntsc.get.response(adata)["observed"]))
    assert errors[0] < 0.9 * errors[1]


def test_predicted_cells_keep_their_own_depth():
    adata = deep()
    adata = thinned(adata, is_treated(adata), 0.2)
    assert run(adata).sum() / adata.X[cells(adata)].sum() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("scaled", [False, True])
def test_depth_that_the_values_hide_is_not_trusted(scaled):
    def hidden(adata):
        x = log_normalised(adata.X)
        noisy = x * np.random.default_rng(0).uniform(0.7, 1.3, x.shape)
        return with_x(adata, (x - x.mean(0)) / (x.std(0) + 1e-9) if scaled else noisy)

    even = hidden(counts())
    uneven = hidden(thinned(counts(), is_treated(even), 0.3))
    run(even), run(uneven)
    assert "hidden depth" not in noticed(even)
    assert verdict(uneven) == "poor"
    assert "depth" in uneven.uns["ntnet"]["trust"]["reason"].iloc[0]


@SEEDS
def test_files_with_their_own_totals_give_the_clean_result(seed):
    adata = counts()
    totals = np.random.default_rng(seed).uniform(300, 9000, 3)[adata.obs["donor"].cat.codes]
    totals = np.where(is_treated(adata), totals, 1000)[:, None]
    expected = change(with_x(adata, log_normalised(adata.X, 1000)))
    given = with_x(adata, log_normalised(adata.X, totals))
    assert gap(change(given), expected) < 1e-3
    assert "unequal totals" in noticed(given)


def test_totals_are_found_although_genes_were_filtered_since():
    adata = counts(2000, 400)
    totals = np.where(is_treated(adata), 3000, 1000)[:, None]
    clean, given = (with_x(adata, log_normalised(adata.X, each))[:, ::2].copy() for each in (1000, totals))
    assert gap(change(given), change(clean)) < 0.1
    assert score(given, "change_error") < score(clean, "change_error") + 0.1
    assert ("unequal totals" in noticed(given), "unequal totals" in noticed(clean)) == (True, False)


@pytest.mark.parametrize("base", [2, 10, 5.5])
@pytest.mark.parametrize("total", [1e3, 1e6])
def test_the_base_only_rescales(base, total):
    natural = with_x(counts(), log_normalised(counts().X, total))
    other = with_x(natural, dense(natural.X) / np.log(base))
    assert gap(change(other) * np.log(base), change(natural)) < 1e-3
    assert gap(*(dense(ntsc.get.predicted(a).X).mean(0) * f for a, f in ((other, np.log(base)), (natural, 1)))) < 1e-3
    assert score(other, "change_error") < 0.5


def with_features(adata, **tables):
    types = ["Gene Expression"] * adata.n_vars + [kind for kind, x in tables.items() for _ in x.T]
    names = [*adata.var_names, *(f"other{i}" for i in range(len(types) - adata.n_vars))]
    x = sp.csr_matrix(np.hstack([dense(adata.X), *tables.values()]), dtype="f")
    return ad.AnnData(x, obs=adata.obs.copy(), var=pd.DataFrame({"feature_types": types}, index=names))


def cite_seq(seed=0):
    adata = counts()
    rng = np.random.default_rng(seed)
    levels = rng.lognormal(4, 0.3, (5, 20))[adata.obs["cell_type"].cat.codes]
    levels[is_treated(adata), :2] *= 4
    tables = {
        "Antibody Capture": rng.poisson(levels * np.where(is_treated(adata), rng.uniform(0.2, 5), 1)[:, None]),
        "Multiplexing Capture": rng.poisson(5 + 800 * np.eye(2)[is_treated(adata).astype(int)]),
        "Peaks": rng.random((adata.n_obs, 30)) < 0.2,
    }
    return with_features(adata, **tables)


@SEEDS
def test_other_feature_types_change_no_gene(seed):
    adata = cite_seq(seed)
    predicted = run(adata)
    np.testing.assert_array_equal(predicted[:, :250], run(counts()))
    np.testing.assert_array_equal(predicted[:, 270:272], dense(adata.X[cells(adata)])[:, 270:272])
    assert set(np.unique(predicted[:, 272:])) == {0, 1}
    proteins = ntsc.get.response(adata).set_index("gene")["change"].loc[adata.var_names[250:270]]
    assert proteins[:2].min() > 0.8 > 0 > proteins[2:].max()
    assert list(adata.uns["ntnet"]["modalities"]["scale"]) == ["counts", "counts", "binary"]


@pytest.mark.parametrize("table", [np.zeros((1000, 2)), 1 + np.arange(1000)[:, None]])
def test_a_feature_type_with_nothing_to_model_is_carried_along(table):
    adata = with_features(counts(), Antibody=table)
    np.testing.assert_array_equal(run(adata), np.hstack([run(counts()), table[cells(adata)]]))


def test_features_that_were_normalised_together_get_their_own_totals():
    adata = cite_seq()
    together = with_x(adata, log_normalised(adata.X))
    alone = counts()
    found = change(together)[:250]
    total = together.uns["ntnet"]["modalities"]["normalised_total"][0]
    assert gap(found, change(with_x(alone, log_normalised(alone.X, total)))) < 0.01


def test_a_model_of_several_feature_types_is_saved_and_applied(tmp_path):
    adata = cite_seq()
    model = ntsc.NTNet().fit(adata[adata.obs["cell_type"] != QUERY], *KEYS)
    model.save(tmp_path / "model")
    loaded = ntsc.NTNet.load(tmp_path / "model")
    expected = dense(model.predict(adata[cells(adata)]).X)
    np.testing.assert_array_equal(dense(loaded.predict(adata[cells(adata), ::-1]).X)[:, ::-1], expected)
    with pytest.warns(UserWarning, match="missing"):
        np.testing.assert_array_equal(dense(loaded.predict(counts()[cells(adata)]).X), expected[:, :250])


def test_a_mudata_is_predicted_whole(tmp_path):
    mudata = pytest.importorskip("mudata")
    adata = cite_seq()[:, :270].copy()
    parts = {"rna": adata[:, :250].copy(), "prot": adata[:, 250:].copy()}
    data = mudata.MuData(parts)
    expected = run(adata)
    np.testing.assert_array_equal(run(data), expected)
    assert len(ntsc.get.response(data)) == 270
    assert ntsc.get.combined(data, normalise=True).shape == (300, 270)
    data.write(tmp_path / "cells.h5mu")
    np.testing.assert_array_equal(dense(ntsc.get.predicted(mudata.read_h5mu(tmp_path / "cells.h5mu")).X), expected)
