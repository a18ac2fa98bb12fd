"""The treatment that a user asks for, checked against those that were given."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from ntsc._design.labels import as_label, as_labels, check_labels
from ntsc._design.strata import Columns, rounded
from ntsc._design.treatment import JOIN, Treatment, parts_of
from ntsc._errors import listed, unknown
from ntsc._settings import warn

type Doses = float | Mapping[str, float] | None


def choose_labels(
    treated: object, valid: Sequence[str], *, default_all: bool = False, described: Collection[str] = ()
) -> list[str]:
    """The labels in `treated`. Besides the `valid` ones, those `described` by features and combinations will do."""
    if not valid:
        raise ValueError("There are only control cells, so no response can be learned. Add treated cells, or a model.")
    if treated is None:
        if len(valid) > 1 and not default_all:
            raise ValueError(f"There are {len(valid)} treatments: {listed(valid)}. Choose one with treated=.")
        return list(valid)
    chosen = as_labels(treated)
    if not chosen:
        raise ValueError(f"treated is empty. Name one of {listed(valid)}.")
    given = {parts_of(label) for label in valid} | {(name,) for name in described}
    for label in chosen:
        if parts_of(label) not in given and not all((name,) in given for name in parts_of(label)):
            cure = "A treatment that nobody received needs a row in treatment_features."
            raise ValueError(f"{unknown('treatment', label, valid)} {cure}")
    return chosen


def choose_treatment(
    treated: object,
    dose: Doses,
    time: float | None,
    arms: pd.DataFrame,
    columns: Columns,
    features: pd.DataFrame | None,
) -> tuple[Treatment, str]:
    """The treatment and its label. `arms` are the treated arms that exist."""
    described = () if features is None else features.index
    labels = choose_labels(treated, sorted(set(arms["condition"])), described=described)
    names = sorted({name for label in labels for name in parts_of(label)})
    seen = set(arms["treatment"])
    related = [each for each in seen if set(each.names) & set(names)] or list(seen)
    asked = _doses_by_name(dose, labels, names)
    doses = []
    for name in names:
        alone = [each for each in related if each.names == (name,)]
        whole = [each for each in related if each.names == tuple(names)]
        given = {value for each in alone or whole or related for value in each.doses}
        doses.append(_choose_number(asked[name], given, name, "dose", columns.dose_key))
    label = JOIN.join(labels)
    when = _choose_number(time, {each.time for each in related}, label, "time", columns.time_key)
    return Treatment(tuple(names), tuple(doses), when), label


def checked_features(features: object, received: Collection[Treatment]) -> pd.DataFrame | None:
    """The user's table as floats, with a row for every treatment that was `received`."""
    if features is None:
        return None
    if not isinstance(features, pd.DataFrame) or features.empty:
        raise TypeError("treatment_features must be a data frame of numbers, with a row for each treatment.")
    text = [name for name, dtype in features.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]
    if text:
        raise ValueError(f"treatment_features must be numeric, but {listed(text, 5)} is not. Use pandas.get_dummies.")
    table = features.astype(float).set_axis([as_label(name) for name in features.index])
    if not table.index.is_unique or not np.isfinite(table.to_numpy()).all():
        raise ValueError("treatment_features has repeated treatments or missing values. Give each one complete row.")
    lacking = sorted({name for each in received for name in each.names} - set(table.index))
    if lacking:
        raise ValueError(f"treatment_features has no row for {listed(lacking, 5)}. Add one; it may be all zeros.")
    return table


def _doses_by_name(dose: Doses, labels: list[str], names: list[str]) -> dict[str, float | None]:
    if not isinstance(dose, Mapping):
        return dict.fromkeys(names, dose)
    named = {as_label(name): value for name, value in dose.items()}
    check_labels("treatment in dose", named, [*labels, *names])
    by_part = {name: value for label, value in named.items() for name in parts_of(label)} | named
    return {name: by_part.get(name) for name in names}


def _choose_number(value: float | None, seen: set[float], name: str, what: str, key: str | None) -> float:
    if value is None:
        if len(seen) > 1:
            raise ValueError(
                f"{name!r} was given at the {what}s {listed(f'{n:g}' for n in sorted(seen))}. Pass {what}=."
            )
        return next(iter(seen))
    if key is None:
        raise ValueError(f"{what}= needs a model that knows the {what}s. Name their column of obs with {what}_key=.")
    if not isinstance(value, Real) or not 0 <= value < np.inf:
        raise ValueError(f"{what} must be a number of at least 0, not {value!r}.")
    if rounded(value) > max(seen):
        warn(f"The {what} {value:g} is beyond the highest seen for {name!r}, which is {max(seen):g}.")
    return rounded(value)
