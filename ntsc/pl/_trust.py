"""Where a prediction comes from, and how far to trust it."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.patches import Patch

from ntsc._errors import check_choice
from ntsc.pl._figure import (
    BLACK,
    GREY,
    ORANGE,
    RED,
    SEQUENTIAL,
    SKY,
    AxesLike,
    Drawn,
    dot,
    finish,
    legend,
    panels,
    plain,
)
from ntsc.pl._result import Result

_VERDICTS = {"good": SKY, "fair": ORANGE, "poor": RED, "unknown": GREY}
_MOST_SOURCES, _MOST_ROWS = 30, 60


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

    A blank is a source that the query could not use. Beyond 30 sources, the lightest are added up. The other
    parameters and the result are those of :func:`embedding`.

    Parameters
    ----------
    by
        Add up the weights by the sources' population, or by their sample.
    """
    check_choice("value of by", by, ("population", "sample"))
    result = Result.of(adata, key, query, most=_MOST_ROWS)
    table, source = result.table("weights"), "source" if by == "population" else "source_sample"
    if source not in table:
        raise ValueError("by='sample' needs a prediction that was made with sample_key=.")
    table = table.astype({source: str, "treatment": str})
    grids = {
        treatment: _heaviest(own.groupby(["query", source])["weight"].sum().unstack().reindex(result.queries))
        for treatment, own in table.groupby("treatment")
    }
    width = max(grid.shape[1] for grid in grids.values())
    margins = [0.075 * min(40, max(map(len, names))) for names in (result.queries, table[source])]
    size = (1.7 + margins[0] + 0.5 * width, 1.2 + 0.6 * margins[1] + 0.32 * max(3, len(result.queries)))
    axes = panels(len(grids), ax, size=size, ncols=2)
    for panel, (treatment, grid) in zip(axes, grids.items(), strict=True):
        image = panel.imshow(grid.to_numpy(), cmap=SEQUENTIAL, vmin=0, vmax=1, aspect="auto")
        for (row, place), weight in np.ndenumerate(grid.to_numpy()):
            if weight >= 0:
                colour = "white" if weight > 0.6 else BLACK
                panel.text(place, row, f"{weight:.2f}", ha="center", va="center", color=colour, fontsize="x-small")
        panel.set_xticks(range(grid.shape[1]), map(plain, grid), rotation=35, ha="right", rotation_mode="anchor")
        panel.set_yticks(range(len(grid)), map(plain, grid.index))
        panel.set(title=plain(treatment), xlabel="Source", ylabel="Query")
        panel.spines[:].set_visible(True)
        panel.figure.colorbar(image, ax=panel, label="Weight")
    return finish(axes, ax, show)


def trust(
    adata: AnnData, *, query: object = None, key: str = "ntnet", ax: AxesLike = None, show: bool | None = None
) -> Drawn:
    """Draw each query's expected error and novelty in two panels, with its verdict and any observed error.

    The parameters and the result are those of :func:`embedding`.
    """
    result = Result.of(adata, key, query, most=_MOST_ROWS)
    table, scores = result.table("trust").set_index("query").loc[result.queries], result.table("scores")
    scores = scores[(scores["method"] == "ntnet") & (scores["metric"] == "change_error")].set_index("query")
    verdicts, places = table["verdict"].tolist(), np.arange(len(table))
    colours = [_VERDICTS[verdict] for verdict in verdicts]
    size = (2.7 + 0.04 * min(40, max(map(len, table.index))), max(2.0, 1.1 + 0.3 * len(table)))
    error, novelty = axes = panels(2, ax, size=size)
    error.barh(places, table["expected_error"], height=0.7, color=colours)
    error.axvline(1, color=BLACK, linestyle="--", linewidth=0.9)
    error.set_yticks(places, map(plain, table.index))
    error.set(title="Expected error", xlabel="Error of the change (no change = 1)")
    if table["expected_error"].isna().any():
        error.set_title("Expected error\n(no bar: too few sources)")
    bars = novelty.barh(places, table["novelty"], height=0.7, color=colours)
    novelty.bar_label(bars, verdicts, padding=3, fontsize="small")
    novelty.set_yticks(places, [""] * len(places))
    novelty.set(title="Novelty", xlabel="Relative distance to the sources")
    novelty.set_xlim(0, 1.35 * max([1, *table["novelty"][np.isfinite(table["novelty"])]]))
    entries: list = [(name.capitalize(), Patch(color=each)) for name, each in _VERDICTS.items() if name in verdicts]
    if len(scores):
        error.plot(scores["value"].reindex(table.index), places, "D", color=BLACK, markerfacecolor="none", ms=5)
        entries.append(("Observed error", dot(BLACK, "D", hollow=True)))
    error.set_xlim(left=0)
    plt.setp(axes, ylim=(len(places) - 0.4, -0.6))
    legend(axes, ax, entries)
    return finish(axes, ax, show)


def _heaviest(grid: pd.DataFrame) -> pd.DataFrame:
    if grid.shape[1] <= _MOST_SOURCES:
        return grid
    kept = grid.max().nlargest(_MOST_SOURCES - 1).index.sort_values()
    rest = grid.drop(columns=kept)
    return pd.concat([grid[kept], rest.sum(axis=1).rename(f"{rest.shape[1]} others")], axis=1)
