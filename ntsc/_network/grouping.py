"""Sorting a query's cells into groups of one state, and finding the sources' cells that each is like."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch

from ntsc._cells import Cells
from ntsc._network.base import rows_by_label
from ntsc._network.components import column_means
from ntsc._network.network import Network
from ntsc._network.parts import Parts
from ntsc._network.states import Mixture, leading_directions
from ntsc._tuning.drawing import DrawingTuning, StateTuning


@dataclass(frozen=True)
class Grouping:
    """The query's own clusters, joined into groups that a gap divides."""

    centres: np.ndarray
    group_of_cluster: np.ndarray

    @classmethod
    def single(cls, scores: np.ndarray) -> Grouping:
        return cls(scores.mean(0, keepdims=True), np.zeros(1, dtype=np.intp))

    @classmethod
    def fit(cls, scores: np.ndarray, tuning: StateTuning) -> Grouping:
        if len(scores) < 2 * tuning.least_cells:
            return cls.single(scores)
        scores = scores[: tuning.most_cells]
        directions = leading_directions(scores, tuning.components)
        leading = torch.as_tensor(scores @ directions, device="cpu")
        mixture = Mixture.fit(leading, torch.Generator().manual_seed(0), tuning)
        centres = mixture.centres.numpy() @ directions.T
        occupied = np.unique(squared_distances(scores, centres).argmin(1))
        return cls(centres[occupied], np.unique(mixture.state[occupied], return_inverse=True)[1])

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return self.group_of_cluster[squared_distances(scores, self.centres).argmin(1)]


@dataclass(frozen=True)
class NearestState:
    """Finds the state of the sources that a cell of one group is nearest to."""

    centres: np.ndarray
    limits: np.ndarray
    """The squared distance from each centre beyond which a cell is unlike its cells."""
    group_limits: np.ndarray
    """Likewise for the mean of a group, which shows a difference that is lost in each cell's noise."""
    states: np.ndarray

    @classmethod
    def to(cls, arms: np.ndarray, parts: Parts, tuning: DrawingTuning) -> NearestState:
        rows = np.flatnonzero(np.isin(parts.arm, arms))
        limits = tuning.unfamiliar_cell * parts.reach[rows]
        # Files of format 1 have no covariances.
        spread = np.maximum(np.trace(parts.covariance[rows], axis1=1, axis2=2), parts.reach[rows] / 4)
        return cls(parts.centre[rows], limits, tuning.unfamiliar_group * spread, parts.state[rows])

    def of_group(self, cells: Cells, mean: np.ndarray, network: Network) -> NearestState:
        """Rule out the states that the `mean` of `cells` is far from, within the components or outside them."""
        x = cells.x
        deviation = (mean - network.centre.cpu().numpy()).astype(np.float64)
        scores = deviation @ network.loadings
        energy = np.square(x.data if sp.issparse(x) else x, dtype=np.float64).sum() / len(cells)
        noise = (energy - np.square(mean, dtype=np.float64).sum()) / max(len(cells) - 1, 1)
        distances = squared_distances(scores[None], self.centres)[0] + deviation @ deviation - scores @ scores - noise
        too_far = (distances > self.group_limits) & (len(cells) > 1)
        return replace(self, limits=np.where(too_far, -1, self.limits))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Each cell's state, or -1 where it is unlike all. Without described sources, none is held to be unlike."""
        if not len(self.centres):
            return np.zeros(len(scores), dtype=np.intp)
        distances = squared_distances(scores, self.centres)
        return np.where((distances <= self.limits).any(1), self.states[distances.argmin(1)], -1)


@dataclass(frozen=True)
class CellGroup:
    """The cells of a query's sample that are in one state."""

    cells: Cells
    scores: np.ndarray
    mean: np.ndarray
    likeness: NearestState
    states: np.ndarray
    """The state of the sources that each cell is like."""


def group_cells(
    sample: Cells, scores: np.ndarray, grouping: Grouping, likeness: NearestState, network: Network | None
) -> tuple[Grouping, list[CellGroup]]:
    """Sort `sample` into groups, joining those that are mostly like the same state, since they respond alike."""
    groups = []
    for _, rows in rows_by_label(grouping(scores)):
        cells = sample if len(rows) == len(sample) else sample[rows]
        mean = column_means(cells.x)
        own = likeness if network is None else likeness.of_group(cells, mean, network)
        groups.append(CellGroup(cells, scores[rows], mean, own, own(scores[rows])))
    usual = np.array([np.bincount(group.states + 1).argmax() - 1 for group in groups])
    labels, joined = np.unique(np.where(usual < 0, -1 - np.arange(len(usual)), usual), return_inverse=True)
    if len(labels) == len(groups):
        return grouping, groups
    return group_cells(sample, scores, Grouping(grouping.centres, joined[grouping.group_of_cluster]), likeness, network)


def squared_distances(scores: np.ndarray, centres: np.ndarray) -> np.ndarray:
    scores = scores.astype(np.float64)
    centres = centres.astype(np.float64)
    return np.square(scores).sum(1)[:, None] - 2 * scores @ centres.T + np.square(centres).sum(1)
