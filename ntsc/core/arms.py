"""What the model keeps of groups of cells: statistics, never a cell."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

MIN_CELLS = 5
"""Fewer cells than this give no usable estimate of an arm's mean and spread."""


@dataclass(frozen=True)
class Arms:
    """Statistics of several arms. Every field has the arms as its first dimension."""

    size: Tensor
    mean: Tensor
    variance: Tensor
    """Of each gene, between cells."""
    sample_noise: Tensor
    """The variance of each gene's mean that comes from the samples pooled in the arm, beyond that from its cells."""
    neurons: Tensor
    """Each neuron's quantiles."""
    profile: Tensor
    """Levels by genes: each gene's quantiles or, for molecules, its mean as the only level."""

    def __len__(self) -> int:
        return len(self.size)

    def __getitem__(self, index: Tensor | slice | list[int]) -> "Arms":
        return self.apply(lambda table: table[index])

    def apply(self, function: Callable[[Tensor], Tensor]) -> "Arms":
        return Arms(**{name: function(table) for name, table in vars(self).items()})

    @property
    def noise(self) -> Tensor:
        """The sampling variance of each gene's mean."""
        return self.variance / self.size[:, None]

    def genes(self, kept: Tensor) -> "Arms":
        by_gene = ("mean", "variance", "sample_noise", "profile")
        return replace(self, **{name: getattr(self, name)[..., kept] for name in by_gene})

    def towards(self, other: "Arms", share: Tensor) -> "Arms":
        """The arms that lie a `share` of the way from each of these to its counterpart."""
        between = {
            name: torch.lerp(table, getattr(other, name), share.view(-1, *[1] * (table.dim() - 1)))
            for name, table in vars(self).items()
        }
        return Arms(**{**between, "size": 1 / ((1 - share) ** 2 / self.size + share**2 / other.size)})


def distances(a: Arms, b: Arms) -> Tensor:
    """Squared distances between the arms' means, less what sampling noise explains."""
    noise = a.noise.sum(1)[:, None] + b.noise.sum(1)
    squared = torch.cdist(a.mean.double(), b.mean.double()).square().float()
    return torch.maximum(squared - noise, 0.05 * noise).clamp(min=1e-20)


def noise_share(before: Arms, after: Arms, weights: Tensor) -> Tensor:
    """How much of the weighted mean change sampling noise accounts for: about 1 if there is no response."""
    energy = (weights @ (after.mean - before.mean)).square().sum()
    return weights.square() @ (before.noise + after.noise).sum(1) / energy.clamp(min=1e-30)


def heard(before: Arms, after: Arms, weights: Tensor) -> tuple[Arms, Arms, Tensor]:
    """The sources that have any weight."""
    kept = weights.nonzero()[:, 0]
    return before[kept], after[kept], weights[kept]
