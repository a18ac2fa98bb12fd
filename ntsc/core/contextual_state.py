"""Removing a treatment's signal from cell states, without knowing the cell types."""

from dataclasses import dataclass

import torch
from torch import Tensor

CELLS_PER_CLUSTER, MOST_CLUSTERS = 40, 20
ROUNDS = 20
DIFFUSION_STEPS = 32
"""Steps between overlapping clusters, which reach across one cloud of cells but not into the next."""


@dataclass(frozen=True)
class Mixture:
    """Round Gaussian clusters of one variance."""

    centres: Tensor
    shares: Tensor
    variance: Tensor

    @classmethod
    def fit(cls, cells: Tensor, generator: torch.Generator) -> "Mixture":
        count = min(max(len(cells) // CELLS_PER_CLUSTER, 2), MOST_CLUSTERS)
        centres = cells[:1]
        for _ in range(count - 1):
            gaps = torch.cdist(cells, centres).amin(1).square() + 1e-20
            centres = torch.cat([centres, cells[int(torch.multinomial(gaps.cpu(), 1, generator=generator))][None]])
        floor = 1e-4 * cells.var(0).mean() + 1e-12
        mixture = cls(centres, cells.new_full((count,), 1 / count), floor)
        for _ in range(ROUNDS):
            members = mixture.log_densities(cells).softmax(1)
            sizes = members.sum(0) + 1e-6
            centres = members.T @ cells / sizes[:, None]
            variance = (members * torch.cdist(cells, centres).square()).sum() / cells.numel()
            mixture = cls(centres, sizes / len(cells), variance + floor)
        return mixture

    def log_densities(self, cells: Tensor) -> Tensor:
        """Cells by clusters, up to a constant."""
        return self.shares.log() - torch.cdist(cells, self.centres).square() / (2 * self.variance)


@dataclass(frozen=True)
class Displacement:
    """Where a treatment has moved each cluster of the controls.

    The clusters may also have changed in size, so that a change of composition is not taken for a movement.
    """

    treated: Mixture
    shifts: Tensor

    @classmethod
    def fit(cls, controls: Mixture, cells: Tensor) -> "Displacement":
        """Follow the clusters to the treated `cells`: all by one shift, then by region, then by neighbourhood.

        Overlapping clusters change size together. Left free, their sizes would explain a shift away.
        """
        near = (-torch.cdist(controls.centres, controls.centres).square() / (4 * controls.variance)).softmax(1)
        region, everywhere = torch.linalg.matrix_power(near, DIFFUSION_STEPS), torch.ones_like(near)
        mean_shift = cells.mean(0) - controls.shares @ controls.centres
        starts = (cls._of(controls, controls.shares, share * mean_shift) for share in (0, 1))
        pooled = [start._refined(controls, cells, everywhere, region) for start in starts]
        likeliest = max(pooled, key=lambda one: float(one.treated.log_densities(cells).logsumexp(1).sum()))
        return likeliest._refined(controls, cells, region, region)._refined(controls, cells, near, near)

    def undo(self, cells: Tensor) -> Tensor:
        return cells - self.treated.log_densities(cells).softmax(1) @ self.shifts

    @classmethod
    def _of(cls, controls: Mixture, shares: Tensor, shifts: Tensor) -> "Displacement":
        return cls(Mixture(controls.centres + shifts, shares, controls.variance), shifts.expand_as(controls.centres))

    def _refined(self, controls: Mixture, cells: Tensor, move_with: Tensor, grow_with: Tensor) -> "Displacement":
        """Expectation-maximisation, in which the two matrices say whose evidence each cluster shares."""
        current = self
        for _ in range(ROUNDS):
            members = current.treated.log_densities(cells).softmax(1)
            sizes = members.sum(0)
            totals = members.T @ cells - sizes[:, None] * controls.centres
            shifts = (move_with @ totals + self.shifts) / (move_with @ sizes + 1)[:, None]
            shares = controls.shares * (grow_with @ sizes + 1) / (grow_with @ controls.shares * len(cells) + 1)
            current = self._of(controls, shares / shares.sum(), shifts)
        return current
