"""The one training loop."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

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
    """Yield each step's number, for the caller to fill in the gradients. A group's ``scale`` multiplies its rate."""
    adam = torch.optim.AdamW(parameters, betas=betas, weight_decay=weight_decay, fused=True)
    for step in progress(range(steps), description):
        for group in adam.param_groups:
            group["lr"] = rate(step) * group.get("scale", 1.0)
        adam.zero_grad()
        yield step
        adam.step()
