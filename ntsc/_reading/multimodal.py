"""The modalities of a MuData as one AnnData. mudata itself is never imported."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._design.labels import in_memory
from ntsc._errors import listed
from ntsc._reading.origins import sources_of
from ntsc._reading.rows import JoinedRows, SubsetRows, row_reader

FEATURE_TYPES = {
    "rna": "Gene Expression",
    "gex": "Gene Expression",
    "prot": "Antibody Capture",
    "protein": "Antibody Capture",
    "adt": "Antibody Capture",
    "atac": "Peaks",
    "hto": "Multiplexing Capture",
    "gdo": "CRISPR Guide Capture",
}
"""Cell Ranger's names, for the usual names of modalities."""


def as_anndata(data: Any) -> Any:
    """For a MuData, the cells that all modalities share, with their features side by side. Anything else as it is."""
    if not hasattr(type(data), "mod_names"):
        return data
    return join_modalities(data.mod, data.obs, data.uns, on_disk=bool(sources_of(data)))


def join_modalities(modalities: Mapping[str, AnnData], obs: pd.DataFrame, uns: Any, *, on_disk: bool) -> AnnData:
    """One AnnData with a CSR matrix, and with the layers and `raw` that all modalities have."""
    parts = list(modalities.values())
    cells = reduce(_shared, (part.obs_names for part in parts))
    if cells.empty:
        raise ValueError(f"The modalities {listed(modalities)} share no cells. Pass one of them.")
    rows = [_positions(part.obs_names, cells) for part in parts]

    def joined(layer: str | None, *, use_raw: bool = False) -> Any:
        readers = (row_reader(part, layer, use_raw=use_raw) for part in parts)
        matrix = JoinedRows([SubsetRows(reader, own) for reader, own in zip(readers, rows, strict=True)])
        return matrix if on_disk else matrix.to_memory()

    layers = [name for name in parts[0].layers if name is not None and all(name in part.layers for part in parts)]
    raw = None
    if all(part.raw is not None for part in parts):
        raw_var = _joined_var({name: part.raw.var for name, part in modalities.items()})
        raw = {"X": joined(None, use_raw=True), "var": raw_var}
    return AnnData(
        joined(None),
        obs=merged_obs(cells, obs, {name: in_memory(part.obs) for name, part in modalities.items()}),
        var=_joined_var({name: part.var for name, part in modalities.items()}),
        uns={key: value for each in (*(part.uns for part in reversed(parts)), uns) for key, value in each.items()},
        layers={name: joined(name) for name in layers},
        raw=raw,
    )


def merged_obs(cells: pd.Index, shared: pd.DataFrame, tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The `shared` columns, then each modality's: as ``rna:name``, as in a MuData, and as ``name`` if that is free."""
    columns = dict(_for_cells(shared, cells).items())
    for modality, table in tables.items():
        for name, values in _for_cells(table, cells).items():
            columns.setdefault(name, values)
            columns.setdefault(f"{modality}:{name}", values)
    return pd.DataFrame({name: values.array for name, values in columns.items()}, index=cells)


def typed_var(var: pd.DataFrame, modality: str) -> pd.DataFrame:
    """`var` with the columns ``feature_types`` and ``modality``."""
    types = var.get("feature_types", pd.Series(None, var.index)).astype(object)
    types = types.where(types.notna(), FEATURE_TYPES.get(modality.lower(), modality))
    return var.assign(feature_types=pd.Categorical(types), modality=pd.Categorical([modality] * len(var)))


def _joined_var(tables: Mapping[str, Any]) -> pd.DataFrame:
    parts = [typed_var(in_memory(table), modality) for modality, table in tables.items()]
    for position, modality in enumerate(tables):
        # CD4 may be both a gene and an antibody.
        names = parts[position].index
        taken = names.isin([name for earlier in parts[:position] for name in earlier.index])
        parts[position].index = names.where(~taken, f"{modality}:" + names)
    flags = [name for part in parts for name in part if part[name].dtype == np.bool_]
    var = pd.concat([part.assign(**{name: False for name in flags if name not in part}) for part in parts])
    return var.astype({name: "category" for name in var if not pd.api.types.is_numeric_dtype(var[name])})


def _shared(first: pd.Index, second: pd.Index) -> pd.Index:
    return first if first.equals(second) else first[first.isin(second)]


def _positions(names: pd.Index, cells: pd.Index) -> np.ndarray:
    if names.equals(cells):
        return np.arange(len(cells))
    if not names.is_unique:
        raise ValueError("The modalities' cells cannot be matched, as names repeat. Call obs_names_make_unique().")
    return names.get_indexer(cells)


def _for_cells(table: pd.DataFrame, cells: pd.Index) -> pd.DataFrame:
    rows = _positions(table.index, cells)
    return table.reset_index(drop=True).reindex(rows)


def with_results(data: Any) -> Any:
    """As `as_anndata`, with what a tool has written to the MuData's own `obsm` and `var`."""
    adata = as_anndata(data)
    if adata is not data:
        rows = _positions(data.obs_names, adata.obs_names)
        adata.obsm = {name: table[rows] for name, table in data.obsm.items() if name.startswith("X_")}
        for name in data.var.columns.difference(adata.var.columns):
            adata.var[name] = data.var[name].to_numpy()
    return adata
