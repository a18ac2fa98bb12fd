"""Metrics that average a function of distance over pairs of cells: MMD and energy distance."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import torch

from ntsc._device import resolve_device
from ntsc._errors import check_choice
from ntsc.metrics._cells import CellMatrix, Matrix, as_comparable
from ntsc.metrics._distances import pair_distances

BANDWIDTH_CELLS = 3072
MEDIAN_MULTIPLES = np.array([0.25, 0.5, 1, 2, 4])
NTNET_SIGMAS = np.array([0.01, 0.1, 1, 10])
CELLOT_GAMMAS = np.logspace(1, -3, 50)

# The biased estimators pair each cell with itself too; this is their kernel at distance zero.
_SELF_SIMILARITY = {"ntnet": float(len(NTNET_SIGMAS)), "cellot": 1.0}


def _sum_of_decays(values: torch.Tensor, rates: np.ndarray) -> float:
    scratch = torch.empty_like(values)
    # The floor keeps exp away from subnormal numbers, which are very slow.
    return sum(float(torch.mul(values, -rate, out=scratch).clamp_(min=-60).exp_().sum()) for rate in rates.tolist())


class ObservedPairs:
    """Observed cells, with the bandwidth and the averages over their own pairs, each computed once.

    A statistic is ``"energy"`` or the name of an MMD estimator.
    """

    def __init__(self, cells: CellMatrix, device: torch.device) -> None:
        self.cells = cells
        self.device = device
        self._own_averages: dict[str, float] = {}

    def distances(self, other: CellMatrix, statistics: Sequence[str]) -> dict[str, float]:
        """Each statistic between `other` and these cells, from one pass over the pairs."""
        fewest = min(other.n_cells, self.cells.n_cells)
        defined = [name for name in statistics if self._is_defined(name, fewest)]
        values = dict.fromkeys(statistics, float("nan"))
        if not defined:
            return values
        if missing := [name for name in defined if name not in self._own_averages]:
            small = self.cells.n_cells <= BANDWIDTH_CELLS
            pairs = self._sampled_pairs if small else pair_distances(self.cells, self.cells, self.device)
            self._own_averages |= self._within(pairs, self.cells.n_cells, missing)
        within = self._within(pair_distances(other, other, self.device), other.n_cells, defined)
        between = self._sums(pair_distances(other, self.cells, self.device), defined)
        n_pairs = other.n_cells * self.cells.n_cells
        return values | {
            name: within[name] + self._own_averages[name] - 2 * between[name] / n_pairs for name in defined
        }

    def _is_defined(self, statistic: str, fewest_cells: int) -> bool:
        if fewest_cells < (1 if statistic in _SELF_SIMILARITY else 2):
            return False
        return statistic != "unbiased" or self._median > 0

    @cached_property
    def _sampled_pairs(self) -> list[torch.Tensor]:
        sample = self.cells.subset(BANDWIDTH_CELLS)
        return list(pair_distances(sample, sample, self.device))

    @cached_property
    def _median(self) -> float:
        """The median squared distance or, where most cells are equal, that of the pairs that differ."""
        squared = torch.cat(self._sampled_pairs).cpu().numpy()
        if not squared.any():
            return 0.0
        return float(np.median(squared, overwrite_input=True) or np.median(squared[squared > 0]))

    def _within(self, pairs: Iterable[torch.Tensor], n: int, statistics: Sequence[str]) -> dict[str, float]:
        return {
            name: (2 * total + n * _SELF_SIMILARITY[name]) / n**2
            if name in _SELF_SIMILARITY
            else 2 * total / (n * (n - 1))
            for name, total in self._sums(pairs, statistics).items()
        }

    def _sums(self, pairs: Iterable[torch.Tensor], statistics: Sequence[str]) -> dict[str, float]:
        sums = dict.fromkeys(statistics, 0.0)
        for squared in pairs:
            for name in sums:
                sums[name] += self._kernel_sum(name, squared)
        return sums

    def _kernel_sum(self, statistic: str, squared: torch.Tensor) -> float:
        if statistic == "energy":
            return -float(squared.sqrt().sum(dtype=torch.float64))
        if statistic == "ntnet":
            return _sum_of_decays(squared.sqrt(), NTNET_SIGMAS**-2)
        rates = CELLOT_GAMMAS if statistic == "cellot" else 1 / (self._median * MEDIAN_MULTIPLES)
        return _sum_of_decays(squared, rates) / len(rates)


def _distance(x: Matrix, y: Matrix, statistic: str, device: str | torch.device) -> float:
    predicted, observed = as_comparable(x=x, y=y)
    return ObservedPairs(observed, resolve_device(device)).distances(predicted, [statistic])[statistic]


def mmd(
    x: Matrix,
    y: Matrix,
    *,
    estimator: Literal["unbiased", "ntnet", "cellot"] = "unbiased",
    device: str | torch.device = "auto",
) -> float:
    """Squared maximum mean discrepancy between two sets of cells. Lower is better.

    Parameters
    ----------
    x
        Predicted cells by genes.
    y
        Observed cells by the same genes. They alone set the default bandwidth, so that predictions can be compared.
    estimator
        With `d` the Euclidean distance between two cells:

        ``"unbiased"``
            The mean over five kernels ``exp(-d² / w)``, where `w` is 1/4, 1/2, 1, 2 and 4 times the median `d²`
            within `y`. It is near zero, on either side, for samples of one distribution.
        ``"ntnet"``
            The NTNet authors': biased, and summed over ``exp(-d / s²)`` for `s` of 0.01, 0.1, 1 and 10.
        ``"cellot"``
            CellOT's: biased, and averaged over ``exp(-g d²)`` for 50 log-spaced `g` from 10 to 0.001.
    device
        Where distances are computed.

    Returns
    -------
    The estimate. The unbiased one is NaN if a side has fewer than two cells, or all of `y` are equal.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 5))
    >>> ntsc.metrics.mmd(x, y) < 0.01 < ntsc.metrics.mmd(x + 1, y)
    True
    """
    check_choice("estimator", estimator, ["unbiased", *_SELF_SIMILARITY])
    return _distance(x, y, estimator, device)


def energy_distance(x: Matrix, y: Matrix, *, device: str | torch.device = "auto") -> float:
    """Twice the mean Euclidean distance between two sets of cells, less the mean within each. Lower is better.

    Parameters
    ----------
    x, y
        Cells by genes.
    device
        Where distances are computed.

    Returns
    -------
    The unbiased estimate, which can be slightly negative; NaN if a side has fewer than two cells.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> ntsc.metrics.energy_distance(np.zeros((2, 1)), np.full((2, 1), 3))
    6.0
    """
    return _distance(x, y, "energy", device)
