"""Checked cells on the working scale, from any matrix."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from ntsc._cells import Cells, Matrix, stack, to_csr, with_values
from ntsc._reading.matrix import BlockMatrix
from ntsc.data.labels import gene_mask
from ntsc.data.scale import Scale, contradiction, decide_scale, stored_values

T = TypeVar("T")

PROBE_CELLS = 256


class OffScaleCellError(Exception):
    """A cell contradicts the scale that was decided from other cells."""

    def __init__(self, cell: Matrix, value: float) -> None:
        super().__init__(cell, value)
        self.cell, self.value = cell, value


@dataclass(frozen=True)
class Conversion:
    """Turns raw blocks into working cells. It is small, so that it can travel to the workers of a cluster."""

    name: str
    genes: np.ndarray
    columns: np.ndarray
    """The modelled genes, in the order that the model keeps them in."""
    scale: Scale
    counted: np.ndarray | None = None
    """Which genes make up a cell's total, if not all."""

    @cached_property
    def modelled(self) -> np.ndarray:
        return np.isin(np.arange(len(self.genes)), self.columns)

    def __call__(self, block: Matrix, keys: np.ndarray) -> tuple[Cells, np.ndarray]:
        return self.scale.to_working(block, keys, self.counted)

    def check(self, block: Matrix) -> None:
        """Raise unless the block is finite and on the scale."""
        check_finite(block, self.modelled | (self.scale.total is not None), self.name, self.genes)
        values = stored_values(block, self.modelled)
        wrong = self.scale.contradicted_by(values)
        if wrong.any():
            first = int(wrong.argmax())
            raise OffScaleCellError(block[[_locate(block, first)[0]]], float(values.flat[first]))

    def observed(self, block: Matrix, keys: np.ndarray) -> Cells:
        """Cells that are only compared with. They had no say in the scale, so they need only be finite."""
        check_finite(block, self.modelled | (self.scale.total is not None), self.name, self.genes)
        if self.scale.total is not None:
            block = to_csr(block)
            block = with_values(block, block.data.clip(min=0))
        return self(block, keys)[0].genes(self.columns)


@dataclass(frozen=True)
class Reader:
    """A matrix, its conversion and its cells' keys."""

    matrix: BlockMatrix
    conversion: Conversion
    keys: np.ndarray

    @property
    def scale(self) -> Scale:
        return self.conversion.scale

    def take(self, rows: np.ndarray) -> Cells:
        """The modelled genes of the sorted `rows`."""
        task, dense = self.conversion.observed, not self.scale.molecules
        return Cells.join(list(self.matrix.map(task, rows, self.keys[rows], dense=dense, description="Reading cells")))

    def take_checked(self, rows: np.ndarray, checked: np.ndarray) -> Cells:
        """As `take`, but raise `OffScaleCellError` if one of the `checked` cells is not on the scale."""
        task, dense = partial(_checked_block, self.conversion), not self.scale.molecules
        blocks = self.matrix.map(task, rows, self.keys[rows], checked, dense=dense, description="Reading cells")
        return Cells.join(list(blocks))

    def on(self, scale: Scale) -> "Reader":
        return replace(self, conversion=replace(self.conversion, scale=scale))

    def first(self, rows: np.ndarray, count: int) -> np.ndarray:
        return lowest_keys(rows, self.keys, count)


def _checked_block(conversion: Conversion, block: Matrix, keys: np.ndarray, checked: np.ndarray) -> Cells:
    conversion.check(block[checked])
    return conversion.observed(block, keys)


def open_reader(
    adata: AnnData,
    probe_rows: np.ndarray,
    keys: np.ndarray,
    *,
    layer: str | None,
    mask_var: str | np.ndarray | None,
    scale: str,
) -> Reader:
    """A reader on the scale that the cells `probe_rows` show."""
    matrix, modelled, genes = BlockMatrix(adata, layer), gene_mask(adata, mask_var), gene_names(adata)
    decided = decide_scale(read_probe(matrix, probe_rows, keys, modelled, genes), modelled, scale, matrix.name)
    return Reader(matrix, Conversion(matrix.name, genes, in_name_order(genes, modelled), decided), keys)


def in_name_order(genes: np.ndarray, modelled: np.ndarray) -> np.ndarray:
    """The modelled columns in the order of their names, so that the input's order cannot matter."""
    return np.flatnonzero(modelled)[np.argsort(genes[modelled].astype(str), kind="stable")]


def lowest_keys(rows: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """A sorted random subset of `rows` that does not depend on their order."""
    return rows if len(rows) <= count else np.sort(rows[np.argpartition(keys[rows], count)[:count]])


def gene_names(adata: AnnData) -> np.ndarray:
    return np.array([str(name) for name in adata.var_names], dtype=object)


def read_probe(
    matrix: BlockMatrix, rows: np.ndarray, keys: np.ndarray, modelled: np.ndarray, genes: np.ndarray
) -> Matrix:
    """A few of `rows`, from which the scale is decided."""
    chosen = lowest_keys(rows, keys, PROBE_CELLS)
    probe = stack(list(matrix.map(to_csr, chosen, dense=False, description="Reading cells")))
    check_finite(probe, modelled, matrix.name, genes)
    return probe[np.argsort(keys[chosen])]


def with_settled_scale(work: Callable[[Scale], T], probe: Matrix, modelled: np.ndarray, requested: str, name: str) -> T:
    """Do `work` on the scale that `probe` shows. If a cell contradicts it, decide again with that cell included."""
    scale = decide_scale(probe, modelled, requested, name)
    while True:
        try:
            return work(scale)
        except OffScaleCellError as error:
            # Counts beside fractions are two scales in one matrix, and no scale fits both.
            if scale.kind == "counts" and error.value != round(error.value):
                raise contradiction(name, scale.kind, error.value) from None
            probe = stack([probe, to_csr(error.cell)])
            earlier, scale = scale, decide_scale(probe, modelled, requested, name)
            if scale == earlier:
                raise contradiction(name, scale.kind, error.value) from None


def check_finite(block: Matrix, among: np.ndarray, name: str, genes: np.ndarray) -> None:
    values = stored_values(block, among)
    if not np.isfinite(values).all():
        first = int(np.isfinite(values).argmin())
        gene = genes[_locate(block, first)[1]]
        raise ValueError(
            f"{name} holds NaN or infinite values, such as {values.flat[first]} for {gene!r}."
            " Remove those cells or genes, or fill the values in."
        )


def _locate(block: Matrix, position: int) -> tuple[int, int]:
    """The row and column of a stored value."""
    if sp.issparse(block):
        return int(np.searchsorted(block.indptr, position, side="right")) - 1, int(block.indices[position])
    return divmod(position, block.shape[1])
