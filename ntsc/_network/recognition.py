"""Recognising a model's populations among cells that have no labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ntsc._cells import Cells, moments
from ntsc._network.base import rows_by_label
from ntsc._network.components import project
from ntsc._network.grouping import squared_distances
from ntsc._network.states import Mixture, States, follow
from ntsc._tuning.drawing import StateTuning


@dataclass(frozen=True)
class Recognition:
    """Labels a cell by the population that it is nearest to, if cells of its own state that are so match that."""

    own: States
    nearest: States
    labels: np.ndarray
    """Own states by populations: the population's number, or the number of populations plus the state's."""

    def assign(self, cells: Cells, arm: np.ndarray) -> np.ndarray:
        return self.labels[self.own.assign(cells, arm), self.nearest.assign(cells, arm)]


def recognise_populations(
    own: States, controls: Cells, treated: Sequence[Cells], means: np.ndarray, noise: np.ndarray, tuning: StateTuning
) -> Recognition:
    """`means` holds each population's control mean, and `noise` its squared error."""
    directions = torch.cat([own.axes, torch.as_tensor(means, device="cpu").T - own.centre[:, None]], 1)
    axes = torch.linalg.qr(directions).Q
    scores = project(controls.x, own.centre, axes)
    is_control = np.zeros(len(controls), dtype=int)
    state = own.assign(controls, is_control)
    covariance = _of_labels(scores, state, scores[:1].expand(own.count, -1)).covariance
    # Its noise puts a small population's mean far from every cell, so the cells that are nearest stand in for it.
    centres = project(means, own.centre, axes)
    closest = (squared_distances(scores.numpy(), centres.numpy()) - noise).argmin(1)
    populations = _of_labels(scores, closest, centres)
    nearest = follow(own.centre, axes, populations, treated, tuning)

    # Populations that are as alike as donors cannot be told apart cell by cell.
    limit = tuning.same_population * float(covariance.trace())
    between = squared_distances(means, means) - noise - noise[:, None]
    distinct = (between < limit / 2).sum(1) == 1
    labels = np.repeat(len(means) + np.arange(own.count)[:, None], len(means), 1)
    population = nearest.assign(controls, is_control)
    for each, rows in rows_by_label(state):
        sizes = np.bincount(population[rows], minlength=len(means))
        for candidate in np.flatnonzero((sizes >= tuning.least_cells) & distinct):
            mean, variance = moments(controls.x[rows[population[rows] == candidate]])
            distance = np.square(mean - means[candidate]).sum() - variance.sum() / (sizes[candidate] - 1)
            if distance - noise[candidate] < limit:
                labels[each, candidate] = candidate
        labels[each, sizes < tuning.least_cells] = labels[each, sizes.argmax()]
    return Recognition(own, nearest, labels)


def _of_labels(scores: torch.Tensor, labels: np.ndarray, fallback: torch.Tensor) -> Mixture:
    """A state for each row of `fallback`, where it lies if no cell has its label."""
    states = np.arange(len(fallback))
    members = torch.as_tensor(labels[:, None] == states, dtype=scores.dtype, device="cpu")
    return Mixture.of(scores, members, fallback, states)
