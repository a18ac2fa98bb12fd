"""The verdict on a prediction, reached without any held-out cell."""

import numpy as np
import pandas as pd

from ntsc._settings import warn
from ntsc.core.context import FEWEST_GROUPS
from ntsc.model.plans import Plan

GOOD_ERROR, POOR_ERROR = 0.4, 0.8
MOSTLY_NOISE = 0.75
GOOD_NOVELTY, POOR_NOVELTY = 1.0, 1.3


def judge(response: pd.DataFrame, plans: list[Plan], sizes: np.ndarray) -> pd.DataFrame:
    """One row for a query, from its `response` table and the plans and sizes of its arms."""
    novelty = float(np.average([max(each.novelty for each in plan.forecasts) for plan in plans], weights=sizes))
    expected = float("nan")
    if all(each.tested for plan in plans for each in plan.forecasts):
        misfit = (
            (response["change"] - response["forecast"]).pow(2).sum()
            if plans[0].sources[0].fitted.options.is_paper
            else 0
        )
        error = response["error_variance"].sum() + response["cell_variance"].sum() / sizes.sum()
        expected = float(error / max(error - misfit + response["forecast"].pow(2).sum(), 1e-30))

    if novelty > POOR_NOVELTY:
        verdict, reason = "poor", "its control cells are unlike those of every source"
    elif min(each.noise_share for plan in plans for each in plan.forecasts) > MOSTLY_NOISE:
        verdict, reason = "poor", "the sources hardly respond beyond sampling noise, so it is close to no change"
    elif np.isnan(expected):
        verdict, reason = "unknown", f"too few sources to tell: it takes {FEWEST_GROUPS} that can be left out in turn"
    elif expected > POOR_ERROR:
        verdict, reason = "poor", "left-out sources were predicted little better than by no change"
    elif expected > GOOD_ERROR:
        verdict, reason = "fair", "only part of the change is likely to be caught"
    elif novelty > GOOD_NOVELTY:
        verdict, reason = "fair", "the sources agree, but none of them is close to it"
    else:
        verdict, reason = "good", "it is like the sources, and left-out sources were predicted well"
    row = {"novelty": novelty, "expected_error": expected, "verdict": verdict, "reason": reason, "n_cells": sizes.sum()}
    return pd.DataFrame([row])


def warn_if_poor(trust: pd.DataFrame) -> None:
    poor = trust[trust["verdict"] == "poor"]
    if len(poor):
        named = [
            f"{' in '.join(map(repr, filter(None, (row.population, row.sample))))}: {row.reason}"
            for row in poor.itertuples()
        ]
        rest = f"; and {len(named) - 5} more" if len(named) > 5 else ""
        warn(f"Trust in this prediction is poor for {'; '.join(named[:5])}{rest}.")
