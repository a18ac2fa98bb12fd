"""Model files of format 1. They have one feature set, and do not know the depth of their arms."""

from typing import Any

import numpy as np
import pandas as pd

from ntsc._design.arms import described
from ntsc._design.strata import Columns
from ntsc._modalities.markers import Markers
from ntsc._modalities.modality import Modality
from ntsc._modalities.molecules import Molecules
from ntsc._modalities.statistics import DEPTH_LEVELS, ArmStatistics
from ntsc._model.fingerprints import Fingerprints
from ntsc._model.fitted import Fitted, FittedPart, Setup
from ntsc._network.drawing import drawing_from_format1
from ntsc._reading.features import GENES, FeatureSet

EQUAL_TOTALS = 1.02


def from_format1(model: dict[str, Any], arrays: dict[str, np.ndarray], setup: Setup) -> Fitted:
    genes = np.array(model["genes"], dtype=object)
    modelled = arrays["reference.columns"]
    modality = _modality(model, arrays["reference.library"])
    members = np.arange(len(genes)) if modality.has_totals else np.sort(modelled)
    features = FeatureSet(GENES, members, np.searchsorted(members, modelled), modality)
    drawing = drawing_from_format1(arrays, model["widths"], setup.options, setup.tuning.drawing, setup.device)
    fingerprints = Fingerprints(arrays["fingerprints.bands"], arrays["fingerprints.hashes"])
    columns = Columns.of(**model["columns"])
    table = described(pd.DataFrame(model["arms"]).assign(state="", time=0.0, known=False), columns.control)
    part = FittedPart(features, _statistics(arrays), drawing, fingerprints)
    return Fitted(setup, columns, table, [part], genes, layer=model["layer"])


def _modality(model: dict[str, Any], library: np.ndarray) -> Modality:
    scale = model["scale"]
    if not scale["molecules"]:
        return Markers(scale["kind"], scale["nonnegative"])
    low, high = model["total_range"]
    total = scale["total"] or float(library.sum(dtype=float))
    normalises = high <= EQUAL_TOTALS * low
    return Molecules(scale["kind"], total, normalises, scale["whole"], (low, high), shares=library / library.sum())


def _statistics(arrays: dict[str, np.ndarray]) -> ArmStatistics:
    """Genes that could not change were stored only as one mean."""
    size = arrays["arms.size"]

    def on_all_genes(name: str, otherwise: np.ndarray) -> np.ndarray:
        table = np.tile(otherwise, (len(size), 1))
        table[:, arrays["active"]] = arrays[f"arms.{name}"]
        return table

    zeros = np.zeros_like(arrays["mean"])
    depth = np.full((len(size), DEPTH_LEVELS), np.nan, dtype=np.float32)
    mean = on_all_genes("mean", arrays["mean"])
    noise = on_all_genes("sample_noise", zeros)
    return ArmStatistics(size, mean, on_all_genes("variance", zeros), depth, np.zeros_like(size), noise)
