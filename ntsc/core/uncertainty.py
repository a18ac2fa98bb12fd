"""How far each gene's true change may lie from the predicted one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ntsc.core.arms import Arms

# The weight of each of `error_terms` where no source can be left out, and how many genes' evidence that is worth.
PRIOR = (0.02, 0.05, 0.3, 0.1, 0.005, 1.0)
PRIOR_GENES = 10


def error_terms(own: Arms, before: Arms, after: Arms, weights: Tensor, change: Tensor) -> Tensor:
    """Genes by causes of error: the size of the change, the sources' disagreement, the gene's variance, and noise."""
    changes, noise = after.mean - before.mean, before.noise + after.noise
    even = torch.full_like(weights, 1 / len(weights))
    near, far = (torch.stack([weights, even]) @ ((changes - change).square() - noise)).clamp(min=0)
    variance = (own.variance[0] + weights @ after.variance) / 2
    control_noise = (own.variance[0] + weights @ before.variance) / (2 * own.size)
    size = [change.square(), change.abs() * variance.sqrt()]
    return torch.stack([*size, near, far, variance, control_noise + weights.square() @ noise], -1)


@dataclass(frozen=True)
class ErrorModel:
    """The variance of a gene's error, as a weighted sum of its `error_terms`."""

    weights: Tensor

    @classmethod
    def untested(cls, device: torch.device) -> "ErrorModel":
        return cls(torch.tensor(PRIOR, device=device))

    @classmethod
    def fit(cls, terms: Tensor, errors: Tensor, observed_noise: Tensor) -> "ErrorModel":
        """Fit the errors of left-out sources by maximum likelihood, allowing for the noise of their observation."""
        terms, errors, observed_noise = (
            terms.flatten(0, 1).double(),
            errors.flatten().square(),
            observed_noise.flatten(),
        )
        weights = prior = terms.new_tensor(PRIOR)
        for _ in range(20):
            variance = (terms @ weights + observed_noise).clamp(min=1e-30)
            surprise = (errors / variance).clamp(max=9)
            seen, expected = (surprise / variance) @ terms * weights, (1 / variance) @ terms * weights
            weights = (seen * weights + PRIOR_GENES * prior * 0.1) / (expected + PRIOR_GENES * 0.1)
        return cls(weights.float())

    def variance(self, terms: Tensor) -> Tensor:
        return terms @ self.weights
