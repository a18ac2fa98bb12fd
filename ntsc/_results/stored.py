"""What all tools share in writing a result, and in finding it again."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._design.labels import check_anndata, column, in_memory
from ntsc._errors import listed
from ntsc._keys import FORMAT_VERSION


def check_copy(adata: AnnData, *, copy: bool) -> None:
    """Refuse an AnnData that could not take a result."""
    check_anndata(adata)
    if adata.isbacked and adata.is_view:
        raise ValueError("A view of a backed AnnData cannot be written to. Pass the whole object, or view.to_memory().")
    if copy and (adata.isbacked or hasattr(adata.X, "to_memory")):
        raise ValueError("An AnnData on disk cannot be copied in memory. Leave out copy=True; the file is not changed.")


def storable(table: pd.DataFrame) -> pd.DataFrame:
    """The table in a form that survives `write_h5ad` and `write_zarr`: text as categories, and a plain index."""
    columns = {
        name: values.array if pd.api.types.is_numeric_dtype(values) else pd.Categorical(values.to_numpy(object))
        for name, values in table.items()
    }
    return pd.DataFrame(columns)


def tool_of(adata: AnnData, key: str) -> str | None:
    """The tool that wrote ``uns[key]``, if one did."""
    entry = adata.uns.get(key)
    params = entry.get("params") if isinstance(entry, dict) else None
    return params.get("tool") if isinstance(params, dict) else None


def stored(adata: AnnData, key: str, tool: str = "ntnet_predict") -> dict[str, Any]:
    """``uns[key]``, as written by `tool`."""
    params = stored_params(adata, key, tool)
    return in_memory({**adata.uns[key], "params": params})


def stored_params(adata: AnnData, key: str, tool: str = "ntnet_predict") -> dict[str, Any]:
    """The settings of that result, without loading its tables."""
    check_anndata(adata)
    if tool_of(adata, key) != tool:
        others = [name for name in adata.uns if tool_of(adata, name) == tool]
        cure = f"Pass key= as one of {listed(others)}." if others else f"Run ntsc.tl.{tool} first."
        raise KeyError(f"adata.uns has no result of {tool} under {key!r}. {cure}")
    params = in_memory(adata.uns[key]["params"])
    if params["format_version"] > FORMAT_VERSION:
        raise ValueError(f"adata.uns[{key!r}] was written by a newer ntsc, in another format. Upgrade ntsc.")
    return params


def stored_column(frame: Any, name: str) -> np.ndarray:
    """A column that a tool wrote to `obs` or `var`."""
    if name not in frame.columns or (values := column(frame, name, "column")).isna().any():
        raise KeyError(f"The column {name!r}, which the result needs, was removed or has gaps. Run the tool again.")
    return values.to_numpy()
