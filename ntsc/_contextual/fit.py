"""A linear model whose parameters depend on each cell's context, as far as held-out cells bear that out."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ntsc._contextual.encoder import HIDDEN, Encoder, train_encoder
from ntsc._contextual.regression import NO_PENALTY, Moments, Observations, Penalties

MODELS = ("population", "offsets", "contextual")
"""What depends on the context: nothing, the offsets alone, or offsets and slopes."""
PENALTIES = tuple(10 ** (power / 2) for power in range(8, -9, -1))
LEAST_EVIDENCE = 3.0
"""The z-score at which a model replaces the next simpler one. It is high because both were tuned on the same cells."""


@dataclass(frozen=True)
class ContextualFit:
    """Parameters are on the data's scale, as predictors by outcomes, with the offsets in the first row."""

    model: str
    encoder: Encoder
    population: Tensor
    archetypes: Tensor
    """A cell's parameters are the mean of these under its `weights`."""
    deviations: Tensor | None
    """Jackknife replicates of the archetypes, centred and scaled so that their squares sum to the variance."""
    errors: list[float]
    """Of each of `MODELS` on the held-out cells, as a share of each outcome's variance."""
    evidence: list[float]
    """The z-score of each of `MODELS` against the one before."""
    history: list[float]

    def weights(self, context: Tensor) -> Tensor:
        """Cells by archetypes. They are even where the context does not change the slopes."""
        weights = self.encoder(context)
        return weights if self.model == "contextual" else torch.full_like(weights, 1 / weights.shape[1])


def fit_contextual(
    context: Tensor,
    predictors: Tensor | None,
    outcomes: Tensor,
    held_out: Tensor,
    *,
    importance: Tensor | None = None,
    groups: Tensor | None = None,
    n_archetypes: int = 8,
    linear: bool = False,
    seed: int = 0,
) -> ContextualFit:
    """Regress `outcomes` on `predictors` or, without any, each outcome on the others.

    `held_out` marks the cells that stop training and choose penalties and model; the final archetypes use all cells.
    `groups` numbers the sets of cells that the jackknife leaves out in turn.
    """
    y, x = _Standardised.of(outcomes), _Standardised.of(outcomes if predictors is None else predictors)
    ones = torch.ones_like(outcomes[:, :1])
    importance = ones[:, 0] if importance is None else importance / importance.mean()
    cells = Observations(torch.cat([ones, x.values], 1), y.values, importance, predictors is None)
    training, check = cells[~held_out], cells[held_out]

    pooled = Moments.of(training, ones[~held_out])
    shared = PENALTIES if cells.is_network else (NO_PENALTY,)
    population = _best([Penalties(penalty) for penalty in shared], pooled, check, ones[held_out])
    generator = torch.Generator().manual_seed(seed)
    start = Encoder.initial(context, n_archetypes, 0 if linear else HIDDEN, generator)
    encoder, history = train_encoder(cells, context, held_out, pooled.solve(population.penalties)[0], start, generator)

    weights = encoder(context)
    usual = importance @ weights / importance.sum()
    basis = torch.cat([ones, weights - usual], 1)
    moments, tried = Moments.of(training, basis[~held_out]), [population]
    for name in ("offsets", "slopes"):
        candidates = [replace(tried[-1].penalties, **{name: penalty}) for penalty in PENALTIES]
        tried.append(_best(candidates, moments, check, basis[held_out]))
    evidence = [torch.nan, _evidence(check, tried[0], tried[1]), _evidence(check, tried[1], tried[2])]
    chosen = max(i for i in range(3) if i == 0 or (evidence[i] > LEAST_EVIDENCE and tried[i].error < population.error))

    def archetypes(of: Moments, penalties: Penalties) -> Tensor:
        solution = of.solve(penalties)
        own = solution[1:] - torch.tensordot(usual, solution[1:], 1)
        return _on_data_scale(solution[0] + own * (penalties.slopes is not None), x, y)

    moments, penalties, deviations = moments.plus(Moments.of(check, basis[held_out])), tried[chosen].penalties, None
    if groups is not None:
        # Shrunken replicates would hide the error that shrinking brings, so these are all but unpenalised.
        loose = replace(penalties, slopes=penalties.slopes and PENALTIES[-1])
        parts = (Moments.of(cells[groups == group], basis[groups == group]) for group in groups.unique())
        replicates = torch.stack([archetypes(moments.plus(part, -1), loose) for part in parts])
        deviations = (replicates - replicates.mean(0)) * (1 - 1 / len(replicates)) ** 0.5
    return ContextualFit(
        MODELS[chosen],
        encoder,
        archetypes(moments, population.penalties)[0],
        archetypes(moments, penalties),
        deviations,
        [trial.error for trial in tried],
        evidence,
        history,
    )


@dataclass(frozen=True)
class _Standardised:
    values: Tensor
    mean: Tensor
    spread: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "_Standardised":
        spread, mean = torch.std_mean(values.double(), 0)
        spread = spread.where(spread > 0, 1)
        return cls(((values - mean) / spread).float(), mean.float(), spread.float())


def _on_data_scale(parameters: Tensor, x: _Standardised, y: _Standardised) -> Tensor:
    slopes = parameters[:, 1:] * y.spread / x.spread[:, None]
    offsets = parameters[:, 0] * y.spread + y.mean - x.mean @ slopes
    return torch.cat([offsets[:, None], slopes], 1)


@dataclass(frozen=True)
class _Trial:
    penalties: Penalties
    predicted: Tensor
    error: float


def _best(candidates: list[Penalties], moments: Moments, check: Observations, basis: Tensor) -> _Trial:
    """Relax the penalty until the error of the cells `check` has clearly passed its lowest."""
    trials: list[_Trial] = []
    for penalties in candidates:
        predicted = check.predict(basis, moments.solve(penalties))
        trials.append(_Trial(penalties, predicted, float(check.error(predicted))))
        best = min(trials, key=lambda trial: trial.error)
        if trials[-1].error > 1.01 * best.error:
            break
    return best


def _evidence(check: Observations, simpler: _Trial, richer: _Trial) -> float:
    """A score test of whether the richer model's corrections point towards what the simpler one missed."""
    agreement = ((check.y - simpler.predicted) * (richer.predicted - simpler.predicted)).sum(1).double()
    agreement *= check.importance
    return float(agreement.mean() / agreement.std().clamp(min=1e-9) * len(check) ** 0.5)
