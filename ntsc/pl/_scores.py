"""The methods' scores, side by side."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ntsc._design.labels import as_labels, check_labels
from ntsc._reading.multimodal import with_results
from ntsc._report.names import METHOD_NAMES, METRIC_NAMES, lower_is_better
from ntsc._report.summary import FOLD, find_result, headline_metrics, of_modality
from ntsc.pl._docs import documented_plot
from ntsc.pl._figure import (
    BLACK,
    PALETTE,
    AxesLike,
    Drawn,
    category_colours,
    dot,
    finish,
    label_outer_rows,
    label_rows,
    legend,
    panels,
    plain,
)

REFERENCE_LINES: dict[str, dict[str, Any]] = {
    "no_change": {"color": BLACK, "linewidth": 0.9, "linestyle": "--"},
    "noise_ceiling": {"color": BLACK, "linewidth": 0.9, "linestyle": ":"},
}
MANY_FOLDS = 30


@documented_plot()
def scores(
    adata: AnnData | pd.DataFrame,
    metrics: str | Iterable[str] | None = None,
    *,
    modality: str | None = None,
    key: str | None = None,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw every method's scores beside the simple baselines and any noise ceiling, with a panel for each metric.

    A bar is the mean over folds, and a dot is one fold, averaged over seeds. With more than 30, as in a screen, the bar
    is their median, and the dots far beyond the others stand at the edge.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.evaluate` or :func:`ntsc.tl.ntnet_predict`, or is a table of scores.
    metrics
        By default the first three that it has of ``mmd``, ``mmd_degs``, ``change_error`` and ``response_error``, or
        else of its own.
    modality
        The feature type whose scores to draw. By default the first.
    key
        By default ``"ntnet_evaluation"`` if that is there, and otherwise ``"ntnet"``.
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
    >>> ntsc.pl.scores(adata, "change_error", show=False).get_title()
    'Error of the change'
    """
    owner = None
    celltype_key = None
    table = adata
    if not isinstance(adata, pd.DataFrame):
        owner = with_results(adata)
        default = "ntnet_evaluation" if "ntnet_evaluation" in getattr(owner, "uns", ()) else "ntnet"
        entry = find_result(owner, key or default)
        celltype_key = entry["params"]["celltype_key"]
        table = entry["scores"]
    folds = _by_fold(table, modality)
    chosen = as_labels(() if metrics is None else metrics) or headline_metrics(folds)
    check_labels("metric", chosen, folds["metric"])
    folds = folds[folds["metric"].isin(chosen)]
    methods = sorted(folds["method"].unique(), key=lambda name: (name == "noise_ceiling", name == "no_change"))
    groups = sorted(set(folds["group"]))
    few = len(groups) <= len(PALETTE)
    colours = category_colours(owner, celltype_key, groups) if few else dict.fromkeys(groups, "0.3")

    size = (2.7 + 1.5 / min(3, len(chosen)), max(2.2, 1.1 + 0.3 * len(methods)))
    axes = panels(len(chosen), ax, size=size, ncols=3)
    for panel, metric in zip(axes, chosen, strict=True):
        _draw_metric(panel, metric, folds[folds["metric"] == metric], methods, colours)
    label_outer_rows(axes, ax)
    entries: list[tuple[str, Artist]] = [(group, dot(colours[group])) for group in groups]
    entries = entries if few else [("One held out", dot("0.3"))]
    entries += [
        (METHOD_NAMES[name], Line2D([], [], **line)) for name, line in REFERENCE_LINES.items() if name in methods
    ]
    legend(axes, ax, entries)
    return finish(axes, ax, show)


def _by_fold(table: pd.DataFrame, modality: str | None) -> pd.DataFrame:
    """The values averaged over seeds, with the ``group`` that colours each fold."""
    fold = [name for name in FOLD if name in table]
    if not fold or not {"method", "metric", "value"} <= set(table):
        raise ValueError("A table of scores needs the columns population, method, metric and value.")
    if table.empty:
        raise ValueError("There are no scores, because no query had treated cells to hold out. Run ntsc.tl.evaluate.")
    table = of_modality(table, modality).astype(dict.fromkeys([*fold, "method", "metric"], str))
    folds = table.groupby(["metric", "method", *fold], sort=False, dropna=False)["value"].mean().reset_index()
    return folds.assign(group=folds[fold[0]])


def _draw_metric(panel: Axes, metric: str, folds: pd.DataFrame, methods: list[str], colours: dict[str, str]) -> None:
    # A few entries that barely respond have errors many times those of the rest.
    many = folds["method"].value_counts().max() > MANY_FOLDS
    means = folds.groupby("method")["value"].agg("median" if many else "mean").reindex(methods)
    values = (
        folds["value"].clip(upper=max(folds["value"].quantile(0.95), 1.2 * means.max())) if many else folds["value"]
    )
    panel.barh(range(len(methods)), means, height=0.72, color="0.87")
    offsets = dict(zip(colours, np.linspace(-0.3, 0.3, len(colours) + 2)[1:-1], strict=True))
    places = folds["method"].map(methods.index) + folds["group"].map(offsets)
    crowded = len(folds) > 100 * len(methods)
    shades = folds["group"].map(colours).tolist()
    panel.scatter(values, places, c=shades, s=2 if crowded else 16, lw=0, zorder=3, rasterized=crowded)
    for place in np.flatnonzero(means.isna()).tolist():
        style: dict[str, Any] = {"va": "center", "size": "x-small", "color": "0.5"}
        panel.text(0.06, place, "not scored", transform=panel.get_yaxis_transform(), **style)
    for method, line in REFERENCE_LINES.items():
        if np.isfinite(means.get(method, np.nan)):
            panel.axvline(means[method], **line)
    direction = {True: "Lower is better", False: "Higher is better", None: ""}[lower_is_better(metric)]
    label_rows(panel, [METHOD_NAMES.get(name, name) for name in methods])
    panel.set(
        title=METRIC_NAMES.get(metric, plain(metric)), xlabel=f"Median. {direction}".strip(". ") if many else direction
    )
    panel.use_sticky_edges = False
    panel.locator_params("x", nbins=4)
