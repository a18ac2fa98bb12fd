"""What a command leaves behind: checked destinations, tables, the report and a summary."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ntsc._cli.options import Common
from ntsc._cli.terminal import print_table, printable
from ntsc._files import atomic, check_writable, overlap

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

STORE = (".h5ad", ".zarr")
PAGE = (".html", ".htm")
TABLE = (".csv",)
PICTURE = (".png", ".pdf", ".svg")

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")


def check_destinations(
    inputs: Sequence[Path | None], *outputs: tuple[Path | None, Sequence[str]], overwrite: bool
) -> None:
    """Refuse any output, given with the suffixes that it may have, that is in the way of an input or of another."""
    reads = [path for path in inputs if path is not None]
    taken: list[Path] = []
    for path, suffixes in outputs:
        if path is None:
            continue
        for other in taken:
            if overlap(path, other):
                raise ValueError(f"Writing '{path}' would change the output '{other}'. Choose another name.")
        suffix = path.suffix.lower()
        check_writable(path, overwrite=overwrite, reads=reads, store=suffix == ".zarr" and suffix in suffixes)
        if suffixes and suffix not in suffixes:
            raise ValueError(f"The output '{path}' must end in {' or '.join(suffixes)}.")
        taken.append(path)


def write_csv(parts: Iterable[pd.DataFrame], path: Path, *, overwrite: bool) -> None:
    """Write a table's parts, with an apostrophe before each label that a spreadsheet would take for a formula."""
    with atomic(path, overwrite=overwrite) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(parts):
            table = table.apply(_column_as_text) if len(table) else table
            table.rename(columns=_as_text).to_csv(file, index=False, header=number == 0, lineterminator="\r\n")


def _column_as_text(column: pd.Series) -> pd.Series:
    return column if column.dtype.kind in "biuf" else column.astype("category").map(_as_text, na_action="ignore")


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def print_summary(adata: AnnData, key: str) -> None:
    from ntsc._report.opening import opening
    from ntsc._report.summary import summary

    print("In short", *(f"  {printable(each)}" for each in opening(adata, key=key)), "", sep="\n")
    for heading, table in summary(adata, key=key).items():
        print_table(heading, table)


def conclude(adata: AnnData, key: str, common: Common, report: Path | None, title: str | None = None) -> None:
    """Write the report, and print the summary."""
    if report:
        from ntsc.report import write_report

        write_report(adata, report, key=key, title=title, overwrite=common.overwrite)
    if not common.quiet:
        print_summary(adata, key)


def name_outputs(common: Common, *paths: Path | None) -> None:
    for path in paths:
        if path and not common.quiet:
            print(printable(f"Wrote {path}"))
