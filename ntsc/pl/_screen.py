"""A completed screen, as a grid."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from ntsc._cells import to_dense
from ntsc._design.labels import as_labels, check_labels, gene_names, in_memory
from ntsc._report.screens import entries_of, screen_symbols
from ntsc.pl._docs import documented_plot
from ntsc.pl._figure import (
    DIVERGING,
    VERDICT_COLOURS,
    AxesLike,
    Drawn,
    colour_bar,
    finish,
    label_columns,
    legend,
    mark_tiles,
    panels,
    plain,
    text_inches,
)

MOST_NAMES = 70
STATES = {"measured": "#DDDDDD", **VERDICT_COLOURS}


@documented_plot()
def screen(
    adata: AnnData,
    gene: str | None = None,
    *,
    treated: object = None,
    query: object = None,
    gene_symbols: str | None = None,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw a completed screen in two panels: the responses, and what was measured or how far to trust it.

    Treatments and populations are clustered by the values drawn; a treatment's doses and times stay together. Beyond
    70 rows or columns, the strongest are named as far as there is room. White is an entry that was not asked for.

    Parameters
    ----------
    adata
        What :func:`ntsc.tl.complete_screen` returned, or some of its rows.
    gene
        Draw this gene's change. By default the size of the response: the root mean square of all genes' changes.
    treated
        The treatments to draw. By default all.
    query
        The populations to draw. By default all.
    {gene_symbols}
    {ax}
    {show}

    Returns
    -------
    None if the figure is shown. Otherwise its axes, as a list if there are several.

    Examples
    --------
    >>> import ntsc
    >>> cells = ntsc.datasets.toy_screen(1200, 100)
    >>> completed = ntsc.tl.complete_screen(cells, "condition", "cell_type")
    >>> responses, trust = ntsc.pl.screen(completed, show=False)
    >>> responses.images[0].get_array().shape
    (3, 5)
    """
    entries = entries_of(adata)
    if gene is not None:
        names = gene_names(in_memory(adata.var), screen_symbols(adata, gene_symbols)).tolist()
        names += gene_names(in_memory(adata.var)).tolist()
        check_labels("gene", [str(gene)], names)
        entries["size"] = to_dense(in_memory(adata.X[:, [names.index(str(gene)) % adata.n_vars]]))[:, 0]
    for name, labels in (("treatment", treated), ("population", query)):
        if labels is not None:
            check_labels(name, as_labels(labels) or [""], entries[name])
            entries = entries[entries[name].isin(as_labels(labels))]
    entries = entries.assign(state=pd.Index(STATES).get_indexer(entries["verdict"]) * ~entries["measured"])
    values, states = _grids(entries)

    margin = text_inches(entries["label"])
    size = (
        1.0 + margin / 2 + np.clip(0.14 * values.shape[1], 1.4, 0.14 * MOST_NAMES),
        1.0 + text_inches(values.columns) + np.clip(0.15 * len(values), 1.6, 0.15 * MOST_NAMES),
    )
    responses, trust = axes = panels(2, ax, size=size)
    # A few extreme entries must not wash out the rest.
    least, reach = np.nanquantile(np.abs(values), [0.01, 0.99])
    reach = reach or 1
    least = least if least < reach else 0
    palette = "RdPu" if gene is None else DIVERGING
    lowest = least if gene is None else -reach
    image = responses.imshow(values, cmap=palette, vmin=lowest, vmax=reach, aspect="auto", interpolation="none")
    colour_bar(responses, image, "Root mean square change" if gene is None else f"Change in {plain(gene)}", "both")
    shades = ListedColormap(list(STATES.values()))
    trust.imshow(states, cmap=shades, vmin=-0.5, vmax=len(STATES) - 0.5, aspect="auto", interpolation="none")
    responses.set_title("Response")
    trust.set_title("Trust")
    _name(responses, trust, values, entries.groupby(["treatment", "step"])["label"].first())
    drawn = set(entries["state"])
    if max(values.shape) <= MOST_NAMES and 0 in drawn:
        mark_tiles(responses, image, (states == 0).to_numpy())
        responses.set_title("Response (• measured)")
    key = [(name.capitalize(), Patch(color=STATES[name])) for code, name in enumerate(STATES) if code in drawn]
    legend(axes, ax, key)
    return finish(axes, ax, show)


def _grids(entries: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The values and the states, as treatments by populations in clustered order."""
    cells = entries.groupby(["treatment", "step", "unit"]).agg({"size": "mean", "state": "max"})
    values = cells["size"].unstack()
    rows = values.loc[_clustered(values.groupby("treatment").mean())].index
    columns = _clustered(values.T)
    return values.loc[rows, columns], cells["state"].unstack().loc[rows, columns]


def _clustered(table: pd.DataFrame) -> pd.Index:
    from scipy.cluster.hierarchy import leaves_list, linkage

    if len(table) < 3:
        return table.index
    filled = table.fillna(table.mean()).fillna(0)
    # The best order of the leaves takes cubic time.
    return table.index[leaves_list(linkage(filled, "ward", optimal_ordering=len(table) <= 300))]


def _name(responses: Axes, trust: Axes, values: pd.DataFrame, labels: pd.Series) -> None:
    rows = _with_room(values.abs().mean(axis=1).to_numpy())
    responses.set_yticks(rows, map(plain, labels.loc[values.index[rows]]), fontsize="small")
    if len(rows) < len(values):
        responses.set_ylabel(f"{len(rows)} of {len(values):,} rows are named")
    if trust.get_position().x0 > responses.get_position().x0:
        trust.set_yticks([])
    else:
        trust.set_yticks(rows, [label.get_text() for label in responses.get_yticklabels()], fontsize="small")
    columns = _with_room(values.abs().mean().to_numpy())
    for panel in (responses, trust):
        label_columns(panel, values.columns[columns], 90, places=columns)
        panel.spines[:].set_visible(True)


def _with_room(strength: np.ndarray) -> list[int]:
    """The places to name: the strongest first, as long as they keep their distance."""
    chosen: list[int] = []
    for place in np.argsort(-strength, kind="stable"):
        if all(abs(place - other) >= len(strength) / MOST_NAMES for other in chosen):
            chosen.append(int(place))
    return sorted(chosen)
