"""The entries that a user wants of a screen, checked against its arms."""

import numpy as np
import pandas as pd

from ntsc._design.labels import as_label, check_labels
from ntsc._design.strata import Columns, rounded
from ntsc._design.treatment import Treatment
from ntsc._errors import listed
from ntsc._settings import warn


def screen_entries(query: object, arms: pd.DataFrame, columns: Columns, rows: str) -> pd.DataFrame:
    """A row for each entry, with ``population``, ``sample``, ``condition``, ``dose``, ``time`` and ``treatment``.

    `arms` are those of use: measured entries, and controls.
    """
    treated = arms[~arms["is_control"]]
    if query is None:
        seen = treated[["condition", "dose", "time"]].drop_duplicates().sort_values(["condition", "dose", "time"])
        entries = pd.DataFrame({"population": sorted(set(arms["population"])), "sample": ""}).merge(seen, how="cross")
    else:
        entries = _asked(query, treated, columns)
        _check_units(entries, arms, rows)
    given = list(entries[["condition", "dose", "time"]].itertuples(index=False))
    treatments = {
        each: Treatment((), ()) if each[0] in columns.controls else Treatment.of(*each) for each in set(given)
    }
    return entries.assign(treatment=[treatments[each] for each in given], state="")


def _asked(query: object, treated: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    if not isinstance(query, pd.DataFrame):
        raise TypeError(
            f"query must be a data frame with the columns 'population' and 'treatment', not {type(query).__name__}."
        )
    keys = {"sample": columns.sample_key, "dose": columns.dose_key, "time": columns.time_key}
    for name, key in keys.items():
        if name in query and key is None:
            raise ValueError(f"query has the column {name!r}. Name that column of obs with {name}_key=, or drop it.")
    needed = ["population", "treatment", *(name for name in ("dose", "time") if treated[name].nunique() > 1)]
    if lacking := [name for name in needed if name not in query]:
        raise ValueError(f"query lacks the column {listed(lacking)}. It has {listed(query.columns)}.")
    if query.empty or query[["population", "treatment"]].isna().any(axis=None):
        raise ValueError("query must have at least one row, and a population and a treatment in each.")
    entries = pd.DataFrame({"population": map(as_label, query["population"])})
    entries["sample"] = (
        [as_label(each) if pd.notna(each) else "" for each in query["sample"]] if "sample" in query else ""
    )
    entries["condition"] = list(map(as_label, query["treatment"]))
    for name in ("dose", "time"):
        entries[name] = _numbers(query[name]) if name in query else treated[name].iloc[0]
    return entries


def _numbers(values: pd.Series) -> list[float]:
    numbers = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    wrong = ~(np.isfinite(numbers) & (numbers >= 0))
    if wrong.any():
        raise ValueError(f"query[{values.name!r}] must hold numbers of at least 0, but has {listed(values[wrong], 5)}.")
    return list(map(rounded, numbers))


def _check_units(entries: pd.DataFrame, arms: pd.DataFrame, rows: str) -> None:
    """Rows that are changes have no controls, so a population that received nothing has no row."""
    if rows == "changes":
        if new := sorted(set(entries["population"]) - set(arms["population"])):
            warn(f"The data has no row of {listed(new, 5)}, so only other populations tell of its response.")
        return
    check_labels("population with enough controls", entries["population"].unique(), arms["population"])
    for population, samples in entries[entries["sample"] != ""].groupby("population")["sample"]:
        own = arms["sample"][arms["population"] == population]
        check_labels(f"sample with controls of {population!r}", samples.unique(), own)
