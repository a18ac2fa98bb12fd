"""What one call of `ntnet_predict` is asked to do, worked out from the labels alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc.data.design import (
    UNIT,
    Choice,
    Design,
    Selection,
    check_query,
    choose_treatments,
    default_query,
    is_paired,
    large_enough,
    only_sources,
    treatments_in,
    usable_pairs,
    with_query_samples,
)
from ntsc.data.labels import Columns, Strata
from ntsc.model.fitted import Fitted
from ntsc.model.inputs import design_for_model
from ntsc.model.sources import Doses, choose_dose, doses_of
from ntsc.model.synergy import combination_labels


@dataclass(frozen=True)
class Round:
    """One fit, and the arms that it predicts."""

    queries: np.ndarray
    visible: np.ndarray
    sources: np.ndarray


@dataclass(frozen=True)
class Target:
    """A query as it is reported: a population, within one sample if the query was a sample."""

    population: str
    sample: str
    arms: list[int]
    held_out: np.ndarray


@dataclass(frozen=True)
class Job:
    design: Design
    query: Choice
    doses: dict[str, float]
    """The treatments that are applied together, each with its dose."""
    rounds: list[Round]
    """Empty if a model was given."""
    only: Choice | None
    """The sources to use of a given model."""

    @classmethod
    def resolve(
        cls,
        adata: AnnData,
        columns: Columns,
        *,
        treated: object,
        dose: Doses,
        query: Selection,
        sources: Selection,
        fitted: Fitted | None,
    ) -> "Job":
        strata = Strata.read(adata, with_query_samples(with_query_samples(columns, query), sources))
        table, control, present = strata.table, columns.control, treatments_in(strata)
        treatments = choose_treatments(treated, fitted.treatments if fitted else present)
        seen = fitted.pairs if fitted else table
        doses = {
            name: choose_dose(each, seen.loc[seen["condition"] == name, "dose"], name)
            for name, each in doses_of(treatments, dose).items()
        }
        only = None if sources is None else Choice.parse(sources, "sources", strata.columns, seen)
        if query is None:
            chosen, in_turn = _default_query(table, control, treatments, None if fitted else only)
        else:
            chosen, in_turn = Choice.parse(query, "query", strata.columns, table), False
        check_query(chosen, table, control)
        if fitted:
            return cls(design_for_model(strata, fitted, chosen), chosen, doses, [], only)
        if not in_turn:
            design = Design.for_query(only_sources(strata, sources, chosen), treatments, chosen)
            return cls(design, chosen, doses, [_round(design, treatments, chosen)], None)

        design = Design.for_query(only_sources(strata, sources, Choice()), treatments, Choice())
        pairs = usable_pairs(design.arms, control)
        # The only source of a treatment cannot be predicted, but it can serve the others.
        possible = [one for one in chosen.each() if set(treatments) <= set(pairs["condition"][~one.covers(pairs)])]
        rounds = [_round(design, treatments, one) for one in possible or chosen.each()]
        everyone = Choice(sum((one.populations for one in possible), ()), sum((one.samples for one in possible), ()))
        return cls(design, everyone, doses, rounds, None)

    @property
    def treatments(self) -> list[str]:
        return list(self.doses)

    @property
    def label(self) -> str:
        return "+".join(self.doses)

    @property
    def dose(self) -> float | None:
        """The dose to report, which for a combination is that of its first treatment."""
        first = next(iter(self.doses.values()))
        return first if first or self.design.strata.columns.dose_key else None

    @property
    def observed_labels(self) -> list[str]:
        """The conditions whose cells the prediction can be compared with."""
        return combination_labels(self.treatments, self.design.arms["condition"])

    @property
    def queries(self) -> np.ndarray:
        return self.design.given(self.design.control) & self.query.covers(self.design.arms)

    def targets(self) -> list[Target]:
        arms = self.design.arms
        arms = arms.assign(sample=arms["sample"].where(arms["sample"].isin(self.query.samples), ""))
        comparable = self.design.given(*self.observed_labels) & self.query.covers(self.design.arms)
        comparable &= (arms["dose"] == (self.dose or 0)).to_numpy() & (len(set(self.doses.values())) == 1)
        return [
            Target(
                population,
                sample,
                own.index.tolist(),
                comparable & (arms[UNIT] == [population, sample]).all(axis=1).to_numpy(),
            )
            for (population, sample), own in arms[self.queries].groupby(UNIT)
        ]


def _default_query(
    table: pd.DataFrame, control: str, treatments: list[str], sources: Choice | None
) -> tuple[Choice, bool]:
    """What lacks the treatment, or else is no source, or else everything. Also whether to take them in turn."""
    controls = table[table["condition"] == control]
    lacking = default_query(table, control, treatments)
    if sources is not None:
        lacking = Choice(
            tuple(name for name in lacking.populations if name not in sources.populations),
            tuple(name for name in lacking.samples if name not in sources.samples),
        )
        others = controls[~sources.covers(controls)]
        if not lacking.each():
            by_sample = bool(sources.samples)
            lacking = (
                Choice(samples=large_enough(others, "sample"))
                if by_sample
                else Choice(large_enough(others, "population"))
            )
    if lacking.each():
        return lacking, False
    samples, compared = large_enough(controls, "sample"), table[table["condition"].isin([control, *treatments])]
    if samples and controls["population"].nunique() == 1 and is_paired(compared, control):
        return Choice(samples=samples), True
    return Choice(large_enough(controls, "population") or tuple(controls["population"][:1])), True


def _round(design: Design, treatments: list[str], query: Choice) -> Round:
    visible = design.candidates(treatments, query)
    return Round(design.given(design.control) & query.covers(design.arms), visible, design.sources(visible, treatments))
