"""Labelling predicted cells."""

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from ntsc._cells import Matrix
from ntsc._keys import ORIGIN, SOURCE_CELL
from ntsc.data.labels import Columns, as_label, in_memory


def predicted_cells(
    adata: AnnData, rows: np.ndarray, x: Matrix | None, columns: Columns, label: str, dose: float | None
) -> AnnData:
    """The predictions `x` for the cells `rows` of `adata`, with their `obs` and with the condition `label`."""
    everyone = in_memory(adata.obs)
    obs = everyone.iloc[rows].copy()
    obs[SOURCE_CELL] = np.asarray(obs.index, dtype=object)
    obs.index = make_index_unique(pd.Index([f"{name}-predicted" for name in obs.index]))
    if columns.condition_key is not None:
        # The label keeps the type that it has in the data, such as a number or a boolean.
        known = everyone[columns.condition_key].dropna().unique() if columns.condition_key in everyone else []
        value = next((value for value in known if as_label(value) == label), label)
        obs[columns.condition_key] = pd.Categorical.from_codes(np.zeros(len(obs), dtype=np.int8), [value])
    if columns.dose_key is not None:
        obs[columns.dose_key] = dose
    obs[ORIGIN] = pd.Categorical.from_codes(np.zeros(len(obs), dtype=np.int8), ["predicted"])
    return with_genes_of(adata, x, obs)


def with_genes_of(adata: AnnData, x: Matrix | None, obs: pd.DataFrame) -> AnnData:
    """A new AnnData on the genes of `adata`, which has already warned if their names repeat."""
    for key in obs.select_dtypes("category"):
        obs[key] = obs[key].cat.remove_unused_categories()
    var = in_memory(adata.var)
    cells = AnnData(x, obs=obs, var=var.set_axis(np.arange(len(var)).astype(str)).copy())
    cells.var.index = var.index
    return cells
