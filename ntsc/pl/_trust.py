"""Where a prediction comes from, how far to trust it, and who responds most."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.patches import Patch

from ntsc import get
from ntsc._errors import check_choice, check_integer
from ntsc._report.summary import of_modality
from ntsc._settings import warn
from ntsc.pl._docs import documented_plot
from ntsc.pl._figure import (
    BLACK,
    SEQUENTIAL,
    VERDICT_COLOURS,
    AxesLike,
    Drawn,
    colour_bar,
    dot,
    finish,
    label_columns,
    label_rows,
    legend,
    panels,
    plain,
    subtitle,
    text_inches,
)
from ntsc.pl._result import MOST_ROWS, Result

MOST_SOURCES = 30


@documented_plot()
def weights(
    adata: AnnData,
    *,
    by: Literal["population", "sample"] = "population",
    query: object = None,
    key: str = "ntnet",
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw each source's share in each query's prediction, with a panel for each treatment.

    A blank is a source that the query did not use. Beyond 30 sources, the lightest are added up.

    Parameters
    ----------
    {adata}
    by
        Add up the weights by the sources' population, or by their sample.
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
    >>> ntsc.pl.weights(adata, show=False).get_xlabel()
    'Source'
    """
    check_choice("value of by", by, ("population", "sample"))
    result = Result.of(adata, key, query, most=MOST_ROWS)
    table = result.of_queries(result.prediction.weights)
    source = "source" if by == "population" else "source_sample"
    if source not in table:
        raise ValueError("by='sample' needs a prediction that was made with sample_key=.")
    if table.empty:
        raise ValueError("This prediction drew on no source, as at dose 0.")
    table = table.astype({source: str, "treatment": str})
    grids = {
        treatment: _heaviest(own.groupby(["query", source])["weight"].sum().unstack().reindex(result.queries))
        for treatment, own in table.groupby("treatment")
    }
    width = 1.7 + text_inches(result.queries) + 0.5 * max(grid.shape[1] for grid in grids.values())
    height = 1.2 + 0.6 * text_inches(set(table[source])) + 0.32 * max(3, len(result.queries))
    axes = panels(len(grids), ax, size=(width, height), ncols=2)
    for panel, (treatment, grid) in zip(axes, grids.items(), strict=True):
        image = panel.imshow(grid.to_numpy(), cmap=SEQUENTIAL, vmin=0, vmax=1, aspect="auto")
        for (row, place), weight in np.ndenumerate(grid.to_numpy()):
            if weight >= 0:
                colour = "white" if weight > 0.6 else BLACK
                panel.text(place, row, f"{weight:.2f}", ha="center", va="center", color=colour, fontsize="x-small")
        label_columns(panel, grid.columns, 35)
        label_rows(panel, grid.index)
        panel.set(title=plain(treatment), xlabel="Source", ylabel="Query")
        panel.spines[:].set_visible(True)
        colour_bar(panel, image, "Weight")
    return finish(axes, ax, show)


@documented_plot()
def trust(
    adata: AnnData, *, query: object = None, key: str = "ntnet", ax: AxesLike = None, show: bool | None = None
) -> Drawn:
    """Draw each query's expected error and novelty in two panels, with its verdict and any observed error.

    Parameters
    ----------
    {adata}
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
    >>> [panel.get_title() for panel in ntsc.pl.trust(adata, show=False)]
    ['Expected error', 'Novelty']
    """
    result = Result.of(adata, key, query, most=MOST_ROWS)
    table = result.trust
    scores = result.of_queries(of_modality(result.prediction.scores))
    scores = scores[(scores["method"] == "ntnet") & (scores["metric"] == "change_error")].set_index("query")
    places = np.arange(len(table))
    colours = [VERDICT_COLOURS[verdict] for verdict in table["verdict"]]
    size = (2.9 + text_inches(table.index) / 2, max(2.0, 1.1 + 0.27 * len(table)))
    error, novelty = axes = panels(2, ax, size=size)

    error.barh(places, table["expected_error"], height=0.7, color=colours)
    error.axvline(1, color=BLACK, linestyle="--", linewidth=0.9)
    label_rows(error, table.index)
    error.set(title="Expected error", xlabel="Error of the change (no change = 1)")
    if table["expected_error"].isna().any():
        subtitle(error, "Expected error", "no bar: too few sources")
    entries = _verdict_entries(table["verdict"])
    if len(scores):
        error.plot(scores["value"].reindex(table.index), places, "D", color=BLACK, markerfacecolor="none", ms=5)
        entries.append(("Observed error", dot(BLACK, "D", hollow=True)))
    error.set_xlim(left=0)

    distances = table["novelty"].where(np.isfinite(table["novelty"]), 0)
    bars = novelty.barh(places, distances, height=0.7, color=colours)
    novelty.bar_label(bars, table["verdict"].tolist(), padding=3, fontsize="small")
    label_rows(novelty, [""] * len(places))
    novelty.set(title="Novelty", xlabel="Relative distance to the sources", xlim=(0, 1.35 * max(1, distances.max())))
    legend(axes, ax, entries)
    return finish(axes, ax, show)


@documented_plot()
def ranking(
    adata: AnnData,
    *,
    n_genes: int = 3,
    gene_symbols: str | None = None,
    query: object = None,
    key: str = "ntnet",
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw :func:`ntsc.get.ranking`: the queries by the size of their response, and whether such an order held.

    Parameters
    ----------
    {adata}
    n_genes
        How many of each query's largest changes to name beside its bar.
    {gene_symbols}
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
    >>> len(ntsc.pl.ranking(adata, show=False).patches)
    1
    """
    check_integer("n_genes", n_genes, 0)
    result = Result.of(adata, key, query, gene_symbols, most=None)
    table = result.of_queries(get.ranking(result.adata, key=key))
    if query is None and len(table) > MOST_ROWS:
        warn(f"Only the {MOST_ROWS} strongest of {len(table)} queries are drawn. Choose others with query=.")
        table = table.head(MOST_ROWS)
    result = replace(result, queries=table["query"].tolist())
    changes = result.response(2)["change"].reindex(result.modelled(None).index)
    leading = [", ".join(map(plain, changes[name].abs().nlargest(n_genes).index)) for name in result.queries]

    room = 0.06 * max(map(len, leading))
    (panel,) = axes = panels(1, ax, size=(3.4 + text_inches(result.queries) + room, 1.5 + 0.25 * len(table)))
    colours = [VERDICT_COLOURS[verdict] for verdict in table["verdict"]]
    bars = panel.barh(range(len(table)), table["size"], height=0.7, color=colours)
    panel.bar_label(bars, leading, padding=4, fontsize="x-small", color="0.3")
    label_rows(panel, result.queries)
    panel.set(xlabel="Root mean square of the predicted changes")
    panel.set_xlim(0, (1.05 + room / 3) * (table["size"].max() or 1))
    panel.locator_params("x", nbins=5)
    skill = table["skill"].max()
    note = f"rank correlation in left-out sources: {skill:.2f}" if np.isfinite(skill) else "too few sources to test"
    subtitle(panel, f"Response to {plain(result.prediction.params['treated'])}", note)
    legend(axes, ax, _verdict_entries(table["verdict"]))
    return finish(axes, ax, show)


def _verdict_entries(verdicts: pd.Series) -> list[tuple[str, Artist]]:
    present = set(verdicts)
    return [
        (f"{name.capitalize()} trust", Patch(color=each)) for name, each in VERDICT_COLOURS.items() if name in present
    ]


def _heaviest(grid: pd.DataFrame) -> pd.DataFrame:
    if grid.shape[1] <= MOST_SOURCES:
        return grid
    kept = grid.max().nlargest(MOST_SOURCES - 1).index.sort_values()
    rest = grid.drop(columns=kept)
    return pd.concat([grid[kept], rest.sum(axis=1).rename(f"{rest.shape[1]} others")], axis=1)
