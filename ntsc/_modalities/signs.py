"""The signs by which a sample of cells, as a CSR matrix, gives away what its values are."""

import math

import numpy as np
from scipy.optimize import brentq

from ntsc._cells import Matrix, per_entry, reduce_rows

LARGEST_LOG = 30.0
"""No logarithm of an expression level comes near this."""
TELLING_VALUES = 10
BRIGHTEST_GENES = 10
LOG_FANO_FACTOR = 1.0
"""Variance over mean, among values above 0. Real log data is mostly below 0.5, and real counts above 8."""


def linear_values(x: Matrix, base: float) -> np.ndarray:
    return np.expm1(x.data.astype(np.float64).clip(max=LARGEST_LOG) * np.log(base))


def row_totals(x: Matrix, values: np.ndarray) -> np.ndarray:
    """Of the cells that are not empty."""
    totals = reduce_rows(np.add, x, values)
    return totals[totals > 0]


def fractions_in(x: Matrix) -> np.ndarray:
    """How many of each cell's values are not whole."""
    return reduce_rows(np.add, x, x.data != np.rint(x.data), np.int32)


def shows_molecules(x: Matrix, values: np.ndarray) -> bool:
    """Whether the `values` of a cell are whole multiples of its smallest."""
    multiples = values / per_entry(x, reduce_rows(np.minimum, x, values))
    telling = multiples[(multiples > 1.001) & (multiples < 20)]
    return bool(len(telling) >= TELLING_VALUES and (np.abs(telling - np.rint(telling)) < 0.02).mean() > 0.8)


def has_fixed_totals(x: Matrix, values: np.ndarray) -> bool:
    """Whether the cells were normalised on just these genes: to one total, or to one for each file."""
    totals = np.sort(row_totals(x, values))
    tied = np.diff(totals) < 2e-5 * totals[1:]
    return bool(len(totals) > 2 and tied.mean() > 0.8)


def could_be_logs(x: Matrix) -> bool:
    """Whether the values are mostly fractions, and those of most cells within the range of logarithms."""
    if fractions_in(x).sum() <= 0.5 * x.nnz or x.data.min() < 0:
        return False
    return bool(np.quantile(reduce_rows(np.maximum, x, x.data), 0.9) <= LARGEST_LOG)


def log_base(x: Matrix, stated: float | None) -> float | None:
    """The base under which the values show molecules or fixed totals, if there is one."""
    if not could_be_logs(x):
        return None
    for base in filter(None, (math.e, stated, 2.0, 10.0, _base_from_steps(x))):
        linear = linear_values(x, base)
        if has_fixed_totals(x, linear) or shows_molecules(x, linear):
            return float(base)
    return None


def _base_from_steps(x: Matrix) -> float | None:
    """The base at which the fullest cell's two smallest values are one molecule and two."""
    steps = np.unique(x[[np.diff(x.indptr).argmax()]].data).astype(np.float64)[:2]

    def excess(log_of_base: float) -> float:
        one, two = np.expm1(steps.clip(max=LARGEST_LOG) * log_of_base)
        return float(two / one - 2)

    return float(np.exp(brentq(excess, 0.05, 5))) if len(steps) == 2 and excess(0.05) < 0 < excess(5) else None


def looks_logged(x: Matrix) -> bool:
    """Whether fractional values are logarithms. In the brightest genes, counts vary at least as a Poisson's do."""
    if not could_be_logs(x):
        return False
    # An ambient correction takes only a little from each count.
    if (np.ceil(x.data) - x.data < 0.1).mean() > 0.7:
        return False
    cells, sums, squares = (np.bincount(x.indices, x.data.astype(float) ** power) for power in range(3))
    brightest = np.argsort(-sums)[: min(BRIGHTEST_GENES, np.count_nonzero(cells))]
    fano_factors = (squares / sums.clip(min=1e-30) - sums / cells.clip(min=1))[brightest]
    return bool(np.median(fano_factors) < LOG_FANO_FACTOR)
