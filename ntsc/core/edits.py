"""One query's edit: solved once on its summary, then applied to any block of its cells."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ntsc._cells import Cells, Matrix, stack
from ntsc.core.arms import Arms, noise_share
from ntsc.core.molecules import MoleculeStep
from ntsc.core.network import Network
from ntsc.core.transport import BIN_CENTRES, QuantileMap, bin_means

NETWORK_SHARE = 0.5
"""The network's greatest say in each gene's change, against that of the regression over genes."""
STATE_LEAN, EDIT_LEAN = 0.5, 2.0
"""How far a cell's state and its decoded edit steer molecules towards it."""
FAINT = 0.5
"""In units of the spread between cells."""


class Edit(ABC):
    """Encodes cells, moves their neurons by `neuron_map`, and turns that into predicted cells."""

    def __init__(self, network: Network, neuron_map: QuantileMap) -> None:
        self.network, self.neuron_map = network, neuron_map

    def __call__(self, cells: Cells) -> Matrix:
        return stack([self.edit_tile(tile) for tile in cells.tiles(self.network.tile_size)])[: len(cells)]

    @abstractmethod
    def edit_tile(self, cells: Cells) -> Matrix: ...

    def decoded_change(self, scores: Tensor) -> Tensor:
        """``D(NT(z)) - D(z)``, before it is expanded to genes."""
        autoencoder = self.network.autoencoder
        codes = autoencoder.encode(scores)
        return autoencoder.decode(self.neuron_map(codes)) - autoencoder.decode(codes)


class DecoderEdit(Edit):
    """The paper's prediction, ``D(NT(E(x)))``."""

    def __init__(self, network: Network, neuron_map: QuantileMap, floor: float) -> None:
        super().__init__(network, neuron_map)
        self.floor = floor

    def edit_tile(self, cells: Cells) -> Matrix:
        return self.network.decode(self.neuron_map(self.network.encode(cells.x))).clamp_(min=self.floor).cpu().numpy()


class MoleculeEdit(Edit):
    """For RNA: the network and the regression set each gene's mean, and the network picks the cells that change."""

    def __init__(
        self,
        network: Network,
        neuron_map: QuantileMap,
        sample: Cells,
        start: Tensor,
        change: Tensor,
        doubt: float,
        solve: Callable[..., MoleculeStep],
    ) -> None:
        super().__init__(network, neuron_map)
        scores = network.project(sample.x)
        moved = self.decoded_change(scores)
        self.mean_lean = (STATE_LEAN * scores + EDIT_LEAN * moved).mean(0)
        dissent = network.expand(moved.mean(0)) - network.within_reach(change)
        change = change + network_share(dissent, doubt) * dissent
        self.step = solve(sample, self._lean(scores, moved), start, (start + change).clamp(min=0))

    def edit_tile(self, cells: Cells) -> Matrix:
        scores = self.network.project(cells.x)
        return self.step(cells, self._lean(scores, self.decoded_change(scores)))

    def _lean(self, scores: Tensor, moved: Tensor) -> Tensor:
        return self.network.expand(STATE_LEAN * scores + EDIT_LEAN * moved - self.mean_lean)


class MarginalEdit(Edit):
    """For continuous data: the network moves each cell, and then each gene takes on its forecast distribution."""

    def __init__(
        self,
        network: Network,
        neuron_map: QuantileMap,
        sample: Cells,
        own: Arms,
        goal: Tensor,
        doubt: float,
        floor: float,
    ) -> None:
        super().__init__(network, neuron_map)
        self.floor = floor
        moved = bin_means(self._moved(sample))
        if network.axes is not None:
            # Among many genes the components pool evidence. On a small panel each marker knows best.
            change = (goal - own.profile[0]).mean(0)
            dissent = moved + change - network.within_reach(change) - goal
            goal = goal + network_share(dissent.mean(0), doubt) * dissent
        self.gene_map = QuantileMap.between(moved, goal)

    def edit_tile(self, cells: Cells) -> Matrix:
        return self.gene_map(self._moved(cells)).clamp_(min=self.floor).cpu().numpy()

    def _moved(self, cells: Cells) -> Tensor:
        change = self.network.expand(self.decoded_change(self.network.project(cells.x)))
        return change.add_(torch.as_tensor(cells.x, device=change.device))


def network_share(dissent: Tensor, doubt: float) -> float:
    """The network's `dissent` from the regression counts only as far as that has a squared error, `doubt`, to mend."""
    return NETWORK_SHARE * min(1.0, doubt / max(float(dissent.square().sum()), 1e-30))


def mixed_shifts(own: Arms, before: Arms, after: Arms, weights: Tensor) -> Tensor:
    """The weighted mix of the sources' neuron maps, at the query's quantiles, less the part that is noise."""
    shifts = torch.tensordot(weights, QuantileMap.between(before.neurons, after.neurons).shift(own.neurons[0]), 1)
    return shifts * (1 - noise_share(before, after, weights).square()).clamp(min=0)


def expected_variance(own: Arms, sources: Sequence[tuple[Arms, Arms, Tensor]]) -> Tensor:
    """Each gene's variance under treatment: the sources', and more where the query varies more than they do."""
    each = [w @ after.variance + (own.variance[0] - w @ before.variance).clamp(min=0) for before, after, w in sources]
    return torch.stack(each).max(0).values


def combine_changes(start: Tensor, changes: Sequence[Tensor], *, molecules: bool) -> Tensor:
    """The change under several treatments that act independently: fold changes multiply, and shifts add."""
    stacked = torch.stack(list(changes))
    if not molecules or len(changes) == 1:
        return stacked.sum(0)
    # The offset keeps the fold change of a gene that is almost off within reason.
    level = start.expm1() + 0.1
    folds = ((start + stacked).clamp(min=0).expm1() + 0.1) / level
    return (level * folds.prod(0) - 0.1).clamp(min=0).log1p() - start


def keep_zeros(goal: Tensor, own: Arms, sources: Sequence[tuple[Arms, Arms, Tensor]]) -> Tensor:
    """Set faint low quantiles of `goal` to exactly zero: as many as the query has, changed as the sources' were."""

    def zeros(arms: Arms) -> Tensor:
        return (arms.profile == 0).float().mean(1)

    share = zeros(own)[0] + sum(weights @ (zeros(after) - zeros(before)) for before, after, weights in sources)
    # The bin in which the zeros end has a mean above zero, and so is not counted among them.
    share = share + (share > 0) / len(BIN_CENTRES)
    faint = goal < FAINT * own.variance[0].mean().sqrt()
    return goal.masked_fill(faint & (goal.new_tensor(BIN_CENTRES)[:, None] < share), 0).clamp(min=0)
