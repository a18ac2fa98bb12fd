"""A block of cells on the working scale, and its passage between scipy and torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

type Matrix = Any
"""A float32 ndarray or CSR matrix, cells by genes."""

CACHED_ENTRIES = 2**17
"""Values that are worked on at once where each pass over them should stay in the processor's cache."""
PIECE_ENTRIES = 2**19
"""Values of a block that go through a whole step together. Its temporary arrays are many times their size."""


@dataclass(frozen=True)
class Cells:
    """Cells on the working scale: CSR where the data is made of molecules, and dense otherwise."""

    x: Matrix
    unit: np.ndarray
    """What one molecule is worth in each cell, before the logarithm. Zero for a cell without any."""
    key: np.ndarray
    """A 64-bit number for each cell, which fixes its random draws."""

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, rows: slice | np.ndarray) -> Cells:
        return Cells(self.x[rows], self.unit[rows], self.key[rows])

    def genes(self, columns: np.ndarray) -> Cells:
        """Keep `columns`, in that order. Sums over genes then run in that order too, whatever the input's was."""
        x = self.x[:, columns] if sp.issparse(self.x) else self.x.take(columns, axis=1)
        if sp.issparse(x):
            sort_columns(x)
        return Cells(x, self.unit, self.key)

    @staticmethod
    def join(parts: Sequence[Cells]) -> Cells:
        unit = np.concatenate([part.unit for part in parts])
        key = np.concatenate([part.key for part in parts])
        return Cells(stack([part.x for part in parts]), unit, key)


class GrowingCells:
    """Gathers blocks of cells in buffers that grow in place, where `Cells.join` would hold all of them twice."""

    def __init__(self) -> None:
        self.values = bytearray()
        self.columns = bytearray()
        self.by_cell: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def append(self, cells: Cells) -> None:
        self.sparse = sp.issparse(cells.x)
        self.width = cells.x.shape[1]
        self.values += stored_values(cells.x).astype(np.float32, copy=False).tobytes()
        lengths = np.zeros(0, dtype=int)
        if self.sparse:
            self.columns += cells.x.indices.astype(np.int32, copy=False).tobytes()
            lengths = np.diff(cells.x.indptr)
        # Small arrays that a worker made would keep all its freed memory from being returned.
        self.by_cell.append((lengths, cells.unit.copy(), cells.key.copy()))

    def cells(self) -> Cells:
        lengths, unit, key = map(np.concatenate, zip(*self.by_cell, strict=True))
        values = np.frombuffer(self.values, np.float32)
        if not self.sparse:
            return Cells(values.reshape(len(key), self.width), unit, key)
        parts = (values, np.frombuffer(self.columns, np.int32), np.append(0, np.cumsum(lengths)))
        return Cells(sp.csr_matrix(parts, shape=(len(key), self.width)), unit, key)


def stack(blocks: Sequence[Matrix]) -> Matrix:
    """Put blocks of rows under one another."""
    return sp.vstack(blocks, format="csr") if sp.issparse(blocks[0]) else np.concatenate(blocks)


def pieces_by_label(x: Matrix, labels: np.ndarray) -> list[np.ndarray]:
    """The rows of a block in a few pieces, each of few labels, since every label in a piece has a cost of its own."""
    count = int(np.clip(-(-x.size // PIECE_ENTRIES), 1, len(labels)))
    return np.array_split(np.argsort(labels, kind="stable"), count)


def sort_columns(x: Matrix) -> None:
    """Like `sort_indices`, in a fifth of the time: a few rows at a time are transposed twice."""
    if x.has_sorted_indices:
        return
    step = max(CACHED_ENTRIES, x.shape[1]) * x.shape[0] // x.nnz
    for start in range(0, x.shape[0], step):
        rows = x[start : start + step].tocsc().tocsr()
        stored = slice(x.indptr[start], x.indptr[start] + rows.nnz)
        x.data[stored] = rows.data
        x.indices[stored] = rows.indices
    x.has_sorted_indices = True


def to_dense(x: Matrix) -> np.ndarray:
    return x.toarray() if sp.issparse(x) else np.asarray(x)


def to_csr(x: Matrix) -> Matrix:
    """Compress a dense block, several times faster than scipy's constructor does."""
    if sp.issparse(x):
        return x
    positions = np.flatnonzero(x != 0)
    return csr_from_positions(x.ravel()[positions], positions, x.shape)


def csr_from_positions(values: np.ndarray, positions: np.ndarray, shape: tuple[int, ...]) -> Matrix:
    """Build a CSR matrix from values and their sorted positions in the flattened matrix."""
    row_starts = np.arange(shape[0] + 1) * shape[1]
    indptr = np.searchsorted(positions, row_starts)
    return sp.csr_matrix((values, positions - np.repeat(row_starts[:-1], np.diff(indptr)), indptr), shape=shape)


def with_values(x: Matrix, values: np.ndarray) -> Matrix:
    """The CSR matrix `x` with other stored values."""
    return sp.csr_matrix((values, x.indices, x.indptr), shape=x.shape)


def per_entry(x: Matrix, per_row: np.ndarray) -> np.ndarray:
    """Spread one value for each row so that it lines up with the stored values of `x`."""
    return np.repeat(per_row, np.diff(x.indptr)) if sp.issparse(x) else per_row[:, None]


def reduce_rows(operation: np.ufunc, x: Matrix, values: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Reduce `values`, which line up with the stored values of `x`, within each row. Empty rows give 0."""
    result = np.zeros(x.shape[0], dtype=dtype)
    filled = np.diff(x.indptr) > 0
    result[filled] = operation.reduceat(values, x.indptr[:-1][filled], dtype=dtype)
    return result


def stored_values(x: Matrix) -> np.ndarray:
    return x.data if sp.issparse(x) else x


def indicators(groups: np.ndarray, count: int) -> Matrix:
    """Groups by rows: the matrix that sums the rows of each group."""
    return sp.csr_matrix((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape=(count, len(groups)))


def power_sums(x: Matrix, groups: np.ndarray, count: int) -> Matrix:
    """Groups by genes: the sum of the values as the real part, and that of their squares as the imaginary one.

    One complex product takes half the time of two real ones.
    """
    values = stored_values(x)
    powers = np.empty(values.shape, dtype=np.complex128)
    powers.real = values
    np.square(powers.real, out=powers.imag)
    return indicators(groups, count) @ (with_values(x, powers) if sp.issparse(x) else powers)


def moments_of_sums(sums: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the plain variance of each group, from its `power_sums`."""
    mean = sums.real / sizes[:, None]
    square = sums.imag / sizes[:, None]
    variance = square - mean**2
    # Rounding must not give a constant gene a variance.
    variance[variance < 1e-12 * square] = 0
    return mean, variance


def moments(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean and variance."""
    if sp.issparse(x):
        x = x.tocsr()
        values = x.data.astype(np.float64)
        sums = with_values(x, values).T @ np.ones(x.shape[0])
        squares = with_values(x, np.square(values, out=values)).T @ np.ones(x.shape[0])
    else:
        x = np.asarray(x)
        sums = x.sum(0, dtype=np.float64)
        squares = np.einsum("ij,ij->j", x, x, dtype=np.float64)
    mean, variance = moments_of_sums((sums + 1j * squares)[None], np.array([x.shape[0]]))
    return mean[0], variance[0]
