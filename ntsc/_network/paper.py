"""The paper's way of drawing cells: ``D(NT(E(x)))``, with one map for each neuron from the pooled sources."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ntsc._cells import Cells, Matrix, to_dense
from ntsc._modalities.steps import Editing
from ntsc._network.base import Drawing, Edit, rows_by_label
from ntsc._network.requests import ArmMoments, EditRequest
from ntsc._quantiles import PERCENTILES, QuantileMap, pool_quantiles, quantiles


@dataclass(frozen=True)
class PaperRecipe:
    neuron_map: QuantileMap
    floor: float
    ceiling: float


class PaperDrawing(Drawing):
    """Predicted cells are the decoder's output: dense, and not rounded."""

    rounds = False
    levels = PERCENTILES

    def source_weights(self, weights: np.ndarray, sizes: np.ndarray, part: np.ndarray) -> np.ndarray:
        return (np.bincount(part, weights) / np.bincount(part, sizes).clip(min=1))[part] * sizes

    def plan(self, request: EditRequest, moments: ArmMoments, editing: Editing, feature_keys: np.ndarray) -> Edit:
        codes = self.encode(request.sample)
        own = quantiles(codes, self.levels)
        part = np.zeros(len(request.before)) if request.part is None else request.part
        pools = [
            (self._pooled(request.before[rows], moments, own), self._pooled(request.after[rows], moments, own))
            for _, rows in rows_by_label(part)
        ] or [(own, own)]
        strengths = np.bincount(np.unique(part, return_inverse=True)[1], request.weights, 1)
        if request.part is None:
            strengths = np.rint(strengths).clip(min=1)
        # The shifts of several treatments add.
        knots = pools[0][0]
        shifts = np.tensordot(strengths, [QuantileMap.between(*pool).shift(knots) for pool in pools], 1)
        recipe = PaperRecipe(QuantileMap(knots, shifts), editing.floor, editing.ceiling)

        predicted = self._decoded(recipe.neuron_map(codes), request.sample, recipe)
        change = predicted.mean(0) - to_dense(request.sample.x).mean(0)
        neurons = self._neuron_tables(*pools[0], QuantileMap(own, recipe.neuron_map.shift(own)))
        return Edit(change, np.square(change - request.change), neurons, recipe)

    def apply(self, edits: Mapping[int, Edit], cells: Cells, edit_of_cell: np.ndarray) -> tuple[Matrix, np.ndarray]:
        unfamiliar = np.zeros(len(cells), dtype=bool)
        if not len(cells):
            return to_dense(cells.x), unfamiliar
        codes = self.encode(cells)
        for label, rows in rows_by_label(edit_of_cell):
            codes[rows] = edits[label].recipe.neuron_map(codes[rows])
        return self._decoded(codes, cells, edits[int(edit_of_cell[0])].recipe), unfamiliar

    def _decoded(self, codes: np.ndarray, cells: Cells, recipe: PaperRecipe) -> np.ndarray:
        predicted = self.decode(codes).clip(recipe.floor, recipe.ceiling)
        predicted[:, ~self.trained.active] = to_dense(cells.x[:, ~self.trained.active])
        return predicted

    def _pooled(self, arms: np.ndarray, moments: ArmMoments, query: np.ndarray) -> np.ndarray:
        """The percentiles of the arms' cells together."""
        shares = moments.size[arms] / moments.size[arms].sum()
        return pool_quantiles(self._neurons_of(arms, moments, query), shares, self.levels)
