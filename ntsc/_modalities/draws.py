"""Random draws that are hashed from a cell's key and a feature's, and from nothing else."""

import numpy as np
from scipy.special import ndtri

GOLDEN = 0x9E3779B97F4A7C15


def short_keys(keys: np.ndarray, purpose: int) -> np.ndarray:
    """32 well-mixed bits of each key. Those for different purposes are independent."""
    bits = keys.astype(np.uint64) + np.uint64((purpose + 1) * GOLDEN % 2**64)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (bits >> np.uint64(32)).astype(np.uint32)


def uniform(cell_keys: np.ndarray, feature_keys: np.ndarray) -> np.ndarray:
    """A draw in (0, 1) for each pair of short keys. The two arrays are broadcast."""
    bits = cell_keys ^ feature_keys
    bits *= np.uint32(0x2C1B3C6D)
    bits ^= bits >> np.uint32(15)
    bits *= np.uint32(0x297A2D39)
    bits >>= np.uint32(10)
    draws = bits.view(np.int32).astype(np.float32)
    draws += 0.5
    draws *= 2.0**-22
    return draws


def normal(keys: np.ndarray, count: int, purpose: int) -> np.ndarray:
    """`count` standard normal draws for each cell."""
    return ndtri(uniform(short_keys(keys, purpose)[:, None], short_keys(np.arange(count), purpose + 1)))
