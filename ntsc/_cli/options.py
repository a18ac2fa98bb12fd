"""The options that several commands share, and their translation into keyword arguments."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

import ntsc

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

COLUMNS = Group("The experiment", sort_key=1)
QUESTION = Group("What to predict, and from what", sort_key=2)
VALUES = Group("The values", sort_key=3)
CYTOMETRY = Group("FCS files", sort_key=4)
RUNNING = Group("Running", sort_key=5)

Report = Annotated[Path | None, Parameter(help="Also write the results as one self-contained .html page.")]
Genes = Annotated[Path | None, Parameter(help="Also write each gene's change and interval to this .csv file.")]
Methods = Annotated[list[str] | None, Parameter(help="A method to score, such as ntnet or scgen; repeat for more.")]
Seed = Annotated[int, Parameter(alias="--rng", group=RUNNING, help="Seeds training and every random draw.")]
MaskVar = Annotated[str | None, Parameter(group=VALUES, help="A boolean column of var with the genes to model.")]
Rows = Annotated[
    Literal["cells", "samples", "changes"],
    Parameter(group=VALUES, help="What a row is: samples are pseudobulk, bulk or medians; changes are from control."),
]
Features = Annotated[
    Path | None,
    Parameter(group=QUESTION, help="A table of treatments, each with numbers such as targets, to predict new ones."),
]


@Parameter(name="*", group=RUNNING)
@dataclass(frozen=True, kw_only=True)
class Common:
    overwrite: bool = False
    """Replace outputs that exist. An input is never replaced."""
    quiet: bool = False
    """Print only warnings and errors."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""

    def __post_init__(self) -> None:
        if self.quiet:
            ntsc.settings.progress = False


@Parameter(name="*", group=COLUMNS)
@dataclass(frozen=True, kw_only=True)
class ObsOptions:
    condition_key: str | None = None
    """The column of obs that tells control cells from treated ones."""
    celltype_key: str | None = None
    """The column of obs with the populations, such as cell types or patients. Leave it out for unlabelled cells."""
    control: list[str] | None = None
    """The label of the control cells; repeat for more. By default a model's, or else 'control'."""
    sample_key: str | None = None
    """The column of obs with donors, animals or batches."""
    dose_key: str | None = None
    """The column of obs with each treated cell's dose."""
    time_key: str | None = None
    """The numeric column of obs with the time."""

    def keywords(self) -> dict[str, Any]:
        return {"condition_key": None, "celltype_key": None} | given(**vars(self))


@Parameter(name="*", group=COLUMNS)
@dataclass(frozen=True, kw_only=True)
class Experiment(ObsOptions):
    condition_key: str = field()
    """The column of obs that tells control cells from treated ones."""


@Parameter(name="*", group=VALUES)
@dataclass(frozen=True, kw_only=True)
class MatrixOptions:
    layer: str | None = None
    """The layer to read instead of X."""
    use_raw: bool = False
    """Read raw.X instead of X."""
    scale: Literal["auto", "counts", "log1p", "continuous", "binary"] = "auto"
    """What the values are."""
    gene_symbols: str | None = None
    """A column of var by which genes are named, and matched to a model's."""

    def keywords(self) -> dict[str, Any]:
        return given(**vars(self))


@Parameter(name="*", group=QUESTION)
@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    treated: list[str] | None = None
    """The treatment, if there are several. Repeat it for more than one."""
    source: list[str] | None = None
    """A population to learn from; repeat for more. By default all that have both arms."""
    source_sample: list[str] | None = None
    """A whole sample to learn from; repeat for more."""

    def keywords(self, sample_key: str | None) -> dict[str, Any]:
        return {"treated": self.treated, "sources": _selection("source", self.source, self.source_sample, sample_key)}


@Parameter(name="*", group=QUESTION)
@dataclass(frozen=True, kw_only=True)
class QueryOptions(SourceOptions):
    query: list[str] | None = None
    """A population to predict; repeat for more."""
    query_sample: list[str] | None = None
    """A whole sample to predict; repeat for more."""

    def keywords(self, sample_key: str | None) -> dict[str, Any]:
        query = _selection("query", self.query, self.query_sample, sample_key)
        return super().keywords(sample_key) | {"query": query}


@Parameter(name="*", group=QUESTION)
@dataclass(frozen=True, kw_only=True)
class PredictionOptions(QueryOptions):
    dose: list[str] | None = None
    """The dose to predict at, or TREATMENT=NUMBER for each treatment."""
    time: float | None = None
    """The time to predict at."""
    known: str | None = None
    """Treated cells of the query to learn from: a boolean column of obs, or COLUMN=LABEL."""
    no_other_treatments: bool = False
    """Do not learn from the query's cells under other treatments, doses and times."""
    treatment_features: Features = None
    gene_map: Path | None = None
    """A table of two columns that translates the data's gene names to a model's."""

    def keywords(self, sample_key: str | None) -> dict[str, Any]:
        return super().keywords(sample_key) | {
            "dose": parse_numbers("--dose", "treatment", self.dose),
            "time": self.time,
            "use_other_treatments": not self.no_other_treatments,
            "treatment_features": read_features(self.treatment_features),
            "gene_map": self.gene_map and _read_gene_map(self.gene_map),
        }

    def known_cells(self, adata: AnnData) -> Any:
        from ntsc._design.labels import check_labels, column, text_labels

        if self.known is None or self.known in adata.obs or "=" not in self.known:
            return self.known
        key, _, label = self.known.partition("=")
        labels = text_labels(column(adata.obs, key, "column in --known"))
        check_labels("label in --known", [label], labels.categories)
        return labels == label


def given(**options: Any) -> dict[str, Any]:
    """The options that were set, so that the function's own defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}


def parse_numbers(option: str, what: str, values: list[str] | None) -> float | dict[str, float] | None:
    """One number for all, or ``NAME=NUMBER`` for each."""
    if not values:
        return None
    try:
        numbers = {name: float(number) for name, _, number in (each.rpartition("=") for each in values)}
    except ValueError:
        numbers = {}
    if len(numbers) < len(values) or ("" in numbers and len(numbers) > 1):
        raise ValueError(
            f"{option} takes one number, or {what.upper()}=NUMBER for each {what}, not {' '.join(values)!r}."
        )
    return numbers.get("", numbers)


def read_features(path: Path | None) -> pd.DataFrame | None:
    """The table, indexed by its first column."""
    from ntsc.datasets._tables import read_table

    if path is None:
        return None
    table = read_table(path)
    return table.set_index(table.columns[0])


def _read_gene_map(path: Path) -> pd.DataFrame:
    from ntsc._design.labels import as_label
    from ntsc.datasets._tables import read_table

    table = read_table(path)
    if table.shape[1] != 2:
        raise ValueError(f"--gene-map takes a table of two columns, but '{path}' has {table.shape[1]}.")
    # Entrez ids are read as numbers.
    return table.map(as_label, na_action="ignore")


def _selection(name: str, populations: list[str] | None, samples: list[str] | None, sample_key: str | None) -> object:
    if not samples:
        return populations
    if populations:
        raise ValueError(f"Give either --{name} or --{name}-sample, not both.")
    if sample_key is None:
        raise ValueError(f"--{name}-sample needs the column of the samples, as --sample-key.")
    return {sample_key: samples}
