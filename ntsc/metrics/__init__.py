"""Distances between sets of cells, on arrays, sparse matrices and tensors with cells in rows."""

from ntsc.metrics._changes import discrimination, response_error
from ntsc.metrics._comparison import DEFAULT_METRICS, LOWER_IS_BETTER, METRICS, Comparison
from ntsc.metrics._kernels import energy_distance, mmd
from ntsc.metrics._moments import (
    change_correlation,
    change_error,
    covariance_error,
    gene_correlation,
    r2_means,
    r2_variances,
    zero_gap,
)

__all__ = [
    "DEFAULT_METRICS",
    "LOWER_IS_BETTER",
    "METRICS",
    "Comparison",
    "change_correlation",
    "change_error",
    "covariance_error",
    "discrimination",
    "energy_distance",
    "gene_correlation",
    "mmd",
    "r2_means",
    "r2_variances",
    "response_error",
    "zero_gap",
]
