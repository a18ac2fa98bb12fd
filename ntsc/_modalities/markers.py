"""Continuous values, which are modelled as they are: cytometry, and scaled or imputed genes."""

from dataclasses import dataclass, field, replace

import numpy as np

from ntsc._cells import Cells, Matrix, to_dense
from ntsc._modalities.changes import ChangeRules, MarkerChanges
from ntsc._modalities.editing import Editing, MarkerEditing
from ntsc._modalities.modality import Modality, off_scale
from ntsc._modalities.statistics import ArmStatistics
from ntsc._tuning.measuring import MEASURING

FEWEST_GENES = 100
"""With fewer features, data is taken for a panel of markers unless it shows whole molecules."""
SPREAD_TOLERANCE = 3.0
NO_FENCE = (float("-inf"), float("inf"))


@dataclass(frozen=True)
class Markers(Modality):
    nonnegative: bool
    fence: tuple[float, float] = NO_FENCE
    """An event with a value outside is wild."""
    undetected: np.ndarray | None = field(default=None, compare=False)
    """For scaled genes: the value that stands for no molecule, through which depth still shows."""

    @classmethod
    def of(cls, probe: Matrix, kind: str = "continuous") -> Markers:
        x = to_dense(probe)
        low = np.quantile(x.min(1), MEASURING.range_quantile, method="higher")
        high = np.quantile(x.max(1), 1 - MEASURING.range_quantile, method="lower")
        margin = max(MEASURING.fence * (high - low), MEASURING.least_fence)
        fence = (float(low - margin), float(high + margin))
        # Single cells of a scaled rare gene lie far out, so only panels have a fence.
        is_panel = x.shape[1] < FEWEST_GENES
        fence = fence if is_panel else NO_FENCE
        x = x[~_outside(x, fence)]
        lowest = x.min(0)
        shows_depth = not is_panel and (x == lowest).mean() > 0.3
        return cls(kind, bool(lowest.min() >= 0), fence, lowest if shows_depth else None)

    @property
    def floor(self) -> float:
        return 0.0 if self.nonnegative else -np.inf

    @property
    def changes(self) -> ChangeRules:
        return MarkerChanges(self.floor)

    @property
    def editing(self) -> Editing:
        return MarkerEditing(self.floor)

    def contradicted_by(self, block: Matrix) -> np.ndarray:
        x = to_dense(block)
        return (x.min(1) < self.floor) & ~_outside(x, self.fence)

    def to_working(self, block: Matrix, keys: np.ndarray) -> tuple[Cells, np.ndarray]:
        ones = np.ones(len(keys), dtype=np.float32)
        return Cells(to_dense(block), ones, keys), ones

    def is_wild(self, cells: Cells) -> np.ndarray:
        return _outside(cells.x, self.fence)

    def without_fence(self) -> Markers:
        return replace(self, fence=NO_FENCE)

    def depth_and_total(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        depth, totals = super().depth_and_total(cells)
        return depth if self.undetected is None else np.log1p((cells.x > self.undetected).sum(1)), totals

    def for_new_data(self, probe: Matrix, present: np.ndarray, trained: ArmStatistics, scale: str) -> Markers:
        if scale in ("counts", "binary"):
            raise off_scale(f"it is {scale!r}, and not {self.kind!r}")
        found = Markers.of(probe, self.kind)
        if scale == "auto":
            x = to_dense(probe)
            _check_alike(x[~_outside(x, found.fence)], trained)
        return replace(found, nonnegative=found.nonnegative and self.nonnegative)


def _outside(x: np.ndarray, fence: tuple[float, float]) -> np.ndarray:
    return (x.min(1) < fence[0]) | (x.max(1) > fence[1])


def _check_alike(x: np.ndarray, trained: ArmStatistics) -> None:
    """Refuse cells that resemble none of the `trained` arms in their spread, or that alone were standardised."""

    def standardised(mean: np.ndarray, variance: np.ndarray, tolerance: float) -> bool:
        return bool(np.median(np.abs(mean)) < tolerance and np.median(np.abs(np.sqrt(variance) - 1)) < tolerance)

    within = np.nan_to_num(trained.variance)
    pooled = np.sqrt(within.mean() + trained.mean.var())
    spreads = np.append(np.sqrt(within.mean(1) + trained.mean.var(1)), pooled)
    if not spreads.min() / SPREAD_TOLERANCE <= x.std() <= spreads.max() * SPREAD_TOLERANCE:
        raise off_scale(f"its values have a spread of {x.std():.2g}, against {pooled:.2g} in training", "continuous")
    was_standardised = standardised(trained.mean.mean(0), within.mean(0) + trained.mean.var(0), 0.25)
    if standardised(x.mean(0), x.var(0), 0.1) and not was_standardised:
        raise off_scale("it is scaled to mean 0 and variance 1, and the training data was not", "continuous")
