"""Comparing a prediction with the held-out cells, at equal depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ntsc._cells import Cells
from ntsc._design.arms import Choice, Design, matching_controls
from ntsc._effects.measure import at_own_depth, measure
from ntsc._modalities.modality import Modality
from ntsc._reading.inputs import Inputs
from ntsc._tuning.measuring import MEASURING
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
    treated = inputs.design.arms.iloc[target.held_out]
    before = matching_controls(treated, inputs.design.arms.iloc[target.arms]) if len(treated) else target.held_out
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
) -> list[tuple[str, str, float]]:
    """Each method's value for each metric."""
    depth = EqualDepth(controls, observed, modality, seed=0)
    comparison = Comparison(depth.of_controls(controls).x, depth.of_observed(observed).x, device=device)
    return [
        (method, *score)
        for method, cells in predictions.items()
        for score in comparison.score(depth.of_controls(cells).x, metrics).items()
    ]
