"""Scoring the methods of one fold against its held-out cells."""

import numpy as np
import pandas as pd

from ntsc._cells import Cells, moments
from ntsc._evaluation.folds import CellFold
from ntsc._evaluation.methods import CEILING
from ntsc._evaluation.predicting import all_cells, outcomes
from ntsc._evaluation.study import Contest
from ntsc._model.scoring import EqualDepth, Target, score_cells, scored_caps
from ntsc._reading.inputs import Inputs
from ntsc.metrics import Comparison, response_error

RESPONSE = "response_error"

Score = tuple[str, str, float]


def score_fold(contest: Contest, fold: CellFold) -> pd.DataFrame:
    """Each method is run on all the query's controls for its cells, and again without the reference for its change."""
    on_cells = [metric for metric in contest.metrics if metric != RESPONSE]
    records = []
    for inputs in filter(None, (fold.inputs if on_cells else None, fold.without_reference)):
        found = outcomes(contest.methods, fold, inputs, contest.device)
        for part, features in enumerate(inputs.reader.feature_sets):
            for number, target in enumerate(fold.targets):
                own = {name: each[part][number] for name, each in found.items()}
                if inputs is fold.inputs:
                    cells = {name: each.cells for name, each in own.items()}
                    scores = _cell_scores(cells, fold, part, target, on_cells, contest.device)
                else:
                    changes = {name: each.change for name, each in own.items()}
                    scores = _response_scores(changes, fold, inputs, part, target)
                records += [(target.population, target.sample, features.name, *score) for score in scores]
    table = pd.DataFrame(records, columns=["population", "sample", "modality", "method", "metric", "value"])
    treatment = fold.question.treatment
    return table.assign(seed=fold.seed, treatment=fold.question.label, dose=treatment.doses[0], time=treatment.time)


def _measured_genes(inputs: Inputs, part: int, target: Target) -> np.ndarray:
    statistics = inputs.summaries[part].of(np.union1d(target.arms, target.held_out))
    gaps = statistics.unmeasured
    return np.arange(statistics.mean.shape[1]) if gaps is None else np.flatnonzero(~gaps.any(0))


def _halves(cells: Cells) -> tuple[Cells, Cells]:
    order = np.argsort(cells.key, kind="stable")
    return cells[order[::2]], cells[order[1::2]]


def _cell_scores(
    predictions: dict[str, Cells], fold: CellFold, part: int, target: Target, metrics: list[str], device: str
) -> list[Score]:
    """On the same cells as the scores of a prediction."""
    inputs = fold.inputs
    summary = inputs.summaries[part]
    modality = inputs.reader.feature_sets[part].modality
    genes = _measured_genes(inputs, part, target)
    caps = scored_caps(inputs.design, [target])
    controls = summary.sample(target.arms, caps[target.arms])[0].genes(genes)
    observed = summary.sample(target.held_out, caps[target.held_out])[0].genes(genes)
    predictions = {name: each.genes(genes) for name, each in predictions.items()}
    depth = EqualDepth(controls, observed, modality, seed=0)
    if depth.gap < 0:
        predictions = {name: _thinnable(each) for name, each in predictions.items()}
    scores = score_cells(predictions, controls, observed, modality, device, metrics)
    first, second = _halves(depth.of_observed(observed))
    ceiling = Comparison(depth.of_controls(controls).x, first.x, device=device).score(second.x, metrics)
    return scores + [(CEILING, *score) for score in ceiling.items()]


def _thinnable(cells: Cells) -> Cells:
    """Another method's cells may fall below zero, or give molecules to a cell that had none."""
    return Cells(cells.x.maximum(0), np.where(cells.unit > 0, cells.unit, 1), cells.key)


def _response_scores(
    changes: dict[str, np.ndarray], fold: CellFold, fewer: Inputs, part: int, target: Target
) -> list[Score]:
    """Against the change from the reference, which no method saw, to the held-out cells."""
    modality = fewer.reader.feature_sets[part].modality
    genes = _measured_genes(fold.inputs, part, target)
    controls, _ = all_cells(fold.inputs, part, target.arms)
    observed, _ = all_cells(fold.inputs, part, target.held_out)
    is_seen = np.isin(controls.key, all_cells(fewer, part, target.arms)[0].key)
    depth = EqualDepth(controls, observed, modality, seed=0)
    if depth.gap < 0:
        # The changes were reported at the controls' depth, and are scored at the lower one of the held-out cells.
        start = moments(controls.x[is_seen])[0]
        ends = {name: start + modality.changes.bounded(start, each) for name, each in changes.items()}
        changes = {name: depth.of_mean(end, controls) - depth.of_mean(start, controls) for name, end in ends.items()}
    controls = depth.of_controls(controls).genes(genes)
    observed = depth.of_observed(observed).genes(genes)
    reference = controls.x[~is_seen]
    return [(name, RESPONSE, response_error(each[genes], observed.x, reference)) for name, each in changes.items()]
