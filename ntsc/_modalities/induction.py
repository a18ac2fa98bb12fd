"""Large rises of a few genes: the network says which cells gain, and bursts give the sources' variance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from ntsc._cells import Cells, Matrix, to_csr
from ntsc._logarithms import log1p
from ntsc._modalities.draws import short_keys, uniform
from ntsc._modalities.steps import Goal, Variation, expand
from ntsc._modalities.thinning import TINY, CountedValues
from ntsc._tuning.drawing import DrawingTuning

ROUNDING, BURSTING = 5, 6
NEWTON_STEPS = 9
LARGEST_LOG = 30.0
BURST_VARIANCE = math.pi**2 / 6
"""Of the log of an exponential draw. Its long side is the low one, as that of cells which do not respond."""
NOT_INDUCED = {
    "by_position": 0,
    "by_move": 0,
    "by_value": 0,
    "strength": 0,
    "burst": 0,
    "saturation": 1,
    "threshold": np.inf,
}
"""With these, a cell gains nothing of a gene."""


@dataclass(frozen=True)
class InductionDraws:
    """What sets a cell's gains apart from the others', as cells by genes."""

    steering: np.ndarray
    move: np.ndarray
    noise: np.ndarray
    rounding: np.ndarray


@dataclass(frozen=True)
class Induction:
    """A cell gains molecules of each of `genes` at the rate ``exp(strength + drive)``, if it responds."""

    genes: np.ndarray
    feature_keys: np.ndarray
    loadings: np.ndarray
    by_position: np.ndarray
    by_move: np.ndarray
    by_value: np.ndarray
    """How far the cell's place in its state, its own response and what it has already steer its gains."""
    strength: np.ndarray
    burst: np.ndarray
    saturation: np.ndarray
    """The rate that the cells which respond most approach."""
    threshold: np.ndarray
    """A cell whose drive lies below this does not respond."""
    library: float

    @classmethod
    def solve(cls, goal: Goal, depth: np.ndarray, library: float, tuning: DrawingTuning) -> Induction:
        """Find by Newton's method the strengths that give each gene its mean, and the bursts that give its variance."""
        cells = goal.sample
        unit = max(float(np.median(cells.unit)), TINY)
        genes = _induced(goal, unit, tuning)
        values = cells.x[:, genes].toarray()
        molecules = CountedValues.of(values, cells.unit[:, None])
        start = values.mean(0)
        wanted = start + (goal.mean - goal.start)[genes]
        variance = _variance(goal, genes, values, wanted, tuning)

        # How much a value grows with the log of its rate: as its mean where it is rare, and by 1 where it is common.
        sensitivity = np.maximum(-np.expm1(-wanted), wanted * np.exp(-wanted / math.log1p(unit)))
        level = wanted + variance / wanted
        step = cls(
            genes=genes,
            feature_keys=short_keys(goal.feature_keys[genes], 0),
            loadings=goal.loadings[genes],
            by_position=tuning.steering / sensitivity,
            by_move=1 / sensitivity,
            by_value=tuning.own_level * start / wanted / max(math.log1p(unit), 1),
            strength=np.log(np.maximum(np.expm1(wanted) - np.expm1(start), TINY) / unit),
            burst=np.full(len(genes), 0.5, dtype=np.float32),
            saturation=tuning.saturation * (np.expm1(level.clip(max=LARGEST_LOG)) / unit).clip(min=1),
            threshold=np.full(len(genes), -np.inf, dtype=np.float32),
            library=library,
        )
        draws = step._draws(cells, values, goal.variation)
        expressing = ((1 + tuning.expresser_spread**2) * wanted / level).clip(max=1)
        silent = np.zeros_like(wanted)
        last = np.zeros_like(wanted)
        for number in range(NEWTON_STEPS):
            rates = step._rates(draws)
            gains = depth[:, None] * rates
            edited = molecules.changed_by(np.floor(gains + draws.rounding), library)
            # The slope of the expected value: by whole molecules while gains are few, and smoothly beyond.
            slopes = gains * log1p(molecules.worth * np.exp(-edited)) * (1 - rates / step.saturation)
            slope = slopes.mean(0).clip(min=TINY)
            # Whole molecules make the mean a staircase, so a step that turns back goes half the way at most.
            forward = ((wanted - edited.mean(0)) / slope).clip(-2, 2)
            settled = number > NEWTON_STEPS - 4
            last = np.where(settled & (forward * last < 0), forward.clip(-abs(last) / 2, abs(last) / 2), forward)
            step = replace(step, strength=step.strength + last)
            if 0 < number < NEWTON_STEPS - 3:
                step = replace(step, by_move=1 / np.maximum(slope, tuning.least_slope * sensitivity))
            if 1 < number < NEWTON_STEPS - 3 and goal.sources is not None:
                lacking = (variance - edited.var(0)) / (BURST_VARIANCE * np.maximum(slope, 0.3) ** 2)
                step = replace(step, burst=np.sqrt((step.burst**2 + lacking).clip(min=0)).clip(*tuning.bursts))
                silent = (silent + (edited > 0).mean(0) - expressing).clip(0, 1 - expressing)
                step = replace(step, threshold=_thresholds(step._drive(draws), silent))
        return step

    @classmethod
    def joined(cls, parts: Sequence[Induction], sizes: np.ndarray) -> Induction:
        """For runs of `sizes` cells: all the genes of `parts`, with a row of each parameter for every cell."""
        genes, first, column = np.unique(
            np.concatenate([part.genes for part in parts]), return_index=True, return_inverse=True
        )
        row = np.repeat(np.arange(len(parts)), [len(part.genes) for part in parts])

        def gathered(name: str) -> np.ndarray:
            return np.concatenate([getattr(part, name) for part in parts])

        tables = {}
        for name, otherwise in NOT_INDUCED.items():
            table = np.full((len(parts), len(genes)), otherwise, dtype=np.float32)
            table[row, column] = gathered(name)
            tables[name] = table.repeat(sizes, axis=0)
        shared = {name: gathered(name)[first] for name in ("feature_keys", "loadings")}
        return cls(genes=genes, library=parts[0].library, **shared, **tables)

    def __call__(self, cells: Cells, depth: np.ndarray, variation: Variation) -> tuple[Matrix, np.ndarray]:
        """The new values where molecules are gained, among all genes, and the worth gained, as cells by `genes`."""
        values = cells.x[:, self.genes].toarray()
        draws = self._draws(cells, values, variation)
        gained = np.floor(depth[:, None] * self._rates(draws) + draws.rounding)
        molecules = CountedValues.of(values, cells.unit[:, None])
        edited = to_csr(molecules.changed_by(gained, self.library) * (gained > 0))
        matrix = sp.csr_matrix((edited.data, self.genes[edited.indices], edited.indptr), shape=cells.x.shape)
        return matrix, gained * molecules.worth

    def lessened(self, gains: np.ndarray, by: float) -> Induction:
        """Take `by` off the sum of the genes' `gains`, mostly from the largest, whose logarithms that changes least."""
        weights = gains / gains.max()
        cut = 0.0
        for _ in range(4):
            left = gains * np.exp(-cut * weights)
            cut += float((left.sum() - gains.sum() + by) / (left @ weights))
        return replace(
            self, strength=self.strength - cut * weights, saturation=self.saturation * np.exp(-cut * weights)
        )

    def _draws(self, cells: Cells, values: np.ndarray, variation: Variation) -> InductionDraws:
        bursts = uniform(short_keys(cells.key, BURSTING)[:, None], self.feature_keys)
        return InductionDraws(
            steering=self.by_position * expand(variation.position, self.loadings) + self.by_value * values,
            move=expand(variation.move, self.loadings),
            noise=np.log(-np.log(bursts)) + np.float32(np.euler_gamma),
            rounding=uniform(short_keys(cells.key, ROUNDING)[:, None], self.feature_keys),
        )

    def _drive(self, draws: InductionDraws) -> np.ndarray:
        return draws.steering + self.by_move * draws.move + self.burst * draws.noise

    def _rates(self, draws: InductionDraws) -> np.ndarray:
        drive = self._drive(draws)
        log_rate = (self.strength + drive).clip(-LARGEST_LOG, LARGEST_LOG)
        return (drive >= self.threshold) / (np.exp(-log_rate) + 1 / self.saturation)


def _thresholds(drive: np.ndarray, silent: np.ndarray) -> np.ndarray:
    """For each gene, the drive below which its `silent` share of the cells lies."""
    count = (silent * len(drive)).astype(int).clip(max=len(drive) - 1)
    ordered = np.sort(drive, axis=0)
    genes = np.arange(len(count))
    return np.where(count > 0, (ordered[count - 1, genes] + ordered[count, genes]) / 2, -np.inf)


def _induced(goal: Goal, unit: float, tuning: DrawingTuning) -> np.ndarray:
    """The genes that rise most, and any other whose rise a single first molecule in each cell could not carry."""
    rise = (goal.mean - goal.start) / min(math.log1p(unit), 1)
    ranked = np.argsort(-rise, kind="stable")
    count = max(min(tuning.induced_genes, int((rise > 0.03).sum())), int((rise > 0.4).sum()))
    return np.sort(ranked[:count])


def _variance(goal: Goal, genes: np.ndarray, values: np.ndarray, mean: np.ndarray, tuning: DrawingTuning) -> np.ndarray:
    """Each gene's variance under treatment, from the level that it has in the sources' cells that express it."""
    if goal.sources is None:
        return values.var(0) + mean
    source_mean = goal.sources.mean[genes]
    within = goal.sources.variance[genes]
    square = np.square(source_mean) + within
    square = square + tuning.source_spread * (goal.sources.square[genes] - square)
    # Where some source cells do not respond, a weaker response is one of fewer cells; elsewhere it is less in each.
    by_number = (tuning.responders * within / square.clip(min=TINY)).clip(max=1)
    level = square / source_mean.clip(min=TINY) + (1 - by_number) * (goal.arm_mean[genes] - source_mean)
    return np.maximum(mean * (level - mean), 0.5 * within.clip(max=mean)).astype(np.float32)
