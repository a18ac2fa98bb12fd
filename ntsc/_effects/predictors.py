"""Simple predictions of each gene's change from the nearest sources, which a regression then blends."""

from functools import cached_property

import numpy as np

from ntsc._effects.errors import TINY, shrunk
from ntsc._effects.sources import Profiles, SourceTable
from ntsc._modalities.changes import ChangeRules
from ntsc._tuning.transfer import BlendPrior, TransferTuning


class Neighbourhood:
    """A batch of queries, each with its nearest sources. An infinite `distance` bars a source from a query."""

    def __init__(self, queries: Profiles, sources: SourceTable, distance: np.ndarray, tuning: TransferTuning) -> None:
        nearest = np.argsort(distance, 1, kind="stable")[:, : tuning.neighbours]
        self.used, positions = np.unique(nearest, return_inverse=True)
        self.nearest = positions.reshape(nearest.shape)
        self.queries = queries
        self.sources = sources if len(self.used) == len(sources) else sources[self.used]
        self.tuning = tuning

        distance = self._spread(np.take_along_axis(distance, nearest, 1), np.inf) + TINY
        self.source_noise = self.sources.noise.sum(1) + TINY
        self.even = _normalised(np.isfinite(distance) / np.sqrt(self.source_noise))
        self.near = _normalised(self.even * distance.min(1, keepdims=True, initial=1e30) / distance)
        self.has_change = self.sources.has_change.astype(np.float32)
        self.support = self.near @ self.has_change
        self.raw_change = self.mean(self.sources.change)
        self.raw_noise = self.near**2 @ self.sources.noise / (self.support**2 + TINY)
        self.level = self.near @ self.sources.level
        self.gap = (queries.level - self.level) * queries.has_level

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The near sources' mean of `values`, over those that measured each gene."""
        return self.near @ values / (self.support + TINY)

    @cached_property
    def signal(self) -> np.ndarray:
        """The sources' squared changes, less their noise."""
        return self.sources.change**2 - self.sources.noise

    @cached_property
    def power(self) -> np.ndarray:
        return np.maximum(self.even @ self.signal / (self.even @ self.has_change + TINY), 0)

    def predictors(self, rules: ChangeRules) -> tuple[np.ndarray, np.ndarray]:
        """Queries by the predictors of `BlendPrior` by genes; and how each covaries with the controls' noise."""
        near = self._shrunk(self.raw_change, self.raw_noise)
        means = [self._weighted(weights) for weights in (self.even, self._typical(), self._kriged())]
        corrections = [mean - near for mean in (*means, self._same_level())]

        fold_slope = rules.level_slope(self.level, near)
        fold = np.clip(fold_slope * self.gap, -2 * np.abs(near), 2 * np.abs(near))
        responsive = np.sqrt(self.power / (self.power + self.between + self.gap**2 + TINY))

        own_deviation = np.sqrt(self.queries.variance)
        deviation = np.sqrt(self.near @ self.sources.variance)
        spread = 2 * (own_deviation - deviation) / (own_deviation + deviation)
        size = np.abs(near)
        gain = np.tanh((size * self.gap).sum(1, keepdims=True) / ((size * deviation).sum(1, keepdims=True) + TINY))
        made = [near, *corrections, fold, responsive * self.gap, near * spread, near * gain]
        noise_products = np.zeros((len(near), len(made)))
        for name, slope in {"fold": fold_slope, "convergence": responsive}.items():
            noise_products[:, BlendPrior._fields.index(name)] = (slope * self.queries.control_noise).sum(1)
        return np.stack(made, 1), noise_products

    @cached_property
    def displacement(self) -> np.ndarray:
        """How much of the response each query's controls show already: 0 for none, and 1 for all."""
        between = self.between + self.queries.control_noise + 0.02 * self.variance + 0.05 * self.raw_change**2
        direction = self._shrunk(self.raw_change, 4 * self.raw_noise) * self.queries.has_level / between
        return (direction * self.gap).sum(1) / ((direction * self.raw_change).sum(1) + TINY)

    @cached_property
    def between(self) -> np.ndarray:
        """The variance of the sources' control levels."""
        level = self.sources.level - self.sources.level.mean(0)
        return np.maximum(self.even @ level**2 - (self.even @ level) ** 2, 0)

    def error_terms(self, change: np.ndarray) -> np.ndarray:
        """Causes by queries by genes, in the order of `ErrorPrior`."""
        variance = self.variance
        strength = self.power.sum(1, keepdims=True) / (self.power + variance).sum(1, keepdims=True)
        near = self.mean(self.signal) - 2 * change * self.raw_change + change**2
        even = self.even @ self.signal - 2 * change * (self.even @ self.sources.change) + change**2
        size = [change**2, np.abs(change) * np.sqrt(variance)]
        unseen = [strength * self.gap**2, strength * variance]
        return np.stack([*size, np.maximum(near, 0), np.maximum(even, 0), *unseen, self.raw_noise])

    @cached_property
    def variance(self) -> np.ndarray:
        """Between cells, in the query's controls and the sources' treated cells."""
        return (self.queries.variance + self.mean(self.sources.treated_variance)) / 2

    def _spread(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """Values for each query's nearest sources, as queries by all sources in use."""
        table = np.full((len(values), len(self.used)), fill, np.float32)
        np.put_along_axis(table, self.nearest, values, 1)
        return table

    def _shrunk(self, change: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return shrunk(change, self.tuning.shrinkage * noise)

    def _weighted(self, weights: np.ndarray) -> np.ndarray:
        """The weight of a source that lacks a gene goes to the near mean."""
        lacking = 1 - weights @ self.has_change
        change = weights @ self.sources.change + lacking * self.raw_change
        return self._shrunk(change, weights**2 @ self.sources.noise + lacking**2 * self.raw_noise)

    def _typical(self) -> np.ndarray:
        """Weights under which sources have heavy tails, so that one odd source cannot carry the answer."""
        change = self.sources.change
        squares = (change**2).sum(1)
        floor = (self.even @ self.source_noise + 1e-4 * self.even @ squares)[:, None] + TINY
        weights = self.even
        for _ in range(2):
            centre = weights @ change
            misfit = np.maximum(squares - 2 * centre @ change.T + (centre**2).sum(1, keepdims=True), 0)
            weights = _normalised(self.even * floor / (misfit + floor))
        return weights

    def _kriged(self) -> np.ndarray:
        """The weights of a ridge regression on standardised control levels. Some may be negative."""
        variance = self.sources.variance.mean(0)
        scale = 1 / np.sqrt(variance + 0.1 * variance.mean())
        centre = self.sources.level.mean(0)
        levels = (self.sources.level - centre) * scale
        offset = (self.level + self.gap - centre) * scale - self.even @ levels
        kernel = (levels @ levels.T)[self.nearest[:, :, None], self.nearest[:, None]]
        to_query = np.take_along_axis(offset @ levels.T, self.nearest, 1)[..., None]

        even = np.take_along_axis(self.even, self.nearest, 1)[..., None].astype(float)
        identity = np.eye(even.shape[1])
        centring = identity - even.swapaxes(1, 2)
        kernel = centring @ kernel @ centring.swapaxes(1, 2)
        # The penalty grows with the query's distance, so that close sources are not extrapolated far.
        size = np.maximum((kernel * identity * even).sum((1, 2)), (offset**2).sum(1) / 2)
        penalty = self.tuning.ridge * size / np.maximum((even > 0).sum((1, 2)), 1) + 1e-6
        weights = np.linalg.solve(even * kernel + penalty[:, None, None] * identity, even * (centring @ to_query))
        return self._spread((even + weights)[..., 0])

    def _same_level(self) -> np.ndarray:
        """The mean change in which each gene favours the sources that express it as the query does."""
        nearest = self.nearest[:, : self.tuning.gene_neighbours]
        width = self.tuning.level_width * (self.queries.variance + self.near @ self.sources.variance) / 2
        total, change, noise = np.zeros((3, *width.shape), np.float32)
        for source in nearest.T:
            weight = width / (width + (self.sources.level[source] - self.queries.level) ** 2)
            weight *= self.has_change[source] * self.near[np.arange(len(source)), source, None]
            total += weight
            change += weight * self.sources.change[source]
            noise += weight**2 * self.sources.noise[source]
        total += np.float32(1e-12)
        rest = 1 - np.take_along_axis(self.near, nearest, 1).sum(1, keepdims=True)
        return self._shrunk((1 - rest) * change / total + rest * self.raw_change, noise / total**2)


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(1, keepdims=True), np.float32(1e-30))
