"""What the other sources say about a batch of queries: the change, its error, and the facts behind the verdict."""

from functools import cached_property

import numpy as np

from ntsc._effects.answers import FACTOR_KEYS
from ntsc._effects.errors import TINY
from ntsc._effects.predictors import Neighbourhood
from ntsc._effects.sources import Profiles
from ntsc._effects.trials import Trials, ranked_distance


class SourceForecast:
    """`own` is each query's own place among the sources, or -1. That source is not used."""

    def __init__(
        self, queries: Profiles, own: np.ndarray, distance: np.ndarray, noise: np.ndarray, trials: Trials
    ) -> None:
        self.queries = queries
        self.own = own
        self.trials = trials
        self.tuning = trials.tuning
        self.allowed = own[:, None] != np.arange(len(trials.sources))
        self.same_population = self.allowed & (queries.population[:, None] == trials.sources.population)
        self.nearest_distance = np.where(self.allowed, distance - noise, np.inf).min(1)
        ranked = ranked_distance(distance, self.allowed, self.same_population, self.tuning)
        self.near = Neighbourhood(queries, trials.sources, ranked, self.tuning)

        predictors, _ = self.near.predictors(trials.rules)
        self.blended = (trials.blends(own)[:, None] @ predictors)[:, 0]
        has_controls = queries.has_level.any(1, keepdims=True)
        self.has_gene = queries.has_level | ~has_controls
        self.start = np.where(queries.has_level, queries.level, np.nan)
        self.change = trials.rules.bounded(self.start, self.blended) * self.has_gene

    @cached_property
    def least_distance(self) -> float:
        """Where sources are all but identical, a distance must still stand out from that between their cells."""
        return 0.05 * float(self.trials.left_out.variance.sum(1).mean())

    @cached_property
    def novelty(self) -> np.ndarray:
        ratio = self.nearest_distance / (self.trials.typical_distance + self.least_distance)
        return np.where(self.queries.has_level.any(1) & np.isfinite(ratio), np.sqrt(ratio), np.nan)

    @cached_property
    def remoteness(self) -> np.ndarray:
        """The squared distance to the nearest source, over that of a left-out source."""
        usual = np.nan_to_num(self.trials.nearest_distance) + self.least_distance
        return np.nan_to_num(self.nearest_distance / usual, posinf=0).astype(np.float32)[:, None]

    @cached_property
    def shared_noise(self) -> np.ndarray:
        return self.near.mean(self.near.sources.shared_noise)

    @cached_property
    def error_variance(self) -> np.ndarray:
        """As fitted, which suits the expected error and weighing. Intervals take `Trials.widening` besides."""
        terms = self.near.error_terms(self.change)
        terms[:-1] *= np.clip(self.remoteness, 1, 16) ** self.tuning.remoteness_power
        unmeasured = self.blended**2 * ~self.has_gene + self.queries.variance * (self.near.support == 0)
        return np.tensordot(self.trials.error_weights, terms, 1) + unmeasured

    @cached_property
    def ignorance(self) -> np.ndarray:
        """Error variance that no trial can show: a query unlike the sources may respond where they do not."""
        near = self.near
        variance = self.queries.variance
        clear = near.mean(near.signal) - 8 * near.raw_noise
        largest = np.maximum(clear / near.variance, 0).max(1, keepdims=True)
        silence = 1 / (1 + (largest / self.tuning.faint_response) ** 4)
        noise = self.queries.control_noise + near.near**2 @ near.sources.control_noise
        gap = np.maximum(near.gap**2 - 4 * noise, 0)
        return self.tuning.ignorance * silence * variance * gap / (gap + variance / 4)

    @cached_property
    def treated_variance(self) -> np.ndarray:
        """Between the query's treated cells: its controls' variance, changed as the sources' was."""
        after = self.near.mean(self.near.sources.treated_variance)
        before = self.near.near @ self.near.sources.variance
        own = self.queries.variance
        changed = np.where(after > before, own + after - before, own * after / (before + TINY))
        return (0.75 * changed + 0.25 * after) * after.any(1, keepdims=True)

    @cached_property
    def factors(self) -> np.ndarray:
        """Queries by trials by genes: how the errors of the nearest left-out sources ran, in standard deviations."""
        trials = self.trials
        usable = (trials.rows != self.own[:, None]) & trials.usable.any(1)
        nearness = np.zeros(self.allowed.shape, np.float32)
        nearness[:, self.near.used] = self.near.near
        picks = np.argsort(np.where(usable, -nearness[:, trials.rows], 1), 1, kind="stable")[:, : len(FACTOR_KEYS) - 1]
        shares = np.take_along_axis(usable, picks, 1)
        shares = shares / np.sqrt(np.maximum(shares.sum(1, keepdims=True), 1), dtype=np.float32)
        return trials.standard_residuals[picks] * shares[..., None]

    @cached_property
    def n_sources(self) -> np.ndarray:
        """The independent ones: samples of a known population, or else populations."""
        samples = self.same_population.sum(1)
        populations = len(np.unique(self.trials.sources.population)) - (self.own >= 0)
        return np.where(samples > 0, samples, populations)

    def facts(self) -> dict[str, np.ndarray]:
        """What the verdict rests on, besides the expected error."""
        near = self.near
        noise_share = (near.raw_noise + self.shared_noise).sum(1) / ((near.raw_change**2).sum(1) + TINY)
        usual = np.sqrt(np.mean(self.trials.neighbourhood.displacement**2))
        displaced = near.displacement > max(self.tuning.treated_share, 1.5 * usual)
        return {
            "novelty": self.novelty,
            "noise_share": noise_share,
            "looks_treated": displaced & (noise_share < self.tuning.mostly_noise / 2),
            "left_out_error": np.where(self.trials.usable.any(), self.trials.usual_error, np.nan),
            "n_sources": self.n_sources,
        }
