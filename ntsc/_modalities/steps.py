"""What passes between the network and a modality when cells of one state are edited."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ntsc._cells import Cells, Matrix, stack
from ntsc._tuning.drawing import DrawingTuning


@dataclass(frozen=True)
class Variation:
    """How each cell differs from the mean of its state, as cells by scores. Without a network there are no scores."""

    position: np.ndarray
    """Before the treatment."""
    move: np.ndarray
    """What the treatment adds to that."""

    def __getitem__(self, rows: slice | np.ndarray) -> Variation:
        return Variation(self.position[rows], self.move[rows])


@dataclass(frozen=True)
class SourceMoments:
    """Each feature's weighted moments in the sources' cells after the treatment."""

    mean: np.ndarray
    square: np.ndarray
    variance: np.ndarray
    """Within the sources, without what lies between them."""


@dataclass(frozen=True)
class SourceProfiles:
    """The `Editing.profile` of each source's cells of one state."""

    before: np.ndarray
    after: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray
    """The number of cells whose mean is as noisy as the difference between the two arms."""
    start: np.ndarray
    """A number that sources share if they start from the same cells, as the doses in one population do."""


@dataclass(frozen=True)
class Goal:
    """What is to become of a query's cells of one state."""

    sample: Cells
    variation: Variation
    sampled_share: float
    """How much of the arm `sample` is a part of. At 1, the draws that it gets are all that there will be."""
    start: np.ndarray
    mean: np.ndarray
    """Each feature's mean, before and after."""
    arm_mean: np.ndarray
    """That of all the arm's states, after."""
    sources: SourceMoments | None
    profiles: SourceProfiles
    loadings: np.ndarray
    """Features by scores."""
    feature_keys: np.ndarray


class Step(ABC):
    """A solved edit. It can be pickled, holds no cell, and treats each cell apart from the others."""

    @abstractmethod
    def __call__(self, cells: Cells, variation: Variation) -> Matrix: ...

    @classmethod
    def together(cls, steps: Sequence[Self], sizes: np.ndarray, cells: Cells, variation: Variation) -> Matrix:
        """Give each of `steps` the next `sizes` cells. A kind whose calls are dear does them all in one."""
        runs = [slice(*ends) for ends in pairwise([0, *np.cumsum(sizes)])]
        return stack([step(cells[rows], variation[rows]) for step, rows in zip(steps, runs, strict=True)])


class Editing(ABC):
    """Carries out a change in the way that suits one kind of value."""

    sparse: bool
    floor: float = 0.0
    ceiling: float = np.inf

    def active(self, highest_mean: np.ndarray, tuning: DrawingTuning) -> np.ndarray:
        """Which features are common enough for the network to look at."""
        return highest_mean >= tuning.rarely_detected

    def profile(self, x: Matrix) -> np.ndarray:
        """Levels by features: what is kept of a group's distributions, beyond their means and variances."""
        return np.zeros((0, x.shape[1]), dtype=np.float32)

    @abstractmethod
    def solve(self, goal: Goal, tuning: DrawingTuning) -> Step: ...


def expand(scores: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Cells by features. Double precision keeps the rounding of each row apart from the number of rows."""
    return (scores.astype(np.float64) @ loadings.T.astype(np.float64)).astype(np.float32)
