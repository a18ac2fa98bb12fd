"""The response along the dose."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.lines import Line2D

from ntsc._cells import Matrix, moments, stack, to_csr, to_dense
from ntsc._design.labels import as_labels, check_anndata, check_labels, in_memory, lowest_keys
from ntsc._design.strata import Strata
from ntsc._design.wanted import choose_labels
from ntsc._model.ntnet import NTNet
from ntsc._reading.matrix import BlockMatrix
from ntsc._results.cells import with_genes_of
from ntsc.pl._figure import BLACK, AxesLike, Drawn, category_colours, dot, finish, legend, panels, plain
from ntsc.pl._result import check_count, find_genes, gene_labels, largest, unit

_STEPS_BETWEEN_DOSES, _MOST_STEPS = 3, 12


def dose_response(
    adata: AnnData,
    model: NTNet,
    genes: str | Iterable[str] | None = None,
    *,
    treated: object = None,
    query: object = None,
    gene_symbols: str | None = None,
    layer: str | None = None,
    max_cells: int = 300,
    ax: AxesLike = None,
    show: bool | None = None,
) -> Drawn:
    """Draw each population's predicted change against the dose, with a panel for each gene.

    Dotted lines mark the doses that the model saw, between which it interpolates. Circles are the changes of any
    treated cells in `adata`, which test the model only if it was not trained on them. The other parameters and the
    result are those of :func:`embedding`.

    Parameters
    ----------
    adata
        Control cells, and any treated ones, with the columns of ``obs`` that the model was fitted with.
    model
        An :class:`~ntsc.NTNet` that was fitted with `dose_key`.
    genes
        By default, the three with the largest predicted change at the highest dose.
    treated
        One treatment. It may be left out if the model has only one.
    query
        The populations to draw; by default all.
    gene_symbols
        A column of ``var`` with the genes' names.
    layer
        By default that of training.
    max_cells
        The cells of each population, sample and dose that are used at most.
    """
    check_anndata(adata)
    check_count("max_cells", max_cells, 2)
    if not isinstance(model, NTNet) or model.fitted.columns.dose_key is None:
        raise ValueError("A dose response needs a model that knows the doses: NTNet().fit(..., dose_key=...).")
    treatment, *others = choose_labels(treated, model.treatments)
    if others:
        raise ValueError("A dose response is drawn for one treatment. Name one with treated=.")
    fitted, labels = model.fitted, gene_labels(adata, gene_symbols)
    named = None if genes is None else find_genes(genes, labels)
    cells, arms = _sample(adata, model, treatment, query, layer, max_cells)
    scale, is_control = fitted.reference.scale, (arms["condition"] == fitted.columns.control).to_numpy()

    def means(x: Matrix, groups: pd.DataFrame) -> pd.DataFrame:
        x = scale.to_working(x, np.zeros(x.shape[0]), None)[0].x if scale.kind == "counts" else x
        rows = groups.groupby(["population", "dose"]).indices
        return pd.DataFrame([moments(x[each])[0] for each in rows.values()], pd.MultiIndex.from_tuples(rows))

    seen = np.unique(fitted.pairs.loc[fitted.pairs["condition"] == treatment, "dose"])
    doses, logarithmic = _grid(seen)
    controls, observed = cells[is_control].copy(), means(cells.X, arms)
    curves = pd.concat(
        means(model.predict(controls, treatment, dose=dose).X, arms[is_control].assign(dose=dose)) for dose in doses
    )
    base = observed.xs(0.0, level=1)
    curves, observed = curves.sub(base, level=0), observed.sub(base, level=0)
    columns = largest(curves.xs(doses[-1], level=1).abs().mean().to_numpy(), 3) if named is None else named

    colours = category_colours(adata, fitted.columns.celltype_key, base.index)
    axes = panels(len(columns), ax, size=(3.2, 3.1))
    for panel, gene in zip(axes, columns, strict=True):
        for dose in seen:
            panel.axvline(dose, color="0.7", linestyle=":", linewidth=0.9, zorder=0)
        for population, colour in colours.items():
            panel.plot(doses, curves.loc[population, gene].to_numpy(), color=colour)
            points = observed.loc[population, gene].drop(0.0)
            panel.plot(points.index, points.to_numpy(), "o", color=colour, markerfacecolor="none", markersize=5)
        panel.set(title=plain(labels[gene]), xscale="log" if logarithmic else "linear")
        panel.set(xlabel=f"{plain(treatment)}, {plain(fitted.columns.dose_key)}")
        panel.set(ylabel=f"Change in mean {unit(scale.kind)}")
        panel.xaxis.set_major_formatter("{x:g}")
    entries = [(population, Line2D([], [], color=colour)) for population, colour in colours.items()]
    entries.append(("Dose in training", Line2D([], [], color="0.7", linestyle=":")))
    legend(axes, ax, entries if is_control.all() else [*entries, ("Observed", dot(BLACK, hollow=True))])
    return finish(axes, ax, show)


def _grid(seen: np.ndarray) -> tuple[list[float], bool]:
    """The doses seen and some between them, and whether they span enough for a logarithmic axis."""
    logarithmic = bool(seen[-1] >= 20 * seen[0])
    knots = seen if logarithmic else np.append(0.0, seen)
    steps = int(np.clip(_MOST_STEPS // (len(knots) - 1), 1, _STEPS_BETWEEN_DOSES))
    between = (np.geomspace if logarithmic else np.linspace)(knots[:-1], knots[1:], steps, endpoint=False)
    return sorted([*between.ravel().tolist(), float(seen[-1])]), logarithmic


def _sample(
    adata: AnnData, model: NTNet, treatment: str, query: object, layer: str | None, max_cells: int
) -> tuple[AnnData, pd.DataFrame]:
    """Some control and treated cells of each population that has controls, in memory, and each cell's arm."""
    trained, obs = model.fitted.columns, in_memory(adata.obs)
    absent = [name for name in ("condition_key", "sample_key", "dose_key") if getattr(trained, name) not in obs]
    strata = Strata.read(adata, replace(trained, **dict.fromkeys(absent)))  # type: ignore[arg-type]
    table = strata.table
    is_control = table["condition"] == trained.control
    check_labels("control label", [trained.control], table["condition"])
    populations = table["population"][is_control].tolist()
    wanted = populations if query is None else as_labels(query) or populations
    check_labels("population in query", wanted, populations)
    used = table["population"].isin(wanted) & (is_control | ((table["condition"] == treatment) & (table["dose"] > 0)))
    keys = strata.cell_keys(adata, 0)
    each = (lowest_keys(np.flatnonzero(strata.of_cell == stratum), keys, max_cells) for stratum in table.index[used])
    rows = np.sort(np.concatenate(list(each)))
    if layer is None and model.fitted.layer in adata.layers:
        layer = model.fitted.layer
    matrix = BlockMatrix(adata, layer)
    x = stack(list(matrix.map(to_csr if matrix.sparse else to_dense, rows, dense=False, description="Reading cells")))
    cells = with_genes_of(adata, x, obs.iloc[rows].set_axis(rows.astype(str)).copy())
    return cells, table.iloc[strata.of_cell[rows]].reset_index(drop=True)
