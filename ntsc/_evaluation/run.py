"""From the checked arguments of an evaluation to its table."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import get_args

import pandas as pd

from ntsc._design.screen_splits import HoldOut
from ntsc._design.strata import Columns
from ntsc._errors import check_choice, listed
from ntsc._evaluation.folds import CellFold, nothing_to_score, plan_turns, read_folds
from ntsc._evaluation.methods import Methods, resolve_methods
from ntsc._evaluation.scoring import RESPONSE, score_fold
from ntsc._evaluation.screens import SCREEN_METRICS, score_screen
from ntsc._evaluation.study import Contest, Study, in_parallel
from ntsc._model.ntnet import NTNet
from ntsc._results.evaluation import SCORE_COLUMNS
from ntsc._results.stored import storable
from ntsc._settings import progress
from ntsc.baselines import SCREEN_BASELINES, SIMPLE_BASELINES
from ntsc.metrics import DEFAULT_METRICS, METRICS


def scores_cells(hold_out: str, rows: str) -> bool:
    """Whether cells are drawn and scored, or only changes."""
    return hold_out in ("population", "sample") and rows == "cells"


def check_hold_out(hold_out: str, columns: Columns, features: object) -> None:
    check_choice("hold_out", hold_out, get_args(HoldOut.__value__))
    if hold_out in ("sample", "dose", "time") and getattr(columns, f"{hold_out}_key") is None:
        raise ValueError(f"hold_out={hold_out!r} needs the column of the {hold_out}s, as {hold_out}_key=.")
    if hold_out == "treatment" and features is None:
        raise ValueError(
            "hold_out='treatment' needs treatment_features=, since nothing else tells what a treatment does that"
            " nobody received. To hide a treatment in some populations only, pass hold_out='pair'."
        )


def choose_contest(
    methods: Methods | None, metrics: str | Iterable[str] | None, device: str, *, on_cells: bool
) -> Contest:
    usual_methods = ("ntnet", *(SIMPLE_BASELINES if on_cells else SCREEN_BASELINES))
    resolved = resolve_methods(usual_methods if methods is None else methods, on_cells=on_cells)
    if not on_cells and any(isinstance(each, NTNet) and each.options.method == "paper" for each in resolved.values()):
        raise ValueError("The paper's method only draws cells, so it cannot complete a screen. Use 'ntnet'.")
    usual_metrics = (*DEFAULT_METRICS, RESPONSE) if on_cells else SCREEN_METRICS
    names = usual_metrics if metrics is None else (metrics,) if isinstance(metrics, str) else tuple(metrics)
    valid = (*METRICS, RESPONSE) if on_cells else SCREEN_METRICS
    for name in names:
        if name not in valid and name in (*METRICS, *SCREEN_METRICS):
            scored = "each treatment's cells on their own" if on_cells else "changes and no cells"
            raise ValueError(f"This hold_out scores {scored}, so {name!r} does not apply. Valid: {listed(valid)}.")
        check_choice("metric", name, valid)
    if not names or not (resolved or on_cells):
        raise ValueError("methods or metrics is empty. Name at least one, or leave it out for the usual ones.")
    return Contest(resolved, tuple(dict.fromkeys(names)), device)


def run_study(study: Study, contest: Contest, n_jobs: int | None) -> tuple[pd.DataFrame, str]:
    """The table of scores, and the scale on which the values were read."""
    scales = []
    tables: list[pd.DataFrame] = []

    def noting_scale(folds: Iterator[CellFold]) -> Iterator[CellFold]:
        for fold in folds:
            scales.append(fold.inputs.reader.feature_sets[0].modality.kind)
            yield fold

    if scores_cells(study.hold_out, study.source.rows):
        turns = plan_turns(study)
        folds = noting_scale(read_folds(study, turns, reference=RESPONSE in contest.metrics))
        count = len(study.seeds) * sum(len(turn.queries) for turn in turns)
        tables += progress(in_parallel(partial(score_fold, contest), folds, n_jobs), "Evaluating", count)
        if not tables:
            raise nothing_to_score("Each query", study)
    else:
        for seed in study.seeds:
            table, scale = score_screen(study, contest, seed, n_jobs)
            tables.append(table)
            scales.append(scale)
    table = pd.concat(tables)
    columns = study.strata.columns
    applies = {
        "sample": table["sample"].any(),
        "dose": columns.dose_key,
        "time": columns.time_key,
        "modality": table["modality"].nunique() > 1,
    }
    return storable(table[[*SCORE_COLUMNS, *(name for name in applies if applies[name])]]), scales[0]
