"""Comparing a prediction with the held-out cells, at equal depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from ntsc._cells import Cells, moments
from ntsc._design.arms import Choice, Design, matching_controls
from ntsc._effects.measure import Measurement, at_own_depth, measure
from ntsc._modalities.modality import Modality
from ntsc._modalities.statistics import DEPTH_LEVELS, ArmStatistics
from ntsc._reading.inputs import Inputs
from ntsc._tuning.measuring import MEASURING
from ntsc.baselines._shifts import source_weights
from ntsc.metrics import Comparison

SCORED_CELLS = 1000
"""Cells of each arm that are compared at most."""
METRICS = (
    "mmd",
    "mmd_degs",
    "energy_distance",
    "change_error",
    "change_correlation",
    "r2_means",
    "r2_variances",
    "zero_gap",
)
METRICS_OF_MEANS = ("change_error", "change_correlation")


@dataclass(frozen=True)
class Target:
    """A query as it is reported: a population, within one sample if the query was a sample."""

    population: str
    sample: str
    arms: np.ndarray
    held_out: np.ndarray


def targets_of(design: Design, query: Choice, edited: np.ndarray, held_out: np.ndarray) -> list[Target]:
    arms = design.arms
    arms = arms.assign(sample=arms["sample"].where(arms["sample"].isin(query.samples), ""))
    return [
        Target(population, sample, own[edited[own]], own[held_out[own]])
        for (population, sample), own in sorted(arms.groupby(["population", "sample"]).indices.items())
        if edited[own].any()
    ]


def scored_caps(design: Design, targets: Sequence[Target]) -> np.ndarray:
    """The cells to keep of each arm, so that each target with held-out cells has `SCORED_CELLS` on either side."""
    sizes = design.arms["n_cells"].to_numpy()
    caps = np.zeros(len(sizes), dtype=int)
    for arms in (arms for target in targets if len(target.held_out) for arms in (target.arms, target.held_out)):
        caps[arms] = np.ceil(sizes[arms] * min(1, SCORED_CELLS / sizes[arms].sum()))
    return caps


def observed_change(inputs: Inputs, part: int, target: Target) -> np.ndarray:
    """The change that the held-out cells show, measured as a source's is. NaN without them."""
    summary = inputs.summaries[part]
    modality = inputs.reader.feature_sets[part].modality
    # An arm is empty if all its cells were wild events.
    held_out = target.held_out[summary.of(target.held_out).size > 0] if len(target.held_out) else target.held_out
    treated = inputs.design.arms.iloc[held_out]
    before = matching_controls(treated, inputs.design.arms.iloc[target.arms]) if len(treated) else held_out
    if (before < 0).all():
        return np.full(summary.statistics.mean.shape[1], np.nan)
    treated = treated[before >= 0]
    before = before[before >= 0]
    arms = np.union1d(before, treated.index)
    pairs = treated.assign(before=np.searchsorted(arms, before), after=np.searchsorted(arms, treated.index))
    measured = measure(pairs, summary.of(arms), modality, "cells", MEASURING)
    own = summary.of(before)
    change = measured.effects.change
    change = np.where(
        np.isnan(change), np.nan, at_own_depth(np.nan_to_num(change), own, measured.depth, modality, MEASURING)[0]
    )
    return np.average(change, axis=0, weights=own.size)


def simple_shifts(
    measured: Measurement, wanted: pd.DataFrame, own: ArmStatistics, modality: Modality
) -> dict[str, np.ndarray]:
    """Each wanted entry's change as a weighted mean of other entries' under the same treatment, by several rules."""
    effects = measured.effects
    entries = effects.entries
    rows = np.flatnonzero(
        (entries["treatment"] == wanted["treatment"].iloc[0]) & ~entries["control"].isin(wanted["control"])
    )
    if effects.controls is None or not len(rows):
        return {}
    means = np.nan_to_num(effects.controls.mean)
    noise = np.nansum(effects.controls.variance, 1) / effects.controls.size
    ours = wanted["control"].to_numpy()
    theirs = entries["control"].to_numpy()[rows]
    squares = np.square(means).sum(1) - noise
    distances = squares[ours, None] + squares[theirs] - 2 * means[ours] @ means[theirs].T
    by_entry = [source_weights(each) for each in distances]
    shifts = {}
    for name in by_entry[0]:
        weights = np.array([each[name] / each[name].sum() for each in by_entry], dtype=np.float32)
        change = weights @ np.nan_to_num(effects.change[rows])
        shifts[name] = at_own_depth(change, own, measured.depth, modality, MEASURING)[0]
    return shifts


class EqualDepth:
    """Thins the deeper of a query's two arms, so that depth is no part of any score."""

    def __init__(self, controls: Cells, observed: Cells, modality: Modality, seed: int) -> None:
        self.modality = modality
        self.seed = seed
        depths = [modality.depth_and_total(cells)[0] for cells in (controls, observed)]
        first, second = (np.median(each[np.isfinite(each)]) if np.isfinite(each).any() else np.nan for each in depths)
        gap = second - first
        self.gap = gap if abs(gap) > np.log(MEASURING.unequal_depth) / 2 else 0.0

    def of_controls(self, cells: Cells) -> Cells:
        """For the controls, and for what is predicted from them."""
        return self._thinned(cells, self.gap)

    def of_observed(self, cells: Cells) -> Cells:
        return self._thinned(cells, -self.gap)

    def of_mean(self, mean: np.ndarray, controls: Cells) -> np.ndarray:
        """For the gene means of cells as deep as `controls`."""
        if self.gap >= 0:
            return mean
        depth = np.nanquantile(
            self.modality.depth_and_total(controls)[0], (np.arange(DEPTH_LEVELS) + 0.5) / DEPTH_LEVELS
        )
        arm = ArmStatistics(np.ones(1), mean[None], mean[None], depth[None], np.zeros(1))
        return self.modality.at_depth(arm, depth + self.gap, MEASURING).mean[0]

    def _thinned(self, cells: Cells, log_share: float) -> Cells:
        if log_share >= 0:
            return cells
        return self.modality.thinned(cells, np.full(len(cells), np.exp(log_share)), np.random.default_rng(self.seed))


def score_cells(
    predictions: dict[str, Cells],
    controls: Cells,
    observed: Cells,
    modality: Modality,
    device: str | torch.device,
    metrics: Sequence[str] = METRICS,
    shifts: dict[str, np.ndarray] | None = None,
) -> list[tuple[str, str, float]]:
    """Each method's value for each metric. Constant `shifts` of the controls are scored on their means alone."""
    depth = EqualDepth(controls, observed, modality, seed=0)
    start = depth.of_controls(controls).x
    comparison = Comparison(start, depth.of_observed(observed).x, device=device)
    scores = {method: comparison.score(depth.of_controls(cells).x, metrics) for method, cells in predictions.items()}
    if shifts:
        own_mean = moments(controls.x)[0]
        mean = moments(start)[0]
        for method, shift in shifts.items():
            shifted = own_mean + modality.changes.bounded(own_mean, shift)
            change = depth.of_mean(shifted, controls) - depth.of_mean(own_mean, controls)
            scores[method] = comparison.score((mean + change)[None], METRICS_OF_MEANS)
    return [(method, *score) for method, each in scores.items() for score in each.items()]
