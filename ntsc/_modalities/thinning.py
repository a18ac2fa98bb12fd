"""Small changes of many genes. Draws are made for stored values and a few candidate zeros, never for every gene."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from ntsc._cells import Cells, Matrix, per_entry, with_values
from ntsc._logarithms import expm1, log1p
from ntsc._modalities.draws import short_keys, uniform
from ntsc._modalities.steps import Goal
from ntsc._tuning.drawing import DrawingTuning

ROUNDING, PLACING, ACCEPTING = 2, 3, 4
SEARCH_RANGE = 4.0
"""Strengths are sought within this factor of a guess that allows for each cell's depth and total."""
SEARCH_STEPS = 6
TINY = 1e-20


@dataclass(frozen=True)
class CountedValues:
    """Values of a matrix, as so many molecules of some worth."""

    count: np.ndarray
    worth: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, unit: np.ndarray) -> CountedValues:
        """A fractional count is shared out over the nearest whole number of molecules, at least one."""
        linear = expm1(values)
        count = np.rint(linear / np.maximum(unit, TINY)).clip(min=values > 0)
        return cls(count, np.where(count > 0, linear / count.clip(min=1), unit))

    def __getitem__(self, index: np.ndarray) -> CountedValues:
        return CountedValues(self.count[index], self.worth[index])

    def changed_by(self, molecules: np.ndarray | float, library: float) -> np.ndarray:
        """The values after a gain or loss, on the log scale."""
        most = np.maximum(self.count * self.worth, np.float32(library))
        return log1p(((self.count + molecules) * self.worth).clip(0, most))


@dataclass(frozen=True)
class Resampling:
    """Thins the genes that fall, and gives those that rise what deeper sequencing of them would have found."""

    rate: np.ndarray
    """Groups by genes: the expected change per molecule. A rising gene also counts `dispersion` unseen ones."""
    proposals: np.ndarray
    """Likewise, the candidates for a first molecule that a cell of the usual depth gets."""
    feature_keys: np.ndarray
    dispersion: float
    library: float
    group: np.ndarray | int = 0
    """Each cell's, in rising order."""

    @classmethod
    def solve(
        cls, goal: Goal, depth: np.ndarray, library: float, left_out: np.ndarray, tuning: DrawingTuning
    ) -> Resampling:
        """Find by bisection the strengths at which the sample's very draws change each mean as much as is wanted."""
        cells = goal.sample
        x = cells.x
        genes = x.indices.astype(np.intp)

        def total(gene: np.ndarray, values: np.ndarray) -> np.ndarray:
            return np.bincount(gene, values, x.shape[1])

        rises = goal.mean > goal.start
        lost_share = 1 - goal.mean / goal.start.clip(min=TINY)
        wanted = np.where(rises, len(cells) * (goal.mean - goal.start), total(genes, x.data) * lost_share)

        molecules = CountedValues.of(x.data, per_entry(x, cells.unit))
        rising = rises[genes]
        weight = molecules.count + np.float32(tuning.dispersion) * rising
        one_step = np.abs(molecules.changed_by(2 * rising.astype(np.float32) - 1, library) - x.data)
        first_step = np.log1p(cells.unit)
        at_zeros = (depth @ first_step - total(genes, per_entry(x, depth * first_step))).clip(min=0)
        slope = total(genes, weight * one_step) + rises * tuning.dispersion * at_zeros
        guess = np.where(slope > TINY, wanted / slope.clip(min=TINY), lost_share.clip(min=0))
        guess[left_out] = 0
        guess[goal.mean == goal.start] = 0

        # Few expected molecules need more candidates to spare.
        expected = rises * guess * tuning.dispersion
        spare = (1.3 + 3 / np.sqrt(len(cells) * expected + TINY)).clip(max=SEARCH_RANGE)
        proposals = (expected * spare).clip(max=1).astype(np.float32)
        keys = short_keys(goal.feature_keys, ROUNDING)
        step = cls(_rate(guess * SEARCH_RANGE, rises)[None], proposals[None], keys, tuning.dispersion, library)

        draws = step._rounding(cells)
        reached = np.flatnonzero(np.floor(step.rate[0, genes] * weight + draws))
        reached_genes, weight, draws, before = (each[reached] for each in (genes, weight, draws, x.data))
        molecules = molecules[reached]
        rows, columns, _, least_rate = step._candidates(cells, depth)
        is_stored = with_values(x, np.ones(x.nnz, dtype=bool)).toarray()
        candidate_step = first_step[rows] * ~is_stored[rows, columns]

        # A pull towards the guess decides for genes that the sample hardly shows, the more if other cells will follow.
        anchor = (0.5 + 8 * (1 - goal.sampled_share)) * first_step.mean()
        log_factor = np.zeros(x.shape[1])
        for halving in range(SEARCH_STEPS):
            rate = _rate(guess * np.exp(log_factor), rises)
            after = molecules.changed_by(np.floor(rate[reached_genes] * weight + draws), library)
            achieved = np.abs(total(reached_genes, after - before))
            achieved = achieved + total(columns, candidate_step * (rate[columns] > least_rate))
            log_factor += np.sign(wanted - achieved - anchor * log_factor) * np.log(SEARCH_RANGE) / 2 ** (halving + 1)
        return replace(step, rate=_rate(guess * np.exp(log_factor), rises)[None])

    @classmethod
    def joined(cls, parts: Sequence[Resampling], sizes: np.ndarray) -> Resampling:
        """For runs of `sizes` cells."""
        rate = np.concatenate([part.rate for part in parts])
        proposals = np.concatenate([part.proposals for part in parts])
        return replace(parts[0], rate=rate, proposals=proposals, group=np.repeat(np.arange(len(parts)), sizes))

    def stored(self, cells: Cells, surplus: np.ndarray) -> Matrix:
        """The stored values, edited, and less the share `surplus` of each cell. Those that fall to 0 stay stored."""
        x = cells.x
        unit = per_entry(x, cells.unit)
        rate = self.rate.take(per_entry(x, self._groups(cells) * x.shape[1]) + x.indices)
        count = np.rint(expm1(x.data) / np.maximum(unit, TINY)).clip(min=1)
        change = rate * (count + np.float32(self.dispersion) * (rate > 0))
        change -= count * per_entry(x, surplus)
        change += self._rounding(cells)
        changed = np.flatnonzero((change < 0) | (change >= 1))
        values = x.data.copy()
        values[changed] = CountedValues.of(values[changed], unit[changed]).changed_by(
            np.floor(change[changed]), self.library
        )
        return with_values(x, values)

    def first_molecules(self, cells: Cells, depth: np.ndarray) -> Matrix:
        """One molecule at each accepted candidate. It counts only where the cell has none."""
        rows, columns, rate, least_rate = self._candidates(cells, depth)
        accepted = np.flatnonzero(rate > least_rate)
        rows = rows[accepted]
        starts = np.searchsorted(rows, np.arange(len(cells) + 1))
        return sp.csr_matrix((np.log1p(cells.unit)[rows], columns[accepted], starts), shape=cells.x.shape)

    def _groups(self, cells: Cells) -> np.ndarray:
        return np.broadcast_to(self.group, len(cells))

    def _rounding(self, cells: Cells) -> np.ndarray:
        return uniform(per_entry(cells.x, short_keys(cells.key, ROUNDING)), self.feature_keys.take(cells.x.indices))

    def _candidates(self, cells: Cells, depth: np.ndarray) -> tuple[np.ndarray, ...]:
        """Their cells and genes, in order; their rates; and the rate from which each is accepted.

        The genes' proposals are laid end to end, and a cell draws one point from each stretch of ``1 / depth``.
        """
        group = self._groups(cells)
        proposed = np.flatnonzero(self.proposals.any(0))
        ends = np.cumsum(self.proposals[:, proposed], axis=1, dtype=np.float64)
        length = ends.max(1, initial=0)[group]
        # No cell needs many more candidates than there are genes.
        depth = np.minimum(depth, 2 * np.count_nonzero(self.proposals, axis=1)[group] / length.clip(min=TINY))
        counts = np.ceil(depth * length).astype(np.intp)
        rows = np.repeat(np.arange(len(cells)), counts)
        stretch = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        stretch_keys = short_keys(np.arange(counts.max(initial=0)), PLACING)[stretch]
        points = (stretch + uniform(short_keys(cells.key, PLACING)[rows], stretch_keys)) / depth[rows]
        runs = np.split(points, np.searchsorted(group[rows], np.arange(1, len(ends))))
        places = np.concatenate([np.searchsorted(own, run) for own, run in zip(ends, runs, strict=True)])
        is_new = np.diff(rows * (len(proposed) + 1) + places, prepend=-1) > 0
        kept = np.flatnonzero(is_new & (places < len(proposed)))
        rows = rows[kept]
        columns = proposed[places[kept]]
        entries = group[rows] * self.rate.shape[1] + columns
        draws = uniform(short_keys(cells.key, ACCEPTING)[rows], self.feature_keys[columns])
        return (
            rows,
            columns,
            self.rate.take(entries),
            draws * self.proposals.take(entries) / np.float32(self.dispersion),
        )


def _rate(strength: np.ndarray, rises: np.ndarray) -> np.ndarray:
    return np.where(rises, strength, np.expm1(-strength)).astype(np.float32)
