"""Effects and networks that depend on each cell's context."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ntsc import get
from ntsc._errors import check_choice, unknown
from ntsc._keys import ContextualKeys
from ntsc.data.labels import as_labels, check_labels, column
from ntsc.get._contextual import effects_by, weights_of
from ntsc.get._stored import stored, stored_params
from ntsc.pl._figure import BLUE, DIVERGING, AxesLike, Drawn, category_colours, finish, legend, panels, plain
from ntsc.pl._result import check_count, largest, unit

_MOST_GROUPS, _MOST_PANELS, _BINS, _MOST_NAMES = 40, 24, 40, 60


def contextual_effects(
    adata: AnnData,
    groupby: str | None = None,
    genes: str | Iterable[str] | None = None,
    *,
    basis: str | None = None,
    level: float = 0.9,
    key: str = "contextual_effects",
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw how a treatment's effect differs between cells, with a panel for each gene.

    The dashed line is the effect that a model without context finds. `ax`, `show` and the result are those of
    :func:`embedding`.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.contextual_effects` under `key`.
    groupby
        A column of ``obs``. Labels give each group's mean effect, and numbers with over 40 values a curve through
        40 bins. Without it, the cells are ranked by their effect.
    genes
        By default, the four whose effects vary most.
    basis
        An embedding in ``obsm``, such as ``"umap"``, to colour by each cell's effect instead.
    level
        The intervals' nominal coverage.
    """
    result, keys = stored(adata, key, "contextual_effects"), ContextualKeys(key)
    weights, known = weights_of(adata, keys.weights)
    names = pd.Index(as_labels(result["genes"]))
    spread = ((np.cov(weights[known].T, bias=True) @ result["archetypes"]) * result["archetypes"]).sum(0)
    chosen = list(names[largest(spread, 4)]) if genes is None else as_labels(genes)
    check_labels("modelled gene", chosen, names)
    _check_panels(len(chosen), "genes")
    effects = weights[known] @ result["archetypes"][:, names.get_indexer(chosen)]
    quantity = f"Effect on {unit(result['params']['scale'])}"
    if basis is not None:
        if groupby is not None:
            raise ValueError("Effects are drawn by group or on an embedding. Pass groupby or basis, not both.")
        return finish(_on_embedding(adata, basis, known, effects, chosen, quantity, ax), ax, show)

    values = None if groupby is None else column(adata.obs, groupby, "groupby")[known]
    by_label = values is not None and not (pd.api.types.is_numeric_dtype(values) and values.nunique() > _MOST_GROUPS)
    if values is not None and by_label and not 0 < values.nunique() <= _MOST_GROUPS:
        raise ValueError(f"obs[{groupby!r}] has {values.nunique()} groups, and 1 to {_MOST_GROUPS} can be drawn.")
    if by_label:
        tables = [get.contextual_effects(adata, groupby, genes=gene, level=level, key=key) for gene in chosen]
    else:
        ranks = 100 * (effects.argsort(0).argsort(0) + 0.5) / len(effects)
        positions = ranks.T if values is None else [values.to_numpy(float, na_value=np.nan)] * len(chosen)
        tables = [_binned(adata, known, x, gene, level, key) for x, gene in zip(positions, chosen, strict=True)]

    axes = panels(len(chosen), ax, size=(3.0, 1.2 + 0.22 * len(tables[0])) if by_label else (3.0, 2.8))
    for panel, gene, table in zip(axes, chosen, tables, strict=True):
        line = panel.axvline if by_label else panel.axhline
        line(0, color="0.85", linewidth=0.8, zorder=0)
        line(table["population"].iloc[0], color="0.3", linestyle="--", linewidth=1, zorder=1)
        if by_label:
            colours, rows = list(category_colours(adata, groupby, table["group"]).values()), np.arange(len(table))
            panel.hlines(rows, table["lower"], table["upper"], colors=colours)
            panel.scatter(table["effect"], rows, color=colours, s=22, zorder=3)
            panel.set_yticks(rows, [plain(group) for group in table["group"]])
            panel.set(title=plain(gene), xlabel=quantity, ylim=(len(rows) - 0.5, -0.5))
        else:
            panel.fill_between(table["x"], table["lower"], table["upper"], color=BLUE, alpha=0.25, linewidth=0)
            panel.plot(table["x"], table["effect"], color=BLUE, label="effect")
            across = "Cells, ranked by effect (%)" if groupby is None else plain(groupby)
            panel.set(title=plain(gene), xlabel=across, ylabel=quantity)
    interval = Line2D([], [], color="0.3", marker="o", markersize=4) if by_label else Patch(color=BLUE, alpha=0.25)
    pooled = Line2D([], [], color="0.3", linestyle="--", linewidth=1)
    legend(axes, ax, [(f"{100 * level:g}% interval", interval), ("Without context", pooled)])
    return finish(axes, ax, show)


def contextual_network(
    adata: AnnData,
    groupby: str | None = None,
    groups: object = None,
    *,
    reference: object = None,
    kind: Literal["graph", "matrix"] = "graph",
    n_edges: int = 25,
    key: str = "contextual_networks",
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw the network of each group, or its difference from a reference, with all panels on one scale.

    `ax`, `show` and the result are those of :func:`embedding`.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.contextual_networks` under `key`.
    groupby, groups
        A column of ``obs``, and the labels to draw; by default all. Without a column, the mean network of all cells.
    reference
        Labels of that column, or ``"rest"``, whose network is subtracted.
    kind
        ``"graph"`` puts the genes of the strongest edges on a circle. ``"matrix"`` shows every pair.
    n_edges
        The edges in each graph.
    """
    check_choice("kind", kind, ("graph", "matrix"))
    check_count("n_edges", n_edges, 1)
    stored_params(adata, key, "contextual_networks")
    labels: list = [None] if groups is None else as_labels(groups)
    if groups is None and groupby is not None:
        present = column(adata.obs, groupby, "groupby")[weights_of(adata, key)[1]].dropna().drop_duplicates()
        labels = [label for label in as_labels(present.sort_values()) if as_labels(reference) != [label]]
    _check_panels(len(labels), "groups")
    networks = [get.contextual_network(adata, groupby, label, reference=reference, key=key) for label in labels]
    stack, names = np.stack(networks), np.array([plain(gene) for gene in networks[0].index])
    limit = np.abs(stack).max() or 1

    pairs = np.column_stack(np.triu_indices(len(names), 1))
    strongest = [pairs[largest(network[*pairs.T], n_edges)][::-1] for network in stack]
    nodes = np.unique(np.concatenate(strongest))
    side = float(np.clip(1.4 + (0.07 * len(nodes) if kind == "graph" else 0.13 * len(names)), 3.2, 8))
    axes = panels(len(labels), ax, size=(side + 0.8 / min(len(labels), 4), side))
    for panel, label, network, edges in zip(axes, labels, stack, strongest, strict=True):
        drawn = (
            _graph(panel, network, names, nodes, edges, limit) if kind == "graph" else _matrix(panel, network, names)
        )
        drawn.set(cmap=DIVERGING, norm=Normalize(-limit, limit))
        minus = "" if reference is None else f" − {plain(', '.join(as_labels(reference)))}"
        panel.set_title("All cells" if label is None else plain(label) + minus)
    quantity = "Partial correlation" if reference is None else "Difference in partial correlation"
    axes[-1].figure.colorbar(drawn, ax=axes, label=quantity, shrink=0.7 if len(axes) <= 4 else 0.4)
    return finish(axes, ax, show)


def _check_panels(count: int, what: str) -> None:
    if not 0 < count <= _MOST_PANELS:
        raise ValueError(f"There are {count} {what} to draw, and a figure takes 1 to {_MOST_PANELS}. Name {what}=.")


def _binned(adata: AnnData, known: np.ndarray, x: np.ndarray, gene: str, level: float, key: str) -> pd.DataFrame:
    """The mean effect in bins of `x` that hold equally many of the `known` cells."""
    positions = pd.Series(np.nan, index=range(len(known)))
    positions[known] = np.where(np.isfinite(x), x, np.nan)
    bins = np.ceil(positions.rank(pct=True) * _BINS)
    return effects_by(adata, bins, gene, level, key).assign(x=positions.groupby(bins).mean().to_numpy())


def _on_embedding(
    adata: AnnData, basis: str, known: np.ndarray, effects: np.ndarray, genes: list[str], quantity: str, ax: AxesLike
) -> list[Axes]:
    name = basis if basis in adata.obsm else f"X_{basis}"
    if name not in adata.obsm:
        raise KeyError(unknown("basis", basis, adata.obsm))
    points = np.asarray(adata.obsm[name])
    if points.ndim != 2 or points.shape[1] < 2:
        raise ValueError(f"obsm[{name!r}] must be a dense embedding with at least two columns.")
    axes, title = panels(len(genes), ax, size=(3.5, 2.8)), plain(name.removeprefix("X_").upper())
    x, y = points[known, :2].T
    for panel, gene, values in zip(axes, genes, effects.T, strict=True):
        size = float(np.clip(10_000 / len(values), 0.3, 20))
        dots = panel.scatter(x, y, c=values, s=size, cmap="viridis", linewidths=0, rasterized=True)
        panel.set(title=plain(gene), xlabel=f"{title} 1", ylabel=f"{title} 2", xticks=[], yticks=[])
        panel.figure.colorbar(dots, ax=panel, label=quantity)
    return axes


def _graph(
    panel: Axes, network: np.ndarray, names: np.ndarray, nodes: np.ndarray, edges: np.ndarray, limit: float
) -> LineCollection:
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(nodes)) + 0.5) / len(nodes)
    places, strengths = np.column_stack([np.cos(angles), np.sin(angles)]), network[*edges.T]
    ends = places[np.searchsorted(nodes, edges)]
    lines = LineCollection(list(ends), array=strengths, linewidths=0.5 + 3 * np.abs(strengths) / limit)
    panel.add_collection(lines)
    panel.scatter(places[:, 0], places[:, 1], s=16, color="0.25", zorder=3)
    for name, (x, y), angle in zip(names[nodes], places, np.degrees(angles), strict=True):
        side, turn = ("left", angle) if x >= 0 else ("right", angle + 180)
        style = {"ha": side, "va": "center", "rotation": turn, "rotation_mode": "anchor", "fontsize": "x-small"}
        panel.text(1.08 * x, 1.08 * y, name, style)
    reach = 1.15 + 0.075 * min(max(map(len, names[nodes])), 15)
    panel.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    panel.set_axis_off()
    return lines


def _matrix(panel: Axes, network: np.ndarray, names: np.ndarray) -> AxesImage:
    image = panel.imshow(network, interpolation="nearest")
    named = np.arange(0, len(names), -(-len(names) // _MOST_NAMES))
    panel.set_xticks(named, names[named], rotation=90, fontsize="x-small")
    panel.set_yticks(named, names[named], fontsize="x-small")
    panel.spines[:].set_visible(True)
    return image
