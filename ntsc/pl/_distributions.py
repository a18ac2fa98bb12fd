"""Single genes, cell by cell."""

from typing import Any

import pandas as pd
from anndata import AnnData
from matplotlib.patches import Patch

from ntsc._cells import moments, to_dense
from ntsc.pl._docs import documented_plot
from ntsc.pl._figure import BLACK, AxesLike, Drawn, dot, finish, label_columns, legend, panels, plain
from ntsc.pl._result import ORIGIN_NAMES, Genes, Result, strongest


@documented_plot()
def distributions(
    adata: AnnData,
    genes: Genes = None,
    *,
    gene_symbols: str | None = None,
    modality: str | None = None,
    query: object = None,
    key: str = "ntnet",
    max_cells: int | None = 1000,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw violins of control, predicted and any held-out cells, with a panel for each gene. Dots are the means.

    Parameters
    ----------
    {adata}
    genes
        The genes to draw. By default, the four with the largest predicted change.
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
    >>> ntsc.pl.distributions(adata, "gene7", show=False).get_title()
    'gene7'
    """
    result = Result.of(adata, key, query, gene_symbols)
    shown = result.modelled(modality) if genes is None else result.named(genes, only_modelled=False)
    cells = result.cells(max_cells)
    if genes is None:
        changes = {name: moments(each["predicted"])[0] - moments(each["control"])[0] for name, each in cells.items()}
        shown = shown.loc[strongest(pd.DataFrame(changes, result.genes.index).loc[shown.index], 4)]

    colours = result.colours()
    origins = [origin for origin in ORIGIN_NAMES if any(origin in each for each in cells.values())]
    width = 0.84 / len(origins)
    slanted = len(cells) > 1 and max(map(len, cells)) > 8
    size = (max(2.4, 0.8 + 0.8 * len(cells)), 3.0 if slanted else 2.4)
    axes = panels(len(shown), ax, size=size, ncols=max(1, int(13 / size[0])))
    for place, each in enumerate(cells.values()):
        for origin, x in each.items():
            position = place + width * (origins.index(origin) - (len(origins) - 1) / 2)
            for panel, values in zip(axes, to_dense(x[:, shown["position"].to_numpy()]).T, strict=True):
                violin: Any = panel.violinplot(values, [position], widths=0.92 * width, showextrema=False)
                violin["bodies"][0].set(color=colours[origin], alpha=0.85, linewidth=0.4)
                panel.plot(position, values.mean(), "o", color="white", markeredgecolor=BLACK, markersize=4)
    for panel, gene in zip(axes, shown.index, strict=True):
        label_columns(panel, cells, 30 if slanted else 0)
        panel.set(title=plain(gene), ylabel=result.unit(shown.loc[[gene]]).capitalize())
        panel.set_xlim(-0.55, len(cells) - 0.45)
    entries = [(ORIGIN_NAMES[origin], Patch(color=colours[origin])) for origin in origins]
    legend(axes, ax, [*entries, ("Mean", dot(BLACK, hollow=True))])
    return finish(axes, ax, show)
