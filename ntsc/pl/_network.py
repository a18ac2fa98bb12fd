"""Inside the network: one neuron's transform, and the training."""

from numbers import Integral

import numpy as np
from anndata import AnnData
from matplotlib.ticker import LogLocator, NullFormatter

from ntsc._errors import listed
from ntsc.pl._docs import documented_plot
from ntsc.pl._figure import BLACK, GREY, AxesLike, Drawn, category_colours, finish, legend, panels, plain
from ntsc.pl._result import Result

_BINS = 20


@documented_plot()
def neuron(
    adata: AnnData,
    index: int | None = None,
    *,
    query: object = None,
    key: str = "ntnet",
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw one neuron's transform in three panels, after Figure 2 of the NTNet paper.

    They are the histograms of the weighted sources, the quantile map that carries one into the other, and the query
    before and after it. The histograms come from the stored quantiles.

    Parameters
    ----------
    {adata}
    index
        The neuron of the bottleneck, from 0. By default, the one that the treatment moves most.
    query
        One query; by default the first.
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
    >>> [panel.get_title() for panel in ntsc.pl.neuron(adata, show=False)]
    ['Sources', 'Quantile map', 'type0']
    """
    result = Result.of(adata, key, query, most=None)
    if query is not None and len(result.queries) > 1:
        raise ValueError(f"A neuron is drawn for one query. Choose one of {listed(result.queries)}.")
    name = result.queries[0]
    colours = result.colours()
    table = result.of_queries(result.prediction.neurons)
    table = table[table["query"] == name]
    if table.empty:
        raise ValueError(
            f"No neuron's map was applied to {name!r}: its cells were moved by the estimated change alone."
        )
    moved = (table["source_treated"] - table["source_control"]).abs().groupby(table["neuron"]).mean()
    if index is None:
        index = int(moved.idxmax())
    if not isinstance(index, Integral) or index not in moved.index:
        raise ValueError(f"index must be a neuron from 0 to {len(moved) - 1}, not {index!r}.")
    table = table[table["neuron"] == index]

    sources, mapping, own = axes = panels(3, ax)
    groups = {
        "source_control": (sources, "Control", colours["control"]),
        "source_treated": (sources, "Treated", colours["held_out"]),
        "query_control": (own, "Control", colours["control"]),
        "query_predicted": (own, "Predicted", colours["predicted"]),
    }
    edges = np.histogram_bin_edges(table[list(groups)].to_numpy(), _BINS)
    entries = {}
    for group, (panel, label, colour) in groups.items():
        below = np.interp(edges, np.sort(table[group]), table["level"], left=0, right=1)
        below[[0, -1]] = 0, 1
        entries[label] = panel.stairs(np.diff(below), edges, fill=True, color=colour, alpha=0.6)
        panel.set(xlabel=f"Activation of neuron {index}", ylabel="Share of cells")
    sources.set_title("Sources")
    own.set_title(plain(name))
    mapping.plot(edges[[0, -1]], edges[[0, -1]], color=GREY, linestyle="--", linewidth=0.8)
    lines = {
        "Map of the sources": mapping.plot(table["source_control"], table["source_treated"], color=BLACK)[0],
        "Applied to the query": mapping.plot(
            table["query_control"], table["query_predicted"], "o", color=colours["predicted"], markersize=3
        )[0],
    }
    mapping.set(title="Quantile map", xlabel="Activation before", ylabel="Activation after")
    legend(axes, ax, [*entries.items(), *lines.items()])
    return finish(axes, ax, show)


@documented_plot()
def loss(
    adata: AnnData, *, query: object = None, key: str = "ntnet", ax: AxesLike = None, show: bool | None = None
) -> Drawn:
    """Draw the autoencoder's training loss, with a line for each fit.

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
    >>> ntsc.pl.loss(adata, show=False).get_ylabel()
    'Training loss'
    """
    result = Result.of(adata, key, query, most=None)
    table = result.of_queries(result.prediction.loss)
    if table.empty:
        raise ValueError("No network was trained for this result, so there is no loss to draw.")
    in_turn = bool(result.prediction.params.get("held_out_in_turn"))
    names = result.queries if in_turn else result.queries[:1]
    colours = category_colours(adata if in_turn else None, result.prediction.params["celltype_key"], names)
    (panel,) = axes = panels(1, ax, size=(4.2, 2.8))
    for name in names:
        own = table[table["query"] == name]
        panel.plot(own["step"], own["loss"], color=colours[name], linewidth=1)
    panel.set(xlabel="Step", ylabel="Training loss", yscale="log")
    panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panel.yaxis.set_major_formatter("{x:g}")
    panel.yaxis.set_minor_formatter(NullFormatter())
    if in_turn:
        legend(axes, ax, zip(names, panel.lines[-len(names) :], strict=True))
    return finish(axes, ax, show)
