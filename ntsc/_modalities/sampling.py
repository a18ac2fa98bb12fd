"""How the mean of log-normalised counts depends on sequencing depth.

A gene is taken to be expressed in some share of the cells, at one rate, from which molecules are drawn with some
overdispersion. The share cancels in the ratio of the values' mean square to their mean, so that ratio gives the rate.
The rate then gives the mean at any other depth.
"""

from functools import cache

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import betainc

from ntsc._modalities.statistics import ArmStatistics

LOG_UNITS = np.linspace(-12, 14, 131)
LOG_COUNTS = np.linspace(-12, 16, 141)
LOG_RATES = np.linspace(-7, 9, 49)
"""Of the mean count in a cell of typical depth."""


@cache
def _log_moments(dispersion: float) -> np.ndarray:
    """The log of the mean and mean square of ``log1p(unit * count)``, by log unit and log mean count."""
    highest = np.unique(np.concatenate([np.arange(32), np.geomspace(32, 1e9, 160).round()]))
    counts = np.append(0, (highest[:-1] + 1 + highest[1:]) / 2)
    success = 1 / (1 + dispersion * np.exp(LOG_COUNTS))
    cumulative = betainc(1 / dispersion, highest[:, None] + 1, success)
    probability = np.diff(cumulative, axis=0, prepend=0)
    values = np.log1p(np.exp(LOG_UNITS)[:, None] * counts)
    return np.log(np.stack([values @ probability, values**2 @ probability]))


def moment_curves(log_units: np.ndarray, log_rates: np.ndarray, dispersion: float) -> np.ndarray:
    """The mean and mean square, by arms and rates. `log_units` holds quantiles of each arm's cells."""
    log_counts = log_rates[:, None, :] - log_units[:, :, None]
    rows = (log_units[:, :, None] - LOG_UNITS[0]) / (LOG_UNITS[1] - LOG_UNITS[0])
    columns = (log_counts - LOG_COUNTS[0]) / (LOG_COUNTS[1] - LOG_COUNTS[0])
    places = np.broadcast_arrays(rows, columns)
    curves = [map_coordinates(table, places, order=1, mode="nearest") for table in _log_moments(dispersion)]
    return np.exp(curves).mean(2)


def rate_grid(log_units: np.ndarray) -> np.ndarray:
    return log_units.mean(1, keepdims=True) + LOG_RATES


def interpolate_rows(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    result = np.empty(x.shape, dtype=np.float32)
    for row in range(len(x)):
        result[row] = np.interp(x[row], knots[row], values[row])
    return result


class GeneRates:
    """The rate of each gene in each arm, held as its place on the arm's curves."""

    def __init__(self, arms: ArmStatistics, dispersion: float) -> None:
        self.dispersion = dispersion
        self.grid = rate_grid(-arms.depth)
        self.means, squares = moment_curves(-arms.depth, self.grid, dispersion)
        self.ratio_curves = np.maximum.accumulate(squares / self.means, axis=1)
        plain_variance = np.nan_to_num(arms.variance) * (1 - 1 / arms.size[:, None])
        self.ratios = arms.mean + plain_variance / arms.mean.clip(min=1e-12)

    def factors(self, depth: np.ndarray) -> np.ndarray:
        """What each mean is multiplied by at another `depth`."""
        means = moment_curves(-depth, self.grid, self.dispersion)[0]
        return interpolate_rows(self.ratios, self.ratio_curves, means / self.means)

    def linear_factors(self) -> np.ndarray:
        """What each mean is multiplied by if the logarithm is left out."""
        return interpolate_rows(self.ratios, self.ratio_curves, np.exp(self.grid) / self.means)


def level_factors(mean: np.ndarray, depth: np.ndarray, target: np.ndarray, dispersion: float) -> np.ndarray:
    """As `GeneRates.factors`, for genes that all cells express. That needs no variance, and can be undone."""
    grid = rate_grid(-depth)
    before = moment_curves(-depth, grid, dispersion)[0]
    after = moment_curves(-np.broadcast_to(target, depth.shape), grid, dispersion)[0]
    return interpolate_rows(mean, before, after / before)
