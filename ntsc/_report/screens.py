"""A completed screen, entry by entry."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._cells import Matrix, to_dense
from ntsc._design.labels import check_anndata, in_memory
from ntsc._keys import SCREEN_KEY
from ntsc._reading.matrix import BlockMatrix
from ntsc._results.stored import stored, tool_of

ENTRY = ("population", "sample", "treatment", "dose", "time")
NEEDED = {"population", "treatment", "measured", "expected_error", "verdict"}


def is_screen(adata: AnnData) -> bool:
    return isinstance(adata, AnnData) and set(adata.obs.columns) >= NEEDED


def screen_record(adata: AnnData) -> dict[str, Any]:
    """What `tl.complete_screen` left in `uns`, which a concatenation of screens has lost."""
    return stored(adata, SCREEN_KEY, "complete_screen") if tool_of(adata, SCREEN_KEY) else {"params": {}}


def screen_symbols(adata: AnnData, gene_symbols: str | None) -> str | None:
    return gene_symbols or screen_record(adata)["params"].get("gene_symbols")


def entries_of(adata: AnnData) -> pd.DataFrame:
    """`obs`, with each response's ``size``, and with its place in a grid.

    ``unit`` is the population within its sample. ``step`` orders a treatment's doses and times, and ``label`` names
    the treatment with those of them that vary.
    """
    check_anndata(adata)
    if not is_screen(adata):
        raise ValueError("This is no completed screen. Pass what ntsc.tl.complete_screen returns.")
    obs = in_memory(adata.obs).reset_index(drop=True)
    entries = obs.astype({name: str for name in ("population", "sample", "treatment", "verdict") if name in obs})
    entries["unit"] = entries["population"]
    if "sample" in entries:
        entries["unit"] += (", " + entries["sample"]).where(entries["sample"] != "", "")
    varying = [name for name in ("dose", "time") if name in entries and entries[name].nunique() > 1]
    entries["step"] = entries.groupby(varying, dropna=False, observed=True).ngroup() if varying else 0
    entries["label"] = entries["treatment"]
    for name in varying:
        entries["label"] += f", {name} " + entries[name].map("{:g}".format).astype(str)
    sizes = BlockMatrix(adata, None).map(_sizes, np.arange(adata.n_obs), dense=False, description="Reading")
    return entries.assign(size=np.concatenate(list(sizes)))


def _sizes(block: Matrix) -> np.ndarray:
    """The root mean square of each row's changes."""
    squares = np.square(to_dense(block))
    known = ~np.isnan(squares)
    return np.sqrt(squares.sum(1, where=known) / np.maximum(known.sum(1), 1))
