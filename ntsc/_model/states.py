"""Cells without labels are grouped by their state, which then serves as their population."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._cells import Matrix
from ntsc._design.labels import lowest_keys, ranks_within
from ntsc._design.strata import Strata
from ntsc._effects.measure import as_entries
from ntsc._model.fitted import Fitted
from ntsc._network.recognition import Recognition, recognise_populations
from ntsc._network.states import States, fit_states
from ntsc._reading.features import FeatureSet
from ntsc._reading.reader import MatrixSource
from ntsc._tuning.drawing import AS_POPULATIONS

CONTROL_CELLS = 4096
TREATED_CELLS = 1024
MOST_POPULATIONS = 100
"""More are donors or cell lines, which single cells do not reveal."""


def with_states(
    strata: Strata, source: MatrixSource, keys: np.ndarray, seed: int, model: Fitted | None = None
) -> Strata:
    """The states are those of the controls. Each treated stratum is followed alone, so that none informs another.

    Cells that match one of the populations of a `model` take its name.
    """
    control_rows = strata.rows(strata.is_control)
    reader = source.reader(control_rows, keys)
    controls = reader.take(lowest_keys(control_rows, keys, CONTROL_CELLS))
    controls = controls[~reader.feature_sets[0].modality.is_wild(controls)]
    arm = np.append(np.where(strata.is_control, 0, np.cumsum(~strata.is_control)), -1)[strata.of_cell]
    sampled = np.flatnonzero((arm > 0) & (ranks_within(arm, keys) < TREATED_CELLS))
    treated = []
    if len(sampled):
        cells = reader.take(sampled)
        order = np.lexsort((cells.key, arm[sampled]))
        treated = [cells[rows] for rows in np.split(order, np.flatnonzero(np.diff(arm[sampled][order])) + 1)]
    controls = controls[np.argsort(controls.key)]
    own = fit_states(controls, treated, seed, AS_POPULATIONS)
    states: States | Recognition = own
    names = [f"{'state' if model is None else 'new state'} {number + 1}" for number in range(own.count)]
    if model is not None and model.rows == "cells":
        known, means, noise = _populations(model)
        if 1 < len(known) <= MOST_POPULATIONS:
            states = recognise_populations(own, controls, treated, means, noise, AS_POPULATIONS)
            names = [*known, *names]

    rows = np.flatnonzero(arm >= 0)
    task = partial(_assign, states, reader.feature_sets[0])
    blocks = reader.matrix.map(task, rows, keys[rows], arm[rows], dense=reader.dense, description="Finding states")
    codes = np.full(len(arm), -1)
    codes[rows] = np.concatenate(list(blocks))
    return strata.in_states(pd.Categorical(names).take(codes, allow_fill=True))


def _populations(model: Fitted) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The names of the model's populations, the means of their controls, and the squared errors of those."""
    arms = model.arms[model.arms["is_control"]]
    statistics = model.parts[0].statistics
    codes, names = pd.factorize(as_entries(arms, np.zeros(len(arms)))["population"], sort=True)
    sizes = statistics.size[arms.index]
    totals = np.bincount(codes, sizes)
    shares = sp.csr_matrix((sizes / totals[codes], (codes, arms.index)), (len(names), len(statistics.size)), np.float32)
    return list(names), shares @ statistics.mean, (shares @ statistics.variance).sum(1) / totals


def _assign(
    states: States | Recognition, features: FeatureSet, block: Matrix, keys: np.ndarray, arm: np.ndarray
) -> np.ndarray:
    return states.assign(features.cells(block, keys)[0], arm)
