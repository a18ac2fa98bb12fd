"""Putting `obs` and `var` in a form that anndata writes to both kinds of file."""

from io import BytesIO
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._design.labels import in_memory
from ntsc._errors import listed


def writable_table(table: pd.DataFrame) -> pd.DataFrame:
    """The same table in plain types. anndata keeps the name ``_index`` for itself, so that column gains a ``_``."""
    names = {str(name): name for name in table}
    free = "_index"
    while free in names:
        free += "_"
    index = pd.Index(np.asarray(table.index.astype(str)), dtype=object)
    if isinstance(table.index.name, str) and table.index.name not in names:
        index.name = table.index.name
    columns = {free if text == "_index" else text: _writable_column(table[name]) for text, name in names.items()}
    return pd.DataFrame({name: pd.Series(values, index, values.dtype) for name, values in columns.items()}, index)


def check_annotations(adata: AnnData, *, is_zarr: bool) -> None:
    """Refuse, before any work is done, columns that could not be written after it."""
    tables = {"obs": adata.obs, "var": adata.var} | ({} if adata.raw is None else {"raw.var": adata.raw.var})
    for slot, table in tables.items():
        names = pd.Index([str(name) for name in table.columns], dtype=object)
        wrong = [name for name in names if name in ("", ".", "..") or (is_zarr and "/" in name)]
        if wrong := wrong + list(names[names.duplicated()]):
            raise ValueError(
                f"A file cannot hold the columns {listed(wrong)} of {slot} under those names. Rename them."
            )
        try:
            with h5py.File(BytesIO(), "w") as trial:
                ad.io.write_elem(trial, "table", writable_table(in_memory(table.iloc[:2])))
        except Exception as error:
            raise ValueError(f"{slot} cannot be written to a file ({error}). Rename or drop that column.") from error


def _writable_column(column: pd.Series) -> Any:
    if column.dtype == object:
        column = column.convert_dtypes()
    if pd.api.types.is_float_dtype(column):
        return column.to_numpy(getattr(column.dtype, "numpy_dtype", column.dtype), na_value=np.nan)
    if column.dtype.kind in "biuc":
        return column.to_numpy() if not column.hasnans else column.convert_dtypes().array
    labels = column.array if isinstance(column.dtype, pd.CategoricalDtype) else None
    if labels is not None and labels.categories.dtype.kind in "biuf":
        return labels
    if labels is None:
        text = column.astype(object).map(str, na_action="ignore")
        if text.is_unique and not text.hasnans:
            return text.to_numpy(object)
        labels = pd.Categorical(text)
    # Labels such as 1 and "1" become one.
    codes, categories = pd.factorize(np.array([str(label) for label in labels.categories], dtype=object))
    return pd.Categorical.from_codes(
        np.append(codes, -1)[labels.codes], pd.Index(categories, dtype=object), labels.ordered
    )
