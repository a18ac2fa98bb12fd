"""Whose cells show how a wanted entry responds."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from ntsc._design.treatment import Treatment
from ntsc._effects.screens.grid import Grid
from ntsc._effects.screens.likeness import TreatmentLikeness

LIKE_NAMES = 3
"""Treatments whose cells stand in for one that nobody received."""


def nearest_treatments(grid: Grid, likeness: TreatmentLikeness, wanted: Sequence[Treatment]) -> sp.csr_matrix:
    """Wanted by measured treatments: itself, or else the neighbours of each part in dose and time."""
    holding = defaultdict(list)
    for column, treatment in enumerate(grid.treatments):
        for name in set(treatment.names):
            holding[name].append(column)
    shares = sp.lil_matrix((len(wanted), len(grid.treatments)), dtype=np.float32)
    for row, treatment in enumerate(wanted):
        if treatment in grid.treatments:
            shares[row, grid.treatments.get_loc(treatment)] = 1
            continue
        for part in treatment.parts:
            like = part.names if part.label in holding else likeness.like(part.label, list(holding))[:LIKE_NAMES]
            for name in like:
                columns = np.array(holding[name])
                weights = _neighbours(part, treatment, name, grid.treatments[columns]) / len(like)
                shares[row, columns] = shares[row, columns].toarray() + weights
    return shares.tocsr()


def entries_under(grid: Grid, unit: int) -> sp.csr_matrix:
    """Measured treatments by entries: the unit's own, or else all other units'."""
    own = grid.entry[unit, grid.treatment] >= 0
    weights = np.where(own, grid.unit == unit, grid.weight / grid.total_weight[grid.treatment])
    return sp.csr_matrix((weights, (grid.treatment, np.arange(len(weights)))), dtype=np.float32)


def _neighbours(part: Treatment, whole: Treatment, name: str, candidates: Sequence[Treatment]) -> np.ndarray:
    """The part alone is the best witness, then the whole combination, then any other."""
    rank = np.array([0 if len(each.names) == 1 else 1 + (each.names != whole.names) for each in candidates])
    doses = np.array([each.doses[each.names.index(name)] for each in candidates])
    times = np.array([each.time for each in candidates])
    usable = rank == rank.min()
    weights = np.zeros(len(rank))
    weights[usable] = _bracket(times[usable], part.time)
    for time in np.unique(times[weights > 0]) if doses.all() else ():
        at = usable & (times == time)
        fading = min(part.doses[0] / doses[at].min(), 1)
        weights[at] = weights[at].sum() * fading * _bracket(np.log(doses[at]), np.log(part.doses[0]))
    return weights / [len(each.names) for each in candidates]


def _bracket(places: np.ndarray, wanted: float) -> np.ndarray:
    """The weights of linear interpolation, shared among equal places."""
    distinct, codes, counts = np.unique(places, return_inverse=True, return_counts=True)
    position = np.interp(wanted, distinct, np.arange(len(distinct)))
    return np.maximum(1 - np.abs(codes - position), 0) / counts[codes]
