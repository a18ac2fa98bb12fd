"""Simple ways to complete a screen: from a table of measured changes to the changes of the wanted entries."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ntsc._design.treatment import Treatment

RIDGE_PENALTY = 0.1
"""Relative to a treatment's mean sum of squares."""


def _means(keys: Iterable[Hashable], rows: Iterable[np.ndarray]) -> dict[Any, np.ndarray]:
    groups = defaultdict(list)
    for key, row in zip(keys, rows, strict=True):
        groups[key].append(row)
    return {key: np.mean(group, axis=0) for key, group in groups.items()}


class MeasuredGrid:
    """The measured changes, with their means by treatment and each population's departures from those."""

    def __init__(self, known: pd.DataFrame) -> None:
        self.zero = np.zeros(known.shape[1])
        entries = _means(known.index, known.to_numpy(float))
        self.changes: dict[Hashable, dict[Treatment, np.ndarray]] = defaultdict(dict)
        for (population, treatment), change in entries.items():
            self.changes[population][treatment] = change
        self.by_treatment = _means((treatment for _, treatment in entries), entries.values())
        self.by_names = _means((treatment.names for _, treatment in entries), entries.values())
        self.positions = {treatment: position for position, treatment in enumerate(self.by_treatment)}

    def usual(self, treatment: Treatment) -> np.ndarray:
        return self.by_treatment.get(treatment, self.by_names.get(treatment.names, self.zero))

    def departures(self, population: Hashable) -> tuple[list[int], np.ndarray]:
        """The positions of the population's measured treatments, and how far it is from the usual under each."""
        own = self.changes[population]
        rows = [change - self.usual(treatment) for treatment, change in own.items()]
        return [self.positions[treatment] for treatment in own], np.reshape(rows, (len(own), len(self.zero)))

    @cached_property
    def products(self) -> np.ndarray:
        """Treatments by treatments: the inner products of their departures, summed over populations."""
        products = np.zeros((len(self.positions), len(self.positions)))
        for seen, departures in map(self.departures, self.changes):
            products[np.ix_(seen, seen)] += departures @ departures.T
        return products


type Rule = Callable[[MeasuredGrid, Hashable, list[Treatment]], list[np.ndarray]]


def complete(rule: Rule, known: pd.DataFrame, wanted: pd.Index) -> pd.DataFrame:
    """Apply `rule` to each population's wanted treatments. Both indexes hold (population, treatment) pairs."""
    grid = MeasuredGrid(known)
    treatments = [treatment for _, treatment in wanted]
    rows = defaultdict(list)
    for row, (population, _) in enumerate(wanted):
        rows[population].append(row)
    changes = np.empty((len(wanted), known.shape[1]))
    for population, own in rows.items():
        changes[own] = rule(grid, population, [treatments[row] for row in own])
    return pd.DataFrame(changes, wanted, known.columns)


def no_change(grid: MeasuredGrid, population: Hashable, wanted: list[Treatment]) -> list[np.ndarray]:
    return [grid.zero] * len(wanted)


def treatment_mean(grid: MeasuredGrid, population: Hashable, wanted: list[Treatment]) -> list[np.ndarray]:
    """The mean over populations; for a new dose or time, over all doses and times too."""
    return [grid.usual(treatment) for treatment in wanted]


def population_mean(grid: MeasuredGrid, population: Hashable, wanted: list[Treatment]) -> list[np.ndarray]:
    """The mean over the population's measured treatments."""
    return [np.mean(list(grid.changes[population].values()) or [grid.zero], axis=0)] * len(wanted)


def additive(grid: MeasuredGrid, population: Hashable, wanted: list[Treatment]) -> list[np.ndarray]:
    """The treatment's mean plus the population's offset; for a new combination, the sum of its measured parts."""
    seen, departures = grid.departures(population)
    offset = departures.mean(0) if seen else grid.zero
    own = grid.changes[population]

    def change(treatment: Treatment) -> np.ndarray:
        parts = [part for part in treatment.parts if part.names in grid.by_names]
        if len(treatment.names) > 1 and parts and treatment not in grid.by_treatment:
            return np.sum([own.get(part, grid.usual(part) + offset) for part in parts], axis=0)
        return grid.usual(treatment) + offset

    return [change(treatment) for treatment in wanted]


def ridge(grid: MeasuredGrid, population: Hashable, wanted: list[Treatment]) -> list[np.ndarray]:
    """The treatment's mean, plus the mix of the population's own departures that best fits the other populations."""
    changes = np.array(treatment_mean(grid, population, wanted))
    seen, departures = grid.departures(population)
    others = grid.products.copy()
    others[np.ix_(seen, seen)] -= departures @ departures.T
    if seen and others.trace() > 0:
        rows = [row for row, treatment in enumerate(wanted) if treatment in grid.positions]
        targets = [grid.positions[wanted[row]] for row in rows]
        gram = others[np.ix_(seen, seen)] + RIDGE_PENALTY * others.diagonal().mean() * np.eye(len(seen))
        changes[rows] += others[np.ix_(targets, seen)] @ np.linalg.solve(gram, departures)
    return list(changes)


def nearest_dose(grid: MeasuredGrid, population: Hashable, wanted: list[Treatment]) -> list[np.ndarray]:
    """Interpolate the population's own changes in log dose and then in time; without any, the treatment's mean."""
    courses: dict[tuple[str, ...], dict[float, dict[float, np.ndarray]]] = defaultdict(lambda: defaultdict(dict))
    for treatment, change in grid.changes[population].items():
        courses[treatment.names][treatment.time][_log_dose(treatment)] = change

    def interpolated(treatment: Treatment) -> np.ndarray:
        by_time = {time: _between(doses, _log_dose(treatment)) for time, doses in courses[treatment.names].items()}
        return _between(by_time, treatment.time) if by_time else grid.usual(treatment)

    return [interpolated(treatment) for treatment in wanted]


def _log_dose(treatment: Treatment) -> float:
    return float(np.log([dose or 1 for dose in treatment.doses]).mean())


def _between(changes: dict[float, np.ndarray], at: float) -> np.ndarray:
    """Linear between the measured points, and constant beyond them."""
    points = sorted(changes)
    weights = [np.interp(at, points, unit) for unit in np.eye(len(points))]
    return np.average([changes[point] for point in points], axis=0, weights=weights)
