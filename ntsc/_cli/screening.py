"""The command that completes a screen."""

# ruff: noqa: B008  The default options are frozen.

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import ntsc
from ntsc._cli.inputs import Data, DataSource, FcsOptions
from ntsc._cli.options import (
    QUESTION,
    Common,
    Experiment,
    Features,
    Genes,
    MaskVar,
    MatrixOptions,
    Report,
    Rows,
    read_features,
)
from ntsc._cli.outputs import PAGE, STORE, TABLE, check_destinations, conclude, name_outputs, write_csv
from ntsc._cli.terminal import print_table
from ntsc._errors import check_integer

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

LINES_AT_ONCE = 2**18


def screen(
    data: Data,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o", help="The .h5ad or .zarr with each entry's change and interval.")],
    entries: Annotated[Path | None, Parameter(help="Also write each entry's verdict to this .csv file.")] = None,
    genes: Genes = None,
    report: Report = None,
    suggest: Annotated[int | None, Parameter(help="Name this many entries to measure next.")] = None,
    columns: Experiment,
    query: Annotated[
        Path | None,
        Parameter(group=QUESTION, help="A table with population, treatment, and any dose and time. By default all."),
    ] = None,
    treatment_features: Features = None,
    matrix: MatrixOptions = MatrixOptions(),
    mask_var: MaskVar = None,
    rows: Rows = "cells",
    fcs: FcsOptions = FcsOptions(),
    common: Common = Common(),
) -> None:
    """Fill in the entries of a screen that were not measured, and say which to measure next."""
    from ntsc.datasets._tables import read_table

    source = DataSource(data, fcs)
    outputs = [(output, STORE), (entries, TABLE), (genes, TABLE), (report, PAGE)]
    check_destinations([*source.files(), query, treatment_features], *outputs, overwrite=common.overwrite)
    if suggest is not None:
        check_integer("--suggest", suggest, 1)
    options = columns.keywords() | matrix.keywords()
    options |= {"query": query and read_table(query), "treatment_features": read_features(treatment_features)}
    completed = ntsc.tl.complete_screen(source.open(matrix.scale), **options, mask_var=mask_var, rows=rows)

    _write_store(completed, output, overwrite=common.overwrite)
    suggested = ntsc.tl.suggest(completed, n=suggest) if suggest else None
    if entries:
        write_csv([_with_ranks(completed.obs, suggested)], entries, overwrite=common.overwrite)
    if genes:
        write_csv(_by_gene(completed, matrix.gene_symbols), genes, overwrite=common.overwrite)
    conclude(completed, "screen", common, report)
    if suggested is not None and not common.quiet:
        print_table("Measure next" if len(suggested) else "Measure next: nothing, as all is measured", suggested)
    name_outputs(common, output, entries, genes, report)


def _write_store(completed: AnnData, path: Path, *, overwrite: bool) -> None:
    from anndata.io import write_elem

    from ntsc._reading.writer import block_writer

    with block_writer(path, completed.shape, overwrite=overwrite) as writer:
        writer.append(completed.X)
        writer.annotate(completed)
        for slot in ("layers", "obsm", "varm"):
            # In anndata, X is the layer None.
            write_elem(writer.root, slot, {name: each for name, each in getattr(completed, slot).items() if name})


def _with_ranks(obs: pd.DataFrame, suggested: pd.DataFrame | None) -> pd.DataFrame:
    if suggested is None:
        return obs
    ranks = suggested[["gain"]].assign(suggested=range(1, len(suggested) + 1))
    return obs.join(ranks[["suggested", "gain"]].astype({"suggested": "Int64"}))


def _by_gene(completed: AnnData, gene_symbols: str | None) -> Iterator[pd.DataFrame]:
    """A line for each entry and gene, in parts, since the whole could fill the memory."""
    import pandas as pd

    from ntsc._design.labels import gene_names

    genes = pd.DataFrame({"gene": pd.Categorical(gene_names(completed.var, gene_symbols))})
    entries = completed.obs.filter(["population", "sample", "treatment", "dose", "time", "measured", "verdict"])
    values = {"change": completed.X, "lower": completed.layers["lower"], "upper": completed.layers["upper"]}
    step = max(1, LINES_AT_ONCE // len(genes))
    for start in range(0, len(entries), step):
        part = slice(start, start + step)
        table = entries.iloc[part].merge(genes, how="cross")
        yield table.assign(**{name: each[part].ravel() for name, each in values.items()})
