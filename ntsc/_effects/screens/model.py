"""The prior on a unit's responses to all treatments: a Gaussian process, in which features are repeats.

Its mean and part of its covariance come from the other units alone, so that no measurement counts twice.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ntsc._effects.screens.components import Components, Observed, fit_components
from ntsc._effects.screens.grid import Grid
from ntsc._effects.screens.likeness import TreatmentLikeness
from ntsc._effects.screens.references import References


@dataclass(frozen=True)
class Prior:
    """Arrays are groups of features by treatments by features or treatments, on the standard scale."""

    mean: np.ndarray
    covariance: np.ndarray
    row_noise: np.ndarray
    """The variance between the rows of an arm."""
    calibration: float
    others: References | None


class ScreenModel:
    """The variances that the units of one grid share."""

    def __init__(self, grid: Grid, features: pd.DataFrame | None) -> None:
        self.grid = grid
        self.tuning = grid.tuning
        # The signal in each entry, with each group of features weighted by how clearly it shows one.
        share = (grid.signal / (grid.signal + grid.noise * grid.sampling.mean()))[:, 0, 0]
        energy = np.maximum(share @ (np.square(grid.learning).mean(2) - grid.noise[:, 0] * grid.sampling), 0)
        energy = np.bincount(grid.treatment, grid.weight * energy) / grid.total_weight
        self.likeness = TreatmentLikeness.of(grid.treatments, energy, features)
        self.likeness = replace(self.likeness, loading=self._loading())

    def prior(self, unit: int, treatments: pd.Index) -> Prior:
        """`treatments` start with the grid's. The unit -1 is one that received none of them."""
        grid = self.grid
        likeness = self._measured if len(treatments) == len(grid.treatments) else self.likeness.kernels(treatments)
        if len(grid.units) == 1:
            mean = np.zeros((len(grid.groups), len(treatments), grid.groups.shape[1]), np.float32)
            covariance = self.alone.covariance(self._scaled(likeness, self.grid.signal))
            return Prior(mean, covariance, self._row_noise(self.alone, self.grid.signal), self.alone.calibration, None)
        others, kernels = self._compared(unit, np.arange(len(treatments)), likeness)
        model = self.together
        mean = np.einsum("br,brtg->btg", model.slopes, self._guesses(others, grid.groups))
        own = np.flatnonzero((grid.entry[unit] >= 0) & grid.is_shared & (unit >= 0))[: self.tuning.fitted_treatments]
        if len(own):
            model = self._adapted(model, others, kernels, own, mean)
            mean *= model.slopes[..., None]
        covariance = model.covariance(kernels) + others.unknown
        return Prior(mean, covariance, self._row_noise(model, grid.spread), model.calibration, others)

    @cached_property
    def alone(self) -> Components:
        """The model of a unit that knows of no other."""
        return self._fit_alone(self.likeness, self._sampled(self.grid.entry >= 0))

    @cached_property
    def together(self) -> Components:
        """The model of how a unit departs from the others."""
        shared = self.grid.is_shared
        tuning = self.tuning if shared.any() else replace(self.tuning, steps=0)
        units = []
        for unit, own in self._sampled((self.grid.entry >= 0) & (shared | ~shared.any())):
            others, kernels = self._compared(unit, own, self.likeness.kernels(self.grid.treatments[own]))
            observed = self._observed(others.own, kernels, self.grid.spread)
            guesses = self._guesses(others, self.grid.learned)
            units.append(replace(observed, fixed=observed.fixed + others.unknown, guesses=guesses))
        return fit_components(units, self._priors(units), np.eye(guesses.shape[1])[0], tuning)

    @cached_property
    def _measured(self) -> dict[str, np.ndarray]:
        return self.likeness.kernels(self.grid.treatments)

    def _sampled(self, seen: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """The units on which variances are fitted, each with a run of its treatments, so that doses stay together."""
        order = np.argsort(-seen.sum(1), kind="stable")[: seen.any(1).sum()]
        order = order[:: 1 + max(len(order) - 1, 0) // self.tuning.fitted_units]
        chosen = []
        for unit, place in zip(order, np.linspace(0, 1, len(order)), strict=True):
            own = np.flatnonzero(seen[unit])
            length = self.tuning.fitted_treatments * max(1, 4 // len(order))
            start = round(place * max(len(own) - length, 0))
            chosen.append((unit, own[start : start + length]))
        return chosen

    def _loading(self) -> float:
        """How much of each part shows in a combination, from those whose parts were measured alone too."""
        treatments = self.grid.treatments
        whole = [each for each in treatments if len(each.names) > 1 and all(part in treatments for part in each.parts)]
        telling = treatments.isin([*whole, *(part for each in whole for part in each.parts)])
        samples = self._sampled((self.grid.entry >= 0) & telling)

        def cost(loading: float) -> float:
            fitted = self._fit_alone(replace(self.likeness, loading=loading), samples)
            return fitted.deviance + self.tuning.departure_cost * (loading != 1)

        return min(self.tuning.loadings, key=cost) if whole else 1.0

    def _fit_alone(self, likeness: TreatmentLikeness, samples: list[tuple[int, np.ndarray]]) -> Components:
        units = []
        for unit, own in samples:
            kernels = self._scaled(likeness.kernels(self.grid.treatments[own]), self.grid.signal)
            units.append(self._observed(self.grid.entry[unit, own], kernels, self.grid.signal))
        return fit_components(units, self._priors(units), np.zeros(0), self.tuning)

    def _adapted(
        self, model: Components, others: References, kernels: dict[str, np.ndarray], own: np.ndarray, mean: np.ndarray
    ) -> Components:
        """The model with a factor on each variance, and a slope on the `mean`, from the unit's `own` treatments."""
        block = np.s_[:, own[:, None], own]
        weighted = {name: model.weights[name] * kernel[block] for name, kernel in kernels.items()}
        observed = self._observed(others.own[own], weighted, self.grid.spread * model.weights.get("noise", 0))
        guess = mean[:, None, own, :: self.grid.stride]
        observed = replace(observed, fixed=observed.fixed + others.unknown[block], guesses=guess)
        tuning = replace(self.tuning, prior_count=self.tuning.unit_count, group_count=1e6, steps=4)
        factors = fit_components([observed], dict.fromkeys(observed.kernels, 1.0), np.ones(1), tuning)
        weights = {name: weight * factors.weights.get(name, 1) for name, weight in model.weights.items()}
        return replace(model, weights=weights, slopes=factors.slopes)

    def _compared(
        self, unit: int, treatments: np.ndarray, likeness: dict[str, np.ndarray]
    ) -> tuple[References, dict[str, np.ndarray]]:
        def alone() -> tuple[np.ndarray, np.ndarray]:
            # What looks like noise to a lone unit is in part the treatment's own, and shared by all units.
            rough = self.tuning.rough_share * self.alone.weights.get("noise", 0) * self.grid.signal
            covariance = self.alone.covariance(self._scaled(likeness, self.grid.signal)) + rough * np.diag(
                likeness["offset"].diagonal()
            )
            return covariance, self._row_noise(self.alone, self.grid.signal) / np.median(self.grid.size) - rough

        share = self.grid.signal / (self.grid.signal + self.grid.noise * np.float32(self.grid.sampling.mean()))
        others = References(self.grid, unit, treatments, alone)
        kernels = self._scaled(likeness, self.grid.spread * share)
        return others, kernels | self._scaled(others.kernels(), share)

    def _guesses(self, others: References, features: np.ndarray) -> np.ndarray:
        guesses = others.guesses(features)
        return np.stack([guess for name, guess in guesses.items() if self._is_used(name)] or [0 * guesses["mean"]], 1)

    def _observed(self, entries: np.ndarray, kernels: dict[str, np.ndarray], spread: np.ndarray | float) -> Observed:
        grid = self.grid
        each = np.diag(1 / grid.size[entries]).astype(np.float32)
        if grid.effects.rows != "cells":
            kernels = kernels | {"noise": spread * each * np.median(grid.size)}
        change = grid.learning[:, entries]
        return Observed(kernels, grid.noise * each + grid.control_noise(entries), change, change[:, None][:, :0])

    def _row_noise(self, model: Components, spread: np.ndarray | float) -> np.ndarray:
        return self.grid.noise + model.weights.get("noise", 0) * spread * float(np.median(self.grid.size))

    def _is_used(self, name: str) -> bool:
        return set(self.tuning.without).isdisjoint(name.split())

    def _scaled(self, kernels: dict[str, np.ndarray], scale: np.ndarray) -> dict[str, np.ndarray]:
        return {name: kernel * scale for name, kernel in kernels.items() if self._is_used(name)}

    def _priors(self, units: list[Observed]) -> dict[str, float]:
        """Those of combinations are kept even where none was measured."""
        unseen = [f"{name}{course}" for name in ("partner", "interaction") for course in ("", " drift", " wave")]
        names = [*unseen, *(name for unit in units for name in unit.kernels)]
        return {name: dict(self.tuning.priors)[name.split()[0]] for name in names}
