"""Effects and networks that depend on each cell's context."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ntsc import get
from ntsc._contextual.docs import contextual_docs
from ntsc._contextual.drawing import binned_effects, draw_effects, draw_graph, draw_matrix
from ntsc._contextual.result import EFFECTS, NETWORKS, ContextualResult
from ntsc._design.labels import as_labels, check_labels, column
from ntsc._errors import check_choice, check_integer, unknown
from ntsc.pl._figure import BLUE, DIVERGING, AxesLike, Drawn, category_colours, dot, finish, legend, panels, plain
from ntsc.pl._result import largest, unit

MOST_GROUPS = 40
MOST_PANELS = 24


@contextual_docs
def contextual_effects(
    adata: AnnData,
    groupby: str | None = None,
    genes: str | Iterable[str] | None = None,
    *,
    basis: str | None = None,
    level: float = 0.9,
    gene_symbols: str | None = None,
    key: str = "contextual_effects",
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw how a treatment's effect differs between cells, with a panel for each gene.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.contextual_effects`.
    groupby
        A column of ``obs``. Labels give each group's effect, and numbers with over 40 values a curve through 40 bins.
        Without it, the cells are ranked by their effect.
    genes
        By default, the four whose effects vary most.
    basis
        An embedding in ``obsm``, such as ``"umap"``, to colour by each cell's effect instead.
    level
        The intervals' nominal coverage.
    {gene_symbols}
    {key}
    {ax}
    {show}

    Returns
    -------
    None if the figure is shown, and otherwise its axes.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.contextual_effects(adata, "condition", genes=adata.var_names[:2])
    >>> len(ntsc.pl.contextual_effects(adata, "cell_type", show=False))
    2
    """
    result = ContextualResult.read(adata, key, EFFECTS)
    names = result.gene_labels(adata, gene_symbols)
    spread = ((np.cov(result.weights[result.known].T, bias=True) @ result.archetypes) * result.archetypes).sum(0)
    chosen = list(names[largest(spread, 4)]) if genes is None else as_labels(genes)
    check_labels("modelled gene", chosen, names)
    _check_panels(len(chosen), "genes")
    effects = pd.DataFrame(result.weights @ result.archetypes[:, names.get_indexer(chosen)], columns=chosen)
    quantity = f"Effect on {unit(result.params['scale'])}"
    if basis is not None:
        if groupby is not None:
            raise ValueError("Effects are drawn by group or on an embedding. Pass groupby or basis, not both.")
        return finish(_on_embedding(adata, basis, effects.dropna(), quantity, ax), ax, show)

    values = pd.Series() if groupby is None else column(adata.obs, groupby, "groupby")
    count = 0 if groupby is None else values[result.known].nunique()
    by_label = groupby is not None and not (pd.api.types.is_numeric_dtype(values) and count > MOST_GROUPS)
    if by_label and not 0 < count <= MOST_GROUPS:
        raise ValueError(f"obs[{groupby!r}] has {count} groups, and 1 to {MOST_GROUPS} can be drawn.")
    entries = [("Without context", Line2D([], [], color="0.3", linestyle="--", linewidth=1))]
    if by_label:
        table = get.contextual_effects(adata, groupby, genes=chosen, level=level, gene_symbols=gene_symbols, key=key)
        colours = category_colours(adata, groupby, table["group"])
        axes = panels(len(chosen), ax, size=(3.0, 1.2 + 0.22 * count))
        for panel, gene in zip(axes, chosen, strict=True):
            draw_effects(panel, table[table["gene"] == gene], list(colours.values()), list(map(plain, colours)))
            panel.set(title=plain(gene), xlabel=quantity)
        entries += [] if table["measured"].all() else [("From the model alone", dot("0.3", hollow=True))]
    else:
        across = [100 * effects[gene].rank(method="first", pct=True) if groupby is None else values for gene in chosen]
        tables = [binned_effects(result, x, names.get_loc(gene), level) for x, gene in zip(across, chosen, strict=True)]
        axes = panels(len(chosen), ax)
        for panel, gene, table in zip(axes, chosen, tables, strict=True):
            draw_effects(panel, table, [BLUE], None)
            panel.set(title=plain(gene), xlabel=plain(groupby or "Cells, ranked by effect (%)"), ylabel=quantity)
    interval = Line2D([], [], color="0.3", marker="o", markersize=4) if by_label else Patch(color=BLUE, alpha=0.25)
    legend(axes, ax, [(f"{100 * level:g}% interval", interval), *entries])
    return finish(axes, ax, show)


@contextual_docs
def contextual_network(
    adata: AnnData,
    groupby: str | None = None,
    groups: object = None,
    *,
    reference: object = None,
    kind: Literal["graph", "matrix"] = "graph",
    n_edges: int = 25,
    level: float = 0.9,
    gene_symbols: str | None = None,
    key: str = "contextual_networks",
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw the edges that have evidence in each group, or in its difference from a reference, on one scale.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.contextual_networks`.
    groupby, groups
        A column of ``obs``, and the labels to draw; by default all. Without a column, the network of all cells.
    {reference}
    kind
        ``"graph"`` puts the genes of the strongest edges on a circle. ``"matrix"`` shows every pair.
    n_edges
        The most edges in each graph.
    {level}
    {gene_symbols}
    {key}
    {ax}
    {show}

    Returns
    -------
    None if the figure is shown, and otherwise its axes.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.contextual_networks(adata, genes=adata.var_names[:5])
    >>> [ax.get_title() for ax in ntsc.pl.contextual_network(adata, "condition", show=False)]
    ['control', 'treated']
    """
    check_choice("kind", kind, ("graph", "matrix"))
    check_integer("n_edges", n_edges, 1)
    known = ContextualResult.read(adata, key, NETWORKS).known
    labels: list = [None] if groups is None else as_labels(groups)
    if groups is None and groupby is not None:
        present = column(adata.obs, groupby, "groupby")[known].dropna().drop_duplicates()
        labels = [label for label in as_labels(present.sort_values()) if as_labels(reference) != [label]]
    _check_panels(len(labels), "groups")
    asked: dict = {"reference": reference, "level": level, "gene_symbols": gene_symbols, "key": key}
    tables = [get.contextual_network(adata, groupby, label, **asked) for label in labels]
    networks = np.stack(tables)
    names = np.array([plain(gene) for gene in tables[0].index])
    limit = np.abs(networks).max() or 1

    strongest = [np.argwhere(each)[largest(each[each != 0], n_edges)][::-1] for each in np.triu(networks)]
    nodes = np.unique(np.concatenate(strongest)) if networks.any() else np.arange(min(len(names), 2 * n_edges))
    side = float(np.clip(1.4 + (0.07 * len(nodes) if kind == "graph" else 0.13 * len(names)), 3.2, 8))
    axes = panels(len(labels), ax, size=(side + 0.8 / min(len(labels), 4), side))
    minus = "" if reference is None else f" − {plain(', '.join(as_labels(reference)))}"
    for panel, label, each, edges in zip(axes, labels, networks, strongest, strict=True):
        drawn = (
            draw_graph(panel, each, names, nodes, edges, limit) if kind == "graph" else draw_matrix(panel, each, names)
        )
        drawn.set(cmap=DIVERGING, norm=Normalize(-limit, limit))
        panel.set_title("All cells" if label is None else plain(label) + minus)
    quantity = "Partial correlation" if reference is None else "Difference in partial correlation"
    axes[-1].figure.colorbar(drawn, ax=axes, label=quantity, shrink=0.7 if len(axes) <= 4 else 0.4)
    return finish(axes, ax, show)


def _check_panels(count: int, what: str) -> None:
    if not 0 < count <= MOST_PANELS:
        raise ValueError(f"There are {count} {what} to draw, and a figure takes 1 to {MOST_PANELS}. Name {what}=.")


def _on_embedding(adata: AnnData, basis: str, effects: pd.DataFrame, quantity: str, ax: AxesLike) -> list[Axes]:
    name = basis if basis in adata.obsm else f"X_{basis}"
    if name not in adata.obsm:
        raise KeyError(unknown("basis", basis, adata.obsm))
    points = np.asarray(adata.obsm[name])
    if points.ndim != 2 or points.shape[1] < 2:
        raise ValueError(f"obsm[{name!r}] must be a dense embedding with at least two columns.")
    axes = panels(effects.shape[1], ax, size=(3.5, 2.8))
    title = plain(name.removeprefix("X_").upper())
    size = float(np.clip(10_000 / len(effects), 0.3, 20))
    x, y = points[effects.index, :2].T
    for panel, (gene, values) in zip(axes, effects.items(), strict=True):
        dots = panel.scatter(x, y, c=values, s=size, cmap="viridis", linewidths=0, rasterized=True)
        panel.set(title=plain(gene), xlabel=f"{title} 1", ylabel=f"{title} 2", xticks=[], yticks=[])
        panel.figure.colorbar(dots, ax=panel, label=quantity)
    return axes
