"""The options that several commands share, and their translation into keyword arguments."""

import sys
from dataclasses import dataclass
from typing import Any, Literal

from cyclopts import Parameter

import ntsc


@Parameter(name="*")
@dataclass(kw_only=True)
class Common:
    overwrite: bool = False
    """Replace outputs that exist. An input is never replaced."""
    quiet: bool = False
    """Print only warnings and errors."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""

    def __post_init__(self) -> None:
        ntsc.settings.progress = not self.quiet and sys.stderr.isatty()


@Parameter(name="*")
@dataclass(kw_only=True)
class CellOptions:
    treated: list[str] | None = None
    """The treatment, if there are several. Repeat it for more than one."""
    sample_key: str | None = None
    """The column of obs with donors, animals or batches."""
    dose_key: str | None = None
    """The column of obs with each treated cell's dose or time."""
    source: list[str] | None = None
    """A population to learn from; repeat for more. By default all that have both arms."""
    source_sample: list[str] | None = None
    """A whole sample to learn from; repeat for more."""
    layer: str | None = None
    """The layer to read instead of X."""
    scale: Literal["auto", "counts", "log1p", "continuous"] = "auto"
    """What the values are."""

    def keywords(self) -> dict[str, Any]:
        shared = {name: getattr(self, name) for name in ("treated", "sample_key", "dose_key", "layer", "scale")}
        return {**shared, "sources": _selection("source", self.source, self.source_sample, self.sample_key)}


@Parameter(name="*")
@dataclass(kw_only=True)
class Experiment:
    condition_key: str
    """The column of obs that tells control cells from treated ones."""
    celltype_key: str
    """The column of obs with the populations, such as cell types or patients."""
    control: str = "control"
    """The label of the control cells."""
    mask_var: str | None = None
    """A boolean column of var with the genes to model."""


@Parameter(name="*")
@dataclass(kw_only=True)
class Queries:
    query: list[str] | None = None
    """A population to predict; repeat for more."""
    query_sample: list[str] | None = None
    """A whole sample to predict; repeat for more."""

    def selection(self, cells: CellOptions) -> object:
        return _selection("query", self.query, self.query_sample, cells.sample_key)


def _selection(name: str, populations: list[str] | None, samples: list[str] | None, sample_key: str | None) -> object:
    if not samples:
        return populations
    if populations:
        raise ValueError(f"Give either --{name} or --{name}-sample, not both.")
    if sample_key is None:
        raise ValueError(f"--{name}-sample needs the column of the samples, as --sample-key.")
    return {sample_key: samples}


def parse_doses(given: list[str] | None) -> float | dict[str, float] | None:
    """One number for all treatments, or ``TREATMENT=NUMBER`` for each."""
    if not given:
        return None
    try:
        doses = {name: float(number) for name, _, number in (each.rpartition("=") for each in given)}
    except ValueError:
        doses = {}
    if len(doses) < len(given) or ("" in doses and len(doses) > 1):
        raise ValueError(f"--dose takes one number, or TREATMENT=NUMBER for each treatment, not {' '.join(given)!r}.")
    return doses.get("", doses)
