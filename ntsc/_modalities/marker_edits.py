"""Editing continuous markers: the network ranks the cells, and each marker takes on its predicted distribution."""

from dataclasses import dataclass, replace

import numpy as np

from ntsc._cells import Cells, Matrix
from ntsc._modalities.draws import short_keys, uniform
from ntsc._modalities.steps import Editing, Goal, SourceProfiles, Step, Variation, expand
from ntsc._quantiles import BIN_CENTRES, bin_means, interpolate
from ntsc._tuning.drawing import DrawingTuning

TIES = 0
TINY = 1e-30


@dataclass(frozen=True)
class MarkerEditing(Editing):
    """For dense values that never fall below `floor`."""

    floor: float
    sparse = False

    def active(self, highest_mean: np.ndarray, tuning: DrawingTuning) -> np.ndarray:
        return np.ones(len(highest_mean), dtype=bool)

    def profile(self, x: Matrix) -> np.ndarray:
        return bin_means(x)

    def solve(self, goal: Goal, tuning: DrawingTuning) -> Step:
        own = bin_means(goal.sample.x)
        wanted = own.mean(0) + goal.mean - goal.start
        profile = own
        if tuning.marker_shapes and len(goal.profiles.weights):
            profile = np.sort(own + _reshaping(own, goal, tuning), axis=0)
            profile = self._with_ties(profile + wanted - profile.mean(0), own, goal.profiles)
        profile = self._with_mean(profile, wanted)

        jitter = tuning.tie_spread * np.maximum(own.std(0), profile.std(0))
        step = MarkerStep(goal.loadings, short_keys(goal.feature_keys, TIES), jitter, own, profile, self.floor)
        moved = step.moved(goal.sample, goal.variation)
        step = replace(step, knots=bin_means(moved))
        # Interpolation between the bins' means does not quite keep their mean.
        missed = wanted - step.mapped(moved).mean(0)
        return replace(step, profile=self._with_mean(profile, wanted + missed))

    def _with_ties(self, profile: np.ndarray, own: np.ndarray, sources: SourceProfiles) -> np.ndarray:
        """Put faint low quantiles on the floor: as many as the query has there, changed as the sources' were."""
        gained = (sources.after == self.floor).mean(1) - (sources.before == self.floor).mean(1)
        share = (own == self.floor).mean(0) + sources.weights @ gained
        faint = profile < self.floor + 0.5 * np.sqrt(own.var(0).mean())
        return np.where(faint & (BIN_CENTRES[:, None] < share), self.floor, profile)

    def _with_mean(self, profile: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Move each marker's distribution to its `mean`, leaving on the floor what lies there, where some does."""
        if np.isinf(self.floor):
            return (profile + mean - profile.mean(0)).astype(np.float32)
        height = (profile - self.floor).clip(min=0)
        wanted = (mean - self.floor).clip(min=0)
        for _ in range(4):
            missed = wanted - height.mean(0)
            free = (height > 0) | (missed > height.mean(0))
            height = (height + free * missed / free.mean(0).clip(min=TINY)).clip(min=0)
        return (height + self.floor).astype(np.float32)


@dataclass(frozen=True)
class MarkerStep(Step):
    """Moves each cell, and then maps each marker's `knots` onto its `profile`."""

    loadings: np.ndarray
    feature_keys: np.ndarray
    jitter: np.ndarray
    knots: np.ndarray
    profile: np.ndarray
    floor: float

    def __call__(self, cells: Cells, variation: Variation) -> Matrix:
        return self.mapped(self.moved(cells, variation))

    def moved(self, cells: Cells, variation: Variation) -> np.ndarray:
        draws = uniform(short_keys(cells.key, TIES)[:, None], self.feature_keys)
        return cells.x + expand(variation.move, self.loadings) + self.jitter * draws

    def mapped(self, moved: np.ndarray) -> np.ndarray:
        beyond = moved - moved.clip(self.knots[0], self.knots[-1])
        beyond[(beyond < 0) & (self.profile[0] == self.floor)] = 0
        return (interpolate(moved, self.knots, self.profile) + beyond).clip(min=self.floor)


def _reshaping(own: np.ndarray, goal: Goal, tuning: DrawingTuning) -> np.ndarray:
    """How each quantile of the query shifts, up to a constant for each marker."""
    sources = goal.profiles
    shifts = sources.after - sources.before
    weights = _shape_weights(sources, np.square(shifts).mean(1))
    shares = weights / weights.sum(0)
    noise = (sources.before.var(1) + sources.after.var(1)) / (2 * sources.sizes[:, None])
    by_rank = _weighted(weights, shifts)
    # Tied values are told apart by their rank.
    ties = BIN_CENTRES[:, None] * tuning.tie_spread * sources.after.std(1).max(0)
    each = [interpolate(own + ties, before + ties, shift) for before, shift in zip(sources.before, shifts, strict=True)]
    by_value = _weighted(weights, np.array(each))
    shift = by_rank + tuning.by_value * (by_value - by_rank)

    disagreement = _weighted(shares, (shifts - _weighted(shares, shifts)).var(1))
    sampling = _weighted(np.square(weights), noise)
    signal = np.square(by_rank).mean(0)
    shift *= signal / (signal + sampling + disagreement + TINY)

    # A weaker response changes the shape less. Where the sources' mean hardly moves, it says nothing of that.
    slight = 0.1 * by_rank.var(0) + 4 * sampling + TINY
    strength = ((goal.mean - goal.start) * by_rank.mean(0) + slight) / (np.square(by_rank.mean(0)) + slight)
    shift *= (strength / tuning.weak_response).clip(0, 1)

    # A marker that responds strongly forgets where it started.
    response = _weighted(shares, np.square(shifts).mean(1) - 3 * noise).clip(min=0)
    responsive = response / (response + 0.2 * _weighted(shares, noise * sources.sizes[:, None]) + TINY)
    return shift + tuning.baseline_pull * responsive * (_weighted(shares, sources.before) - own)


def _shape_weights(sources: SourceProfiles, response: np.ndarray) -> np.ndarray:
    """Sources by markers. Of the doses or parts given to the same cells, those that move a marker most shape it.

    A marker has most of its final spread at half its response, and two parts that both raise it do not double that.
    """
    weights = sources.weights
    together = sources.start[:, None] == sources.start
    total = np.maximum(together @ weights / max(weights.sum(), 1), (together * weights).max(1))
    say = weights[:, None] * (response.astype(np.float64) + TINY)
    return total[:, None] * np.divide(say, together @ say, out=np.zeros_like(say), where=say > 0)


def _weighted(weights: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """The sum over sources, with each marker's own weights."""
    return np.einsum("sm,s...m->...m", weights, tables)
