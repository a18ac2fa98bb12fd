"""Finding the genes that a file lacked, and that an outer join has filled with zeros.

Biology switches genes off by degrees, so for each gene that vanishes many nearly do. A join leaves only exact zeros.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ntsc._design.arms import matching_controls
from ntsc._modalities.statistics import ArmStatistics
from ntsc._tuning.measuring import MeasuringTuning

FEWEST_ABSENT = 3
FEWEST_EXPECTED = 3
"""A gene that would have been detected in fewer cells may just be off, and can still be switched on."""


def find_unmeasured(
    statistics: ArmStatistics, arms: pd.DataFrame, evidence: np.ndarray, tuning: MeasuringTuning
) -> np.ndarray | None:
    """Arms by genes, or None if all measured everything. Only the arms marked as `evidence` can reveal a gap."""
    arms = arms.reset_index(drop=True)
    unmeasured = None
    for group, observed, expected in _comparisons(statistics, arms[evidence], tuning):
        telling = expected >= tuning.certain_detections
        absent = telling & (observed == 0)
        faint = telling & (observed > 0) & (observed < tuning.nearly_absent * expected)
        if absent.sum() < max(FEWEST_ABSENT, tuning.least_gap * telling.sum(), 3 * faint.sum() + 1):
            continue
        if unmeasured is None:
            unmeasured = np.zeros(statistics.mean.shape, dtype=bool)
        if unmeasured[np.ix_(group, absent)].all():
            continue
        # The rest of the file is every arm that shows next to none of these genes.
        same_file = (statistics.mean[:, absent] != 0).mean(1) <= 0.02
        unmeasured[np.ix_(same_file, _missed(statistics, arms, same_file & evidence, ~same_file & evidence))] = True
    return unmeasured


def _missed(statistics: ArmStatistics, arms: pd.DataFrame, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """The genes that the arms `inside` should show, going by like arms `outside`, but do not."""
    is_control = arms["is_control"].to_numpy()
    expected = np.zeros(statistics.mean.shape[1])
    for kind in (is_control, ~is_control):
        alike = outside & kind if (outside & kind).any() else outside
        expected += statistics.size[inside & kind].sum() * _detection_rates(statistics, np.flatnonzero(alike)).mean(0)
    return ~statistics.mean[inside].any(0) & (expected >= FEWEST_EXPECTED)


def _detection_rates(statistics: ArmStatistics, arms: np.ndarray) -> np.ndarray:
    """The share of cells that show each gene. It is exact where they all show the same value."""
    square = statistics.mean[arms] ** 2
    return square / (square + np.nan_to_num(statistics.variance[arms]) + 1e-30)


def _comparisons(
    statistics: ArmStatistics, arms: pd.DataFrame, tuning: MeasuringTuning
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Groups of arms, with the detections of each gene that they have and that other arms lead one to expect."""

    def detections(cells_of: np.ndarray, rates_of: np.ndarray) -> np.ndarray:
        return statistics.size[cells_of] @ _detection_rates(statistics, rates_of)

    controls = arms[arms["is_control"]]
    treated = arms[~arms["is_control"]]
    treated = treated.assign(control=matching_controls(treated, controls)).query("control >= 0")
    after = treated.index.to_numpy()
    before = treated["control"].to_numpy()
    large = np.flatnonzero(np.minimum(statistics.size[after], statistics.size[before]) >= tuning.certain_detections)
    for pairs in [*treated.groupby("condition").indices.values(), *large[:, None]]:
        yield after[pairs], detections(after[pairs], after[pairs]), detections(after[pairs], before[pairs])

    # A treatment switches many genes on, so controls are judged only all together.
    own, first = np.unique(before, return_index=True)
    if len(own):
        rates = _detection_rates(statistics, after[first])
        yield own, detections(own, own), statistics.size[own] @ rates

    own = controls.index.to_numpy()[statistics.size[controls.index] >= tuning.certain_detections]
    if len(own) > 1:
        rates = _detection_rates(statistics, own)
        ordered = np.sort(rates, axis=0)
        # The lowest rate among the others is the surest guide, unless some of them come from the same file.
        for rank in sorted({0, (len(own) - 1) // 4, (len(own) - 1) // 2}):
            for arm, rate in zip(own, rates, strict=True):
                others = np.where(rate <= ordered[rank], ordered[rank + 1], ordered[rank])
                yield np.array([arm]), statistics.size[arm] * rate, statistics.size[arm] * others
