"""The verdict on an estimate, reached without any held-out cell."""

import numpy as np
import pandas as pd

from ntsc._tuning.transfer import TransferTuning

FACTS = ["expected_error", "measured", "novelty", "noise_share", "looks_treated", "left_out_error"]
NO_RESPONSE = "the sources hardly respond beyond noise, so no change is predicted, though it may well respond itself"
NO_SKILL = "the sources predict one another little better than no change does, so they say little of its response"


def expected_error(change: np.ndarray, error_variance: np.ndarray, repeat_noise: np.ndarray) -> np.ndarray:
    """For each row, the squared error to expect of a repeat, over that of no change."""
    error = (error_variance + repeat_noise).sum(1)
    return error / np.maximum(error + np.square(change).sum(1), 1e-30)


def judge(evidence: pd.DataFrame, tuning: TransferTuning) -> pd.DataFrame:
    """`evidence` with ``verdict`` and ``reason``: the first rule that fits each row.

    It needs ``expected_error``, NaN where untested. The other `FACTS` are optional.
    """
    facts = evidence.reindex(columns=FACTS).to_numpy(float, na_value=np.nan).T
    error, measured, novelty, noise_share, looks_treated, left_out_error = facts
    measured = measured > 0
    looks_treated = looks_treated > 0
    unlike = novelty > tuning.poor_novelty
    rules = [
        (looks_treated & unlike, "poor", "its control cells look treated, and are unlike those of every source"),
        (looks_treated, "poor", "its control cells look treated already"),
        (measured & (error > tuning.poor_error), "poor", "it was measured, but its change is lost in the noise"),
        (measured & (error > tuning.good_error), "fair", "it was measured, but much of its change may be noise"),
        (measured & (error <= tuning.good_error), "good", "it was measured, and its change stands out from the noise"),
        (measured, "unknown", "it was measured, but with no repeats to show its noise"),
        (unlike, "poor", "its control cells are unlike those of every source"),
        (noise_share > tuning.mostly_noise, "poor", NO_RESPONSE),
        (np.isnan(error), "unknown", f"too few sources to tell: it takes {tuning.fewest_groups} to leave out in turn"),
        (error > tuning.poor_error, "poor", NO_SKILL),
        (error > tuning.good_error, "fair", "only part of the change is likely to be caught"),
        (left_out_error > tuning.good_left_out_error, "fair", "left-out sources were predicted only in part"),
        (novelty > tuning.good_novelty, "fair", "no source is close to it, so it may respond in ways that none did"),
        (np.isfinite(error), "good", "it is like the sources, and left-out sources were predicted well"),
    ]
    fits, verdicts, reasons = zip(*rules, strict=True)
    first = np.argmax(fits, 0)
    return evidence.assign(verdict=np.array(verdicts)[first], reason=np.array(reasons)[first])
