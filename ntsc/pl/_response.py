"""Changes and differences, with their intervals."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ntsc import get
from ntsc._report.summary import query_names
from ntsc.pl._docs import documented_plot
from ntsc.pl._figure import (
    GREY,
    AxesLike,
    Drawn,
    dot,
    finish,
    label_outer_rows,
    label_rows,
    legend,
    panels,
    plain,
    subtitle,
    text_inches,
)
from ntsc.pl._result import MOST_QUERIES, Genes, Result


@documented_plot()
def response(
    adata: AnnData,
    genes: Genes = None,
    *,
    n_genes: int = 12,
    n_treated: float | None = None,
    gene_sets: pd.DataFrame | None = None,
    gene_symbols: str | None = None,
    modality: str | None = None,
    query: object = None,
    key: str = "ntnet",
    max_cells: int | None = 5000,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw predicted changes with their 90% intervals, and any observed ones, with a panel for each query.

    The panels share their genes and their axis. Each gives its verdict and its number of control cells.

    Parameters
    ----------
    {adata}
    {genes}
    {n_genes}
    n_treated
        The treated cells of the experiment that the intervals are for, as in :func:`ntsc.get.response`.
    {gene_sets}
    {gene_symbols}
    {modality}
    {query}
    {key}
    max_cells
        The held-out cells that are averaged at most, for a result of ntsc 0.1, which did not store their change.
    {ax}
    {show}

    Returns
    -------
    None if the figure is shown. Otherwise its axes, as a list if there are several.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query="type0")
    >>> len(ntsc.pl.response(adata, n_genes=5, show=False).get_yticklabels())
    5
    """
    result = Result.of(adata, key, query, gene_symbols)
    table = result.response(max_cells, n_treated=n_treated, gene_sets=gene_sets)
    rows, unit = result.shown(table["change"], genes, n_genes, modality, sets=gene_sets is not None)
    axes = _intervals(result, table.loc[rows], "change", f"Change in mean {unit}", ax)
    for panel, (name, trust) in zip(axes, result.trust.iterrows(), strict=True):
        subtitle(panel, plain(name), f"{trust['verdict']} trust, {trust['n_cells']:,} cells")
    return finish(axes, ax, show)


@documented_plot()
def contrast(
    adata: AnnData,
    population: str,
    reference: str = "sources",
    *,
    genes: Genes = None,
    n_genes: int = 12,
    gene_sets: pd.DataFrame | None = None,
    gene_symbols: str | None = None,
    modality: str | None = None,
    key: str = "ntnet",
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw :func:`ntsc.get.contrast`: how one population's response differs, and whether such differences held.

    Parameters
    ----------
    {adata}
    population
        One of the queries. Where whole samples were predicted, each has a panel.
    reference
        ``"sources"`` for their mean response, or another query.
    genes
        The genes, or gene sets, to draw. By default, those that differ most.
    {n_genes}
    {gene_sets}
    {gene_symbols}
    {modality}
    {key}
    {ax}
    {show}

    Returns
    -------
    None if the figure is shown. Otherwise its axes, as a list if there are several.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query="type0")
    >>> ntsc.pl.contrast(adata, "type0", show=False).get_title()
    'type0 minus sources'
    """
    result = Result.of(adata, key, None, gene_symbols, most=None)
    options = {"key": key, "gene_symbols": result.gene_symbols, "gene_sets": gene_sets}
    found = get.contrast(result.adata, population, reference, **options)  # type: ignore[arg-type]
    result = replace(result, queries=pd.unique(query_names(found)).tolist()[:MOST_QUERIES])
    table = result.by_gene(found)
    rows, unit = result.shown(table["difference"], genes, n_genes, modality, sets=gene_sets is not None)
    axes = _intervals(result, table.loc[rows], "difference", f"Difference in the change\nof mean {unit}", ax)
    for panel, name in zip(axes, result.queries, strict=True):
        skill = table["skill", name].max()
        note = f"skill in left-out sources: {skill:.2f}" if np.isfinite(skill) else "too few sources to test"
        joint = " " if len(name) + len(str(reference)) < 22 else "\n"
        subtitle(panel, f"{plain(name)}{joint}minus {plain(reference)}", note)
    return finish(axes, ax, show)


def _intervals(result: Result, table: pd.DataFrame, centre: str, xlabel: str, ax: AxesLike) -> list[Axes]:
    """A panel for each query, on one scale."""
    colours = result.colours()
    colour = colours["predicted"]
    observed = "observed" in table and table["observed"].notna().any(axis=None)
    ends = table[["lower", "upper", centre, *["observed"] * int(observed)]].to_numpy()
    limits = np.array([np.nanmin(ends, initial=0), np.nanmax(ends, initial=0)])
    limits += np.array([-0.05, 0.05]) * (np.ptp(limits) or 1)
    width = max(2.3, 1.3 * text_inches(result.queries)) + (0.6 + text_inches(table.index)) / min(4, len(result.queries))
    axes = panels(len(result.queries), ax, size=(width, 1.4 + 0.18 * len(table)))
    for panel, name in zip(axes, result.queries, strict=True):
        own = table.xs(name, axis=1, level=1).reset_index(drop=True)
        called = own[own["called"] == 1]
        panel.axvline(0, color=GREY, linewidth=0.8)
        panel.hlines(own.index, own["lower"], own["upper"], color=colour, linewidth=1.4)
        panel.plot(own[centre], own.index, "o", color=colour, markerfacecolor="white", markersize=5)
        panel.plot(called[centre], called.index, "o", color=colour, markersize=5)
        if observed:
            panel.plot(own["observed"], own.index, "D", color=colours["held_out"], markerfacecolor="none", ms=4.5)
        label_rows(panel, table.index)
        panel.set_xlim(*limits)
        panel.set_xlabel(xlabel, fontsize="small")
        panel.locator_params("x", nbins=5)
        panel.grid(axis="y", color="0.94")
        panel.set_axisbelow(True)
    label_outer_rows(axes, ax)
    entries: list[tuple[str, Artist]] = [("Predicted, 90% interval", Line2D([], [], color=colour))]
    if (table["called"] == 1).any(axis=None):
        entries.append(("Called", dot(colour)))
    if (table["called"] == 0).any(axis=None):
        entries.append(("Not called", dot(colour, hollow=True)))
    if observed:
        entries.append(("Held out", dot(colours["held_out"], "D", hollow=True)))
    legend(axes, ax, entries)
    return axes
