"""Editing RNA by adding and removing whole molecules."""

from dataclasses import dataclass

import numpy as np

from ntsc._cells import Cells, Matrix
from ntsc._modalities.induction import Induction
from ntsc._modalities.steps import Editing, Goal, Step, Variation
from ntsc._modalities.thinning import Resampling
from ntsc._tuning.drawing import DrawingTuning


@dataclass(frozen=True)
class MoleculeEditing(Editing):
    """For a CSR matrix of the natural log1p of normalised molecules."""

    library: float
    """A whole cell's worth before the logarithm, which no gain may take a gene beyond."""
    sparse = True

    def depth(self, cells: Cells) -> np.ndarray:
        """Each cell's molecules, up to a common factor."""
        return np.divide(1, cells.unit, out=np.zeros(len(cells), dtype=np.float32), where=cells.unit > 0)

    def solve(self, goal: Goal, tuning: DrawingTuning) -> Step:
        depth = self.depth(goal.sample)
        usual_depth = float(depth.mean()) or 1.0
        depth = depth / usual_depth
        induction = Induction.solve(goal, depth, self.library, tuning)
        resampling = Resampling.solve(goal, depth, self.library, induction.genes, tuning)
        return MoleculeStep(self, usual_depth, induction, resampling)


@dataclass(frozen=True)
class MoleculeStep:
    """Draws the induced genes for every cell, and resamples the molecules of all others."""

    editing: MoleculeEditing
    usual_depth: float
    induction: Induction
    resampling: Resampling

    def __call__(self, cells: Cells, variation: Variation) -> Matrix:
        depth = self.editing.depth(cells) / self.usual_depth
        gained = self.induction(cells, depth, variation).maximum(self.resampling.first_molecules(cells, depth))
        return self.resampling.stored(cells).maximum(gained)
