"""Squared Euclidean distances between cells, tile by tile."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from ntsc._settings import progress
from ntsc.metrics._cells import BLOCK_VALUES, Cells, dense, row_slices, squared_norms

TILE_CELLS = 1024
# On a CPU, a gene that is non-zero in fewer than this share of the pairs is cheaper to multiply sparse.
RARE_SHARE = 0.004
# Up to this many dense genes, float64 costs little.
FLOAT64_GENES = 128


class _Strip(NamedTuple):
    """Some cells, split into their centred common genes and their rare ones."""

    common: torch.Tensor
    rare: sp.csr_array | None
    norms: torch.Tensor


def distance_tiles(a: Cells, b: Cells, device: torch.device) -> Iterator[tuple[slice, slice, torch.Tensor]]:
    """Yield tiles of the squared distances from `a` to `b`; if `a is b`, none that lies below the diagonal."""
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
    noise = 32 * torch.finfo(dtype).eps

    def strip(cells: Cells, rows: slice) -> _Strip:
        block = cells.matrix[rows]
        chosen = block[:, common].toarray() if cells.sparse else block.take(common, axis=1)
        # Centring comes before any loss of precision, so that an offset in the data does no harm.
        values = torch.from_numpy(chosen).to(origin).sub_(origin).to(dtype)
        norms = torch.einsum("ij,ij->i", values, values)
        if not len(rare):
            return _Strip(values, None, norms)
        rest = block[:, rare].astype(np.float32 if dtype == torch.float32 else np.float64)
        return _Strip(values, rest, norms + torch.from_numpy(squared_norms(rest)).to(norms))

    step = max(1, min(TILE_CELLS, 4 * BLOCK_VALUES // max(len(common), 1)))
    for rows in progress(list(row_slices(a.n_cells, step)), "Comparing cells"):
        left = strip(a, rows)
        for columns in row_slices(b.n_cells, step):
            if a is b and columns.start < rows.start:
                continue
            right = left if a is b and columns == rows else strip(b, columns)
            products = left.common @ right.common.T
            if left.rare is not None and right.rare is not None:
                products += torch.from_numpy(dense(left.rare @ right.rare.T)).to(device)
            squared = products.mul_(-2).add_(left.norms[:, None]).add_(right.norms)
            # Equal cells must be at zero exactly: roots and narrow kernels magnify rounding.
            yield rows, columns, squared.masked_fill_(squared <= noise * left.norms[:, None], 0)


def pair_distances(a: Cells, b: Cells, device: torch.device) -> Iterator[torch.Tensor]:
    """Yield the squared distance of every pair once, in flat pieces; if `a is b`, no cell is paired with itself."""
    for rows, columns, tile in distance_tiles(a, b, device):
        if a is b and rows == columns:
            yield torch.cat([row[i + 1 :] for i, row in enumerate(tile)])
        else:
            yield tile.flatten()
