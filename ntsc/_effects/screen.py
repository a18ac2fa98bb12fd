"""Estimates for entries whose population received other treatments, or whose treatment nobody received."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._design.treatment import Treatment
from ntsc._effects.completion import Completion
from ntsc._effects.grid import UNIT, Grid, start_levels
from ntsc._effects.tables import Effects, Estimate
from ntsc._effects.transfer import transfer
from ntsc._effects.verdict import expected_error, judge
from ntsc._tuning.screens import ScreenTuning
from ntsc._tuning.transfer import TransferTuning


class Screen:
    """Nothing is fitted until it is needed."""

    def __init__(
        self, effects: Effects, features: pd.DataFrame | None, tuning: ScreenTuning, transfer_tuning: TransferTuning
    ) -> None:
        self.effects = effects
        self.features = features
        self.tuning = tuning
        self.transfer_tuning = transfer_tuning

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.effects, self.tuning)

    @cached_property
    def completion(self) -> Completion:
        return Completion(self.grid, self.features)

    def complete(self, wanted: pd.DataFrame) -> Estimate:
        """Entries of units that were measured, and entries at dose 0."""
        grid = self.grid
        change, error, noise = np.zeros((3, len(wanted), len(grid.scale)), np.float32)
        weights = sp.lil_matrix((len(wanted), len(grid.size)), dtype=np.float32)
        measured = np.zeros(len(wanted), bool)
        units = grid.units.get_indexer(pd.MultiIndex.from_frame(wanted[UNIT]))
        units[[not each.names for each in wanted["treatment"]]] = -1
        for unit in np.unique(units[units >= 0]):
            rows = np.flatnonzero(units == unit)
            some = wanted.iloc[rows]
            treatments = pd.Index(some["treatment"])
            found = self.completion.predict(unit, treatments)
            change[rows] = self.effects.changes.bounded(start_levels(self.effects, some), found.change)
            error[rows] = found.error_variance
            noise[rows] = found.row_noise / np.maximum(some[["size"]].to_numpy(), 1)
            measured[rows] = treatments.isin(grid.treatments[grid.entry[unit] >= 0])
            weights[rows] = sp.vstack([self._teachers(unit, each) for each in treatments])
        evidence = pd.DataFrame(
            {"measured": measured, "novelty": np.nan, "expected_error": expected_error(change, error, noise)}
        )
        return Estimate(change, error, noise, judge(evidence, self.transfer_tuning), weights.tocsr())

    def transfer(self, wanted: pd.DataFrame, *, answers: bool) -> Estimate:
        """New units under new treatments: each source is completed first, and then transferred like a measurement."""
        effects = self.effects
        sources = effects.entries.drop_duplicates(UNIT)[[*UNIT, "control"]]
        sources = sources.merge(wanted[["treatment"]].drop_duplicates(), how="cross")
        sources["size"] = np.median(self.grid.size)
        found = self.complete(sources)
        variance = found.weights @ np.nan_to_num(effects.variance) / np.maximum(found.weights.sum(1).A, 1e-9)
        completed = replace(
            effects, entries=sources, change=found.change, variance=variance, shared_noise=found.error_variance
        )
        result = transfer(completed, wanted.reset_index(drop=True), self.transfer_tuning, answers=answers)
        return replace(result, weights=result.weights @ found.weights)

    def _teachers(self, unit: int, treatment: Treatment) -> sp.csr_matrix:
        grid = self.grid
        shares = np.zeros(len(grid.treatments))
        if treatment in grid.treatments:
            shares[grid.treatments.get_loc(treatment)] = 1
        else:
            for part in treatment.parts:
                kernels = self.completion.likeness.kernels([part, *grid.treatments])
                near = (kernels["own"] + 1e-3 * kernels["name"] + 1e-6 * kernels.get("features", kernels["any"]))[0, 1:]
                near = np.maximum(near, 0) + 1e-20
                near[near < np.sort(near)[-2:][0]] = 0
                shares += near / near.sum()
        own = grid.entry[unit, grid.treatment] >= 0
        weights = np.where(own, grid.unit == unit, grid.weight / grid.total_weight[grid.treatment])
        return sp.csr_matrix(weights * shares[grid.treatment])
