"""A unit's response to any treatment, given its measured ones: a Gaussian process over treatments.

Its mean and part of its covariance come from the other units alone, so that no measurement counts twice.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ntsc._effects.components import Components, Observed, diagonal, fit_components, invert, residual_scale
from ntsc._effects.grid import Grid
from ntsc._effects.likeness import PRIORS, Likeness
from ntsc._effects.references import References


@dataclass(frozen=True)
class Posterior:
    """Rows are the treatments asked for."""

    change: np.ndarray
    error_variance: np.ndarray
    row_noise: np.ndarray
    """The variance between the rows of an arm."""


class Completion:
    """The model of one grid."""

    def __init__(self, grid: Grid, features: pd.DataFrame | None) -> None:
        self.grid = grid
        self.tuning = grid.tuning
        energy = np.square(grid.learning).mean((0, 2))
        energy = np.maximum(
            energy - grid.noise.mean() * (1 / grid.size + 1 / grid.control_size(np.arange(len(energy)))), 0
        )
        energy = np.bincount(grid.treatment, grid.weight * energy) / grid.total_weight
        self.likeness = Likeness.of(grid.treatments, energy, features)
        self.signal = np.maximum(1 - grid.noise * grid.sampling, 0.02).astype(np.float32)[:, None, None]
        if any(len(each.names) > 1 for each in grid.treatments):
            self.likeness = min(
                (replace(self.likeness, loading=loading) for loading in self.tuning.loadings),
                key=lambda each: self._fit_alone(each).deviance + (np.log(each.loading) / 0.3) ** 2,
            )

    @cached_property
    def samples(self) -> list[tuple[int, np.ndarray]]:
        """The units, and a run of the treatments of each, on which variances are fitted."""
        seen = self.grid.entry >= 0
        order = np.argsort(-seen.sum(1), kind="stable")
        rng = np.random.default_rng(0)
        chosen = []
        for unit in order[:: -(-len(order) // self.tuning.fitted_units)]:
            own = np.flatnonzero(seen[unit])
            start = rng.integers(max(len(own) - self.tuning.fitted_treatments, 0) + 1)
            chosen.append((unit, own[start : start + self.tuning.fitted_treatments]))
        return chosen

    @cached_property
    def alone(self) -> Components:
        """The model of a unit that knows of no other."""
        return self._fit_alone(self.likeness)

    @cached_property
    def together(self) -> Components:
        """The model of how a unit departs from the others."""
        units = []
        for unit, own in self.samples:
            prior = self.likeness.kernels(self.grid.treatments[own])
            others = self._references(unit, own, prior)
            kernels = self._scaled(prior, others.spread * self.signal) | others.kernels(self.signal)
            observed = self._observed(unit, own, kernels, others.spread)
            units.append(
                replace(observed, fixed=observed.fixed + others.unknown, guesses=others.guesses(self.grid.learned))
            )
        slopes = np.eye(len(units[0].guesses))[0]
        return fit_components(units, self._priors(units), slopes, self.tuning)

    def predict(self, unit: int, treatments: pd.Index) -> Posterior:
        """The `treatments` of a unit, whether or not it or anyone received them."""
        grid = self.grid
        everything = grid.treatments.append(treatments.difference(grid.treatments, sort=False))
        own = np.flatnonzero(grid.entry[unit] >= 0)
        at = everything.get_indexer(treatments)
        entries = grid.entry[unit, own]
        prior = self.kernels if len(everything) == len(grid.treatments) else self.likeness.kernels(everything)
        change = grid.standard(grid.change[entries], grid.groups)
        if len(grid.units) > 1:
            model = self.together
            others = self._references(unit, np.arange(len(everything)), prior)
            spread = others.spread
            kernels = self._scaled(prior, spread * self.signal) | others.kernels(self.signal)
            covariance = model.covariance(kernels) + others.unknown
            mean = np.tensordot(model.slopes, others.guesses(grid.groups), 1)
        else:
            model = self.alone
            spread = np.ones_like(self.signal)
            covariance = model.covariance(self._scaled(prior, self.signal))
            mean = np.zeros((len(change), len(everything), change.shape[2]), np.float32)

        row_noise = grid.noise[:, None, None] + model.weights.get("noise", 0) * spread * np.median(grid.size)
        shared = self._control_noise(entries)
        precision = invert(covariance[:, own[:, None], own] + row_noise * np.diag(1 / grid.size[entries]) + shared)
        if len(grid.units) > 1:
            mean += others.mix(own, precision, change - mean[:, own])
        residual = change - mean[:, own]
        solved = precision @ residual
        scale = model.calibration * residual_scale((residual * solved).sum(1, keepdims=True), len(own), self.tuning)
        cross = covariance[:, at[:, None], own]
        variance = diagonal(covariance)[:, at] - (cross @ precision * cross).sum(2, keepdims=True)
        return Posterior(
            grid.plain(mean[:, at] + cross @ solved),
            grid.plain(variance.clip(0) * scale, 2),
            grid.plain(row_noise * scale, 2)[0],
        )

    @cached_property
    def kernels(self) -> dict[str, np.ndarray]:
        return self.likeness.kernels(self.grid.treatments)

    def _references(self, unit: int, treatments: np.ndarray, prior: dict[str, np.ndarray]) -> References:
        def covariance() -> np.ndarray:
            return self.alone.covariance(self._scaled(prior, self.signal))

        def noise() -> np.ndarray:
            return self.grid.noise[:, None, None] * self.grid.sampling + self.alone.weights.get("noise", 0)

        return References(self.grid, unit, treatments, covariance, noise)

    def _fit_alone(self, likeness: Likeness) -> Components:
        units = [
            self._observed(unit, own, self._scaled(likeness.kernels(self.grid.treatments[own]), self.signal), 1.0)
            for unit, own in self.samples
        ]
        return fit_components(units, self._priors(units), np.zeros(0), self.tuning)

    def _observed(self, unit: int, own: np.ndarray, kernels: dict[str, np.ndarray], spread: object) -> Observed:
        grid = self.grid
        entries = grid.entry[unit, own]
        each = np.diag(1 / grid.size[entries]).astype(np.float32)
        if grid.effects.rows != "cells":
            kernels = kernels | {"noise": spread * each * np.median(grid.size)}
        fixed = grid.noise[:, None, None] * each + self._control_noise(entries)
        change = grid.learning[:, entries]
        return Observed(kernels, fixed.astype(np.float32), change, np.zeros((0, *change.shape), np.float32))

    def _control_noise(self, entries: np.ndarray) -> np.ndarray:
        """Changes against the same control cells share their noise, which is no effect of any treatment."""
        rows = self.grid.effects.entries["control"].to_numpy()[entries]
        return self.grid.noise[:, None, None] * ((rows[:, None] == rows) / self.grid.control_size(entries))

    def _scaled(self, kernels: dict[str, np.ndarray], scale: np.ndarray) -> dict[str, np.ndarray]:
        without = set(self.tuning.without)
        return {name: kernel * scale for name, kernel in kernels.items() if not without & set(name.split())}

    def _priors(self, units: list[Observed]) -> dict[str, float]:
        names = dict.fromkeys(["partner", "interaction", *(name for unit in units for name in unit.kernels)])
        names |= {f"{a} {b}": None for a in ("partner", "interaction") for b in ("drift", "wave")}
        return {name: PRIORS.get(name.split()[0], 0.1) for name in names}
