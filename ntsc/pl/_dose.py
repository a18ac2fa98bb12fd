"""The response along the dose."""

import warnings

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ntsc._design.labels import check_anndata
from ntsc._design.wanted import choose_labels
from ntsc._errors import check_integer
from ntsc._model.ntnet import NTNet
from ntsc._model.question import Request
from ntsc._reading.multimodal import as_anndata
from ntsc._reading.reader import MatrixChoice
from ntsc.pl._docs import documented_plot
from ntsc.pl._dose_curves import AS_TRAINED, DoseCurves
from ntsc.pl._figure import BLACK, GREY, AxesLike, Drawn, category_colours, dot, finish, legend, panels, plain
from ntsc.pl._result import Genes

STEPS_BETWEEN_DOSES = 3
MOST_STEPS = 12


@documented_plot()
def dose_response(
    adata: AnnData,
    model: NTNet,
    genes: Genes = None,
    *,
    treated: object = None,
    time: float | None = None,
    query: object = None,
    gene_symbols: str | None = None,
    modality: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    max_cells: int = 300,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw each population's predicted change against the dose, with its 90% band and a panel for each gene.

    Dotted lines mark the doses that the model saw. Circles are the changes of any treated cells in `adata`, which test
    the model only if it was not trained on them. A curve is dashed if trust is poor at the highest dose.

    Parameters
    ----------
    adata
        Control cells, and any treated ones, with the columns of ``obs`` that the model was fitted with. Changes are
        drawn on its scale.
    model
        An :class:`~ntsc.NTNet` that was fitted with `dose_key`.
    genes
        The genes to draw. By default, the three with the largest predicted change at the highest dose.
    treated
        One treatment. It may be left out if the model has only one.
    {time}
    query
        The populations to draw. By default all.
    gene_symbols
        A column of ``var`` by which genes are named, chosen and matched with the model's.
    {modality}
    layer
        The layer to read. By default that of training, if `adata` has it.
    {use_raw}
    max_cells
        The cells of each population, sample and dose that are used at most. The band is for that many.
    {ax}
    {show}

    Returns
    -------
    None if the figure is shown. Otherwise its axes, as a list if there are several.

    Examples
    --------
    >>> import ntsc
    >>> cells = ntsc.datasets.toy_screen(900, 100, n_treatments=1, n_types=2, doses=[1, 100])
    >>> model = ntsc.NTNet().fit(cells, "condition", "cell_type", dose_key="dose")
    >>> ntsc.pl.dose_response(cells, model, "gene7", show=False).get_xscale()
    'log'
    """
    adata = as_anndata(adata)
    check_anndata(adata)
    check_integer("max_cells", max_cells, 2)
    if not isinstance(model, NTNet) or model.fitted.columns.dose_key is None:
        raise ValueError("A dose response needs a model that knows the doses: NTNet().fit(..., dose_key=...).")
    treatment, *others = choose_labels(treated, model.treatments)
    pairs = model.fitted.pairs
    seen = np.unique(pairs["dose"][pairs["condition"] == treatment])
    if others or not len(seen):
        raise ValueError("A dose response is drawn for one treatment that the model saw. Name one with treated=.")
    doses, logarithmic = _grid(seen)
    choice = MatrixChoice(layer, use_raw, gene_symbols=gene_symbols)
    with warnings.catch_warnings():
        # Low doses have no response to trust. The verdict at the highest is drawn instead.
        warnings.filterwarnings("ignore", "Trust in this prediction|The dose")
        found = DoseCurves(adata, model, Request(AS_TRAINED, choice, treatment, time=time, query=query), max_cells)
        # Missing genes have been warned of by now.
        warnings.filterwarnings("ignore", ".* genes are missing")
        highest = found.predict(doses[-1])
        tables = {doses[-1]: highest.response()}
        rows, unit = highest.shown(tables[doses[-1]]["change"], genes, 3, modality, sets=False)
        tables |= {dose: found.predict(dose).response() for dose in doses[:-1]}
        observed = {dose: found.observed(highest, dose) for dose in found.given_doses}

    colours = category_colours(adata, model.fitted.columns.celltype_key, highest.queries)
    poor = highest.trust["verdict"] == "poor"
    axes = panels(len(rows), ax, size=(3.2, 3.1))
    for panel, gene in zip(axes, rows, strict=True):
        panel.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        for dose in seen:
            panel.axvline(dose, color="0.7", linestyle=":", linewidth=0.9, zorder=0)
        curves = pd.DataFrame([tables[dose].loc[gene] for dose in doses])
        for name, colour in colours.items():
            panel.fill_between(doses, curves["lower", name], curves["upper", name], color=colour, alpha=0.15, lw=0)
            panel.plot(doses, curves["change", name].to_numpy(), color=colour, linestyle="--" if poor[name] else "-")
            points = pd.Series({dose: table.at[gene, name] for dose, table in observed.items()}, dtype=float).dropna()
            panel.plot(points.index, points.to_numpy(), "o", color=colour, markerfacecolor="white", markersize=5)
        panel.set(title=plain(gene), xscale="log" if logarithmic else "linear", ylabel=f"Change in mean {unit}")
        panel.set(xlabel=f"{plain(treatment)}, {plain(model.fitted.columns.dose_key)}")
        panel.xaxis.set_major_formatter("{x:g}")
    entries: list[tuple[str, Artist]] = [(name, Line2D([], [], color=colour)) for name, colour in colours.items()]
    entries.append(("90% interval", Patch(color=GREY, alpha=0.3, linewidth=0)))
    entries.append(("Dose in training", Line2D([], [], color="0.7", linestyle=":")))
    entries += [("Poor trust", Line2D([], [], color=BLACK, linestyle="--"))] if poor.any() else []
    entries += [("Observed", dot(BLACK, hollow=True))] if observed else []
    legend(axes, ax, entries)
    return finish(axes, ax, show)


def _grid(seen: np.ndarray) -> tuple[list[float], bool]:
    """The doses seen and some between them, and whether they span enough for a logarithmic axis."""
    logarithmic = bool(seen[-1] >= 20 * seen[0])
    knots = seen if logarithmic else np.append(0.0, seen)
    steps = int(np.clip(MOST_STEPS // (len(knots) - 1), 1, STEPS_BETWEEN_DOSES))
    between = (np.geomspace if logarithmic else np.linspace)(knots[:-1], knots[1:], steps, endpoint=False)
    return sorted([*between.ravel().tolist(), float(seen[-1])]), logarithmic
