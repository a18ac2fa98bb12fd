"""Opening .h5ad files and zarr stores without loading their matrices, and writing them block by block."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import scipy.sparse as sp
import zarr
from anndata import AnnData

from ntsc._cells import Matrix
from ntsc._files import PathLike, atomic, check_writable
from ntsc.data.labels import check_anndata

CHUNK_ENTRIES = 2**20


def open_backed(path: PathLike) -> AnnData:
    """Open an ``.h5ad`` file or a zarr store for reading, with ``X`` and the layers left on disk.

    Only ``obs``, ``var`` and ``uns`` are loaded. The tools read a matrix in blocks, so it may be larger than memory.
    A file in the layout of anndata before 0.8 is loaded whole.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"'{path}' does not exist. Give the path of an .h5ad file or a zarr store.")
    try:
        root: Any = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path, "r")
        if "encoding-type" not in root.attrs and "obs" in root:
            return ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)
        obs, var = ad.io.read_elem(root["obs"]), ad.io.read_elem(root["var"])
        uns = ad.io.read_elem(root["uns"]) if "uns" in root else {}
    except (OSError, KeyError, ValueError) as error:
        raise ValueError(f"'{path}' is not a whole .h5ad file or AnnData zarr store ({error}).") from error

    def on_disk(element: Any) -> Any:
        return element if hasattr(element, "dtype") else ad.io.sparse_dataset(element)

    layers = {name: on_disk(root["layers"][name]) for name in root.get("layers", ())}
    return AnnData(on_disk(root["X"]) if "X" in root else None, obs=obs, var=var, uns=uns, layers=layers)


class BlockWriter:
    """Fills the ``X`` of a new store from the top, and then adds its annotations."""

    def __init__(self, root: Any, shape: tuple[int, int]) -> None:
        self.root, self.shape, self.written = root, shape, 0

    def append(self, block: Matrix) -> None:
        if not sp.issparse(block):
            if not self.written:
                self._create_dense()
            self.root["X"][self.written : self.written + len(block)] = block
        elif self.written:
            ad.io.sparse_dataset(self.root["X"]).append(block)
        else:
            # 64-bit row pointers, or the matrix would overflow at two billion values.
            options = {"indptr_dtype": "int64", "chunks": (min(CHUNK_ENTRIES, max(block.nnz // 4, 1024)),)}
            ad.io.write_elem(self.root, "X", block, dataset_kwargs=options)
        self.written += block.shape[0]

    def annotate(self, annotations: AnnData) -> None:
        """Write `obs`, `var` and `uns` of an AnnData that has no matrix."""
        annotations.strings_to_categoricals()
        for name, element in (("obs", annotations.obs), ("var", annotations.var), ("uns", dict(annotations.uns))):
            ad.io.write_elem(self.root, name, element)
        self.root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})

    def _create_dense(self) -> None:
        chunks = (int(np.clip(CHUNK_ENTRIES // self.shape[1], 1, self.shape[0])), self.shape[1])
        create = self.root.create_dataset if isinstance(self.root, h5py.Group) else self.root.create_array
        array = create("X", shape=self.shape, dtype="float32", chunks=chunks)
        array.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})


def check_suffix(path: PathLike) -> bool:
    """Whether `path` names a zarr store rather than an .h5ad file."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".h5ad", ".zarr"):
        raise ValueError(f"The output '{path}' must end in .h5ad or .zarr.")
    return suffix == ".zarr"


def check_output(path: PathLike, adata: AnnData, *, overwrite: bool) -> None:
    """Refuse a destination that cannot be written, or that `adata` is being read from."""
    check_anndata(adata)
    check_suffix(path)
    path = check_writable(path, overwrite=overwrite)
    for x in (adata.X, *adata.layers.values()) if path.exists() else ():
        element = getattr(x, "group", x)
        source = (
            element.file.filename
            if isinstance(element, h5py.HLObject)
            else getattr(getattr(element, "store", None), "root", None)
        )
        same_file = source is not None and Path(source).exists() and path.samefile(source)
        # A Dask array does not say which file it reads, but no earlier output has a cell of the input.
        if same_file or (hasattr(x, "dask") and _has_cell(path, adata.obs_names[0])):
            raise ValueError(f"The output '{path}' is the input. Write the prediction to another file.")


def _has_cell(path: Path, name: str) -> bool:
    try:
        return name in open_backed(path).obs_names
    except ValueError:
        return False


@contextmanager
def block_writer(path: PathLike, shape: tuple[int, int], *, overwrite: bool) -> Iterator[BlockWriter]:
    """Write a store that appears at `path` only once it is complete."""
    with atomic(path, overwrite=overwrite) as scratch:
        if check_suffix(path):
            # Later versions of anndata write format 3, and drop the setting.
            zarr_format: Any = ad.settings.zarr_write_format if version("anndata").startswith("0.12.") else 3
            yield BlockWriter(zarr.open_group(scratch, mode="w", zarr_format=zarr_format), shape)
        else:
            # HDF5 empties its caches in destructors, where a full disk would crash the process. So it gets none.
            access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
            access.set_cache(0, 0, 0, 0)
            access.set_sieve_buf_size(0)
            with h5py.File(h5py.h5f.create(os.fsencode(scratch), fapl=access)) as file:
                yield BlockWriter(file, shape)
