"""From the statistics of arms to each measured entry's change and its noise, free of depth."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ntsc._design.arms import MIN_CELLS, UNIT, usable_pairs
from ntsc._effects.tables import Controls, Effects
from ntsc._modalities.modality import Finding, Modality
from ntsc._modalities.statistics import ArmStatistics
from ntsc._tuning.measuring import MeasuringTuning

ENTRIES_AT_ONCE = 2**20
HIDDEN_DEPTH = "hidden depth"


def pairs_of(arms: pd.DataFrame, rows: str) -> pd.DataFrame:
    """Each measured entry once, with the indices of its arms. Rows that are changes have no arm ``before``."""
    if rows == "changes":
        return arms.assign(before=-1, after=arms.index)[~arms["is_control"]].reset_index(drop=True)
    pairs = usable_pairs(arms, MIN_CELLS if rows == "cells" else 1)
    larger_first = pairs.sort_values("n_cells", ascending=False, kind="stable")
    return larger_first.drop_duplicates([*UNIT, "treatment"]).sort_index().reset_index(drop=True)


def as_entries(arms: pd.DataFrame, control: np.ndarray) -> pd.DataFrame:
    """Arms as the estimator names them. Where cells have no labels, their states are the populations."""
    return pd.DataFrame({
        "population": arms["state"].where(arms["state"] != "", arms["population"]).to_numpy(),
        "sample": arms["sample"].to_numpy(),
        "treatment": arms["treatment"].to_numpy(),
        "control": control,
        "size": arms["n_cells"].to_numpy(),
    })  # fmt: skip


@dataclass(frozen=True)
class Measurement:
    """The effects of some pairs of arms, all at one depth."""

    effects: Effects
    control_arms: np.ndarray
    """The arm behind each row of the effects' controls."""
    depth: np.ndarray | None
    """That depth, or None where each entry is at its own."""
    findings: list[Finding]


def measure(
    pairs: pd.DataFrame,
    statistics: ArmStatistics,
    modality: Modality,
    rows: str,
    tuning: MeasuringTuning,
    queries: np.ndarray | tuple[()] = (),
) -> Measurement:
    """Measure `pairs`, whose ``before`` and ``after`` are rows of `statistics`, as are the control arms `queries`."""
    before = pairs["before"].to_numpy()
    after = pairs["after"].to_numpy()
    if rows == "changes":
        arms = statistics[after]
        effects = Effects(as_entries(pairs, before), arms.mean, arms.variance, None, modality.changes, rows)
        return Measurement(effects, before[:0], None, [])

    # A model of the first format does not know the depth of its arms.
    has_depth = rows == "cells" and bool(np.isfinite(statistics.depth).all())
    depth = np.median(statistics.depth[np.unique(before)], axis=0) if has_depth and tuning.carry_depth else None
    change = np.empty((len(pairs), statistics.mean.shape[1]), dtype=np.float32)
    variance = np.empty_like(change)
    shared = np.zeros_like(change)
    gaps = np.zeros(len(pairs))
    step = max(1, ENTRIES_AT_ONCE // change.shape[1])
    for start in range(0, len(pairs), step):
        part = slice(start, start + step)
        first = statistics[before[part]]
        second = statistics[after[part]]
        lacking = False if first.unmeasured is None else first.unmeasured | second.unmeasured
        if has_depth and tuning.equalise_depth:
            gaps[part] = second.log_depth - first.log_depth
            first, second = modality.equalised(first, second, tuning)
            level = (first.mean + second.mean) / 2
            # Hidden depth may have changed a gene as much as it changed the number of genes detected.
            bias = level * _unequal(gaps[part], second.size, tuning)[:, None]
            bias = bias if modality.hides_depth else tuning.depth_error * np.minimum(level, 1)
            shared[part] = (gaps[part, None] * bias) ** 2
        if depth is not None:
            first = modality.at_depth(first, depth, tuning)
            second = modality.at_depth(second, depth, tuning)
        change[part] = np.where(lacking, np.nan, second.mean - first.mean)
        variance[part] = second.variance
        if first.sample_noise is not None and rows == "cells":
            shared[part] += first.sample_noise + second.sample_noise

    control_arms = np.union1d(before, queries).astype(int)
    arms = statistics[control_arms] if depth is None else modality.at_depth(statistics[control_arms], depth, tuning)
    mean = arms.mean if arms.unmeasured is None else np.where(arms.unmeasured, np.nan, arms.mean)
    entries = as_entries(pairs, np.searchsorted(control_arms, before))
    controls = Controls(arms.size, mean, arms.variance)
    effects = Effects(entries, change, variance, controls, modality.changes, rows, shared if shared.any() else None)
    return Measurement(effects, control_arms, depth, _findings(gaps, pairs, modality, tuning))


def at_own_depth(
    change: np.ndarray, own: ArmStatistics, depth: np.ndarray | None, modality: Modality, tuning: MeasuringTuning
) -> tuple[np.ndarray, np.ndarray]:
    """A `change` at the measurement's `depth` as the arms `own` would show it, and the factor for its errors."""
    if depth is None:
        return change, np.ones_like(change)
    start = modality.at_depth(own, depth, tuning)
    end = replace(start, mean=np.maximum(start.mean + change, modality.floor))
    own_start = modality.at_depth(start, own.depth, tuning).mean
    own_end = modality.at_depth(end, own.depth, tuning).mean
    level = start.mean + end.mean
    gain = np.divide(own_start + own_end, level, out=np.ones_like(level), where=level != 0)
    return modality.changes.bounded(own.mean, own_end - own_start), gain


def _unequal(gaps: np.ndarray, sizes: np.ndarray, tuning: MeasuringTuning) -> np.ndarray:
    """The mean depth of a handful of cells differs by chance."""
    return np.abs(gaps) > np.log(tuning.unequal_depth) + 1 / np.sqrt(np.maximum(sizes, 1))


def _findings(gaps: np.ndarray, pairs: pd.DataFrame, modality: Modality, tuning: MeasuringTuning) -> list[Finding]:
    found = []
    unequal = _unequal(gaps, pairs["n_cells"].to_numpy(), tuning)
    if unequal.any():
        ratios = " to ".join(dict.fromkeys(f"{ratio:.2g}" for ratio in np.exp(np.quantile(gaps[unequal], [0, 1]))))
        where = f"In {unequal.sum()} of {len(pairs)} pairs of arms, the treated cells"
        if not modality.hides_depth:
            detail = f"{where} are {ratios} times as deep. Changes were measured at equal depth."
            found.append(Finding("unequal depth", detail))
        elif unequal.mean() >= 0.25:
            detail = f"{where} detect {ratios} times as many genes, and the values hide their molecules."
            found.append(Finding(HIDDEN_DEPTH, f"{detail} Give the raw counts."))
    return found
