"""The experiment's design: which cells are sources, which are queries, and which are held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ntsc._errors import listed, unknown
from ntsc.core.arms import MIN_CELLS
from ntsc.data.labels import ARM, Columns, Strata, as_labels, check_labels

Selection: TypeAlias = Any
"""Labels of populations, or ``{column: labels}`` with the column of the populations or of the samples."""

UNIT = ["population", "sample"]


@dataclass(frozen=True)
class Choice:
    """Populations and samples, by label."""

    populations: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()

    @classmethod
    def parse(cls, selection: Selection, what: str, columns: Columns, table: pd.DataFrame) -> "Choice":
        by = "population"
        if isinstance(selection, Mapping):
            meaning = {columns.celltype_key: "population", columns.sample_key: "sample"}
            if len(selection) != 1:
                raise ValueError(f"{what} must name exactly one column, as in {what}={{'donor': ['A']}}.")
            ((key, selection),) = selection.items()
            if key is None or key not in meaning:
                raise KeyError(unknown(f"column in {what}", key, filter(None, meaning)))
            by = meaning[key]
        labels = tuple(as_labels(selection))
        if not labels:
            raise ValueError(f"{what} is empty. Name at least one of {listed(sorted(set(table[by])))}.")
        check_labels(f"{by} in {what}", labels, table[by])
        return cls(populations=labels) if by == "population" else cls(samples=labels)

    def covers(self, table: pd.DataFrame) -> np.ndarray:
        return (table["population"].isin(self.populations) | table["sample"].isin(self.samples)).to_numpy()

    def each(self) -> list["Choice"]:
        return [Choice(populations=(p,)) for p in self.populations] + [Choice(samples=(s,)) for s in self.samples]

    def __str__(self) -> str:
        return listed(self.populations + self.samples)


def with_query_samples(columns: Columns, query: Selection) -> Columns:
    """A query such as ``{"donor": ...}`` names the sample column, if no `sample_key` does."""
    if isinstance(query, Mapping) and len(query) == 1 and columns.sample_key is None:
        (key,) = query
        if key != columns.celltype_key:
            return replace(columns, sample_key=key)
    return columns


def treatments_in(strata: Strata) -> list[str]:
    """The labels besides the control's, which must be there."""
    conditions, columns = sorted(set(strata.table["condition"])), strata.columns
    if columns.control not in conditions:
        raise ValueError(
            f"{unknown('control label', columns.control, conditions)} Pass the label of the untreated cells in"
            f" obs[{columns.condition_key!r}] as control=."
        )
    return [condition for condition in conditions if condition != columns.control]


def choose_treatments(treated: object, valid: Sequence[str], *, default_all: bool = False) -> list[str]:
    if not valid:
        raise ValueError("There are only control cells, so no response can be learned. Add treated cells, or a model.")
    if treated is None:
        if len(valid) > 1 and not default_all:
            raise ValueError(f"There are {len(valid)} treatments: {listed(valid)}. Choose one with treated=.")
        return list(valid)
    chosen = as_labels(treated)
    if not chosen:
        raise ValueError(f"treated is empty. Name one of {listed(valid)}.")
    check_labels("treatment", chosen, valid)
    return chosen


def is_paired(table: pd.DataFrame, control: str) -> bool:
    """Whether any sample has both control and treated cells."""
    is_control = table["condition"] == control
    return bool(set(table["sample"][is_control]) & set(table["sample"][~is_control]) - {""})


def usable_pairs(arms: pd.DataFrame, control: str) -> pd.DataFrame:
    """Each treated arm, as ``after``, with the control arm of its population and sample, as ``before``."""
    large = arms[arms["n_cells"] >= MIN_CELLS].rename_axis("after").reset_index()
    controls = large.loc[large["condition"] == control, [*UNIT, "after"]].rename(columns={"after": "before"})
    return large[large["condition"] != control].merge(controls, on=UNIT)


def default_query(table: pd.DataFrame, control: str, treatments: Sequence[str]) -> Choice:
    """The populations that lack the treatment, and where samples have both arms, the samples that lack it."""
    controls, treated = table[table["condition"] == control], table[table["condition"].isin(treatments)]

    def lacking(by: str) -> tuple[str, ...]:
        return tuple(label for label in large_enough(controls, by) if label not in set(treated[by]))

    paired = is_paired(pd.concat([controls, treated]), control)
    return Choice(lacking("population"), lacking("sample") if paired else ())


def large_enough(table: pd.DataFrame, by: str) -> tuple[str, ...]:
    sizes = table.groupby(by)["n_cells"].sum()
    return tuple(sizes.index[sizes >= MIN_CELLS])


def check_query(query: Choice, table: pd.DataFrame, control: str) -> None:
    for one in query.each():
        count = table.loc[one.covers(table) & (table["condition"] == control), "n_cells"].sum()
        if count < MIN_CELLS:
            raise ValueError(
                f"The query {one} has {'too few' if count else 'no'} control cells: {count} labelled {control!r}, where"
                f" at least {MIN_CELLS} are needed. Choose another query, or merge it with a related population."
            )


@dataclass(frozen=True)
class Design:
    """The strata, pooled into arms. Samples stay apart if they are paired or are themselves a query."""

    strata: Strata
    arms: pd.DataFrame
    """A row for each arm: the `ARM` columns and ``n_cells``."""
    arm_of_stratum: np.ndarray

    @classmethod
    def of(cls, strata: Strata, *, paired: bool, apart: Sequence[str] = ()) -> "Design":
        table = strata.table
        if not paired:
            table = table.assign(sample=table["sample"].where(table["sample"].isin(apart), ""))
        groups = table.groupby(ARM)
        return cls(strata, groups["n_cells"].sum().reset_index(), groups.ngroup().to_numpy())

    @classmethod
    def for_query(cls, strata: Strata, treatments: Sequence[str], query: Choice) -> "Design":
        """Whether samples are paired is judged by the cells outside the query."""
        table, control = strata.table, strata.columns.control
        sources = table[~query.covers(table) & table["condition"].isin([control, *treatments])]
        return cls.of(strata, paired=is_paired(sources, control), apart=query.samples)

    @property
    def control(self) -> str:
        return self.strata.columns.control

    @cached_property
    def arm_of_cell(self) -> np.ndarray:
        return np.append(self.arm_of_stratum, -1)[self.strata.of_cell]

    def rows(self, arms: np.ndarray) -> np.ndarray:
        """The cells of the arms that are marked True."""
        return np.flatnonzero(np.append(arms, False)[self.arm_of_cell])

    def given(self, *conditions: str) -> np.ndarray:
        return self.arms["condition"].isin(conditions).to_numpy()

    def candidates(self, treatments: Sequence[str], query: Choice) -> np.ndarray:
        """The arms that may serve as sources: none of the query's."""
        return self.given(self.control, *treatments) & ~query.covers(self.arms)

    def sources(self, candidates: np.ndarray, treatments: Sequence[str], *, every: bool = True) -> np.ndarray:
        """The candidates that have a counterpart and enough cells. `every` treatment must have some, or else any."""
        pairs = usable_pairs(self.arms[candidates], self.control)
        unlearned = sorted(set(treatments) - set(pairs["condition"]))
        if unlearned and (every or pairs.empty):
            treatment = unlearned[0]
            found = self.arms[candidates & self.given(self.control, treatment)]
            sizes = [f"{' '.join(filter(None, arm[:3]))}: {arm[-1]}" for arm in found.itertuples(index=False)]
            raise ValueError(
                f"No usable source for {treatment!r}: outside the query, no population has at least {MIN_CELLS} control"
                f" and {MIN_CELLS} treated cells{' in one sample' if found['sample'].any() else ''}, so there are too"
                f" few cells to learn from (found: {listed(sizes, 8)}). Name fewer queries or more sources."
            )
        return np.isin(np.arange(len(self.arms)), pairs[["before", "after"]])


def only_sources(strata: Strata, sources: Selection, query: Choice) -> Strata:
    """Drop the strata that belong to neither the `sources` nor the query."""
    if sources is None:
        return strata
    chosen = Choice.parse(sources, "sources", strata.columns, strata.table)
    if set(chosen.populations) & set(query.populations) or set(chosen.samples) & set(query.samples):
        raise ValueError(f"The query ({query}) and the sources ({chosen}) overlap. A query cannot be its own source.")
    return keep(strata, chosen.covers(strata.table) | query.covers(strata.table))


def keep(strata: Strata, kept: np.ndarray) -> Strata:
    """Drop the other strata, as if their cells had no label."""
    renumbered = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
    return Strata(strata.columns, strata.table[kept].reset_index(drop=True), renumbered[strata.of_cell])
