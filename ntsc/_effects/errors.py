"""Variances: of arms with few rows, and of the errors of estimated changes."""

from statistics import NormalDist

import numpy as np

TINY = 1e-15
HALF_WIDTH = NormalDist().inv_cdf(0.95)
"""Of a 90% interval, in standard deviations."""
POOLED_ROWS = 4
"""Rows that the variance of the other arms is worth to one arm's."""


def column_means(values: np.ndarray) -> np.ndarray:
    """Means over the rows that are not NaN, and 0 where all are."""
    present = np.isfinite(values)
    return np.where(present, values, 0).sum(0) / np.maximum(present.sum(0, dtype=np.float32), 1)


def moderated(variance: np.ndarray, size: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each arm's variance, drawn towards that of `others` as far as its few rows call for. NaN becomes theirs."""
    pooled = column_means(others)
    own_share = (size - 1) / (size - 1 + POOLED_ROWS)
    return pooled + np.where(np.isfinite(variance), variance - pooled, 0) * own_share[:, None]


def shrunk(change: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A change drawn towards 0, by half where its square equals `noise`."""
    square = change**2
    return change * (square / (square + noise + TINY))


def n_largest(n_genes: int) -> int:
    """How many changes count as the largest: 100 genes, or a third of a panel."""
    return max(1, min(100, n_genes // 3))


def prominence(change: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """From 0 to 1: how readily each gene could be among the largest observed changes without being foreseen."""
    size = change**2 + variance
    rank = n_largest(size.shape[1])
    large = size / (size + np.partition(size, -rank, 1)[:, [-rank]] + TINY)
    return large * (variance / (size + TINY)) ** 2


def fit_variance(
    terms: np.ndarray, residuals: np.ndarray, noise: np.ndarray, prior: np.ndarray, prior_count: float
) -> np.ndarray:
    """Weights for which ``weights @ terms + noise`` is the variance of the residuals, by maximum likelihood.

    `terms` is causes by observations, and not negative. The `prior` weights count as `prior_count` observations.
    """
    weights = prior
    squares = np.square(residuals)
    for _ in range(15):
        precision = 1 / (weights.astype(terms.dtype) @ terms + noise + TINY)
        # The cap keeps one wild residual from widening every interval.
        surprise = np.minimum(squares * precision, 9)
        seen = weights * (terms @ (surprise * precision))
        expected = weights * (terms @ precision)
        weights = (seen * weights + prior_count * prior) / (expected + prior_count)
    return weights
