"""What all tools share in writing their results."""

import pandas as pd
from anndata import AnnData

from ntsc.data.labels import check_anndata


def check_copy(adata: AnnData, *, copy: bool) -> None:
    check_anndata(adata)
    if adata.isbacked and adata.is_view:
        raise ValueError("A view of a backed AnnData cannot be written to. Pass the whole object, or view.to_memory().")
    if copy and (adata.isbacked or hasattr(adata.X, "to_memory")):
        raise ValueError("An AnnData on disk cannot be copied in memory. Leave out copy=True; the file is not changed.")


def storable(table: pd.DataFrame) -> pd.DataFrame:
    """The table in a form that survives `write_h5ad` and `write_zarr`: text as categories, and a plain index."""
    text = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    return table.astype(dict.fromkeys(text, object)).astype(dict.fromkeys(text, "category")).reset_index(drop=True)
