"""What the estimator takes and gives, for the features of one modality. Arrays are float32, rows by features."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

ENTRY = ["population", "sample", "treatment"]
"""The columns that name an entry. ``sample`` is ``""`` where there is none, and ``treatment`` holds `Treatment`s."""


@dataclass(frozen=True)
class Controls:
    """The control arms of sources and queries."""

    size: np.ndarray
    """Cells, or samples, in each arm."""
    mean: np.ndarray
    variance: np.ndarray
    """Between the rows of the arm. NaN where it has only one."""


@dataclass(frozen=True)
class Effects:
    """The measured entries, each once."""

    entries: pd.DataFrame
    """The `ENTRY` columns; ``control``, the row of `controls` or -1; and ``size``, the treated cells or samples."""
    change: np.ndarray
    """Treated mean less control mean, free of depth. NaN for a feature that the entry did not measure."""
    variance: np.ndarray
    """Between the treated rows of the entry, so that its mean has the noise ``variance / size``. NaN for one row."""
    controls: Controls | None
    """None where the input's rows were changes already."""
    changes: Any
    """The modality's rules for changes, from `ntsc._modalities.changes`."""
    rows: str = "cells"
    """What was averaged: ``cells``, ``samples`` or ``changes``."""
    shared_noise: np.ndarray | None = None
    """Error variance of `change` that all populations share, as from pooled animals. Leaving out cannot show it."""


@dataclass(frozen=True)
class Estimate:
    """A row for each wanted entry. Those are a table with the `ENTRY` columns, ``control`` and ``size``."""

    change: np.ndarray
    """The effect of the treatment alone."""
    error_variance: np.ndarray
    """Of the true change about `change`. With `repeat_noise`, the normal quantile gives a 90% interval."""
    repeat_noise: np.ndarray
    """The variance that a repeat of the experiment, of the entry's ``size``, adds in observing the change."""
    evidence: pd.DataFrame
    """``measured``, ``novelty``, ``expected_error``, ``verdict``, ``reason``, and any measures of skill."""
    weights: Any
    """A CSR matrix, wanted by measured entries: whose cells show how each one responds. No weight is negative.

    The weights of each part of a treatment sum to about 1, or to less below the lowest dose.
    """
    answers: dict[str, np.ndarray] = field(default_factory=dict)
    """Further arrays of wanted entries by features, in the unit of `change` or its square. Only made on request.

    - ``fitted_variance``, ``fitted_cell_variance``: `error_variance`, and `repeat_noise` times ``size``, before both
      were widened to hold the largest observed changes. Expected errors and calls rest on these.
    - ``control_variance``: the part of `repeat_noise` times ``size`` that is the controls'.
    - ``measured_change``, ``measured_variance``: the plain mean change behind the estimate, and its sampling noise.
    - ``source_change``, ``source_variance``: likewise for all sources alike, as the reference of a contrast.
    - ``factor_1`` to ``factor_8``: patterns whose outer products sum to the covariance of the genes' errors.

    `evidence` then also has skills, from ``n_left_out`` sources: the ``coverage`` of the intervals; ``sign_skill``, the
    share of calls with the observed sign; ``contrast_skill``, the share of a source's difference from the others that
    was predicted; and ``ranking_skill``, the Spearman correlation of the predicted and observed sizes of response.
    """
