"""Many genes and queries at a glance."""

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc.pl._docs import documented_plot
from ntsc.pl._figure import (
    DIVERGING,
    AxesLike,
    Drawn,
    colour_bar,
    finish,
    label_columns,
    label_rows,
    mark_tiles,
    panels,
    plain,
    subtitle,
    text_inches,
)
from ntsc.pl._result import MOST_ROWS, Genes, Result


@documented_plot()
def heatmap(
    adata: AnnData,
    genes: Genes = None,
    *,
    n_genes: int = 25,
    gene_sets: pd.DataFrame | None = None,
    gene_symbols: str | None = None,
    modality: str | None = None,
    query: object = None,
    key: str = "ntnet",
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw the predicted change of genes, or gene sets, by queries. Dots mark those called, and brackets the verdict.

    Parameters
    ----------
    {adata}
    {genes}
    {n_genes}
    {gene_sets}
    {gene_symbols}
    {modality}
    {query}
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
    >>> ntsc.pl.heatmap(adata, n_genes=10, show=False).images[0].get_array().shape
    (10, 1)
    """
    result = Result.of(adata, key, query, gene_symbols, most=MOST_ROWS)
    table = result.response(2, gene_sets=gene_sets)
    rows, unit = result.shown(table["change"], genes, n_genes, modality, sets=gene_sets is not None)
    change = table["change"].loc[rows].to_numpy()
    called = table["called"].loc[rows].to_numpy() == 1
    reach = np.nanmax(np.abs(change), initial=0) or 1

    names_inches = 0.6 + text_inches(result.queries)
    width = 1.5 + max(text_inches(rows), 0.6 * names_inches) + 0.32 * max(2, len(result.queries))
    (panel,) = axes = panels(1, ax, size=(width, 0.8 + 0.75 * names_inches + 0.18 * max(8, len(rows))))
    image = panel.imshow(change, cmap=DIVERGING, vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
    mark_tiles(panel, image, called)
    label_rows(panel, rows)
    label_columns(panel, result.queries, 45)
    panel.set_xticklabels([f"{plain(name)} ({verdict})" for name, verdict in result.trust["verdict"].items()])
    subtitle(panel, plain(result.prediction.params["treated"]), "• called" if called.any() else "nothing is called")
    panel.spines[:].set_visible(False)
    panel.tick_params(length=0)
    colour_bar(panel, image, f"Predicted change in\nmean {unit}")
    return finish(axes, ax, show)
