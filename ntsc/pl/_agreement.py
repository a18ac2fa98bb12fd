"""Predicted against observed, gene by gene."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from ntsc._cells import moments
from ntsc._errors import check_choice, check_integer
from ntsc.pl._docs import documented_plot
from ntsc.pl._figure import BLACK, GREY, AxesLike, Drawn, dot, finish, legend, panels, plain, subtitle
from ntsc.pl._result import Result, largest

NAME_SIZE = 7.5


@documented_plot()
def agreement(
    adata: AnnData,
    statistic: Literal["change", "mean", "variance"] = "change",
    *,
    n_genes: int = 5,
    n_misses: int = 5,
    gene_symbols: str | None = None,
    modality: str | None = None,
    query: object = None,
    key: str = "ntnet",
    max_cells: int | None = 5000,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw each modelled gene's predicted value against that of the held-out cells, with a panel for each query.

    Parameters
    ----------
    {adata}
    statistic
        The change as in :func:`ntsc.get.response`, the mean, or the variance. For the last two, the controls'
        correlation is given beside the prediction's, since it is high without any change.
    n_genes
        How many of the largest observed changes to name.
    n_misses
        How many of the genes furthest from the diagonal to name.
    {gene_symbols}
    {modality}
    {query}
    {key}
    {max_cells}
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
    >>> ntsc.pl.agreement(adata, show=False).get_xlabel()
    'Observed change (log expression)'
    """
    check_choice("statistic", statistic, ("change", "mean", "variance"))
    check_integer("n_genes", n_genes, 0)
    check_integer("n_misses", n_misses, 0)
    result = Result.of(adata, key, query, gene_symbols)
    genes = result.modelled(modality)
    tables = _changes(result, max_cells) if statistic == "change" else _moments(result, statistic, max_cells)
    tables = {name: table.reindex(genes.index).dropna() for name, table in tables.items()}
    tables = {name: table for name, table in tables.items() if len(table)}
    if not tables:
        raise ValueError("These queries have no held-out treated cells to compare with. Use ntsc.pl.response instead.")

    colour = result.colours()["predicted"]
    scale = "" if result.unit(genes) == "value" else f" ({result.unit(genes)})"
    axes = panels(len(tables), ax, size=(3.4, 3.6))
    for panel, (name, table) in zip(axes, tables.items(), strict=True):
        _scatter(panel, table)
        note = f"r = {_correlation(table, 'predicted')}"
        note += "" if statistic == "change" else f"; no change: {_correlation(table, 'control')}"
        subtitle(panel, plain(name), note)
        panel.set(xlabel=f"Observed {statistic}{scale}", ylabel=f"Predicted {statistic}")
    kinds = {"Largest changes": (BLACK, n_genes), "Worst misses": (colour, n_misses)}
    if n_genes or n_misses:
        legend(axes, ax, [(kind, dot(shade)) for kind, (shade, count) in kinds.items() if count])
    # Names are placed in pixels, so the layout must be settled first.
    figure = axes[0].figure.figure
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    for panel, table in zip(axes, tables.values(), strict=True):
        misses = largest((table["observed"] - table["predicted"]).to_numpy(), n_misses)
        changes = largest((table["observed"] - table["control"]).to_numpy(), n_genes)
        _name(panel, table, dict.fromkeys(misses, colour) | {row: BLACK for row in changes if row not in misses})
    return finish(axes, ax, show)


def _changes(result: Result, max_cells: int | None) -> dict[str, pd.DataFrame]:
    table = result.response(max_cells)
    return {
        name: pd.DataFrame({"control": 0.0, "predicted": table["change", name], "observed": table["observed", name]})
        for name in result.queries
    }


def _moments(result: Result, statistic: str, max_cells: int | None) -> dict[str, pd.DataFrame]:
    tables = {}
    for name, cells in result.cells(max_cells).items():
        values = {origin: moments(x)[statistic == "variance"] for origin, x in cells.items()}
        values["observed"] = values.pop("held_out", np.array(np.nan))
        tables[name] = pd.DataFrame(values, result.genes.index)
    return tables


def _scatter(panel: Axes, table: pd.DataFrame) -> None:
    points = table[["observed", "predicted"]].to_numpy()
    margin = 0.14 * (np.ptp(points) or 1)
    limits = (points.min() - margin, points.max() + margin)
    panel.plot(limits, limits, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    size = 6 if len(points) > 200 else 14
    panel.scatter(table["observed"], table["predicted"], s=size, color="0.55", alpha=0.6, linewidths=0, rasterized=True)
    panel.set(xlim=limits, ylim=limits)
    panel.locator_params(nbins=5)


def _name(panel: Axes, table: pd.DataFrame, colours: dict[int, str]) -> None:
    """Mark and name some rows. A name that finds no room is left out."""
    import textalloc

    if not colours:
        return
    named = table.iloc[list(colours)]
    panel.scatter(named["observed"], named["predicted"], s=16, c=list(colours.values()), linewidths=0, zorder=3)
    # textalloc draws the whole figure on every call, so it gets an empty one of the panel's size.
    blank = Figure((panel.bbox.width / panel.figure.dpi, panel.bbox.height / panel.figure.dpi))
    FigureCanvasAgg(blank)
    # One point in each few pixels is enough to tell where a name would hide some.
    step = np.ptp(panel.get_xlim()) / 100
    obstacles = np.unique(np.round(table[["observed", "predicted"]].to_numpy() / step), axis=0) * step
    placed: Any = textalloc.allocate(
        blank.add_axes((0, 0, 1, 1), xlim=panel.get_xlim(), ylim=panel.get_ylim(), xticks=[], yticks=[]),
        named["observed"],
        named["predicted"],
        [plain(name) for name in named.index],
        x_scatter=obstacles[:, 0],
        y_scatter=obstacles[:, 1],
        x_lines=[np.array(panel.get_xlim())],
        y_lines=[np.array(panel.get_ylim())],
        textsize=NAME_SIZE,
        margin=0.012,
        min_distance=0.02,
        max_distance=0.6,
        nbr_candidates=1500,
        draw_all=False,
        avoid_label_lines_overlap=True,
    )
    *_, texts, lines = placed
    for text, line, colour in zip(texts, lines, colours.values(), strict=True):
        if text is not None:
            style = {"ha": text.get_horizontalalignment(), "size": NAME_SIZE, "color": colour, "in_layout": False}
            panel.annotate(text.get_text(), text.get_position(), **style)
        if line is not None:
            panel.plot(*line.get_data(), color="0.5", linewidth=0.5)


def _correlation(table: pd.DataFrame, name: str) -> str:
    varies = (table[["observed", name]].nunique() > 1).all()
    return f"{table['observed'].corr(table[name]):.2f}" if varies else "undefined"
