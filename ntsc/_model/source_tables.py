"""The sources of a prediction: their weights, their abundance, and those that could not serve."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from ntsc._design.arms import MIN_CELLS
from ntsc._model.response_tables import Place, Table, table_of


def weight_table(places: list[Place], sizes: np.ndarray) -> Table:
    """Each source's share in the prediction, within each treatment."""
    weights: defaultdict[tuple[str, str, str], float] = defaultdict(float)
    totals: defaultdict[str, float] = defaultdict(float)
    for (each, row), size in zip(places, sizes, strict=True):
        sources = {
            name: each.sources[name].to_numpy() for name in ("population", "sample", "condition", "size", "part")
        }
        estimated = each.estimate.weights[[row]].toarray()[0].astype(float)
        own = size * each.drawing.source_weights(estimated, sources["size"], sources["part"])
        for index in np.flatnonzero(own):
            weights[sources["population"][index], sources["sample"][index], sources["condition"][index]] += own[index]
            totals[sources["condition"][index]] += own[index]
    rows = [(*source, weight / totals[source[2]]) for source, weight in sorted(weights.items())]
    return table_of(rows, source=object, source_sample=object, treatment=object, weight=float)


def abundance_table(arms: pd.DataFrame) -> Table:
    """Each source's share of all sources' cells, without and with the treatment."""
    populations, place = np.unique(arms["population"].to_numpy(object), return_inverse=True)
    sizes = arms["n_cells"].to_numpy()
    is_control = arms["is_control"].to_numpy()
    conditions = arms["condition"].to_numpy(object)
    controls = np.bincount(place, sizes * is_control)
    rows = []
    for label in sorted(set(conditions[~is_control])) if controls.any() else ():
        treated = np.bincount(place, sizes * (conditions == label))
        # Half a cell keeps the ratio finite for a population that vanishes.
        fold = np.log2((treated + 0.5) / (treated + 0.5).sum() / ((controls + 0.5) / (controls + 0.5).sum()))
        shares = zip(populations, controls / controls.sum(), treated / treated.sum(), fold, strict=True)
        rows += [(name, label, *numbers) for name, *numbers in shares]
    return table_of(
        rows, source=object, treatment=object, control_share=float, treated_share=float, log2_fold_change=float
    )


def skipped_table(arms: pd.DataFrame, sources: pd.DataFrame) -> Table:
    """The populations that could have been sources, and why they were not."""
    labelled = arms[arms["state"] == ""]
    units = list(zip(labelled["population"], labelled["sample"], strict=True))
    controls = Counter(unit for unit, is_control in zip(units, labelled["is_control"], strict=True) if is_control)
    used = set(zip(sources["population"], sources["sample"], strict=True))
    rows = []
    for unit, count in sorted(Counter(units).items()):
        reasons = {0: "no control cells", count: "no treated cells"}
        if unit not in used:
            rows.append((*unit, reasons.get(controls[unit], f"fewer than {MIN_CELLS} cells in an arm")))
    return table_of(rows, source=object, source_sample=object, reason=object)
