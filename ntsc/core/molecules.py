"""Carrying out a change of RNA expression by adding and removing whole molecules."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ntsc._cells import Cells, Matrix, csr_from_positions, molecule_counts, per_entry

OWN_LEVEL = 0.7
"""How far a cell that already has more of a gene also gains more of it."""
BURSTINESS = 0.5
"""The scale of the logistic noise in the log of each gain."""
SEARCH_RANGE, SEARCH_STEPS = 4.0, 10


def uniform_pairs(cell_keys: Tensor, gene_keys: Tensor) -> tuple[Tensor, Tensor]:
    """Two uniform draws in (0, 1) for each cell and gene, hashed from their int32 keys and from nothing else."""
    bits = (cell_keys[:, None] ^ gene_keys).mul_(0x2C1B3C6D)
    bits = bits.bitwise_xor_(bits >> 15).mul_(0x297A2D39)
    bits = bits.bitwise_xor_(bits >> 14).mul_(0x45D9F3B)
    coarse = (bits & 0x3FF).float().add_(0.5).mul_(2.0**-10)
    return (bits >> 10).float().add_(2.0**21 + 0.5).mul_(2.0**-22), coarse


@dataclass(frozen=True)
class MoleculeStep:
    """Moves each gene's mean from `start` to `goal`, with a strength that is solved once for a population."""

    start: Tensor
    goal: Tensor
    library: float
    """A whole cell's worth before the logarithm, which no gain may take a gene beyond."""
    gene_keys: Tensor
    scatter: Tensor
    """How much of their full scatter between cells the gains have."""
    strength: Tensor

    @classmethod
    def solve(
        cls,
        cells: Cells,
        lean: Tensor,
        start: Tensor,
        goal: Tensor,
        *,
        variance: Tensor,
        library: float,
        gene_keys: Tensor,
    ) -> "MoleculeStep":
        """Find by bisection the strength at which the draws of `cells` change each mean as much as is wanted.

        `lean` is, for each cell and gene, how much more than average the network expects the cell to have.
        """
        # Strongly induced genes saturate, so their gains may scatter only as far as the expected `variance` allows.
        full = (lean.square().mean(0) + (BURSTINESS * math.pi) ** 2 / 3) * (-goal).expm1().square()
        scatter = (variance / full.clamp(min=1e-20)).sqrt().clamp(0.1, 1)
        step = cls(start, goal, library, gene_keys, scatter, torch.zeros_like(start))
        level, base, push, worth, most = step._prepare(cells, lean)
        wanted, sign = (goal - start).abs(), (goal - start).sign()
        gained = (goal.expm1() - start.expm1()) / (push * worth).mean(0).clamp(min=1e-20)
        guess = torch.where(goal > start, gained, wanted / start.clamp(min=1e-20))
        # Half a molecule's worth of pull towards the guess decides for genes that these cells hardly show.
        anchor = 0.5 * float(np.log1p(cells.unit.mean())) / len(cells)
        before, factor, scratch = level.mean(0), torch.ones_like(start), torch.empty_like(base)
        for halving in range(1, SEARCH_STEPS + 1):
            counts = torch.addcmul(base, push, guess * factor, out=scratch).clamp_(max=most).floor_().clamp_(min=0)
            achieved = (counts.mul_(worth).log1p_().mean(0) - before) * sign
            short = achieved + anchor * factor.log() < wanted
            factor = factor * torch.where(short, 1.0, -1.0).mul_(SEARCH_RANGE / 2**halving).exp_()
        return replace(step, strength=guess * factor)

    def __call__(self, cells: Cells, lean: Tensor) -> Matrix:
        """The edited cells, on the log scale."""
        _, base, push, worth, most = self._prepare(cells, lean)
        counts = base.addcmul_(push, self.strength).clamp_(max=most).view(-1)
        positions = _flat_nonzero(counts >= 1)
        values = counts[positions].floor_().mul_(worth.view(-1)[positions]).log1p_()
        return csr_from_positions(values.cpu().numpy(), positions.cpu().numpy(), cells.x.shape)

    def _prepare(self, cells: Cells, lean: Tensor) -> tuple[Tensor, ...]:
        """Tables such that a count becomes ``floor(min(base + strength * push, most))``, of molecules of `worth`."""
        x, device = cells.x, lean.device
        stored = (per_entry(x, np.arange(len(cells)) * x.shape[1]) + x.indices, x.data, molecule_counts(cells))
        positions, values, counts = (torch.as_tensor(array, device=device) for array in stored)
        unit = torch.as_tensor(cells.unit, device=device)[:, None]
        level = torch.zeros_like(lean).put_(positions, values)
        worth = unit.expand_as(lean).contiguous().put_(positions, values.expm1() / counts)

        keys = torch.as_tensor((cells.key >> np.uint64(7)).astype(np.int32), device=device)
        base, burst = uniform_pairs(keys, self.gene_keys)
        rises = self.goal > self.start
        losses = -counts * (-lean.view(-1)[positions]).clamp_(-1.5, 1.5).exp_()
        expected = torch.add(lean, level, alpha=OWN_LEVEL).mul_(self.scatter)
        expected.add_(self.goal - OWN_LEVEL * self.start * self.scatter)
        push = expected.clamp_(0, 20).exp_().add_(0.02 * self.goal - 1)
        push.mul_(burst.logit_().mul_(BURSTINESS * self.scatter).exp_()).mul_(rises.float()).mul_(
            torch.where(unit > 0, 1 / unit, 0)
        )
        push.put_(positions, losses * ~rises[positions % x.shape[1]], accumulate=True)
        base.put_(positions, counts, accumulate=True)
        return level, base, push, worth, base.amax(1, keepdim=True).maximum(self.library / unit)


def _flat_nonzero(mask: Tensor) -> Tensor:
    # numpy scans a mask several times faster than torch does on the CPU.
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.device.type == "cpu" else mask.nonzero()[:, 0]
