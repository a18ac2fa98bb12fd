"""The one protocol that NTNet, the baselines and a user's own method meet in evaluation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np


@dataclass(frozen=True)
class Fold:
    """All that a predictor may see of one treatment and one query. The held-out cells are not in it."""

    x: np.ndarray
    """Cells by modelled genes, dense float32 and read-only. Counts have been log-normalised."""
    treated: np.ndarray
    """True for the sources' treated cells, false for control cells."""
    population: np.ndarray
    """Each cell's population label."""
    query: np.ndarray
    """True for the control cells to predict. All other cells belong to sources."""
    sample: np.ndarray | None = None
    """Each cell's sample label, where there is a `sample_key`."""
    genes: np.ndarray | None = None
    """The names of the columns of `x`."""
    scale: str = "continuous"
    """``"log1p"`` or ``"continuous"``."""
    seed: int = 0
    """The seed for all of the predictor's random choices."""
    device: str = "cpu"
    """The torch device to work on."""


Predictor: TypeAlias = Callable[[Fold], Any]
"""Takes a `Fold`, and returns a matrix with the predicted treated profile of each row of ``fold.x[fold.query]``."""
