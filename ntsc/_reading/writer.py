"""Writing an AnnData to an .h5ad file or a zarr store, block by block."""

import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from threading import Condition
from typing import Any

import anndata as ad
import h5py
import numpy as np
import scipy.sparse as sp
import zarr
from anndata import AnnData
from zarr.storage import LocalStore

from ntsc._cells import Matrix
from ntsc._design.labels import check_anndata
from ntsc._files import PathLike, atomic, check_writable
from ntsc._reading.annotations import check_annotations, writable_table
from ntsc._reading.origins import sources_of

CHUNK_ENTRIES = 2**20
LARGEST_INT32 = 2**31 - 1


def check_output(path: PathLike, adata: AnnData, *, overwrite: bool) -> None:
    """Refuse a destination that cannot be written or that `adata` is read from, and annotations that it cannot hold."""
    check_anndata(adata)
    is_zarr = _names_zarr(path)
    check_writable(path, overwrite=overwrite, reads=sources_of(adata), store=is_zarr)
    check_annotations(adata, is_zarr=is_zarr)


@contextmanager
def block_writer(path: PathLike, shape: tuple[int, int], *, overwrite: bool) -> Iterator[BlockWriter]:
    """Write a store that appears at `path` only once it is complete."""
    is_zarr = _names_zarr(path)
    create = _new_zarr if is_zarr else _new_hdf5
    with atomic(path, overwrite=overwrite, store=is_zarr) as scratch, create(scratch) as root:
        writer = BlockWriter(root, shape)
        yield writer
        writer.finish()


class BlockWriter:
    """Fills the ``X`` of a new store from the top, and adds its annotations."""

    def __init__(self, root: Any, shape: tuple[int, int]) -> None:
        self.root = root
        self.shape = shape
        self.arrays: list[GrowingArray] = []
        self.row_lengths: list[np.ndarray] = []

    def append(self, block: Matrix) -> None:
        if not sp.issparse(block):
            self.arrays = self.arrays or [GrowingArray(self.root, "X")]
            self.arrays[0].append(block.astype(np.float32))
            return
        if not self.arrays:
            group = self.root.create_group("X")
            self.arrays = [GrowingArray(group, "data"), GrowingArray(group, "indices")]
        self.arrays[0].append(block.data[: block.nnz])
        self.arrays[1].append(block.indices[: block.nnz].astype(np.int32, copy=False))
        self.row_lengths.append(np.diff(block.indptr))

    def annotate(self, annotations: AnnData) -> None:
        """Write `obs`, `var` and `uns` of an AnnData that has no matrix."""
        ad.io.write_elem(self.root, "obs", writable_table(annotations.obs))
        ad.io.write_elem(self.root, "var", writable_table(annotations.var))
        ad.io.write_elem(self.root, "uns", dict(annotations.uns))
        self.root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})

    def finish(self) -> None:
        for array in self.arrays:
            array.flush(everything=True)
        if self.row_lengths:
            self._finish_sparse()
        elif self.arrays:
            self.root["X"].attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})

    def _finish_sparse(self) -> None:
        """scipy's routines need pointers and indices of one type, and which will do is known only now."""
        group = self.root["X"]
        pointers = np.cumsum(np.concatenate([[0], *self.row_lengths]), dtype=np.int64)
        if pointers[-1] > LARGEST_INT32:
            # zarr cannot rename an array.
            _move(group, "indices", "narrow", np.int32)
            _move(group, "narrow", "indices", np.int64)
        indptr = GrowingArray(group, "indptr")
        indptr.append(pointers.astype(group["indices"].dtype))
        indptr.flush(everything=True)
        shape = [int(length) for length in self.shape]
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape})


class GrowingArray:
    """A stored array that is written in whole chunks, since zarr rewrites a chunk to add to it."""

    def __init__(self, group: Any, name: str) -> None:
        self.group = group
        self.name = name
        self.array: Any = None
        self.waiting: list[np.ndarray] = []

    def append(self, values: np.ndarray) -> None:
        self.waiting.append(values)
        if sum(part.size for part in self.waiting) >= CHUNK_ENTRIES:
            self.flush(everything=False)

    def flush(self, *, everything: bool) -> None:
        values = np.concatenate(self.waiting)
        row_shape = values.shape[1:]
        if self.array is None:
            chunks = (max(1, min(len(values), CHUNK_ENTRIES // int(np.prod(row_shape)))), *row_shape)
            options = {"shape": (0, *row_shape), "dtype": values.dtype, "chunks": chunks}
            if isinstance(self.group, h5py.Group):
                self.array = self.group.create_dataset(self.name, maxshape=(None, *row_shape), **options)
            else:
                self.array = self.group.create_array(self.name, config={"write_empty_chunks": True}, **options)
        count = len(values) if everything else len(values) - len(values) % self.array.chunks[0]
        start = self.array.shape[0]
        self.array.resize((start + count, *row_shape))
        self.array[start:] = values[:count]
        self.waiting = [values[count:].copy()]


def _move(group: Any, name: str, new_name: str, dtype: type) -> None:
    old = group[name]
    new = GrowingArray(group, new_name)
    for start in range(0, old.shape[0], CHUNK_ENTRIES):
        new.append(old[start : start + CHUNK_ENTRIES].astype(dtype))
    new.flush(everything=True)
    del group[name]


def _names_zarr(path: PathLike) -> bool:
    suffix = Path(path).suffix.lower()
    if suffix not in (".h5ad", ".zarr"):
        raise ValueError(f"The output '{path}' must end in .h5ad or .zarr.")
    return suffix == ".zarr"


@contextmanager
def _new_hdf5(path: Path) -> Iterator[h5py.File]:
    # HDF5 empties its caches in destructors, where a full disk would crash the process. So it gets none.
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_cache(0, 0, 0, 0)
    access.set_sieve_buf_size(0)
    file = h5py.File(h5py.h5f.create(os.fsencode(path), fapl=access))
    try:
        yield file
    except BaseException:
        # After a failed write, closing fails too, and would hide the cause.
        with suppress(OSError, RuntimeError):
            file.close()
        raise
    file.close()


@contextmanager
def _new_zarr(path: Path) -> Iterator[zarr.Group]:
    # Later versions of anndata write format 3, and drop the setting.
    zarr_format: Any = ad.settings.zarr_write_format if version("anndata").startswith("0.12.") else 3
    store = StoppableStore(path)
    try:
        yield zarr.open_group(store, mode="a", zarr_format=zarr_format)
    finally:
        store.stop()


class StoppableStore(LocalStore):
    """zarr writes in threads of its own, which outlive an error or interrupt and would make a removed store anew."""

    def __init__(self, root: Path, *, read_only: bool = False) -> None:
        super().__init__(root, read_only=read_only)
        self.changed = Condition()
        self.under_way = 0
        self.stopped = False

    def stop(self) -> None:
        """Drop the writes that have not started, and wait for those that have."""
        with self.changed:
            self.stopped = True
            self.changed.wait_for(lambda: not self.under_way)

    async def _open(self, **options: Any) -> None:
        await self._unless_stopped(super()._open, **options)

    async def set(self, key: str, value: Any) -> None:
        await self._unless_stopped(super().set, key, value)

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        await self._unless_stopped(super().set_if_not_exists, key, value)

    async def _unless_stopped(self, write: Callable[..., Awaitable[None]], *args: Any, **options: Any) -> None:
        with self.changed:
            if self.stopped:
                return
            self.under_way += 1
        try:
            await write(*args, **options)
        finally:
            with self.changed:
                self.under_way -= 1
                self.changed.notify_all()
