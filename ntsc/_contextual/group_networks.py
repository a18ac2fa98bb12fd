"""The network that a group's own cells show, with each edge's evidence."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ntsc._contextual.result import ContextualResult
from ntsc._design.labels import as_labels, check_labels, text_labels
from ntsc._tuning.contextual import TUNING, ContextualTuning


class Edges(NamedTuple):
    """Both are genes by genes. The error is NaN where the edge is the model's, and not measured."""

    estimate: np.ndarray
    error: np.ndarray

    def supported(self, level: float) -> np.ndarray:
        """The edges that Benjamini and Hochberg's procedure keeps at a false discovery rate of ``1 - level``."""
        p = 2 * ndtr(-np.abs(self.estimate) / self.error.clip(min=1e-12))
        ordered = np.sort(p[~np.eye(len(p), dtype=bool)])
        passing = ordered <= (1 - level) * np.arange(1, len(ordered) + 1) / len(ordered)
        return p <= ordered[passing].max(initial=0)


def group_edges(
    result: ContextualResult, values: pd.Series | None, group: object, reference: object, *, slopes: bool
) -> Edges:
    """The edges of the cells whose `values` are in `group`, less those of `reference`."""
    members = result.known
    if values is not None:
        labels = text_labels(values)
        if reference is not None:
            if as_labels(reference) == ["rest"] and "rest" not in labels.categories:
                reference = labels.categories.difference(as_labels(group))
            own, other = (group_edges(result, values, each, None, slopes=slopes) for each in (group, reference))
            return Edges(own.estimate - other.estimate, np.hypot(own.error, other.error))
        check_labels(f"label of obs[{values.name!r}]", as_labels(group), labels.categories)
        members &= labels.isin(as_labels(group))
    if not members.any():
        raise ValueError(f"No cell of the group {group!r} has a network. Choose another group.")
    if result.observed is not None and result.expected is not None and len(members) > 1:
        members &= np.isfinite(result.observed).all(1)
        return measured_edges(result.observed[members], result.expected[members], slopes=slopes)
    estimate = np.tensordot(result.weights[members].mean(0, dtype=np.float64), result.archetypes, 1)
    if not slopes:
        # The two slopes of a pair multiply to its squared partial correlation.
        estimate = np.sign(estimate) * np.sqrt((estimate * estimate.T).clip(0, 1))
    return Edges(estimate, np.full_like(estimate, np.nan))


def measured_edges(
    observed: np.ndarray, expected: np.ndarray, *, slopes: bool, tuning: ContextualTuning = TUNING
) -> Edges:
    """Partial correlations or slopes among these cells, given their context. Silent genes have none."""
    size, width = observed.shape
    edges = Edges(np.zeros((width, width)), np.full((width, width), max(size, 1) ** -0.5))
    if size < 2 * tuning.fewest_cells:
        return edges
    varying = (observed != np.median(observed, axis=0)).sum(0) >= tuning.fewest_cells
    y, fitted = (values[:, varying] - values[:, varying].mean(0, dtype=float) for values in (observed, expected))
    # The context's part counts only as far as this group shows it, or its errors would become edges.
    residuals = y - fitted * ((y * fitted).sum(0) / np.square(fitted).sum(0).clip(min=1e-12)).clip(min=0)
    # A handful of extreme cells, such as doublets, must not make an edge.
    tail = min(tuning.extreme_cells / size, 0.01)
    residuals = residuals.clip(*np.quantile(residuals, [tail, 1 - tail], axis=0))
    residuals -= residuals.mean(0)
    spread = residuals.std(0).clip(min=1e-12)
    z = residuals / spread
    # The ridge vanishes with many cells, and makes up for having fewer cells than genes.
    ridge = max(len(spread) / size, 1e-3) ** 2
    precision = np.linalg.inv(z.T @ z / size + ridge * np.eye(len(spread)))
    scale = np.sqrt(precision.diagonal())
    partial = np.eye(len(spread)) - precision / np.outer(scale, scale)
    freedom = max(size - 3 - (len(spread) - ridge * precision.trace()), 1)
    variance = np.maximum(_sandwich(z @ precision, partial), np.square(1 - partial**2))
    unit = np.outer(scale / spread, spread / scale) if slopes else 1
    edges.estimate[np.ix_(varying, varying)] = unit * partial * (1 - np.eye(len(spread)))
    edges.error[np.ix_(varying, varying)] = unit * np.sqrt(variance / freedom)
    return edges


def _sandwich(residuals: np.ndarray, partial: np.ndarray) -> np.ndarray:
    """The variance of each cell's influence on a correlation. It is large where a few cells make the edge."""
    u = residuals / residuals.std(0).clip(min=1e-12)
    squares = np.square(u)
    even = squares.T @ squares / len(u)
    odd = (squares * u).T @ u / len(u)
    fourth = even.diagonal()
    # Each gene's residual given all others correlates as minus the partial correlation.
    return even + partial * (odd + odd.T) + partial**2 / 4 * (fourth[:, None] + fourth + 2 * even)
