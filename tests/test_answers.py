import anndata as ad
import numpy as np
import pandas as pd
import pytest
from support import KEYS, QUERY, cells, counts, markers, run

import ntsc
from ntsc._effects.answers import called, false_sign_probability


def predicted(adata, query=None):
    ntsc.tl.ntnet_predict(adata, *KEYS, query=query)
    return adata


def graded(*, shown):
    """Marker 0 responds more from type to type. The controls either show how much, or do not."""
    adata = markers(n_types=8)
    grade = adata.obs["cell_type"].str[-1].astype(int).to_numpy() / 2
    adata.X[:, 0] += grade * (adata.obs["condition"] == "treated").to_numpy()
    if shown:
        adata.X[:, 6:] += 1.5 * grade[:, None]
    return predicted(adata)


@pytest.fixture(scope="module")
def foreseeable():
    return graded(shown=True)


@pytest.fixture(scope="module")
def unforeseeable():
    return graded(shown=False)


@pytest.fixture(scope="module")
def genes():
    return predicted(counts(2000, 400))


def test_calls_keep_the_false_sign_rate():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 4, 20_000) * (rng.random(20_000) < 0.1)
    change = truth + rng.normal(size=20_000)
    calls = called(false_sign_probability(change, np.ones(20_000), change**2))
    assert calls.sum() > 500
    assert (change * truth <= 0)[calls].mean() < 0.05
    unguarded = called(false_sign_probability(change, np.ones(20_000)))
    assert (change * truth <= 0)[unguarded].mean() > 0.2


def test_calls_have_the_observed_sign_and_a_sham_has_none(genes):
    calls = ntsc.get.response(genes).query("called")
    assert len(calls) > 50
    assert (calls["change"] * calls["observed"] > 0).mean() > 0.9
    assert (calls["log2_fold_change"] * calls["change"] > 0).all()
    assert calls["sign_skill"].min() > 0.85
    assert ntsc.get.response(predicted(counts(effect=0), QUERY))["called"].sum() <= 1


def test_calls_do_not_depend_on_the_genes_that_are_left(genes):
    whole = ntsc.get.response(genes)
    part = ntsc.get.response(genes[:, 50:90].copy())
    pd.testing.assert_frame_equal(part, whole[whole["gene"].isin(part["gene"])].reset_index(drop=True))


def test_a_set_is_the_weighted_mean_of_the_genes_that_the_data_has(genes):
    first, second = genes.var_names[:2]
    sets = pd.DataFrame({"source": ["a", "a", "a", "b"], "target": [first, second, "?", "?"], "weight": [3, -1, 1, 1]})
    table = ntsc.get.response(genes, gene_sets=sets).set_index("population")
    change = ntsc.get.response(genes).pivot(index="population", columns="gene", values="change")
    assert set(zip(table["gene_set"], table["n_genes"], strict=True)) == {("a", 2)}
    np.testing.assert_allclose(table["change"], ((3 * change[first] - change[second]) / 4)[table.index], atol=1e-6)


def test_intervals_of_sets_allow_for_errors_that_move_together():
    adata = markers(n_types=10, n_markers=40)
    treated = (adata.obs["condition"] == "treated").to_numpy()
    adata.X[:, 10:30] += (np.repeat(np.random.default_rng(0).normal(0, 1, 10), 200) * treated)[:, None]
    sets = pd.DataFrame({"source": "module", "target": adata.var_names[10:30]})
    table = ntsc.get.response(predicted(adata), gene_sets=sets)
    assert table["observed"].between(table["lower"], table["upper"]).mean() >= 0.8
    single = ntsc.get.response(adata).query("gene in @sets.target").eval("upper - lower").mean()
    assert 0.7 * single < table.eval("upper - lower").mean() < 1.5 * single


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({"a": ["gene0"]}, "columns 'source'"),
        (pd.DataFrame({"source": ["a"], "target": ["?"]}), "gene_symbols="),
        (pd.DataFrame({"source": ["a"], "target": ["gene0"], "weight": [np.nan]}), "finite number"),
    ],
)
def test_bad_gene_sets_are_refused(genes, sets, message):
    with pytest.raises(ValueError, match=message):
        ntsc.get.response(genes, gene_sets=sets)


def test_genes_are_named_by_a_column(genes):
    adata = genes.copy()
    adata.var["symbol"] = adata.var_names.str.upper()
    sets = pd.DataFrame({"source": "a", "target": adata.var["symbol"][:5]})
    assert set(ntsc.get.response(adata, gene_symbols="symbol", gene_sets=sets)["n_genes"]) == {5}


@pytest.mark.parametrize("reference", ["sources", "type0"])
def test_a_contrast_is_called_only_where_such_differences_can_be_predicted(foreseeable, unforeseeable, reference):
    table = ntsc.get.contrast(foreseeable, "type6", reference)
    assert list(table.query("called")["gene"]) == ["marker0"]
    assert table["difference"][0] == pytest.approx(1.4 if reference == "sources" else 3, rel=0.35)
    assert table["skill"][0] > 0.5
    table = ntsc.get.contrast(unforeseeable, "type6", reference)
    assert table["skill"][0] < 0.1
    assert not table["called"].any()


def test_a_contrast_of_sets_and_of_unknown_populations(foreseeable):
    sets = pd.DataFrame({"source": ["graded", "still"], "target": ["marker0", "marker4"]})
    assert list(ntsc.get.contrast(foreseeable, "type6", "type0", gene_sets=sets)["called"]) == [True, False]
    with pytest.raises(ValueError, match="'monocytes' is not a query"):
        ntsc.get.contrast(foreseeable, "type6", "monocytes")


def test_the_ranking_says_whether_it_can_be_trusted(foreseeable, unforeseeable):
    table = ntsc.get.ranking(foreseeable)
    assert set(table["population"][:2]) == {"type6", "type7"}
    assert table["skill"][0] > 0.8
    assert ntsc.get.ranking(unforeseeable)["skill"][0] < 0.3


def test_answers_survive_a_file(foreseeable, tmp_path):
    foreseeable.write_h5ad(tmp_path / "result.h5ad")
    reloaded = ad.read_h5ad(tmp_path / "result.h5ad")
    pd.testing.assert_frame_equal(ntsc.get.contrast(reloaded, "type6"), ntsc.get.contrast(foreseeable, "type6"))


def test_ten_known_cells_beat_both_none_and_their_plain_mean():
    adata = markers(n_markers=60)
    treated = cells(adata, condition="treated")
    adata.X[treated] += np.random.default_rng(0).normal(0, 0.2, 60)
    adata.X[cells(adata, "type0", "treated")] += np.random.default_rng(1).normal(0, 0.2, 60)
    known = treated & (treated.cumsum() <= 10)
    start = adata.X[cells(adata)].mean(0)
    truth = adata.X[treated & ~known].mean(0) - start

    def error(**options):
        run(adata, **options)
        return np.square(ntsc.get.response(adata)["change"] - truth).sum()

    assert error(known=known) < 0.8 * min(error(), np.square(adata.X[known].mean(0) - start - truth).sum())
