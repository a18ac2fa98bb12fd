"""Evaluation on the changes alone: each fold hides many entries of a screen, and one estimate gives them all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from ntsc._design.arms import Choice, Design
from ntsc._design.screen_splits import screen_splits
from ntsc._design.splits import ArmSplit
from ntsc._design.treatment import parts_of
from ntsc._effects.estimate import estimate
from ntsc._effects.measure import measure, pairs_of
from ntsc._effects.tables import Controls, Effects
from ntsc._evaluation.methods import Function
from ntsc._evaluation.predicting import checked
from ntsc._evaluation.study import Contest, Study, capped, in_parallel, reference_cells, reread
from ntsc._modalities.statistics import ArmStatistics
from ntsc._model.ntnet import NTNet
from ntsc._reading.inputs import Inputs, read_inputs
from ntsc._settings import progress
from ntsc._tuning.measuring import MEASURING
from ntsc.metrics._changes import discrimination_by_row, error_ratio
from ntsc.metrics._moments import pearson

SCREEN_METRICS = ("response_error", "change_error", "change_correlation", "discrimination")


@dataclass(frozen=True)
class ScreenFold:
    known: Effects
    wanted: pd.DataFrame
    features: pd.DataFrame | None
    genes: np.ndarray


def score_screen(study: Study, contest: Contest, seed: int, n_jobs: int | None) -> tuple[pd.DataFrame, str]:
    """The scores of one seed, and the scale on which the values were read."""
    rows = study.source.rows
    keys = study.strata.cell_keys(study.adata, seed)
    design = Design.for_query(study.strata, Choice())
    design = capped(design, np.ones(len(design.arms), dtype=bool), keys, study.max_cells)
    pairs = pairs_of(design.arms, rows)
    splits = _splits(study, design, pairs, seed)
    read = design.arms.index.isin(pairs[["before", "after"]].to_numpy().ravel())
    inputs = read_inputs(study.source, design, keys, read, np.zeros_like(read), lambda _: np.zeros(len(read), int))

    after = pairs["after"].to_numpy()
    held_out = np.concatenate([np.flatnonzero(each.held_out[after]) for each in splits])
    tables = []
    for features, (effects, observed, noise) in zip(
        inputs.reader.feature_sets, _measured(inputs, pairs, rows), strict=True
    ):
        folds = (
            ScreenFold(
                _entries(effects, each.visible[after]),
                effects.entries[each.held_out[after]].reset_index(drop=True),
                study.features,
                inputs.reader.genes[features.columns],
            )
            for each in splits
        )
        found = list(progress(in_parallel(partial(_complete, contest), folds, n_jobs), "Evaluating", len(splits)))
        entries = pairs.iloc[held_out].reset_index(drop=True)
        for name in contest.methods:
            change = np.concatenate([each.pop(name) for each in found])
            scores = _scores(change, observed[held_out], noise[held_out], entries, contest.metrics)
            tables.append(scores.assign(method=name, modality=features.name, seed=seed))
    return pd.concat(tables), inputs.reader.feature_sets[0].modality.kind


def _splits(study: Study, design: Design, pairs: pd.DataFrame, seed: int) -> list[ArmSplit]:
    arms = design.arms
    wanted = {parts_of(label) for label in study.labels}
    scored = np.array([each.names in wanted for each in arms["treatment"]])
    sources = np.ones(len(arms), dtype=bool) if study.sources is None else study.sources.covers(arms)
    hold_out = study.hold_out
    if study.query is not None:
        scored &= study.query.covers(arms)
        if hold_out in ("population", "sample"):
            hold_out = "sample" if study.query.samples else "population"
        else:
            sources = sources | study.query.covers(arms)
    measured = arms.index.isin(pairs["after"])
    return screen_splits(
        design, measured, scored, hold_out, sources=sources, features=study.features is not None, seed=seed
    )


def _measured(inputs: Inputs, pairs: pd.DataFrame, rows: str) -> Iterator[tuple[Effects, np.ndarray, np.ndarray]]:
    """For each feature set: the effects for the methods, and each entry's change to score against, with its noise.

    A population's entries share their controls, and so their noise. Of cells, the two changes use different controls.
    """
    read = inputs.summaries[0].arms
    before = np.searchsorted(read, pairs["before"])
    given = pairs.assign(before=np.where(pairs["before"] < 0, -1, before), after=np.searchsorted(read, pairs["after"]))
    if rows != "cells":
        for features, summary in zip(inputs.reader.feature_sets, inputs.summaries, strict=True):
            effects = measure(given, summary.statistics, features.modality, rows, MEASURING).effects
            yield effects, effects.change, _noise(effects)
        return

    controls = np.unique(pairs["before"])
    is_control = inputs.design.arms.index.isin(controls)
    reference = reference_cells(inputs, is_control)
    sides = [reread(inputs, used, is_control) for used in (~reference, reference)]
    places = len(read) + np.searchsorted(controls, pairs["before"])
    both = pd.concat([given.assign(before=places), given.assign(before=places + len(controls))], ignore_index=True)
    is_given = np.arange(len(both)) < len(pairs)
    for part, features in enumerate(inputs.reader.feature_sets):
        statistics = ArmStatistics.join([each.summaries[part].statistics for each in (inputs, *sides)])
        # One call, so that both changes are at the same depth.
        effects = measure(both, statistics, features.modality, rows, MEASURING).effects
        assert effects.controls is not None
        seen = Controls(**{name: table[: len(controls)] for name, table in vars(effects.controls).items()})
        observed = _entries(effects, ~is_given)
        yield replace(_entries(effects, is_given), controls=seen), observed.change, _noise(observed)


def _entries(effects: Effects, marked: np.ndarray) -> Effects:
    return replace(
        effects,
        entries=effects.entries[marked].reset_index(drop=True),
        change=effects.change[marked],
        variance=effects.variance[marked],
        shared_noise=None if effects.shared_noise is None else effects.shared_noise[marked],
    )


def _noise(effects: Effects) -> np.ndarray:
    """The sampling variance of each change, as far as the arms' own rows show it."""
    noise = np.nan_to_num(effects.variance) / effects.entries["size"].to_numpy(np.float32)[:, None]
    if effects.controls is not None:
        of_controls = np.nan_to_num(effects.controls.variance) / effects.controls.size[:, None]
        noise += of_controls[effects.entries["control"].to_numpy()]
    return noise


def _complete(contest: Contest, fold: ScreenFold) -> dict[str, np.ndarray]:
    return {name: _changes(name, method, fold) for name, method in contest.methods.items()}


def _changes(name: str, method: Function, fold: ScreenFold) -> np.ndarray:
    if isinstance(method, NTNet):
        tuning = method.tuning
        return estimate(
            fold.known,
            fold.wanted,
            features=fold.features,
            transfer_tuning=tuning.transfer,
            screen_tuning=tuning.screens,
        ).change
    known = pd.DataFrame(np.nan_to_num(fold.known.change), _index(fold.known.entries), fold.genes)
    return checked(method(known, _index(fold.wanted)), (len(fold.wanted), len(fold.genes)), name, "each wanted entry")


def _index(entries: pd.DataFrame) -> pd.MultiIndex:
    """A population within a sample counts as a population of its own."""
    units = (entries["population"] + " in " + entries["sample"]).where(entries["sample"] != "", entries["population"])
    return pd.MultiIndex.from_arrays([units, entries["treatment"]], names=["population", "treatment"])


def _scores(
    change: np.ndarray, observed: np.ndarray, noise: np.ndarray, entries: pd.DataFrame, metrics: tuple[str, ...]
) -> pd.DataFrame:
    """A row for each entry and metric. Genes that an entry did not measure count for nothing."""
    lacking = np.isnan(observed)
    change, observed, noise = (np.where(lacking, 0, each) for each in (change, observed, noise))
    apart = np.full(len(entries), np.nan)
    for own in entries.groupby(["population", "sample"]).indices.values():
        apart[own] = discrimination_by_row(change[own], observed[own])
    pairs = list(zip(change, observed, strict=True))
    values = {
        "response_error": [error_ratio(*pair, own) for pair, own in zip(pairs, noise, strict=True)],
        "change_error": [error_ratio(*pair, np.zeros(1)) for pair in pairs],
        "change_correlation": [pearson(*pair) for pair in pairs],
        "discrimination": apart,
    }
    labels = entries[["population", "sample", "dose", "time"]].assign(treatment=entries["condition"])
    return pd.concat([labels.assign(metric=metric, value=values[metric]) for metric in metrics])
