"""How the mean of log-normalised counts depends on sequencing depth.

A gene is taken to be expressed in some share of the cells, at one rate, from which molecules are drawn with some
overdispersion. The share cancels in the ratio of the values' mean square to their mean, so that ratio gives the rate.
The rate then gives the mean at any other depth.
"""

from functools import cache

import numpy as np
import scipy.sparse as sp
from scipy.special import betainc

from ntsc._modalities.statistics import ArmStatistics

STEP = 0.1
LOG_UNITS = np.arange(-100, 121) * STEP
LOG_RATES = np.arange(-140, 161, 3) * STEP
"""A rate is a gene's mean without the logarithm. Divided by a cell's unit, it gives the expected count."""
HIGHEST_LOG_COUNT = 14
"""Beyond this, counting adds no noise."""


@cache
def _moments(dispersion: float) -> np.ndarray:
    """The mean and the mean square of ``log1p(unit * count)``, each by units and rates."""
    log_counts = np.arange(round((LOG_RATES[0] - LOG_UNITS[-1]) / STEP), round(HIGHEST_LOG_COUNT / STEP) + 1) * STEP
    bounds = np.unique(np.concatenate([np.arange(24), np.geomspace(24, 1e8, 100).round()]))
    odds = dispersion * np.exp(log_counts)
    probability = -np.diff(betainc(bounds[:, None] + 1, 1 / dispersion, odds / (1 + odds)), axis=0)
    values = np.log1p(
        np.exp(np.append(LOG_UNITS, LOG_RATES - HIGHEST_LOG_COUNT))[:, None] * (bounds[:-1] + 1 + bounds[1:]) / 2
    )
    by_count = np.stack([values @ probability, values**2 @ probability])
    count = np.rint((LOG_RATES - LOG_UNITS[:, None] - log_counts[0]) / STEP).astype(int)
    unit = np.where(
        count < len(log_counts), np.arange(len(LOG_UNITS))[:, None], len(LOG_UNITS) + np.arange(len(LOG_RATES))
    )
    return by_count[:, unit, count.clip(max=len(log_counts) - 1)]


def moment_curves(depth: np.ndarray, dispersion: float, power: int = 1) -> np.ndarray:
    """The mean of a `power` of the values, by arms and `LOG_RATES`. `depth` holds quantiles of each arm's cells."""
    place = ((-depth - LOG_UNITS[0]) / STEP).clip(0, len(LOG_UNITS) - 1.001)
    below = place.astype(int)
    units = np.hstack([below, below + 1])
    shares = np.hstack([below + 1 - place, place - below]) / depth.shape[1]
    mixing = sp.csr_matrix(
        (shares.ravel(), units.ravel(), np.arange(len(depth) + 1) * units.shape[1]), (len(depth), len(LOG_UNITS))
    )
    return mixing @ _moments(dispersion)[power - 1]


def interpolate_rows(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    knots, values = np.broadcast_arrays(knots, values)
    result = np.empty(x.shape, dtype=np.float32)
    for row in range(len(x)):
        result[row] = np.interp(x[row], knots[row], values[row])
    return result


class GeneRates:
    """The rate of each gene in each arm, held as its place on the arm's curves."""

    def __init__(self, arms: ArmStatistics, dispersion: float) -> None:
        self.dispersion = dispersion
        self.means = moment_curves(arms.depth, dispersion)
        squares = moment_curves(arms.depth, dispersion, power=2)
        self.ratio_curves = np.maximum.accumulate(squares / self.means, axis=1)
        plain_variance = np.nan_to_num(arms.variance) * (1 - 1 / arms.size[:, None])
        self.ratios = arms.mean + plain_variance / arms.mean.clip(min=1e-12)

    def factors(self, depth: np.ndarray) -> np.ndarray:
        """What each mean is multiplied by at another `depth`."""
        means = moment_curves(depth, self.dispersion)
        return interpolate_rows(self.ratios, self.ratio_curves, means / self.means)

    def linear_factors(self) -> np.ndarray:
        """What each mean is multiplied by if the logarithm is left out."""
        return interpolate_rows(self.ratios, self.ratio_curves, np.exp(LOG_RATES) / self.means)


def level_factors(mean: np.ndarray, depth: np.ndarray, target: np.ndarray, dispersion: float) -> np.ndarray:
    """As `GeneRates.factors`, for genes that all cells express. That needs no variance, and can be undone."""
    before = moment_curves(depth, dispersion)
    after = moment_curves(np.atleast_2d(target), dispersion)
    return interpolate_rows(mean, before, after / before)
