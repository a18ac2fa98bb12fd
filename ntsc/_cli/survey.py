"""What a data file seems to hold, from its labels and a few of its rows, and the command that suits it."""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._cli.inputs import DataSource, FcsOptions
from ntsc._cli.likely import likely_columns
from ntsc._cli.terminal import print_fields, print_table, printable
from ntsc._cli.wording import shell_command, with_options
from ntsc._design.arms import MIN_CELLS, Choice, Design, large_enough
from ntsc._design.labels import check_anndata, text_labels
from ntsc._design.strata import Columns, Strata
from ntsc._effects.measure import pairs_of
from ntsc._errors import listed
from ntsc._modalities.markers import FEWEST_GENES
from ntsc._reading.features import feature_types
from ntsc._reading.reader import MatrixChoice, MatrixSource
from ntsc._reading.row_kinds import check_rows
from ntsc._report.names import obvious_symbols
from ntsc.datasets._fcs import find_files
from ntsc.datasets._fcs_file import read_keywords
from ntsc.datasets._formats import files_in

MOST_LINES = 20
MOST_CONDITIONS = 6
"""More conditions than this do not fit side by side."""


def with_likely_options(source: DataSource) -> DataSource:
    """For FCS files, the instrument's usual cofactor, and the sample sheet if their folder has just one."""
    if not source.is_fcs:
        return source
    fcs = source.fcs
    if fcs.cofactor is None:
        channels = read_keywords(find_files(source.paths)[0], 0).pnn_labels
        counts_ions = any(channel.endswith(("Di", "Dd")) for channel in channels)
        fcs = replace(fcs, cofactor=["5" if counts_ions else "150"])
    if fcs.sample_sheet is None and source.paths[0].is_dir():
        tables = files_in(source.paths[0], ".csv", ".tsv", ".xlsx")
        sheets = [table for table in tables if any(word in table.stem.lower() for word in ("sample", "sheet", "meta"))]
        fcs = replace(fcs, sample_sheet=sheets[0] if len(sheets) == 1 else None)
    return replace(source, fcs=fcs)


def describe_data(adata: AnnData, source: DataSource) -> None:
    check_anndata(adata)
    columns = likely_columns(adata.obs)
    strata = Strata.read(adata, replace(columns, controls=columns.controls or ("control",)))
    # Hashing every row's name would be slow, and any few rows show the scale.
    keys = np.random.default_rng(0).permutation(adata.n_obs).astype(np.uint64)
    rows = _kind_of_rows(adata, strata, keys) if columns.condition_key else None
    scales, matrix = _scales(adata, strata, keys, rows or "cells")
    var = adata.raw.var if matrix and matrix.use_raw else adata.var
    symbols = obvious_symbols(var)

    title = f"{listed(source.paths, 1)}: {adata.n_obs:,} rows by {adata.n_vars:,} features"
    fields = {"rows seem to be": rows, "obs": listed(adata.obs.columns), "var": listed(adata.var.columns)}
    print_fields(title, fields | _features(adata, source))
    print_fields("Scale", scales)
    print_fields("Likely columns and labels", _labels(adata, columns) | {"gene symbols": _examples(var, symbols)})
    if columns.condition_key:
        print_arms(Design.of(strata, paired=False).arms, rows or "rows")

    if obstacle := _obstacle(source, columns, matrix, rows):
        print(printable(obstacle))
        return
    assert matrix is not None and rows is not None
    options = {name: value for name, value in vars(source.fcs).items() if value != getattr(FcsOptions, name)}
    options |= {("control" if name == "controls" else name): value for name, value in vars(columns).items()}
    options |= {"layer": matrix.layer, "use_raw": matrix.use_raw, "gene_symbols": symbols}
    _print_command(source.paths, Design.for_query(strata, Choice()), rows, options)


def _kind_of_rows(adata: AnnData, strata: Strata, keys: np.ndarray) -> str | None:
    """The likeliest kind that the tools would accept."""
    sizes = strata.table["n_cells"][strata.is_control if strata.is_control.any() else slice(None)]
    kinds = ["samples", "cells"] if sizes[sizes < MIN_CELLS].sum() > sizes.sum() / 2 else ["cells", "samples"]
    # Changes pass with controls only if those are zero, which is telling.
    kinds.insert(0 if strata.is_control.any() else 2, "changes")
    with suppress(ValueError, MemoryError):
        source = MatrixSource.of(adata, _matrices(adata)[0])
        for kind in kinds:
            with suppress(ValueError):
                check_rows(strata, replace(source, rows=kind), keys)
                return kind
    return None


def _matrices(adata: AnnData) -> list[MatrixChoice]:
    layers = [MatrixChoice(layer=name) for name in adata.layers if name is not None]
    x = [MatrixChoice()] if adata.X is not None or not layers else []
    return x + layers + ([] if adata.raw is None else [MatrixChoice(use_raw=True)])


def _scales(adata: AnnData, strata: Strata, keys: np.ndarray, rows: str) -> tuple[dict[str, str], MatrixChoice | None]:
    """Each matrix's scale or the cause of its refusal, and the matrix to use."""
    probe_rows = strata.rows(strata.is_control) if strata.is_control.any() else np.arange(adata.n_obs)
    scales = {}
    usable = []
    with_molecules = []
    for choice in _matrices(adata):
        name = "raw" if choice.use_raw else "X" if choice.layer is None else f"layer {choice.layer!r}"
        try:
            sets = MatrixSource.of(adata, replace(choice, rows=rows)).reader(probe_rows, keys).feature_sets
        except (ValueError, MemoryError) as error:
            scales[name] = f"refused: {with_options(str(error))}"
            continue
        scales[name] = "; ".join(f"{each.name}: " * (len(sets) > 1) + each.modality.kind for each in sets)
        usable.append(choice)
        # Scaled genes have lost their zeros and their depth. A panel's raw values are no better than its transformed.
        if sets[0].modality.has_totals and len(sets[0].members) >= FEWEST_GENES:
            with_molecules.append(choice)
    return scales, next(iter(with_molecules + usable), None)


def _features(adata: AnnData, source: DataSource) -> dict[str, object]:
    if not source.is_fcs:
        types = pd.Series(feature_types(adata.var)).value_counts()
        counts = ", ".join(f"{number:,} {name}" for name, number in types.items())
        return {"features": listed(adata.var_names, 5), "feature types": counts if len(types) > 1 else None}
    channels = {f"{kind} channels": listed(var.index, 60) for kind, var in adata.var.groupby("kind", observed=True)}
    return {
        "files": listed(adata.obs["file"].unique(), 5),
        "sample sheet": source.fcs.sample_sheet,
        "cofactor": " ".join(source.fcs.cofactor or ()),
        "compensated": "yes" if adata.uns["fcs"]["compensated"] else "no; flow files may need --compensate",
        **channels,
    }


def _labels(adata: AnnData, columns: Columns) -> dict[str, object]:
    return {
        "condition": _examples(adata.obs, columns.condition_key) or "not recognised",
        "control": listed(columns.controls, 5) if columns.controls else "not recognised",
        "populations": _examples(adata.obs, columns.celltype_key),
        "samples": _examples(adata.obs, columns.sample_key),
        "dose": _examples(adata.obs, columns.dose_key),
        "time": _examples(adata.obs, columns.time_key),
    }


def _examples(table: pd.DataFrame, key: str | None) -> str | None:
    return key and f"{key}: {listed(text_labels(table[key]).categories, 6)}"


def print_arms(arms: pd.DataFrame, unit: str) -> None:
    """The size of each population's arms, side by side if they fit. Doses, times and samples are added up."""
    sizes = arms.groupby(["population", "condition"])["n_cells"].sum()
    if arms["condition"].nunique() <= MOST_CONDITIONS:
        table = sizes.unstack(fill_value=0).reset_index(allow_duplicates=True)
    else:
        by_condition = sizes.groupby("condition").agg(populations="size", smallest="min", median="median", total="sum")
        table = by_condition.astype(int).sort_values("total", ascending=False, kind="stable").reset_index()
    rest = f" (the first {MOST_LINES} lines of {len(table):,})" if len(table) > MOST_LINES else ""
    print_table(f"Arms, in {'rows' if unit == 'changes' else unit}{rest}", table.head(MOST_LINES))


def _obstacle(source: DataSource, columns: Columns, matrix: MatrixChoice | None, rows: str | None) -> str | None:
    """Why no command can be named."""
    if matrix is None:
        return "No matrix can be used as it is. See the cause under Scale."
    if source.is_fcs and source.fcs.sample_sheet is None:
        return "Write a table with the columns file, condition and any population or donor. Pass it as --sample-sheet."
    if columns.condition_key is None:
        return "No column seems to hold conditions. Name one with --condition-key, or use a model with `ntsc apply`."
    if not columns.controls and rows != "changes":
        return "No label seems to mark the controls. Name one with --control."
    if rows is None:
        return "It is unclear what the rows are. Say so with --rows."
    return None


def _print_command(paths: list[Path], design: Design, rows: str, options: dict[str, Any]) -> None:
    pairs = pairs_of(design.arms, rows)
    if pairs.empty:
        print("No population has both enough controls and treated rows. With a model, use `ntsc apply`.")
        return
    if rows != "cells":
        purpose = "fill in what was not measured"
        command = shell_command("screen", paths, options | {"rows": rows, "output": _free_name("screen", ".h5ad")})
    elif len(large_enough(design.arms[design.is_control], "population")) > 1:
        purpose = "predict the populations that lack the treatment or, if none does, each from the others"
        options |= treatment_options(pairs, design.columns)
        command = shell_command("predict", paths, options | {"output": _free_name("predicted", ".h5ad")})
    else:
        purpose = "save a model for other cells, as there is only one population"
        command = shell_command("fit", paths, options | {"output": _free_name("model", ".safetensors")})
    print(f"If that is right, {purpose}:", command, sep="\n")


def treatment_options(pairs: pd.DataFrame, columns: Columns) -> dict[str, object]:
    """The treatment that most populations received, at its highest such dose and latest time."""
    counts = pairs.groupby(["condition", "dose", "time"])["population"].nunique().reset_index()
    best = counts.sort_values(["population", "dose", "time"], ascending=False, kind="stable").iloc[0]
    return {
        "treated": best["condition"],
        "dose": columns.dose_key and f"{best['dose']:g}",
        "time": columns.time_key and f"{best['time']:g}",
    }


def _free_name(stem: str, suffix: str) -> str:
    names = (f"{stem}{number if number > 1 else ''}{suffix}" for number in count(1))
    return next(name for name in names if not Path(name).exists())
