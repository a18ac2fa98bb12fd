"""Principal components of sparse or dense cells, on any device."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ntsc._cells import Matrix

OVERSAMPLING = 16
POWER_ITERATIONS = 2


def on_cpu(generator: torch.Generator) -> dict[str, Any]:
    """Options for a random draw on the CPU, so that every device gets the same numbers."""
    return {"generator": generator, "device": "cpu", "dtype": torch.float32}


def column_means(x: Matrix) -> np.ndarray:
    total = np.bincount(x.indices, x.data, x.shape[1]) if sp.issparse(x) else x.sum(0, dtype=np.float64)
    return (total / max(x.shape[0], 1)).astype(np.float32)


def multiply(x: Matrix, right: Tensor) -> Tensor:
    """``x @ right`` on the device of `right`, without making a sparse `x` dense."""
    if not sp.issparse(x):
        return torch.tensor(x, dtype=right.dtype, device=right.device) @ right
    columns = torch.as_tensor(x.indices, device=right.device)
    starts = torch.as_tensor(x.indptr[:-1], dtype=columns.dtype, device=right.device)
    values = torch.as_tensor(x.data, dtype=right.dtype, device=right.device)
    return torch.nn.functional.embedding_bag(columns, right.contiguous(), starts, mode="sum", per_sample_weights=values)


def project(x: Matrix, centre: Tensor, axes: Tensor) -> Tensor:
    """The cells' scores. Those of a cell do not depend on which cells come with it.

    A dense product rounds differently for each shape, so it runs in double precision, whose rounding is then cut off.
    """
    precise = axes.double()
    product = multiply(x, axes if sp.issparse(x) else precise)
    return (product - centre.double() @ precise).float()


def principal_axes(x: Matrix, centre: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The leading principal axes, each with its largest loading positive, by randomised subspace iteration.

    Written out, because on sparse cells scikit-learn's PCA takes 6 times as long, and `torch.svd_lowrank` 10 times.
    """
    transposed = x.T.tocsr() if sp.issparse(x) else x.T
    width = min(count + OVERSAMPLING, *x.shape)

    def over_cells(weights: Tensor) -> Tensor:
        return multiply(transposed, weights) - centre[:, None] * weights.sum(0)

    loadings = over_cells(torch.randn(x.shape[0], width, **on_cpu(generator)).to(centre.device))
    for _ in range(POWER_ITERATIONS):
        scores = multiply(x, loadings) - centre @ loadings
        loadings = over_cells(torch.linalg.qr(scores).Q)
    axes = torch.linalg.svd(loadings, full_matrices=False).U[:, :count]
    largest = axes.gather(0, axes.abs().argmax(0, keepdim=True))
    return (axes * largest.sign()).contiguous()
