"""One query's response and verdict, from the forecasts of its arms."""

import numpy as np
import pandas as pd

from ntsc._effects.verdict import expected_error, judge
from ntsc._modalities.statistics import ArmStatistics
from ntsc._model.forecasting import Forecast
from ntsc._reading.features import FeatureSet
from ntsc._tuning.measuring import MEASURING
from ntsc._tuning.transfer import TransferTuning

type Table = dict[str, np.ndarray]
"""Columns by name. Data frames would cost more than the arithmetic where there are hundreds of queries."""
type Place = tuple[Forecast, int]
"""A forecast, and an arm's row in it."""


def table_of(rows: list[tuple], **types: type) -> Table:
    return {name: np.array([row[index] for row in rows], dtype) for index, (name, dtype) in enumerate(types.items())}


def response_table(
    places: list[Place], own: ArmStatistics, features: FeatureSet, observed: np.ndarray, expressing: np.ndarray
) -> Table:
    """Each gene's change, averaged over the query's arms. Their errors are taken to move together."""
    shares = own.size / own.size.sum()

    def averaged(name: str, tables: list[np.ndarray]) -> np.ndarray:
        if name.endswith("cell_variance"):
            return shares @ tables
        return (shares @ np.sqrt(tables)) ** 2 if name.endswith("variance") else shares @ tables

    by_arm = {
        "change": [each.edits[row].change for each, row in places],
        "error_variance": [each.estimate.error_variance[row] + each.edits[row].extra_variance for each, row in places],
        "cell_variance": [each.estimate.repeat_noise[row] * n for (each, row), n in zip(places, own.size, strict=True)],
        "control_mean": list(own.mean),
        **{name: [each.estimate.answers[name][row] for each, row in places] for name in places[0][0].estimate.answers},
    }
    natural = {name: averaged(name, tables) for name, tables in by_arm.items()} | {"observed": observed}
    modality = features.modality
    start = natural["control_mean"].astype(float)
    step = np.sqrt(natural["error_variance"]) + 1e-3

    def as_given(change: np.ndarray | float) -> np.ndarray:
        return modality.as_given(start + change, own, MEASURING) - modality.as_given(start, own, MEASURING)

    slope = (as_given(natural["change"] + step) - as_given(natural["change"])) / step
    table = {name: values * slope ** (1 + name.endswith("variance")) for name, values in natural.items()}
    table |= {name: as_given(natural[name]) for name in ("change", "observed", "source_change") if name in natural}
    table["control_mean"] = modality.as_given(start, own, MEASURING)
    table["log2_fold_change"] = modality.changes.log2_fold_change(natural["control_mean"], natural["change"])
    table["control_expressing"] = expressing[0]
    table["predicted_expressing"] = expressing[1]
    measured = slice(None) if own.unmeasured is None else ~own.unmeasured.all(0)
    return {"column": features.columns[measured]} | {name: table[name][measured].astype(np.float32) for name in table}


def trust_table(places: list[Place], response: Table, sizes: np.ndarray, tuning: TransferTuning) -> Table:
    """The evidence of the query's arms together, judged again where that or the drawing has changed it."""
    evidence = pd.concat([each.estimate.evidence.iloc[[row]] for each, row in places], ignore_index=True)
    extra = np.average([np.mean(each.edits[row].extra_variance) for each, row in places], weights=sizes)
    if len(evidence) > 1 or extra:
        facts = {
            name: _typical(evidence[name].to_numpy(), sizes) for name in evidence if name not in ("verdict", "reason")
        }
        if np.isfinite(facts["expected_error"]):
            # The intervals are widened for prominent genes, which the expected error must not be.
            error = response.get("fitted_variance", response["error_variance"]) + extra
            noise = response.get("fitted_cell_variance", response["cell_variance"]) / sizes.sum()
            facts["expected_error"] = expected_error(response["change"][None], error[None], noise[None])[0]
        evidence = judge(pd.DataFrame([facts]), tuning)
    return {name: evidence[name].to_numpy() for name in evidence} | {"n_cells": sizes.sum(keepdims=True)}


def _typical(values: np.ndarray, sizes: np.ndarray) -> float | bool:
    """The mean over cells, or NaN if most have no value."""
    known = np.isfinite(values.astype(float))
    mean = np.average(values[known], weights=sizes[known]) if sizes[known].sum() > sizes.sum() / 2 else np.nan
    return bool(mean >= 0.5) if values.dtype == bool else float(mean)


def neuron_table(quantiles: dict[str, np.ndarray] | None) -> Table:
    """Quantiles of each neuron: the weighted sources' two arms, and the query before and after its edit."""
    names = ["source_control", "source_treated", "query_control", "query_predicted"]
    if quantiles is None:
        quantiles = {"levels": np.zeros(0)} | {name: np.zeros((0, 0)) for name in names}
    n_levels, n_neurons = quantiles[names[0]].shape
    places = {"neuron": np.repeat(np.arange(n_neurons), n_levels), "level": np.tile(quantiles["levels"], n_neurons)}
    return places | {name: quantiles[name].T.ravel().astype(np.float32) for name in names}
