"""Checked cells on the working scale, from any matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from anndata import AnnData

from ntsc._cells import Cells, Matrix, stack, to_csr
from ntsc._design.labels import gene_mask, gene_names, in_memory, lowest_keys
from ntsc._modalities.markers import Markers
from ntsc._modalities.recognising import contradiction
from ntsc._reading.features import (
    FeatureSet,
    check_finite,
    feature_sets_of,
    feature_types,
    for_rows,
    without_barcodes,
)
from ntsc._reading.matrix import BlockMatrix

PROBE_CELLS = 256


@dataclass(frozen=True)
class MatrixChoice:
    """The user's arguments that say which values to read, and what they are."""

    layer: str | None = None
    use_raw: bool = False
    mask_var: str | np.ndarray | None = None
    scale: str = "auto"
    gene_symbols: str | None = None
    gene_map: object = None
    rows: str = "cells"


class OffScaleError(Exception):
    """Some cells contradict the scale that was decided from others."""

    def __init__(self, cells: Matrix) -> None:
        super().__init__(cells)
        self.cells = cells


@dataclass(frozen=True)
class Reader:
    """A matrix, its feature sets and its cells' keys."""

    matrix: BlockMatrix
    genes: np.ndarray
    feature_sets: list[FeatureSet]
    keys: np.ndarray

    @property
    def modelled(self) -> np.ndarray:
        return np.isin(np.arange(len(self.genes)), np.concatenate([each.columns for each in self.feature_sets]))

    @property
    def dense(self) -> bool:
        """Whether working on a block fills it."""
        return not all(each.modality.editing.sparse for each in self.feature_sets)

    def take(self, rows: np.ndarray, part: int = 0) -> Cells:
        """The modelled features of one feature set, for the sorted `rows`."""
        task = partial(finite_cells, self.feature_sets[part], self.matrix.name, self.genes)
        return Cells.join(list(self.matrix.map(task, rows, self.keys[rows], dense=self.dense, description="Reading")))


def check_scale(feature_set: FeatureSet, block: Matrix, own: Matrix, checked: np.ndarray) -> None:
    """Raise if one of the `checked` cells of a block, whose members are `own`, is not on the scale."""
    wrong = feature_set.modality.contradicted_by(own) & checked
    if wrong.any():
        raise OffScaleError(to_csr(block[np.flatnonzero(wrong)[: PROBE_CELLS // 8]]))


def finite_cells(feature_set: FeatureSet, name: str, genes: np.ndarray, block: Matrix, keys: np.ndarray) -> Cells:
    """The set's modelled features on the working scale."""
    check_finite(feature_set.select(block), name, genes[feature_set.members])
    return feature_set.cells(block, keys)[0]


def read_probe(matrix: BlockMatrix, rows: np.ndarray, keys: np.ndarray) -> Matrix:
    """A few of `rows`, from which the scale is decided."""
    chosen = lowest_keys(rows, keys, PROBE_CELLS)
    probe = stack(list(matrix.map(to_csr, chosen, dense=False, description="Reading cells")))
    return probe[np.argsort(keys[chosen])]


def _recogniser(adata: AnnData, matrix: BlockMatrix, choice: MatrixChoice) -> Callable[[Matrix], list[FeatureSet]]:
    """The function that tells the feature sets of `matrix` from a probe."""
    genes = gene_names(matrix.var)
    types = feature_types(matrix.var)
    modelled = without_barcodes(types, gene_mask(matrix.var, choice.mask_var))

    def recognise(probe: Matrix) -> list[FeatureSet]:
        check_finite(probe[:, modelled], matrix.name, genes[modelled])
        scale = "continuous" if choice.rows == "changes" else choice.scale
        found = feature_sets_of(probe, types, genes, modelled, scale, matrix.name, stated_base(adata))
        if choice.rows == "changes":
            return [FeatureSet(each.name, each.members, each.modelled, Markers(scale, False)) for each in found]
        return for_rows(found, choice.rows)

    return recognise


def stated_base(adata: AnnData) -> float | None:
    """The base of the logarithm, where scanpy has recorded one."""
    record = in_memory(adata.uns.get("log1p"))
    base = record.get("base") if isinstance(record, dict) else None
    return None if base is None else float(base)


@dataclass(frozen=True)
class MatrixSource:
    """A matrix, before any cell has been read."""

    matrix: BlockMatrix
    genes: np.ndarray
    recognise: Callable[[Matrix], list[FeatureSet]]
    """Tells the feature sets from a few cells."""
    rows: str = "cells"

    @classmethod
    def of(cls, adata: AnnData, choice: MatrixChoice) -> MatrixSource:
        matrix = BlockMatrix(adata, choice.layer, choice.use_raw)
        return cls(matrix, gene_names(matrix.var), _recogniser(adata, matrix, choice), choice.rows)

    def reader(self, probe_rows: np.ndarray, keys: np.ndarray) -> Reader:
        """A reader on the scale that the cells `probe_rows` show."""
        return Reader(self.matrix, self.genes, self.recognise(read_probe(self.matrix, probe_rows, keys)), keys)


def with_settled_scale[T](
    work: Callable[[list[FeatureSet]], T], recognise: Callable[[Matrix], list[FeatureSet]], probe: Matrix, name: str
) -> T:
    """Do `work` on the scale that `probe` shows. If cells contradict it, decide again with them included."""
    feature_sets = recognise(probe)
    while True:
        try:
            return work(feature_sets)
        except OffScaleError as error:
            offending = error
        probe = stack([probe, offending.cells])
        feature_sets = recognise(probe)
        for each in feature_sets:
            if each.modality.contradicted_by(each.select(offending.cells)).any():
                raise contradiction(name, each.modality.kind, each.select(offending.cells))
