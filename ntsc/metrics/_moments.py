"""Metrics on the genes' means, variances, zeros and correlations."""

import numpy as np

from ntsc._docs import documented
from ntsc.metrics._cells import (
    NAN,
    ROUNDING,
    CellMatrix,
    Matrix,
    as_comparable,
    mean_change,
    resolved_ratio,
    squared_norms,
)

CORRELATED_GENES = 100

with_cells = documented(
    x="Predicted cells by genes.",
    y="Observed cells by the same genes.",
    controls="Control cells by the same genes.",
)


def pearson(a: np.ndarray, b: np.ndarray) -> float:
    if len(a) < 2 or any(np.ptp(values) <= ROUNDING * np.abs(values).max() for values in (a, b)):
        return NAN
    return float(np.corrcoef(a / np.ptp(a), b / np.ptp(b))[0, 1])


def _pair_correlations(cells: CellMatrix) -> np.ndarray:
    """The correlation of each pair of genes, where a constant gene correlates with nothing."""
    deviations = np.sqrt(cells.variances)
    scales = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    return (cells.covariance() * np.outer(scales, scales))[np.triu_indices(cells.n_genes, 1)]


def _covariance_and_noise(cells: CellMatrix) -> tuple[np.ndarray, float]:
    """The unbiased covariance of dense cells, and an unbiased estimate of its squared sampling error."""
    n = cells.n_cells
    covariance = cells.covariance() * n / (n - 1)
    square = np.square(covariance).sum()
    fourth = sum(np.square(squared_norms(block - cells.means)).sum() for block in cells.blocks()) / (n - 1)
    # The U-statistic for the true covariance's sum of squares, which assumes no distribution.
    true_square = ((n - 1) * (n - 2) * square + covariance.trace() ** 2 - n * fourth) * (n - 1) / n / (n - 2) / (n - 3)
    return covariance, square - true_square


class MomentScores:
    """Scores predictions against observed cells by gene statistics. Each metric is the method of that name."""

    def __init__(self, observed: CellMatrix, controls: CellMatrix | None = None) -> None:
        self.observed = observed
        self.controls = controls

    def score(self, metric: str, predicted: CellMatrix) -> float:
        return getattr(self, metric)(predicted) if predicted.n_cells and self.observed.n_cells else NAN

    def change_error(self, predicted: CellMatrix) -> float:
        if self.controls is None or not self.controls.n_cells:
            return NAN
        size = np.square(mean_change(self.controls, self.observed)).sum()
        return float(np.square(mean_change(predicted, self.observed)).sum() / size) if size else NAN

    def change_correlation(self, predicted: CellMatrix) -> float:
        if self.controls is None or not self.controls.n_cells:
            return NAN
        return pearson(mean_change(self.controls, predicted), mean_change(self.controls, self.observed))

    def covariance_error(self, predicted: CellMatrix) -> float:
        controls = self.controls
        observed = self.observed
        if controls is None or min(predicted.n_cells, controls.n_cells, observed.n_cells) < 4:
            return NAN
        pooled_variances = (controls.variances + observed.variances) / 2 + mean_change(controls, observed) ** 2 / 4
        genes = _most_variable(pooled_variances)
        if not len(genes):
            return NAN
        before, before_noise = _covariance_and_noise(controls.genes(genes))
        after, after_noise = _covariance_and_noise(observed.genes(genes))
        given, given_noise = _covariance_and_noise(predicted.genes(genes))
        error = np.square(given - after).sum() - given_noise - after_noise
        size = np.square(before - after).sum() - before_noise - after_noise
        # As for normal cells whose covariance did not change.
        standard_error = 2 * (np.square(before).sum() / controls.n_cells + np.square(after).sum() / observed.n_cells)
        return resolved_ratio(error, size, standard_error=standard_error)

    def r2_means(self, predicted: CellMatrix) -> float:
        return pearson(predicted.means, self.observed.means) ** 2

    def r2_variances(self, predicted: CellMatrix) -> float:
        return pearson(predicted.variances, self.observed.variances) ** 2

    def zero_gap(self, predicted: CellMatrix) -> float:
        gap = predicted.detections.mean() / predicted.n_cells - self.observed.detections.mean() / self.observed.n_cells
        return float(abs(gap))

    def gene_correlation(self, predicted: CellMatrix) -> float:
        genes = _most_variable(self.observed.variances)
        if len(genes) < 3:
            return NAN
        return pearson(_pair_correlations(predicted.genes(genes)), _pair_correlations(self.observed.genes(genes)))


def _most_variable(variances: np.ndarray) -> np.ndarray:
    return np.argsort(-variances, kind="stable")[: min(CORRELATED_GENES, np.count_nonzero(variances))]


def _score(metric: str, **matrices: Matrix) -> float:
    predicted, *others = as_comparable(**matrices)
    return MomentScores(*others).score(metric, predicted)


@with_cells
def change_error(x: Matrix, y: Matrix, *, controls: Matrix) -> float:
    """Squared error of the predicted gene means, over the squared observed change. Lower is better.

    Parameters
    ----------
    {x}
    {y}
    {controls}

    Returns
    -------
    0 for a perfect prediction and 1 for no change; NaN if no mean changed.

    Examples
    --------
    >>> import ntsc
    >>> ntsc.metrics.change_error([[1, 0]], [[2, 0]], controls=[[0, 0]])
    0.25
    """
    return _score("change_error", x=x, y=y, controls=controls)


@with_cells
def change_correlation(x: Matrix, y: Matrix, *, controls: Matrix) -> float:
    """Pearson correlation, over genes, of the predicted and the observed change of the mean. Higher is better.

    Parameters
    ----------
    {x}
    {y}
    {controls}

    Returns
    -------
    The correlation; NaN if either change is the same for all genes, as when no change is predicted.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> round(ntsc.metrics.change_correlation([[1, 2, 3]], [[2, 6, 4]], controls=np.zeros((1, 3))), 2)
    0.5
    """
    return _score("change_correlation", x=x, y=y, controls=controls)


@with_cells
def covariance_error(x: Matrix, y: Matrix, *, controls: Matrix) -> float:
    """Squared error of the gene-gene covariance, less sampling noise, over the same for no change. Lower is better.

    It uses the 100 genes that vary most over the controls and the observed cells together, each arm counting half.

    Parameters
    ----------
    {x}
    {y}
    {controls}

    Returns
    -------
    1 for no change or any constant shift, and near 0 for cells like the observed ones. Neither squared error counts
    as less than its standard error. NaN if a set has fewer than four cells, or no gene varies within an arm.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> controls = np.random.default_rng(0).normal(size=(500, 5))
    >>> treated = controls + controls[:, :1] + 3
    >>> round(ntsc.metrics.covariance_error(controls + 3, treated, controls=controls), 2)
    1.0
    """
    return _score("covariance_error", x=x, y=y, controls=controls)


@with_cells
def r2_means(x: Matrix, y: Matrix) -> float:
    """Squared Pearson correlation of the gene means, which scGen calls R². Higher is better.

    Parameters
    ----------
    {x}
    {y}

    Returns
    -------
    A value from 0 to 1; NaN if all means of a side are equal.

    Examples
    --------
    >>> import ntsc
    >>> round(ntsc.metrics.r2_means([[1, 2, 3]], [[2, 6, 4]]), 2)
    0.25
    """
    return _score("r2_means", x=x, y=y)


@with_cells
def r2_variances(x: Matrix, y: Matrix) -> float:
    """Squared Pearson correlation of the gene variances. Higher is better.

    Parameters
    ----------
    {x}
    {y}

    Returns
    -------
    A value from 0 to 1; NaN if all variances of a side are equal.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> cells = np.diag([1, 2, 3])
    >>> round(ntsc.metrics.r2_variances(cells / 2, cells), 2)
    1.0
    """
    return _score("r2_variances", x=x, y=y)


@with_cells
def zero_gap(x: Matrix, y: Matrix) -> float:
    """Absolute difference between the shares of values that are exactly zero. Lower is better.

    Parameters
    ----------
    {x}
    {y}

    Returns
    -------
    A value from 0 to 1.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> ntsc.metrics.zero_gap(np.ones((4, 4)), np.eye(4))
    0.75
    """
    return _score("zero_gap", x=x, y=y)


@with_cells
def gene_correlation(x: Matrix, y: Matrix) -> float:
    """Pearson correlation, over pairs of genes, of the predicted and observed gene-gene correlations. Higher is better.

    Parameters
    ----------
    {x}
    y
        Observed cells by genes. Their 100 most variable genes are used.

    Returns
    -------
    The correlation; NaN if fewer than three genes vary.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> cells = np.random.default_rng(0).normal(size=(50, 5))
    >>> round(ntsc.metrics.gene_correlation(cells + 1, cells), 2)
    1.0
    """
    return _score("gene_correlation", x=x, y=y)
