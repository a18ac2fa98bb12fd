"""The machinery of the simulated counts: a tissue, its responses, and cells drawn from both."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from ntsc._settings import progress

N_PROGRAMMES = 3
DEPTH_SPREAD = 0.35
PROGRAMME_SPREAD = 0.5
DISPERSION = 0.25
BLOCK_NON_ZEROS = 2**23


def _burst_sizes(means: np.ndarray) -> np.ndarray:
    """The mean size of geometric bursts that give the variance ``mean + DISPERSION * mean**2``."""
    return 1 + DISPERSION * means / 2


def _lineage(n_types: int, rng: np.random.Generator) -> np.ndarray:
    """Types by branches of a random binary tree, with unit rows: the more branches two types share, the more alike."""
    branches = []
    clades = [np.arange(n_types)]
    while clades:
        clade = clades.pop()
        if len(clade) < n_types or n_types == 1:
            branches.append(np.isin(np.arange(n_types), clade))
        if len(clade) > 1:
            clades += np.split(clade, [(len(clade) + rng.integers(2)) // 2])
    membership = np.column_stack(branches)
    return membership / np.sqrt(membership.sum(1, keepdims=True))


class Tissue:
    """Untreated cell types and donors. Every array ends in the gene axis, and every logarithm is natural."""

    def __init__(
        self, n_genes: int, n_types: int, n_donors: int, density: float | None, rng: np.random.Generator
    ) -> None:
        self.n_genes = n_genes
        self.n_types = n_types
        self.n_donors = n_donors
        self.lineage = _lineage(n_types, rng)
        # Clipped, so that no one gene is most of a small panel's library.
        levels = np.minimum(rng.normal(0, 1.8, n_genes), 4)
        self.rank = levels.argsort().argsort() / n_genes
        log_means = levels + self._inherited(0.25, 1.0, rng)
        log_means -= np.log(np.exp(log_means).sum(1, keepdims=True))
        self.donor_effects = rng.normal(0, 0.15, (n_donors, n_genes))
        # Module 0 follows no programme; then come the genes that rise with each, then those that fall.
        in_programme = rng.random(n_genes) < 0.3
        self.modules = (in_programme * rng.integers(1, 2 * N_PROGRAMMES + 1, n_genes)).astype(np.int8)
        library = 25 * np.sqrt(n_genes) if density is None else _library_for(density, np.exp(log_means[0]))
        self.log_means = log_means + np.log(library)

    def _inherited(self, share: float, spread: float, rng: np.random.Generator) -> np.ndarray:
        """Types by genes: each branch changes a share of the genes in all types that descend from it."""
        shape = self.lineage.shape[1], self.n_genes
        return self.lineage @ (rng.normal(0, spread, shape) * (rng.random(shape) < share))

    def response(self, rng: np.random.Generator) -> np.ndarray:
        """A new treatment's log fold changes, types by genes."""
        lot = rng.random(self.n_genes)
        up = lot < 0.08
        down = (lot > 0.9) & (self.rank > 0.4)
        shared = rng.gamma(4, 0.25, self.n_genes) * (up * (1.5 - self.rank) - down)
        # Genes that are nearly off are switched on, to about the level of a well-expressed one.
        induced = (lot > 0.92) & (self.rank < 0.25)
        levels = self.log_means.mean(0)
        targets = np.quantile(levels, 0.8) + rng.normal(0, 0.5, self.n_genes)
        shared = np.where(induced, targets - levels, shared)
        strengths = np.exp(self._inherited(1, 0.25, rng) * np.where(induced, 0.4, 1))
        return shared * strengths + self._inherited(0.04, 0.8, rng)

    def cells(self, means: np.ndarray, n_cells: int, rng: np.random.Generator) -> sp.csr_matrix:
        """Draw counts with these gene means. Only bursts of molecules are drawn, so zeros cost nothing."""
        activity = rng.normal(0, PROGRAMME_SPREAD, (N_PROGRAMMES, n_cells))
        activity = np.exp(np.vstack([activity, -activity]) - PROGRAMME_SPREAD**2 / 2)
        depths = rng.lognormal(-(DEPTH_SPREAD**2) / 2, DEPTH_SPREAD, n_cells)
        weights = np.vstack([np.ones(n_cells), activity]) * depths
        sizes = _burst_sizes(means)
        bursts = rng.poisson(weights.sum(1)[self.modules] * means / sizes)
        modules = np.repeat(self.modules, bursts)
        owners = np.empty(len(modules), dtype=np.int32)
        for module, weight in enumerate(weights):
            slots = np.flatnonzero(modules == module)
            owners[slots] = rng.permutation(
                np.repeat(np.arange(n_cells), rng.multinomial(len(slots), weight / weight.sum()))
            )
        scales = np.repeat((1 / np.log1p(1 / np.maximum(sizes - 1, 1e-12))).astype(np.float32), bursts)
        molecules = 1 + np.floor(rng.standard_exponential(len(owners), dtype=np.float32) * scales)
        counts = sp.csc_matrix((molecules, owners, np.r_[0, bursts.cumsum()]), shape=(n_cells, self.n_genes)).tocsr()
        counts.sum_duplicates()
        return counts


def _library_for(density: float, shares: np.ndarray) -> float:
    """The library size at which about `density` of the counts are not zero."""
    libraries = len(shares) * np.geomspace(1e-6, 1e4, 120)
    densities = [-np.expm1(-means / _burst_sizes(means)).mean() for means in (size * shares for size in libraries)]
    return float(np.exp(np.interp(np.log(density), np.log(densities), np.log(libraries))))


@dataclass
class Simulation:
    """A tissue under some arms, with every combination of arm, type and donor equally often, in random order."""

    tissue: Tissue
    arms: pd.DataFrame
    """A row of labels for each arm."""
    changes: np.ndarray
    """Log fold changes: arms by types by genes."""
    n_cells: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        tissue = self.tissue
        self._shape = tissue.n_donors, tissue.n_types, len(self.arms)
        self._groups = self.rng.permutation(np.arange(self.n_cells) % np.prod(self._shape))
        donors, types, arms = np.unravel_index(self._groups, self._shape)
        # Centred, so that the stated truth is the mean over donors.
        deviations = self.rng.normal(0, 0.06, (tissue.n_donors, tissue.n_genes + 1))
        deviations = deviations[:, 1:] + deviations[:, :1]
        self._sensitivities = 1 + deviations - deviations.mean(0)
        self.obs = self.arms.iloc[arms].set_axis([f"cell{i}" for i in range(self.n_cells)])
        self.obs["cell_type"] = pd.Categorical.from_codes(types, [f"type{i}" for i in range(tissue.n_types)])
        self.obs["donor"] = pd.Categorical.from_codes(donors, [f"donor{i}" for i in range(tissue.n_donors)])
        self.var = pd.DataFrame(index=[f"gene{i}" for i in range(tissue.n_genes)])

    def blocks(self) -> Iterator[sp.csr_matrix]:
        """Draw the counts of the cells in `obs`, as successive float32 blocks of a bounded size."""
        non_zeros = np.minimum(np.exp(self.tissue.log_means[0]), 1).sum()
        step = int(BLOCK_NON_ZEROS / max(non_zeros, 1)) + 1
        for start in progress(range(0, self.n_cells, step), "Simulating cells"):
            groups = self._groups[start : start + step]
            parts = [
                self.tissue.cells(self._means(group), n_cells, self.rng)
                for group, n_cells in zip(*np.unique(groups, return_counts=True), strict=True)
            ]
            yield sp.vstack(parts, format="csr")[groups.argsort(kind="stable").argsort()]

    def to_anndata(self) -> AnnData:
        return AnnData(sp.vstack(list(self.blocks()), format="csr"), obs=self.obs, var=self.var)

    def _means(self, group: int) -> np.ndarray:
        donor, cell_type, arm = np.unravel_index(group, self._shape)
        change = self.changes[arm, cell_type] * self._sensitivities[donor]
        return np.exp(self.tissue.log_means[cell_type] + self.tissue.donor_effects[donor] + change)
