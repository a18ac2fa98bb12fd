"""Each gene's change for a population, from other populations' measured changes under the same treatment."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._effects.errors import change_noise
from ntsc._effects.tables import Effects, Estimate
from ntsc._effects.verdict import expected_error, judge
from ntsc._tuning.transfer import TransferTuning

DEFAULTS = TransferTuning()


def _levels(effects: Effects, table: pd.DataFrame) -> np.ndarray:
    if effects.controls is None:
        return np.full((len(table), effects.change.shape[1]), np.nan, np.float32)
    return effects.controls.mean[table["control"].to_numpy()]


def _weights(effects: Effects, wanted: pd.DataFrame) -> sp.csr_matrix:
    codes = pd.factorize(pd.concat([wanted["treatment"], effects.entries["treatment"]]))[0]
    same = codes[: len(wanted), None] == codes[len(wanted) :]
    own = wanted["population"].to_numpy()[:, None] == effects.entries["population"].to_numpy()
    own &= wanted["sample"].to_numpy()[:, None] == effects.entries["sample"].to_numpy()
    query = np.nan_to_num(_levels(effects, wanted))
    source = np.nan_to_num(_levels(effects, effects.entries))
    distance = (query**2).sum(1)[:, None] + (source**2).sum(1) - 2 * query @ source.T
    weights = (same & ~own) / np.maximum(distance, 1e-6)
    return sp.csr_matrix(weights / np.maximum(weights.sum(1, keepdims=True), 1e-30), dtype=np.float32)


def transferred_change(effects: Effects, wanted: pd.DataFrame, tuning: TransferTuning = DEFAULTS) -> np.ndarray:
    """The change alone, cheaply. A wanted entry's own measurement is never used, so it serves for leaving out."""
    change = _weights(effects, wanted) @ np.nan_to_num(effects.change)
    return effects.changes.bounded(_levels(effects, wanted), change)


def transfer(
    effects: Effects, wanted: pd.DataFrame, tuning: TransferTuning = DEFAULTS, *, answers: bool = False
) -> Estimate:
    """Estimate the `wanted` entries from the measured entries of the very same treatments."""
    weights = _weights(effects, wanted)
    change = transferred_change(effects, wanted, tuning)
    error = np.maximum(weights @ np.nan_to_num(effects.change) ** 2 - 0.9 * change**2, 0)
    noise = weights @ change_noise(effects)
    evidence = pd.DataFrame(
        {"measured": False, "novelty": np.nan, "expected_error": expected_error(change, error, noise)}
    )
    return Estimate(change, error, noise, judge(evidence, tuning), weights)
