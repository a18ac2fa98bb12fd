"""Measured entries laid out as units by treatments. A unit is a population within a sample."""

from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._effects.errors import column_means
from ntsc._effects.tables import Controls, Effects
from ntsc._tuning.screens import ScreenTuning

UNIT = ["population", "sample"]


def averaging(groups: np.ndarray, weights: np.ndarray) -> sp.csr_matrix:
    """The matrix that takes the weighted mean of the rows of each group."""
    shares = weights / np.bincount(groups, weights)[groups]
    return sp.csr_matrix((shares, (groups, np.arange(len(groups)))), dtype=np.float32)


def mean_of_known(weights: sp.csr_matrix, values: np.ndarray) -> np.ndarray:
    """Weighted means that skip NaN, and are NaN where nothing is left."""
    means = weights @ values
    gaps = np.flatnonzero(np.isnan(means).any(0))
    known = np.isfinite(values[:, gaps])
    with np.errstate(invalid="ignore"):
        means[:, gaps] = weights @ np.where(known, values[:, gaps], 0) / (weights @ known)
    return means


def reliability(size: np.ndarray) -> np.ndarray:
    """Arms much smaller than is usual count less, and large ones hardly more: populations differ anyway."""
    return size / (size + 0.5 * np.median(size))


def pool_samples(effects: Effects) -> tuple[Effects, sp.csr_matrix]:
    """Each population's mean over its samples, and the weights that give it. Rows of controls keep their numbers."""
    entries = effects.entries
    size = entries["size"].to_numpy(float)
    groups = entries.groupby(["population", "treatment"], sort=False, observed=True).ngroup().to_numpy()
    weights = averaging(groups, reliability(size))
    pooled = entries.iloc[np.unique(groups, return_index=True)[1]].assign(sample="").reset_index(drop=True)
    change = mean_of_known(weights, effects.change)
    variance = mean_of_known(weights, effects.variance)
    pooled["size"] = 1 / (weights.power(2) @ (1 / size))
    if effects.rows != "cells":
        count = np.bincount(groups)[:, None]
        between = mean_of_known(weights, (effects.change - change[groups]) ** 2) / np.maximum(count - 1, 1)
        variance = np.where(count > 1, between * pooled[["size"]].to_numpy(), variance).astype(np.float32)

    controls = effects.controls
    if controls is not None:
        rows = entries["control"].to_numpy()
        kinds = pd.Series(rows).groupby(groups).agg(frozenset)
        codes = pd.factorize(kinds)[0]
        mix = weights[np.unique(codes, return_index=True)[1]]
        pooled["control"] = len(controls.size) + codes
        controls = with_pooled_controls(controls, mix, rows)
    shared = effects.shared_noise
    shared = None if shared is None else weights @ np.broadcast_to(shared, effects.change.shape)
    return Effects(pooled, change, variance, controls, effects.changes, effects.rows, shared), weights


def with_pooled_controls(controls: Controls, mix: sp.csr_matrix, rows: np.ndarray) -> Controls:
    """`controls`, followed by each `mix` of their `rows`."""
    return Controls(
        np.concatenate([controls.size, 1 / (mix.power(2) @ (1 / controls.size[rows]))]),
        np.concatenate([controls.mean, mean_of_known(mix, controls.mean[rows])]),
        np.concatenate([controls.variance, mean_of_known(mix, controls.variance[rows])]),
    )


def start_levels(effects: Effects, table: pd.DataFrame) -> np.ndarray:
    """The control means of the rows of `table`, NaN where there are none."""
    rows = table["control"].to_numpy()
    if effects.controls is None:
        return np.broadcast_to(np.float32(np.nan), (len(rows), effects.change.shape[1]))
    return np.where(rows[:, None] >= 0, effects.controls.mean[rows], np.nan)


class Grid:
    """The measured entries by unit and treatment, with the features in groups of like reliability."""

    def __init__(self, effects: Effects, tuning: ScreenTuning) -> None:
        self.effects = effects
        self.tuning = tuning
        entries = effects.entries
        self.unit, self.units = pd.MultiIndex.from_frame(entries[UNIT]).factorize(sort=True)
        codes, seen = pd.factorize(entries["treatment"])
        self.treatments = pd.Index(sorted(seen), dtype=object)
        self.treatment = self.treatments.get_indexer(seen)[codes]
        self.entry = np.full((len(self.units), len(self.treatments)), -1)
        self.entry[self.unit, self.treatment] = np.arange(len(entries))
        self.size = entries["size"].to_numpy(float)
        self.control = entries["control"].to_numpy()
        self.control_size = np.inf + self.size if effects.controls is None else effects.controls.size[self.control]
        self.weight = reliability(self.size)

        by_treatment = averaging(self.treatment, self.weight)
        self.mean = np.nan_to_num(mean_of_known(by_treatment, effects.change))
        self.change = effects.change
        if np.isnan(self.change.sum()):
            self.change = np.where(np.isnan(self.change), self.mean[self.treatment], self.change)
        self.count = np.bincount(self.treatment)
        self.total_weight = np.bincount(self.treatment, self.weight)

        power = np.einsum("eg,eg->g", self.change, self.change) / len(entries)
        self.scale = np.sqrt(power + 0.01 * power.mean() + 1e-20).astype(np.float32)
        noise = np.nan_to_num(self.row_variance) * (effects.rows == "cells") / self.scale**2
        signal = np.maximum(power / self.scale**2 - noise * self.sampling.mean(), 0.02 * power / self.scale**2) + 1e-6
        self.groups = self._grouped(signal if effects.rows == "cells" else np.square(self.mean / self.scale).mean(0))
        # For each group: the mean square of true changes, and the variance of a cell. Other rows' noise is fitted.
        self.signal, self.noise = (each[self.groups].mean(1, np.float32)[:, None, None] for each in (signal, noise))
        per_group = tuning.value_budget // (len(self.groups) * self.entry[: tuning.most_references].size)
        self.stride = -(-self.groups.shape[1] // max(per_group, 1))
        self.learned = self.groups[:, :: self.stride]

    @cached_property
    def row_variance(self) -> np.ndarray:
        """Each feature's variance between the rows of an arm, pooled. NaN where no arm has two."""
        repeated = np.flatnonzero(self.size > 1)
        repeated = repeated[:: len(repeated) // 1000 + 1]
        weights = sp.csr_matrix(self.weight[None, repeated] / self.weight[repeated].sum())
        variance = mean_of_known(weights, self.effects.variance[repeated])[0]
        return variance if len(repeated) else variance + np.nan

    @cached_property
    def sampling(self) -> np.ndarray:
        """What turns the variance of a cell into that of each entry's change."""
        return 1 / self.size + 1 / self.control_size

    @cached_property
    def is_shared(self) -> np.ndarray:
        """For each treatment, whether several units received it at some dose and time. Only those compare units."""
        labels = pd.factorize(self.treatments.map(lambda each: each.label))[0]
        return pd.Series(self.unit).groupby(labels[self.treatment]).nunique().to_numpy()[labels] > 1

    @cached_property
    def has_combinations(self) -> bool:
        return any(len(each.names) > 1 for each in self.treatments)

    @cached_property
    def levels(self) -> np.ndarray | None:
        """Each unit's control means of the `learned` features, about those of all units."""
        if self.effects.controls is None:
            return None
        arms, codes = np.unique(self.control, return_inverse=True)
        of_entry = sp.csr_matrix((np.ones(len(codes), np.float32), (np.arange(len(codes)), codes)))
        levels = mean_of_known(averaging(self.unit, self.weight) @ of_entry, self.effects.controls.mean[arms])
        levels = np.nan_to_num(levels - column_means(levels))[:, self.learned.ravel()]
        # Features that vary much count more, but do not decide alone.
        return levels / np.sqrt(levels.std(0) + 1e-9)

    @cached_property
    def learning(self) -> np.ndarray:
        """The standardised changes of the `learned` features: groups by entries by features."""
        return self.standard(self.change, self.learned)

    @cached_property
    def spread(self) -> np.ndarray:
        """For each group, the variance between units under one treatment."""
        deviations = self.learning - self.standard(self.mean, self.learned)[:, self.treatment]
        squares = np.einsum("beg,beg->b", deviations, deviations) / self.learned.shape[1]
        prior = 0.5 * np.square(self.learning).mean((1, 2)) + 1e-6
        return ((squares + prior) / (len(self.size) - len(self.treatments) + 1))[:, None, None].astype(np.float32)

    def standard(self, values: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Rows of `values` on the standard scale, as groups by rows by `features`."""
        return np.ascontiguousarray((np.take(values, features, 1) / self.scale[features]).swapaxes(0, 1))

    def plain(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        """The inverse of `standard`, for all groups. Variances have the `power` 2."""
        places = np.unique(self.groups, return_index=True)[1]
        flat = values.swapaxes(0, 1).reshape(values.shape[1], self.groups.size)
        return np.take(flat, places, 1).astype(np.float32) * self.scale**power

    def control_noise(self, entries: np.ndarray) -> np.ndarray:
        """Changes against the same control cells share their noise, which is no effect of any treatment."""
        rows = self.control[entries]
        return self.noise * ((rows[:, None] == rows) / self.control_size[entries]).astype(np.float32)

    def _grouped(self, signal: np.ndarray) -> np.ndarray:
        """Equal groups of features, in the order of their `signal`. A few features are in two, to fill them up."""
        most = np.clip(self.tuning.group_budget // len(self.treatments) ** 2, 1, self.tuning.most_groups)
        length = -(-len(signal) // most)
        count = -(-len(signal) // length)
        places = np.linspace(0, len(signal) - 1, count * length).round().astype(int)
        return np.sort(np.argsort(signal)[places].reshape(count, -1))
