"""Smaller spaces in which to compare cells: differential genes and principal axes."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import torch

from ntsc.metrics._cells import BLOCK_VALUES, Cells, dense, row_slices
from ntsc.metrics._distances import distance_tiles
from ntsc.metrics._moments import mean_change

MOST_DIFFERENTIAL_GENES = 100
MOST_AXES = 30
# Axes come from the covariance of all cells up to this many genes, and otherwise from at most this many cells.
LARGEST_EIGENPROBLEM = 2048


def _a_third(n_genes: int, most: int) -> int:
    return max(1, min(most, n_genes // 3))


def differential_genes(controls: Cells, observed: Cells) -> np.ndarray:
    """The columns with the largest Welch statistics, among those whose mean changed."""
    noise = controls.variances / controls.n_cells + observed.variances / observed.n_cells
    statistics = np.abs(mean_change(controls, observed)) / np.sqrt(noise + 1e-8)
    n_chosen = min(_a_third(len(statistics), MOST_DIFFERENTIAL_GENES), np.count_nonzero(statistics))
    return np.argsort(-statistics, kind="stable")[:n_chosen]


class PrincipalAxes:
    """The leading principal axes of control and observed cells together, without any that carries no variance."""

    def __init__(self, controls: Cells, observed: Cells, device: torch.device) -> None:
        self.device = device
        self.genes = np.flatnonzero(controls.detections + observed.detections)
        arms = [controls, observed]
        n_axes = _a_third(controls.n_genes, MOST_AXES)
        by_covariance = len(self.genes) <= LARGEST_EIGENPROBLEM
        if not by_covariance:
            most = max(LARGEST_EIGENPROBLEM // 2, LARGEST_EIGENPROBLEM - min(arm.n_cells for arm in arms))
            arms = [arm.subset(most) for arm in arms]
        means = np.average([arm.means for arm in arms], axis=0, weights=[arm.n_cells for arm in arms])
        self.origin = torch.from_numpy(means[self.genes]).to(device)
        self.axes = self._from_covariance(arms, n_axes) if by_covariance else self._from_distances(arms, n_axes)

    def project(self, cells: Cells) -> Cells:
        return Cells(torch.cat([self._centred(cells, rows) @ self.axes for rows in self._slices(cells)]).cpu().numpy())

    def _slices(self, cells: Cells) -> list[slice]:
        return list(row_slices(cells.n_cells, max(1, BLOCK_VALUES // 4 // max(len(self.genes), 1))))

    def _centred(self, cells: Cells, rows: slice) -> torch.Tensor:
        return torch.from_numpy(dense(cells.matrix[rows][:, self.genes])).to(self.device) - self.origin

    def _from_covariance(self, arms: list[Cells], n_axes: int) -> torch.Tensor:
        scatter = self.origin.new_zeros(len(self.genes), len(self.genes))
        for arm in arms:
            for rows in self._slices(arm):
                block = self._centred(arm, rows)
                scatter.addmm_(block.T, block)
        return _leading_eigenvectors(scatter, n_axes)

    def _from_distances(self, arms: list[Cells], n_axes: int) -> torch.Tensor:
        if any(arm.sparse for arm in arms):
            cells = Cells(sp.vstack([sp.csr_array(arm.matrix) for arm in arms], format="csr"))
        else:
            cells = Cells(np.concatenate([arm.matrix for arm in arms]))
        squared = self.origin.new_empty(cells.n_cells, cells.n_cells)
        for rows, columns, tile in distance_tiles(cells, cells, self.device):
            squared[rows, columns], squared[columns, rows] = tile, tile.T
        # Double centring turns squared distances into the inner products of the centred cells.
        squared -= squared.mean(0, keepdim=True)
        squared -= squared.mean(1, keepdim=True)
        scores = _leading_eigenvectors(-squared, n_axes)
        axes = torch.stack([self._centred(cells, rows).T @ scores[rows] for rows in self._slices(cells)]).sum(0)
        return axes / axes.norm(dim=0)


def _leading_eigenvectors(symmetric: torch.Tensor, most: int) -> torch.Tensor:
    size = len(symmetric)
    if not symmetric.any():
        return symmetric[:, :0]
    values, vectors = scipy.linalg.eigh(symmetric.cpu().numpy(), subset_by_index=[max(0, size - most), size - 1])
    return torch.from_numpy(vectors[:, values > 1e-6 * values[-1]]).to(symmetric)
