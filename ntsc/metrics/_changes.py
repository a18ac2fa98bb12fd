"""Metrics on reported changes, which need no predicted cells."""

import numpy as np
from numpy.typing import ArrayLike

from ntsc._cells import to_dense
from ntsc.metrics._cells import NAN, Matrix, as_cells, as_comparable, mean_change, resolved_ratio


def response_error(change: ArrayLike, observed: Matrix, reference: Matrix) -> float:
    """Squared error of a reported change, less sampling noise, over the same for no change. Lower is better.

    Parameters
    ----------
    change
        The reported change of each gene's mean.
    observed
        Treated cells by genes.
    reference
        Control cells by genes that the method did not see. Otherwise it could earn credit for undoing their noise.

    Returns
    -------
    1 for no change, and near 0 for the true change. Neither squared error counts as less than its standard error, so
    a response within noise gives about 1. NaN if a side has fewer than two cells, or all cells are equal.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> reference, noise = np.random.default_rng(0).normal(size=(2, 500, 20))
    >>> round(ntsc.metrics.response_error(np.full(20, 1.0), noise + 2, reference), 1)
    0.2
    """
    treated, controls = as_comparable(observed=observed, reference=reference)
    reported = as_cells(np.atleast_2d(change), "change", treated.n_genes)
    if reported.n_cells != 1:
        raise ValueError(f"`change` must hold one number for each gene, but its shape is {np.shape(change)}.")
    if min(treated.n_cells, controls.n_cells) < 2:
        return NAN
    measured = mean_change(controls, treated)
    noise = treated.variances / (treated.n_cells - 1) + controls.variances / (controls.n_cells - 1)
    return error_ratio(reported.means, measured, noise)


def error_ratio(change: np.ndarray, measured: np.ndarray, noise: np.ndarray) -> float:
    """The response error, given the measured change and its sampling variance."""
    error = np.square(change - measured).sum() - noise.sum()
    size = np.square(measured).sum() - noise.sum()
    return resolved_ratio(error, size, standard_error=np.sqrt(2 * np.square(noise).sum()))


def discrimination(predicted_changes: Matrix, observed_changes: Matrix) -> float:
    """How well predicted changes tell treatments apart, whatever their scale. Higher is better.

    Parameters
    ----------
    predicted_changes, observed_changes
        Treatments by genes, with the same treatments in the same order.

    Returns
    -------
    The share of pairs of treatments in which the first's prediction is closer, by cosine, to its own observed change
    than to the second's. Ties count half, so one answer for all treatments gives 0.5. NaN for a single treatment.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> ntsc.metrics.discrimination(0.1 * np.eye(3), np.eye(3))
    1.0
    >>> ntsc.metrics.discrimination(np.ones((3, 3)), np.eye(3))
    0.5
    """
    predicted, observed = as_comparable(predicted_changes=predicted_changes, observed_changes=observed_changes)
    n = observed.n_cells
    if predicted.n_cells != n:
        raise ValueError(f"There are {predicted.n_cells} predicted and {n} observed changes. Give one of each a row.")
    return float(discrimination_by_row(predicted.matrix, observed.matrix).mean()) if n else NAN


def discrimination_by_row(predicted: Matrix, observed: Matrix) -> np.ndarray:
    """Each treatment's part in the discrimination, which is their mean."""
    n = observed.shape[0]
    if n < 2:
        return np.full(n, NAN)
    cosines = _directions(predicted) @ _directions(observed).T
    # Rounding keeps ties tied.
    wins = np.sign((cosines.diagonal()[:, None] - cosines).round(12))
    return 0.5 + wins.sum(1) / (2 * (n - 1))


def _directions(changes: Matrix) -> np.ndarray:
    rows = to_dense(changes).astype(np.float64)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
