from concurrent.futures import ProcessPoolExecutor
from itertools import combinations
from multiprocessing import get_context

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex
from pl.plotted import draw, legend, texts
from support import frame, score

import ntsc
from ntsc import get, pl

QUERY = ["type0", "type3"]
OF_CELLS = [pl.embedding, pl.agreement, pl.distributions]
OF_TABLES = [pl.response, pl.heatmap, pl.ranking, pl.scores, pl.weights, pl.trust, pl.neuron, pl.loss]


def toy():
    return ntsc.datasets.toy(900, 120, n_donors=3)


def predict(adata, **options):
    ntsc.tl.ntnet_predict(adata, "condition", "cell_type", **{"query": QUERY, **options})
    return adata


@pytest.fixture(scope="module")
def adata():
    return predict(toy())


def arm(adata, population, origin):
    cells = get.combined(adata, normalise=True)
    return frame(cells[(cells.obs["cell_type"] == population) & (cells.obs["origin"] == origin)])


def points_by_colour(panel):
    points = panel.collections[-1]
    colours = np.array([to_hex(each) for each in points.get_facecolors()])
    return {colour: np.asarray(points.get_offsets())[colours == colour] for colour in set(colours)}


def test_embedding_is_the_pca_of_the_three_groups(adata):
    axes = draw(pl.embedding, adata)
    assert [each.get_title() for each in axes] == QUERY
    assert legend(axes) == ["Control", "Predicted", "Held out"]
    groups = [arm(adata, "type0", origin).to_numpy() for origin in ("control", "predicted", "held_out")]
    x = np.concatenate(groups)
    first = (x - x.mean(0)) @ np.linalg.svd(x - x.mean(0))[2][0]
    expected = np.split(first, np.cumsum([len(each) for each in groups])[:-1])
    drawn = points_by_colour(axes[0])
    for colour, own in zip(("#999999", "#d55e00", "#0072b2"), expected, strict=True):
        np.testing.assert_allclose(np.sort(abs(drawn[colour][:, 0])), np.sort(abs(own)), atol=0.05)


def test_joint_embedding_shares_its_points(adata):
    first, second = draw(pl.embedding, adata, joint=True, max_cells=20)
    assert len(first.collections[1].get_offsets()) == 60
    np.testing.assert_array_equal(first.collections[0].get_offsets(), second.collections[1].get_offsets())


def test_umap(adata, monkeypatch):
    """In a process of its own, where numba does not optimise, which takes over a minute."""
    monkeypatch.setenv("NUMBA_OPT", "0")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        ax = pool.submit(pl.embedding, adata, basis="umap", query="type0", max_cells=4, show=False).result()
    assert ax.get_xlabel() == "UMAP1"
    assert len(np.unique(ax.collections[0].get_offsets(), axis=0)) == 12


def test_the_users_colours_are_followed(adata):
    adata = adata.copy()
    adata.uns["condition_colors"] = ["#112233", "#d55e00"]
    adata.uns["cell_type_colors"] = ["#000001", "#000002", "#000003", "#000004", "#000005"]
    drawn = points_by_colour(draw(pl.embedding, adata)[0])
    assert len(drawn) == 3
    assert len(drawn["#d55e00"]) == len(arm(adata, "type0", "held_out"))
    assert set(points_by_colour(draw(pl.scores, adata)[0])) == {"#000001", "#000004"}


@pytest.mark.parametrize("statistic", ["change", "mean", "variance"])
def test_agreement_draws_each_gene_and_no_names_overlap(adata, statistic):
    (panel,) = draw(pl.agreement, adata, statistic, query="type3", n_genes=6, n_misses=4)
    control, predicted, observed = (arm(adata, "type3", origin) for origin in ("control", "predicted", "held_out"))
    if statistic == "change":
        table = get.response(adata).query("population == 'type3'").set_index("gene")
        np.testing.assert_allclose(table["observed"], observed.mean() - control.mean(), atol=0.05)
        control, predicted, observed = 0, table["change"], table["observed"]
    else:
        summarise = {"mean": lambda x: x.mean(), "variance": lambda x: x.var(ddof=0)}[statistic]
        control, predicted, observed = map(summarise, (control, predicted, observed))
    drawn = np.asarray(panel.collections[0].get_offsets())
    np.testing.assert_allclose(drawn, np.column_stack([observed, predicted]), atol=1e-4)
    misses = set((observed - predicted).abs().nlargest(4).index)
    assert {text.get_text() for text in panel.texts if text.get_color() == "#D55E00"} == misses
    assert set(texts(panel.texts[1:])) == misses | set((observed - control).abs().nlargest(6).index)
    panel.figure.draw_without_rendering()
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in combinations(panel.texts, 2))


def test_distributions_mark_each_mean(adata):
    axes = draw(pl.distributions, adata, ["gene7", "gene2"])
    assert [each.get_title() for each in axes] == ["gene7", "gene2"]
    expected = [arm(adata, q, origin)["gene2"].mean() for q in QUERY for origin in ("control", "predicted", "held_out")]
    np.testing.assert_allclose([line.get_ydata()[0] for line in axes[1].lines], expected, atol=1e-5)


def test_response_draws_the_intervals_and_what_was_observed(adata):
    (panel,) = draw(pl.response, adata, query="type3", n_genes=5, n_treated=30)
    table = get.response(adata, n_treated=30).query("population == 'type3'").set_index("gene")
    genes = texts(panel.get_yticklabels())
    assert set(genes) == set(table["change"].abs().nlargest(5).index)
    ends = np.array(panel.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, table.loc[genes, ["lower", "upper"]])
    np.testing.assert_allclose(panel.lines[-1].get_xdata(), table.loc[genes, "observed"])
    np.testing.assert_allclose(panel.lines[2].get_xdata(), table.loc[genes].query("called")["change"])


def test_response_shares_genes_and_axes_and_gives_each_verdict(adata):
    first, second = draw(pl.response, adata, ax=plt.subplots(1, 2)[1])
    assert texts(first.get_yticklabels()) == texts(second.get_yticklabels())
    assert first.get_xlim() == second.get_xlim()
    notes = [f"{row.verdict} trust, {row.n_cells} cells" for row in adata.uns["ntnet"]["trust"].itertuples()]
    assert texts([*first.texts, *second.texts]) == notes


@pytest.mark.parametrize("of_sets", [False, True])
def test_heatmap_has_the_changes_and_marks_the_calls(adata, of_sets):
    sets = pd.DataFrame({"source": [f"set{number % 30}" for number in range(120)], "target": adata.var_names})
    options = {"gene_sets": sets if of_sets else None}
    (panel,) = draw(pl.heatmap, adata, n_genes=20, **options)
    table = get.response(adata, **options).pivot(index="gene_set" if of_sets else "gene", columns="population")
    rows = texts(panel.get_yticklabels())
    assert set(rows) == set((table["change"] ** 2).sum(axis=1).nlargest(20).index)
    np.testing.assert_allclose(panel.images[0].get_array(), table["change"].loc[rows])
    called = np.argwhere(table["called"].loc[rows].to_numpy(bool))
    assert len(called)
    np.testing.assert_array_equal(panel.collections[0].get_offsets()[:, ::-1], called)


@pytest.mark.parametrize("reference", ["sources", "type0"])
def test_contrast_has_the_differences_and_their_skill(adata, reference):
    (panel,) = draw(pl.contrast, adata, "type3", reference, n_genes=4)
    table = get.contrast(adata, "type3", reference).set_index("gene")
    genes = texts(panel.get_yticklabels())
    assert set(genes) == set(table["difference"].abs().nlargest(4).index)
    ends = np.array(panel.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, table.loc[genes, ["lower", "upper"]])
    assert f"{table['skill'].iloc[0]:.2f}" in panel.texts[0].get_text()


def test_ranking_is_in_order(adata):
    (panel,) = draw(pl.ranking, adata, n_genes=1)
    table = get.ranking(adata)
    assert texts(panel.get_yticklabels()) == table["population"].tolist()
    np.testing.assert_allclose([bar.get_width() for bar in panel.patches], table["size"])
    changes = get.response(adata).pivot(index="gene", columns="population", values="change")
    assert texts(panel.texts[:2]) == changes.abs().idxmax()[table["population"].tolist()].tolist()


def test_a_predictions_scores_stand_beside_the_shifts(adata):
    (panel,) = draw(pl.scores, adata, "change_error")
    drawn = dict(zip(texts(panel.get_yticklabels()), (bar.get_width() for bar in panel.patches), strict=True))
    assert drawn["NTNet"] == pytest.approx(score(adata, "change_error"))
    assert drawn["Shift of nearest source"] == pytest.approx(score(adata, "change_error", "nearest_shift"))


def test_scores_stand_beside_no_change_and_the_ceiling():
    adata = toy()
    table = ntsc.tl.evaluate(adata, "condition", "cell_type", methods=["no_change", "pooled_shift"], metrics="mmd")
    means = table.groupby("method", observed=True)["value"].mean()
    for source in (adata, table):
        (panel,) = draw(pl.scores, source)
        methods = ["pooled_shift", "no_change", "noise_ceiling"]
        assert texts(panel.get_yticklabels()) == ["Shift of all cells", "No change", "Noise ceiling"]
        np.testing.assert_allclose([bar.get_width() for bar in panel.patches], means[methods])
        np.testing.assert_allclose([line.get_xdata()[0] for line in panel.lines], means[methods[1:]])
        assert len(panel.collections[0].get_offsets()) == 15


def test_weights_and_trust_are_the_stored_ones(adata):
    result = adata.uns["ntnet"]
    (panel,) = draw(pl.weights, adata)
    grid = result["weights"].pivot(index="population", columns="source", values="weight")
    np.testing.assert_allclose(panel.images[0].get_array(), grid.loc[QUERY, texts(panel.get_xticklabels())])
    error, novelty = draw(pl.trust, adata)
    np.testing.assert_allclose([bar.get_width() for bar in error.patches], result["trust"]["expected_error"])
    np.testing.assert_allclose([bar.get_width() for bar in novelty.patches], result["trust"]["novelty"])
    assert texts(novelty.texts) == result["trust"]["verdict"].tolist()


def test_neuron_and_loss_are_the_stored_ones(adata):
    sources, mapping, own = draw(pl.neuron, adata, 4, query="type3")
    table = adata.uns["ntnet"]["neurons"].query("population == 'type3' and neuron == 4")
    np.testing.assert_allclose(mapping.lines[1].get_xydata(), table[["source_control", "source_treated"]])
    groups = ["source_control", "source_treated", "query_control", "query_predicted"]
    for histogram, group in zip([*sources.patches, *own.patches], groups, strict=True):
        shares, edges, _ = histogram.get_data()
        assert shares.sum() == pytest.approx(1)
        assert shares @ (edges[1:] + edges[:-1]) / 2 == pytest.approx(
            table[group].mean(), abs=float(edges[1] - edges[0])
        )
    (line,) = draw(pl.loss, adata)[0].lines
    np.testing.assert_allclose(line.get_ydata(), adata.uns["ntnet"]["loss"].query("population == 'type0'")["loss"])


def test_nothing_is_written_and_no_global_state_is_used(adata):
    before, state = adata.copy(), np.random.get_state()[1].copy()  # noqa: NPY002
    for plot in OF_CELLS + OF_TABLES:
        draw(plot, adata)
    assert repr(adata) == repr(before)
    assert (before.X != adata.X).nnz == 0
    pd.testing.assert_frame_equal(adata.obs, before.obs)
    for name in ("scores", "trust", "weights", "neurons", "loss"):
        pd.testing.assert_frame_equal(adata.uns["ntnet"][name], before.uns["ntnet"][name])
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_a_reloaded_and_reordered_file_draws_the_same(adata, tmp_path):
    adata.write_h5ad(tmp_path / "cells.h5ad")
    loaded = ad.read_h5ad(tmp_path / "cells.h5ad")[::-1, :40:-1].copy()
    for plot in OF_CELLS + OF_TABLES:
        assert len(draw(plot, loaded)) == len(draw(plot, adata))
        plt.close("all")
    one, other = (draw(pl.response, each, ["gene50", "gene99"])[0] for each in (adata, loaded))
    np.testing.assert_allclose(one.lines[1].get_xdata(), other.lines[1].get_xdata())


def test_a_lazy_file_draws_the_same(adata, tmp_path):
    adata = adata.copy()
    adata.uns["condition_colors"] = ["#111111", "#aa00aa"]
    adata.write_h5ad(tmp_path / "cells.h5ad")
    lazy = ad.experimental.read_lazy(tmp_path / "cells.h5ad")
    for plot in (pl.embedding, pl.response, pl.scores):
        assert len(draw(plot, lazy)) == len(draw(plot, adata))
        plt.close("all")
    assert get.response(lazy).astype(str).equals(get.response(adata).astype(str))


def test_without_held_out_cells():
    adata = toy()
    adata = predict(
        adata[(adata.obs["cell_type"] != "type0") | (adata.obs["condition"] == "control")].copy(), query=None
    )
    assert legend(draw(pl.embedding, adata)) == ["Control", "Predicted"]
    assert legend(draw(pl.distributions, adata)) == ["Control", "Predicted", "Mean"]
    assert legend(draw(pl.response, adata, n_genes=1)) == ["Predicted, 90% interval", "Called"]
    assert "Observed error" not in legend(draw(pl.trust, adata))
    for plot in (pl.agreement, pl.scores):
        with pytest.raises(ValueError, match="treated cells"):
            plot(adata)


def test_whole_samples():
    adata = predict(toy(), query={"donor": ["donor1"]})
    names = [f"type{number}, donor1" for number in range(5)]
    assert [each.get_title() for each in draw(pl.embedding, adata, query={"donor": "donor1"})] == names
    assert [each.get_title() for each in draw(pl.response, adata, query=["type4", names[1]])] == [names[4], names[1]]
    assert texts(draw(pl.weights, adata, by="sample")[0].get_xticklabels()) == ["donor0", "donor2"]


def test_labels_are_never_mathtext():
    adata = toy()
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(lambda name: rf"$\nope{{ {name}$")
    adata.obs["condition"] = adata.obs["condition"].cat.rename_categories({"treated": r"$\nope$"})
    adata.var["symbol"] = [rf"$\nope_{number}$" for number in range(adata.n_vars)]
    predict(adata, query=r"$\nope{ type0$")
    for plot in OF_CELLS + OF_TABLES:
        options = (
            {"gene_symbols": "symbol"}
            if plot in (pl.agreement, pl.distributions, pl.response, pl.heatmap, pl.ranking)
            else {}
        )
        draw(plot, adata, **options)[0].figure.draw_without_rendering()
    assert draw(pl.distributions, adata, r"$\nope_3$", gene_symbols="symbol")[0].get_title() == r"\$\nope_3\$"


def test_ax_and_show(adata, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    _, axes = plt.subplots(1, 2)
    assert pl.embedding(adata, ax=axes) == list(axes)
    assert pl.loss(adata, ax=axes[0]) is axes[0]
    assert not shown
    assert len(plt.get_fignums()) == 1
    assert pl.embedding(adata) is None
    assert shown


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda adata: pl.embedding(toy()), KeyError, "Run ntsc.tl.ntnet_predict"),
        (lambda adata: pl.embedding(adata, query="type1"), ValueError, "Valid: 'type0', 'type3'"),
        (lambda adata: pl.embedding(adata, basis="tsne"), ValueError, "Unknown basis"),
        (lambda adata: pl.embedding(adata, max_cells=0), ValueError, "max_cells"),
        (lambda adata: pl.embedding(adata, ax=plt.gca()), ValueError, "2 panels"),
        (lambda adata: pl.embedding(adata, query={"donor": "donor0"}), KeyError, "cell_type"),
        (lambda adata: pl.distributions(adata, "GENE1"), ValueError, "Did you mean 'gene1'"),
        (lambda adata: pl.scores(adata, "mdd"), ValueError, "Did you mean 'mmd'"),
        (lambda adata: pl.scores(adata.obs), ValueError, "needs the columns"),
        (lambda adata: pl.heatmap(adata, modality="Peaks"), ValueError, "Valid: 'Gene Expression'"),
        (lambda adata: pl.contrast(adata, "type1"), ValueError, "not a query"),
        (lambda adata: pl.screen(adata), ValueError, "complete_screen"),
        (lambda adata: pl.neuron(adata, 100), ValueError, "0 to 99"),
        (lambda adata: pl.weights(adata, by="sample"), ValueError, "sample_key"),
    ],
)
def test_mistakes_are_named(adata, call, error, message):
    with pytest.raises(error, match=message):
        call(adata)


def test_a_few_huge_errors_do_not_squeeze_the_scores_of_a_screen():
    values = np.r_[np.linspace(0.1, 0.9, 99), 500]
    table = pd.DataFrame({"population": range(100), "method": "ntnet", "metric": "response_error", "value": values})
    (panel,) = draw(pl.scores, table)
    assert panel.patches[0].get_width() == pytest.approx(np.median(values))
    assert panel.get_xlim()[1] < 1
