"""Large rises of a few genes: the network says which cells gain, and bursts give the sources' variance."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from ntsc._cells import Cells, Matrix, to_csr
from ntsc._modalities.draws import short_keys, uniform
from ntsc._modalities.steps import Goal, Variation, expand
from ntsc._modalities.thinning import TINY, Molecules
from ntsc._tuning.drawing import DrawingTuning

ROUNDING, BURSTING = 5, 6
NEWTON_STEPS = 8
LARGEST_LOG = 30.0
BURST_VARIANCE = np.pi**2 / 6
"""Of the log of an exponential draw. Its long side is the low one, as that of cells which do not respond."""


@dataclass(frozen=True)
class Induction:
    """A cell gains ``depth * exp(strength + steering + burst * noise)`` molecules of each of `genes`."""

    genes: np.ndarray
    feature_keys: np.ndarray
    loadings: np.ndarray
    own_level: np.ndarray
    strength: np.ndarray
    burst: np.ndarray
    library: float

    @classmethod
    def solve(cls, goal: Goal, depth: np.ndarray, library: float, tuning: DrawingTuning) -> "Induction":
        """Find by Newton's method the strengths that give each gene its mean, and the bursts that give its variance."""
        cells = goal.sample
        unit = max(float(np.median(cells.unit)), TINY)
        genes = _induced(goal, unit, tuning)
        values = cells.x[:, genes].toarray()
        molecules = Molecules.of(values, cells.unit[:, None])
        start = values.mean(0)
        wanted = start + (goal.mean - goal.start)[genes]
        variance = _variance(goal, genes, values, wanted, tuning)

        # How much a value grows with the log of its rate: as its mean where it is rare, and by 1 where it is common.
        sensitivity = np.maximum(-np.expm1(-wanted), wanted * np.exp(-wanted / np.log1p(unit)))
        loadings = tuning.steering * goal.loadings[genes]
        steered = expand(goal.variation.position + goal.variation.move, loadings).var(0)
        loadings = loadings * (np.sqrt((variance / (steered + TINY)).clip(max=1)) / sensitivity)[:, None]
        own_level = (tuning.own_level * start / wanted / np.maximum(np.log1p(unit), 1)).astype(np.float32)
        strength = np.log(np.maximum(np.expm1(wanted) - np.expm1(start), TINY) / unit).astype(np.float32)
        burst = np.full(len(genes), 0.5, dtype=np.float32)
        step = cls(genes, short_keys(goal.feature_keys[genes], 0), loadings, own_level, strength, burst, library)

        steering, noise, rounding = step._draws(cells, values, goal.variation)
        strength = strength - np.log(np.exp(steering.clip(max=LARGEST_LOG)).mean(0) + TINY)
        for number in range(NEWTON_STEPS):
            gains = _gains(depth, strength + steering + burst * noise)
            edited = molecules.changed_by(np.floor(gains + rounding), library)
            # The slope of the expected value: by whole molecules while gains are few, and smoothly beyond.
            next_step = np.log1p(molecules.worth * np.exp(-edited))
            slope = np.maximum((gains * next_step).clip(max=np.log1p(molecules.worth) + 1).mean(0), TINY)
            missed = wanted - edited.mean(0)
            strength = strength + (missed / slope).clip(-2, 2) * (1 if number < NEWTON_STEPS - 2 else 0.6)
            if 0 < number < NEWTON_STEPS - 3 and goal.sources is not None:
                lacking = (variance - edited.var(0)) / (BURST_VARIANCE * np.maximum(slope, 0.3) ** 2)
                burst = np.sqrt((burst**2 + lacking).clip(*np.square(tuning.bursts))).astype(np.float32)
        return replace(step, strength=strength.astype(np.float32), burst=burst)

    def __call__(self, cells: Cells, depth: np.ndarray, variation: Variation) -> Matrix:
        """The new values where molecules are gained, among all genes."""
        values = cells.x[:, self.genes].toarray()
        steering, noise, rounding = self._draws(cells, values, variation)
        gained = np.floor(_gains(depth, self.strength + steering + self.burst * noise) + rounding)
        edited = to_csr(Molecules.of(values, cells.unit[:, None]).changed_by(gained, self.library) * (gained > 0))
        return sp.csr_matrix((edited.data, self.genes[edited.indices], edited.indptr), shape=cells.x.shape)

    def _draws(self, cells: Cells, values: np.ndarray, variation: Variation) -> tuple[np.ndarray, ...]:
        steering = expand(variation.position + variation.move, self.loadings) + self.own_level * values
        noise = np.log(-np.log(uniform(short_keys(cells.key, BURSTING)[:, None], self.feature_keys)))
        rounding = uniform(short_keys(cells.key, ROUNDING)[:, None], self.feature_keys)
        return steering, noise + np.float32(np.euler_gamma), rounding


def _gains(depth: np.ndarray, log_rate: np.ndarray) -> np.ndarray:
    return depth[:, None] * np.exp(log_rate.clip(-LARGEST_LOG, LARGEST_LOG))


def _induced(goal: Goal, unit: float, tuning: DrawingTuning) -> np.ndarray:
    """The genes that rise most, and any other whose rise a single first molecule in each cell could not carry."""
    rise = (goal.mean - goal.start) / min(np.log1p(unit), 1)
    ranked = np.argsort(-rise, kind="stable")
    count = max(min(tuning.induced_genes, int((rise > 0.03).sum())), int((rise > 0.4).sum()))
    return np.sort(ranked[:count])


def _variance(goal: Goal, genes: np.ndarray, values: np.ndarray, mean: np.ndarray, tuning: DrawingTuning) -> np.ndarray:
    """Each gene's variance under treatment, from the level that it has in the sources' cells that express it."""
    if goal.sources is None:
        return values.var(0) + mean
    source_mean = goal.sources.mean_after[genes]
    level = goal.sources.square_after[genes] / source_mean.clip(min=TINY)
    level = level + (1 - tuning.responders) * (goal.arm_mean[genes] - source_mean)
    return np.maximum(mean * (level - mean), 0.5 * goal.sources.variance_after[genes].clip(max=mean)).astype(np.float32)
