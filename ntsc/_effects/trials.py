"""Learning, by leaving sources out, how to blend the predictors and how far the blend errs."""

from functools import cached_property

import numpy as np

from ntsc._effects.errors import HALF_WIDTH, TINY, fit_variance, n_largest, prominence
from ntsc._effects.predictors import Neighbourhood
from ntsc._effects.sources import SourceTable, control_distances
from ntsc._modalities.changes import ChangeRules
from ntsc._tuning.transfer import TransferTuning


class Trials:
    """Some of the `eligible` sources, each predicted without the sources in its group."""

    def __init__(
        self, sources: SourceTable, groups: np.ndarray, eligible: np.ndarray, rules: ChangeRules, tuning: TransferTuning
    ) -> None:
        eligible = np.flatnonzero(eligible)
        affordable = min(tuning.trial_values // sources.change.shape[1], tuning.panel_trials)
        count = min(len(eligible), max(tuning.trials, affordable))
        picks = np.linspace(0, len(eligible) - 1, count)
        rows = eligible[picks.round().astype(int)]
        self.rows = rows
        self.sources = sources
        self.left_out = sources[rows]
        self.allowed = groups[rows, None] != groups
        self.rules = rules
        self.tuning = tuning
        self.distance, self.distance_noise = control_distances(self.left_out, sources)
        self.same_population = self.left_out.population[:, None] == sources.population
        distance = ranked_distance(self.distance, self.allowed, self.same_population, tuning)
        self.neighbourhood = Neighbourhood(self.left_out, sources, distance, tuning)
        self.usable = self.left_out.has_change & (self.neighbourhood.support > 0)
        self.predictors, noise_products = self.neighbourhood.predictors(rules)
        self.products = self._products(noise_products)

    def __len__(self) -> int:
        return len(self.left_out)

    def _products(self, noise_products: np.ndarray) -> np.ndarray:
        """For each trial, the cross products of the predictors and, in the last place, the observed change."""
        table = np.concatenate([self.predictors, self.left_out.change[:, None]], 1) * self.usable[:, None]
        products = (table @ table.swapaxes(1, 2)).astype(float)
        # Noise that raises a control level lowers the observed change, which is no lesson about the response.
        products[:, :-1, -1] += noise_products
        products[:, -1, :-1] += noise_products
        return products

    def blends(self, unseen: np.ndarray) -> np.ndarray:
        """Bayesian regression with genes as observations: a blend without each of the `unseen` sources."""
        counts = self.rows != unseen[:, None]
        prior, deviation = np.transpose(self.tuning.blend)
        blend = np.tile(prior, (len(counts), 1))
        penalty = np.diag(1 / (deviation**2 + TINY))
        number = np.maximum(counts.sum(1, keepdims=True), 1)
        # Two trials only mirror each other.
        worth = self.tuning.trial_count * counts * np.maximum(1 - 1.75 / number, 0)
        for _ in range(2):
            contrast = np.pad(blend, ((0, 0), (0, 1)), constant_values=-1)
            misfit = np.einsum("bi,tij,bj->bt", contrast, self.products, contrast)
            misfit = np.maximum(misfit, 0.01 * self.products[:, -1, -1])
            # A trial counts less the worse it is fitted, but none counts for much more than the usual one.
            usual = (misfit * counts).sum(1, keepdims=True) / number
            pooled = np.tensordot(2 * worth / (misfit + usual + TINY), self.products, 1)
            blend = np.linalg.solve(pooled[:, :-1, :-1] + penalty, pooled[:, :-1, -1:] + penalty @ prior[:, None])[
                ..., 0
            ]
        return blend.astype(np.float32)

    @cached_property
    def change(self) -> np.ndarray:
        """Each trial's prediction, by a blend that did not see it."""
        blends = self.blends(self.rows)
        start = np.where(self.left_out.has_level, self.left_out.level, np.nan)
        return self.rules.bounded(start, (blends[:, None] @ self.predictors)[:, 0])

    @cached_property
    def residuals(self) -> np.ndarray:
        return (self.left_out.change - self.change) * self.usable

    @cached_property
    def terms(self) -> np.ndarray:
        return self.neighbourhood.error_terms(self.change) * self.usable

    @cached_property
    def error_weights(self) -> np.ndarray:
        terms = self.terms.reshape(len(self.terms), -1)
        prior = np.array(self.tuning.errors)
        weights = fit_variance(
            terms, self.residuals.ravel(), self.left_out.noise.ravel(), prior, self.tuning.error_prior_count
        )
        # Errors have heavy tails, so the variance that fits best is not the one whose intervals hold.
        needed = ((self.residuals / HALF_WIDTH) ** 2 - self.left_out.noise).ravel() / (weights @ terms + TINY)
        scale = np.quantile(needed[self.usable.ravel()], self.tuning.coverage) if self.usable.any() else 1
        return (weights * np.clip(scale, 0.6, 2)).astype(np.float32)

    @cached_property
    def error_variance(self) -> np.ndarray:
        return np.tensordot(self.error_weights, self.terms, 1)

    def widening(self, change: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The factor for `variance`, of error and noise together, with which the largest observed changes are held."""
        return 1 + self._largest_scale * prominence(change, variance)

    @cached_property
    def _largest_scale(self) -> float:
        if not self.usable.any():
            return self.tuning.widest / 3
        variance = self.error_variance + self.left_out.noise + TINY
        needed = ((self.residuals / HALF_WIDTH) ** 2 / variance - 1) / (prominence(self.change, variance) + 1e-6)
        rank = n_largest(needed.shape[1])
        largest = np.argpartition(np.abs(self.left_out.change), -rank, 1)[:, -rank:]
        return float(
            np.clip(
                np.quantile(np.take_along_axis(needed, largest, 1), self.tuning.largest_coverage), 0, self.tuning.widest
            )
        )

    @cached_property
    def standard_residuals(self) -> np.ndarray:
        return self.residuals / np.sqrt(self.error_variance + self.left_out.noise + TINY)

    @cached_property
    def usual_error(self) -> float:
        """The trials' squared error, over that of no change."""
        return float((self.residuals**2).sum() / ((self.left_out.change**2 * self.usable).sum() + TINY))

    @cached_property
    def nearest_distance(self) -> float:
        """How far a left-out source usually is from the nearest other."""
        return _mean(np.where(self.allowed, self.distance - self.distance_noise, np.inf).min(1))

    @cached_property
    def typical_distance(self) -> float:
        """Between sources; or between the samples of one population, where samples are left out."""
        own = self.allowed & self.same_population
        return _mean((self.distance - self.distance_noise)[own if own.any() else self.allowed])


def _mean(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if len(finite) else np.nan


def ranked_distance(
    distance: np.ndarray, allowed: np.ndarray, same_population: np.ndarray, tuning: TransferTuning
) -> np.ndarray:
    """The distance by which sources are chosen: infinite where barred, and less for the population's own samples."""
    least = tuning.nugget * distance.mean(1, keepdims=True) + np.float32(1e-9)
    return np.where(allowed, (distance + least) * np.where(same_population, 1, tuning.other_label), np.inf)
