"""The one pass over the cells: each arm's statistics, and a capped subsample of its cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from ntsc._cells import Cells, GrowingCells, Matrix, indicators, moments_of_sums, pieces_by_label, power_sums
from ntsc._design.arms import Design
from ntsc._design.labels import ranks_within
from ntsc._memory import check_memory
from ntsc._modalities.statistics import DEPTH_LEVELS, ArmStatistics
from ntsc._reading.features import FeatureSet, check_finite
from ntsc._reading.reader import Reader, check_scale

BYTES_PER_GROUP_AND_GENE = 40
TINY_GROUP = 20
ENTRIES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Summary:
    """The modelled features of one feature set, in the arms that were read."""

    arms: np.ndarray
    """Their numbers in the design, in order."""
    statistics: ArmStatistics
    cells: Cells
    order: np.ndarray
    """Sorts `cells` by arm and then by key, so that any head of an arm is a fair sample."""
    starts: np.ndarray
    n_wild: np.ndarray
    n_renormalised: int
    """The cells that came normalised to another total than the usual one."""

    def of(self, arms: np.ndarray) -> ArmStatistics:
        return self.statistics if np.array_equal(arms, self.arms) else self.statistics[np.searchsorted(self.arms, arms)]

    def capped(self, caps: np.ndarray) -> Summary:
        """With at most `caps` sampled cells of each arm of the design."""
        cells, counts = self.sample(self.arms, caps[self.arms])
        return replace(self, cells=cells, order=np.arange(len(cells)), starts=np.append(0, np.cumsum(counts)))

    def sample(self, arms: np.ndarray, caps: np.ndarray | int) -> tuple[Cells, np.ndarray]:
        """At most `caps` cells of each of `arms`, and how many each has."""
        rows = np.searchsorted(self.arms, arms)
        counts = np.minimum(np.diff(self.starts)[rows], caps)
        offsets = np.repeat(self.starts[rows] - np.cumsum(counts) + counts, counts)
        return self.cells[self.order[offsets + np.arange(counts.sum())]], counts


@dataclass(frozen=True)
class PieceSums:
    groups: np.ndarray
    sums: Matrix
    sample: Cells
    by_cell: np.ndarray
    """Whether each cell is wild, whether it was renormalised, its depth and its total."""


def summarise(
    reader: Reader,
    design: Design,
    read: np.ndarray,
    caps: np.ndarray,
    checked: np.ndarray,
    total_folds: np.ndarray | None = None,
) -> list[Summary]:
    """Summarise the arms `read`, keeping at most `caps` cells of each. Those `checked` must be on the scale.

    `total_folds`, by arms and feature sets, has the log of the factor by which an arm's totals are too high.
    """
    strata = np.flatnonzero(read[design.arm_of_stratum])
    needed = BYTES_PER_GROUP_AND_GENE * len(strata) * reader.modelled.sum()
    cure = "Model fewer genes with mask_var=, or fit fewer treatments at once."
    check_memory(needed, f"The statistics of {len(strata)} groups of cells", cure)

    rows = design.rows(read)
    arm = design.arm_of_cell[rows]
    keys = reader.keys[rows]
    kept = ranks_within(arm, keys) < caps[arm]
    group = np.searchsorted(strata, design.strata.of_cell[rows])
    tallies = [_Tally(len(rows), len(strata), len(each.modelled)) for each in reader.feature_sets]
    task = partial(_summarise_block, partial(_summarise_piece, reader.feature_sets, reader.matrix.name, reader.genes))
    folds = np.zeros((len(rows), len(tallies)), dtype=np.float32) if total_folds is None else total_folds[arm]
    extras = (np.arange(len(rows)), group, keys, kept, checked[arm], folds)
    # The sums of tiny groups take more room than their cells, so their blocks are kept as small as dense ones.
    dense = reader.dense or len(rows) < TINY_GROUP * len(strata)
    for block in reader.matrix.map(task, rows, *extras, dense=dense, description="Summarising"):
        for places, piece in block:
            for tally, sums in zip(tallies, piece, strict=True):
                tally.add(places, sums)
    arms = np.flatnonzero(read)
    arm_of_group = np.searchsorted(arms, design.arm_of_stratum[strata])
    return [tallies.pop(0).summary(arms, arm_of_group, group, kept) for _ in reader.feature_sets]


def _summarise_block(
    summarise_piece: Callable[..., list[PieceSums]],
    block: Matrix,
    places: np.ndarray,
    group: np.ndarray,
    *extras: np.ndarray,
) -> list[tuple[np.ndarray, list[PieceSums]]]:
    return [
        (places[rows], summarise_piece(block[rows], group[rows], *(extra[rows] for extra in extras)))
        for rows in pieces_by_label(block, group)
    ]


def _summarise_piece(
    feature_sets: list[FeatureSet],
    name: str,
    genes: np.ndarray,
    block: Matrix,
    group: np.ndarray,
    keys: np.ndarray,
    kept: np.ndarray,
    checked: np.ndarray,
    total_folds: np.ndarray,
) -> list[PieceSums]:
    groups, local = np.unique(group, return_inverse=True)
    results = []
    for each, folds in zip(feature_sets, total_folds.T, strict=True):
        own = each.select(block)
        check_finite(own, name, genes[each.members])
        check_scale(each, block, own, checked)
        cells, factor = each.modality.to_working(own, keys)
        if folds.any():
            cells = each.modality.with_totals_divided(cells, folds)
        wild = each.modality.is_wild(cells)
        x = cells.x[~wild] if wild.any() else cells.x
        sums = power_sums(x, local[~wild], len(groups))[:, each.modelled]
        sample = cells[kept & ~wild].genes(each.modelled)
        by_cell = [wild, each.modality.renormalised(factor) | (folds != 0), *each.modality.depth_and_total(cells)]
        results.append(PieceSums(groups, sums, sample, np.array(by_cell, dtype=np.float32)))
    return results


class _Tally:
    """One feature set's sums, as the blocks pass."""

    def __init__(self, n_cells: int, n_groups: int, n_genes: int) -> None:
        self.sums = np.zeros((n_groups, n_genes), dtype=np.complex128)
        self.sample = GrowingCells()
        self.by_cell = np.empty((4, n_cells), dtype=np.float32)
        self.passed = np.empty(n_cells, dtype=np.intp)
        self.n_passed = 0

    def add(self, rows: np.ndarray, piece: PieceSums) -> None:
        if sp.issparse(piece.sums):
            places = np.repeat(piece.groups * self.sums.shape[1], np.diff(piece.sums.indptr)) + piece.sums.indices
            np.add.at(self.sums.reshape(-1), places, piece.sums.data)
        else:
            self.sums[piece.groups] += piece.sums
        self.sample.append(piece.sample)
        self.by_cell[:, rows] = piece.by_cell
        self.passed[self.n_passed : self.n_passed + len(rows)] = rows
        self.n_passed += len(rows)

    def summary(self, arms: np.ndarray, arm_of_group: np.ndarray, group: np.ndarray, kept: np.ndarray) -> Summary:
        wild, renormalised, depth, total = self.by_cell
        ordinary = wild == 0
        arm = arm_of_group[group]
        group_sizes = np.bincount(group, ordinary, len(self.sums))
        sizes = np.bincount(arm_of_group, group_sizes, len(arms))
        mean, variance, sample_noise = _arm_moments(self.sums, group_sizes, arm_of_group, sizes)
        del self.sums
        mean_total = (np.bincount(arm, total, len(arms)) / sizes.clip(min=1)).astype(np.float32)
        quantiles = _depth_quantiles(depth, arm, len(arms))
        statistics = ArmStatistics(sizes.astype(np.float32), mean, variance, quantiles, mean_total, sample_noise)

        sample = self.sample.cells()
        sample_arm = arm[self.passed[(kept & ordinary)[self.passed]]]
        order = np.lexsort((sample.key, sample_arm))
        starts = np.searchsorted(sample_arm[order], np.arange(len(arms) + 1))
        n_wild = np.bincount(arm, wild, len(arms)).astype(int)
        return Summary(arms, statistics, sample, order, starts, n_wild, int(renormalised.sum()))


def _arm_moments(
    sums: np.ndarray, group_sizes: np.ndarray, arm_of_group: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each arm's mean and variance, and the noise from any samples that it pools. A few arms at a time save memory."""
    mean = np.empty((len(sizes), sums.shape[1]), dtype=np.float32)
    variance = np.empty_like(mean)
    noise = np.zeros_like(mean) if len(sums) > len(sizes) else None
    pooling = indicators(arm_of_group, len(sizes))
    step = max(1, ENTRIES_AT_ONCE // sums.shape[1])
    for start in range(0, len(sizes), step):
        arms = slice(start, start + step)
        mean[arms], plain = moments_of_sums(pooling[arms] @ sums, sizes[arms].clip(min=1))
        variance[arms] = plain * (sizes[arms] / np.where(sizes[arms] > 1, sizes[arms] - 1, np.nan))[:, None]
    for arm in np.flatnonzero(np.diff(pooling.indptr) > 1):
        assert noise is not None
        members = pooling.indices[pooling.indptr[arm] : pooling.indptr[arm + 1]]
        members = members[group_sizes[members] > 0]
        if len(members) > 1:
            noise[arm] = _sample_noise(sums[members].real, group_sizes[members], mean[arm], variance[arm])
    return mean, variance, noise


def _sample_noise(sums: np.ndarray, sizes: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The variance of a pooled mean that is due to its samples, by the one-way analysis of variance."""
    shares = sizes / sizes.sum()
    between = sizes @ (sums / sizes[:, None] - mean) ** 2 - (len(sizes) - 1) * variance
    return between.clip(min=0) / (sizes.sum() * (1 - shares @ shares)) * (shares @ shares)


def _depth_quantiles(depth: np.ndarray, arm: np.ndarray, n_arms: int) -> np.ndarray:
    """The mean log depth in each of `DEPTH_LEVELS` equal parts of an arm's cells."""
    known = np.isfinite(depth)
    order = np.lexsort((depth[known], arm[known]))
    running = np.append(0, np.cumsum(depth[known][order], dtype=np.float64))
    counts = np.bincount(arm[known], minlength=n_arms)
    edges = (np.cumsum(counts) - counts)[:, None] + counts[:, None] * np.linspace(0, 1, DEPTH_LEVELS + 1)
    sums = np.diff(np.interp(edges, np.arange(len(running)), running))
    return (sums * DEPTH_LEVELS / counts.clip(min=1)[:, None]).astype(np.float32)
