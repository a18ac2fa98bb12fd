"""Reading rows of an expression matrix in blocks, wherever it lives: in memory, on disk or on a Dask cluster."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import psutil
import scipy.sparse as sp
from anndata import AnnData

from ntsc._cells import Matrix
from ntsc._errors import unknown
from ntsc._settings import progress
from ntsc._threads import side_by_side, torch_threads, workers

T = TypeVar("T")

BLOCK_ENTRIES = 2**22
"""Stored values in one block, roughly."""
ASSUMED_DENSITY = 0.1
SMALLEST_BLOCK = 256


def check_memory(needed: float, what: str, cure: str) -> None:
    """Refuse work that would need more than the free memory."""
    free = psutil.virtual_memory().available
    if needed > free:
        raise MemoryError(
            f"{what} would take about {needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB is free. {cure}"
        )


class BlockMatrix:
    """``adata.X`` or a layer. Every block that it hands out is a fresh float32 ndarray or tidy CSR matrix."""

    def __init__(self, adata: AnnData, layer: str | None) -> None:
        layers = [name for name in adata.layers if name is not None]
        if layer is not None and layer not in layers:
            raise KeyError(unknown("layer", layer, layers))
        self.layer = layer
        self.name = "adata.X" if layer is None else f"adata.layers[{layer!r}]"
        x = adata.X if layer is None else adata.layers[layer]
        if x is None:
            raise ValueError(f"adata.X is empty. Name the matrix with layer=; the layers are {layers}.")
        if np.dtype(x.dtype).kind not in "biuf":
            raise ValueError(f"{self.name} must hold real numbers, not {x.dtype}. Convert it with .astype('float32').")
        self.shape: tuple[int, int] = x.shape
        self.on_dask = hasattr(x, "to_delayed")
        self.sparse = hasattr(x._meta if self.on_dask else x, "format")
        if getattr(x, "format", "csr") != "csr":
            x = _by_rows(x)
        self.x = x

    def map(
        self, task: Callable[..., T], rows: np.ndarray, *extras: np.ndarray, dense: bool, description: str
    ) -> Iterator[T]:
        """Yield ``task(block, *extras of its rows)`` for the sorted `rows`. `dense` says that the task fills blocks."""
        filled = 1.0 if dense or not self.sparse else ASSUMED_DENSITY
        if sp.issparse(self.x):
            filled = max(filled, self.x.nnz / max(1, self.shape[0] * self.shape[1]))
        size = max(1, int(BLOCK_ENTRIES / (filled * self.shape[1])))
        if self.on_dask:
            return self._map_on_workers(task, rows, extras, size, description)
        # The threads share one block's worth of memory, and each should have something to do.
        size = max(1, min(size // workers(), max(SMALLEST_BLOCK, -(-len(rows) // workers()))))
        # On disk a block is read whole, so it is its span that must stay small.
        in_memory = sp.issparse(self.x) or isinstance(self.x, np.ndarray)
        cuts = _cuts(len(rows), size) if in_memory else _pieces(rows, np.arange(0, self.shape[0] + size, size))
        return iter(progress(side_by_side(partial(_run, task, self.x, rows, extras), cuts), description, len(cuts)))

    def _map_on_workers(
        self, task: Callable[..., T], rows: np.ndarray, extras: tuple[np.ndarray, ...], size: int, description: str
    ) -> Iterator[T]:
        import dask

        x = self.x.rechunk({1: -1})
        starts, chunks = np.cumsum([0, *x.chunks[0]]), x.to_delayed()[:, 0]
        shared, jobs = dask.delayed(task, traverse=False), []
        for cut in _pieces(rows, starts):
            chunk = np.searchsorted(starts, rows[cut.start], side="right") - 1
            local = rows[cut] - starts[chunk]
            jobs.append(dask.delayed(_run_chunk)(shared, chunks[chunk], local, [e[cut] for e in extras], size))
        # A few waves of jobs at a time keep the workers busy, and bound what waits for the client.
        for batch in progress(_cuts(len(jobs), 4 * _worker_threads()), description):
            for results in dask.compute(*jobs[batch]):
                yield from results


def _worker_threads() -> int:
    import dask.base

    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return max(1, sum(client.nthreads().values()) if hasattr(client, "nthreads") else dask.system.CPU_COUNT)  # type: ignore[union-attr]


def _cuts(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _pieces(rows: np.ndarray, borders: np.ndarray) -> list[slice]:
    """Cut the sorted `rows` at `borders`, leaving out the pieces that hold none."""
    return [slice(start, stop) for start, stop in pairwise(np.searchsorted(rows, borders)) if stop > start]


def _run_chunk(task: Callable[..., T], chunk: Any, rows: np.ndarray, extras: Any, size: int) -> list[T]:
    chunk = chunk.tocsr() if sp.issparse(chunk) else chunk
    with torch_threads(1):
        return [_run(task, chunk, rows, extras, cut) for cut in _cuts(len(rows), size)]


def _run(task: Callable[..., T], x: Any, rows: np.ndarray, extras: Any, cut: slice) -> T:
    return task(_read(x, rows[cut]), *(extra[cut] for extra in extras))


def _read(x: Any, rows: np.ndarray) -> Matrix:
    span = slice(int(rows[0]), int(rows[-1]) + 1)
    scattered = 200 * len(rows) < span.stop - span.start
    block = x[rows] if scattered or sp.issparse(x) or isinstance(x, np.ndarray) else x[span][rows - span.start]
    with np.errstate(over="ignore"):
        if not sp.issparse(block):
            return np.array(block, dtype=np.float32, order="C", copy=None)
        block = sp.csr_matrix((block.data.astype(np.float32, copy=False), block.indices, block.indptr), block.shape)
    block.sum_duplicates()
    if not block.data.all():
        block.eliminate_zeros()
    return block


def _by_rows(x: Any) -> Any:
    """A matrix that is stored by columns cannot be read in blocks of rows, so it is converted once, in memory."""
    if not sp.issparse(x):
        cure = "It is stored by columns (CSC); store it by rows (CSR), which ntsc reads block by block."
        check_memory(24 * x.group["data"].shape[0], "Loading the matrix", cure)
        x = x.to_memory()
    return x.tocsr()
