"""The sources and queries of one treatment as complete arrays, and the distances between their controls."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd

from ntsc._effects.errors import TINY, column_means, moderated
from ntsc._effects.tables import Effects


@dataclass(frozen=True)
class Profiles:
    """The controls of some entries. Where a gene was not measured, the sources' mean stands in."""

    population: np.ndarray
    sample: np.ndarray
    level: np.ndarray
    variance: np.ndarray
    """Between cells; or, where arms have one row, a stand-in from the sources' levels and changes."""
    control_noise: np.ndarray
    has_level: np.ndarray

    def __len__(self) -> int:
        return len(self.level)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))


@dataclass(frozen=True)
class SourceTable(Profiles):
    """Measured entries. `change` and `noise` are 0 for the genes that they did not measure."""

    change: np.ndarray
    noise: np.ndarray
    size: np.ndarray
    treated_variance: np.ndarray
    shared_noise: np.ndarray
    has_change: np.ndarray


def gather(effects: Effects, rows: np.ndarray, wanted: pd.DataFrame) -> tuple[SourceTable, Profiles]:
    """The entries in `rows` as sources, and `wanted` as queries, with their labels coded alike."""
    entries = effects.entries.iloc[rows]
    both = {name: np.concatenate([entries[name], wanted[name]]) for name in ("population", "sample", "control")}
    is_source = slice(len(rows))
    has_change = np.isfinite(effects.change[rows])
    change = np.where(has_change, effects.change[rows], 0)
    level, variance, size = _control_arms(effects, both["control"].astype(int))
    has_level = np.isfinite(level)
    level = np.where(has_level, level, column_means(level[is_source]))
    variance = moderated(variance, size, variance[is_source])
    noise = variance / size[:, None] * has_level
    if not variance.any():
        variance = variance + level[is_source].var(0) + 0.1 * np.mean(change**2)
    variance += 0.01 * variance[is_source].mean() + TINY
    populations, samples = (pd.factorize(both[name])[0] for name in ("population", "sample"))
    profiles = Profiles(populations, samples, level, variance, noise, has_level)

    treated_size = entries["size"].to_numpy(np.float32)
    treated_variance = effects.variance[rows]
    treated_variance = moderated(treated_variance, treated_size, treated_variance)
    shared = np.zeros(1, np.float32) if effects.shared_noise is None else effects.shared_noise
    sources = SourceTable(
        **vars(profiles[is_source]),
        change=change,
        noise=(noise[is_source] + treated_variance / treated_size[:, None]) * has_change,
        size=treated_size,
        treated_variance=treated_variance * has_change,
        shared_noise=np.where(has_change, np.broadcast_to(shared, effects.change.shape)[rows], 0),
        has_change=has_change,
    )
    return sources, profiles[len(rows) :]


def _control_arms(effects: Effects, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape = (len(rows), effects.change.shape[1])
    level = np.full(shape, np.nan, np.float32)
    variance = level.copy()
    size = np.ones(len(rows), np.float32)
    if effects.controls is not None:
        present = rows >= 0
        level[present] = effects.controls.mean[rows[present]]
        variance[present] = effects.controls.variance[rows[present]]
        size[present] = effects.controls.size[rows[present]]
    return level, variance, size


def control_distances(queries: Profiles, sources: Profiles) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances over the genes that each query measured, and the part of them that is sampling noise."""
    share = queries.has_level / np.maximum(queries.has_level.mean(1, keepdims=True, dtype=np.float32), TINY)
    centre = sources.level.mean(0)
    query = queries.level - centre
    source = sources.level - centre
    distance = (share * query**2).sum(1, keepdims=True) - 2 * (share * query) @ source.T + share @ (source**2).T
    noise = (share * queries.control_noise).sum(1, keepdims=True) + share @ sources.control_noise.T
    return np.maximum(distance, noise), noise
