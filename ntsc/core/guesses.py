"""Simple guesses at how each gene of a query will change, which a regression then blends.

Each function takes the query's controls (one arm), the sources' two arms and the sources' weights, and returns
levels by genes by guesses. `Guesses.prior` is the blend used where the sources cannot teach a better one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ntsc.core.arms import MIN_CELLS, Arms
from ntsc.core.transport import interpolate

TINY = 1e-12
# Log-normalised means well below this are alike: practically off.
OFF = 0.05


@dataclass(frozen=True)
class Guesses:
    make: Callable[[Arms, Arms, Arms, Tensor], Tensor]
    prior: tuple[float, ...]
    stiffness: float
    """The ridge penalty that holds the blend at its prior."""


def guess_means(own: Arms, before: Arms, after: Arms, weights: Tensor) -> Tensor:
    """For molecules: rises add to a gene's log mean, falls scale it, and the query's own sampling noise goes."""
    level, noise = own.mean[0], before.noise + after.noise
    # Each gene also listens to the sources that express it as the query does.
    alike = weights[:, None] * (-2 * ((before.mean + OFF) / (level + OFF)).log().abs()).exp() + TINY
    rises, falls = torch.zeros_like(level), torch.zeros_like(level)
    for share in (weights[:, None], alike / alike.sum(0)):
        start = (share * before.mean).sum(0)
        change = (share * after.mean).sum(0) - start
        change = change * _signal_share(change.square(), 2 * (share.square() * noise).sum(0))
        rises += change.clamp(min=0) / 2
        falls += change.clamp(max=0) * ((level + OFF) / (start + OFF)).clamp(max=3) / 2
    gap = weights @ before.mean - level
    return torch.stack([rises, falls, gap * _noise_share(own, before, weights, gap), gap, level], -1)[None]


def guess_quantiles(own: Arms, before: Arms, after: Arms, weights: Tensor) -> Tensor:
    """For continuous data: the sources' shift at the same rank and at the same value, and a pull to their baseline."""
    profile, noise, shifts = own.profile[0], before.noise + after.noise, after.profile - before.profile
    weights = _discount_outliers(weights, shifts.mean(1), noise.sum(1).mean())
    by_rank = torch.tensordot(weights, shifts, 1)
    # Tied values take the lowest one's shift, so exact zeros stay zeros in this guess.
    by_value = torch.tensordot(weights, interpolate(profile.expand_as(shifts), before.profile, shifts), 1)
    disagreement = weights @ (shifts - by_rank).square().mean(1)
    credible = _signal_share(by_rank.square().mean(0), weights.square() @ noise + disagreement)

    gap = torch.tensordot(weights, before.profile, 1) - profile
    # A marker that responds strongly forgets where it started.
    response = (weights @ (shifts.square().mean(1) - 3 * noise)).clamp(min=0)
    responsive = _signal_share(response, 0.1 * weights @ (before.variance + after.variance))
    mere_noise = _signal_share(own.noise[0], weights @ (before.profile - profile).square().mean(1))
    mere_noise = mere_noise * (own.size >= MIN_CELLS)
    return torch.stack([by_rank * credible, by_value * credible, gap * responsive, gap * mere_noise], -1)


MEANS = Guesses(guess_means, prior=(1, 1, 0.7, 0, 0), stiffness=1.0)
QUANTILES = Guesses(guess_quantiles, prior=(0.5, 0.5, 0.2, 0.5), stiffness=0.08)


def _signal_share(signal: Tensor, noise: Tensor) -> Tensor:
    return signal / (signal + noise).clamp(min=1e-30)


def _noise_share(own: Arms, before: Arms, weights: Tensor, gap: Tensor) -> Tensor:
    """How much of each gene's `gap` to the sources is the query's sampling noise, judged among genes of its level."""
    own_noise = (own.variance[0] + weights @ before.variance) / (2 * own.size)
    noise = own_noise + weights.square() @ before.noise + TINY
    band = (1.5 * (own.mean[0] + gap / 2 + 1e-3).log() + 11).long().clamp(0, 15)
    members = (band[:, None] == torch.arange(16, device=band.device)).double()
    excess = ((gap.square().double() @ members) / (noise.double() @ members + TINY)).float()[band]
    return own_noise / noise / excess.clamp(min=1.05) * (own.size >= MIN_CELLS)


def _discount_outliers(weights: Tensor, changes: Tensor, noise: Tensor) -> Tensor:
    """Reweight towards the geometric median, so that one odd source cannot carry the answer."""
    robust = weights
    for _ in range(4):
        robust = weights * ((changes - robust @ changes).square().sum(1) + noise + 1e-30).rsqrt()
        robust = robust / robust.sum()
    return robust
