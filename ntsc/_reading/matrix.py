"""Working through an expression matrix in blocks of rows: in threads, or on the workers of a Dask cluster."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._design.labels import in_memory
from ntsc._errors import unknown
from ntsc._reading.damage import decoding
from ntsc._reading.rows import DaskRows, MemoryRows, RowReader, matrix_name, row_reader
from ntsc._settings import progress
from ntsc._threads import side_by_side, threads_for_blocks, workers

BLOCK_ENTRIES = 2**21
"""Stored values in one block, roughly."""
MANY_WORKERS = 4
"""So many threads queue for Python's lock unless their blocks are twice as large."""
ASSUMED_DENSITY = 0.1
SMALLEST_BLOCK = 256


class BlockMatrix:
    """``adata.X``, a layer or ``raw.X``. Each block is a fresh float32 ndarray or tidy CSR matrix."""

    def __init__(self, adata: AnnData, layer: str | None, use_raw: bool = False) -> None:  # noqa: FBT002
        if use_raw and layer is not None:
            raise ValueError(f"adata.raw has no layers. Pass either use_raw=True or layer={layer!r}.")
        if use_raw and adata.raw is None:
            raise ValueError("adata.raw is empty. Leave out use_raw=True, or name the matrix with layer=.")
        layers = [name for name in adata.layers if name is not None]
        if layer is not None and layer not in layers:
            raise KeyError(unknown("layer", layer, layers))
        self.layer = layer
        self.use_raw = use_raw
        self.name = matrix_name(layer, use_raw=use_raw)
        self._var = adata.raw.var if use_raw else adata.var
        self._reader = row_reader(adata, layer, use_raw=use_raw)
        self.shape = self._reader.shape
        self.sparse = self._reader.sparse

    @cached_property
    def var(self) -> pd.DataFrame:
        """The annotations of this matrix's columns, in memory."""
        return in_memory(self._var)

    def map[T](
        self, task: Callable[..., T], rows: np.ndarray, *extras: np.ndarray, dense: bool, description: str
    ) -> Iterator[T]:
        """Yield ``task(block, *extras of its rows)`` for the sorted `rows`. `dense` says that the task fills blocks."""
        filled = 1.0 if dense else max(ASSUMED_DENSITY, self._reader.density)
        size = max(1, int(BLOCK_ENTRIES / (filled * self.shape[1])))
        if isinstance(self._reader, DaskRows):
            return _map_on_workers(task, self._reader, rows, extras, size, description)
        size *= 2 if workers() >= MANY_WORKERS else 1
        # Every thread gets as many blocks as the others.
        count = workers() * -(-len(rows) // (size * workers()))
        cuts = _cuts(len(rows), min(size, max(SMALLEST_BLOCK, -(-len(rows) // max(count, 1)))))
        results = side_by_side(partial(_run, task, self._reader, rows, extras), cuts)
        return iter(progress(results, description, len(cuts)))


def _map_on_workers[T](
    task: Callable[..., T], lazy: DaskRows, rows: np.ndarray, extras: Any, size: int, description: str
) -> Iterator[T]:
    import dask

    x = lazy.x.rechunk({1: -1})
    starts = np.cumsum([0, *x.chunks[0]])
    chunks = x.to_delayed()[:, 0]
    run_chunk = dask.delayed(_run_chunk)
    shared = dask.delayed(task, traverse=False)
    jobs = []
    for chunk, start, ends in zip(chunks, starts, pairwise(np.searchsorted(rows, starts)), strict=False):
        cut = slice(*ends)
        if cut.stop > cut.start:
            jobs.append(run_chunk(shared, chunk, lazy.where, rows[cut] - start, [each[cut] for each in extras], size))
    # A few waves of jobs at a time keep the workers busy, and bound what waits for the client.
    for batch in progress(_cuts(len(jobs), 4 * _worker_threads()), description):
        with decoding(lazy.where, only_in=("anndata", "h5py", "zarr")):
            computed = dask.compute(*jobs[batch])
        for results in computed:
            yield from results


def _worker_threads() -> int:
    import dask.base

    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return max(1, sum(client.nthreads().values()) if hasattr(client, "nthreads") else dask.system.CPU_COUNT)  # type: ignore[union-attr]


def _cuts(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _run_chunk[T](task: Callable[..., T], chunk: Any, where: str, rows: np.ndarray, extras: Any, size: int) -> list[T]:
    reader = MemoryRows(chunk, where)
    with threads_for_blocks():
        return [_run(task, reader, rows, extras, cut) for cut in _cuts(len(rows), size)]


def _run[T](task: Callable[..., T], reader: RowReader, rows: np.ndarray, extras: Any, cut: slice) -> T:
    return task(reader.read(rows[cut]), *(extra[cut] for extra in extras))
