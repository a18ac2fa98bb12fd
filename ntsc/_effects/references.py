"""What the other units say about one unit's responses: their mean, how they vary, and which of them it resembles."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from ntsc._effects.components import diagonal, invert
from ntsc._effects.grid import Grid


class References:
    """Arrays are groups of features by treatments by features, on the standard scale."""

    def __init__(self, grid: Grid, unit: int, treatments: np.ndarray, covariance: Callable, noise: Callable) -> None:
        """`treatments` number the grid's, and beyond them those that nobody received."""
        self.grid = grid
        self.unit = unit
        self.columns = np.minimum(treatments, len(grid.treatments) - 1)
        entry = np.where(treatments < len(grid.treatments), grid.entry[:, self.columns], -1)
        weight = np.where(entry >= 0, grid.weight[entry], 0).astype(np.float32)
        self.own = entry[unit]
        self.own_weight = weight[unit].copy()
        weight[unit] = 0
        self.weight = weight.sum(0)
        self.count = (weight > 0).sum(0)
        self.known = np.flatnonzero(self.count)
        self.new = np.flatnonzero(self.count == 0)
        self.units = self._nearest(weight)
        self.entry = entry[self.units]
        self.seen = self.entry >= 0

        # Treatments that no other unit received are interpolated from those that some did.
        self.unknown = np.zeros((len(grid.groups), len(treatments), len(treatments)), np.float32)
        if len(self.new):
            prior = covariance()
            cross = prior[:, self.new[:, None], self.known]
            inner = prior[:, self.known[:, None], self.known] + noise() * np.diag(1 / np.sqrt(self.count[self.known]))
            self.extension = cross @ invert(inner) if len(self.known) else cross
            left = prior[:, self.new[:, None], self.new] - self.extension @ cross.swapaxes(1, 2)
            self.unknown[:, self.new[:, None], self.new] = left

        self.mean = self._mean(grid.learned)
        # Groups by treatments by units by features.
        self.deviations = grid.learning[:, self.entry.T]
        self.deviations -= self.mean[:, :, None]
        self.deviations *= self.seen.T[:, :, None]
        self.flat = self.extended(self.deviations.reshape(*self.mean.shape[:2], -1))
        self.deviations = self.flat.reshape(self.deviations.shape)
        self.spread = grid.spread

    def extended(self, values: np.ndarray) -> np.ndarray:
        if len(self.new):
            values[:, self.new] = self.extension @ values[:, self.known]
        return values

    def kernels(self, signal: np.ndarray) -> dict[str, np.ndarray]:
        """Covariances between treatments that the other units show."""
        length = self.mean.shape[2]
        compared = np.maximum(self.seen.sum(0) - 1, 1) ** -0.5
        compared[self.new] = np.median(compared[self.known]) if len(self.known) else 1
        each = self.flat @ self.flat.swapaxes(1, 2) * (np.outer(compared, compared) / length).astype(np.float32)
        common = (each / self.spread).mean(0)
        usual = self.mean @ self.mean.swapaxes(1, 2) / length
        leading = common @ common / max(np.linalg.norm(common), 1e-9)
        eye = np.eye(len(common), dtype=np.float32)
        kernels = {
            "others": each,
            "others pooled": common * self.spread,
            "others leading": leading * self.spread,
            "others apart": diagonal(each) * eye,
            "mean": usual,
            "mean apart": diagonal(usual) * eye,
            "mean error": self.spread * eye * ((self.count > 0) / np.maximum(self.count, 1)).astype(np.float32),
        }
        without = set(self.grid.tuning.without)
        return {
            name: kernel * signal
            for name, kernel in kernels.items()
            if name not in without and not without & set(name.split())
        }

    def guesses(self, features: np.ndarray) -> np.ndarray:
        """Regressors for the unit's changes. The first is the others' mean."""
        mean = self.mean if features is self.grid.learned else self._mean(features)
        few = (1 / np.maximum(self.count, 1)).astype(np.float32)[:, None]
        error = self.spread * few
        energy = np.square(self.mean).mean((0, 2))[:, None]
        guesses = [mean, mean * few, mean * error / (error + mean**2), mean * error / (error + energy)]
        if self.grid.levels is not None:
            levels = self.grid.standard(self.grid.levels, features)
            levels = levels - levels[:, self.units].mean(1, keepdims=True)
            changes = self.grid.standard(self.grid.change[self.entry.T.ravel()], features).reshape(
                len(mean), -1, len(self.units), mean.shape[2]
            )
            slope = np.einsum(
                "btug,tu,bug->btg", changes - mean[:, :, None], self.seen.T.astype("f"), levels[:, self.units]
            )
            squares = levels[:, self.units] ** 2
            slope /= self.seen.T.astype("f") @ squares + 2 * squares.mean(1, keepdims=True) + 1e-9
            guesses.append(self.extended(slope) * levels[:, [self.unit]])
        return np.array(guesses)

    def mix(self, own: np.ndarray, precision: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """The mix of the others' deviations that fits the unit's `residual` on its `own` treatments."""
        grid = self.grid
        deviations = self.deviations[:, own]
        whitened = (precision @ self.flat[:, own]).reshape(deviations.shape)
        whitened = np.moveaxis(whitened, 2, 0).reshape(len(self.units), -1)
        normal = whitened @ np.moveaxis(deviations, 2, 0).reshape(whitened.shape).T
        stride = -(-grid.groups.shape[1] // grid.learned.shape[1])
        residual = grid.standard(grid.plain(residual), grid.learned)
        moment = whitened @ residual.ravel()
        repeats = min(grid.learned.size, grid.tuning.independent_features) / grid.learned.size
        ridge = grid.tuning.mix_ridge * len(self.units) / repeats
        shares = np.linalg.solve(normal + ridge * np.eye(len(normal)), moment).astype(np.float32)
        unit, treatment = np.nonzero(self.seen)
        matrix = sp.csr_matrix(
            (shares[unit], (treatment, self.entry[unit, treatment])), (len(self.own), len(grid.size))
        )
        mixed = grid.standard(matrix @ grid.change, grid.groups) - (shares @ self.seen)[:, None] * self._mean(
            grid.groups
        )
        return self.extended(mixed)

    def _mean(self, features: np.ndarray) -> np.ndarray:
        grid = self.grid
        total = grid.standard(grid.mean[self.columns], features) * (self.weight + self.own_weight)[:, None]
        total -= grid.standard(grid.change[self.own], features) * self.own_weight[:, None]
        return self.extended(total / np.maximum(self.weight, 1e-9)[:, None])

    def _nearest(self, weight: np.ndarray) -> np.ndarray:
        others = np.delete(np.arange(len(weight)), self.unit)
        return others[: self.grid.tuning.most_references]
