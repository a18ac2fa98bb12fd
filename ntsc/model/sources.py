"""Which of a model's arms teach a treatment, at a given dose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pandas as pd

from ntsc._errors import listed
from ntsc._settings import warn
from ntsc.core.context import Context
from ntsc.core.guesses import MEANS, QUANTILES
from ntsc.data.design import UNIT, Choice
from ntsc.data.labels import as_label, check_labels, round_dose
from ntsc.model.fitted import Fitted

Doses: TypeAlias = float | Mapping[str, float] | None


def sources_of(
    fitted: Fitted, treatments: Sequence[str], dose: Doses, only: Choice | None = None, *, reverse: bool = False
) -> list["Sources"]:
    return [Sources(fitted, name, each, only, reverse) for name, each in doses_of(treatments, dose).items()]


def doses_of(treatments: Sequence[str], dose: Doses) -> dict[str, float | None]:
    if not isinstance(dose, Mapping):
        return dict.fromkeys(treatments, dose)
    named = {as_label(name): value for name, value in dose.items()}
    check_labels("treatment in dose", named, treatments)
    return {name: named.get(name) for name in treatments}


def choose_dose(dose: float | None, seen: pd.Series, treatment: str) -> float:
    """Check `dose` against the doses `seen` of a treatment, which are all 0 without a `dose_key`."""
    doses = sorted(set(seen))
    if dose is None:
        if len(doses) > 1:
            raise ValueError(f"{treatment!r} was given at the doses {listed(f'{d:g}' for d in doses)}. Pass dose=.")
        return doses[0]
    if doses == [0]:
        raise ValueError("dose= needs a model that knows the doses. Name their column of obs with dose_key=.")
    if not isinstance(dose, int | float | np.number) or not 0 <= dose < np.inf:
        raise ValueError(f"dose must be a number of at least 0, not {dose!r}.")
    return round_dose(float(dose))


@dataclass
class Sources:
    """The sources of one treatment at one dose. With `reverse`, their treated arm comes first."""

    fitted: Fitted
    treatment: str
    dose: float | None = None
    only: Choice | None = None
    reverse: bool = False
    _contexts: dict[bool, Context] = field(default_factory=dict)

    def __post_init__(self) -> None:
        pairs = self.fitted.pairs
        pairs = pairs[(pairs["condition"] == self.treatment) & (self.only.covers(pairs) if self.only else True)]
        if pairs.empty:
            raise ValueError(f"No usable source for {self.treatment!r}: none of {self.only} received it.")
        self.dose = choose_dose(self.dose, pairs["dose"], self.treatment)
        highest = pairs["dose"].max()
        if self.dose > highest:
            warn(
                f"The dose {self.dose:g} is beyond the highest seen for {self.treatment!r}, which is {highest:g}."
                " The response is held at that of the highest dose."
            )
        self.units = _bracket(pairs, min(self.dose, highest))
        arms = self.fitted.arms
        controls, lower, upper = (arms[self.units[name].tolist()] for name in ("before", "lower", "after"))
        treated = lower.towards(upper, arms.size.new_tensor(self.units["share"].tolist()))
        self.before, self.after = (treated, controls) if self.reverse else (controls, treated)

    def context(self, population: str) -> Context:
        """Sources are left out as the query is: by sample if its population is among them, else by population."""
        same_kind = population in set(self.units["population"])
        if same_kind not in self._contexts:
            groups = pd.factorize(self.units["sample" if same_kind else "population"])[0]
            guesses = MEANS if self.fitted.reference.scale.molecules else QUANTILES
            self._contexts[same_kind] = Context(self.before, self.after, groups, guesses, same_kind=same_kind)
        return self._contexts[same_kind]


def _bracket(pairs: pd.DataFrame, dose: float) -> pd.DataFrame:
    """For each source that reaches `dose`: its arms on either side, and the `share` of the way between them."""
    upper = pairs[pairs["dose"] >= dose].sort_values("dose", kind="stable").drop_duplicates(UNIT)
    below = pairs[pairs["dose"] < dose].sort_values("dose", kind="stable").drop_duplicates(UNIT, keep="last")
    below = below[[*UNIT, "dose", "after"]].rename(columns={"dose": "lower_dose", "after": "lower"})
    units = upper.merge(below, on=UNIT, how="left").sort_values(UNIT, ignore_index=True)
    low, high = units["lower_dose"].fillna(0).to_numpy(float), units["dose"].to_numpy(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (dose - low) / (high - low)
        if _is_dilution_series(np.unique(pairs["dose"])):
            share = np.where(low > 0, np.log(dose / low) / np.log(high / low), share)
    return units.assign(lower=units["lower"].fillna(units["before"]).astype(int), share=np.where(high > dose, share, 1))


def _is_dilution_series(doses: np.ndarray) -> bool:
    """Whether the doses are spaced more evenly on a log axis than on a linear one that starts at 0."""
    if len(doses) < 2:
        return False
    linear, logarithmic = np.diff(doses, prepend=0), np.diff(np.log(doses))
    return bool(logarithmic.std() / logarithmic.mean() < linear.std() / linear.mean())
