"""Splits of a screen, each of which holds out many of its entries at once."""

from typing import Literal

import numpy as np
import pandas as pd

from ntsc._design.arms import Choice, Design
from ntsc._design.labels import name_keys
from ntsc._design.splits import ArmSplit, in_turn

type HoldOut = Literal["population", "sample", "pair", "treatment", "dose", "time", "combination"]

N_FOLDS = 5
"""So that four fifths of a screen stay visible, and the time does not grow with the number of entries held out."""
NEEDS = {
    "population": "two populations that received the same treatment; for a single one, see hold_out='sample'",
    "sample": "two samples that each have controls and received the same treatment",
    "pair": "a treatment that two populations received, or two samples of a single population",
    "treatment": "two single treatments at least",
    "dose": "a treatment that was given at two doses at least",
    "time": "a treatment that was measured at two times at least",
    "combination": "a label such as 'A+B', whose parts were also given otherwise or have treatment_features",
}


def screen_splits(
    design: Design,
    measured: np.ndarray,
    scored: np.ndarray,
    hold_out: str,
    *,
    sources: np.ndarray,
    features: bool,
    seed: int,
) -> list[ArmSplit]:
    """Deal the arms `scored` to folds. The `measured` treated arms among `sources` are visible in the other folds."""
    entries = design.arms[measured]
    names = [each.names for each in entries["treatment"]]
    is_scored = scored[measured]
    folds = _deal(entries, hold_out, is_scored, seed)
    splits = []
    for fold in np.unique(folds[is_scored & (folds >= 0)]):
        held_out = (folds == fold) & is_scored
        hidden = _hidden(entries, held_out, hold_out)
        visible = sources[measured] & ~hidden
        given = {name for each, shown in zip(names, visible, strict=True) if shown for name in each}
        held_out &= np.array([features or given.issuperset(each) for each in names]) & visible.any()
        if hold_out in ("dose", "time"):
            held_out &= entries["condition"].isin(entries["condition"][visible]).to_numpy()
        if held_out.any():
            marks = [design.arms.index.isin(entries.index[each]) for each in (visible, held_out)]
            splits.append(ArmSplit(Choice(), np.zeros_like(measured), marks[0] | design.is_control, marks[1]))
    if not splits:
        raise ValueError(f"There is nothing to hold out and predict: hold_out={hold_out!r} needs {NEEDS[hold_out]}.")
    return splits


def _within_treatment(entries: pd.DataFrame, hold_out: str) -> list[str]:
    """The column that, besides the treatment's name, tells what is held out together."""
    if hold_out == "pair":
        return ["population" if entries["population"].nunique() > 1 else "sample"]
    return [hold_out] if hold_out in ("dose", "time") else []


def _deal(entries: pd.DataFrame, hold_out: str, scored: np.ndarray, seed: int) -> np.ndarray:
    """Each entry's fold, or -1. A treatment's populations, doses or times go to different folds."""
    if hold_out in ("population", "sample"):
        groups = in_turn(Choice.by(hold_out, sorted(set(entries[hold_out][scored]) - {""})))
        fold_of = {name: fold for fold, group in enumerate(groups) for name in group.populations or group.samples}
        return entries[hold_out].map(fold_of).fillna(-1).to_numpy(int)
    is_combination = np.array([len(each.names) > 1 for each in entries["treatment"]], dtype=bool)
    dealt = scored & {"treatment": ~is_combination, "combination": is_combination}.get(hold_out, True)
    own = entries[dealt]
    places = _shuffled(own["condition"], seed)
    for name in _within_treatment(entries, hold_out):
        order = _shuffled(own[name], seed) if hold_out == "pair" else own[name]
        places += order.groupby(own["condition"]).rank(method="dense").astype(int)
    return (places % N_FOLDS).reindex(entries.index, fill_value=-1).to_numpy(int)


def _shuffled(labels: pd.Series, seed: int) -> pd.Series:
    """Each label's place in a random order."""
    codes, names = pd.factorize(labels)
    return pd.Series(name_keys(names, seed).argsort().argsort()[codes], labels.index)


def _hidden(entries: pd.DataFrame, held_out: np.ndarray, hold_out: str) -> np.ndarray:
    """All that would give the held-out entries away: a treatment that is new is in no combination either."""
    if hold_out == "treatment":
        new = {each.names[0] for each in entries["treatment"][held_out]}
        return np.array([not new.isdisjoint(each.names) for each in entries["treatment"]])
    whole = hold_out in ("population", "sample")
    labels = pd.MultiIndex.from_frame(
        entries[[hold_out] if whole else ["condition", *_within_treatment(entries, hold_out)]]
    )
    return labels.isin(labels[held_out])
