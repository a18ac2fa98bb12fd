"""The prediction, gene by gene."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ntsc import get
from ntsc._cells import moments, to_dense
from ntsc._errors import check_choice
from ntsc.pl._figure import BLACK, GREY, LONGEST_LABEL, AxesLike, Drawn, dot, finish, legend, panels, plain
from ntsc.pl._labels import label_points
from ntsc.pl._result import ORIGIN_NAMES, Result, check_count, find_genes, gene_labels, largest, query_names

Genes = str | Iterable[str] | None


def agreement(
    adata: AnnData,
    statistic: Literal["change", "mean", "variance"] = "change",
    *,
    n_genes: int = 8,
    gene_symbols: str | None = None,
    query: object = None,
    key: str = "ntnet",
    max_cells: int | None = 5000,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw each modelled gene's predicted value against that of the held-out cells, with a panel for each query.

    The other parameters and the result are those of :func:`embedding`.

    Parameters
    ----------
    statistic
        The change of the mean from the controls, the mean, or the variance. For the last two, the controls'
        correlation is given beside the prediction's, since it is high without any change.
    n_genes
        How many genes to name: those whose observed mean changed most.
    gene_symbols
        A column of ``var`` with the genes' names.
    """
    check_choice("statistic", statistic, ("change", "mean", "variance"))
    check_count("n_genes", n_genes, 0)
    result = Result.of(adata, key, query)
    modelled, colour = result.modelled, result.colours()["predicted"]
    labels = gene_labels(adata, gene_symbols)[modelled]
    cells = {name: each for name, each in result.cells(max_cells).items() if "held_out" in each}
    if not cells:
        raise ValueError("These queries have no held-out treated cells to compare with. Use ntsc.pl.response instead.")
    if not modelled.any():
        raise ValueError("None of these genes was modelled. Keep some that were.")
    scale = "" if result.params["scale"] == "continuous" else f" ({result.unit})"
    axes, to_name = panels(len(cells), ax, size=(3.3, 3.3)), []
    for panel, (name, each) in zip(axes, cells.items(), strict=True):
        means, variances = np.array([moments(each[origin]) for origin in ORIGIN_NAMES])[..., modelled].swapaxes(0, 1)
        control, predicted, observed = {"change": means - means[0], "mean": means, "variance": variances}[statistic]
        points, top = np.column_stack([observed, predicted]), largest(means[2] - means[0], n_genes)
        margin = 0.1 * (np.ptp(points) or 1)
        limits = (points.min() - margin, points.max() + margin)
        panel.plot(limits, limits, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
        panel.scatter(
            observed, predicted, s=6 if len(points) > 200 else 14, color="0.4", alpha=0.5, lw=0, rasterized=True
        )
        panel.scatter(observed[top], predicted[top], s=16, color=colour, linewidths=0, zorder=3)
        note = f"r = {_correlation(observed, predicted)}"
        note += "" if statistic == "change" else f"\nno change: {_correlation(observed, control)}"
        panel.text(0.04, 0.97, note, transform=panel.transAxes, va="top", fontsize="small")
        panel.set(title=plain(name), xlim=limits, ylim=limits)
        panel.set(xlabel=f"Observed {statistic}{scale}", ylabel=f"Predicted {statistic}")
        panel.locator_params(nbins=5)
        to_name.append((panel, points, top, labels[top]))
    figure = axes[0].figure.figure
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    for each_panel in to_name:
        label_points(*each_panel)
    return finish(axes, ax, show)


def distributions(
    adata: AnnData,
    genes: Genes = None,
    *,
    gene_symbols: str | None = None,
    query: object = None,
    key: str = "ntnet",
    max_cells: int | None = 1000,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw violins of control, predicted and any held-out cells, with a panel for each gene. Dots are the means.

    The other parameters and the result are those of :func:`embedding`.

    Parameters
    ----------
    genes
        By default, the four with the largest predicted change.
    gene_symbols
        A column of ``var`` with the genes' names.
    """
    result, labels = Result.of(adata, key, query), gene_labels(adata, gene_symbols)
    named = None if genes is None else find_genes(genes, labels)
    cells, colours = result.cells(max_cells), result.colours()
    size_of_change = np.abs([_change(each, "predicted") for each in cells.values()]).sum(0)
    columns = largest(size_of_change, 4) if named is None else named
    origins = [origin for origin in ORIGIN_NAMES if any(origin in each for each in cells.values())]
    width, slanted = 0.84 / len(origins), len(cells) > 1 and max(map(len, cells)) > 8
    size = (max(2.4, 0.8 + 0.8 * len(cells)), 3.0 if slanted else 2.4)
    axes = panels(len(columns), ax, size=size, ncols=max(1, int(13 / size[0])))
    for place, each in enumerate(cells.values()):
        for origin, x in each.items():
            position = place + width * (origins.index(origin) - (len(origins) - 1) / 2)
            for panel, values in zip(axes, to_dense(x[:, columns]).T, strict=True):
                violin: Any = panel.violinplot(values, [position], widths=0.92 * width, showextrema=False)
                violin["bodies"][0].set(color=colours[origin], alpha=0.85, linewidth=0.4)
                panel.plot(position, values.mean(), "o", color="white", markeredgecolor=BLACK, markersize=4)
    for panel, gene in zip(axes, labels[columns], strict=True):
        slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
        panel.set_xticks(range(len(cells)), map(plain, cells), **slant)
        panel.set(title=plain(gene), ylabel=result.unit.capitalize(), xlim=(-0.55, len(cells) - 0.45))
    entries = [(ORIGIN_NAMES[origin], Patch(color=colours[origin])) for origin in origins]
    legend(axes, ax, [*entries, ("Mean", dot(BLACK, hollow=True))])
    return finish(axes, ax, show)


def response(
    adata: AnnData,
    genes: Genes = None,
    *,
    n_genes: int = 12,
    n_treated: float | None = None,
    gene_symbols: str | None = None,
    query: object = None,
    key: str = "ntnet",
    max_cells: int | None = 5000,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw predicted changes with their 90% intervals, and any observed ones, with a panel for each query.

    It works on a streamed file too. The other parameters and the result are those of :func:`embedding`.

    Parameters
    ----------
    genes
        Modelled genes. By default, each query's `n_genes` with the largest predicted change.
    n_treated
        As in :func:`ntsc.get.response`.
    gene_symbols
        A column of ``var`` with the genes' names.
    """
    check_count("n_genes", n_genes, 1)
    result = Result.of(adata, key, query)
    modelled, colours = result.modelled, result.colours()
    labels = gene_labels(adata, gene_symbols)[modelled]
    if not modelled.any():
        raise ValueError("None of these genes was modelled. Keep some that were.")
    named = None if genes is None else find_genes(genes, labels)
    table = get.response(adata, key=key, n_treated=n_treated)
    rows = pd.Series(table.index).groupby(query_names(table)).indices
    cells = result.cells(max_cells) if result.has_cells and len(result.table("scores")) else {}
    count = min(n_genes, len(labels)) if named is None else len(named)
    longest = min(LONGEST_LABEL, np.quantile([len(label) for label in labels], 0.9))
    axes = panels(len(result.queries), ax, size=(2.8 + 0.075 * longest, 1.0 + 0.19 * count))
    for panel, name in zip(axes, result.queries, strict=True):
        change, lower, upper = table.iloc[rows[name]][["change", "lower", "upper"]].to_numpy().T
        top = largest(change, n_genes)
        shown, places = top[np.argsort(-change[top])] if named is None else named, np.arange(count)
        panel.axvline(0, color=GREY, linewidth=0.8)
        panel.hlines(places, lower[shown], upper[shown], color=colours["predicted"], linewidth=1.4)
        panel.plot(change[shown], places, "o", color=colours["predicted"], markersize=4.5)
        if "held_out" in cells.get(name, {}):
            observed = _change(cells[name], "held_out")[modelled][shown]
            panel.plot(observed, places, "D", color=colours["held_out"], markerfacecolor="none", markersize=4.5)
        panel.set_yticks(places, map(plain, labels[shown]), fontsize="small")
        panel.set(title=plain(name), xlabel=f"Change in mean {result.unit}", ylim=(count - 0.4, -0.6))
    entries = [("Predicted, 90% interval", Line2D([], [], color=colours["predicted"], marker="o"))]
    if any("held_out" in each for each in cells.values()):
        entries.append(("Held out", dot(colours["held_out"], "D", hollow=True)))
    legend(axes, ax, entries)
    return finish(axes, ax, show)


def _change(cells: dict[str, Any], origin: str) -> np.ndarray:
    return moments(cells[origin])[0] - moments(cells["control"])[0]


def _correlation(x: np.ndarray, y: np.ndarray) -> str:
    return f"{np.corrcoef(x, y)[0, 1]:.2f}" if np.ptp(x) and np.ptp(y) else "undefined"
