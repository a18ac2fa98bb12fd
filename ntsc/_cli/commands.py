"""The command line. Each command only calls the public functions, which are imported once it runs."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

import ntsc
from ntsc._cli.options import CellOptions, Common, Experiment, Queries, parse_doses
from ntsc._cli.terminal import check_destinations, complain, print_table, printable, run, write_csv
from ntsc._files import atomic
from ntsc._settings import warn

if TYPE_CHECKING:
    from anndata import AnnData

Input = Annotated[Path, Parameter(help="An .h5ad, .h5mu, FILE.h5mu/MODALITY or zarr store. It is never changed.")]
Output = Annotated[Path, Parameter(alias="-o", help="The .h5ad or .zarr for the predicted cells and their tables.")]
Report = Annotated[Path | None, Parameter(help="Also write the results as one self-contained .html page.")]
Dose = Annotated[list[str] | None, Parameter(help="The dose to predict at, or TREATMENT=NUMBER for each treatment.")]
Method = Annotated[Literal["contextual", "paper"], Parameter(help="paper is NTNet as published.")]
Methods = Annotated[list[str] | None, Parameter(help="A method to score, such as ntnet or scgen; repeat for more.")]
Seed = Annotated[int, Parameter(alias="--rng", help="Seeds training and every random draw.")]

STORE, PAGE, TABLE, PICTURE = (".h5ad", ".zarr"), (".html", ".htm"), (".csv",), (".png", ".pdf", ".svg")

app = App(
    name="ntsc",
    help=ntsc.__doc__,
    version=ntsc.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), json_list=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    os.environ.setdefault("MPLBACKEND", "agg")
    misused = False

    def command() -> None:
        nonlocal misused
        try:
            app(arguments, exit_on_error=False, print_error=False)
        except CycloptsError as error:
            misused = True
            complain("error", f"{error} See --help.")

    return run(command) or 2 * misused


@app.command(sort_key=0)
def demo(*, report: Report = None, seed: Seed = 0, common: Common | None = None) -> None:
    """Predict and score each cell type of a small simulation, offline."""
    common = common or Common()
    check_destinations([], (report, PAGE), overwrite=common.overwrite)
    adata = ntsc.datasets.toy()
    if not common.quiet:
        print(
            f"Simulated {adata.n_obs:,} cells by {adata.n_vars} genes. Each cell type is predicted from the others.\n"
        )
    ntsc.tl.ntnet_predict(adata, "condition", "cell_type", sample_key="donor", device=common.device, rng=seed)
    _conclude(adata, "ntnet", common, report, title="ntsc demo, on simulated data")


@app.command(sort_key=1)
def predict(
    data: Input,
    /,
    *,
    experiment: Experiment,
    output: Output,
    queries: Queries | None = None,
    cells: CellOptions | None = None,
    dose: Dose = None,
    method: Method = "contextual",
    model: Annotated[Path | None, Parameter(help="A file from `ntsc fit`, to skip training.")] = None,
    seed: Seed = 0,
    report: Report = None,
    common: Common | None = None,
) -> None:
    """Predict treated cells from control cells, and stream them to a file.

    Without a query, the populations that lack the treatment are predicted or, if none does, each in turn.
    """
    queries, cells, common = queries or Queries(), cells or CellOptions(), common or Common()
    check_destinations([data, model], (output, STORE), (report, PAGE), overwrite=common.overwrite)
    options = {**asdict(experiment), **cells.keywords(), "query": queries.selection(cells), "dose": parse_doses(dose)}
    adata, fitted = ntsc.open_backed(data), model and ntsc.NTNet.load(model, device=common.device)
    _stream(adata, output, report, common, **options, method=method, model=fitted, rng=seed)


@app.command(sort_key=2)
def evaluate(
    data: Input,
    /,
    *,
    experiment: Experiment,
    output: Annotated[Path | None, Parameter(alias="-o", help="Write every score to this .csv file.")] = None,
    queries: Queries | None = None,
    cells: CellOptions | None = None,
    hold_out: Annotated[Literal["population", "sample"], Parameter(help="What to hold out in turn.")] = "population",
    method: Methods = None,
    metric: Annotated[list[str] | None, Parameter(help="A metric, such as mmd; repeat for more.")] = None,
    max_cells: Annotated[int, Parameter(help="The cells of each arm that are used at most.")] = 500,
    n_seeds: Annotated[int, Parameter(help="How often to repeat each fold.")] = 1,
    n_jobs: Annotated[int | None, Parameter(help="Folds to run at once.")] = None,
    seed: Seed = 0,
    report: Report = None,
    common: Common | None = None,
) -> None:
    """Hold out each population in turn, and score NTNet beside other methods."""
    queries, cells, common = queries or Queries(), cells or CellOptions(), common or Common()
    check_destinations([data], (output, TABLE), (report, PAGE), overwrite=common.overwrite)
    options = {**asdict(experiment), **cells.keywords(), **_given(methods=method, metrics=metric)}
    options |= {"query": queries.selection(cells), "hold_out": hold_out, "max_cells": max_cells, "n_seeds": n_seeds}
    adata = ntsc.open_backed(data)
    scores = ntsc.tl.evaluate(adata, **options, n_jobs=n_jobs, device=common.device, rng=seed)
    if output:
        write_csv(scores, output, overwrite=common.overwrite)
    _conclude(adata, "ntnet_evaluation", common, report, output)


@app.command(sort_key=3)
def fit(
    data: Input,
    /,
    *,
    experiment: Experiment,
    output: Annotated[Path, Parameter(alias="-o", help="The model file, such as model.safetensors.")],
    cells: CellOptions | None = None,
    method: Method = "contextual",
    seed: Seed = 0,
    common: Common | None = None,
) -> None:
    """Learn every treatment of a data set, and save the model."""
    cells, common = cells or CellOptions(), common or Common()
    check_destinations([data], (output, ()), overwrite=common.overwrite)
    if output.suffix.lower() in STORE:
        raise ValueError(f"A model is no AnnData. Name it '{output.with_suffix('.safetensors')}', for example.")
    adata, model = ntsc.open_backed(data), ntsc.NTNet(method, rng=seed, device=common.device)
    model.fit(adata, **asdict(experiment), **cells.keywords()).save(output, overwrite=common.overwrite)
    if not common.quiet:
        print(printable(f"Learned {', '.join(model.treatments)} on {len(model.genes):,} genes."))
    _name_outputs(common, output)


@app.command(sort_key=4)
def apply(
    model: Annotated[Path, Parameter(help="A file from `ntsc fit` or NTNet.save.")],
    data: Input,
    /,
    *,
    output: Output,
    condition_key: Annotated[str | None, Parameter(help="The column of obs with the conditions.")] = None,
    celltype_key: Annotated[str | None, Parameter(help="The column of obs with the populations.")] = None,
    control: Annotated[str | None, Parameter(help="The label of the control cells.")] = None,
    queries: Queries | None = None,
    cells: CellOptions | None = None,
    dose: Dose = None,
    report: Report = None,
    common: Common | None = None,
) -> None:
    """Predict new cells with a saved model, and stream them to a file.

    Columns, layer and control label are by default those of training.
    """
    queries, cells, common = queries or Queries(), cells or CellOptions(), common or Common()
    check_destinations([data, model], (output, STORE), (report, PAGE), overwrite=common.overwrite)
    doses, fitted, adata = parse_doses(dose), ntsc.NTNet.load(model, device=common.device), ntsc.open_backed(data)
    trained = fitted.fitted.columns
    options = {"control": trained.control if control is None else control}
    for name, given, label in (("condition", condition_key, options["control"]), ("celltype", celltype_key, "all")):
        key = options[f"{name}_key"] = given or getattr(trained, f"{name}_key")
        if given is None and key not in adata.obs:
            warn(f"obs has no column {key!r}, so all cells are labelled {label!r}. See --{name}-key.")
            adata.obs[key] = label
    if cells.sample_key is None and trained.sample_key in adata.obs:
        cells.sample_key = trained.sample_key
    query = queries.selection(cells)
    _stream(adata, output, report, common, **options, **cells.keywords(), query=query, dose=doses, model=fitted)


@app.command(sort_key=5)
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
    common: Common | None = None,
) -> None:
    """Run a table or figure of the NTNet paper."""
    common, data = common or Common(), data or []
    named = {name: Path(path) if path else None for name, _, path in (each.partition("=") for each in data)}
    suffixes = TABLE + PICTURE if result == "figure3" else TABLE
    check_destinations(list(named.values()), (output, suffixes), overwrite=common.overwrite)
    options = _given(methods=method, seeds=seeds, folder=folder)
    if result == "figure3":
        if output is None or data:
            raise ValueError("figure3 takes no --data, and needs an --output, such as figure3.png.")
        table = ntsc.experiments.figure3(**options)
    elif result == "table2":
        if not all(each.isdecimal() for each in data):
            raise ValueError(f"For table2, --data takes a number from 1 to 8, not {' '.join(data)!r}.")
        numbers = _given(datasets=[int(each) for each in data] or None)
        table = ntsc.experiments.table2(**numbers, **options, device=common.device)
    else:
        table = ntsc.experiments.table3(named or None, **options, device=common.device)

    if output and output.suffix.lower() in PICTURE:
        with atomic(output, overwrite=common.overwrite) as scratch:
            ntsc.experiments.plot_figure3(table).savefig(scratch, dpi=200)
    elif output:
        write_csv(table, output, overwrite=common.overwrite)
    if result != "figure3" and not common.quiet:
        title = f"{table['metric'].iloc[0]}: mean ± deviation over seeds [as published]"
        print_table(title, ntsc.experiments.summary(table).rename_axis("method").reset_index())
    _name_outputs(common, output)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _stream(adata: "AnnData", output: Path, report: Path | None, common: Common, **options: Any) -> None:
    ntsc.tl.ntnet_predict(adata, **options, device=common.device, output=output, overwrite=common.overwrite)
    _conclude(ntsc.open_backed(output), "ntnet", common, report, output)


def _conclude(
    adata: "AnnData",
    key: str,
    common: Common,
    report: Path | None,
    output: Path | None = None,
    title: str | None = None,
) -> None:
    from ntsc._report.summary import summary

    if report:
        from ntsc.report import write_report

        write_report(adata, report, key=key, title=title, overwrite=common.overwrite)
    if not common.quiet:
        for heading, table in summary(adata, key=key).items():
            print_table(heading, table)
    _name_outputs(common, output, report)


def _name_outputs(common: Common, *paths: Path | None) -> None:
    for path in paths:
        if path and not common.quiet:
            print(printable(f"Wrote {path}"))
