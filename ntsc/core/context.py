"""Learning, by leaving sources out, how the sources' responses carry over to another population."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ntsc.core.arms import Arms, distances, heard, noise_share
from ntsc.core.guesses import Guesses
from ntsc.core.uncertainty import ErrorModel, error_terms

POWERS = (0.0, 0.5, 1.0, 2.0, 4.0)
MOST_TRIALS = 16
"""Sources left out at most, which keeps the cost linear in their number."""
MOST_SOURCES = 64
"""Sources that one query listens to at most."""
FEWEST_GROUPS = 3
"""Independent sources needed before their errors say anything about a query's."""


@dataclass(frozen=True)
class Forecast:
    """What the sources say about one query."""

    weights: Tensor
    shift: Tensor
    """Of the query's profile."""
    error_variance: Tensor
    """Of the true change of each gene's mean about the forecast one."""
    novelty: float
    """The distance to the nearest source, in units of the sources' distance from one another."""
    noise_share: float
    """Of the sources' mean change."""
    tested: bool
    """Whether enough sources could be left out to measure the error."""


class Context:
    """One treatment's sources, with the weighting, blend and error model that predict left-out sources best.

    Sources with the same number in `groups` are left out together. `same_kind` says that the query is another sample
    of a population among the sources.
    """

    def __init__(self, before: Arms, after: Arms, groups: np.ndarray, guesses: Guesses, *, same_kind: bool) -> None:
        self.before, self.after, self.guesses = before, after, guesses
        self.n_groups = len(np.unique(groups))
        self.others = torch.as_tensor(groups[:, None] != groups, device=before.mean.device)
        self.between = distances(before, before)
        # Where sources are all but identical, a distance must still stand out from that between their cells.
        self.least_distance = 0.05 * before.variance.sum(1).mean() + 1e-20
        self.log_precision = -0.5 * (1 / before.size + 1 / after.size).log()
        self.power = self._choose_power() if self.n_groups >= FEWEST_GROUPS else 2.0 if same_kind else 1.0

        count = min(len(before), MOST_TRIALS) if self.n_groups > 1 else 0
        self.left_out = np.linspace(0, len(before) - 1, count).round().astype(int).tolist()
        trials = [self._trial(source) for source in self.left_out]
        self.products = [self._products(source, made) for source, (made, _) in zip(self.left_out, trials, strict=True)]
        self.errors = self._fit_errors(trials)

    def forecast(self, own: Arms) -> Forecast:
        """Predict the change of the one arm `own`."""
        distance = distances(own, self.before)[0]
        weights = _strongest(self._weights(distance, self.power))
        sources = heard(self.before, self.after, weights)
        # Lessons from sources like the query count for more.
        relevance = torch.softmax(-2 * distance.log(), 0)[self.left_out] + 1 / len(self.before)
        shift = self.guesses.make(own, *sources) @ self._blend(relevance / relevance.sum())
        terms = error_terms(own, *sources, shift.mean(0))
        terms[:, :-1] *= self._remoteness(distance)
        return Forecast(
            weights=weights,
            shift=shift,
            error_variance=self.errors.variance(terms),
            novelty=self._novelty(distance),
            noise_share=float(noise_share(*sources)),
            tested=self.n_groups >= FEWEST_GROUPS,
        )

    def _weights(self, distance: Tensor, power: float, allowed: Tensor | None = None) -> Tensor:
        score = self.log_precision - power * distance.log()
        return torch.softmax(score if allowed is None else score.masked_fill(~allowed, -torch.inf), -1)

    def _choose_power(self) -> float:
        """How sharply to favour similar sources: each power, believed as far as it predicts left-out sources."""
        changes = self.after.mean - self.before.mean
        guessed = [self._weights(self.between, power, self.others) @ changes for power in POWERS]
        losses = torch.stack([(guess - changes).square().sum(1).double().sum() for guess in guessed])
        belief = torch.softmax(-2 * self.n_groups * losses.clamp(min=1e-300).log(), 0)
        return float(belief @ belief.new_tensor(POWERS))

    def _trial(self, source: int) -> tuple[Tensor, Tensor]:
        weights = _strongest(self._weights(self.between[source], self.power, self.others[source]))
        return self.guesses.make(self.before[[source]], *heard(self.before, self.after, weights)), weights

    def _products(self, source: int, made: Tensor) -> Tensor:
        """The cross products of a left-out source's guesses and, in the last place, its true shift."""
        shift = self.after.profile[source] - self.before.profile[source]
        table = torch.cat([made, shift[..., None]], -1).flatten(0, 1).double()
        return table.T @ table

    def _blend(self, relevance: Tensor) -> Tensor:
        """Ridge regression towards the prior, with genes as samples. A source counts less the worse it is fitted."""
        blend = prior = torch.tensor(self.guesses.prior, dtype=torch.float64, device=relevance.device)
        if not self.left_out:
            return prior.float()
        products = torch.stack(self.products)
        ridge = self.guesses.stiffness * torch.eye(len(prior), dtype=prior.dtype, device=prior.device)
        for _ in range(3):
            contrast = torch.cat([blend, blend.new_tensor([-1])])
            misfit = (products @ contrast @ contrast).maximum(0.01 * products[:, -1, -1]).clamp(min=1e-30)
            pooled = torch.tensordot(relevance / misfit, products, 1)
            blend = torch.linalg.solve(pooled[:-1, :-1] + ridge, pooled[:-1, -1] + ridge @ prior)
        return blend.float()

    def _fit_errors(self, trials: list[tuple[Tensor, Tensor]]) -> ErrorModel:
        if not self.left_out:
            return ErrorModel.untested(self.between.device)
        blend = self._blend(self.between.new_full((len(self.left_out),), 1 / len(self.left_out)))
        before, after = self.before[self.left_out], self.after[self.left_out]
        changes = torch.stack([(made @ blend).mean(0) for made, _ in trials])
        terms = [
            error_terms(before[[trial]], *heard(self.before, self.after, weights), changes[trial])
            for trial, (_, weights) in enumerate(trials)
        ]
        return ErrorModel.fit(torch.stack(terms), after.mean - before.mean - changes, after.noise)

    def _remoteness(self, distance: Tensor) -> float:
        """How much farther its nearest source is from the query than it was from the sources left out; at least 1."""
        usual = self.between.masked_fill(~self.others, torch.inf).min(1).values.mean()
        return max(1.0, float((distance.min() / (usual + self.least_distance)).sqrt()))

    def _novelty(self, distance: Tensor) -> float:
        if len(self.before) < 2:
            return float("nan")
        typical = (self.between.sum() - self.between.trace()) / (len(self.before) * (len(self.before) - 1))
        return float((distance.min() / (typical + self.least_distance)).sqrt())


def _strongest(weights: Tensor) -> Tensor:
    if len(weights) <= MOST_SOURCES:
        return weights
    kept = weights.index_fill(0, weights.argsort(descending=True, stable=True)[MOST_SOURCES:], 0)
    return kept / kept.sum()
