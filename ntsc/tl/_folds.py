"""Running and scoring the methods on one fold of an evaluation."""

import os
from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._cells import to_dense
from ntsc._settings import settings
from ntsc._threads import torch_threads
from ntsc.baselines import Fold, Predictor
from ntsc.metrics import Comparison
from ntsc.tl._splits import FoldData

CEILING = "noise_ceiling"


def score_fold(
    data: FoldData, predictors: dict[str, Predictor], metrics: Sequence[str], seeds: range, device: str, caller: int
) -> pd.DataFrame:
    if os.getpid() != caller:
        # Another process does not know the user's setting, and its bars would garble the caller's.
        settings.progress = False
    labels = data.labels
    held_out = (labels["treated"] & labels["query"]).to_numpy()
    visible, first = labels[~held_out], labels[held_out].iloc[0]
    x, query = to_dense(data.cells.x[~held_out]), visible["query"].to_numpy()
    treated, population = visible["treated"].to_numpy(), visible["population"].to_numpy(str)
    sample = visible["sample"].to_numpy(str) if visible["sample"].any() else None
    for array in (x, treated, population, query):
        array.flags.writeable = False

    records, asked = [], population[query]
    # Sums round differently when split over threads, and training would magnify that.
    with torch_threads(1):
        arms = {
            name: (x[query][asked == name], data.cells.x[held_out & (labels["population"] == name).to_numpy()])
            for name in np.unique(asked).tolist()
        }
        comparisons = {name: Comparison(*pair, device=device) for name, pair in arms.items()}
        for seed in seeds:
            fold = Fold(x, treated, population, query, sample, data.genes, data.scale, seed, device)
            scores: dict[tuple[str, str], dict[str, float]] = {}
            for method, predictor in predictors.items():
                cells = _checked(predictor(fold), (len(asked), x.shape[1]), method)
                scores |= {
                    (name, method): each.score(cells[asked == name], metrics) for name, each in comparisons.items()
                }
            for name, (controls, observed) in arms.items():
                half = np.random.default_rng(seed).permutation(observed.shape[0]) % 2 == 0
                scores[name, CEILING] = Comparison(controls, observed[half], device=device).score(
                    observed[~half], metrics
                )
            records += [(*key, *score, seed) for key, each in scores.items() for score in each.items()]
    table = pd.DataFrame(records, columns=["population", "method", "metric", "value", "seed"])
    return table.assign(
        treatment=first["condition"], sample=first["sample"] if data.by_sample else "", dose=first["dose"]
    )


def _checked(result: object, shape: tuple[int, int], method: str) -> np.ndarray:
    cells = to_dense(result.X if isinstance(result, AnnData) else result)
    if cells.shape != shape or not np.isfinite(cells).all():
        problem = "values that are not finite" if cells.shape == shape else f"the shape {cells.shape}"
        raise ValueError(f"The method {method!r} returned {problem}. It must predict each query cell: {shape}.")
    return cells
