import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex

import ntsc
from ntsc.pl import contextual_effects, contextual_network

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_groups_with_intervals_in_the_users_colours(fitted, genes):
    fitted.uns["cell_type_colors"] = colours = ["#111111", "#222222", "#333333"]
    bars, dots = contextual_effects(fitted, "cell_type", genes[1], show=False).collections
    table = ntsc.get.contextual_effects(fitted, "cell_type", genes=genes[1])
    np.testing.assert_allclose(dots.get_offsets()[:, 0], table["effect"])
    np.testing.assert_allclose(np.array(bars.get_segments())[..., 0], table[["lower", "upper"]])
    assert [to_hex(colour) for colour in dots.get_facecolors()] == colours


def test_curves_along_a_number_and_along_ranks(fitted, genes):
    fitted.obs["effect"] = effects = fitted.obsm["contextual_effects"][:, 0]
    along, ranked = (contextual_effects(fitted, by, genes[0], show=False).lines[-1] for by in ("effect", None))
    np.testing.assert_allclose(along.get_ydata(), along.get_xdata(), atol=1e-4)
    np.testing.assert_allclose(ranked.get_ydata(), np.sort(effects).reshape(40, -1).mean(1), atol=0.02)


def test_embedding_on_the_users_axes(fitted, genes):
    fitted.obsm["X_umap"], (_, ax) = np.random.default_rng(0).normal(size=(1200, 2)), plt.subplots()
    assert contextual_effects(fitted, genes=genes[3], basis="umap", ax=ax) is ax
    np.testing.assert_allclose(ax.collections[0].get_offsets(), fitted.obsm["X_umap"])
    np.testing.assert_allclose(ax.collections[0].get_array(), fitted.obsm["contextual_effects"][:, 3], atol=1e-5)


def test_graphs_show_the_strongest_edges_on_one_scale(fitted):
    axes = contextual_network(fitted, "cell_type", n_edges=4, show=False)
    assert len({ax.collections[0].get_clim() for ax in axes}) == 1 and len(axes) == 3
    edges = ntsc.get.contextual_network(fitted, "cell_type", "type2").to_numpy()[np.triu_indices(6, 1)]
    np.testing.assert_allclose(axes[2].collections[0].get_array(), sorted(edges[edges != 0], key=abs)[-4:])
    every = contextual_network(fitted, "cell_type", "type2", show=False)
    assert 0 < len(every.collections[0].get_segments()) == np.count_nonzero(edges) < len(edges)


def test_a_group_without_evidence_says_so(fitted):
    fitted.obs["few"] = np.arange(fitted.n_obs) < 5
    ax = contextual_network(fitted, "few", True, show=False)
    assert not ax.collections[0].get_segments() and ax.texts[-1].get_text() == "No edge has evidence"


def test_matrix_of_a_difference(fitted, genes):
    axes = contextual_network(fitted, "cell_type", reference="type0", kind="matrix", show=False)
    assert [ax.get_title() for ax in axes] == ["type1 − type0", "type2 − type0"]
    difference = ntsc.get.contextual_network(fitted, "cell_type", "type1", reference="type0")
    np.testing.assert_allclose(axes[0].images[0].get_array(), difference)
    assert [label.get_text() for label in axes[0].get_xticklabels()] == genes


def test_mistakes_open_no_figure(fitted):
    fitted.obs["barcode"] = fitted.obs_names
    for plot, options, message in [
        (contextual_effects, {"genes": "nope"}, "Unknown modelled gene"),
        (contextual_effects, {"groupby": "barcode"}, "1200 groups"),
        (contextual_network, {"groupby": "barcode"}, "Name groups="),
    ]:
        with pytest.raises(ValueError, match=message):
            plot(fitted, **options)
    assert not plt.get_fignums()
