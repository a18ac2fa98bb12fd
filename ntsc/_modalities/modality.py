"""The interface behind which the kind of value is hidden. Its defaults are those of values that have no depth."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ntsc._cells import Cells, Matrix
from ntsc._modalities.changes import ChangeRules
from ntsc._modalities.editing import Editing
from ntsc._modalities.statistics import ArmStatistics
from ntsc._tuning.measuring import MeasuringTuning

PREPARE_ALIKE = "Prepare it as the training data was prepared, or choose another layer=."


class Finding(NamedTuple):
    """Something that was noticed in the data, and what was done about it."""

    finding: str
    detail: str


@dataclass(frozen=True)
class Modality(ABC):
    """One kind of value, with its way to the working scale and back."""

    kind: str
    """What the user's `scale=` calls it."""

    @property
    @abstractmethod
    def changes(self) -> ChangeRules:
        """How changes combine, and what bounds them."""

    @property
    @abstractmethod
    def editing(self) -> Editing:
        """How a cell is edited."""

    @abstractmethod
    def contradicted_by(self, block: Matrix) -> np.ndarray:
        """Which cells of a finite block could not be on this scale."""

    @abstractmethod
    def to_working(self, block: Matrix, keys: np.ndarray) -> tuple[Cells, np.ndarray]:
        """The cells on the working scale, and the factor that normalised each."""

    @abstractmethod
    def for_new_data(self, probe: Matrix, present: np.ndarray, trained: ArmStatistics, scale: str) -> Modality:
        """The modality that brings new data, which has the features `present`, to this one's working scale."""

    @property
    def has_totals(self) -> bool:
        """Whether features that are not modelled still count towards each cell's total."""
        return False

    @property
    def floor(self) -> float:
        return 0.0

    @property
    def change_unit(self) -> float:
        """What turns a difference on the working scale into one on the input's."""
        return 1.0

    @property
    def normalised_total(self) -> float | None:
        return None

    @property
    def hides_depth(self) -> bool:
        """Whether a difference in depth cannot be corrected."""
        return True

    def from_working(self, x: Matrix, factor: np.ndarray, *, rounded: bool) -> Matrix:
        return x

    def is_wild(self, cells: Cells) -> np.ndarray:
        """Which cells are faults of the instrument."""
        return np.zeros(len(cells), dtype=bool)

    def without_fence(self) -> Modality:
        return self

    def counting(self, measured: np.ndarray) -> Modality:
        """With totals over only the features that all cells have `measured`."""
        return self

    def reordered(self, order: np.ndarray) -> Modality:
        """For the same features in another order."""
        by_feature = {name: value[order] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **by_feature)  # type: ignore[arg-type]

    def depth_and_total(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's log depth, or NaN, and its total."""
        return np.zeros(len(cells)), np.zeros(len(cells))

    def content(self, cells: Cells) -> np.ndarray:
        """Whole numbers that identify a cell, whichever way it was normalised."""
        return np.rint(np.nan_to_num(cells.x * 1e4).clip(-1e18, 1e18))

    def total_folds(self, before: ArmStatistics, after: ArmStatistics, tuning: MeasuringTuning) -> np.ndarray:
        """The log of the factor by which each second arm was normalised to a higher total."""
        return np.zeros(len(before))

    def with_totals_divided(self, cells: Cells, log_folds: np.ndarray) -> Cells:
        """Undo `total_folds`."""
        return cells

    def renormalised(self, factor: np.ndarray) -> np.ndarray:
        """Which cells came normalised to another total, given the `factor` of each."""
        return np.zeros(len(factor), dtype=bool)

    def equalised(
        self, before: ArmStatistics, after: ArmStatistics, tuning: MeasuringTuning
    ) -> tuple[ArmStatistics, ArmStatistics]:
        """Pairs of arms as they would be at equal depth."""
        return before, after

    def at_depth(self, arms: ArmStatistics, depth: np.ndarray, tuning: MeasuringTuning) -> ArmStatistics:
        """The arms as they would be at another `depth`."""
        return arms

    def as_given(self, mean: np.ndarray, arms: ArmStatistics, tuning: MeasuringTuning) -> np.ndarray:
        """Gene means of cells as deep as `arms`, on the scale that results are reported on."""
        return mean

    def thinned(self, cells: Cells, kept: np.ndarray, rng: np.random.Generator) -> Cells:
        """The cells with only the share `kept` of each one's depth."""
        return cells

    def as_samples(self, arms: ArmStatistics, other: Modality, tuning: MeasuringTuning) -> ArmStatistics | None:
        """Arms of cells as whole samples on the scale `other`, or None if that cannot be told."""
        return None if other.has_totals else arms

    def change_from_folds(self, arms: ArmStatistics, log_folds: np.ndarray, tuning: MeasuringTuning) -> np.ndarray:
        """The change of the cells' mean that goes with a change measured on whole samples."""
        return log_folds

    def findings(self) -> list[Finding]:
        return []


def rescaled(arms: ArmStatistics, factors: np.ndarray, depth: np.ndarray) -> ArmStatistics:
    """The arms with each mean, and its noise, multiplied by `factors`."""
    noise = None if arms.sample_noise is None else arms.sample_noise * factors**2
    depth = np.broadcast_to(depth, arms.depth.shape)
    return replace(arms, mean=arms.mean * factors, variance=arms.variance * factors**2, depth=depth, sample_noise=noise)


def off_scale(problem: str, vouch: str | None = None) -> ValueError:
    """The refusal of new data that a model cannot read."""
    cure = f" If it was prepared in the same way, say so with scale={vouch!r}." if vouch else ""
    return ValueError(f"The data is not on the model's scale: {problem}. {PREPARE_ALIKE}{cure}")
