"""The biologist's questions, answered from the stored arrays of one estimate. Genes are on the last axis."""

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtr, stdtr
from scipy.stats import false_discovery_control

from ntsc._effects.errors import TINY

FALSE_SIGN_RATE = 0.05
FACTOR_KEYS = [f"factor_{number}" for number in range(1, 9)]
LEAST_CONTRAST_SKILL = 0.1
"""Below it, left-out sources differed from the others in ways that were not predicted."""
FACTOR_MARGIN = 1.5
"""A few left-out sources show only some of the ways in which errors move together."""
LOCAL_RATE = 4
"""A q-value averages over all clearer genes. A gene's own chance of not responding is about this many times it."""
TAIL_DEGREES = 5
"""Real errors have heavier tails than a normal's."""


def false_sign_probability(
    change: np.ndarray, error_variance: np.ndarray, chi_square: np.ndarray | None = None
) -> np.ndarray:
    """The chance that a change has the wrong sign or is none at all.

    `chi_square` is the squared change that was measured over its sampling noise. It guards against the genes that
    stand out by chance alone when thousands do not respond.
    """
    score = np.abs(change) / np.sqrt(error_variance + TINY)
    right = stdtr(TAIL_DEGREES, score * np.sqrt(TAIL_DEGREES / (TAIL_DEGREES - 2)))
    if chi_square is not None:
        q_value = false_discovery_control(2 * ndtr(-np.sqrt(chi_square)), axis=-1)
        right = right * np.maximum(1 - LOCAL_RATE * q_value, 0)
    return np.where(change == 0, 1, 1 - right)


def called(false_sign: np.ndarray) -> np.ndarray:
    """The surest genes, as many as keep the mean chance of a false sign within the rate."""
    ordered = np.sort(false_sign, -1)
    rate = ordered.cumsum(-1) / np.arange(1, ordered.shape[-1] + 1)
    fits = (rate <= FALSE_SIGN_RATE) & (ordered <= 3 * FALSE_SIGN_RATE)
    return false_sign <= np.where(fits, ordered, -1).max(-1, keepdims=True, initial=-1)


def set_change(
    sets: sp.csr_array, change: np.ndarray, variance: np.ndarray, factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean change of each gene set for one query, and its variance.

    `sets` is a sparse array of weights, sets by genes. `variance` is each gene's, of error and noise. `factors` are
    the arrays under `FACTOR_KEYS`, stacked. Where they are NaN, all errors are taken to add up.
    """
    total = np.maximum(abs(sets) @ np.ones(len(change)), TINY)
    if np.isnan(factors).any():
        return sets @ change / total, (abs(sets) @ np.sqrt(variance) / total) ** 2
    squares = sets**2
    independent = squares @ variance
    together = np.square(sets @ factors.T).sum(1) - squares @ np.square(factors).sum(0)
    return sets @ change / total, (independent + FACTOR_MARGIN * np.maximum(together, 0)) / total**2


def response_size(change: np.ndarray) -> np.ndarray:
    """The root mean square of the change, by which queries are ranked."""
    return np.sqrt(np.square(change).mean(-1))
