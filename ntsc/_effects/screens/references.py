"""What the other units say about one unit's responses: their mean, how they vary, and which of them it resembles."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ntsc._effects.screens.components import diagonal, invert
from ntsc._effects.screens.grid import Grid


class References:
    """Arrays are groups of features by treatments by features, on the standard scale.

    `treatments` number the grid's, and beyond them those that nobody received. Any that no other unit received are
    interpolated from the rest. Only then is `alone` called, for a lone unit's covariance and noise.
    """

    def __init__(
        self, grid: Grid, unit: int, treatments: np.ndarray, alone: Callable[[], tuple[np.ndarray, np.ndarray]]
    ) -> None:
        self.grid = grid
        self.unit = unit
        self.columns = np.minimum(treatments, len(grid.treatments) - 1)
        received = treatments < len(grid.treatments)
        self.own = np.where(received & (unit >= 0), grid.entry[unit, self.columns], -1)
        self.count = (grid.count[self.columns] * received - (self.own >= 0)).astype(np.float32)
        self.known = np.flatnonzero(self.count)
        self.new = np.flatnonzero(self.count == 0)
        self.units, self.distance = self._nearest()
        self.entry = np.where(received, grid.entry[self.units[:, None], self.columns], -1)
        self.seen = (self.entry >= 0).astype(np.float32)

        self.unknown = np.zeros((len(grid.groups), len(treatments), len(treatments)), np.float32)
        """The covariance that interpolation leaves."""
        if len(self.new):
            prior, noise = alone()
            cross = prior[:, self.new[:, None], self.known]
            inner = prior[:, self.known[:, None], self.known] + noise * np.eye(len(self.known))
            self.extension = cross @ invert(inner)
            left = prior[:, self.new[:, None], self.new] - self.extension @ cross.swapaxes(1, 2)
            self.unknown[:, self.new[:, None], self.new] = left

        self.mean = self._left_out(grid.learned)
        deviations = grid.learning[:, self.entry.T]
        deviations -= self.mean[:, :, None]
        deviations *= self.seen.T[:, :, None]
        self.deviations = self._extended(deviations.reshape(*self.mean.shape[:2], -1))
        """The last axis runs over units, and within them over features."""

    def kernels(self) -> dict[str, np.ndarray]:
        """Covariances between treatments that the other units show."""
        spread = self.grid.spread
        length = self.mean.shape[2]
        compared = np.maximum(self.seen.sum(0) - 1, 1) ** -0.5
        compared[self.new] = np.median(compared[self.known]) if len(self.known) else 1
        each = self.deviations @ self.deviations.swapaxes(1, 2) * (np.outer(compared, compared) / length)
        pooled = (each / spread).mean(0)
        # Squaring keeps the leading directions, which gaps in the grid blur least.
        known = pooled[:, self.known]
        leading = known @ known.T / max(np.linalg.norm(known[self.known]), 1e-9)
        mean = self._extended(self.mean.copy())
        usual = mean @ mean.swapaxes(1, 2) / length
        eye = np.eye(len(pooled), dtype=np.float32)
        return {
            "others": each,
            "others pooled": pooled * spread,
            "others leading": leading * spread,
            "others apart": diagonal(each) * eye,
            "mean": usual,
            "mean apart": diagonal(usual) * eye,
            "mean error": spread * eye * (self.count > 0) / np.maximum(self.count, 1),
        }

    def guesses(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """Regressors for the unit's changes."""
        grid = self.grid
        mean = self.mean.copy() if features is grid.learned else self._whole_mean.copy()
        few = 1 / np.maximum(self.count, 1)[:, None]
        error = grid.spread * few
        energy = np.square(self.mean).mean((0, 2))[:, None]
        guesses = {
            "mean": mean,
            "mean of few": mean * few,
            "mean of weak features": mean * error / (error + mean**2),
            "mean of weak treatments": mean * error / (error + energy),
        }
        if grid.levels is not None:
            closeness = self.seen / self.distance[:, None] ** 1.5
            guesses["controls alike"] = self._mixed(closeness / np.maximum(closeness.sum(0), 1e-30), mean, features)
            levels = grid.levels - grid.levels[self.units].mean(0)
            gram = levels[self.units] @ levels[self.units].T
            ridge = (0.3 * np.trace(gram) / len(gram) + 1e-9) * np.eye(len(gram))
            shares = np.linalg.solve(gram + ridge, levels[self.units] @ levels[self.unit])
            guesses["controls mixed"] = self._mixed(shares[:, None] * self.seen, mean, features)
        return {name: self._extended(guess) for name, guess in guesses.items()}

    def mix(self, own: np.ndarray, precision: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """The mix of the others' deviations that fits the unit's `residual` on its `own` treatments."""
        grid = self.grid

        def by_unit(values: np.ndarray) -> np.ndarray:
            return np.moveaxis(values.reshape(*values.shape[:2], len(self.units), -1), 2, 0).reshape(
                len(self.units), -1
            )

        whitened = by_unit(precision @ self.deviations[:, own])
        normal = whitened @ by_unit(self.deviations[:, own]).T
        moment = whitened @ residual[..., :: grid.stride].ravel()
        repeats = min(grid.learned.size, grid.tuning.independent_features) / grid.learned.size
        ridge = grid.tuning.mix_ridge * len(self.units) ** 2 / repeats
        shares = np.linalg.solve(normal + ridge * np.eye(len(normal)), moment)
        return self._extended(self._mixed(shares[:, None] * self.seen, self._whole_mean, grid.groups))

    @cached_property
    def _whole_mean(self) -> np.ndarray:
        return self._left_out(self.grid.groups)

    def _mixed(self, shares: np.ndarray, mean: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The sum of the others' deviations from their `mean`, with `shares` by unit and treatment."""
        unit, treatment = np.nonzero(self.seen)
        places = (treatment, self.entry[unit, treatment])
        matrix = sp.csr_matrix((shares[unit, treatment], places), (len(self.own), len(self.grid.size)), np.float32)
        total = shares.sum(0, dtype=np.float32)[:, None]
        if features is self.grid.learned:
            return np.array([matrix @ group for group in self.grid.learning]) - total * mean
        return self.grid.standard(matrix @ self.grid.change, features) - total * mean

    def _left_out(self, features: np.ndarray) -> np.ndarray:
        """Each treatment's mean over the other units."""
        grid = self.grid
        weight = np.where(self.own >= 0, grid.weight[self.own], 0)
        odds = weight / np.maximum(grid.total_weight[self.columns] - weight, 1e-9)
        mean = grid.mean[self.columns]
        mean += odds.astype(np.float32)[:, None] * (mean - grid.change[self.own])
        mean[self.new] = 0
        return grid.standard(mean, features)

    def _extended(self, values: np.ndarray) -> np.ndarray:
        if len(self.new):
            values[:, self.new] = self.extension @ values[:, self.known]
        return values

    def _nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """The other units with the most similar controls, or else those with the most entries."""
        grid = self.grid
        if grid.levels is None:
            distance = 1 / (grid.entry >= 0).sum(1)
        else:
            distance = np.square(grid.levels - grid.levels[self.unit]).mean(1)
            distance = distance / max(distance.mean(), 1e-20) + 1e-3
        order = np.argsort(distance, kind="stable")
        units = order[order != self.unit][: grid.tuning.most_references]
        return units, distance[units]
