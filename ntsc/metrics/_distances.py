"""Squared Euclidean distances between cells, tile by tile."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from ntsc._cells import to_dense
from ntsc._settings import progress
from ntsc.metrics._cells import BLOCK_VALUES, CellMatrix, row_slices, squared_norms

STRIP_CELLS = 1536
FEW_CELLS = 256
# On a CPU, a gene that is non-zero in fewer than this share of the pairs is cheaper to multiply sparse.
RARE_SHARE = 0.012
# Up to this many dense genes, float64 costs little.
FLOAT64_GENES = 128


class _Strip(NamedTuple):
    """Some cells, split into their centred common genes and their rare ones."""

    common: torch.Tensor
    rare: sp.csr_array | None
    norms: torch.Tensor

    def cells(self, rows: slice) -> _Strip:
        return _Strip(self.common[rows], None if self.rare is None else self.rare[rows], self.norms[rows])


def pair_distances(a: CellMatrix, b: CellMatrix, device: torch.device) -> Iterator[torch.Tensor]:
    """Yield the squared distance of every pair once, in flat pieces; if `a is b`, no cell is paired with itself."""
    if a.sparse and b.sparse:
        shares = a.detections / a.n_cells * b.detections / b.n_cells
        is_common = shares > (RARE_SHARE if device.type == "cpu" else 0)
    else:
        is_common = a.detections + b.detections > 0
    common = np.flatnonzero(is_common)
    rare = np.flatnonzero(~is_common & (a.detections + b.detections > 0))
    squares_fit_float32 = 1e-10 < max(a.peak, b.peak) < 1e15
    dtype = torch.float32 if len(common) > FLOAT64_GENES and squares_fit_float32 else torch.float64
    both_single = dtype == torch.float32 and a.matrix.dtype == b.matrix.dtype == np.float32
    origin = torch.from_numpy(b.means[common]).to(device, torch.float32 if both_single else torch.float64)

    def strip(cells: CellMatrix, rows: slice) -> _Strip:
        block = cells.matrix[rows]
        chosen = block[:, common].toarray() if cells.sparse else block.take(common, axis=1)
        # Centring comes before any loss of precision, so that an offset in the data does no harm.
        values = torch.from_numpy(chosen).to(origin).sub_(origin).to(dtype)
        norms = values.square().sum(1)
        if not len(rare):
            return _Strip(values, None, norms)
        rest = block[:, rare].astype(np.float32 if dtype == torch.float32 else np.float64)
        return _Strip(values, rest, norms + torch.from_numpy(squared_norms(rest)).to(norms))

    step = max(1, min(STRIP_CELLS, 4 * BLOCK_VALUES // max(len(common), 1)))
    for rows in progress(list(row_slices(a.n_cells, step)), "Comparing cells"):
        left = strip(a, rows)
        if a is b:
            yield from _distances_within(left)
        for columns in row_slices(b.n_cells, step):
            if a is not b or columns.start > rows.start:
                yield _distances_between(left, strip(b, columns)).flatten()


def _distances_between(left: _Strip, right: _Strip) -> torch.Tensor:
    products = left.common @ right.common.T
    if left.rare is not None and right.rare is not None:
        products += torch.from_numpy(to_dense(left.rare @ right.rare.T)).to(products.device)
    squared = products.mul_(-2).add_(left.norms[:, None]).add_(right.norms)
    # Equal cells must be at zero exactly: roots and narrow kernels magnify rounding.
    return squared.masked_fill_(squared <= 32 * torch.finfo(squared.dtype).eps * left.norms[:, None], 0)


def _distances_within(strip: _Strip) -> Iterator[torch.Tensor]:
    """Halve the cells until they are few, so that hardly any pair is computed twice."""
    n = len(strip.norms)
    if n <= FEW_CELLS:
        rows, columns = torch.triu_indices(n, n, 1, device=strip.norms.device)
        yield _distances_between(strip, strip)[rows, columns]
        return
    first = strip.cells(slice(n // 2))
    second = strip.cells(slice(n // 2, n))
    yield _distances_between(first, second).flatten()
    yield from _distances_within(first)
    yield from _distances_within(second)
