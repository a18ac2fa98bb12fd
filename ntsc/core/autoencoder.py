"""The autoencoder and its training.

The network is so small that autograd and a per-tensor optimiser would cost as much as its arithmetic. So all weights
live in one flat tensor, and the backward pass is written out on buffers that are allocated once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu_

from ntsc._settings import progress
from ntsc._threads import Runner, cores, in_turn, second_thread, torch_threads

SLOPE = 0.2
BETAS = (0.5, 0.9)
LARGE_NETWORK = 2**20
"""Parameters, beyond which each operation of a step is worth splitting over torch's threads."""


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
        large = len(self.parameters) > LARGE_NETWORK
        # Halves even on one core, so that the number of cores cannot change the rounding.
        trainer = Trainer(self, training.batch_size, parts=1 if large or data.is_cuda else 2)
        losses, size, draws = data.new_empty(training.steps), training.batch_size, on_cpu(generator)
        batches = torch.randint(len(data), (training.steps, size), **draws).to(data.device)
        # Windows onto one pool of noise serve as well as fresh draws, and cost nothing.
        pool = (training.noise * torch.randn(16 * size, data.shape[1], **draws)).to(data.device)
        starts = torch.randint(15 * size, (training.steps,), **draws).tolist()
        with torch_threads(cores() if large else 1), second_thread() as run:
            step = _replayed(trainer) if data.is_cuda else partial(trainer.step, run)
            for number in progress(range(training.steps), "Training"):
                torch.index_select(data, 0, batches[number], out=trainer.target)
                torch.add(trainer.target, pool[starts[number] : starts[number] + size], out=trainer.given)
                trainer.inverse_rate.fill_(1 / training.rate(number))
                step()
                losses[number] = trainer.loss
        return losses / trainer.target.numel()


class Backpropagation:
    """The gradient of half the summed squared error between `target` and the network's output for `given`."""

    def __init__(self, network: Autoencoder, given: Tensor, target: Tensor) -> None:
        self.gradient, self.loss, self.target = torch.zeros_like(network.parameters), given.new_zeros(()), target
        self.layers, self.layer_gradients = network.layers(network.parameters), network.layers(self.gradient)
        self.errors = [given.new_zeros(len(given), width) for _, width in _shapes(network.widths)]
        self.activations = [given, *map(torch.zeros_like, self.errors)]

    def __call__(self) -> None:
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


class Trainer:
    """One step of Adam on fixed buffers, which is also what a CUDA graph needs. The batch is cut into `parts`."""

    def __init__(self, network: Autoencoder, batch_size: int, parts: int) -> None:
        self.parameters = flat = network.parameters
        self.momentum, self.energy, self.divisor = flat.new_zeros(3, len(flat))
        self.given, self.target = flat.new_zeros(2, batch_size, network.widths[0])
        rows = zip(self.given.chunk(parts), self.target.chunk(parts), strict=True)
        self.parts = [Backpropagation(network, *each) for each in rows]
        self.loss, self.inverse_rate = self.parts[0].loss, flat.new_ones(())

    def step(self, run: Runner = in_turn) -> None:
        run(self.parts)
        gradient = self.parts[0].gradient
        for other in self.parts[1:]:
            gradient.add_(other.gradient)
            self.loss.add_(other.loss)
        self.momentum.lerp_(gradient, 1 - BETAS[0])
        self.energy.lerp_(gradient.square_().add_(1e-12), 1 - BETAS[1])
        torch.sqrt(self.energy, out=self.divisor).mul_(self.inverse_rate)
        self.parameters.addcdiv_(self.momentum, self.divisor, value=-1)


def on_cpu(generator: torch.Generator) -> dict[str, Any]:
    """Options for a random draw on the CPU, so that every device gets the same numbers."""
    return {"generator": generator, "device": "cpu"}


def _replayed(trainer: Trainer) -> Callable[[], None]:
    """Record the step as a CUDA graph, so that its fifty small kernels cost one launch."""
    with torch.cuda.device(trainer.parameters.device):
        # cuBLAS must have run before a capture. This pass changes no parameter.
        in_turn(trainer.parts)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            trainer.step()
    return graph.replay


def _shapes(widths: tuple[int, ...]) -> list[tuple[int, int]]:
    return list(pairwise([*widths, *widths[-2::-1]]))
