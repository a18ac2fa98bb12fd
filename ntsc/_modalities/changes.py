"""How changes of a mean behave for each kind of value. `start` holds control means, features on the last axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TINY = 1e-12


class ChangeRules:
    """The rules for values without bounds, whose changes add."""

    floor: float = -np.inf
    ceiling: float = np.inf

    def combine(self, start: np.ndarray, changes: Sequence[np.ndarray]) -> np.ndarray:
        """The change under several treatments that act independently."""
        return self.bounded(start, np.sum(changes, 0))

    def bounded(self, start: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The nearest change that keeps the mean possible. An unknown start bounds nothing."""
        return np.fmin(np.fmax(change, self.floor - start), self.ceiling - start)

    def log2_fold_change(self, start: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Transformed intensities are natural logarithms, except near zero."""
        return change / np.log(2)

    def level_slope(self, start: np.ndarray, change: np.ndarray) -> np.ndarray:
        """How much `change` would grow for each unit by which its start were higher, if it were a fold change."""
        return np.zeros_like(change)


@dataclass(frozen=True)
class MarkerChanges(ChangeRules):
    """Continuous values, and rows that are changes already."""

    floor: float = -np.inf


@dataclass(frozen=True)
class ExpressionChanges(ChangeRules):
    """Means of log1p-normalised molecules, at any total."""

    floor: float = 0.0

    def combine(self, start: np.ndarray, changes: Sequence[np.ndarray]) -> np.ndarray:
        """Fold changes multiply. The offset keeps that of a gene which is practically off within reason."""
        offset = _off_level(start)
        level = np.expm1(start) + offset
        folds = (np.expm1(np.maximum(start + np.asarray(changes), 0)) + offset) / level
        return np.log1p(np.maximum(level * folds.prod(0) - offset, 0)) - start

    def log2_fold_change(self, start: np.ndarray, change: np.ndarray) -> np.ndarray:
        return _log2_ratio(np.expm1(np.maximum(start + change, 0)), np.expm1(start), _off_level(start))

    def level_slope(self, start: np.ndarray, change: np.ndarray) -> np.ndarray:
        """A gene falls in proportion to its level, but is switched on from any."""
        return _fall_slope(start, change)


@dataclass(frozen=True)
class PeakChanges(ChangeRules):
    """Shares of cells in which a peak is open."""

    floor: float = 0.0
    ceiling: float = 1.0

    def combine(self, start: np.ndarray, changes: Sequence[np.ndarray]) -> np.ndarray:
        """Each treatment opens its share of the closed cells, or closes its share of the open ones."""
        opened = 1 - (1 - start) * _share_left(1 - start, np.asarray(changes))
        return opened * _share_left(start, np.negative(changes)) - start

    def log2_fold_change(self, start: np.ndarray, change: np.ndarray) -> np.ndarray:
        return _log2_ratio(np.maximum(start + change, 0), start, _off_level(start))

    def level_slope(self, start: np.ndarray, change: np.ndarray) -> np.ndarray:
        return _fall_slope(start, change) + _fall_slope(1 - start, -change)


def _fall_slope(start: np.ndarray, change: np.ndarray) -> np.ndarray:
    return np.minimum(change, 0) / (np.maximum(start, 0) + _off_level(start))


def _share_left(amount: np.ndarray, losses: np.ndarray) -> np.ndarray:
    return (1 - np.clip(losses / np.maximum(amount, TINY), 0, 1)).prod(0)


def _off_level(start: np.ndarray) -> np.ndarray:
    """Means well below this are alike: practically off."""
    return 0.3 * np.nan_to_num(start).mean(-1, keepdims=True) + TINY


def _log2_ratio(after: np.ndarray, before: np.ndarray, pseudocount: np.ndarray) -> np.ndarray:
    return np.log2((after + pseudocount) / (before + pseudocount))
