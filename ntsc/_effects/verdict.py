"""The verdict on an estimate, reached without any held-out cell."""

import numpy as np
import pandas as pd

from ntsc._tuning.transfer import TransferTuning


def expected_error(change: np.ndarray, error_variance: np.ndarray, repeat_noise: np.ndarray) -> np.ndarray:
    """For each row, the squared error to expect of a repeat, over that of no change."""
    error = (error_variance + repeat_noise).sum(1)
    return error / np.maximum(error + np.square(change).sum(1), 1e-30)


def judge(evidence: pd.DataFrame, tuning: TransferTuning) -> pd.DataFrame:
    """`evidence` with ``verdict`` and ``reason``: the first rule that fits each row.

    It needs ``expected_error``, NaN where untested. ``novelty``, ``noise_share`` and ``looks_treated`` are optional.
    """
    facts = evidence.reindex(columns=["expected_error", "novelty", "noise_share", "looks_treated"]).astype(float)
    error = facts["expected_error"]
    rules = [
        (facts["looks_treated"] > 0, "poor", "its control cells look treated already"),
        (facts["novelty"] > tuning.poor_novelty, "poor", "its control cells are unlike those of every source"),
        (facts["noise_share"] > tuning.mostly_noise, "poor", "the sources show no response to carry over"),
        (error.isna(), "unknown", f"too few sources to tell: it takes {tuning.fewest_groups} to leave out in turn"),
        (error > tuning.poor_error, "poor", "left-out sources were predicted little better than by no change"),
        (error > tuning.good_error, "fair", "only part of the change is likely to be caught"),
        (facts["novelty"] > tuning.good_novelty, "fair", "the sources agree, but none of them is close to it"),
        (error.notna(), "good", "it is like the sources, and left-out sources were predicted well"),
    ]
    fits, verdicts, reasons = zip(*rules, strict=True)
    first = np.argmax(fits, 0)
    return evidence.assign(verdict=np.array(verdicts)[first], reason=np.array(reasons)[first])
