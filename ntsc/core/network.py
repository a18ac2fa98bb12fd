"""Genes to neurons and back: principal components, then the autoencoder."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ntsc._cells import Matrix, to_dense
from ntsc.core.autoencoder import Autoencoder, Training, on_cpu


@dataclass(frozen=True)
class Network:
    """The trained encoder and decoder, with the projection that stands before and after them."""

    centre: Tensor
    axes: Tensor | None
    """Genes by components, or None where the autoencoder sees the genes themselves."""
    spread: Tensor
    autoencoder: Autoencoder

    @classmethod
    def fit(
        cls,
        x: Matrix,
        *,
        n_components: int | None,
        hidden: tuple[int, ...],
        training: Training,
        seed: int,
        device: torch.device,
    ) -> tuple["Network", Tensor]:
        """Train on the cells `x`. Returns the network and the loss at each step."""
        generator = torch.Generator().manual_seed(seed)
        total = np.bincount(x.indices, x.data, x.shape[1]) if sp.issparse(x) else x.sum(0, dtype=np.float64)
        centre = torch.as_tensor(total / x.shape[0], dtype=torch.float32, device=device)
        axes = None
        if n_components is not None and n_components < x.shape[1]:
            axes = principal_axes(x, centre, n_components, generator)
        scores = _project(x, centre, axes)
        spread = scores.square().mean(1).double().mean().sqrt().float().clamp(min=1e-12)
        autoencoder = Autoencoder.initial((scores.shape[1], *hidden), generator, device)
        loss = autoencoder.train(scores.div_(spread), training, generator)
        return cls(centre, axes, spread, autoencoder), loss

    @property
    def device(self) -> torch.device:
        return self.centre.device

    @property
    def tile_size(self) -> int:
        """How many cells to work on at once: what a CPU's cache holds, or enough to keep a GPU busy."""
        entries, most = (2**23, 2**13) if self.device.type == "cuda" else (2**20, 2**9)
        return int(np.clip(2 ** np.round(np.log2(entries / len(self.centre))), 64, most))

    def genes(self, kept: Tensor) -> "Network":
        """The network for data that has only some of its genes. The others count as being at their mean."""
        if self.axes is None:
            return Network(self.centre[kept], None, self.spread, self.autoencoder.inputs(kept))
        return Network(self.centre[kept], self.axes[kept], self.spread, self.autoencoder)

    def project(self, x: Matrix) -> Tensor:
        """The autoencoder's input for the cells `x`."""
        return _project(x, self.centre, self.axes).div_(self.spread)

    def expand(self, scores: Tensor) -> Tensor:
        """Turn a difference between inputs of the autoencoder into a difference between cells."""
        scores = scores * self.spread
        return scores if self.axes is None else scores @ self.axes.T

    def within_reach(self, change: Tensor) -> Tensor:
        """The part of a change of genes that the network could express."""
        return change if self.axes is None else self.axes @ (change @ self.axes)

    def encode(self, x: Matrix) -> Tensor:
        return self.autoencoder.encode(self.project(x))

    def decode(self, codes: Tensor) -> Tensor:
        return self.expand(self.autoencoder.decode(codes)).add_(self.centre)


def multiply(x: Matrix, right: Tensor) -> Tensor:
    """``x @ right`` on the device of `right`, without making a sparse `x` dense."""
    if not sp.issparse(x):
        return torch.as_tensor(x, device=right.device) @ right
    columns, starts, values = (torch.as_tensor(a, device=right.device) for a in (x.indices, x.indptr[:-1], x.data))
    return torch.nn.functional.embedding_bag(columns, right.contiguous(), starts, mode="sum", per_sample_weights=values)


def principal_axes(x: Matrix, centre: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The leading principal axes, by randomised subspace iteration. The centring is implicit."""
    transposed = x.T.tocsr() if sp.issparse(x) else x.T
    width = min(count + 16, *x.shape)

    def over_cells(weights: Tensor) -> Tensor:
        return multiply(transposed, weights) - centre[:, None] * weights.sum(0)

    loadings = over_cells(torch.randn(x.shape[0], width, **on_cpu(generator)).to(centre.device))
    for _ in range(2):
        loadings = over_cells(torch.linalg.qr(_project(x, centre, loadings)).Q)
    return torch.linalg.svd(loadings, full_matrices=False).U[:, :count].contiguous()


def _project(x: Matrix, centre: Tensor, axes: Tensor | None) -> Tensor:
    if axes is None:
        return torch.as_tensor(to_dense(x), device=centre.device) - centre
    return multiply(x, axes) - (centre[:, None] * axes).sum(0)
