"""The context encoder, which gives each cell weights over the archetypes, and its training."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ntsc._contextual.regression import Observations
from ntsc._network.components import on_cpu
from ntsc._training import adam_steps
from ntsc._tuning.contextual import TUNING, ContextualTuning


@dataclass(frozen=True)
class ContextualOptions:
    n_archetypes: int
    encoder: str
    max_cells: int
    seed: int
    device: torch.device
    tuning: ContextualTuning = TUNING


class ContextEncoder(NamedTuple):
    """A softmax over a linear map of the context, plus a network with one hidden layer if that has any width."""

    linear: Tensor
    inner: Tensor
    bias: Tensor
    inner_bias: Tensor
    outer: Tensor

    @classmethod
    def initial(cls, context: np.ndarray, options: ContextualOptions, generator: torch.Generator) -> ContextEncoder:
        def drawn(deviation: float, *shape: int) -> Tensor:
            return deviation * torch.randn(shape, **on_cpu(generator))

        width = context.shape[1]
        hidden = options.tuning.hidden if options.encoder == "mlp" else 0
        reach = max(float(np.square(context).sum(1).mean()), 1) ** -0.5
        # Hidden units range from gentle to sharp, so that there is a gradient towards slow and quick changes alike.
        sharpness = torch.linspace(0.5, 1 + 4 / width, hidden, dtype=torch.float32, device="cpu")
        return cls(
            drawn(0.5 * reach, width, options.n_archetypes),
            drawn(reach, width, hidden) * sharpness,
            drawn(0, options.n_archetypes),
            drawn(0.8, hidden) * sharpness,
            drawn(max(hidden, 1) ** -0.5, hidden, options.n_archetypes),
        )

    def __call__(self, context: Tensor) -> Tensor:
        hidden = torch.addmm(self.inner_bias, context, self.inner).tanh()
        return torch.addmm(self.bias, context, self.linear).addmm(hidden, self.outer).softmax(1)

    def weights(self, context: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(context)).numpy()


def train_encoder(
    residuals: Observations, context: np.ndarray, held_out: np.ndarray, options: ContextualOptions
) -> tuple[ContextEncoder, list[float]]:
    """The encoder whose archetypes best explain the `residuals`, on the CPU, and the held-out error at each check.

    With few predictors, each step solves for its batch's archetypes exactly; learning them by gradient instead drives
    the weights into steps where the truth is smooth. A network has too many for that, so its archetypes are learned.
    """

    def placed(values: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=options.device)

    tuning = options.tuning
    generator = torch.Generator().manual_seed(options.seed)
    cells = Observations(placed(residuals.x), placed(residuals.y), placed(residuals.importance), residuals.is_network)
    contexts = placed(context)
    training = torch.as_tensor(np.flatnonzero(~held_out), device=options.device)
    check = torch.as_tensor(np.flatnonzero(held_out), device=options.device)
    layers = [placed(layer) for layer in ContextEncoder.initial(context, options, generator)]
    groups: list[dict] = [{"params": layers, "weight_decay": tuning.decay}]
    if cells.is_network:
        n_genes = cells.y.shape[1]
        off_diagonal = placed(1 - np.eye(n_genes))
        groups.append({"params": [contexts.new_zeros(options.n_archetypes, 1, n_genes)]})
        # Many slopes add up in one prediction, so each takes smaller steps.
        groups.append({"params": [contexts.new_zeros(options.n_archetypes, n_genes, n_genes)], "scale": n_genes**-0.5})
    current = [tensor.requires_grad_() for group in groups for tensor in group["params"]]

    def error(tensors: list[Tensor], scored: Tensor, solved_on: Tensor) -> Tensor:
        encoder = ContextEncoder(*tensors[: len(layers)])
        batch = cells[scored]
        weights = encoder(contexts[scored])
        if cells.is_network:
            archetypes = torch.cat([tensors[-2], tensors[-1] * off_diagonal], 1)
        elif scored is solved_on:
            archetypes = _solve(batch, weights.detach(), tuning.batch_penalty)
        else:
            archetypes = _solve(cells[solved_on], encoder(contexts[solved_on]), tuning.batch_penalty)
        return batch.error(batch.predict(weights, archetypes))

    steps = tuning.most_checks * tuning.steps_per_check
    draws = torch.randint(len(training), (steps, tuning.batch), generator=generator, device="cpu")
    batches = training[draws.to(options.device)]
    mean = best = [tensor.detach().clone() for tensor in current]
    errors: list[float] = []
    stale = 0
    for step in adam_steps(groups, steps, lambda _: tuning.rate, betas=(0.9, 0.99)):
        mean = [old.lerp(new.detach(), tuning.averaging) for old, new in zip(mean, current, strict=True)]
        if step % tuning.steps_per_check == 0:
            lowest = min(errors[1:], default=np.inf)
            errors.append(float(error(mean, check, training)))
            best = mean if errors[-1] < lowest else best
            stale = 0 if errors[-1] < lowest * (1 - tuning.least_gain) else stale + 1
            if stale == tuning.patience:
                break
        rows = batches[step]
        lasso = tuning.sparsity * min(errors) / (len(training) * cells.y.shape[1])
        (error(current, rows, rows) + lasso * torch.cat(layers[:2], 1).abs().sum()).backward()
    return ContextEncoder(*(tensor.cpu() for tensor in best[: len(layers)])), errors


def _solve(cells: Observations, weights: Tensor, penalty: float) -> Tensor:
    """Ridge regression that never waits for the device, as a check for errors would."""
    terms = cells.terms(weights).double()
    weighted = terms.T * cells.importance
    system = weighted @ terms
    system.diagonal().add_(penalty)
    return torch.linalg.solve_ex(system, weighted @ cells.y.double()).result.float()
