"""The command that describes a model, a result or a data file."""

# ruff: noqa: B008  The default options are frozen.

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import ntsc
from ntsc._cli.inputs import DataSource, FcsOptions
from ntsc._cli.outputs import print_summary
from ntsc._cli.terminal import print_fields, printable
from ntsc._cli.wording import shell_command
from ntsc._errors import listed
from ntsc._keys import ORIGIN

if TYPE_CHECKING:
    from anndata import AnnData

SUMMARISED = ("ntnet_predict", "evaluate", "complete_screen")
"""The tools whose results have a summary."""


def info(
    file: Annotated[list[Path], Parameter(help="A model, a result, or data as the other commands read it.")],
    /,
    *,
    fcs: FcsOptions = FcsOptions(),
) -> None:
    """Describe a model, a result or a data file. For data, print the command to run on it."""
    from ntsc._cli.survey import describe_data, with_likely_options
    from ntsc._model.storage import is_model

    source = DataSource(file, fcs)
    if is_model(file[0].expanduser()) or file[0].suffix == ".safetensors":
        _describe_model(file[0])
        return
    source = with_likely_options(source)
    adata = source.open("auto")
    tools = _describe_results(adata)
    only_predicted = ORIGIN in adata.obs and set(adata.obs[ORIGIN].unique()) == {"predicted"}
    if not (tools and only_predicted) and "complete_screen" not in tools:
        describe_data(adata, source)


def _describe_model(path: Path) -> None:
    from ntsc._cli.survey import print_arms, treatment_options

    model = ntsc.NTNet.load(path, device="cpu")
    fitted = model.fitted
    parts = [
        f"{len(part.features.modelled):,} of {part.features.name}, as {part.features.modality.kind}"
        for part in fitted.parts
    ]
    fields = {
        "method": model.options.method,
        "seed": model.options.seed,
        "fitted on": fitted.rows,
        "features": "; ".join(parts),
        "their names": listed(model.genes, 5),
        "treatments": listed(model.treatments, 10),
        "populations": listed(sorted(set(fitted.pairs["population"])), 10),
    }
    print_fields(f"{path}: a model", fields | vars(fitted.columns) | {"layer": fitted.layer, "use_raw": fitted.use_raw})
    print_arms(fitted.table, fitted.rows)
    options = treatment_options(fitted.pairs, fitted.columns) | {"output": "predicted.h5ad"}
    print("To predict the control cells in NEW.h5ad:")
    print(printable(shell_command("apply", [path, "NEW.h5ad"], options)))


def _describe_results(adata: AnnData) -> list[str]:
    """Print each result in `uns`, and return the tools that wrote them."""
    from ntsc._results.stored import stored_params, tool_of

    tools = {key: tool for key in adata.uns if (tool := tool_of(adata, key))}
    for key, tool in tools.items():
        title = f"A result of {tool} in uns[{key!r}], with {adata.n_obs:,} rows by {adata.n_vars:,} features"
        print_fields(title, stored_params(adata, key, tool))
        if tool in SUMMARISED:
            print_summary(adata, key)
    return list(tools.values())
