"""The noise of measured changes, and how far a true change may lie from an estimated one."""

import numpy as np

from ntsc._effects.tables import Effects

TINY = 1e-20


def change_noise(effects: Effects) -> np.ndarray:
    """The sampling variance of each measured change, from both arms. It is 0 where no arm has two rows."""
    noise = np.nan_to_num(effects.variance) / effects.entries["size"].to_numpy(np.float32)[:, None]
    if effects.controls is not None:
        rows = effects.entries["control"].to_numpy()
        noise += (
            np.nan_to_num(effects.controls.variance[rows]) / effects.controls.size[rows, None] * (rows >= 0)[:, None]
        )
    return noise


def fit_variance(
    terms: np.ndarray, residuals: np.ndarray, noise: np.ndarray, prior: np.ndarray, prior_count: float = 3.0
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
