"""The methods' scores, side by side."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.lines import Line2D

from ntsc._design.labels import as_labels, check_labels
from ntsc._report.summary import HEADLINE_METRICS, find_result
from ntsc.metrics import LOWER_IS_BETTER
from ntsc.pl._figure import BLACK, PALETTE, AxesLike, Drawn, category_colours, dot, finish, legend, panels, plain

_REFERENCES: dict[str, tuple[str, Literal["--", ":"]]] = {
    "no_change": ("No change", "--"),
    "noise_ceiling": ("Noise ceiling", ":"),
}
_FOLD = ("population", "dataset", "sample", "treatment", "dose")
_TITLES = {
    "mmd": "MMD, all genes",
    "mmd_pcs": "MMD, principal components",
    "mmd_degs": "MMD, responding genes",
    "energy_distance": "Energy distance",
    "change_error": "Error of the change",
    "change_correlation": "Correlation of the change",
    "r2_means": "R² of means",
    "r2_variances": "R² of variances",
    "zero_gap": "Gap in the share of zeros",
    "gene_correlation": "Gene-gene correlation",
    "mse": "Mean squared error",
}


def scores(
    adata: AnnData | pd.DataFrame,
    metrics: str | Iterable[str] | None = None,
    *,
    key: str | None = None,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw every method's scores beside no change and any noise ceiling, with a panel for each metric.

    A bar is the mean over folds, and a dot is one fold, averaged over seeds. The other parameters and the result are
    those of :func:`embedding`.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.evaluate` or :func:`ntsc.tl.ntnet_predict`, or is a table of scores.
    metrics
        By default ``mmd``, ``mmd_degs`` and ``change_error``; if it has none of them, its first three.
    key
        By default ``"ntnet_evaluation"`` if that is there, and otherwise ``"ntnet"``.
    """
    owner, celltype_key, table = None, None, adata
    if not isinstance(adata, pd.DataFrame):
        if key is None:
            key = "ntnet_evaluation" if "ntnet_evaluation" in getattr(adata, "uns", ()) else "ntnet"
        entry = find_result(adata, key)
        owner, celltype_key, table = adata, entry["params"]["celltype_key"], entry["scores"]
    fold = [name for name in _FOLD if name in table]
    if not fold or not {"method", "metric", "value"} <= set(table):
        raise ValueError("A table of scores needs the columns population, method, metric and value.")
    if table.empty:
        raise ValueError("There are no scores, because no query had treated cells to hold out. Run ntsc.tl.evaluate.")
    table = table.astype(dict.fromkeys([*fold, "method", "metric"], str))
    present = table["metric"].unique().tolist()
    default = [name for name in HEADLINE_METRICS if name in present] or present[:3]
    chosen = default if metrics is None else as_labels(metrics) or default
    check_labels("metric", chosen, present)
    methods = sorted(table["method"].unique(), key=lambda name: (name == "noise_ceiling", name == "no_change"))
    folds = table.groupby(["metric", "method", *fold], sort=False)["value"].mean().reset_index()
    groups = sorted(set(folds[fold[0]]))
    few = len(groups) <= len(PALETTE)
    colours = category_colours(owner, celltype_key, groups) if few else dict.fromkeys(groups, "0.3")
    offsets = dict(zip(groups, np.linspace(-0.3, 0.3, len(groups) + 2)[1:-1], strict=True))

    axes = panels(len(chosen), ax, size=(2.8 + 1.2 / min(3, len(chosen)), max(2.2, 1.1 + 0.3 * len(methods))), ncols=3)
    for panel, metric in zip(axes, chosen, strict=True):
        own = folds[folds["metric"] == metric]
        means = own.groupby("method")["value"].mean().reindex(methods)
        panel.barh(range(len(methods)), means, height=0.72, color="0.87")
        places = own["method"].map(methods.index) + own[fold[0]].map(offsets)
        panel.scatter(own["value"], places, c=own[fold[0]].map(colours).tolist(), s=16, linewidths=0, zorder=3)
        for method, (_, style) in _REFERENCES.items():
            if np.isfinite(means.get(method, np.nan)):
                panel.axvline(means[method], color=BLACK, linestyle=style, linewidth=0.9)
        lower = True if metric.startswith("mse") else LOWER_IS_BETTER.get(metric)
        direction = "" if lower is None else f"{'Lower' if lower else 'Higher'} is better"
        panel.set_yticks(range(len(methods)), map(plain, methods))
        panel.set(title=_TITLES.get(metric, plain(metric)), xlabel=direction, ylim=(len(methods) - 0.4, -0.6))
        if ax is None and not panel.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            panel.tick_params(labelleft=False)
        panel.use_sticky_edges = False
        panel.locator_params("x", nbins=4)
    entries = [(group, dot(colours[group])) for group in groups] if few else [("One fold", dot("0.3"))]
    for method, (label, style) in _REFERENCES.items():
        if method in methods:
            entries.append((label, Line2D([], [], color=BLACK, linestyle=style, linewidth=0.9)))
    legend(axes, ax, entries)
    return finish(axes, ax, show)
