"""The one entry point of the estimator: any wanted entries, from whichever were measured."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._effects.screens.blocks import parts
from ntsc._effects.screens.grid import UNIT
from ntsc._effects.screens.screen import Screen
from ntsc._effects.span import Span
from ntsc._effects.tables import ENTRY, Effects, Estimate
from ntsc._effects.transfer import transfer
from ntsc._effects.verdict import expected_error, judge
from ntsc._settings import progress
from ntsc._tuning.screens import ScreenTuning
from ntsc._tuning.transfer import TransferTuning

TRANSFER = TransferTuning()
SCREENS = ScreenTuning()
ARRAYS = ("change", "error_variance", "repeat_noise")
VALUES_AT_ONCE = 2**23


def estimate(
    effects: Effects,
    wanted: pd.DataFrame,
    *,
    features: pd.DataFrame | None = None,
    transfer_tuning: TransferTuning = TRANSFER,
    screen_tuning: ScreenTuning = SCREENS,
    answers: bool = False,
) -> Estimate:
    """Estimate each row of `wanted`. Without a sample, a row stands for its population's mean over samples.

    `features` is indexed by the names of treatments. It must hold any wanted name that nobody received.
    """
    span = Span.of(effects.entries["treatment"].unique())
    codes, asked = pd.factorize(wanted["treatment"])
    span.check_names(asked, features)
    nearest = pd.DataFrame([span.nearest(each) for each in asked], columns=["treatment", "beyond"]).iloc[codes]
    wanted = wanted.reset_index(drop=True).assign(treatment=nearest["treatment"].to_numpy())

    def pieces() -> Iterator[tuple[np.ndarray, Estimate]]:
        untreated = np.array([not each.names for each in wanted["treatment"]], bool)
        if untreated.any():
            yield np.flatnonzero(untreated), _no_change(effects, untreated.sum())
        for table, back, rows in parts(effects, wanted[~untreated], features, screen_tuning.block):
            screen = Screen(table, features, screen_tuning, transfer_tuning)
            methods: dict[str, Callable[..., Estimate]] = {
                "same treatment": partial(transfer, table, tuning=transfer_tuning),
                "new population": screen.transfer,
                "screen": screen.complete,
            }
            routes = _routes(table.entries, rows)
            units = rows.groupby(UNIT, observed=True).ngroup().to_numpy()
            batches = np.bincount(units).cumsum()[units] * effects.change.shape[1] // VALUES_AT_ONCE
            for (route, _), some in progress(rows.groupby([routes, batches * (routes == "screen")]), "Estimating"):
                found = methods[route](some.reset_index(drop=True), answers=answers)
                yield some.index.to_numpy(), replace(found, weights=found.weights @ back)

    found = _joined(pieces(), (len(wanted), effects.change.shape[1]))
    found = _untested_in_new_samples(found, effects.entries, wanted, transfer_tuning)
    onset = np.array([span.onset(each) for each in asked], np.float32)[codes]
    return _extrapolated(found, nearest["beyond"].to_numpy(np.float32), onset, screen_tuning, transfer_tuning)


def _no_change(effects: Effects, count: int) -> Estimate:
    change, error, noise = np.zeros((3, count, effects.change.shape[1]), np.float32)
    facts = {"measured": False, "novelty": np.nan, "expected_error": 0.0, "verdict": "good"}
    evidence = pd.DataFrame(facts, range(count)).assign(reason="at dose 0 or time 0 nothing changes")
    return Estimate(change, error, noise, evidence, sp.csr_matrix((count, len(effects.entries)), dtype=np.float32))


def _routes(entries: pd.DataFrame, wanted: pd.DataFrame) -> np.ndarray:
    """Which evidence each wanted entry has: its unit's other treatments, or its treatment's other units."""
    keys = set(entries[ENTRY].itertuples(index=False))
    measured = np.array([key in keys for key in wanted[ENTRY].itertuples(index=False)])
    in_unit = entries.value_counts(UNIT).reindex(pd.MultiIndex.from_frame(wanted[UNIT]), fill_value=0).to_numpy()
    in_treatment = entries["treatment"].value_counts().reindex(wanted["treatment"], fill_value=0).to_numpy()
    rules = [in_unit > measured, in_treatment > measured, in_unit == 0]
    return np.select(rules, ["screen", "same treatment", "new population"], "screen")


def _joined(pieces: Iterator[tuple[np.ndarray, Estimate]], shape: tuple[int, int]) -> Estimate:
    """One estimate in the order of the rows. Answers are NaN for the pieces that give none."""
    arrays: dict[str, np.ndarray] = defaultdict(lambda: np.full(shape, np.nan, np.float32))
    evidence: list[dict] = []
    order = []
    weights = []
    for rows, found in pieces:
        if len(rows) == shape[0]:
            return found
        for name, values in ({name: getattr(found, name) for name in ARRAYS} | found.answers).items():
            arrays[name][rows] = values
        evidence += found.evidence.to_dict("records")
        order.append(rows)
        weights.append(found.weights)
    table = pd.DataFrame(evidence, np.concatenate(order))
    table["looks_treated"] = table.reindex(columns=["looks_treated"]).eq(True)
    change, error_variance, repeat_noise = (arrays.pop(name) for name in ARRAYS)
    ordered = sp.vstack(weights, "csr")[table.index.argsort()]
    return Estimate(change, error_variance, repeat_noise, table.sort_index(), ordered, dict(arrays))


def _untested_in_new_samples(
    found: Estimate, entries: pd.DataFrame, wanted: pd.DataFrame, tuning: TransferTuning
) -> Estimate:
    """A population that was measured without samples shows nothing of how another of its samples differs."""
    keys = set(entries[ENTRY].itertuples(index=False))
    is_new = np.array([key.sample != "" and key not in keys for key in wanted[ENTRY].itertuples(index=False)])
    is_new &= found.evidence["measured"].to_numpy(bool)
    if not is_new.any():
        return found
    evidence = found.evidence.reset_index(drop=True)
    untested = judge(evidence[is_new].assign(measured=False, expected_error=np.nan), tuning)
    return replace(
        found, evidence=pd.concat([evidence[~is_new], untested] if not is_new.all() else [untested]).sort_index()
    )


def _extrapolated(
    found: Estimate, beyond: np.ndarray, onset: np.ndarray, tuning: ScreenTuning, transfer_tuning: TransferTuning
) -> Estimate:
    """Beyond the doses and times seen, the error grows. Before the first time, only the share `onset` shows."""
    far = np.flatnonzero(beyond)
    if not len(far):
        return found
    energy = found.change[far] ** 2 + found.error_variance[far]
    growth = tuning.growth**2 * beyond[far, None] * (energy + 0.2 * energy.mean(1, keepdims=True))
    found.change[far] *= onset[far, None]
    for variance in (found.error_variance, found.answers.get("fitted_variance")):
        if variance is not None:
            variance[far] = (variance[far] + growth) * onset[far, None]
    evidence = found.evidence.iloc[far]
    error = expected_error(found.change[far], found.error_variance[far], found.repeat_noise[far])
    error = np.maximum(error, evidence["expected_error"])
    evidence = judge(evidence.assign(measured=False, expected_error=error), transfer_tuning)
    evidence.loc[evidence["verdict"] == "good", "verdict"] = "fair"
    evidence.loc[evidence["verdict"] == "fair", "reason"] = "its dose or time lies beyond those measured"
    evidence = pd.concat([found.evidence.drop(evidence.index), evidence]).sort_index()
    return replace(found, evidence=evidence, weights=sp.diags(onset, format="csr") @ found.weights)
