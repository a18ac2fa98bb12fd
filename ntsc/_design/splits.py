"""The one place that decides which arms are predicted, which are learned from, and which are held out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ntsc._design.arms import MIN_CELLS, UNIT, Choice, Design, is_paired, large_enough, matching_controls, usable_pairs
from ntsc._design.strata import Strata
from ntsc._design.treatment import Treatment, parts_of
from ntsc._errors import listed

MOST_SPLITS = 16
"""Queries that are held out in turn share this many fits at most, which keeps the time linear in their number."""


@dataclass(frozen=True)
class ArmSplit:
    """Marks over the arms of a design."""

    query: Choice
    edited: np.ndarray
    """The query's controls, from which its cells are predicted."""
    visible: np.ndarray
    """What may be learned from."""
    held_out: np.ndarray
    """The query's cells under the very treatment that is predicted. They are only scored against."""

    @classmethod
    def of(
        cls,
        design: Design,
        treatment: Treatment,
        query: Choice,
        *,
        sources: Choice | None = None,
        use_other_treatments: bool = True,
        hold_out: bool = True,
    ) -> ArmSplit:
        arms = design.arms
        inside = query.covers(arms)
        known = arms["known"].to_numpy()
        held_out = inside & (arms["treatment"] == treatment).to_numpy() & ~known & hold_out
        own = inside & ~held_out & (design.is_control | known | use_other_treatments | (not hold_out))
        others = ~inside & (True if sources is None else sources.covers(arms))
        return cls(query, controls_for(design, treatment, inside), own | others, held_out)

    def informative(self, design: Design, treatment: Treatment, *, features: bool) -> ArmSplit:
        """Without the treatments that tell nothing about this one, so that they need not be read."""
        needed = bears_on(design.arms, treatment, self.query.covers(design.arms) & self.visible, features=features)
        return ArmSplit(self.query, self.edited, self.visible & needed, self.held_out)

    def learned(self, design: Design) -> np.ndarray:
        """The visible arms that have enough cells and a counterpart, and the query's controls."""
        pairs = usable_pairs(design.arms[self.visible])
        large = (design.arms["n_cells"] >= MIN_CELLS).to_numpy()
        return design.arms.index.isin(pairs[["before", "after"]].to_numpy().ravel()) | (self.edited & large)

    def can_learn(self, design: Design, treatment: Treatment, *, features: bool) -> bool:
        given = {each.names for each in usable_pairs(design.arms[self.visible])["treatment"]}
        return bool(given) and (features or treatment.names in given or all((n,) in given for n in treatment.names))

    def no_source(self, design: Design, label: str) -> ValueError:
        arms = design.arms[self.visible & ~self.query.covers(design.arms)]
        found = arms[["population", "sample", "condition", "n_cells"]].itertuples(index=False)
        sizes = [f"{' '.join(filter(None, arm[:3]))}: {arm[3]}" for arm in found]
        return ValueError(
            f"No usable source for {label!r}: outside the query, no population has at least {MIN_CELLS} control and"
            f" {MIN_CELLS} treated cells{' in one sample' if arms['sample'].any() else ''}, so there are too few cells"
            f" to learn from (found: {listed(sizes, 8)}). Name fewer queries or more sources."
        )


def bears_on(arms: pd.DataFrame, treatment: Treatment, own: np.ndarray, *, features: bool) -> np.ndarray:
    """The arms that matter for `treatment`: its own, unless features or the query's `own` arms link it to others."""
    same = arms["treatment"].map({each: each.names in ((), treatment.names) for each in set(arms["treatment"])})
    same = same.to_numpy(bool)
    return same | (features or len(treatment.names) > 1 or bool((own & ~same).any()))


def controls_for(design: Design, treatment: Treatment, among: np.ndarray) -> np.ndarray:
    """Of each unit `among` the arms, the controls that go with the treatment's time and dose."""
    controls = design.arms[among & design.is_control]
    entries = controls[UNIT].drop_duplicates().assign(dose=treatment.doses[0], time=treatment.time)
    return design.arms.index.isin(matching_controls(entries, controls))


def default_query(strata: Strata, treatment: Treatment, sources: Choice | None) -> tuple[Choice, bool]:
    """What lacks the treatment, or else is no source, or else everything. Also whether to take them in turn."""
    table = strata.table
    controls = table[strata.is_control]
    related = [label for label in set(table["condition"]) if set(parts_of(label)) <= set(treatment.names)]
    treated = table[table["condition"].isin(related) & ~table["known"]]
    paired = is_paired(pd.concat([controls, treated]), strata.columns.control)

    def without(by: str, taken: set[str]) -> tuple[str, ...]:
        return tuple(label for label in large_enough(controls, by) if label not in taken)

    named = sources or Choice()
    lacking = Choice(
        without("population", {*treated["population"], *named.populations}),
        without("sample", {*treated["sample"], *named.samples}) if paired else (),
    )
    if sources and not lacking:
        by = "sample" if sources.samples else "population"
        lacking = Choice.by(by, large_enough(controls[~sources.covers(controls)], by))
    if lacking:
        return lacking, False
    if paired and controls["population"].nunique() == 1 and len(large_enough(controls, "sample")) > 1:
        return Choice(samples=large_enough(controls, "sample")), True
    return Choice(large_enough(controls, "population") or tuple(controls["population"][:1])), True


def in_turn(query: Choice) -> list[Choice]:
    """Deal the query's members to groups, each of which is held out while all the others are sources."""
    count = min(MOST_SPLITS, len(query.populations or query.samples))
    return [Choice(query.populations[start::count], query.samples[start::count]) for start in range(count)]


def check_query(query: Choice, sources: Choice | None, strata: Strata) -> None:
    if sources and (set(sources.populations) & set(query.populations) or set(sources.samples) & set(query.samples)):
        raise ValueError(f"The query ({query}) and the sources ({sources}) overlap. A query cannot be its own source.")
    controls = strata.table[strata.is_control]
    for by, labels in (("population", query.populations), ("sample", query.samples)):
        sizes = controls.groupby(by)["n_cells"].sum().reindex(labels, fill_value=0)
        for label, count in sizes[sizes < MIN_CELLS].items():
            raise ValueError(
                f"The query {label!r} has {'too few' if count else 'no'} control cells: only {count} cells labelled"
                f" {strata.columns.control!r}, where at least {MIN_CELLS} are needed. Choose another query, or merge it"
                " with a related population."
            )
