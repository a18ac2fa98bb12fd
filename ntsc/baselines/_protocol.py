"""The one protocol that NTNet, the baselines and a user's own method meet in evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ntsc._errors import check_integer


@dataclass(frozen=True)
class Fold:
    """All that a predictor may see of one treatment and one query. The held-out cells are not in it.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> role = np.array(["control", "treated", "query"])
    >>> x = np.float32([[1], [3], [5]])
    >>> fold = ntsc.baselines.Fold(x, role == "treated", np.array(["T", "T", "B"]), role == "query")
    >>> ntsc.baselines.BASELINES["pooled_shift"](fold).tolist()
    [[7.0]]
    """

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


type Predictor = Callable[[Fold], Any]
"""Takes a `Fold`, and returns a matrix with the predicted treated profile of each row of ``fold.x[fold.query]``."""


class Transformed(NamedTuple):
    """What one trained rival makes of the control cells."""

    query: np.ndarray
    """The prediction."""
    source: np.ndarray
    """The sources' controls, transformed. A rival that has learned its task puts them on the treated cells."""


@dataclass(frozen=True, kw_only=True)
class Rival(ABC):
    """A predictor that trains a network. Use `dataclasses.replace` for one with other settings.

    Examples
    --------
    >>> import dataclasses, ntsc
    >>> dataclasses.replace(ntsc.baselines.BASELINES["gan"], steps=3000).steps
    3000
    """

    steps: int = 1000
    """Steps of Adam."""
    hidden: int = 128
    """The width of each hidden layer."""
    batch_size: int = 64
    """Cells in each step."""
    learning_rate: float = 2e-3
    """The rate over the first half of the steps, after which it falls to zero."""

    def __post_init__(self) -> None:
        for name in ("steps", "hidden", "batch_size"):
            check_integer(name, getattr(self, name), 1)
        if not self.learning_rate > 0:
            raise ValueError(f"learning_rate must be above 0, not {self.learning_rate!r}.")

    @abstractmethod
    def transform(self, fold: Fold) -> Transformed:
        """Train on `fold`, and transform its control cells."""

    def __call__(self, fold: Fold) -> np.ndarray:
        return self.transform(fold).query
