"""What drawing cells takes, for the features of one modality on its working scale."""

from dataclasses import dataclass

import numpy as np

from ntsc._cells import Cells


@dataclass(frozen=True)
class ArmMoments:
    """The statistics of all arms of a model, over all their cells. Arrays are arms by features."""

    size: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    is_control: np.ndarray


@dataclass(frozen=True)
class TrainingCells:
    """A capped subsample of each arm of a model."""

    cells: Cells
    """Sorted by arm, and within an arm by key, so that any head of an arm is a fair sample."""
    starts: np.ndarray
    """Arm ``i`` is ``cells[starts[i] : starts[i + 1]]``. In a large screen an arm may have few cells here, or none."""
    control_of: np.ndarray
    """For each arm, the arm of its controls; -1 for a control arm."""
    trainable: np.ndarray
    """The arms from which anything shared may be learned. Others may only be described, each with its own controls."""


@dataclass(frozen=True)
class EditRequest:
    """One arm of query cells, and the change that it is to undergo."""

    sample: Cells
    """A capped subsample of the arm, in the order of its keys."""
    size: int
    mean: np.ndarray
    variance: np.ndarray
    change: np.ndarray
    """The estimated effect on each feature's mean."""
    error_variance: np.ndarray
    before: np.ndarray
    after: np.ndarray
    """The arms of each source. For a reversal, `before` holds the treated ones. Empty if the model saw no cells."""
    weights: np.ndarray
    """Of each source. They sum to about 1 for each part of the treatment, or to less below the lowest dose."""
    part: np.ndarray | None = None
    """For each source, a number that it shares with those of the same treatment and dose. The paper pools these."""

    def heaviest(self, count: int) -> np.ndarray:
        """The `count` sources of most weight."""
        return np.argsort(-self.weights, kind="stable")[:count]
