"""A checked matrix of cells that remembers its gene statistics."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from ntsc._cells import moments, to_dense

type Matrix = np.ndarray | sp.spmatrix | sp.sparray | torch.Tensor

BLOCK_VALUES = 2**22
# Relative size under which a difference of float64 sums is rounding.
ROUNDING = 1e-13
NAN = float("nan")


def row_slices(n_rows: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


class CellMatrix:
    """Cells by genes, as a float ndarray or a CSR array that stores no zero. The matrix is never written to."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.n_cells, self.n_genes = matrix.shape
        self.sparse = sp.issparse(matrix)

    def blocks(self) -> Iterator[Any]:
        """Runs of rows that hold a bounded number of stored values."""
        row_size = self.matrix.nnz // max(self.n_cells, 1) if self.sparse else self.n_genes
        step = max(1, BLOCK_VALUES // max(row_size, 1))
        if self.n_cells <= step:
            return iter([self.matrix])
        return (self.matrix[rows] for rows in row_slices(self.n_cells, step))

    def genes(self, columns: np.ndarray) -> CellMatrix:
        """A few columns, dense."""
        return CellMatrix(to_dense(self.matrix[:, columns]))

    def project(self, axes: np.ndarray) -> CellMatrix:
        return CellMatrix(np.concatenate([block @ axes for block in self.blocks()]))

    def subset(self, most: int) -> CellMatrix:
        """At most `most` cells, evenly spaced in an order that their values alone decide."""
        if self.n_cells <= most:
            return self
        direction = np.random.default_rng(0).normal(size=self.n_genes)
        norms = np.concatenate([squared_norms(block) for block in self.blocks()])
        tie_breaks = np.concatenate([(block * direction).sum(axis=1) for block in self.blocks()])
        ranks = ((np.arange(most) + 0.5) * self.n_cells / most).astype(int)
        return CellMatrix(self.matrix[np.lexsort((tie_breaks, norms))[ranks]])

    @cached_property
    def peak(self) -> float:
        """The largest magnitude; not finite if any value is not."""
        values = self.matrix.data if self.sparse else self.matrix
        return float(np.maximum(values.max(initial=0), -values.min(initial=0)))

    @cached_property
    def detections(self) -> np.ndarray:
        """For each gene, the number of cells in which it is not zero."""
        if self.sparse:
            return np.sum([np.bincount(block.indices, minlength=self.n_genes) for block in self.blocks()], axis=0)
        return np.sum([np.count_nonzero(block, axis=0) for block in self.blocks()], axis=0)

    @property
    def means(self) -> np.ndarray:
        return self._moments[0]

    @property
    def variances(self) -> np.ndarray:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        # Measuring dense cells from the first keeps an offset in the data from swamping the variance.
        origin = 0 if self.sparse else self.matrix[0].astype(np.float64)
        parts = np.array([moments(block if self.sparse else block - origin) for block in self.blocks()])
        sizes = [block.shape[0] for block in self.blocks()]
        means, within = np.average(parts, axis=0, weights=sizes)
        variances = within + np.average((parts[:, 0] - means) ** 2, axis=0, weights=sizes)
        # Sums of squares round more the more cells they have.
        return means + origin, np.where(variances > 100 * ROUNDING * means**2, variances, 0)

    def covariance(self) -> np.ndarray:
        """Genes by genes, over the number of cells."""
        centred = (to_dense(block) - self.means for block in self.blocks())
        return sum(block.T @ block for block in centred) / self.n_cells


def mean_change(before: CellMatrix, after: CellMatrix) -> np.ndarray:
    """The change of each gene's mean, exactly zero where it is only rounding."""
    change = after.means - before.means
    return np.where(np.abs(change) > ROUNDING * np.abs(after.means), change, 0)


def resolved_ratio(error: float, size: float, *, standard_error: float) -> float:
    """Divide two squared errors that have had their noise taken off, and so may be near or below zero by chance."""
    size = max(size, standard_error)
    return float(max(error, standard_error) / size) if size > 0 else NAN


def squared_norms(block: Any) -> np.ndarray:
    """Each row's sum of squares, in float64."""
    if sp.issparse(block):
        squares = sp.csr_array((block.data.astype(np.float64) ** 2, block.indices, block.indptr), shape=block.shape)
        return squares.sum(axis=1)
    return np.einsum("ij,ij->i", block, block, dtype=np.float64)


def as_cells(x: Matrix, name: str, n_genes: int | None = None) -> CellMatrix:
    """Check the user's matrix, which messages call `name`."""
    if hasattr(x, "obs_names"):
        raise TypeError(f"`{name}` is an AnnData, but metrics take matrices: pass its .X or a layer.")
    matrix: Any = _from_tensor(x) if isinstance(x, torch.Tensor) else x if sp.issparse(x) else np.asarray(x)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"`{name}` must be an array, sparse matrix or tensor of real numbers, not of {matrix.dtype}.")
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(f"`{name}` must have cells in rows and genes in columns, but its shape is {matrix.shape}.")
    if n_genes is not None and matrix.shape[1] != n_genes:
        raise ValueError(
            f"`{name}` has {matrix.shape[1]} genes where the other cells have {n_genes}. "
            "Give all of them the same genes, in the same order."
        )
    matrix = matrix.astype(np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64, copy=False)
    if sp.issparse(matrix) and 2 * matrix.nnz > np.prod(matrix.shape):
        matrix = matrix.toarray()  # Both smaller and quicker.
    elif sp.issparse(matrix):
        matrix = sp.csr_array(matrix)
        if not (matrix.has_canonical_format and matrix.data.all()):
            matrix = matrix.copy()
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
    cells = CellMatrix(matrix)
    if not np.isfinite(cells.peak):
        raise ValueError(f"`{name}` holds NaN or infinite values. Leave out those cells or genes.")
    return cells


def as_comparable(**matrices: Matrix) -> list[CellMatrix]:
    """Check several matrices, and that they have equally many genes."""
    checked: list[CellMatrix] = []
    for name, matrix in matrices.items():
        checked.append(as_cells(matrix, name, checked[0].n_genes if checked else None))
    return checked


def _from_tensor(tensor: torch.Tensor) -> np.ndarray | sp.coo_array:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    if tensor.layout == torch.strided:
        return tensor.numpy()
    tensor = tensor.to_sparse_coo().coalesce()
    return sp.coo_array((tensor.values().numpy(), tuple(tensor.indices().numpy())), shape=tuple(tensor.shape))
