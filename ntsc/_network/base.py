"""What the two ways of drawing cells have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ntsc._cells import Cells, Matrix
from ntsc._modalities.steps import Editing
from ntsc._network.network import Network
from ntsc._network.parts import Parts
from ntsc._network.requests import ArmMoments, EditRequest
from ntsc._quantiles import QuantileMap
from ntsc._tuning.drawing import DrawingTuning


@dataclass(frozen=True)
class Edit:
    """What happens to one arm of query cells. It holds no cell."""

    change: np.ndarray
    """The effect on each feature's mean, to be reported. The removal of the controls' noise is no part of it."""
    extra_variance: np.ndarray | float
    """What the drawing adds to the error of the estimate."""
    neurons: dict[str, np.ndarray] | None
    """``levels``, and each neuron's quantiles at them in the sources' two arms and in the query before and after."""
    recipe: Any
    """What the drawing that planned the edit needs to apply it."""


@dataclass(frozen=True)
class Drawing(ABC):
    """A trained network, with what it keeps of each arm."""

    network: Network | None
    parts: Parts
    tuning: DrawingTuning

    rounds: ClassVar[bool]
    """Whether counts come out whole."""
    levels: ClassVar[np.ndarray]
    """The quantiles that are kept of each neuron."""

    @property
    def trained(self) -> Network:
        if self.network is None:
            raise ValueError("This model was fitted on samples or changes, so it has no network. Fit it on cells.")
        return self.network

    @property
    def loss(self) -> np.ndarray:
        return np.zeros(0, dtype=np.float32) if self.network is None else self.network.loss

    def encode(self, cells: Cells) -> np.ndarray:
        return self.trained.encode(self.trained.project(cells.x))

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return self.trained.expand(self.trained.decode(codes))

    def features(self, kept: np.ndarray) -> Self:
        """The drawing for data that has only the features at the indices `kept`."""
        if self.network is None:
            return self
        parts = replace(self.parts, profile=self.parts.profile[..., kept])
        if self.network.axes is None and self.parts.centre.shape[1]:
            scores = (np.cumsum(self.network.active) - 1)[kept[self.network.active[kept]]]
            parts = replace(parts, centre=parts.centre[:, scores], covariance=parts.covariance[:, scores][..., scores])
        return replace(self, network=self.network.features(kept), parts=parts)

    def arrays(self) -> dict[str, np.ndarray]:
        if self.network is None:
            return {}
        tables = {"network": self.network.arrays(), "parts": self.parts.arrays()}
        return {f"{owner}.{name}": np.ascontiguousarray(a) for owner in tables for name, a in tables[owner].items()}

    def source_weights(self, weights: np.ndarray, sizes: np.ndarray, part: np.ndarray) -> np.ndarray:
        """The weights that this drawing gives to all measured entries, given the estimate's."""
        return weights

    @abstractmethod
    def plan(self, request: EditRequest, moments: ArmMoments, editing: Editing, feature_keys: np.ndarray) -> Edit: ...

    @abstractmethod
    def apply(self, edits: Mapping[int, Edit], cells: Cells, edit_of_cell: np.ndarray) -> tuple[Matrix, np.ndarray]:
        """The predicted cells, and which of `cells` are unlike all source cells."""

    def _neurons_of(self, arms: np.ndarray, moments: ArmMoments, query: np.ndarray) -> np.ndarray:
        """Each arm's quantiles, in its largest state. An arm too small to have its own spreads as the `query` does."""
        means = self.trained.encode(self.trained.project(moments.mean[arms]))
        tables = means[:, None] + (query - query.mean(0))
        for index in np.flatnonzero(np.isin(arms, self.parts.arm)):
            rows = self.parts.of_arm(arms[index])
            tables[index] = self.parts.neurons[rows[self.parts.size[rows].argmax()]]
        return tables

    def _neuron_tables(self, before: np.ndarray, after: np.ndarray, own: QuantileMap) -> dict[str, np.ndarray]:
        return {
            "levels": self.levels,
            "source_control": before,
            "source_treated": after,
            "query_control": own.knots,
            "query_predicted": own.knots + own.shifts,
        }


def rows_by_label(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each label that occurs, with its rows."""
    order = np.argsort(labels, kind="stable")
    found, starts = np.unique(labels[order], return_index=True)
    return zip(found.tolist(), np.split(order, starts[1:]), strict=False)
