"""The folds that hold out populations or samples of cells, each planned and read only when its turn comes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntsc._design.arms import MIN_CELLS, Choice, Design, usable_pairs
from ntsc._design.splits import ArmSplit, bears_on, in_turn
from ntsc._design.treatment import Treatment, parts_of
from ntsc._evaluation.study import Study, capped, reference_cells, reread
from ntsc._memory import check_memory
from ntsc._model.prediction import read_question
from ntsc._model.question import Question
from ntsc._model.scoring import Target, targets_of
from ntsc._model.states import with_states
from ntsc._reading.inputs import Inputs


@dataclass(frozen=True)
class CellFold:
    """One treatment and one split, with the summaries of its arms and no way back to the user's matrix."""

    question: Question
    targets: list[Target]
    inputs: Inputs
    without_reference: Inputs | None
    """The same without a third of the query's controls, if the response is scored."""
    seed: int

    @property
    def split(self) -> ArmSplit:
        return self.question.splits[0]


class Turn(NamedTuple):
    """A treatment, and the queries that are held out under it one after the other."""

    treatment: Treatment
    label: str
    queries: list[Choice]


def plan_turns(study: Study) -> list[Turn]:
    """Who can be scored under each treatment, from the sizes of the arms alone."""
    design = _design(study)
    arms = design.arms
    wanted = {parts_of(label) for label in study.labels}
    pairs = usable_pairs(arms)
    pairs = pairs[np.array([each.names in wanted for each in pairs["treatment"]], dtype=bool)]
    sources = pairs if study.sources is None else pairs[study.sources.covers(pairs)]
    by = _held_out_by(study)
    sources_of = sources.groupby("treatment")[by].agg(set).to_dict()
    scorable = _scorable(arms, by)
    named = None if study.query is None else study.query.populations or study.query.samples

    turns = []
    for treatment, own in scorable.groupby("treatment"):
        others = sources_of.get(treatment, set())
        members = [each for each in sorted(set(own[by])) if len(others) > (each in others)]
        members = [each for each in members if named is None or each in named]
        if members:
            turns.append(Turn(treatment, own["condition"].iloc[0], in_turn(Choice.by(by, members))))
    scored = {each for turn in turns for query in turn.queries for each in query.populations or query.samples}
    if unscored := [each for each in named or () if each not in scored]:
        raise nothing_to_score(f"The query {Choice.by(by, unscored)}", study)
    if not turns:
        raise nothing_to_score(f"Each {by} that is held out", study)
    return turns


def nothing_to_score(who: str, study: Study) -> ValueError:
    alone = _held_out_by(study) == "population" and study.strata.table["population"].nunique() == 1
    hint = " Of a single population, hold out donors with hold_out='sample', or doses, combinations or treatments."
    return ValueError(
        f"{who} needs at least {MIN_CELLS} control and {MIN_CELLS} treated cells to be scored, and a usable source"
        " with as many. There are too few cells or sources for that. To predict without scoring, use ntnet_predict."
        + hint
        * alone
    )


def _held_out_by(study: Study) -> str:
    return study.hold_out if study.query is None else "sample" if study.query.samples else "population"


def _design(study: Study) -> Design:
    """As in a prediction, a single query has no say in whether samples are paired."""
    alone = study.query is not None and len(study.query.each()) == 1
    return Design.for_query(study.strata, study.query if study.query and alone else Choice())


def _scorable(arms: pd.DataFrame, by: str) -> pd.DataFrame:
    """The treatments of each population, or of each within a sample, that have enough cells and enough controls."""
    unit = list(dict.fromkeys(["population", by]))
    controls = arms[arms["is_control"]].groupby(unit)["n_cells"].sum().rename("n_controls").reset_index()
    treated = arms[~arms["is_control"]].groupby([*unit, "treatment", "condition"])["n_cells"].sum().reset_index()
    both = treated.merge(controls, on=unit)
    return both[(both[["n_cells", "n_controls"]].min(axis=1) >= MIN_CELLS) & (both[by] != "")]


def read_folds(study: Study, turns: list[Turn], *, reference: bool) -> Iterator[CellFold]:
    """The folds of one treatment share one pass over its cells, as the splits of a prediction do."""
    for seed in study.seeds:
        strata = study.strata
        keys = strata.cell_keys(study.adata, seed)
        if strata.columns.celltype_key is None:
            strata = with_states(strata, study.source, keys, seed)
        whole = _design(replace(study, strata=strata))
        for turn in turns:
            nobody = np.zeros(len(whole.arms), dtype=bool)
            needed = bears_on(whole.arms, turn.treatment, nobody, features=study.features is not None)
            design = capped(whole, needed, keys, study.max_cells)
            yield from _folds_of_turn(study, turn, design, keys, seed, reference=reference)


def _folds_of_turn(
    study: Study, turn: Turn, design: Design, keys: np.ndarray, seed: int, *, reference: bool
) -> Iterator[CellFold]:
    treatment = turn.treatment
    splits = [
        ArmSplit.of(design, treatment, query, sources=study.sources, use_other_treatments=False)
        for query in turn.queries
    ]
    splits = [each for each in splits if len(source_arms(design, each, treatment))]
    if not splits:
        return
    question = Question(design, keys, treatment, turn.label, splits, study.sources, study.features, False)
    sizes = design.arms["n_cells"].to_numpy()
    in_folds = sizes * (design.is_control | (design.arms["treatment"] == treatment).to_numpy())
    cure = "Lower max_cells, or select genes with mask_var=."
    check_memory(12.0 * in_folds.sum() * study.n_genes, "One fold", cure)
    inputs = read_question(question, study.source, in_folds, train=True)
    portable = _portable(inputs)
    for split in splits:
        targets = targets_of(design, split.query, split.edited, split.held_out)
        targets = [each for each in targets if min(sizes[each.arms].sum(), sizes[each.held_out].sum()) >= MIN_CELLS]
        if targets:
            fewer = _portable(_without_reference(inputs, split)) if reference else None
            own = replace(question, design=portable.design, keys=portable.reader.keys, splits=[split])
            yield CellFold(own, targets, portable, fewer, seed)


def _without_reference(inputs: Inputs, split: ArmSplit) -> Inputs:
    arms = split.learned(inputs.design) | split.edited
    return reread(inputs, ~reference_cells(inputs, split.edited), arms, keep_cells=True)


def source_arms(design: Design, split: ArmSplit, treatment: Treatment) -> np.ndarray:
    """The arms outside the query that received this very treatment, and their controls."""
    pairs = usable_pairs(design.arms[split.visible & ~split.query.covers(design.arms)])
    return np.unique(pairs.loc[pairs["treatment"] == treatment, ["before", "after"]].to_numpy())


def _portable(inputs: Inputs) -> Inputs:
    """Without the matrix, which may be an open file, and all else that has a row for each of its cells."""
    strata = replace(inputs.design.strata, of_cell=inputs.design.strata.of_cell[:0].copy())
    reader = replace(inputs.reader, matrix=None, keys=inputs.reader.keys[:0].copy())  # type: ignore[arg-type]
    return replace(inputs, design=replace(inputs.design, strata=strata), reader=reader)
