"""Editing binary peaks, as genes of which a cell has one molecule at most."""

from dataclasses import dataclass, replace

import numpy as np

from ntsc._cells import Cells, Matrix, with_values
from ntsc._modalities.molecule_edits import MoleculeEditing
from ntsc._modalities.steps import Editing, Goal, Step, Variation
from ntsc._tuning.drawing import DrawingTuning

OPEN = np.float32(np.log(2))


@dataclass(frozen=True)
class PeakEditing(Editing):
    """For a CSR matrix of 0 and 1."""

    sparse = True
    ceiling = 1.0

    def solve(self, goal: Goal, tuning: DrawingTuning) -> Step:
        sample = _as_molecules(goal.sample)
        goal = replace(goal, sample=sample, start=OPEN * goal.start, mean=OPEN * goal.mean, sources=None)
        return PeakStep(_OpenPeaks(library=1.0).solve(goal, tuning))


@dataclass(frozen=True)
class _OpenPeaks(MoleculeEditing):
    def depth(self, cells: Cells) -> np.ndarray:
        return np.diff(cells.x.indptr).astype(np.float32)


@dataclass(frozen=True)
class PeakStep(Step):
    molecules: Step

    def __call__(self, cells: Cells, variation: Variation) -> Matrix:
        edited = self.molecules(_as_molecules(cells), variation)
        return with_values(edited, np.ones_like(edited.data))


def _as_molecules(cells: Cells) -> Cells:
    return Cells(with_values(cells.x, OPEN * cells.x.data), np.ones(len(cells), dtype=np.float32), cells.key)
