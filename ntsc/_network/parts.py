"""What the network keeps of each arm: statistics of its cells in each state, and never a cell."""

from dataclasses import dataclass, fields

import numpy as np
import torch

from ntsc._modalities.steps import Editing
from ntsc._network.merging import merge_clusters
from ntsc._network.requests import TrainingCells
from ntsc._network.states import Displacement, Mixture, leading_directions, origins
from ntsc._quantiles import quantiles
from ntsc._tuning.drawing import StateTuning

TYPICAL_SHARE = 0.95


@dataclass(frozen=True)
class Parts:
    """A row for each state of each arm that has enough cells in it, sorted by arm. Small arms have none."""

    arm: np.ndarray
    state: np.ndarray
    size: np.ndarray
    centre: np.ndarray
    covariance: np.ndarray
    """Of the cells' scores."""
    reach: np.ndarray
    """The squared distance from the centre within which most of the cells lie."""
    neurons: np.ndarray
    """Levels by neurons: their quantiles."""
    profile: np.ndarray
    """Levels by features, as the modality keeps them."""

    @classmethod
    def describe(
        cls,
        training: TrainingCells,
        scores: np.ndarray,
        codes: np.ndarray,
        state: np.ndarray,
        editing: Editing,
        levels: np.ndarray,
        least_cells: int,
    ) -> Parts:
        count = state.max(initial=0) + 1
        arm = np.repeat(np.arange(len(training.control_of)), np.diff(training.starts))
        label = arm * count + state
        labels, sizes = np.unique(label, return_counts=True)
        labels = labels[sizes >= least_cells]
        members = [np.flatnonzero(label == each) for each in labels]
        no_profile = editing.profile(training.cells.x[:1])
        width = scores.shape[1]
        parts = cls.empty(len(labels), width, (len(levels), codes.shape[1]), no_profile.shape)
        parts.arm[:], parts.state[:] = np.divmod(labels, count)
        for row, cells in enumerate(members):
            own = scores[cells]
            parts.size[row] = len(cells)
            parts.centre[row] = own.mean(0)
            own = own - parts.centre[row]
            parts.covariance[row] = own.T @ own / (len(cells) - 1)
            parts.reach[row] = np.quantile(np.square(own).sum(1), TYPICAL_SHARE)
            parts.neurons[row] = quantiles(codes[cells], levels)
            if no_profile.size:
                parts.profile[row] = editing.profile(training.cells.x[cells])
        return parts

    @classmethod
    def empty(cls, count: int, width: int, neurons: tuple[int, ...], profile: tuple[int, ...]) -> Parts:
        shapes = [(), (width,), (width, width), (), neurons, profile]
        tables = [np.zeros((count, *shape), dtype=np.float32) for shape in shapes]
        return cls(np.zeros(count, dtype=np.int32), np.zeros(count, dtype=np.int32), *tables)

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __getitem__(self, rows: np.ndarray) -> Parts:
        return Parts(**{name: table[rows] for name, table in self.arrays().items()})

    def of_arm(self, arm: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.arm, [arm, arm + 1]))


def find_states(training: TrainingCells, scores: np.ndarray, seed: int, tuning: StateTuning) -> np.ndarray:
    """Each cell's state. An arm of controls with only one state passes it on to all its treated cells."""
    sizes = np.diff(training.starts)
    is_control = training.control_of < 0
    state = np.zeros(len(scores), dtype=np.int64)
    pooled = np.flatnonzero(np.repeat(is_control & training.trainable, sizes))
    if len(pooled) < 2 * tuning.least_cells:
        return state
    pooled = pooled[:: len(pooled) // tuning.most_cells + 1]
    leading = torch.as_tensor(scores @ leading_directions(scores[pooled], tuning.components), device="cpu")
    mixture = Mixture.fit(leading[pooled], torch.Generator().manual_seed(seed), tuning)
    if not mixture.state.any():
        return state

    large = sizes >= tuning.least_cells
    for control in np.flatnonzero(is_control & large):
        rows = slice(*training.starts[control : control + 2])
        members = mixture.members(leading[rows])
        cluster = members.argmax(1).numpy()
        own_states = _states_within(leading[rows].numpy(), cluster, mixture.state, tuning)
        own = Mixture.of(leading[rows], members, mixture.centres, own_states)
        state[rows] = own_states[cluster]
        for treated in np.flatnonzero((training.control_of == control) & large):
            rows = slice(*training.starts[treated : treated + 2])
            if len(set(own_states)) == 1:
                state[rows] = own_states[0]
            else:
                cluster = Displacement.fit(own, leading[rows], tuning).likeliest(leading[rows])
                state[rows] = origins(own, cluster, tuning)[cluster]
    return state


def _states_within(
    cells: np.ndarray, cluster: np.ndarray, state_of_cluster: np.ndarray, tuning: StateTuning
) -> np.ndarray:
    """Each cluster's state for one arm, where states that are rare or indistinct in it join their neighbours."""
    count = state_of_cluster.max() + 1
    sizes = np.bincount(state_of_cluster[cluster], minlength=count)
    joined = merge_clusters(cells, state_of_cluster[cluster], count, tuning)
    largest = np.array([(sizes * (joined == each)).argmax() for each in joined])
    return largest[state_of_cluster]
