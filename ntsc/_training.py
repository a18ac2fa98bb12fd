"""The one training loop."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.optim.adamw import adamw

from ntsc._settings import progress


def adam_steps(
    parameters: Iterable[Any],
    steps: int,
    rate: Callable[[int], float],
    *,
    betas: tuple[float, float],
    description: str = "Training",
    weight_decay: float = 0.0,
) -> Iterator[int]:
    """Yield each step's number, for the caller to fill in the gradients.

    `parameters` holds tensors, or groups as torch's optimisers take them. A group may have its own ``weight_decay``,
    and a ``scale`` that multiplies its rate.
    """
    given = list(parameters)
    groups: list[dict[str, Any]] = given if isinstance(given[0], dict) else [{"params": given}]
    updates = [_adam(list(group["params"]), betas, group.get("weight_decay", weight_decay)) for group in groups]
    for step in progress(range(steps), description):
        yield step
        for group, update in zip(groups, updates, strict=True):
            update(rate(step) * group.get("scale", 1.0))


def _adam(tensors: list[torch.Tensor], betas: tuple[float, float], weight_decay: float) -> Callable[[float], None]:
    """Torch's functional AdamW. Its optimiser classes would first import its compiler, which takes over a second."""
    averages = [torch.zeros_like(tensor) for tensor in tensors]
    squares = [torch.zeros_like(tensor) for tensor in tensors]
    counts = [tensor.new_zeros((), dtype=torch.float32) for tensor in tensors]
    for tensor in tensors:
        tensor.grad = None

    @torch.no_grad()
    def update(rate: float) -> None:
        gradients = {index: tensor.grad for index, tensor in enumerate(tensors) if tensor.grad is not None}
        adamw(
            [tensors[index] for index in gradients],
            list(gradients.values()),
            [averages[index] for index in gradients],
            [squares[index] for index in gradients],
            [],
            [counts[index] for index in gradients],
            fused=True,
            amsgrad=False,
            beta1=betas[0],
            beta2=betas[1],
            lr=rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for tensor in tensors:
            tensor.grad = None

    return update
