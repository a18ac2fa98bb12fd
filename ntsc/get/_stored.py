"""Finding a stored result."""

from typing import Any

import numpy as np
from anndata import AnnData

from ntsc._errors import listed
from ntsc._keys import FORMAT_VERSION
from ntsc.data.labels import check_anndata, column, in_memory


def stored(adata: AnnData, key: str, tool: str = "ntnet_predict") -> dict[str, Any]:
    """``uns[key]``, as written by `tool`."""
    params = stored_params(adata, key, tool)
    return in_memory({**adata.uns[key], "params": params})


def stored_params(adata: AnnData, key: str, tool: str = "ntnet_predict") -> dict[str, Any]:
    """The settings of that result, without loading its tables."""
    check_anndata(adata)

    def params(name: str) -> dict[str, Any]:
        entry = adata.uns.get(name)
        return entry.get("params", {}) if isinstance(entry, dict) else {}

    if params(key).get("tool") != tool:
        others = [name for name in adata.uns if params(name).get("tool") == tool]
        cure = f"Pass key= as one of {listed(others)}." if others else f"Run ntsc.tl.{tool} first."
        raise KeyError(f"adata.uns has no result of {tool} under {key!r}. {cure}")
    if params(key)["format_version"] > FORMAT_VERSION:
        raise ValueError(f"adata.uns[{key!r}] was written by a newer ntsc, in another format. Upgrade ntsc.")
    return in_memory(params(key))


def stored_column(frame: Any, name: str) -> np.ndarray:
    """A column that a tool wrote to `obs` or `var`."""
    if name not in frame.columns or (values := column(frame, name, "column")).isna().any():
        raise KeyError(f"The column {name!r}, which the result needs, was removed or has gaps. Run the tool again.")
    return values.to_numpy()
