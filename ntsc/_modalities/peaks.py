"""Binary features, such as peaks that are open or not."""

from dataclasses import dataclass, replace

import numpy as np

from ntsc._cells import Cells, Matrix, per_entry, reduce_rows, to_csr, with_values
from ntsc._modalities.changes import ChangeRules, PeakChanges
from ntsc._modalities.editing import Editing, PeakEditing
from ntsc._modalities.modality import Finding, Modality, off_scale
from ntsc._modalities.statistics import ArmStatistics
from ntsc._tuning.measuring import MeasuringTuning

NEWTON_STEPS = 8


@dataclass(frozen=True)
class Peaks(Modality):
    @property
    def changes(self) -> ChangeRules:
        return PeakChanges()

    @property
    def editing(self) -> Editing:
        return PeakEditing()

    @property
    def hides_depth(self) -> bool:
        return False

    def contradicted_by(self, block: Matrix) -> np.ndarray:
        x = to_csr(block)
        return reduce_rows(np.add, x, x.data != 1) > 0

    def to_working(self, block: Matrix, keys: np.ndarray) -> tuple[Cells, np.ndarray]:
        ones = np.ones(len(keys), dtype=np.float32)
        return Cells(to_csr(block), ones, keys), ones

    def depth_and_total(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        return np.log1p(np.diff(cells.x.indptr)), np.zeros(len(cells))

    def content(self, cells: Cells) -> np.ndarray:
        return cells.x.toarray()

    def equalised(
        self, before: ArmStatistics, after: ArmStatistics, tuning: MeasuringTuning
    ) -> tuple[ArmStatistics, ArmStatistics]:
        """A peak that is hit at some rate is seen in ``1 - exp(-rate)`` of the cells. Depth multiplies all rates."""
        rates = -np.log1p(-after.mean.clip(max=1 - 1e-6))
        log_factor = np.zeros((len(after), 1), dtype=np.float32)
        for _ in range(NEWTON_STEPS):
            scaled = rates * np.exp(log_factor)
            excess = (-np.expm1(-scaled) - before.mean).sum(1, keepdims=True)
            log_factor -= (excess / ((scaled * np.exp(-scaled)).sum(1, keepdims=True) + 1e-9)).clip(-1, 1)
        mean = -np.expm1(-rates * np.exp(log_factor))
        slope = np.exp(log_factor + rates * (1 - np.exp(log_factor)))
        return before, replace(after, mean=mean, variance=after.variance * slope**2, depth=before.depth)

    def thinned(self, cells: Cells, kept: np.ndarray, rng: np.random.Generator) -> Cells:
        x = cells.x
        seen = (np.bincount(x.indices, minlength=x.shape[1]) / (len(cells) + 1))[x.indices]
        stays = rng.random(x.nnz) * seen < 1 - (1 - seen) ** per_entry(x, kept)
        x = with_values(x, x.data * stays).copy()
        x.eliminate_zeros()
        return replace(cells, x=x)

    def for_new_data(self, probe: Matrix, present: np.ndarray, trained: ArmStatistics, scale: str) -> Peaks:
        if self.contradicted_by(probe).any():
            raise off_scale("it has values other than 0 and 1")
        return self

    def findings(self) -> list[Finding]:
        return [Finding("binary values", "All values are 0 or 1, and so are the predictions.")]
