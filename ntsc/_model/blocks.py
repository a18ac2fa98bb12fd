"""The second pass: each query arm's edit, applied block by block."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ntsc._cells import Cells, Matrix, indicators, pieces_by_label, stack, stored_values, to_csr, to_dense, with_values
from ntsc._memory import check_memory
from ntsc._model.forecasting import Forecast
from ntsc._network.base import rows_by_label
from ntsc._network.drawing import Drawing, Edit
from ntsc._reading.features import FeatureSet
from ntsc._reading.inputs import Inputs


@dataclass(frozen=True)
class PartEdits:
    """All that a worker needs to edit one feature set."""

    features: FeatureSet
    drawings: list[Drawing]
    drawing_of_arm: np.ndarray
    edits: dict[int, Edit]
    unmeasured: dict[int, np.ndarray]

    @classmethod
    def of(cls, inputs: Inputs, part: int, forecasts: list[Forecast]) -> PartEdits:
        drawings = list({id(each.drawing): each.drawing for each in forecasts}.values())
        drawing_of_arm = np.full(len(inputs.design.arms), -1)
        for each in forecasts:
            drawing_of_arm[each.arms] = [id(drawing) for drawing in drawings].index(id(each.drawing))
        edits = {int(arm): edit for each in forecasts for arm, edit in zip(each.arms, each.edits, strict=True)}
        summary = inputs.summaries[part]
        gaps = summary.statistics.unmeasured
        lacking = {} if gaps is None else {int(summary.arms[row]): gaps[row] for row in np.flatnonzero(gaps.any(1))}
        return cls(inputs.reader.feature_sets[part], drawings, drawing_of_arm, edits, lacking)

    def apply(self, cells: Cells, arms: np.ndarray) -> tuple[Matrix, np.ndarray]:
        """The predicted cells on the working scale, and which of `cells` are unlike all source cells."""
        if len(self.drawings) == 1:
            x, unfamiliar = self.drawings[0].apply(self.edits, cells, arms)
        else:
            groups = list(rows_by_label(self.drawing_of_arm[arms]))
            results = [self.drawings[number].apply(self.edits, cells[rows], arms[rows]) for number, rows in groups]
            order = np.argsort(np.concatenate([rows for _, rows in groups]))
            x = stack([each[0] for each in results])[order]
            unfamiliar = np.concatenate([each[1] for each in results])[order]
        if self.unmeasured.keys() & set(arms):
            x = to_csr(x).copy()
            row = np.repeat(arms, np.diff(x.indptr))
            for arm, lacking in self.unmeasured.items():
                x.data[(row == arm) & lacking[x.indices]] = 0
        return x, unfamiliar


@dataclass(frozen=True)
class Expressing:
    targets: np.ndarray
    counts: list[np.ndarray]
    """For each feature set, the cells above zero: by controls and predictions, `targets`, and genes."""


@dataclass(frozen=True)
class PredictedBlock:
    x: Matrix
    """All genes, on the input's scale and in its kind of container."""
    unfamiliar: np.ndarray
    expressing: tuple[Expressing, ...]


def check_fits_in_memory(inputs: Inputs, edited: np.ndarray, *, in_place: bool, stays_sparse: bool) -> None:
    """Refuse a result that is too large. `in_place`, a dense one has a row for every cell."""
    n_cells, n_genes = inputs.reader.matrix.shape
    n_edited = int(inputs.design.arms["n_cells"][edited].sum())
    if not inputs.reader.matrix.sparse:
        needed = 4.0 * n_genes * (n_cells if in_place else 2 * n_edited)
    elif stays_sparse:
        needed = 20.0 * n_edited * sum(each.cells.x.size / max(len(each.cells), 1) for each in inputs.summaries)
    else:
        needed = 16.0 * n_genes * n_edited
    cure = "Stream it to a file instead, with ntsc.tl.ntnet_predict(..., output='predicted.h5ad') or `ntsc predict`."
    check_memory(needed, "The prediction", cure)


def predict_blocks(inputs: Inputs, parts: list[PartEdits], target_of_arm: np.ndarray) -> Iterator[PredictedBlock]:
    """The predicted cells of the arms that have a target, in the order of their controls."""
    reader = inputs.reader
    rows = inputs.design.rows(target_of_arm >= 0)
    arms = inputs.design.arm_of_cell[rows]
    dense = reader.dense or not parts[0].drawings[0].rounds
    extras = (reader.keys[rows], arms, target_of_arm[arms])
    return reader.matrix.map(partial(_predict_block, parts), rows, *extras, dense=dense, description="Predicting")


def _predict_block(
    parts: list[PartEdits], block: Matrix, keys: np.ndarray, arms: np.ndarray, target: np.ndarray
) -> PredictedBlock:
    pieces = pieces_by_label(block, arms)
    edited = [_predict_piece(parts, block[each], keys[each], arms[each], target[each]) for each in pieces]
    matrices, unfamiliar, expressing = zip(*edited, strict=True)
    order = np.argsort(np.concatenate(pieces))
    return PredictedBlock(stack(matrices)[order], np.concatenate(unfamiliar)[order], expressing)


def _predict_piece(
    parts: list[PartEdits], block: Matrix, keys: np.ndarray, arms: np.ndarray, target: np.ndarray
) -> tuple[Matrix, np.ndarray, Expressing]:
    targets, local = np.unique(target, return_inverse=True)
    members = indicators(local, len(targets)).astype(np.float32)
    unfamiliar = np.zeros(len(keys), dtype=bool)
    expressing = []
    for part in parts:
        cells, factor = part.features.cells(block, keys)
        x, strange = part.apply(cells, arms)
        unfamiliar |= strange
        expressing.append(np.stack([to_dense(members @ _above_zero(each)) for each in (cells.x, x)]))
        restored = part.features.modality.from_working(x, factor, rounded=part.drawings[0].rounds)
        block = part.features.placed(block, restored)
    return block, unfamiliar, Expressing(targets, expressing)


def _above_zero(x: Matrix) -> Matrix:
    above = (stored_values(x) > 0).astype(np.float32)
    return above if isinstance(x, np.ndarray) else with_values(x, above)
