"""The commands that score methods against held-out cells: on the user's data, and as in the paper."""

# ruff: noqa: B008  The default options are frozen.

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import ntsc
from ntsc._cli.inputs import Data, DataSource, FcsOptions
from ntsc._cli.options import (
    Common,
    Experiment,
    Features,
    MaskVar,
    MatrixOptions,
    Methods,
    QueryOptions,
    Report,
    Rows,
    Seed,
    given,
    read_features,
)
from ntsc._cli.outputs import PAGE, PICTURE, TABLE, check_destinations, conclude, name_outputs, write_csv
from ntsc._cli.terminal import print_table
from ntsc._files import atomic

HoldOut = Literal["population", "sample", "pair", "treatment", "dose", "time", "combination"]


def evaluate(
    data: Data,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o", help="Write every score to this .csv file.")] = None,
    report: Report = None,
    hold_out: Annotated[HoldOut, Parameter(help="What to hold out in turn.")] = "population",
    method: Methods = None,
    metric: Annotated[list[str] | None, Parameter(help="A metric, such as mmd; repeat for more.")] = None,
    max_cells: Annotated[int, Parameter(help="The cells of each arm that are used at most.")] = 500,
    n_seeds: Annotated[int, Parameter(help="How often to repeat each fold.")] = 1,
    n_jobs: Annotated[int | None, Parameter(help="Folds to run at once.")] = None,
    columns: Experiment,
    question: QueryOptions = QueryOptions(),
    treatment_features: Features = None,
    matrix: MatrixOptions = MatrixOptions(),
    mask_var: MaskVar = None,
    rows: Rows = "cells",
    fcs: FcsOptions = FcsOptions(),
    seed: Seed = 0,
    common: Common = Common(),
) -> None:
    """Hold out part of the data in turn, and score NTNet beside other methods."""
    source = DataSource(data, fcs)
    inputs = [*source.files(), treatment_features]
    check_destinations(inputs, (output, TABLE), (report, PAGE), overwrite=common.overwrite)
    options = columns.keywords() | question.keywords(columns.sample_key) | matrix.keywords()
    options |= given(methods=method, metrics=metric, hold_out=hold_out, max_cells=max_cells, mask_var=mask_var)
    options |= {"rows": rows, "treatment_features": read_features(treatment_features)}
    # Scores name no gene.
    options.pop("gene_symbols", None)
    adata = source.open(matrix.scale)
    scores = ntsc.tl.evaluate(adata, **options, n_seeds=n_seeds, n_jobs=n_jobs, device=common.device, rng=seed)
    if output:
        write_csv([scores], output, overwrite=common.overwrite)
    conclude(adata, "ntnet_evaluation", common, report)
    name_outputs(common, output, report)


def reproduce(
    result: Annotated[Literal["table2", "table3", "figure3"], Parameter(help="Which result of the paper.")],
    /,
    *,
    data: Annotated[
        list[str] | None,
        Parameter(help="A number from 1 to 8 for table2; NAME=PATH, or NAME to download, for table3. Repeat for more."),
    ] = None,
    method: Methods = None,
    seeds: Annotated[int, Parameter(help="How many seeds.")] = 5,
    folder: Annotated[Path | None, Parameter(help="Keep each run here as it finishes, and resume from it.")] = None,
    output: Annotated[Path | None, Parameter(alias="-o", help="A .csv; for figure3 also .png, .pdf or .svg.")] = None,
    common: Common = Common(),
) -> None:
    """Run a table or figure of the NTNet paper."""
    data = data or []
    named = {name: Path(path) if path else None for name, _, path in (each.partition("=") for each in data)}
    suffixes = TABLE + PICTURE if result == "figure3" else TABLE
    check_destinations(list(named.values()), (output, suffixes), overwrite=common.overwrite)
    options = given(methods=method, seeds=seeds, folder=folder)
    if result == "figure3":
        if output is None or data:
            raise ValueError("figure3 takes no --data, and needs an --output, such as figure3.png.")
        table = ntsc.experiments.figure3(**options)
    elif result == "table2":
        if not all(each.isdecimal() for each in data):
            raise ValueError(f"For table2, --data takes a number from 1 to 8, not {' '.join(data)!r}.")
        numbers = given(datasets=[int(each) for each in data] or None)
        table = ntsc.experiments.table2(**numbers, **options, device=common.device)
    else:
        table = ntsc.experiments.table3(named or None, **options, device=common.device)

    if output and output.suffix.lower() in PICTURE:
        with atomic(output, overwrite=common.overwrite) as scratch:
            ntsc.experiments.plot_figure3(table).savefig(scratch, dpi=200)
    elif output:
        write_csv([table], output, overwrite=common.overwrite)
    if result != "figure3" and not common.quiet:
        title = f"{table['metric'].iloc[0]}: mean ± deviation over seeds [as published]"
        print_table(title, ntsc.experiments.summary(table).rename_axis("method").reset_index())
    name_outputs(common, output)
