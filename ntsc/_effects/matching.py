"""Matching each wanted entry with its sources, and with the way of leaving sources out that resembles it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ntsc._effects.forecast import SourceForecast
from ntsc._effects.sources import Profiles, SourceTable, control_distances, gather
from ntsc._effects.tables import Effects
from ntsc._effects.trials import Trials
from ntsc._tuning.transfer import TransferTuning

BATCH = 32
"""Queries forecast at once, which bounds the memory."""


def forecasts(
    effects: Effects, wanted: pd.DataFrame, tuning: TransferTuning
) -> Iterator[tuple[np.ndarray, np.ndarray, SourceForecast]]:
    """Batches of the wanted entries whose treatment was measured: their rows, their sources' rows, and a forecast."""
    codes = pd.factorize(np.concatenate([wanted["treatment"], effects.entries["treatment"]]))[0]
    measured = _rows_by_code(codes[len(wanted) :])
    for code, rows in _rows_by_code(codes[: len(wanted)]).items():
        if code not in measured:
            continue
        sources, queries = gather(effects, measured[code], wanted.iloc[rows])
        own = _own_places(queries, sources)
        trials: dict[str, Trials] = {}
        for start in range(0, len(rows), BATCH):
            at = np.arange(start, min(start + BATCH, len(rows)))
            batch = queries[at]
            distance, noise = control_distances(batch, sources)
            batch = replace(batch, population=_resembled(batch, sources, distance - noise, tuning))
            units = _units(batch, sources, own[at])
            for unit in np.unique(units):
                if unit not in trials:
                    trials[unit] = _trials(sources, unit, effects, tuning)
                alike = units == unit
                forecast = SourceForecast(batch[alike], own[at][alike], distance[alike], noise[alike], trials[unit])
                yield rows[at][alike], measured[code], forecast


def _rows_by_code(codes: np.ndarray) -> dict[int, np.ndarray]:
    return pd.Series(codes).groupby(codes).indices


def _own_places(queries: Profiles, sources: SourceTable) -> np.ndarray:
    """Where each query is among the sources, or -1."""
    places = {names: place for place, names in enumerate(zip(sources.population, sources.sample, strict=True))}
    return np.array([places.get(names, -1) for names in zip(queries.population, queries.sample, strict=True)])


def _resembled(queries: Profiles, sources: SourceTable, distance: np.ndarray, tuning: TransferTuning) -> np.ndarray:
    """Each query's population; for a new label, the known one that its controls cannot be told from."""
    population = queries.population.copy()
    nearest = distance.argmin(1)
    same = sources.population[nearest, None] == sources.population
    # Two labels in one sample are two populations.
    beside = (same & (queries.sample[:, None] == sources.sample)).any(1)
    rows = np.flatnonzero(~beside & ~np.isin(population, sources.population) & queries.has_level.any(1))
    if not len(rows):
        return population
    same = same[rows]
    between = np.subtract(*control_distances(sources[nearest[rows]], sources))
    repeats = same.sum(1) - 1
    within = tuning.same_population * (between * same).sum(1) / np.maximum(repeats, 1)
    to_next = tuning.unmistakable * np.nan_to_num(np.where(same, np.inf, between).min(1), posinf=0)
    rows = rows[distance[rows].min(1) < np.maximum(within, to_next)]
    population[rows] = sources.population[nearest[rows]]
    return population


def _units(queries: Profiles, sources: SourceTable, own: np.ndarray) -> np.ndarray:
    """What is new about each query, and so what to leave out: a population, a sample, or just the entry."""
    others = own[:, None] != np.arange(len(sources))
    known = (others & (queries.population[:, None] == sources.population)).any(1)
    known &= np.bincount(sources.population).max() > 1
    known_sample = (others & (queries.sample[:, None] == sources.sample)).any(1)
    return np.select([~known, ~known_sample], ["population", "sample"], "entry")


def _trials(sources: SourceTable, unit: str, effects: Effects, tuning: TransferTuning) -> Trials:
    groups = {"population": sources.population, "sample": sources.sample, "entry": np.arange(len(sources))}[unit]
    repeated = np.bincount(sources.population)[sources.population] > 1
    return Trials(sources, groups, repeated | (unit == "population"), effects.changes, tuning)
