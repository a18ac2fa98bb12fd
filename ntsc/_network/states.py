"""A cell's state without the treatment's signal, found without knowing the cell types."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ntsc._cells import Cells
from ntsc._network.components import column_means, principal_axes, project
from ntsc._tuning.drawing import StateTuning

DEFAULT = StateTuning()


@dataclass(frozen=True)
class Mixture:
    """Round Gaussian clusters of one variance.

    Written out, because scikit-learn's has no shared round variance, and stays on the CPU.
    """

    centres: Tensor
    shares: Tensor
    variance: Tensor

    @classmethod
    def fit(cls, cells: Tensor, generator: torch.Generator, tuning: StateTuning = DEFAULT) -> "Mixture":
        count = min(max(len(cells) // tuning.cells_per_cluster, 2), tuning.most_clusters)
        floor = 1e-4 * cells.var(0, correction=0).mean() + 1e-12
        mixture = cls(_spread_seeds(cells, count, generator), cells.new_full((count,), 1 / count), floor)
        for _ in range(tuning.rounds):
            members = mixture.log_densities(cells).softmax(1)
            sizes = members.sum(0) + 1e-6
            centres = members.T @ cells / sizes[:, None]
            variance = (members * torch.cdist(cells, centres).square()).sum() / cells.numel()
            mixture = cls(centres, sizes / len(cells), variance + floor)
        return mixture

    def log_densities(self, cells: Tensor) -> Tensor:
        """Cells by clusters, up to a constant."""
        return self.shares.log() - torch.cdist(cells, self.centres).square() / (2 * self.variance)

    def likeliest(self, cells: Tensor) -> np.ndarray:
        """Each cell's cluster, in double precision so that the other cells cannot tip a close call."""
        precise = Mixture(self.centres.double(), self.shares.double(), self.variance.double())
        return precise.log_densities(cells.double()).argmax(1).cpu().numpy()

    def adapted(self, cells: Tensor) -> "Mixture":
        """The same clusters, with the sizes and places that they have among `cells`."""
        members = self.log_densities(cells).softmax(1)
        sizes = members.sum(0)
        centres = (members.T @ cells + self.centres) / (sizes[:, None] + 1)
        return Mixture(centres, (sizes + 1e-6) / len(cells), self.variance)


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

    The clusters may also have changed in size, so that a change of composition is not taken for a movement.
    """

    treated: Mixture
    shifts: Tensor

    @classmethod
    def fit(cls, controls: Mixture, cells: Tensor, tuning: StateTuning = DEFAULT) -> "Displacement":
        """Follow the clusters to the treated `cells`: all by one shift, then by region, then by neighbourhood.

        Overlapping clusters change size together. Left free, their sizes would explain a shift away.
        """
        near = (-torch.cdist(controls.centres, controls.centres).square() / (4 * controls.variance)).softmax(1)
        region = torch.linalg.matrix_power(near, tuning.diffusion_steps)
        everywhere = torch.ones_like(near)

        def refined(current: Displacement, move_with: Tensor, grow_with: Tensor) -> Displacement:
            for _ in range(tuning.rounds):
                current = current._updated(controls, cells, move_with, grow_with)
            return current

        mean_shift = cells.mean(0) - controls.shares @ controls.centres
        from_rest = refined(cls._of(controls, controls.shares, 0 * mean_shift), everywhere, region)
        from_mean = refined(cls._of(controls, controls.shares, mean_shift), everywhere, region)
        rest_wins = from_rest._log_likelihood(cells) >= from_mean._log_likelihood(cells)
        shares = torch.where(rest_wins, from_rest.treated.shares, from_mean.treated.shares)
        pooled = cls._of(controls, shares, torch.where(rest_wins, from_rest.shifts, from_mean.shifts))
        return refined(refined(pooled, region, region), near, near)

    def undo(self, cells: Tensor) -> Tensor:
        return cells - self.treated.log_densities(cells).softmax(1) @ self.shifts

    @classmethod
    def _of(cls, controls: Mixture, shares: Tensor, shifts: Tensor) -> "Displacement":
        return cls(Mixture(controls.centres + shifts, shares, controls.variance), shifts.expand_as(controls.centres))

    def _log_likelihood(self, cells: Tensor) -> Tensor:
        return self.treated.log_densities(cells).logsumexp(1).sum()

    def _updated(self, controls: Mixture, cells: Tensor, move_with: Tensor, grow_with: Tensor) -> "Displacement":
        """A round of expectation-maximisation, in which the two matrices say whose evidence each cluster shares."""
        members = self.treated.log_densities(cells).softmax(1)
        sizes = members.sum(0)
        totals = members.T @ cells - sizes[:, None] * controls.centres
        shifts = (move_with @ totals + self.shifts) / (move_with @ sizes + 1)[:, None]
        shares = controls.shares * (grow_with @ sizes + 1) / (grow_with @ controls.shares * len(cells) + 1)
        return self._of(controls, shares / shares.sum(), shifts)


def leading_directions(scores: np.ndarray, count: int) -> np.ndarray:
    """The `count` directions in which these few scores vary most."""
    centred = scores - scores.mean(0)
    return np.linalg.eigh(centred.T @ centred)[1][:, -count:]


def merge_clusters(cells: np.ndarray, cluster: np.ndarray, count: int, tuning: StateTuning) -> np.ndarray:
    """The state of each of `count` clusters. Those that are small, or that no gap divides, are joined."""
    state = np.arange(count)
    ones_first = np.column_stack([np.ones(len(cells)), cells - cells.mean(0, dtype=np.float64)])
    products = np.stack([ones_first[cluster == each].T @ ones_first[cluster == each] for each in state])
    alive = np.flatnonzero(products[:, 0, 0])
    state[products[:, 0, 0] == 0] = products[:, 0, 0].argmax()
    while len(alive) > 1:
        sizes = products[alive, 0, 0]
        gaps = _gaps(products[alive])
        if sizes.min() < tuning.least_cells:
            gaps[np.arange(len(alive)) != sizes.argmin()] = np.inf
        elif gaps.min() >= tuning.separation:
            break
        leaving, staying = alive[list(np.unravel_index(gaps.argmin(), gaps.shape))]
        products[staying] += products[leaving]
        state[state == leaving] = staying
        alive = alive[alive != leaving]
    return np.unique(state, return_inverse=True)[1]


def _gaps(products: np.ndarray) -> np.ndarray:
    """The distance between each two clusters, in their deviations along the line that joins them."""
    moments = products / products[:, :1, :1]
    means = moments[:, 0, 1:]
    covariances = moments[:, 1:, 1:] - means[:, :, None] * means[:, None]
    lines = means[:, None] - means
    lengths = np.square(lines).sum(2)
    totals = np.trace(covariances, axis1=1, axis2=2).clip(min=0)[:, None]
    # Clustering chose the line on which these very cells look narrow and apart, so it is doubted on both counts.
    along = np.maximum(((lines @ covariances) * lines).sum(2) / (lengths + 1e-30), totals / means.shape[1])
    noise = totals / products[:, :1, 0]
    gaps = np.sqrt(2 * (lengths - noise - noise.T).clip(min=0) / (along + along.T + 1e-30))
    np.fill_diagonal(gaps, np.inf)
    return gaps


@dataclass(frozen=True)
class States:
    """The states of some control cells, and where each treatment has moved them."""

    centre: Tensor
    axes: Tensor
    mixtures: tuple[Mixture, ...]
    """The controls', and then each treatment's."""
    state_of_cluster: np.ndarray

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
            labels[rows] = self.state_of_cluster[self.mixtures[each].likeliest(scores[rows])]
        return labels


def fit_states(controls: Cells, treated: Sequence[Cells], seed: int, tuning: StateTuning = DEFAULT) -> States:
    """Find the states of `controls`, and follow them into each of `treated`.

    The components are the controls' alone, so that most of a response lies outside them.
    """
    generator = torch.Generator().manual_seed(seed)
    centre = torch.as_tensor(column_means(controls.x), device="cpu")
    axes = principal_axes(controls.x, centre, tuning.components, generator)
    scores = project(controls.x, centre, axes)
    mixture = Mixture.fit(scores, generator, tuning)
    state_of_cluster = merge_clusters(scores.numpy(), mixture.likeliest(scores), len(mixture.shares), tuning)
    mixtures = [mixture]
    for cells in treated:
        if state_of_cluster.any() and len(cells) >= tuning.least_cells:
            mixtures.append(Displacement.fit(mixture, project(cells.x, centre, axes), tuning).treated)
        else:
            mixtures.append(mixture)
    return States(centre, axes, tuple(mixtures), state_of_cluster)
