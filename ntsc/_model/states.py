"""Cells without labels are grouped by their state, which then serves as their population."""

from functools import partial

import numpy as np
import pandas as pd

from ntsc._cells import Matrix
from ntsc._design.labels import lowest_keys, ranks_within
from ntsc._design.strata import Strata
from ntsc._network.states import States, fit_states
from ntsc._reading.features import FeatureSet
from ntsc._reading.reader import MatrixSource

CONTROL_CELLS = 4096
TREATED_CELLS = 1024


def with_states(strata: Strata, source: MatrixSource, keys: np.ndarray, seed: int, *, prefix: str = "state") -> Strata:
    """The states are those of the controls. Each treated stratum is followed alone, so that none informs another."""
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
    states = fit_states(controls[np.argsort(controls.key)], treated, seed)

    rows = np.flatnonzero(arm >= 0)
    task = partial(_assign, states, reader.feature_sets[0])
    blocks = reader.matrix.map(task, rows, keys[rows], arm[rows], dense=reader.dense, description="Finding states")
    codes = np.full(len(arm), -1)
    codes[rows] = np.concatenate(list(blocks))
    names = [f"{prefix} {number + 1}" for number in range(states.count)]
    return strata.in_states(pd.Categorical.from_codes(codes, names))


def _assign(states: States, features: FeatureSet, block: Matrix, keys: np.ndarray, arm: np.ndarray) -> np.ndarray:
    return states.assign(features.cells(block, keys)[0], arm)
