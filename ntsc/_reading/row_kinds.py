"""Refusing rows that plainly are not what the user says."""

from typing import Literal, get_args

import numpy as np

from ntsc._design.arms import MIN_CELLS
from ntsc._design.strata import Strata
from ntsc._errors import check_choice
from ntsc._reading.reader import MatrixSource, read_probe

type RowKind = Literal["cells", "samples", "changes"]

MOST_REPEATS = 50
"""No experiment repeats a typical sample this often."""
FEWEST_FALLS = 0.02
"""The share of changes that must be negative."""


def check_rows(strata: Strata, source: MatrixSource, keys: np.ndarray) -> None:
    check_choice("rows", source.rows, get_args(RowKind.__value__))
    sizes = strata.table["n_cells"][~strata.is_control]
    if sizes.empty:
        return
    probe = read_probe(source.matrix, strata.rows(~strata.is_control), keys)
    negative = (probe.data < 0).mean() if probe.nnz else 0.0
    pooled = strata.table[~strata.is_control].groupby(["population", "condition", "dose", "time"])["n_cells"].sum()
    if source.rows == "changes":
        if negative < FEWEST_FALLS:
            raise _not("changes", f"only {negative:.0%} of their values are negative", "'samples' or 'cells'")
        if strata.is_control.any() and read_probe(source.matrix, strata.rows(strata.is_control), keys).nnz:
            raise _not("changes", f"those labelled {strata.columns.control!r} are not zero", "'samples' or 'cells'")
    elif not strata.is_control.any() and 0.3 < negative < 0.7:
        raise _not(source.rows, f"no row has the control label {strata.columns.control!r}", "'changes', or control=")
    if source.rows == "cells" and pooled.max() < MIN_CELLS:
        raise _not("cells", f"no treated arm has {MIN_CELLS} of them", "'samples' for pseudobulk, bulk or medians")
    if source.rows != "cells" and sizes.median() >= MOST_REPEATS:
        raise _not(source.rows, f"a typical arm has {sizes.median():.0f} of them", "'cells', or name a sample_key")


def _not(rows: str, evidence: str, cure: str) -> ValueError:
    return ValueError(f"The rows do not seem to be {rows}: {evidence}. Pass rows={cure}.")
