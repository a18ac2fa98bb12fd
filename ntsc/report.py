"""A result as one self-contained HTML page."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

import ntsc
from ntsc import pl
from ntsc._cells import to_dense
from ntsc._design.labels import gene_names, in_memory
from ntsc._docs import documented
from ntsc._files import PathLike, atomic, check_writable
from ntsc._keys import ERROR_FACTORS
from ntsc._reading.multimodal import with_results
from ntsc._reading.origins import sources_of
from ntsc._report.markup import figure, folded, page, section, table
from ntsc._report.names import obvious_symbols
from ntsc._report.opening import opening
from ntsc._report.screens import ENTRY, entries_of, screen_symbols
from ntsc._report.summary import find_result, summary
from ntsc._results.prediction import Prediction
from ntsc.pl._result import MOST_ROWS, Result, largest

__all__ = ["write_report"]

MOST_PANELS = 12
TOP_ROWS = 15


@documented()
def write_report(
    adata: AnnData,
    path: PathLike,
    *,
    key: str = "ntnet",
    title: str | None = None,
    gene_symbols: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write a result as one HTML page, which has no script and loads nothing.

    It opens with what was predicted, how far to trust it, whether it beat the simple baselines and what was noticed
    in the data. The top genes, the tables and the plots follow.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.ntnet_predict` or :func:`ntsc.tl.evaluate`, or is what
        :func:`ntsc.tl.complete_screen` returned. A streamed file has no controls, so its page has no plot of cells.
    path
        The page, which appears only once it is whole.
    key
        The result's key in ``uns``; an evaluation's is by default ``"ntnet_evaluation"``.
    title
        The page's heading.
    gene_symbols
        A column of ``var`` by which genes are named. By default that of the result; without one, Ensembl ids give way
        to a column with a name such as ``symbol`` or ``gene_name``.
    {overwrite}

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query="type0")
    >>> ntsc.report.write_report(adata, "report.html")
    """
    reads = sources_of(adata)
    check_writable(path, overwrite=overwrite, reads=reads)
    adata = with_results(adata)
    result = find_result(adata, key)
    params = result["params"]
    sections = [section(heading, "", _at_most(each)) for heading, each in summary(adata, key=key).items()]
    if len(result.get("scores", ())):
        caption = "A bar is the mean over all that was held out, and a dot is one case."
        sections.append(figure("Scores", caption, partial(pl.scores, adata, key=key)))
    if "entries" in result:
        title = title or "Completed screen"
        sections = [*_of_screen(adata, gene_symbols), *sections]
    elif "trust" in result:
        title = title or f"Predicted {'reversal of' if params['reverse'] else 'response to'} {params['treated']}"
        var, _ = Prediction(**result).genes(adata, key)
        symbols = gene_symbols or params["gene_symbols"] or obvious_symbols(var)
        everything = Result.of(adata, key, None, symbols, most=None)
        sections = [sections[0], *_top_genes(everything), *sections[1:], *_plots(everything)]
    if len(result.get("skipped", ())):
        sections.append(section("Sources that were skipped", "", _at_most(result["skipped"])))
    settings = {name: ", ".join(map(str, np.ravel(value))) for name, value in params.items() if value is not None}
    listing = pd.DataFrame([each for each in sorted(settings.items()) if each[1]], columns=["setting", "value"])
    sections.append(section("Settings", "", folded("As resolved", table(listing))))
    text = page(title or "Evaluation of methods", opening(adata, key=key), sections)
    with atomic(path, overwrite=overwrite, reads=reads) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _at_most(frame: pd.DataFrame) -> str:
    """A long table is folded away."""
    return table(frame) if len(frame) <= 2 * TOP_ROWS else folded(f"{len(frame):,} rows", table(frame))


def _top_genes(result: Result) -> Iterator[str]:
    response = result.response(max_cells=5000)
    modalities = result.genes["modality"][result.genes["modelled"]].unique()
    for modality in modalities:
        genes = result.modelled(modality)
        tables: list[str] = []
        for name in result.queries[:MOST_ROWS]:
            own = response.xs(name, axis=1, level=1).reindex(genes.index).dropna(subset="change")
            top = own.iloc[largest(own["change"].to_numpy(), TOP_ROWS)].astype({"called": bool})
            top = top[["change", "lower", "upper", "called", "log2_fold_change", "observed"]].dropna(axis=1, how="all")
            label = f"{name}: {own['called'].sum():,.0f} of {len(own):,} called"
            tables.append(folded(label, table(top.rename_axis("gene").reset_index()), is_open=not tables))
        caption = (
            f"The largest predicted changes in mean {result.unit(genes)}, with 90% intervals. A gene is called if its"
            f" direction holds, at a false sign rate of 5%.{_cut_short(result, MOST_ROWS)}"
        )
        yield section(f"Top genes{f': {modality}' if len(modalities) > 1 else ''}", caption, "".join(tables))


def _plots(result: Result) -> Iterator[str]:
    named: dict[str, Any] = {"gene_symbols": result.gene_symbols}
    plots = [("Response", "The largest changes, with 90% intervals.", partial(pl.response, **named), MOST_PANELS)]
    if len(result.queries) > MOST_PANELS:
        plots.append(("Overview", "The largest changes in each query.", partial(pl.heatmap, **named), MOST_ROWS))
    observed = result.of_queries(result.prediction.response[result.prediction.response["observed"].notna()])
    if observed["query"].isin(result.queries[:MOST_PANELS]).any():
        plots.append(
            ("Agreement", "Each gene against the held-out cells.", partial(pl.agreement, **named), MOST_PANELS)
        )
    if result.has_cells and len(result.modelled(None)) > 1:
        plots.append(("Cells", "Each query, on its own principal components.", partial(pl.embedding), MOST_PANELS))
    plots.append(("Trust", "The expected error comes from leaving sources out in turn.", partial(pl.trust), MOST_ROWS))
    if len(result.prediction.weights):
        plots.append(("Sources", "Each source's share in each query's prediction.", partial(pl.weights), MOST_ROWS))
    for heading, caption, plot, most in plots:
        drawn = partial(plot, result.adata, key=result.key, query=result.queries[:most])
        yield figure(heading, caption + _cut_short(result, most), drawn)


def _cut_short(result: Result, most: int) -> str:
    return f" These are the first {most} of {len(result.queries)} queries." if len(result.queries) > most else ""


def _of_screen(screen: AnnData, gene_symbols: str | None) -> Iterator[str]:
    var = in_memory(screen.var)
    names = gene_names(var, screen_symbols(screen, gene_symbols) or obvious_symbols(var))
    caption = "The size of each response, clustered, and beside it what was measured and how far to trust the rest."
    yield figure("The grid", caption, partial(pl.screen, screen))
    entries = entries_of(screen)
    if ERROR_FACTORS in screen.obsm and not entries["measured"].all():
        caption = "Chosen together. The gain is the share of the remaining error that each is expected to remove."
        yield section("What to measure next", caption, table(ntsc.tl.suggest(screen)))
    for heading, measured in (("Largest predicted responses", False), ("Largest measured responses", True)):
        top = entries[entries["measured"] == measured].nlargest(TOP_ROWS, "size").sort_index()
        if top.empty:
            continue
        rows = top.index.to_numpy()
        matrices = (screen.X, screen.layers["lower"], screen.layers["upper"])
        change, lower, upper = (to_dense(in_memory(each[rows])) for each in matrices)
        marks = np.where((lower > 0) | (upper < 0), "*", "")
        top["top_genes"] = [
            ", ".join(f"{names[gene]} {values[gene]:+.2f}{own[gene]}" for gene in largest(values, 3))
            for values, own in zip(change, marks, strict=True)
        ]
        columns = [name for name in (*ENTRY, "size", "verdict", "expected_error", "top_genes") if name in top]
        caption = "The size is the root mean square of the changes. A star marks a gene whose 90% interval excludes 0."
        yield section(heading, caption, table(top.sort_values("size", ascending=False)[columns]))
