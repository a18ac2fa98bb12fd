"""Features to neurons and back: principal components, then the autoencoder.

Arrays come in and go out; in between the work stays on the device. It is done in double precision and then rounded,
so that a cell's result does not depend on how many cells come with it, and no block needs padding.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ntsc._cells import Matrix, to_dense
from ntsc._network.autoencoder import Autoencoder
from ntsc._network.components import column_means, principal_axes, project
from ntsc._network.options import Options


@dataclass(frozen=True)
class Network:
    """The trained encoder and decoder, with the projection that stands before and after them."""

    active: np.ndarray
    """Which features the network sees. It decodes the others as their `centre`."""
    centre: Tensor
    axes: Tensor | None
    """Features by components, or None where the autoencoder sees the active features themselves."""
    spread: float
    autoencoder: Autoencoder
    loss: np.ndarray

    @classmethod
    def fit(cls, x: Matrix, active: np.ndarray, options: Options, device: torch.device, *, anneal: bool) -> Network:
        generator = torch.Generator().manual_seed(options.seed)
        centre = torch.as_tensor(column_means(x), device=device)
        columns = torch.as_tensor(np.flatnonzero(active), device=device)
        seen = x if active.all() else x[:, active]
        axes = None
        if options.n_components is not None and options.n_components < len(columns):
            leading = principal_axes(seen, centre[columns], options.n_components, generator)
            axes = _on_all_features(leading, active)
            scores = project(seen, centre[columns], leading)
        else:
            scores = torch.as_tensor(to_dense(seen), dtype=torch.float32, device=device) - centre[columns]
        spread = max(float(scores.square().mean(1).double().mean().sqrt().float()), 2.0**-40)
        autoencoder = Autoencoder.initial((scores.shape[1], *options.hidden), generator, device)
        loss = autoencoder.train(scores.div_(spread), options, generator, anneal=anneal).cpu().numpy()
        if not np.isfinite(loss).all():
            raise ValueError("Training diverged. Lower the learning_rate, or bring very large values to a log scale.")
        return cls(active, centre, axes, spread, autoencoder, loss)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], device: torch.device) -> Network:
        centre = torch.tensor(arrays["centre"], device=device)
        axes = torch.tensor(arrays["axes"], device=device) if "axes" in arrays else None
        active = arrays["active"]
        if axes is not None:
            axes = _on_all_features(axes, active)
        autoencoder = Autoencoder.from_flat(
            arrays["widths"].tolist(), torch.tensor(arrays["parameters"], device=device)
        )
        return cls(active, centre, axes, arrays["spread"].item(), autoencoder, arrays["loss"])

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            "active": self.active,
            "centre": self.centre.cpu().numpy(),
            "spread": np.array([self.spread], dtype=np.float32),
            "widths": np.array(self.autoencoder.widths),
            "parameters": self.autoencoder.flat().cpu().numpy(),
            "loss": self.loss,
        }
        return arrays if self.axes is None else arrays | {"axes": self.loadings[self.active]}

    def features(self, kept: np.ndarray) -> Network:
        """The network for data that has only the features `kept`. The others count as being at their mean."""
        rows = torch.as_tensor(kept, device=self.centre.device)
        active = self.active[kept]
        if self.axes is not None:
            return Network(active, self.centre[rows], self.axes[rows], self.spread, self.autoencoder, self.loss)
        inputs = torch.as_tensor((np.cumsum(self.active) - 1)[kept[active]], device=rows.device)
        return Network(active, self.centre[rows], None, self.spread, self.autoencoder.inputs(inputs), self.loss)

    @cached_property
    def loadings(self) -> np.ndarray:
        """Features by scores: what a unit of each score adds to a cell."""
        if self.axes is None:
            return (np.arange(len(self.active))[:, None] == np.flatnonzero(self.active)).astype(np.float32)
        return self.axes.cpu().numpy()

    def project(self, x: Matrix) -> np.ndarray:
        """The cells' scores, in the units of the features."""
        if self.axes is None:
            return (to_dense(x) - self.centre.cpu().numpy())[:, self.active].astype(np.float32, order="C")
        return project(x, self.centre, self.axes).cpu().numpy()

    def encode(self, scores: np.ndarray) -> np.ndarray:
        return self.autoencoder.encode(self._precise(scores) / self.spread).float().cpu().numpy()

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The scores that `codes` stand for."""
        return (self.autoencoder.decode(self._precise(codes)) * self.spread).float().cpu().numpy()

    def expand(self, scores: np.ndarray) -> np.ndarray:
        """The cells that `scores` stand for."""
        if self.axes is not None:
            return torch.addmm(self.centre.double(), self._precise(scores), self.axes.double().T).float().cpu().numpy()
        cells = np.tile(self.centre.cpu().numpy(), (len(scores), 1))
        cells[:, self.active] += scores
        return cells

    def _precise(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float64, device=self.centre.device)


def _on_all_features(axes: Tensor, active: np.ndarray) -> Tensor:
    """Give the other features rows of zeros, so that no block of cells has to be cut down to the active ones."""
    rows = torch.as_tensor(np.cumsum(active) * active, device=axes.device)
    return torch.nn.functional.pad(axes, (0, 0, 1, 0))[rows]
