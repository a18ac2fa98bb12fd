"""Reading chosen rows of a matrix, checked as they are read. There is one reader for each way of storing it."""

from contextlib import suppress
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
import zarr
from anndata import AnnData
from anndata.abc import CSRDataset

from ntsc._cells import Matrix, stack, to_csr
from ntsc._errors import listed
from ntsc._memory import check_memory
from ntsc._reading.damage import check_dense, check_indices, check_pointers, checked_pointers, decoding
from ntsc._reading.origins import describe, sources_of, stored_elements

LONGEST_READ = 2**21
"""Stored values that are read from a file at once, roughly."""
SHORTEST_SKIP = 2**14
"""Reading through fewer unwanted values than this is quicker than starting another read."""


class RowReader(Protocol):
    shape: tuple[int, int]
    sparse: bool
    density: float
    """The share of the entries that are stored, or 0 if that is not known."""

    def read(self, rows: np.ndarray) -> Matrix:
        """The sorted `rows`, of which there is at least one, as a fresh float32 ndarray or tidy CSR matrix."""


def row_reader(adata: AnnData, layer: str | None, *, use_raw: bool = False) -> RowReader:
    """The reader of ``X``, a layer or ``raw.X``."""
    name = matrix_name(layer, use_raw=use_raw)
    # Asking a view for its matrix would load all of it, unchecked.
    whole = adata._adata_ref if adata.is_view else adata
    x = whole.raw.X if use_raw else whole.X if layer is None else whole.layers[layer]
    if x is None:
        layers = [name for name in adata.layers if name is not None]
        raise ValueError(f"{name} is empty. Name the matrix with layer=; the layers are {layers}.")
    if np.dtype(x.dtype).kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {x.dtype}. Convert it with .astype('float32').")
    if not adata.is_view:
        return _reader_of(x, name)
    indices = (adata._oidx, slice(None) if use_raw else adata._vidx)
    rows, columns = (each if isinstance(each, slice) else np.asarray(each) for each in indices)
    if hasattr(x, "to_delayed"):
        return DaskRows(x[rows][:, columns], name)
    return SubsetRows(_reader_of(x, name), rows, columns)


def matrix_name(layer: str | None, *, use_raw: bool) -> str:
    return "adata.raw.X" if use_raw else "adata.X" if layer is None else f"adata.layers[{layer!r}]"


def _reader_of(x: Any, name: str) -> RowReader:
    if isinstance(x, JoinedRows):
        return x
    if hasattr(x, "to_delayed"):
        return DaskRows(x, name)
    if sp.issparse(x) or isinstance(x, np.ndarray):
        return MemoryRows(x, name)
    if not hasattr(x, "format"):
        return StoredDenseRows(x)
    if x.format == "csr":
        return StoredSparseRows(x)
    cure = "It is stored by columns (CSC); store it by rows (CSR), which ntsc reads block by block."
    check_memory(24 * checked_pointers(x.group)[-1], "Loading the matrix", cure)
    with decoding(describe(x.group)):
        return MemoryRows(x.to_memory(), describe(x.group))


class MemoryRows:
    def __init__(self, x: Any, where: str) -> None:
        self.where = where
        self.shape = x.shape
        self.sparse = sp.issparse(x)
        if self.sparse and x.format in ("csr", "csc"):
            check_pointers(x.indptr, x.shape[x.format == "csc"], len(x.indices), len(x.data), where)
            if x.format == "csc":
                check_indices(x, x.shape[0], where)
        self.x = x.tocsr() if self.sparse else x
        self.density = self.x.nnz / max(1, x.shape[0] * x.shape[1]) if self.sparse else 1.0

    def read(self, rows: np.ndarray) -> Matrix:
        block = self.x[rows]
        if self.sparse:
            return _tidy(block.data, block.indices, block.indptr, self.shape[1], self.where)
        return _float32(block)


class StoredDenseRows:
    sparse = False
    density = 1.0

    def __init__(self, array: Any) -> None:
        check_dense(array)
        self.array = array
        self.where = describe(array)
        self.shape = array.shape
        self.skip = max(SHORTEST_SKIP, _chunk_rows(array) * self.shape[1])

    def read(self, rows: np.ndarray) -> Matrix:
        block = np.empty((len(rows), self.shape[1]), dtype=np.float32)
        starts = rows.astype(np.int64) * self.shape[1]
        for run in _runs(starts, starts + self.shape[1], self.skip):
            wanted = rows[run]
            with decoding(self.where):
                span = self.array[int(wanted[0]) : int(wanted[-1]) + 1]
            block[run] = _float32(span if _consecutive(wanted) else span[wanted - wanted[0]])
        return block


class StoredSparseRows:
    sparse = True

    def __init__(self, x: Any) -> None:
        self.pointers = checked_pointers(x.group)
        self.values = x.group["data"]
        self.indices = x.group["indices"]
        self.where = describe(x.group)
        self.shape = x.shape
        self.density = self.pointers[-1] / max(1, self.shape[0] * self.shape[1])
        self.skip = max(SHORTEST_SKIP, _chunk_rows(self.values))

    def read(self, rows: np.ndarray) -> Matrix:
        starts = self.pointers[rows]
        stops = self.pointers[rows + 1]
        parts = [self._read_run(rows[run]) for run in _runs(starts, stops, self.skip)]
        values, indices = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return _tidy(values, indices, np.append(0, np.cumsum(stops - starts)), self.shape[1], self.where)

    def _read_run(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pointers = self.pointers[rows[0] : rows[-1] + 2]
        span = slice(int(pointers[0]), int(pointers[-1]))
        with decoding(self.where):
            values = _float32(self.values[span])
            indices = self.indices[span]
        if _consecutive(rows):
            return values, indices
        # Picking rows only copies column indices, so it is safe before they are checked.
        run = sp.csr_matrix((values, indices, pointers - span.start), shape=(len(pointers) - 1, self.shape[1]))
        picked = run[rows - rows[0]]
        return picked.data, picked.indices


class DaskRows:
    def __init__(self, x: Any, name: str) -> None:
        for element in stored_elements(x):
            if hasattr(element, "dtype"):
                check_dense(element)
            elif "indptr" in element:
                checked_pointers(element)
        files = sources_of(x)
        self.where = f"{name} from {listed(files, 3)}" if files else name
        self.x = x
        self.shape = x.shape
        self.sparse = hasattr(x._meta, "format")
        self.density = 0.0 if self.sparse else 1.0

    def read(self, rows: np.ndarray) -> Matrix:
        return MemoryRows(self.x[rows].compute(), self.where).read(np.arange(len(rows)))


class SubsetRows:
    """Some rows and columns of another reader, in any order."""

    def __init__(self, whole: RowReader, rows: Any, columns: Any = slice(None)) -> None:
        self.whole = whole
        self.rows = np.arange(whole.shape[0])[rows]
        self.columns = np.arange(whole.shape[1])[columns]
        self.all_columns = np.array_equal(self.columns, np.arange(whole.shape[1]))
        self.shape = (len(self.rows), len(self.columns))
        self.sparse = whole.sparse
        self.density = whole.density

    def read(self, rows: np.ndarray) -> Matrix:
        distinct, order = np.unique(self.rows[rows], return_inverse=True)
        # A few columns of a wide matrix come in long blocks, whose whole rows would not fit.
        count = -(-len(distinct) * self.whole.shape[1] * self.density // LONGEST_READ)
        pieces = np.array_split(distinct, int(np.clip(count, 1, len(distinct))))
        block = stack([self._columns(self.whole.read(piece)) for piece in pieces])
        return block if np.array_equal(order, np.arange(len(rows))) else block[order]

    def _columns(self, block: Matrix) -> Matrix:
        if self.all_columns:
            return block
        return block[:, self.columns].sorted_indices() if self.sparse else block.take(self.columns, axis=1)


class JoinedRows(CSRDataset):
    """The columns of several readers side by side, in a form that an AnnData takes as its matrix."""

    sparse = True
    dtype = np.dtype(np.float32)
    backend = "hdf5"
    # anndata wants these declared. The matrix has no group of its own, and is only read.
    group = append = None
    shape = (0, 0)

    def __init__(self, parts: list[RowReader]) -> None:
        self.parts = parts
        widths = [part.shape[1] for part in parts]
        self.shape = (parts[0].shape[0], sum(widths))
        self.density = float(np.average([part.density for part in parts], weights=widths))

    def read(self, rows: np.ndarray) -> Matrix:
        return sp.hstack([to_csr(part.read(rows)) for part in self.parts], format="csr")

    def __getitem__(self, index: Any) -> Matrix:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        subset = SubsetRows(self, *(each if isinstance(each, slice) else np.ravel(each) for each in (rows, columns)))
        return subset.read(np.arange(subset.shape[0])) if subset.shape[0] else sp.csr_matrix(subset.shape)

    def to_memory(self) -> Matrix:
        return self[:]


# AnnData.to_memory has no public way to learn of a matrix, and ntsc itself does not need it to.
with suppress(ImportError):
    from anndata._core.file_backing import to_memory

    to_memory.register(JoinedRows, lambda x, **_: x.to_memory())


def _consecutive(rows: np.ndarray) -> bool:
    return len(rows) == 1 or bool((np.diff(rows) == 1).all())


def _chunk_rows(array: Any) -> int:
    """How many rows must be decoded to get at one."""
    return array.chunks[0] if isinstance(array, zarr.Array) or array.compression else 1


def _runs(starts: np.ndarray, stops: np.ndarray, skip: int) -> list[slice]:
    """Group rows, given by where their values start and stop, into runs that are best read in one piece."""
    apart = (starts[1:] - stops[:-1] > skip) | (np.diff((starts - starts[0]) // max(LONGEST_READ, skip)) > 0)
    return [slice(*ends) for ends in pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(starts)])]


def _float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(values, dtype=np.float32, order="C")


def _tidy(values: np.ndarray, indices: np.ndarray, pointers: np.ndarray, n_columns: int, where: str) -> Matrix:
    block = sp.csr_matrix((_float32(values), indices, pointers), shape=(len(pointers) - 1, n_columns))
    check_indices(block, n_columns, where)
    block.sum_duplicates()
    if not block.data.all():
        block.eliminate_zeros()
    return block
