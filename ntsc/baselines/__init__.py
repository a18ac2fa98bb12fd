"""Methods to compare NTNet with: constant shifts, and the seven rivals of the NTNet paper."""

from ntsc.baselines import _shifts
from ntsc.baselines._protocol import Fold, Predictor

__all__ = ["BASELINES", "SIMPLE_BASELINES", "Fold", "Predictor"]

BASELINES: dict[str, Predictor] = {
    "no_change": _shifts.no_change,
    "pooled_shift": _shifts.pooled_shift,
    "balanced_shift": _shifts.balanced_shift,
    "nearest_shift": _shifts.nearest_shift,
    "weighted_shift": _shifts.weighted_shift,
}
SIMPLE_BASELINES = tuple(BASELINES)
