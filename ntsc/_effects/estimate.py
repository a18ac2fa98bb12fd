"""The one entry point of the estimator: any wanted entries, from whichever were measured."""

from collections.abc import Callable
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
from ntsc._tuning.screens import ScreenTuning
from ntsc._tuning.transfer import TransferTuning

TRANSFER = TransferTuning()
SCREENS = ScreenTuning()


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

    untreated = np.array([not each.names for each in wanted["treatment"]], bool)
    pieces = [(np.flatnonzero(untreated), _no_change(effects, untreated.sum()))] if untreated.any() else []
    for table, back, rows in parts(effects, wanted[~untreated], features, screen_tuning.block):
        screen = Screen(table, features, screen_tuning, transfer_tuning)
        routes: dict[str, Callable[..., Estimate]] = {
            "same treatment": partial(transfer, table, tuning=transfer_tuning),
            "new population": screen.transfer,
            "screen": screen.complete,
        }
        for route, some in rows.groupby(_routes(table.entries, rows)):
            found = routes[route](some.reset_index(drop=True), answers=answers)
            pieces.append((some.index.to_numpy(), replace(found, weights=found.weights @ back)))
    return _widened(_joined(pieces), nearest["beyond"].to_numpy(np.float32), screen_tuning, transfer_tuning)


def _no_change(effects: Effects, count: int) -> Estimate:
    zeros = np.zeros((3, count, effects.change.shape[1]), np.float32)
    facts = {"measured": False, "novelty": np.nan, "expected_error": 0.0, "verdict": "good"}
    evidence = pd.DataFrame(facts, range(count)).assign(reason="a dose of 0 changes nothing")
    return Estimate(*zeros, evidence, sp.csr_matrix((count, len(effects.entries)), dtype=np.float32))


def _routes(entries: pd.DataFrame, wanted: pd.DataFrame) -> np.ndarray:
    """Which evidence each wanted entry has: its unit's other treatments, or its treatment's other units."""
    keys = set(entries[ENTRY].itertuples(index=False))
    measured = np.array([key in keys for key in wanted[ENTRY].itertuples(index=False)])
    in_unit = entries.value_counts(UNIT).reindex(pd.MultiIndex.from_frame(wanted[UNIT]), fill_value=0).to_numpy()
    in_treatment = entries["treatment"].value_counts().reindex(wanted["treatment"], fill_value=0).to_numpy()
    rules = [in_unit > measured, in_treatment > measured, in_unit == 0]
    return np.select(rules, ["screen", "same treatment", "new population"], "screen")


def _joined(pieces: list[tuple[np.ndarray, Estimate]]) -> Estimate:
    """One estimate in the order of the rows. Answers are NaN for the pieces that give none."""
    if len(pieces) == 1:
        return pieces[0][1]
    order = np.argsort(np.concatenate([rows for rows, _ in pieces]))

    def stacked(arrays: list[np.ndarray | None]) -> np.ndarray:
        given = next(each for each in arrays if each is not None)
        whole = np.full((len(order), *given.shape[1:]), np.nan, np.float32)
        for (rows, _), each in zip(pieces, arrays, strict=True):
            if each is not None:
                whole[rows] = each
        return whole

    found = [each for _, each in pieces]
    names = dict.fromkeys(name for each in found for name in each.answers)
    return Estimate(
        stacked([each.change for each in found]),
        stacked([each.error_variance for each in found]),
        stacked([each.repeat_noise for each in found]),
        pd.concat([each.evidence for each in found]).iloc[order].reset_index(drop=True),
        sp.vstack([each.weights for each in found], "csr")[order],
        {name: stacked([each.answers.get(name) for each in found]) for name in names},
    )


def _widened(found: Estimate, beyond: np.ndarray, tuning: ScreenTuning, transfer_tuning: TransferTuning) -> Estimate:
    """Beyond the doses and times seen, the response is held and its error grows."""
    far = np.flatnonzero(beyond)
    if not len(far):
        return found
    energy = found.change[far] ** 2 + found.error_variance[far]
    growth = tuning.growth**2 * beyond[far, None] * (energy + 0.2 * energy.mean(1, keepdims=True))
    found.error_variance[far] += growth
    if "fitted_variance" in found.answers:
        found.answers["fitted_variance"][far] += growth
    evidence = found.evidence.iloc[far]
    error = expected_error(found.change[far], found.error_variance[far], found.repeat_noise[far])
    error = np.maximum(error, evidence["expected_error"])
    evidence = judge(evidence.assign(measured=False, expected_error=error), transfer_tuning)
    evidence.loc[evidence["verdict"] == "good", "verdict"] = "fair"
    evidence.loc[evidence["verdict"] == "fair", "reason"] = "its dose or time lies beyond those measured"
    return replace(found, evidence=pd.concat([found.evidence.drop(evidence.index), evidence]).sort_index())
