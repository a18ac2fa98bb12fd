"""A unit's response to any treatment, given those that it received."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ntsc._effects.denoising import own_correction
from ntsc._effects.errors import moderated
from ntsc._effects.screens.components import diagonal, invert, residual_scale
from ntsc._effects.screens.grid import Grid
from ntsc._effects.screens.model import ScreenModel
from ntsc._tuning.transfer import TransferTuning


@dataclass(frozen=True)
class Posterior:
    """Treatments by features."""

    change: np.ndarray
    error_variance: np.ndarray
    row_variance: np.ndarray
    """Between the rows of an arm."""


def posterior(model: ScreenModel, unit: int, treatments: pd.Index, tails: TransferTuning) -> Posterior:
    """For distinct `treatments`, whether or not this unit or any other received them."""
    grid = model.grid
    everything = grid.treatments.append(treatments.difference(grid.treatments, sort=False))
    prior = model.prior(unit, everything)
    own = np.flatnonzero(grid.entry[unit] >= 0)
    entries = grid.entry[unit, own]
    noise = prior.row_noise / grid.size[entries, None].astype(np.float32)
    precision = invert(prior.covariance[:, own[:, None], own] + noise * np.eye(len(own)) + grid.control_noise(entries))

    residual = grid.standard(grid.change[entries], grid.groups) - prior.mean[:, own]
    mix = np.zeros_like(prior.mean) if prior.others is None else prior.others.mix(own, precision, residual)
    solved = precision @ (residual - mix[:, own])
    squares = (residual * solved).sum(1, keepdims=True).clip(0)
    scale = np.float32(prior.calibration) * residual_scale(squares, len(own), grid.tuning)

    at = everything.get_indexer(treatments)
    cross = prior.covariance[:, at[:, None], own]
    change = prior.mean[:, at] + mix[:, at] + cross @ solved
    variance = (diagonal(prior.covariance)[:, at] - (cross @ precision * cross).sum(2, keepdims=True)).clip(0)
    if grid.groups.shape[1] > 1:
        # Within a group, the features that a treatment moves are the less certain.
        energy = np.square(change) + variance + 1e-12
        variance = variance * (1 + grid.tuning.prominence * (energy / energy.mean(2, keepdims=True) - 1))
    row_variance = _row_variance(grid, entries, grid.plain(prior.row_noise * scale, 2))
    found = Posterior(grid.plain(change), grid.plain(variance * scale, 2), row_variance.repeat(len(at), 0))

    rows = np.flatnonzero(np.isin(at, own))
    if len(rows):
        places = np.searchsorted(own, at[rows])
        left_out = 1 / diagonal(precision)[:, places]
        signal = (left_out - noise[:, places]).clip(1e-3 * left_out)
        surprise = grid.plain(solved[:, places] * left_out)
        gain = grid.plain(np.broadcast_to(signal / left_out, (*signal.shape[:2], scale.shape[2])), 0)
        _denoise(found, rows, entries[places], surprise, grid.plain(signal * scale, 2), gain, grid, tails)
    return found


def _row_variance(grid: Grid, entries: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """That of the unit's own cells. For other rows, the `fitted` one."""
    if grid.effects.rows != "cells":
        return fitted
    variance = moderated(grid.effects.variance[entries], grid.size[entries], grid.row_variance[None])
    return variance.mean(0, keepdims=True).astype(np.float32)


def _denoise(
    found: Posterior,
    rows: np.ndarray,
    entries: np.ndarray,
    surprise: np.ndarray,
    signal: np.ndarray,
    gain: np.ndarray,
    grid: Grid,
    tails: TransferTuning,
) -> None:
    """Weigh the measured `rows` by their own noise and with heavy tails, so that a lone large change survives.

    `surprise` is each measurement less its prediction from all others, of which the normal model kept the share `gain`.
    `signal` is the variance of that prediction's error.
    """
    size = grid.size[entries, None].astype(np.float32)
    total = signal / gain
    if np.isfinite(grid.row_variance).any():
        found.row_variance[rows] = moderated(grid.effects.variance[entries], size[:, 0], grid.row_variance[None])
        noise = found.row_variance[rows] / size
    else:
        # Without repeats, only what sets an entry apart from other units' can be suspected of being noise.
        noise = total * (grid.tuning.unrepeated_noise * (1 - 1 / grid.count[grid.treatment[entries], None])).astype("f")
        found.row_variance[rows] = np.maximum(found.row_variance[rows], noise)
    normal_variance = signal * (1 - gain)
    if grid.effects.rows != "cells":
        signal = np.maximum(total - noise, 0.1 * signal)
    surprise_seen = np.where(np.isnan(grid.effects.change[entries]), np.nan, surprise)
    correction, variance = own_correction(surprise_seen, signal, noise, tails)
    found.change[rows] += correction - gain * surprise
    # The rest of the normal model's variance is that of the controls' noise.
    found.error_variance[rows] = variance + np.maximum(found.error_variance[rows] - normal_variance, 0)
