"""Smaller spaces in which to compare cells: differential genes and principal axes."""

import numpy as np
import scipy.sparse as sp

from ntsc._cells import stack, to_dense
from ntsc.metrics._cells import CellMatrix, mean_change

MOST_DIFFERENTIAL_GENES = 100
MOST_AXES = 30
# Axes are fitted to this many cells of each arm, or to as many as hold this many values.
FITTED_CELLS = 2048
FITTED_VALUES = 2**23
# Up to this many cells or genes, a full decomposition is as quick as an iterative one.
SMALL_MATRIX = 256


def _a_third(n_genes: int, most: int) -> int:
    return max(1, min(most, n_genes // 3))


def differential_genes(controls: CellMatrix, observed: CellMatrix) -> np.ndarray:
    """The columns with the largest Welch statistics, among those whose mean changed."""
    noise = controls.variances / controls.n_cells + observed.variances / observed.n_cells
    statistics = np.abs(mean_change(controls, observed)) / np.sqrt(noise + 1e-8)
    n_chosen = min(_a_third(len(statistics), MOST_DIFFERENTIAL_GENES), np.count_nonzero(statistics))
    return np.argsort(-statistics, kind="stable")[:n_chosen]


def principal_axes(controls: CellMatrix, observed: CellMatrix) -> np.ndarray:
    """Genes by the leading principal axes of both arms together, without any axis that carries no variance."""
    from sklearn.decomposition import PCA

    most = max(FITTED_CELLS, FITTED_VALUES // controls.n_genes)
    arms = [arm.subset(most).matrix for arm in (controls, observed)]
    cells = stack([sp.csr_array(arm) for arm in arms] if controls.sparse or observed.sparse else arms)
    if not CellMatrix(cells).variances.any():
        return np.empty((controls.n_genes, 0))
    small = min(cells.shape) <= SMALL_MATRIX
    n_axes = min(_a_third(controls.n_genes, MOST_AXES), cells.shape[0])
    pca = PCA(n_axes, svd_solver="full" if small else "arpack", copy=False, random_state=0)
    pca.fit((to_dense(cells) if small else cells).astype(np.float64))
    return pca.components_[pca.explained_variance_ > 1e-6 * pca.explained_variance_[0]].T
