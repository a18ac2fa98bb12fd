"""What the rivals' networks share. All randomness comes from one generator, never from torch's global one."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch.nn.functional import leaky_relu

from ntsc._device import resolve_device
from ntsc._training import adam_steps
from ntsc.baselines._protocol import Fold, Rival
from ntsc.baselines._shifts import sources, within_range

_SLOPE = 0.2


class FoldTensors:
    """A fold's three sets of cells as tensors, centred and scaled, with the generator for its random draws."""

    def __init__(self, fold: Fold) -> None:
        sources(fold)  # Refuses a fold with nothing to learn from.
        self._fold = fold
        self.device = resolve_device(fold.device)
        self.generator = torch.Generator(self.device).manual_seed(int(fold.seed))
        self._centre = fold.x.mean(0)
        # One scale for all genes keeps the geometry in which predictions are scored.
        self._scale = float(np.sqrt(fold.x.var(0).mean())) or 1.0
        self.width = fold.x.shape[1]
        self.all = self._scaled(fold.x)
        self.source = self._scaled(fold.x[~fold.treated & ~fold.query])
        self.target = self._scaled(fold.x[fold.treated])
        self.query = self._scaled(fold.x[fold.query])
        self.floor = self._scaled(np.zeros(self.width)) if fold.x.min() >= 0 else None

    def _scaled(self, x: np.ndarray) -> torch.Tensor:
        return torch.as_tensor((x - self._centre) / self._scale, dtype=torch.float32, device=self.device)

    def unscaled(self, x: torch.Tensor) -> np.ndarray:
        return within_range(x.cpu().numpy() * self._scale + self._centre, self._fold)

    def batch(self, cells: torch.Tensor, size: int) -> torch.Tensor:
        return cells[torch.randint(len(cells), (size,), generator=self.generator, device=self.device)]

    def noise(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)


class Perceptrons:
    """Several independent perceptrons of one shape, run in one batched product on (network, cell, feature)."""

    def __init__(self, count: int, widths: tuple[int, ...], cells: FoldTensors, *, output_gain: float = 1.0) -> None:
        weights = [cells.noise(count, inputs, outputs) / inputs**0.5 for inputs, outputs in pairwise(widths)]
        weights[-1] *= output_gain
        self._layers = [(weight, torch.zeros_like(weight[:, :1])) for weight in weights]
        self.parameters = [tensor.requires_grad_() for layer in self._layers for tensor in layer]

    def features(self, x: torch.Tensor) -> torch.Tensor:
        """Give the last hidden layer."""
        for weight, bias in self._layers[:-1]:
            x = leaky_relu(torch.baddbmm(bias, x, weight), _SLOPE)
        return x

    def output(self, features: torch.Tensor) -> torch.Tensor:
        weight, bias = self._layers[-1]
        return torch.baddbmm(bias, features, weight)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return self.output(self.features(x))


def training_steps(
    parameters: list[torch.Tensor], rival: Rival, betas: tuple[float, float], label: str
) -> Iterator[int]:
    """The rival's steps of Adam, at a rate that falls to zero over the second half."""

    def rate(step: int) -> float:
        return rival.learning_rate * min(1, 2 * (1 - step / rival.steps))

    return adam_steps(parameters, rival.steps, rate, betas=betas, description=label)
