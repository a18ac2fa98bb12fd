"""Which entries to measure next: those that remove the most error from all others."""

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse as sp

from ntsc._effects.screens.blocks import parts
from ntsc._effects.screens.grid import UNIT, Grid
from ntsc._effects.screens.model import ScreenModel
from ntsc._effects.span import Span
from ntsc._effects.tables import Effects
from ntsc._tuning.screens import ScreenTuning

NOISE, OWN, TREATMENT, POPULATION = 0, 1, 2, np.s_[3:]
"""The columns of error factors: a repeat's noise, and the error that is the entry's own, that all populations share
under its treatment, and that it shares with its population's other entries."""


def error_factors(
    effects: Effects,
    wanted: pd.DataFrame,
    error: np.ndarray,
    noise: np.ndarray,
    features: pd.DataFrame | None,
    tuning: ScreenTuning,
) -> np.ndarray:
    """Split each wanted entry's `error` variance, summed over features, into standard deviations by cause."""
    span = Span.of(effects.entries["treatment"].unique())
    nearest = {each: span.nearest(each)[0] for each in wanted["treatment"].unique()}
    wanted = wanted.assign(treatment=wanted["treatment"].map(nearest))[error > 0]
    factors = np.zeros((len(error), 3 + tuning.error_rank))
    for table, _, rows in parts(effects, wanted, features, tuning.block):
        model = ScreenModel(Grid(table, tuning), features)
        is_new = ~rows["treatment"].isin(model.grid.treatments)
        for _, some in rows.groupby(is_new * (pd.factorize(rows["treatment"])[0] // tuning.block)):
            factors[some.index] = _correlation_factors(model, some)
    factors *= np.sqrt(error)[:, None]
    factors[:, NOISE] = np.sqrt(noise)
    return factors.astype(np.float32)


def _correlation_factors(model: ScreenModel, wanted: pd.DataFrame) -> np.ndarray:
    """From the leading directions of a new unit's covariance, given the treatments that each unit received."""
    grid = model.grid
    treatments = grid.treatments.append(pd.Index(wanted["treatment"]).difference(grid.treatments, sort=False))
    prior = model.prior(-1, treatments)
    power = np.square(grid.scale[grid.groups], dtype=float).sum(1)
    covariance = np.tensordot(power / power.sum(), prior.covariance, 1)
    noise = power @ prior.row_noise.ravel() / power.sum() / grid.size
    rank = min(model.tuning.error_rank, len(treatments))
    values, vectors = scipy.linalg.eigh(covariance, subset_by_index=[len(treatments) - rank, len(treatments) - 1])
    loadings = (vectors * np.sqrt(values.clip(0)))[:, ::-1]
    rest = np.maximum(covariance.diagonal() - np.square(loadings).sum(1), 1e-3 * covariance.diagonal() + 1e-12)

    columns = treatments.get_indexer(wanted["treatment"])
    count = np.append(grid.count, np.zeros(len(treatments) - len(grid.count)))[columns]
    factors = np.zeros((len(wanted), 3 + model.tuning.error_rank))
    for unit, rows in wanted.groupby(UNIT).indices.items():
        entries = grid.entry[grid.units.get_loc(unit)] if unit in grid.units else np.zeros(0, int)
        own = np.flatnonzero(entries >= 0)
        information = loadings[own].T / (rest[own] + noise[entries[own]]) @ loadings[own]
        factors[rows, 3 : 3 + rank] = loadings[columns[rows]] @ np.linalg.cholesky(
            np.linalg.inv(np.eye(rank) + information)
        )
    factors[:, OWN] = np.sqrt(rest[columns])
    shared = model.tuning.treatment_share / (1 + count)
    factors *= (np.sqrt(1 - shared) / np.linalg.norm(factors, axis=1))[:, None]
    factors[:, TREATMENT] = np.sqrt(shared)
    return factors


def choose(factors: np.ndarray, units: np.ndarray, treatments: np.ndarray, n: int) -> tuple[list[int], list[float]]:
    """Pick `n` rows one by one, each for the error that is left after the earlier ones. Also the share each removes."""
    factors = factors.astype(float)
    rows = np.arange(len(factors))
    within = factors[:, POPULATION]
    places = units[:, None] * within.shape[1] + np.arange(within.shape[1])
    by_unit = sp.csr_array((within.ravel(), (rows.repeat(within.shape[1]), places.ravel())))
    loadings = sp.hstack([by_unit, sp.csr_array((factors[:, TREATMENT], (rows, treatments)))], "csr")
    own = factors[:, OWN] ** 2
    variance = np.square(factors[:, OWN:]).sum(1)
    total = variance.sum() + 1e-30

    # Each entry's squared covariances with all entries, without ever forming those.
    shared = factors[:, TREATMENT] ** 2
    reach = (
        variance**2 - np.square(within).sum(1) ** 2 + shared * (np.bincount(treatments, shared)[treatments] - shared)
    )
    for members in pd.Series(units).groupby(units).indices.values():
        reach[members] += (within[members] @ (within[members].T @ within[members]) * within[members]).sum(1)

    learned = np.zeros((0, len(factors)))

    def covariance_times(vector: np.ndarray) -> np.ndarray:
        return loadings @ (loadings.T @ vector) + own * vector - (learned @ vector) @ learned

    picks: list[int] = []
    gains = []
    for _ in range(n):
        observed = variance + factors[:, NOISE] ** 2 + 1e-30
        gain = reach.clip(0) / observed
        gain[picks] = -1
        picks.append(int(gain.argmax()))
        gains.append(gain.max() / total)
        update = covariance_times(rows == picks[-1]) / np.sqrt(observed[picks[-1]])
        reach += update**2 * (update @ update) - 2 * update * covariance_times(update)
        variance = np.maximum(variance - update**2, 0)
        learned = np.vstack([learned, update])
    return picks, gains
