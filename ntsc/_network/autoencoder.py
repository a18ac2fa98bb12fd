"""The autoencoder and its training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, mse_loss

from ntsc._network.components import on_cpu
from ntsc._network.options import Options
from ntsc._training import adam_steps

SLOPE = 0.2
BETAS = (0.5, 0.9)
NOISE_BATCHES = 16
"""Windows onto a pool of so many batches of noise serve as well as fresh draws, and cost nothing."""


@dataclass(frozen=True)
class Autoencoder:
    """Fully connected layers with leaky ReLUs, mirrored about the bottleneck, and a linear output."""

    weights: Sequence[Tensor]
    biases: Sequence[Tensor]

    @classmethod
    def initial(cls, widths: Sequence[int], generator: torch.Generator, device: torch.device) -> Autoencoder:
        """An untrained network, whose `widths` run from the input to the bottleneck."""
        tables = [
            (2 * torch.rand((fan_in + 1) * fan_out, **on_cpu(generator)) - 1) / math.sqrt(fan_in)
            for fan_in, fan_out in _shapes(widths)
        ]
        return cls.from_flat(widths, torch.cat(tables).to(device))

    @classmethod
    def from_flat(cls, widths: Sequence[int], flat: Tensor) -> Autoencoder:
        """Undo `flat`."""
        shapes = _shapes(widths)
        parts = flat.split([(fan_in + 1) * fan_out for fan_in, fan_out in shapes])
        tables = [part.view(-1, fan_out) for part, (_, fan_out) in zip(parts, shapes, strict=True)]
        return cls([table[:-1].clone() for table in tables], [table[-1].clone() for table in tables])

    def flat(self) -> Tensor:
        """Each layer's weights and then its biases."""
        return torch.cat([part.flatten() for layer in zip(self.weights, self.biases, strict=True) for part in layer])

    @property
    def depth(self) -> int:
        return len(self.weights) // 2

    @property
    def widths(self) -> list[int]:
        return [len(weight) for weight in self.weights[: self.depth + 1]]

    def inputs(self, kept: Tensor) -> Autoencoder:
        """The same network without some inputs, which is as if they were always zero."""
        weights = [self.weights[0][kept], *self.weights[1:-1], self.weights[-1][:, kept]]
        return Autoencoder(weights, [*self.biases[:-1], self.biases[-1][kept]])

    def encode(self, x: Tensor) -> Tensor:
        for layer in range(self.depth):
            x = leaky_relu(self._linear(layer, x), SLOPE)
        return x

    def decode(self, x: Tensor) -> Tensor:
        for layer in range(self.depth, len(self.weights) - 1):
            x = leaky_relu(self._linear(layer, x), SLOPE)
        return self._linear(-1, x)

    def _linear(self, layer: int, x: Tensor) -> Tensor:
        return torch.addmm(self.biases[layer].to(x.dtype), x, self.weights[layer].to(x.dtype))

    def train(self, data: Tensor, options: Options, generator: torch.Generator, *, anneal: bool) -> Tensor:
        """Minimise the squared error of reconstruction in place, and return each step's mean squared error."""
        size = options.batch_size
        batches = torch.randint(len(data), (options.steps, size), generator=generator, device="cpu").to(data.device)
        noise = options.noise * torch.randn(NOISE_BATCHES * size, data.shape[1], **on_cpu(generator)).to(data.device)

        def rate(step: int) -> float:
            """Annealing warms up for a tenth of the steps, and then falls as a cosine."""
            done = (step + 1) / (options.steps + 1)
            return options.learning_rate * (min(10 * done, math.cos(done * math.pi / 2) ** 2) if anneal else 1)

        parameters = [tensor.requires_grad_() for tensor in (*self.weights, *self.biases)]
        losses = []
        with torch.enable_grad():
            for step in adam_steps(parameters, options.steps, rate, betas=BETAS):
                target = data.index_select(0, batches[step])
                start = step % NOISE_BATCHES * size
                loss = mse_loss(self.decode(self.encode(target + noise[start : start + size])), target)
                loss.backward()
                losses.append(loss.detach())
        for tensor in parameters:
            tensor.requires_grad = False
        return torch.stack(losses)


def _shapes(widths: Sequence[int]) -> list[tuple[int, int]]:
    return list(pairwise([*widths, *widths[-2::-1]]))
