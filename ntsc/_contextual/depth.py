"""Reading cells as if all arms had been sequenced to one depth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ntsc._cells import Cells, Matrix, stack
from ntsc._reading.features import FeatureSet
from ntsc._reading.reader import Reader, finite_cells
from ntsc._tuning.contextual import ContextualTuning


class ThinnedFeatures:
    """One feature set, of which each cell shows only the share `kept` of its molecules."""

    def __init__(self, reader: Reader, features: FeatureSet) -> None:
        self.reader = reader
        # All members are read, since a thinned cell is normalised anew over them.
        order = np.argsort(reader.genes[features.members].astype(str), kind="stable")
        self.features = replace(features, modelled=order)
        self.kept = np.ones(len(reader.keys))

    def map(self, task: Callable[[Cells], Matrix], rows: np.ndarray) -> Matrix:
        """What `task` makes of the cells `rows`, which need not be sorted."""
        matrix = self.reader.matrix
        ascending = np.sort(rows)
        work = partial(_thinned_block, task, self.features, matrix.name, self.reader.genes)
        extras = (self.reader.keys[ascending], self.kept[ascending])
        blocks = matrix.map(work, ascending, *extras, dense=self.reader.dense, description="Reading cells")
        return stack(list(blocks))[np.searchsorted(ascending, rows)]

    def log_depth(self, rows: np.ndarray) -> np.ndarray:
        """NaN for empty cells and wild events, and 0 where the values have no depth."""
        return self.map(partial(_log_depth, self.features), rows)


def _log_depth(features: FeatureSet, cells: Cells) -> np.ndarray:
    return np.where(features.modality.is_wild(cells), np.nan, features.modality.depth_and_total(cells)[0])


@dataclass(frozen=True)
class CellwiseGenerator:
    """Draws from each cell's own seed, so that neither the order of the cells nor their blocks can matter."""

    cells: Cells
    thinned: np.ndarray

    def binomial(self, counts: np.ndarray, kept: np.ndarray) -> np.ndarray:
        left = counts.copy()
        for row in np.flatnonzero(self.thinned):
            own = slice(*self.cells.x.indptr[row : row + 2])
            left[own] = np.random.default_rng(self.cells.key[row]).binomial(counts[own], kept[own])
        return left


def _thinned_block(
    task: Callable,
    features: FeatureSet,
    name: str,
    genes: np.ndarray,
    block: Matrix,
    keys: np.ndarray,
    kept: np.ndarray,
) -> Matrix:
    cells = finite_cells(features, name, genes, block, keys)
    if (kept < 1).any():
        generator: Any = CellwiseGenerator(cells, kept < 1)
        cells = features.modality.thinned(cells, kept, generator)
    return task(cells)


def depth_by_sample(log_depth: np.ndarray, arm: np.ndarray, sample: np.ndarray, tuning: ContextualTuning) -> np.ndarray:
    """Cells by arms: an arm's mean in the cell's sample if every arm is there, and otherwise its mean in all."""
    known = np.isfinite(log_depth)
    cells = pd.DataFrame({"depth": log_depth[known], "arm": arm[known], "sample": sample[known]})
    groups = cells.groupby(["sample", "arm"])["depth"]
    means = groups.mean().where(groups.size() >= tuning.fewest_cells).unstack().dropna()
    overall = cells.groupby("arm")["depth"].mean()
    return means.reindex(range(sample.max() + 1)).fillna(overall).fillna(0).to_numpy()[sample]


def shares_to_keep(expected: np.ndarray, arm: np.ndarray, tuning: ContextualTuning) -> np.ndarray:
    """What brings each cell's arm down to the shallowest, given the `expected` log depths as cells by arms."""
    excess = expected[np.arange(len(arm)), arm] - expected.min(1)
    excess[excess < tuning.least_depth_gap] = 0
    return np.exp(-tuning.depth_step * np.rint(excess / tuning.depth_step))
