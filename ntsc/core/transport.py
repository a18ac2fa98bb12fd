"""The neuron transform: one monotone, piecewise-linear quantile map for each column of a matrix."""

from dataclasses import dataclass

import torch
from torch import Tensor

PERCENTILES = tuple(level / 100 for level in range(101))
# Bin centres leave out the minimum and maximum, which are single cells and so mostly noise.
BIN_CENTRES = tuple((level + 0.5) / 32 for level in range(32))


def quantiles(x: Tensor, levels: tuple[float, ...]) -> Tensor:
    """Each column's quantiles, as levels by columns."""
    ordered = x.T.contiguous().sort().values.T
    position = torch.tensor(levels, dtype=torch.float64, device=x.device) * (len(x) - 1)
    below, above = ordered[position.floor().long()], ordered[position.ceil().long()]
    return torch.lerp(below, above, position.frac().to(x.dtype)[:, None])


def bin_means(x: Tensor) -> Tensor:
    """The mean of each column within each of the bins of `BIN_CENTRES`. Unlike quantiles, these weigh a long tail."""
    running = torch.nn.functional.pad(x.T.contiguous().sort().values.double().cumsum(1), (1, 0))
    edges = torch.linspace(0, len(x), len(BIN_CENTRES) + 1, dtype=torch.float64, device=x.device)
    at_edges = torch.lerp(running[:, edges.floor().long()], running[:, edges.ceil().long()], edges.frac())
    return (at_edges.diff() / edges.diff()).T.to(x.dtype).contiguous()


def interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Interpolate each column of `x` linearly between its knots, and hold the end values beyond them.

    `x` is cells by columns, and the tables are levels by columns; all may have the same leading batch dimension.
    On tied knots the first value holds.
    """
    x, knots, values = x.mT.contiguous(), knots.mT.contiguous(), values.mT
    upper = torch.searchsorted(knots, x).clamp_(1, knots.shape[-1] - 1)
    lower = upper - 1
    start = knots.gather(-1, lower)
    width = (knots.gather(-1, upper) - start).clamp_(min=torch.finfo(x.dtype).tiny)
    return torch.lerp(values.gather(-1, lower), values.gather(-1, upper), ((x - start) / width).clamp_(0, 1)).mT


@dataclass(frozen=True)
class QuantileMap:
    """Equations 1 and 2 of the paper, as the shift that each quantile of the source undergoes."""

    knots: Tensor
    shifts: Tensor

    @classmethod
    def between(cls, source: Tensor, target: Tensor) -> "QuantileMap":
        """Map the quantiles `source` onto `target`. Tied quantiles, as of a dead neuron, share their mean shift."""
        knots = source.mT.contiguous()
        first, beyond = torch.searchsorted(knots, knots), torch.searchsorted(knots, knots, right=True)
        running = torch.nn.functional.pad((target - source).mT.double().cumsum(-1), (1, 0))
        mean_shift = (running.gather(-1, beyond) - running.gather(-1, first)) / (beyond - first)
        return cls(source, mean_shift.mT.to(source.dtype))

    def shift(self, x: Tensor) -> Tensor:
        """How far each value moves. Beyond the source's range it moves as the nearest end does."""
        return interpolate(x.expand(*self.knots.shape[:-2], *x.shape), self.knots, self.shifts)

    def __call__(self, x: Tensor) -> Tensor:
        return x + self.shift(x)


def pool_percentiles(tables: Tensor, shares: Tensor) -> Tensor:
    """The percentiles of several groups of cells taken together, from each group's percentiles and share."""
    if len(tables) == 1:
        return tables[0]
    values = tables.flatten(0, 1).T.contiguous().sort().values.T
    levels = torch.tensor(PERCENTILES, device=tables.device)[:, None].expand(tables.shape[1:])
    below = torch.zeros_like(values)
    for share, table in zip(shares, tables, strict=True):
        below += share * interpolate(values, table, levels)
    return interpolate(levels, below.cummax(0).values, values)
