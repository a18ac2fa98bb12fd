"""Editing RNA by adding and removing whole molecules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ntsc._cells import Cells, Matrix, reduce_rows
from ntsc._logarithms import expm1
from ntsc._modalities.induction import Induction
from ntsc._modalities.steps import Editing, Goal, Step, Variation
from ntsc._modalities.thinning import Resampling
from ntsc._tuning.drawing import DrawingTuning

BALANCING_CELLS = 48
MOST_SURPLUS = 0.5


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
        step = MoleculeStep(self, usual_depth, induction, resampling)
        return _keeping_totals(step, goal, tuning) if tuning.keep_depth else step


@dataclass(frozen=True)
class MoleculeStep(Step):
    """Draws the induced genes for every cell, and resamples the molecules of all others."""

    editing: MoleculeEditing
    usual_depth: float | np.ndarray
    induction: Induction
    resampling: Resampling
    total: float | np.ndarray = np.inf
    room: float | np.ndarray = 0.0
    """What the resampling takes from a cell's `total`. A cell that gains more or less makes that up from all genes."""

    def __call__(self, cells: Cells, variation: Variation) -> Matrix:
        depth = self.editing.depth(cells) / self.usual_depth
        return self.edited(cells, depth, *self.induction(cells, depth, variation))

    @classmethod
    def together(cls, steps: Sequence[Self], sizes: np.ndarray, cells: Cells, variation: Variation) -> Matrix:
        if len(steps) == 1:
            return steps[0](cells, variation)
        numbers = np.array([(step.usual_depth, step.total, step.room) for step in steps], dtype=np.float32)
        usual_depth, total, room = numbers.repeat(sizes, axis=0).T
        induction = Induction.joined([step.induction for step in steps], sizes)
        resampling = Resampling.joined([step.resampling for step in steps], sizes)
        return cls(steps[0].editing, usual_depth, induction, resampling, total, room)(cells, variation)

    def edited(self, cells: Cells, depth: np.ndarray, induced: Matrix, gained: np.ndarray) -> Matrix:
        gains = gained.sum(1, dtype=np.float64).astype(np.float32)
        surplus = ((gains - self.room) / self.total).clip(-MOST_SURPLUS, MOST_SURPLUS)
        risen = induced.maximum(self.resampling.first_molecules(cells, depth))
        return self.resampling.stored(cells, surplus).maximum(risen)


def _keeping_totals(step: MoleculeStep, goal: Goal, tuning: DrawingTuning) -> MoleculeStep:
    """The same step, with room made for its gains."""
    cells = goal.sample[:BALANCING_CELLS]
    totals = reduce_rows(np.add, cells.x, expm1(cells.x.data))
    filled = totals[totals > 0]
    # Cells that were not brought to one total over these very genes have no total to keep.
    if len(filled) < 2 or np.ptp(filled) > 0.01 * filled.max():
        return step
    variation = goal.variation[: len(cells)]
    depth = step.editing.depth(cells) / step.usual_depth
    induced, gained = step.induction(cells, depth, variation)
    gains = gained.sum(0)
    surplus = expm1(step.edited(cells, depth, induced, gained).data).sum() - totals.sum()
    tolerated = tuning.depth_tolerance * totals.sum()
    surplus -= surplus.clip(-tolerated, tolerated)
    overshoot = min(tuning.overshoot * surplus, gains.sum() / 2)
    if overshoot > 0:
        step = replace(step, induction=step.induction.lessened(gains, overshoot))
    return replace(step, total=float(filled.mean()), room=float(gains.sum() - surplus) / len(filled))
