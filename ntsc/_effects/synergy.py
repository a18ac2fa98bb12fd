"""How an observed combination departs from its treatments acting independently."""

import numpy as np
import pandas as pd

from ntsc._design.treatment import Treatment
from ntsc._effects.errors import HALF_WIDTH
from ntsc._effects.estimate import estimate
from ntsc._effects.screens.grid import UNIT, start_levels
from ntsc._effects.tables import Effects
from ntsc._errors import listed

DETECTED = 3.0
"""Standard errors by which the parts' joint effect must stand out, since synergy is relative to it."""


def synergy(effects: Effects, parts: list[Treatment], observed: Treatment) -> pd.DataFrame:
    """A row for each population, within each sample, that received all the treatments.

    ``synergy`` is the excess along the change expected under independence, as a share of that change, with the 90%
    interval ``lower`` to ``upper``. ``interaction`` is the size of the whole excess, in the same unit. Where they
    cannot be told they are NaN, and ``reason`` says why.
    """
    treatments = [*parts, observed]
    entries = effects.entries.assign(label=[each.label for each in effects.entries["treatment"]])
    labels = {each.label for each in treatments}
    counts = entries[entries["label"].isin(labels)].groupby(UNIT, observed=True)["label"].nunique()
    units = counts.index[counts == len(labels)]
    if units.empty:
        names = listed(each.label for each in parts)
        raise ValueError(f"No population received {names} and {observed.label!r}, so there is nothing to compare.")
    by_unit = entries.groupby(UNIT, observed=True)
    rows = [_compare(effects, *_arms(effects, by_unit.get_group(unit), treatments)) for unit in units]
    table = units.to_frame(index=False).assign(treatment=observed.label)
    table = table.join(pd.DataFrame(rows, columns=["synergy", "lower", "upper", "interaction", "reason"]))
    return table if (table["sample"] != "").any() else table.drop(columns="sample")


def _arms(effects: Effects, own: pd.DataFrame, treatments: list[Treatment]) -> tuple[np.ndarray, ...]:
    """The unit's control means, and its changes with their noise. The last row of noise is the controls'."""
    changes = []
    noise = []
    for treatment in treatments:
        same = own[own["label"] == treatment.label]
        exact = same.index[same["treatment"] == treatment]
        if len(exact):
            row = effects.entries.index.get_loc(exact[0])
            changes.append(effects.change[row])
            noise.append(effects.variance[row] / same.at[exact[0], "size"])
        else:
            found = estimate(effects, same.iloc[:1].assign(treatment=[treatment]))
            changes.append(found.change[0])
            noise.append(found.error_variance[0])
    controls = effects.controls
    arm = same["control"].iloc[0]
    noise.append(0 * noise[0] if controls is None else controls.variance[arm] / controls.size[arm])
    return start_levels(effects, same)[0], np.array(changes, float), np.array(noise, float)


def _compare(effects: Effects, start: np.ndarray, changes: np.ndarray, noise: np.ndarray) -> dict[str, object]:
    usable = np.isfinite(changes).all(0) & np.isfinite(noise).all(0)
    if not usable.any():
        return {"reason": "an arm has no repeats, so its noise is unknown"}
    *alone, together = changes[:, usable]
    *singles, joint, control = noise[:, usable]
    expected = effects.changes.combine(start[usable], alone)
    excess = together - expected

    # The controls' noise enters the expected change once for each part, and cancels once in the excess.
    count = len(alone)
    single = np.sum(singles, 0)
    of_expected = single + count**2 * control
    of_excess = single + joint + (count - 1) ** 2 * control
    shared = -single - count * (count - 1) * control
    size = np.sum(expected**2 - of_expected)
    if size <= DETECTED * _standard_error(expected, of_expected, expected, of_expected, of_expected):
        return {"reason": "the treatments alone do too little to be told from noise"}

    ratio = np.sum(excess * expected - shared) / size
    of_rest = of_excess - 2 * ratio * shared + ratio**2 * of_expected
    error = _standard_error(expected, of_expected, excess - ratio * expected, of_rest, shared - ratio * of_expected)
    margin = HALF_WIDTH * error / size
    # The whole excess holds the part along the expected change, which is measured with far less noise.
    interaction = np.sqrt(max(np.sum(excess**2 - of_excess) / size, ratio**2))
    reason = "" if abs(ratio) > margin else "its interval includes independence"
    return {
        "synergy": ratio,
        "lower": ratio - margin,
        "upper": ratio + margin,
        "interaction": interaction,
        "reason": reason,
    }


def _standard_error(
    first: np.ndarray, of_first: np.ndarray, second: np.ndarray, of_second: np.ndarray, shared: np.ndarray
) -> float:
    """Of the inner product of two observed vectors, given each feature's noise in either and in both."""
    plugged_in = first**2 * of_second + second**2 * of_first + 2 * first * second * shared
    of_noise = np.sum(of_first * of_second + shared**2)
    return float(np.sqrt(max(plugged_in.sum() - of_noise, of_noise)))
