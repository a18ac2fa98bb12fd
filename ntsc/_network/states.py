"""A cell's state without the treatment's signal, found without knowing the cell types."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ntsc._cells import Cells
from ntsc._network.components import column_means, principal_axes, project
from ntsc._network.merging import merge_clusters
from ntsc._tuning.drawing import StateTuning

DEFAULT = StateTuning()


@dataclass(frozen=True)
class Mixture:
    """Round Gaussian clusters of one variance.

    Written out, because scikit-learn's cannot share one round variance or run on a GPU.
    """

    centres: Tensor
    shares: Tensor
    covariance: Tensor
    """Of the cells about their centres. The clusters themselves are fitted with its mean variance."""
    state: np.ndarray
    """Of each cluster. Clusters that no gap divides have the same one."""

    @classmethod
    def fit(cls, cells: Tensor, generator: torch.Generator, tuning: StateTuning = DEFAULT) -> Mixture:
        count = min(max(len(cells) // tuning.cells_per_cluster, 2), tuning.most_clusters)
        floor = 1e-4 * cells.var(0, correction=0).mean() + 1e-12
        centres = _spread_seeds(cells, count, generator)
        members = (-torch.cdist(cells, centres).square() / floor).softmax(1)
        for _ in range(tuning.rounds):
            sizes = members.sum(0) + 1e-6
            centres = members.T @ cells / sizes[:, None]
            distances = torch.cdist(cells, centres).square()
            variance = (members * distances).sum() / cells.numel() + floor
            members = (sizes.log() - distances / (2 * variance)).softmax(1)
        cluster = members.argmax(1).cpu().numpy()
        return cls.of(cells, members, centres, merge_clusters(cells.cpu().numpy(), cluster, count, tuning))

    @classmethod
    def of(cls, cells: Tensor, members: Tensor, fallback: Tensor, state: np.ndarray) -> Mixture:
        """From cells by clusters. An empty cluster stays at its row of `fallback`."""
        sizes = members.sum(0) + 1e-3
        centres = (members.T @ cells + 1e-3 * fallback) / sizes[:, None]
        mean = cells.mean(0)
        total = (cells - mean).T @ (cells - mean) / len(cells)
        between = ((centres - mean).T * members.mean(0)) @ (centres - mean)
        ridge = (1e-3 * total.diagonal().mean() + 1e-12) * torch.eye(len(total), dtype=total.dtype, device=total.device)
        return cls(centres, sizes / len(cells), total - between + ridge, state)

    @property
    def variance(self) -> Tensor:
        return self.covariance.diagonal().mean()

    def members(self, cells: Tensor) -> Tensor:
        """Cells by clusters: how likely each cell is to belong to each."""
        return (self.shares.log() - torch.cdist(cells, self.centres).square() / (2 * self.variance)).softmax(1)


def _spread_seeds(cells: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The seeding of k-means++, as a race of exponential clocks, which needs no answer from the device."""
    clocks = torch.empty(count - 1, len(cells), dtype=torch.float32, device="cpu").exponential_(generator=generator)
    centres = cells[:1]
    for clock in clocks.to(cells.device):
        gaps = torch.cdist(cells, centres).amin(1).square()
        centres = torch.cat([centres, cells.index_select(0, (gaps / clock).argmax(0, keepdim=True))])
    return centres


@dataclass(frozen=True)
class Displacement:
    """Where a treatment has moved each cluster of the controls.

    A treated cell is a control cell plus a response that varies in directions of its own. Those directions then count
    for little in telling its cluster, and the others, such as the markers of its lineage, decide.
    """

    slopes: Tensor
    offsets: Tensor
    """Of each cluster's log density, which is linear in the cell, up to a constant."""
    shifts: Tensor

    @classmethod
    def none(cls, controls: Mixture) -> Displacement:
        """For cells that have not moved."""
        return cls._of(controls.centres, controls.shares, controls.covariance, 0 * controls.centres)

    @classmethod
    def fit(cls, controls: Mixture, cells: Tensor, tuning: StateTuning = DEFAULT) -> Displacement:
        """Follow the clusters to the treated `cells`, by expectation-maximisation.

        They may have changed in size, so that a change of composition is not taken for a movement. But those of one
        state change size together: left free, their sizes would explain a shift away.
        """
        together = torch.as_tensor(controls.state[:, None] == controls.state, dtype=cells.dtype, device=cells.device)
        # Either the cells have not moved and only the proportions have changed, or the other way round.
        starts = (cells, cells - cells.mean(0) + controls.shares @ controls.centres)
        first, second = (_followed(controls, cells, cls.none(controls).members(x), together, tuning) for x in starts)
        members, centres, shares, covariance = (
            torch.where(first[0] >= second[0], *each) for each in zip(first[1:], second[1:], strict=True)
        )
        # Neighbouring clusters share their evidence, and together they take each state's mean back to its controls'.
        near = together * (-torch.cdist(controls.centres, controls.centres).square() / (4 * controls.variance)).exp()
        sizes = members.sum(0)
        totals = members.T @ cells
        shifts = near @ (totals - sizes[:, None] * controls.centres) / (near @ sizes + 1)[:, None]
        homes = (together * controls.shares) @ controls.centres / (together @ controls.shares)[:, None]
        shifts += together @ (totals - sizes[:, None] * (shifts + homes)) / (together @ sizes + 1e-3)[:, None]
        return cls._of(centres, shares, covariance, shifts)

    @classmethod
    def _of(cls, centres: Tensor, shares: Tensor, covariance: Tensor, shifts: Tensor) -> Displacement:
        slopes = torch.linalg.solve_ex(covariance, centres.T).result
        return cls(slopes, shares.log() - (centres.T * slopes).sum(0) / 2, shifts)

    def members(self, cells: Tensor) -> Tensor:
        """Cells by clusters: how likely each cell is to have come from each."""
        return (cells @ self.slopes.to(cells.dtype) + self.offsets).softmax(1)

    def likeliest(self, cells: Tensor) -> np.ndarray:
        """Each cell's cluster, in double precision so that the other cells cannot tip a close call."""
        return self.members(cells.double()).argmax(1).cpu().numpy()

    def undo(self, cells: Tensor) -> Tensor:
        return cells - self.members(cells) @ self.shifts


def _followed(
    controls: Mixture, cells: Tensor, members: Tensor, together: Tensor, tuning: StateTuning
) -> tuple[Tensor, ...]:
    """The log likelihood, members, centres, shares and covariance of the treated cells, from a guess of `members`."""
    mean = cells.mean(0)
    cells = cells - mean
    scatter = cells.T @ cells
    # The controls' covariance counts as so many cells, which steadies that of a small arm.
    prior = cells.shape[1]
    for _ in range(tuning.following_rounds):
        sizes = members.sum(0)
        centres = controls.centres - sizes @ controls.centres / len(cells)
        crossed = cells.T @ members @ centres
        residual = scatter - crossed - crossed.T + (centres.T * sizes) @ centres
        covariance = (residual + prior * controls.covariance) / (len(cells) + prior)
        shares = controls.shares * (together @ sizes + 1) / (together @ controls.shares * len(cells) + 1)
        model = Displacement._of(centres, shares / shares.sum(), covariance, centres)
        members = model.members(cells)
    shared = torch.linalg.solve_ex(covariance, scatter).result.trace() + len(cells) * covariance.slogdet()[1]
    likelihood = (cells @ model.slopes + model.offsets).logsumexp(1).sum() - shared / 2
    return likelihood, members, centres + mean, shares, covariance


def origins(controls: Mixture, cluster: np.ndarray, tuning: StateTuning) -> np.ndarray:
    """For each cluster, the state that its treated cells came from, given the `cluster` that each of them is in.

    That is its own, unless it has swollen: such cells have responded by coming to look like a rare state, such as the
    few activated cells among controls. They are given back to the state that lost most.
    """
    before = np.bincount(controls.state, controls.shares.cpu().numpy())
    after = np.bincount(controls.state[cluster], minlength=len(before)) / len(cluster)
    return np.where((after > tuning.most_growth * before)[controls.state], (after - before).argmin(), controls.state)


def leading_directions(scores: np.ndarray, count: int) -> np.ndarray:
    """The `count` directions in which these few scores vary most."""
    centred = scores - scores.mean(0)
    return np.linalg.eigh(centred.T @ centred)[1][:, -count:]


@dataclass(frozen=True)
class States:
    """The states of some control cells, and where each treatment has moved them."""

    centre: Tensor
    axes: Tensor
    displacements: tuple[Displacement, ...]
    """The controls', and then each treatment's."""
    state_of_cluster: np.ndarray
    """A row for each of those."""

    @property
    def count(self) -> int:
        return int(self.state_of_cluster.max()) + 1

    def assign(self, cells: Cells, arm: np.ndarray) -> np.ndarray:
        """Each cell's state. Its `arm` is 0 for a control, and ``i + 1`` under treatment ``i``."""
        labels = np.zeros(len(cells), dtype=np.int64)
        if self.count == 1:
            return labels
        scores = project(cells.x, self.centre, self.axes)
        for each in np.unique(arm):
            rows = np.flatnonzero(arm == each)
            labels[rows] = self.state_of_cluster[each, self.displacements[each].likeliest(scores[rows])]
        return labels


def fit_states(controls: Cells, treated: Sequence[Cells], seed: int, tuning: StateTuning = DEFAULT) -> States:
    """Find the states of `controls`, and follow them into each of `treated`.

    The components are the controls' alone, so that most of a response lies outside them.
    """
    generator = torch.Generator().manual_seed(seed)
    centre = torch.as_tensor(column_means(controls.x), device="cpu")
    axes = principal_axes(controls.x, centre, tuning.components, generator)
    return follow(centre, axes, Mixture.fit(project(controls.x, centre, axes), generator, tuning), treated, tuning)


def follow(centre: Tensor, axes: Tensor, mixture: Mixture, treated: Sequence[Cells], tuning: StateTuning) -> States:
    """The states of `mixture`, which lies along `axes`, and where they are in each of `treated`."""
    displacements = [Displacement.none(mixture)] * (len(treated) + 1)
    states = np.tile(mixture.state, (len(displacements), 1))
    for arm, cells in enumerate(treated, 1):
        if mixture.state.any() and len(cells):
            scores = project(cells.x, centre, axes)
            displacements[arm] = Displacement.fit(mixture, scores, tuning)
            states[arm] = origins(mixture, displacements[arm].likeliest(scores), tuning)
    return States(centre, axes, tuple(displacements), states)
