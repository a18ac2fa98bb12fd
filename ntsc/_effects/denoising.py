"""Combining an entry's own noisy measurement with what was predicted for it."""

import numpy as np

from ntsc._effects.errors import TINY
from ntsc._tuning.transfer import TransferTuning


def own_correction(
    residual: np.ndarray, variance: np.ndarray, noise: np.ndarray, tuning: TransferTuning
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and variance of a prediction's error, of which `residual` is a noisy measurement.

    Arrays are entries by genes, and `residual` is NaN where unmeasured. The prior is a mixture of normals, at multiples
    of `variance`, whose shares each entry's genes estimate.
    """
    measured = np.isfinite(residual)
    squares = np.where(measured, residual, 0) ** 2
    multiples = np.array(tuning.own_tails, np.float32)[:, None, None]
    prior = multiples * variance
    # What noise cannot explain is believed, however sure the prediction was.
    prior[-1] = np.maximum(prior[-1], squares - tuning.own_outlier * noise)
    total = prior + noise + TINY
    log_likelihood = -0.5 * (squares / total + np.log(total))
    likelihood = np.exp(np.maximum(log_likelihood - log_likelihood.max(0), -30))

    usual = np.minimum(multiples, 1 / multiples)
    shares = usual
    for _ in range(4):
        membership = likelihood * shares
        membership /= membership.sum(0)
        shares = (membership * measured).sum(2, keepdims=True) + tuning.own_prior_count * usual / usual.sum()
    gains = (prior + TINY) / total
    gain = (membership * gains).sum(0)
    posterior = gain * noise + (membership * (gains - gain) ** 2).sum(0) * squares
    return np.where(measured, gain * residual, 0), np.where(measured, posterior, variance)
