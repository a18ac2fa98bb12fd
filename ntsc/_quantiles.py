"""Monotone, piecewise-linear quantile maps, one for each column: of the neurons, and of markers."""

from dataclasses import dataclass

import numpy as np

PERCENTILES = np.arange(101) / 100
BIN_CENTRES = (np.arange(32) + 0.5) / 32
"""These leave out the minimum and maximum, which are single cells and so mostly noise."""


def _at(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The rows of `table` at fractional positions."""
    below = table[np.floor(positions).astype(int)]
    above = table[np.ceil(positions).astype(int)]
    return below + (above - below) * (positions % 1)[:, None]


def quantiles(x: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Each column's quantiles, as levels by columns. `numpy.quantile` takes several times as long for many levels."""
    return _at(np.sort(x, axis=0), levels * (len(x) - 1)).astype(np.float32)


def bin_means(x: np.ndarray) -> np.ndarray:
    """The mean of each column within each of the bins of `BIN_CENTRES`. Unlike quantiles, these weigh a long tail."""
    running = np.zeros((len(x) + 1, x.shape[1]))
    np.cumsum(np.sort(x, axis=0), axis=0, dtype=np.float64, out=running[1:])
    edges = np.linspace(0, len(x), len(BIN_CENTRES) + 1)
    means = np.diff(_at(running, edges), axis=0) / np.diff(edges)[:, None]
    return np.maximum.accumulate(means.astype(np.float32), axis=0)


def _on_one_line(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Lay the columns end to end, each within the range of its knots, so that one search serves them all."""
    low = knots[0].astype(np.float64)
    span = knots[-1] - low
    inside = (np.clip(x, knots[0], knots[-1]) - low) / np.where(span > 0, span, 1)
    return (inside + 2 * np.arange(knots.shape[1])).T.ravel()


def interpolate(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate each column of `x` between its `knots`, and hold the end values beyond them."""
    found = np.interp(_on_one_line(x, knots), _on_one_line(knots, knots), values.T.ravel())
    return found.reshape(x.shape[::-1]).T.astype(np.float32, order="C")


@dataclass(frozen=True)
class QuantileMap:
    """Equations 1 and 2 of the paper, as the shift that each quantile of the source undergoes."""

    knots: np.ndarray
    shifts: np.ndarray

    @classmethod
    def between(cls, source: np.ndarray, target: np.ndarray) -> QuantileMap:
        """Map the quantiles `source` onto `target`. Tied quantiles, as of a dead neuron, share their mean shift."""
        tie = np.cumsum(np.diff(_on_one_line(source, source), prepend=-1) > 0) - 1
        shifts = np.bincount(tie, (target - source).T.ravel()) / np.bincount(tie)
        return cls(source, shifts[tie].reshape(source.shape[::-1]).T.astype(np.float32))

    def shift(self, x: np.ndarray) -> np.ndarray:
        """How far each value moves. Beyond the source's range it moves as the nearest end does."""
        return interpolate(x, self.knots, self.shifts)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x + self.shift(x)


def pool_quantiles(tables: np.ndarray, shares: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The quantiles of several groups of cells taken together, from each group's quantiles and share."""
    if len(tables) == 1:
        return tables[0]
    values = np.sort(np.concatenate(tables), axis=0)
    values = _at(values, np.linspace(0, len(values) - 1, min(len(values), 16 * len(levels)))).astype(np.float32)
    ranks = np.broadcast_to(levels[:, None], tables.shape[1:])
    below = sum(share * interpolate(values, table, ranks) for share, table in zip(shares, tables, strict=True))
    return interpolate(ranks, np.maximum.accumulate(below, axis=0), values)
