"""Opening .h5ad and .h5mu files and zarr stores without loading their matrices."""

from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import zarr
from anndata import AnnData

from ntsc._errors import check_choice
from ntsc._files import PathLike
from ntsc._reading.multimodal import join_modalities, merged_obs, typed_var
from ntsc._reading.origins import sources_of
from ntsc._reading.writer import BlockWriter, block_writer, check_output

__all__ = ["BlockWriter", "block_writer", "check_output", "open_backed", "sources_of"]


def open_backed(path: PathLike, modality: str | None = None) -> AnnData:
    """Open an ``.h5ad`` or ``.h5mu`` file or a zarr store for reading, with its matrices left on disk.

    The tools read a matrix in blocks, so it may be larger than memory. A file in the layout of anndata before 0.8 is
    loaded whole.

    Parameters
    ----------
    path
        The file or store. ``"cells.h5mu/rna"`` names one modality.
    modality
        The one modality of a MuData to open. By default the cells that all of them share are opened, with the features
        side by side, and told apart by ``var["modality"]`` and ``var["feature_types"]``.

    Returns
    -------
    An AnnData with ``obs``, ``var`` and ``uns`` in memory, and ``X``, the layers and ``raw.X`` on disk.

    Examples
    --------
    >>> import ntsc
    >>> ntsc.datasets.toy(600, 100).write_h5ad("cells.h5ad")
    >>> ntsc.open_backed("cells.h5ad").shape
    (600, 100)
    """
    path = Path(path).expanduser().absolute()
    if modality is None and not path.exists() and (path.parent.is_file() or (path.parent / "mod").is_dir()):
        return open_backed(path.parent, path.name)
    if not path.exists():
        raise FileNotFoundError(f"'{path}' does not exist. Give the path of an .h5ad or .h5mu file or a zarr store.")
    try:
        # Consolidated metadata would hide a missing array, and goes stale when a store is edited.
        root: Any = zarr.open_group(path, mode="r", use_consolidated=False) if path.is_dir() else h5py.File(path, "r")
        modalities = _open_modalities(root["mod"]) if "mod" in root else {}
        obs, uns = _read_annotations(root) if modalities else (None, {})
        adata = None if modalities else _open_anndata(root, path)
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"'{path}' is not a whole .h5ad or .h5mu file or zarr store ({error}).") from error
    if adata is None:
        adata = _choose(modalities, modality, obs, uns)
    elif modality is not None:
        raise ValueError(f"'{path}' holds one AnnData, so it has no modality {modality!r}.")
    # For `sources_of`, which could not tell from matrices that were loaded.
    adata._opened_from = path
    return adata


def _open_anndata(group: Any, path: Path | None = None) -> AnnData:
    if path and "encoding-type" not in group.attrs and "obs" in group:
        return ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)
    obs, uns = _read_annotations(group)
    raw = None
    if "raw/X" in group:
        raw = {"X": _on_disk(group["raw/X"]), "var": ad.io.read_elem(group["raw/var"])}
    layers = {name: _on_disk(group["layers"][name]) for name in group.get("layers", ())}
    x = _on_disk(group["X"]) if "X" in group else None
    return AnnData(x, obs=obs, var=ad.io.read_elem(group["var"]), uns=uns, layers=layers, raw=raw)


def _read_annotations(group: Any) -> Any:
    return ad.io.read_elem(group["obs"]), ad.io.read_elem(group["uns"]) if "uns" in group else {}


def _on_disk(element: Any) -> Any:
    if element.attrs.get("encoding-type") == "null":
        return None
    return element if hasattr(element, "dtype") else ad.io.sparse_dataset(element)


def _open_modalities(group: Any) -> dict[str, AnnData]:
    names = dict.fromkeys([*map(str, group.attrs.get("mod-order", ())), *sorted(group)])
    return {name: _open_anndata(group[name]) for name in names if name in group}


def _choose(modalities: dict[str, AnnData], name: str | None, obs: Any, uns: dict[str, Any]) -> AnnData:
    if name is None and len(modalities) > 1:
        return join_modalities(modalities, obs, uns, on_disk=True)
    name = next(iter(modalities)) if name is None else name
    check_choice("modality", name, modalities)
    adata = modalities[name]
    # The labels are often kept with the whole, or with another modality. The chosen one's own come first.
    tables = {each: modalities[each].obs for each in (name, *modalities)}
    adata.obs = merged_obs(adata.obs_names, obs.drop(columns=adata.obs.columns, errors="ignore"), tables)
    adata.var = typed_var(adata.var, name)
    return adata
