"""Metrics on the genes' means, variances, zeros and correlations."""

from functools import cached_property

import numpy as np

from ntsc.metrics._cells import ROUNDING, Cells, Matrix, as_comparable

CORRELATED_GENES = 100
NAN = float("nan")


def _pearson(a: np.ndarray, b: np.ndarray) -> float:
    if len(a) < 2 or any(np.ptp(values) <= ROUNDING * np.abs(values).max() for values in (a, b)):
        return NAN
    return float(np.corrcoef(a / np.ptp(a), b / np.ptp(b))[0, 1])


def mean_change(before: Cells, after: Cells) -> np.ndarray:
    """The change of each gene's mean, exactly zero where it is only rounding."""
    change = after.means - before.means
    return np.where(np.abs(change) > ROUNDING * np.abs(after.means), change, 0)


def _pair_correlations(cells: Cells, genes: np.ndarray) -> np.ndarray:
    """The correlation of each pair of `genes`, where a constant gene correlates with nothing."""
    chosen = Cells(cells.matrix[:, genes])
    deviations = np.sqrt(chosen.variances)
    scales = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    products = np.zeros((len(genes), len(genes)))
    for block in chosen.blocks():
        scores = ((block.toarray() if chosen.sparse else block) - chosen.means) * scales
        products += scores.T @ scores
    return products[np.triu_indices(len(genes), 1)] / cells.n_cells


class Moments:
    """Scores predictions against observed cells by gene statistics. Each metric is the method of that name."""

    def __init__(self, observed: Cells, controls: Cells | None = None) -> None:
        self.observed, self.controls = observed, controls

    def score(self, metric: str, predicted: Cells) -> float:
        return getattr(self, metric)(predicted) if predicted.n_cells and self.observed.n_cells else NAN

    def change_error(self, predicted: Cells) -> float:
        if self.controls is None or not self.controls.n_cells:
            return NAN
        size = np.square(mean_change(self.controls, self.observed)).sum()
        return float(np.square(mean_change(predicted, self.observed)).sum() / size) if size else NAN

    def change_correlation(self, predicted: Cells) -> float:
        if self.controls is None or not self.controls.n_cells:
            return NAN
        return _pearson(mean_change(self.controls, predicted), mean_change(self.controls, self.observed))

    def r2_means(self, predicted: Cells) -> float:
        return _pearson(predicted.means, self.observed.means) ** 2

    def r2_variances(self, predicted: Cells) -> float:
        return _pearson(predicted.variances, self.observed.variances) ** 2

    def zero_gap(self, predicted: Cells) -> float:
        first, second = (cells.detections.mean() / cells.n_cells for cells in (predicted, self.observed))
        return float(abs(first - second))

    def gene_correlation(self, predicted: Cells) -> float:
        genes, observed = self._observed_correlations
        return _pearson(_pair_correlations(predicted, genes), observed) if len(genes) > 2 else NAN

    @cached_property
    def _observed_correlations(self) -> tuple[np.ndarray, np.ndarray]:
        variances = self.observed.variances
        genes = np.argsort(-variances, kind="stable")[: min(CORRELATED_GENES, np.count_nonzero(variances))]
        return genes, _pair_correlations(self.observed, genes)


def _score(metric: str, **matrices: Matrix) -> float:
    predicted, *others = as_comparable(**matrices)
    return Moments(*others).score(metric, predicted)


def change_error(x: Matrix, y: Matrix, *, controls: Matrix) -> float:
    """Squared error of the predicted gene means, over the squared observed change. Lower is better.

    Parameters
    ----------
    x, y, controls
        Predicted, observed and control cells, by genes.

    Returns
    -------
    0 for a perfect prediction and 1 for no change; NaN if no mean changed.
    """
    return _score("change_error", x=x, y=y, controls=controls)


def change_correlation(x: Matrix, y: Matrix, *, controls: Matrix) -> float:
    """Pearson correlation, over genes, of the predicted and the observed change of the mean. Higher is better.

    Parameters
    ----------
    x, y, controls
        Predicted, observed and control cells, by genes.

    Returns
    -------
    The correlation; NaN if either change is the same for all genes, as when no change is predicted.
    """
    return _score("change_correlation", x=x, y=y, controls=controls)


def r2_means(x: Matrix, y: Matrix) -> float:
    """Squared Pearson correlation of the gene means, which scGen calls R². Higher is better.

    Parameters
    ----------
    x, y
        Cells by genes.

    Returns
    -------
    A value from 0 to 1; NaN if all means of a side are equal.
    """
    return _score("r2_means", x=x, y=y)


def r2_variances(x: Matrix, y: Matrix) -> float:
    """Squared Pearson correlation of the gene variances. Higher is better.

    Parameters
    ----------
    x, y
        Cells by genes.

    Returns
    -------
    A value from 0 to 1; NaN if all variances of a side are equal.
    """
    return _score("r2_variances", x=x, y=y)


def zero_gap(x: Matrix, y: Matrix) -> float:
    """Absolute difference between the shares of values that are exactly zero. Lower is better.

    Parameters
    ----------
    x, y
        Cells by genes.

    Returns
    -------
    A value from 0 to 1.
    """
    return _score("zero_gap", x=x, y=y)


def gene_correlation(x: Matrix, y: Matrix) -> float:
    """Pearson correlation, over pairs of genes, of the predicted and observed gene-gene correlations. Higher is better.

    Parameters
    ----------
    x
        Predicted cells by genes.
    y
        Observed cells by genes. Their 100 most variable genes are used.

    Returns
    -------
    The correlation; NaN if fewer than three genes vary.
    """
    return _score("gene_correlation", x=x, y=y)
