"""The autoencoder and its training.

The network is so small that autograd and a per-tensor optimiser would cost as much as its arithmetic. So all weights
live in one flat tensor, and the backward pass is written out on buffers that are allocated once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu_

from ntsc._settings import progress

SLOPE = 0.2
BETAS = (0.5, 0.9)


@dataclass(frozen=True)
class Training:
    """How long and how hard to train."""

    steps: int
    batch_size: int
    learning_rate: float
    noise: float
    anneal: bool

    def rate(self, step: int) -> float:
        """Adam's step size, with its bias correction. Annealing warms up for a tenth, then falls as a cosine."""
        done = (step + 1) / (self.steps + 1)
        schedule = min(10 * done, math.cos(done * math.pi / 2) ** 2) if self.anneal else 1.0
        return self.learning_rate * schedule * math.sqrt(1 - BETAS[1] ** (step + 1)) / (1 - BETAS[0] ** (step + 1))


@dataclass(frozen=True)
class Autoencoder:
    """Fully connected layers with leaky ReLUs, mirrored about the bottleneck, and a linear output."""

    widths: tuple[int, ...]
    """From the input to the bottleneck."""
    parameters: Tensor

    @classmethod
    def initial(cls, widths: tuple[int, ...], generator: torch.Generator, device: torch.device) -> "Autoencoder":
        """An untrained network. It is drawn on the CPU, so that every device starts from the same one."""
        layers = [
            torch.empty((fan_in + 1) * fan_out, device="cpu").uniform_(
                -(fan_in**-0.5), fan_in**-0.5, generator=generator
            )
            for fan_in, fan_out in _shapes(widths)
        ]
        return cls(widths, torch.cat(layers).to(device))

    def layers(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        """View a tensor that is laid out like the parameters as each layer's weights and biases."""
        shapes = _shapes(self.widths)
        parts = flat.split([(fan_in + 1) * fan_out for fan_in, fan_out in shapes])
        tables = [part.view(-1, fan_out) for part, (_, fan_out) in zip(parts, shapes, strict=True)]
        return [(table[:-1], table[-1]) for table in tables]

    def inputs(self, kept: Tensor) -> "Autoencoder":
        """The same network without some inputs, which is as if they were always zero."""
        layers = self.layers(self.parameters)
        layers[0] = layers[0][0][kept], layers[0][1]
        layers[-1] = layers[-1][0][:, kept], layers[-1][1][kept]
        flat = torch.cat([part.flatten() for layer in layers for part in layer])
        return Autoencoder((len(kept), *self.widths[1:]), flat)

    def encode(self, x: Tensor) -> Tensor:
        for weight, bias in self.layers(self.parameters)[: len(self.widths) - 1]:
            x = leaky_relu_(torch.addmm(bias, x, weight), SLOPE)
        return x

    def decode(self, x: Tensor) -> Tensor:
        *hidden, (last_weight, last_bias) = self.layers(self.parameters)[len(self.widths) - 1 :]
        for weight, bias in hidden:
            x = leaky_relu_(torch.addmm(bias, x, weight), SLOPE)
        return torch.addmm(last_bias, x, last_weight)

    def train(self, data: Tensor, training: Training, generator: torch.Generator) -> Tensor:
        """Minimise the squared error of reconstruction in place, and return each step's mean squared error."""
        trainer = Trainer(self, training.batch_size)
        step = _replayed(trainer) if data.is_cuda else trainer.step
        losses, size, draws = data.new_empty(training.steps), training.batch_size, on_cpu(generator)
        batches = torch.randint(len(data), (training.steps, size), **draws).to(data.device)
        # Windows onto one pool of noise serve as well as fresh draws, and cost nothing.
        pool = (training.noise * torch.randn(16 * size, data.shape[1], **draws)).to(data.device)
        starts = torch.randint(15 * size, (training.steps,), **draws).tolist()
        for number in progress(range(training.steps), "Training"):
            torch.index_select(data, 0, batches[number], out=trainer.target)
            noise = pool[starts[number] : starts[number] + size]
            torch.add(trainer.target, noise, out=trainer.activations[0])
            trainer.inverse_rate.fill_(1 / training.rate(number))
            step()
            losses[number] = trainer.loss
        return losses / trainer.target.numel()


class Trainer:
    """One step of Adam on fixed buffers, which is also what a CUDA graph needs."""

    def __init__(self, network: Autoencoder, batch_size: int) -> None:
        self.parameters = flat = network.parameters
        self.gradient, self.momentum, self.energy, self.divisor = flat.new_zeros(4, len(flat))
        self.layers, self.layer_gradients = network.layers(flat), network.layers(self.gradient)
        widths = [*network.widths, *network.widths[-2::-1]]
        self.activations = [flat.new_zeros(batch_size, width) for width in widths]
        self.errors = [flat.new_zeros(batch_size, width) for width in widths[1:]]
        self.target = flat.new_zeros(batch_size, widths[0])
        self.loss, self.inverse_rate = flat.new_zeros(()), flat.new_ones(())

    def backpropagate(self) -> None:
        """Fill `gradient` with that of half the summed squared error between the output and `target`."""
        last = len(self.layers) - 1
        for depth, (weight, bias) in enumerate(self.layers):
            output = torch.addmm(bias, self.activations[depth], weight, out=self.activations[depth + 1])
            if depth < last:
                leaky_relu_(output, SLOPE)
        residual = torch.sub(self.activations[-1], self.target, out=self.errors[-1]).view(-1)
        torch.sum(residual * residual, 0, out=self.loss)
        for depth in range(last, -1, -1):
            error, (weight_gradient, bias_gradient) = self.errors[depth], self.layer_gradients[depth]
            torch.mm(self.activations[depth].T, error, out=weight_gradient)
            torch.sum(error, 0, out=bias_gradient)
            if depth:
                earlier = torch.mm(error, self.layers[depth][0].T, out=self.errors[depth - 1])
                torch.ops.aten.leaky_relu_backward.grad_input(
                    earlier, self.activations[depth], SLOPE, True, grad_input=earlier
                )

    def step(self) -> None:
        self.backpropagate()
        self.momentum.lerp_(self.gradient, 1 - BETAS[0])
        self.energy.lerp_(self.gradient.square_().add_(1e-12), 1 - BETAS[1])
        torch.sqrt(self.energy, out=self.divisor).mul_(self.inverse_rate)
        self.parameters.addcdiv_(self.momentum, self.divisor, value=-1)


def on_cpu(generator: torch.Generator) -> dict[str, Any]:
    """Options for a random draw on the CPU, so that every device gets the same numbers."""
    return {"generator": generator, "device": "cpu"}


def _replayed(trainer: Trainer) -> Callable[[], None]:
    """Record the step as a CUDA graph, so that its fifty small kernels cost one launch."""
    with torch.cuda.device(trainer.parameters.device):
        # cuBLAS must have run before a capture. This pass changes no parameter.
        trainer.backpropagate()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            trainer.step()
    return graph.replay


def _shapes(widths: tuple[int, ...]) -> list[tuple[int, int]]:
    return list(pairwise([*widths, *widths[-2::-1]]))
