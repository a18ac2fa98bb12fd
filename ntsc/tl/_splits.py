"""Which cells make up each fold of an evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ntsc._cells import Cells, Matrix
from ntsc._memory import check_memory
from ntsc.core.arms import MIN_CELLS
from ntsc.data.design import (
    Choice,
    Design,
    Selection,
    keep,
    usable_pairs,
)
from ntsc.data.labels import Strata
from ntsc.data.reader import Reader, with_settled_scale


@dataclass(frozen=True)
class FoldData:
    cells: Cells
    labels: pd.DataFrame
    """Each cell's arm, and whether it is ``treated`` and in the ``query``."""
    genes: np.ndarray
    scale: str
    by_sample: bool


@dataclass(frozen=True)
class Split:
    design: Design
    query: Choice
    arms: np.ndarray

    def read(self, reader: Reader, probe: Matrix, requested: str, max_cells: int) -> FoldData:
        """The fold's cells, on a scale that suits the `probe` and all of them that are not held out."""
        modelled, name = reader.conversion.modelled, reader.matrix.name
        return with_settled_scale(
            lambda scale: self._read(reader.on(scale), max_cells), probe, modelled, requested, name
        )

    def _read(self, reader: Reader, max_cells: int) -> FoldData:
        design, columns = self.design, reader.conversion.columns
        each = (reader.first(np.flatnonzero(design.arm_of_cell == arm), max_cells) for arm in np.flatnonzero(self.arms))
        rows = np.sort(np.concatenate(list(each)))
        check_memory(12.0 * len(rows) * len(columns), "One fold", "Lower max_cells, or select genes with mask_var=.")
        # In the order of their keys, so that the order of the input cannot matter.
        order = np.argsort(reader.keys[rows])
        labels = design.arms.iloc[design.arm_of_cell[rows[order]]].reset_index(drop=True)
        labels = labels.assign(treated=labels["condition"] != design.control, query=self.query.covers(labels))
        scale = "continuous" if reader.scale.kind == "continuous" else "log1p"
        genes = reader.conversion.genes[columns]
        held_out = self.query.covers(design.arms) & ~design.given(design.control)
        cells = reader.take_checked(rows, ~held_out[design.arm_of_cell[rows]])
        return FoldData(cells[order], labels, genes, scale, bool(self.query.samples))


def choose_splits(
    strata: Strata, treatments: list[str], query: Selection, sources: Selection, by: str
) -> Iterator[Split]:
    """A split for each query, treatment and dose that has cells to score against and sources to learn from."""
    table, control = strata.table, strata.columns.control
    labels = tuple(sorted(set(table[by])))
    everyone = Choice(labels) if by == "population" else Choice(samples=labels)
    chosen = everyone if query is None else Choice.parse(query, "query", strata.columns, table)
    allowed = everyone if sources is None else Choice.parse(sources, "sources", strata.columns, table)
    found = False
    for one in chosen.each():
        count, kept = 0, keep(strata, allowed.covers(table) | one.covers(table))
        for treatment in treatments:
            design = Design.for_query(kept, [treatment], one)
            arms, inside = design.arms, one.covers(design.arms)
            for dose in sorted(set(arms["dose"][inside & design.given(treatment)])):
                relevant = design.given(control) | (design.given(treatment) & (arms["dose"] == dose).to_numpy())
                sizes = arms[relevant & inside].groupby(["population", "condition"])["n_cells"].sum()
                scorable = (sizes >= MIN_CELLS).groupby("population").sum() == 2
                pairs = usable_pairs(arms[relevant & ~inside], control)
                if scorable.any() and len(pairs):
                    own = relevant & inside & arms["population"].isin(scorable.index[scorable]).to_numpy()
                    count, found = count + 1, True
                    yield Split(design, one, own | arms.index.isin(pairs[["before", "after"]].to_numpy().ravel()))
        if query is not None and not count:
            raise _nothing_to_score(f"The query {one}")
    if not found:
        alone = by == "population" and len(labels) == 1
        hint = " To hold out the donors of a single population, pass hold_out='sample'." if alone else ""
        raise _nothing_to_score(f"Each {by} that is held out", hint)


def _nothing_to_score(who: str, hint: str = "") -> ValueError:
    return ValueError(
        f"{who} needs at least {MIN_CELLS} control and {MIN_CELLS} treated cells to be scored, and a usable source"
        " with as many. There are too few cells or sources for that. To predict without scoring, use ntnet_predict."
        + hint
    )
