"""The one pass over the cells: each arm's gene statistics, and a capped subsample of its cells."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._cells import Cells, Matrix, per_entry
from ntsc._memory import check_memory
from ntsc.data.design import Design
from ntsc.data.reader import Conversion, Reader


@dataclass(frozen=True)
class Moments:
    """Sums of values and of their squares, for the `groups` that occur in a block."""

    groups: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, x: Matrix, group_of_row: np.ndarray, columns: np.ndarray) -> "Moments":
        groups, local = np.unique(group_of_row, return_inverse=True)
        if sp.issparse(x):
            # Making a COO matrix dense adds up its repeated entries.
            where = per_entry(x, local.astype(x.indices.dtype)), x.indices
            table = sp.coo_matrix((x.data.astype(np.float64), where), shape=(len(groups), x.shape[1]))
            first = table.toarray()
            np.square(table.data, out=table.data)
            return cls(groups, np.stack([first, table.toarray()], 1)[..., columns])
        values, members = x[:, columns].astype(np.float64), sp.csr_matrix((np.ones(len(x)), (local, np.arange(len(x)))))
        return cls(groups, np.stack([members @ values, members @ np.square(values, out=values)], 1))


def mean_and_variance(sums: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `Moments.sums` of whole groups."""
    sizes = np.asarray(sizes)[..., None]
    mean, square = sums[..., 0, :] / sizes, sums[..., 1, :] / sizes
    variance = square - mean**2
    # Rounding must not give a constant gene a variance.
    variance[variance < 1e-12 * square] = 0
    return mean.astype(np.float32), (variance * sizes / np.maximum(sizes - 1, 1)).astype(np.float32)


@dataclass(frozen=True)
class ArmSummary:
    """One arm, on the modelled genes."""

    size: int
    mean: np.ndarray
    variance: np.ndarray
    sample_noise: np.ndarray
    cells: Cells
    """The arm's cells with the lowest keys, in the order of their keys, so that any head is a fair sample."""


def summarise(reader: Reader, design: Design, caps: np.ndarray) -> dict[int, ArmSummary]:
    """Summarise each arm whose cap is above 0, keeping at most that many of its cells."""
    columns, strata = reader.conversion.columns, np.flatnonzero(caps[design.arm_of_stratum])
    cure = "Model fewer genes with mask_var=, or fit fewer treatments at once."
    check_memory(40 * len(strata) * len(columns), f"The statistics of {len(strata)} groups of cells", cure)

    rows = np.flatnonzero(np.isin(design.strata.of_cell, strata))
    arm, keys = design.arm_of_cell[rows], reader.keys[rows]
    by_key = np.argsort(keys)
    kept = np.empty(len(rows), dtype=bool)
    kept[by_key] = pd.Series(arm[by_key]).groupby(arm[by_key]).cumcount().to_numpy() < caps[arm[by_key]]

    sums, samples = np.zeros((len(strata), 2, len(columns))), []
    task, group = partial(_summarise_block, reader.conversion), np.searchsorted(strata, design.strata.of_cell[rows])
    dense = not reader.scale.molecules
    for moments, cells in reader.matrix.map(task, rows, keys, group, kept, dense=dense, description="Summarising"):
        sums[moments.groups] += moments.sums
        samples.append(cells)

    sample, sample_arm, summaries = Cells.join(samples), arm[kept], {}
    sizes, order = design.strata.table["n_cells"].to_numpy()[strata], np.argsort(keys[kept])
    for index in np.flatnonzero(caps):
        members = design.arm_of_stratum[strata] == index
        mean, variance = mean_and_variance(sums[members].sum(0), sizes[members].sum())
        noise = _sample_noise(sums[members], sizes[members], mean, variance)
        cells = sample[order[sample_arm[order] == index]]
        summaries[int(index)] = ArmSummary(int(sizes[members].sum()), mean, variance, noise, cells)
    return summaries


def _summarise_block(
    conversion: Conversion, block: Matrix, keys: np.ndarray, group: np.ndarray, kept: np.ndarray
) -> tuple[Moments, Cells]:
    conversion.check(block)
    cells, _ = conversion(block, keys)
    return Moments.of(cells.x, group, conversion.columns), cells[kept].genes(conversion.columns)


def _sample_noise(sums: np.ndarray, sizes: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The variance of a pooled mean that is due to its samples, by the one-way analysis of variance."""
    if len(sizes) < 2:
        return np.zeros_like(mean)
    shares = sizes / sizes.sum()
    between = sizes @ (sums[:, 0] / sizes[:, None] - mean) ** 2 - (len(sizes) - 1) * variance
    return (between.clip(min=0) / (sizes.sum() * (1 - shares @ shares)) * (shares @ shares)).astype(np.float32)
