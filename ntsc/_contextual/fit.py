"""A linear model whose parameters depend on each cell's context, as far as held-out cells bear that out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from ntsc._contextual.encoder import ContextEncoder, ContextualOptions, train_encoder
from ntsc._contextual.regression import NormalEquations, Observations, Penalties
from ntsc._network.states import Mixture
from ntsc._tuning.contextual import ContextualTuning

MODELS = ("population", "offsets", "contextual")
"""What depends on the context: nothing, the offsets alone, or offsets and slopes."""


@dataclass(frozen=True)
class ContextualFit:
    """Parameters are on the data's scale, as predictors by outcomes, with the offsets in the first row."""

    model: str
    encoder: ContextEncoder
    population: np.ndarray
    archetypes: np.ndarray
    """A cell's parameters are the mean of these under the encoder's weights."""
    deviations: np.ndarray
    """Jackknife replicates of the archetypes, centred and scaled so that their squares sum to the variance."""
    scores: pd.DataFrame
    history: list[float]


class RidgeTrial(NamedTuple):
    penalties: Penalties
    predicted: np.ndarray
    error: float


def fit_contextual(
    given: Observations,
    context: np.ndarray,
    held_out: np.ndarray,
    options: ContextualOptions,
    least_z: float,
    groups: Any = (),
) -> ContextualFit:
    """Fit the three `MODELS`, and choose one.

    `held_out` marks the cells that stop training and choose penalties and model; the final archetypes use all cells.
    The slopes vary if their z-score exceeds `least_z`. `groups` numbers the sets that the jackknife leaves out in turn.
    """
    tuning = options.tuning
    x, x_mean, x_spread = _standardised(given.x[:, 1:])
    y, y_mean, y_spread = _standardised(given.y)
    ones = given.x[:, :1]
    cells = Observations(np.hstack([ones, x]), y, given.importance / given.importance.mean(), given.is_network)
    training = cells[~held_out]
    check = cells[held_out]

    pooled = NormalEquations.of(training, ones[~held_out])
    candidates = [Penalties(penalty) for penalty in tuning.penalties] if cells.is_network else [Penalties()]
    trials = [_best(candidates, pooled, check, ones[held_out])]
    residuals = replace(cells, y=y - cells.predict(ones, pooled.solve(trials[0].penalties)))
    encoder, history = train_encoder(residuals, context, held_out, options)

    weights = encoder.weights(context)
    usual = np.average(weights, axis=0, weights=cells.importance)
    basis = np.hstack([ones, weights - usual])
    equations = NormalEquations.of(training, basis[~held_out])
    z = [np.nan]
    for name in ("offsets", "slopes"):
        candidates = [replace(trials[-1].penalties, **{name: penalty}) for penalty in tuning.penalties]
        trials.append(_best(candidates, equations, check, basis[held_out]))
        z.append(_score_test(check, *trials[-2:]))
    needed = {1: tuning.least_z, 2: least_z}
    chosen = max((i for i in needed if z[i] > needed[i] and trials[i].error < trials[0].error), default=0)

    def archetypes(of: NormalEquations, penalties: Penalties) -> np.ndarray:
        solution = of.solve(penalties)
        parameters = solution[0] + solution[1:] - np.tensordot(usual, solution[1:], 1)
        parameters[:, 1:] *= y_spread / x_spread[:, None]
        parameters[:, 0] = parameters[:, 0] * y_spread + y_mean - x_mean @ parameters[:, 1:]
        return parameters.astype(np.float32)

    equations = equations.plus(NormalEquations.of(check, basis[held_out]))
    penalties = trials[chosen].penalties
    # Shrunken replicates would hide the error that shrinking brings, so these are all but unpenalised.
    loose = replace(penalties, slopes=tuning.penalties[-1]) if MODELS[chosen] == "contextual" else penalties
    parts = (NormalEquations.of(cells[groups == group], basis[groups == group]) for group in np.unique(groups))
    deviations = np.array([archetypes(equations.plus(part, -1), loose) for part in parts])
    if len(deviations):
        deviations = (deviations - deviations.mean(0)) * (1 - 1 / len(deviations)) ** 0.5
    errors = [trial.error for trial in trials]
    scores = pd.DataFrame({"model": MODELS, "error": errors, "z": z, "chosen": np.arange(len(MODELS)) == chosen})
    population = archetypes(equations, trials[0].penalties)[0]
    final = archetypes(equations, penalties)
    return ContextualFit(MODELS[chosen], encoder, population, final, deviations, scores, history)


def fit_means(y: np.ndarray, context: np.ndarray, tuning: ContextualTuning) -> Callable[[np.ndarray], np.ndarray]:
    """The mean of `y` as a function of the context: a ridge regression on it, and on its clusters for the bends."""
    sample = torch.from_numpy(context[: tuning.state.most_cells])
    clusters = Mixture.fit(sample, torch.Generator().manual_seed(0), tuning.state)

    def expanded(contexts: np.ndarray) -> np.ndarray:
        return with_ones(contexts, clusters.members(torch.from_numpy(contexts)).numpy())

    basis = expanded(context)
    held_out = np.arange(len(y)) % tuning.folds == 0
    cells = Observations(basis[:, :1], y, basis[:, 0], is_network=False)
    equations = NormalEquations.of(cells[~held_out], basis[~held_out])
    best = _best([Penalties(offsets=each) for each in tuning.penalties], equations, cells[held_out], basis[held_out])
    slopes = NormalEquations.of(cells, basis).solve(best.penalties)[:, 0]
    return lambda contexts: expanded(contexts) @ slopes


def with_ones(*columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(columns[0])), *columns]).astype(np.float32)


def _standardised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mean = values.mean(0, dtype=float)
    spread = values.std(0, dtype=float)
    spread[spread == 0] = 1
    return ((values - mean) / spread).astype(np.float32), mean, spread


def _best(
    candidates: list[Penalties], equations: NormalEquations, check: Observations, basis: np.ndarray
) -> RidgeTrial:
    """Relax the penalty until the error of the cells `check` has clearly passed its lowest."""
    trials = []
    for penalties in candidates:
        predicted = check.predict(basis, equations.solve(penalties))
        trials.append(RidgeTrial(penalties, predicted, float(check.error(predicted))))
        best = min(trials, key=lambda trial: trial.error)
        if trials[-1].error > 1.01 * best.error:
            break
    return best


def _score_test(check: Observations, simpler: RidgeTrial, richer: RidgeTrial) -> float:
    """Whether the richer model's corrections point towards what the simpler one missed, as a z-score."""
    agreement = check.importance * ((check.y - simpler.predicted) * (richer.predicted - simpler.predicted)).sum(1)
    return float(agreement.mean() / max(agreement.std(ddof=1), 1e-9) * len(agreement) ** 0.5)
