"""Arms, and which controls go with which treated cells."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ntsc._design.labels import as_labels, check_labels
from ntsc._design.strata import ARM, Columns, Strata
from ntsc._design.treatment import Treatment
from ntsc._errors import listed, unknown

type Selection = Any
"""Labels of populations, or ``{column: labels}`` with the column of the populations or of the samples."""

UNIT = ["population", "sample", "state"]
MIN_CELLS = 5
"""Fewer cells than this give no usable estimate of an arm's mean and spread."""


@dataclass(frozen=True)
class Choice:
    """Populations and samples, by label."""

    populations: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()

    @classmethod
    def parse(cls, selection: Selection, what: str, columns: Columns, table: pd.DataFrame) -> Choice:
        by = "population"
        if isinstance(selection, Mapping):
            meaning = {columns.celltype_key: "population", columns.sample_key: "sample"}
            if len(selection) != 1:
                raise ValueError(f"{what} must name exactly one column, as in {what}={{'donor': ['A']}}.")
            ((key, selection),) = selection.items()
            if key is None or key not in meaning:
                raise KeyError(unknown(f"column in {what}", key, filter(None, meaning)))
            by = meaning[key]
        labels = as_labels(selection)
        if not labels:
            raise ValueError(f"{what} is empty. Name at least one of {listed(sorted(set(table[by])))}.")
        check_labels(f"{by} in {what}", labels, table[by])
        return cls.by(by, labels)

    @classmethod
    def by(cls, name: str, labels: Sequence[str]) -> Choice:
        return cls(populations=tuple(labels)) if name == "population" else cls(samples=tuple(labels))

    def covers(self, table: pd.DataFrame) -> np.ndarray:
        return (table["population"].isin(self.populations) | table["sample"].isin(self.samples)).to_numpy()

    def each(self) -> list[Choice]:
        return [Choice(populations=(p,)) for p in self.populations] + [Choice(samples=(s,)) for s in self.samples]

    def __bool__(self) -> bool:
        return bool(self.populations or self.samples)

    def __str__(self) -> str:
        return listed(self.populations + self.samples)


@dataclass(frozen=True)
class Design:
    """The strata, pooled into arms. Samples stay apart if they are paired or are themselves a query."""

    strata: Strata
    arms: pd.DataFrame
    """A row for each arm: the `ARM` columns, ``n_cells``, ``is_control`` and its ``treatment``."""
    arm_of_stratum: np.ndarray
    paired: bool
    apart: tuple[str, ...]

    @classmethod
    def of(cls, strata: Strata, *, paired: bool, apart: Sequence[str] = ()) -> Design:
        table = strata.table
        if not paired:
            table = table.assign(sample=table["sample"].where(table["sample"].isin(apart), ""))
        groups = table.groupby(ARM)
        arms = described(groups["n_cells"].sum().reset_index(), strata.columns.control)
        return cls(strata, arms, groups.ngroup().to_numpy(), paired, tuple(apart))

    @classmethod
    def for_query(cls, strata: Strata, query: Choice) -> Design:
        """Whether samples are paired is judged by the cells outside the query, if there are any."""
        outside = ~query.covers(strata.table)
        judged = outside if outside.any() else ~outside
        return cls.of(strata, paired=is_paired(strata.table[judged], strata.columns.control), apart=query.samples)

    @property
    def columns(self) -> Columns:
        return self.strata.columns

    @property
    def is_control(self) -> np.ndarray:
        return self.arms["is_control"].to_numpy()

    @cached_property
    def arm_of_cell(self) -> np.ndarray:
        return np.append(self.arm_of_stratum, -1)[self.strata.of_cell]

    def rows(self, arms: np.ndarray) -> np.ndarray:
        """The cells of the arms that are marked True."""
        return self.strata.rows(arms[self.arm_of_stratum])


def described(arms: pd.DataFrame, control: str) -> pd.DataFrame:
    """A table of arms with the columns ``is_control`` and ``treatment``."""
    given = list(zip(arms["condition"], arms["dose"], arms["time"], strict=True))
    treatments = {
        each: Treatment((), (), each[2]) if each[0] == control else Treatment.of(*each) for each in set(given)
    }
    return arms.assign(is_control=arms["condition"] == control, treatment=[treatments[each] for each in given])


def is_paired(table: pd.DataFrame, control: str) -> bool:
    """Whether any sample has both control and treated cells."""
    is_control = table["condition"] == control
    return bool(set(table["sample"][is_control]) & set(table["sample"][~is_control]) - {""})


def matching_controls(entries: pd.DataFrame, controls: pd.DataFrame) -> np.ndarray:
    """For each entry, the index of its unit's controls of the nearest time and then dose, or -1."""

    def units(table: pd.DataFrame) -> Iterator[tuple]:
        return zip(
            zip(*(table[name].tolist() for name in UNIT), strict=True),
            table["time"].tolist(),
            table["dose"].tolist(),
            strict=True,
        )

    by_unit = defaultdict(list)
    for index, (unit, time, dose) in zip(controls.index, units(controls), strict=True):
        by_unit[unit].append((time, dose, index))

    def nearest(unit: tuple, time: float, dose: float) -> int:
        # Controls without a dose serve every dose that has none of its own.
        gaps = [
            (abs(time - when), much != dose, abs(dose - much) * (much > 0), index)
            for when, much, index in by_unit[unit]
        ]
        return min(gaps)[-1] if gaps else -1

    return np.array([nearest(*entry) for entry in units(entries)], dtype=int)


def usable_pairs(arms: pd.DataFrame, least: int = MIN_CELLS) -> pd.DataFrame:
    """The treated arms that have `least` cells and as many controls, with the indices ``before`` and ``after``."""
    sizes = arms["n_cells"].to_numpy()
    is_control = arms["is_control"].to_numpy(bool)
    large = (sizes >= least) | (arms["known"].to_numpy(bool) & (sizes > 1))
    treated = arms[large & ~is_control]
    before = matching_controls(treated, arms[large & is_control])
    return treated.assign(before=before, after=treated.index)[before >= 0].reset_index(drop=True)


def large_enough(table: pd.DataFrame, by: str) -> tuple[str, ...]:
    sizes = table.groupby(by)["n_cells"].sum()
    return tuple(sizes.index[sizes >= MIN_CELLS])
