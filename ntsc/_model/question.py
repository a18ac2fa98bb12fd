"""What one call asks for, worked out from the labels before any cell is summarised."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._design.arms import MIN_CELLS, Choice, Design, Selection
from ntsc._design.labels import respelled
from ntsc._design.splits import ArmSplit, check_query, default_query, in_turn
from ntsc._design.strata import Columns, Strata
from ntsc._design.treatment import Treatment
from ntsc._design.wanted import Doses, checked_features, choose_labels, choose_treatment
from ntsc._modalities.modality import Finding
from ntsc._model.fitted import Fitted
from ntsc._model.states import with_states
from ntsc._reading.reader import MatrixChoice, MatrixSource
from ntsc._settings import warn


@dataclass(frozen=True)
class Request:
    """The user's arguments."""

    columns: Columns
    matrix: MatrixChoice = field(default_factory=MatrixChoice)
    treated: object = None
    dose: Doses = None
    time: float | None = None
    query: Selection = None
    sources: Selection = None
    known: object = None
    use_other_treatments: bool = True
    treatment_features: object = None
    scored: bool = True
    """Whether the query's treated cells are read to score against. If not, the query is every population."""
    reverse: bool = False


@dataclass(frozen=True)
class Question:
    design: Design
    keys: np.ndarray
    treatment: Treatment
    label: str
    splits: list[ArmSplit]
    sources: Choice | None = None
    features: pd.DataFrame | None = None
    use_other_treatments: bool = True
    reverse: bool = False
    findings: tuple[Finding, ...] = ()

    @property
    def dose(self) -> float:
        """The one dose to report, which for a combination is that of the part that was named first."""
        treatment = self.treatment
        return treatment.doses[
            min(range(len(treatment.names)), key=lambda part: self.label.find(treatment.names[part]))
        ]

    @property
    def query(self) -> Choice:
        populations = sorted(name for each in self.splits for name in each.query.populations)
        samples = sorted(name for each in self.splits for name in each.query.samples)
        return Choice(tuple(populations), tuple(samples))

    @property
    def edited(self) -> np.ndarray:
        return np.any([each.edited for each in self.splits], axis=0)

    @property
    def held_out(self) -> np.ndarray:
        return np.any([each.held_out for each in self.splits], axis=0)


def inherited(adata: AnnData, given: Columns, fitted: Fitted) -> Columns:
    """The columns that the user names, and otherwise those of training as far as `adata` has them."""
    named = {name: value for name, value in vars(given).items() if value}
    return replace(fitted.columns.within(adata), **named)


def ask(adata: AnnData, request: Request, source: MatrixSource, seed: int) -> Question:
    """For a model that is yet to be trained."""
    strata = Strata.read(adata, request.columns.naming_samples(request.query, request.sources), request.known)
    strata.treatments()
    everything = Design.of(strata, paired=True).arms.query("~is_control")
    features = checked_features(request.treatment_features, set(everything["treatment"]))
    treatment, label = choose_treatment(
        request.treated, request.dose, request.time, everything, strata.columns, features
    )
    sources = (
        None if request.sources is None else Choice.parse(request.sources, "sources", strata.columns, strata.table)
    )
    query, take_turns = _query(request, strata, treatment, sources)
    check_query(query, None if take_turns else sources, strata)
    keys = strata.cell_keys(adata, seed)
    strata = _known_within(strata, query)
    unlabelled = strata.columns.celltype_key is None
    if unlabelled:
        strata = with_states(strata, source, keys, seed)
    design = Design.for_query(strata, Choice() if take_turns else query)
    if take_turns and query.samples:
        design = Design.of(strata, paired=design.paired, apart=query.samples)

    def splits(*, hold_out: bool) -> list[ArmSplit]:
        other = request.use_other_treatments
        found = [
            ArmSplit.of(design, treatment, each, sources=sources, use_other_treatments=other, hold_out=hold_out)
            for each in (in_turn(query) if take_turns else [query])
        ]
        return [each.informative(design, treatment, features=features is not None) for each in found]

    # The only source of a treatment cannot be predicted, but it can serve the others.
    tried = splits(hold_out=True)
    possible = [each for each in tried if each.can_learn(design, treatment, features=features is not None)]
    if not possible and unlabelled and take_turns and query.populations:
        # Without labels or samples there may be nothing else to learn from, and then nothing is held out.
        tried = splits(hold_out=False)
        possible = [each for each in tried if each.can_learn(design, treatment, features=features is not None)]
    if not possible:
        raise tried[0].no_source(design, label)
    return Question(design, keys, treatment, label, possible, sources, features, request.use_other_treatments)


def ask_model(adata: AnnData, request: Request, source: MatrixSource, fitted: Fitted) -> Question:
    """For a fitted model, which `adata` can only add to."""
    columns = inherited(adata, request.columns, fitted).naming_samples(request.query, request.sources)
    strata, findings = _in_models_spelling(Strata.read(adata, columns, request.known), fitted)
    features = checked_features(request.treatment_features, set(fitted.pairs["treatment"]))
    dose = request.dose
    if request.reverse:
        strata, dose = _for_reversal(strata, request, fitted)
    elif not strata.is_control.any():
        raise ValueError(
            f"No cell is labelled {columns.control!r} in obs[{columns.condition_key!r}], and only such cells can be"
            " predicted: the model edits control cells. If they have another label, pass it as control=."
        )
    treatment, label = choose_treatment(request.treated, dose, request.time, fitted.pairs, fitted.columns, features)
    sources = None if request.sources is None else Choice.parse(request.sources, "sources", columns, fitted.pairs)
    query = Choice(tuple(sorted(set(strata.table["population"]))))
    if request.scored:
        query, _ = _query(request, strata, treatment, None)
        check_query(query, None, strata)
    keys = strata.cell_keys(adata, fitted.setup.options.seed)
    strata = _known_within(strata, query)
    if columns.celltype_key is None and not request.reverse and _count(strata, strata.is_control) >= MIN_CELLS:
        strata = with_states(strata, source, keys, fitted.setup.options.seed, fitted)
        if fitted.columns.celltype_key is not None:
            count = strata.table["state"].nunique()
            detail = (
                f"obs has no column {fitted.columns.celltype_key!r}, so the cells were grouped into {count} states."
            )
            findings.append(Finding("no labels", detail))
            warn(f"{detail} They are reported as one population. See celltype_key=.")

    # Samples stay apart, unless the model had to pool its own.
    pooled = fitted.columns.sample_key is not None and not fitted.pairs["sample"].any()
    design = Design.of(strata, paired=not pooled, apart=query.samples)
    split = _models_split(design, treatment, query, request, fitted)
    if (count := design.arms["n_cells"][split.edited].sum()) < MIN_CELLS:
        which = repr(label if request.reverse else columns.control)
        which += f" at the dose {treatment.doses[0]:g}" if request.reverse and columns.dose_key else ""
        raise ValueError(
            f"There are too few cells to edit: only {count} cells labelled {which}, where at least {MIN_CELLS} are"
            " needed. A cell's edit depends on its population, so pass all of that."
        )
    other = request.use_other_treatments
    return Question(design, keys, treatment, label, [split], sources, features, other, request.reverse, tuple(findings))


def _models_split(design: Design, treatment: Treatment, query: Choice, request: Request, fitted: Fitted) -> ArmSplit:
    """Of the new data only the query is read, and of its other treatments only those that the model knows."""
    arms = design.arms
    nothing = np.zeros(len(arms), dtype=bool)
    if request.reverse:
        edited = np.array([each.names == treatment.names for each in arms["treatment"]])
        for key, name, value in (("dose_key", "dose", treatment.doses[0]), ("time_key", "time", treatment.time)):
            edited &= (arms[name] == value).to_numpy() | (getattr(design.columns, key) is None)
        return ArmSplit(query, edited, nothing, nothing)
    split = ArmSplit.of(design, treatment, query, sources=Choice(), use_other_treatments=request.use_other_treatments)
    names = {name for each in set(fitted.pairs["treatment"]) for name in each.names}
    familiar = np.array([set(each.names) <= names for each in arms["treatment"]])
    # Without its doses or times, a treatment cannot be told from the one that is predicted.
    vague = any(getattr(fitted.columns, key) and not getattr(design.columns, key) for key in ("dose_key", "time_key"))
    usable = familiar & (design.is_control | (fitted.rows == "cells" and not vague))
    return ArmSplit(query, split.edited, split.visible & usable, split.held_out & request.scored)


def _query(request: Request, strata: Strata, treatment: Treatment, sources: Choice | None) -> tuple[Choice, bool]:
    if request.query is None:
        return default_query(strata, treatment, sources)
    return Choice.parse(request.query, "query", strata.columns, strata.table), False


def _count(strata: Strata, marked: np.ndarray) -> int:
    return int(strata.table["n_cells"][marked].sum())


def _known_within(strata: Strata, query: Choice) -> Strata:
    """All treated cells of a source are known anyway."""
    return replace(strata, table=strata.table.assign(known=strata.table["known"] & query.covers(strata.table)))


def _in_models_spelling(strata: Strata, fitted: Fitted) -> tuple[Strata, list[Finding]]:
    """Conditions take the model's spelling here. Populations keep the user's until they meet the model's arms."""
    conditions = respelled(strata.table["condition"], [strata.columns.control, *fitted.treatments])
    matches = conditions | respelled(strata.table["population"], fitted.table["population"])
    pairs = ", ".join(f"{label!r} as {name!r}" for label, name in sorted(matches.items()))
    findings = [Finding("respelled labels", f"Read {pairs}.")] if matches else []
    return strata.renamed("condition", conditions), findings


def _for_reversal(strata: Strata, request: Request, fitted: Fitted) -> tuple[Strata, Doses]:
    """Without conditions all cells count as treated. Their dose is the one to reverse, if they have only one."""
    label, *others = choose_labels(request.treated, fitted.treatments)
    if others:
        raise ValueError("Treatments are reversed one at a time. Name one with treated=.")
    if strata.columns.condition_key is None:
        strata = strata.renamed("condition", {strata.columns.control: label})
    given = strata.table["condition"] == label
    if not given.any():
        key = strata.columns.condition_key
        raise ValueError(f"No cell is labelled {label!r} in obs[{key!r}], and only such cells can be reversed.")
    doses = set(strata.table["dose"][given]) - {0}
    return strata, doses.pop() if request.dose is None and len(doses) == 1 else request.dose
