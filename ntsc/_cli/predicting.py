"""The commands that predict cells, and those that save and apply a model."""

# ruff: noqa: B008  The default options are frozen.

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import ntsc
from ntsc._cli.inputs import Data, DataSource, FcsOptions
from ntsc._cli.options import (
    VALUES,
    Common,
    Experiment,
    Genes,
    MaskVar,
    MatrixOptions,
    ObsOptions,
    PredictionOptions,
    Report,
    Rows,
    Seed,
    SourceOptions,
)
from ntsc._cli.outputs import PAGE, STORE, TABLE, check_destinations, conclude, name_outputs, write_csv
from ntsc._cli.terminal import printable
from ntsc._errors import listed
from ntsc._settings import warn

Output = Annotated[Path, Parameter(alias="-o", help="The .h5ad or .zarr for the predicted cells and their tables.")]
Method = Annotated[Literal["contextual", "paper"], Parameter(help="paper is NTNet as published.")]
LogBase = Annotated[
    float | None, Parameter(group=VALUES, help="The base of rows that are log fold changes, such as 2 for DESeq2's.")
]


def demo(*, report: Report = None, seed: Seed = 0, common: Common = Common()) -> None:
    """Predict and score each cell type of a small simulation, offline."""
    check_destinations([], (report, PAGE), overwrite=common.overwrite)
    adata = ntsc.datasets.toy()
    if not common.quiet:
        print(
            f"Simulated {adata.n_obs:,} cells by {adata.n_vars} genes. Each cell type is predicted from the others.\n"
        )
    ntsc.tl.ntnet_predict(adata, "condition", "cell_type", sample_key="donor", device=common.device, rng=seed)
    conclude(adata, "ntnet", common, report, title="ntsc demo, on simulated data")
    name_outputs(common, report)


def predict(
    data: Data,
    /,
    *,
    output: Output,
    genes: Genes = None,
    report: Report = None,
    method: Method = "contextual",
    model: Annotated[Path | None, Parameter(help="A file from `ntsc fit`, to skip training.")] = None,
    columns: Experiment,
    question: PredictionOptions = PredictionOptions(),
    matrix: MatrixOptions = MatrixOptions(),
    mask_var: MaskVar = None,
    fcs: FcsOptions = FcsOptions(),
    seed: Seed = 0,
    common: Common = Common(),
) -> None:
    """Predict treated cells from control cells, and stream them to a file.

    Without a query, the populations that lack the treatment are predicted or, if none does, each in turn.
    """
    settings = {"mask_var": mask_var, "method": method, "rng": seed}
    _predict(DataSource(data, fcs), model, output, genes, report, columns, question, matrix, common, settings)


def fit(
    data: Data,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o", help="The model file, such as model.safetensors.")],
    method: Method = "contextual",
    columns: Experiment,
    sources: SourceOptions = SourceOptions(),
    matrix: MatrixOptions = MatrixOptions(),
    mask_var: MaskVar = None,
    rows: Rows = "cells",
    log_base: LogBase = None,
    fcs: FcsOptions = FcsOptions(),
    seed: Seed = 0,
    common: Common = Common(),
) -> None:
    """Learn every treatment of a data set, and save the model."""
    source = DataSource(data, fcs)
    check_destinations(source.files(), (output, ()), overwrite=common.overwrite)
    if output.suffix.lower() in STORE:
        raise ValueError(f"A model is no AnnData. Name it '{output.with_suffix('.safetensors')}', for example.")
    options = columns.keywords() | sources.keywords(columns.sample_key) | matrix.keywords()
    model = ntsc.NTNet(method, rng=seed, device=common.device)
    model.fit(source.open(matrix.scale), **options, mask_var=mask_var, rows=rows, log_base=log_base)
    model.save(output, overwrite=common.overwrite)
    if not common.quiet:
        print(printable(f"Learned {listed(model.treatments)} on {len(model.genes):,} genes."))
    name_outputs(common, output)


def apply(
    model: Annotated[Path, Parameter(help="A file from `ntsc fit` or NTNet.save.")],
    data: Data,
    /,
    *,
    output: Output,
    genes: Genes = None,
    report: Report = None,
    columns: ObsOptions = ObsOptions(),
    question: PredictionOptions = PredictionOptions(),
    matrix: MatrixOptions = MatrixOptions(),
    fcs: FcsOptions = FcsOptions(),
    common: Common = Common(),
) -> None:
    """Predict new cells with a saved model, and stream them to a file.

    Columns, layer and control label are by default those of training.
    """
    _predict(DataSource(data, fcs), model, output, genes, report, columns, question, matrix, common, {})


def _predict(
    source: DataSource,
    model_file: Path | None,
    output: Path,
    genes: Path | None,
    report: Path | None,
    columns: ObsOptions,
    question: PredictionOptions,
    matrix: MatrixOptions,
    common: Common,
    settings: dict[str, Any],
) -> None:
    inputs = [*source.files(), model_file, question.treatment_features, question.gene_map]
    check_destinations(inputs, (output, STORE), (genes, TABLE), (report, PAGE), overwrite=common.overwrite)
    model = ntsc.NTNet.load(model_file, device=common.device) if model_file else None
    trained = model.fitted.columns if model else columns
    options = columns.keywords() | question.keywords(columns.sample_key or trained.sample_key) | matrix.keywords()
    adata = source.open(matrix.scale)
    if columns.condition_key is None and trained.condition_key not in adata.obs:
        warn(f"obs has no column {trained.condition_key!r}, so all cells count as controls. See --condition-key.")
    options |= settings | {"known": question.known_cells(adata), "model": model, "device": common.device}
    ntsc.tl.ntnet_predict(adata, **options, output=output, overwrite=common.overwrite)

    predicted = ntsc.open_backed(output)
    if genes:
        write_csv([ntsc.get.response(predicted)], genes, overwrite=common.overwrite)
    conclude(predicted, "ntnet", common, report)
    name_outputs(common, output, genes, report)
