"""The data that a command reads: one file or store, or FCS files with their sample sheet."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import ntsc
from ntsc._cli.options import CYTOMETRY, parse_numbers

if TYPE_CHECKING:
    from anndata import AnnData

Data = Annotated[
    list[Path],
    Parameter(help="An .h5ad, .h5mu, FILE.h5mu/MODALITY or zarr store; or FCS files, their folder or a pattern."),
]


@Parameter(name="*", group=CYTOMETRY)
@dataclass(frozen=True, kw_only=True)
class FcsOptions:
    sample_sheet: Path | None = None
    """A CSV, TSV or .xlsx table with a row for each file. Its columns become those of obs, in lower case."""
    file_column: str | None = None
    """The sheet's column of file names, unless it is called file or similar."""
    cofactor: list[str] | None = None
    """For arcsinh: 5 is usual for mass cytometry and 150 for flow. Or CHANNEL=NUMBER for each marker."""
    compensate: bool = False
    """Undo spillover with the matrix in each file."""
    spillover: Path | None = None
    """Compensate with the matrix in this table instead."""
    data_set: int | None = None
    """Which to read from files that hold several, counting from 0."""
    marker: list[str] | None = None
    """A channel to model; repeat for more. By default all markers."""
    channels: Literal["same", "shared"] = "same"
    """Require the same markers in all files, or keep the shared ones."""


@dataclass(frozen=True)
class DataSource:
    paths: list[Path]
    fcs: FcsOptions = field(default_factory=FcsOptions)

    def __post_init__(self) -> None:
        if self.is_fcs:
            return
        if len(self.paths) > 1:
            names = " ".join(map(str, self.paths))
            raise ValueError(f"Only FCS files are read together, not {names!r}. Join the others into one file.")
        for name, value in vars(self.fcs).items():
            if value != getattr(FcsOptions, name):
                raise ValueError(f"--{name.replace('_', '-')} is for FCS files, which '{self.paths[0]}' is not.")

    @property
    def is_fcs(self) -> bool:
        return all(map(_is_fcs, self.paths))

    def files(self) -> list[Path | None]:
        """All that is read. The folder of FCS files is not among it, so that a result may be written beside them."""
        from ntsc.datasets._fcs import find_files

        return [*(find_files(self.paths) if self.is_fcs else self.paths), self.fcs.sample_sheet, self.fcs.spillover]

    def open(self, scale: str) -> AnnData:
        if not self.is_fcs:
            return ntsc.open_backed(self.paths[0])
        options = dict(vars(self.fcs))
        options["cofactor"] = parse_numbers("--cofactor", "channel", self.fcs.cofactor)
        options["markers"] = options.pop("marker")
        if options["cofactor"] is None and scale == "auto":
            raise ValueError(
                "FCS files hold raw intensities. Pass --cofactor 5 for mass cytometry or --cofactor 150 for flow, or"
                " --scale continuous if they were transformed already."
            )
        return ntsc.read_fcs(self.paths, **options)


def _is_fcs(path: Path) -> bool:
    from ntsc.datasets._fcs import FCS_SUFFIXES

    path = path.expanduser()
    suffix = path.suffix.lower()
    if path.is_dir():
        return suffix != ".zarr" and not any((path / name).exists() for name in ("zarr.json", ".zgroup"))
    is_pattern = not path.exists() and bool(set(str(path)) & set("*?["))
    return suffix in FCS_SUFFIXES or (is_pattern and suffix not in (".h5ad", ".h5mu", ".zarr"))
