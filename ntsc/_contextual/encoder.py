"""The context encoder, which gives each cell weights over the archetypes, and its training."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ntsc._contextual.regression import Moments, Observations, Penalties
from ntsc._settings import progress

HIDDEN = 32
BATCH, RATE, BETAS, DECAY = 512, 0.02, (0.9, 0.99), 0.1
SPARSITY = 10.0
"""A lasso penalty on the first layer, against the summed error. It silences idle columns of the context."""
BATCH_PENALTIES = Penalties(0.02, 0.02, 0.02)
STEPS_PER_CHECK, MOST_CHECKS, PATIENCE = 20, 75, 4
LEAST_GAIN = 1e-3
"""The share by which the held-out error must fall to count as progress."""
AVERAGING = 0.1
"""The newest step's share in the running mean of the parameters, which is what is checked and kept."""


@dataclass(frozen=True)
class Encoder:
    """A softmax over a linear map of the context, plus a network with one hidden layer if that has any width."""

    linear: Tensor
    inner: Tensor
    bias: Tensor
    inner_bias: Tensor
    outer: Tensor

    @classmethod
    def initial(cls, context: Tensor, n_archetypes: int, hidden: int, generator: torch.Generator) -> "Encoder":
        """An untrained encoder. It is drawn on the CPU, so that every device starts from the same one."""

        def drawn(deviation: float, *shape: int) -> Tensor:
            return deviation * torch.randn(shape, generator=generator, dtype=torch.float32)

        width, reach = context.shape[1], float(context.square().sum(1).mean().clamp(min=1)) ** -0.5
        # Hidden units range from gentle to sharp, so that there is a gradient towards slow and quick changes alike.
        sharpness = torch.linspace(0.5, 1 + 4 / width, hidden, dtype=torch.float32)
        return cls(
            drawn(0.5 * reach, width, n_archetypes),
            drawn(reach, width, hidden) * sharpness,
            drawn(0, n_archetypes),
            drawn(0.8, hidden) * sharpness,
            drawn(max(hidden, 1) ** -0.5, hidden, n_archetypes),
        )

    def __call__(self, context: Tensor) -> Tensor:
        hidden = torch.addmm(self.inner_bias, context, self.inner).tanh()
        return torch.addmm(self.bias, context, self.linear).addmm(hidden, self.outer).softmax(1)


@torch.inference_mode(mode=False)
def train_encoder(
    cells: Observations, context: Tensor, held_out: Tensor, population: Tensor, start: Encoder, draws: torch.Generator
) -> tuple[Encoder, list[float]]:
    """Learn the encoder together with archetypes that add to `population`. Returns it, and the held-out errors.

    With few predictors, each step solves for its batch's archetypes exactly; learning them by gradient instead drives
    the weights into steps where the truth is smooth. A network has too many for that, so its archetypes are learned.
    """
    cells = Observations(cells.x, cells.y - cells.x @ population, cells.importance, cells.is_network)
    n_learned = len(start.bias) if cells.is_network else 0
    parts = [*vars(start).values(), start.bias.new_zeros(n_learned, *population.shape)]
    sizes = [part.numel() for part in parts]
    flat = torch.cat([part.flatten() for part in parts]).to(context.device)

    def unpack(values: Tensor) -> tuple[Encoder, Tensor]:
        *layers, archetypes = (v.view(part.shape) for v, part in zip(values.split(sizes), parts, strict=True))
        return Encoder(*layers), archetypes

    def batch_gradient(rows: Tensor) -> Tensor:
        values, batch = flat.detach().requires_grad_(), cells[rows]
        encoder, archetypes = unpack(values)
        weights = encoder(context[rows])
        if not n_learned:
            archetypes = Moments.of(batch, weights.detach()).solve(BATCH_PENALTIES)
        return torch.autograd.grad(batch.error(batch.predict(weights, archetypes)), values)[0]

    def held_out_error(values: Tensor) -> float:
        encoder, archetypes = unpack(values)
        if not n_learned:
            archetypes = Moments.of(seen, encoder(context[training])).solve(BATCH_PENALTIES)
        return float(check.error(check.predict(encoder(context[held_out]), archetypes)))

    rates, kept, first_layer = torch.full_like(flat, RATE), torch.full_like(flat, 1 - RATE * DECAY), sum(sizes[:2])
    unpack(kept)[1].fill_(1)
    # Many slopes add up in one prediction, so each takes smaller steps. A gene's slope on itself takes none.
    unpack(rates)[1][:, 1:].mul_((len(population) - 1) ** -0.5).diagonal(dim1=1, dim2=2).zero_()

    training, seen, check = (~held_out).nonzero()[:, 0], cells[~held_out], cells[held_out]
    momentum, energy, mean, best = torch.zeros_like(flat), torch.zeros_like(flat), flat.clone(), flat.clone()
    errors, step, stale = [held_out_error(flat)], 0, 0
    for _ in progress(range(MOST_CHECKS), "Training"):
        lasso = SPARSITY * min(errors) / seen.y.numel()
        for rows in training[torch.randint(len(training), (STEPS_PER_CHECK, BATCH), generator=draws).to(flat.device)]:
            step, gradient = step + 1, batch_gradient(rows)
            gradient[:first_layer].add_(flat[:first_layer].sign(), alpha=lasso)
            momentum.lerp_(gradient, 1 - BETAS[0])
            energy.lerp_(gradient.square_().add_(1e-16), 1 - BETAS[1])
            correction = math.sqrt(1 - BETAS[1] ** step) / (1 - BETAS[0] ** step)
            flat.mul_(kept).addcdiv_(momentum * rates, energy.sqrt(), value=-correction)
            mean.lerp_(flat, AVERAGING)
        lowest = min(errors[1:], default=math.inf)
        errors.append(held_out_error(mean))
        if errors[-1] < lowest:
            best = mean.clone()
        stale = 0 if errors[-1] < lowest * (1 - LEAST_GAIN) else stale + 1
        if stale == PATIENCE:
            break
    return unpack(best)[0], errors
