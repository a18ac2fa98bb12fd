"""The one description of what `tl.ntnet_predict` stores. The manual lists the columns of each table."""

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._design.labels import in_memory
from ntsc._design.strata import Columns
from ntsc._keys import PredictionKeys
from ntsc._results.stored import stored, stored_column


class PredictionParams(TypedDict):
    """The settings that readers rely on. Those of the network are stored beside them."""

    condition_key: str | None
    celltype_key: str | None
    sample_key: str | None
    dose_key: str | None
    time_key: str | None
    control: str
    controls: list[str]
    treated: str
    observed_labels: list[str]
    """The conditions of the held-out cells."""
    dose: float | None
    doses: list[float]
    """Of each part of the treatment, in the order of their names."""
    time: float | None
    reverse: bool
    query: list[str]
    query_samples: list[str]
    layer: str | None
    use_raw: bool
    gene_symbols: str | None
    scale: str
    normalised_total: float | None
    method: str
    format_version: int


@dataclass(frozen=True)
class Prediction:
    """``uns[key]``, in today's format."""

    params: PredictionParams
    scores: pd.DataFrame
    trust: pd.DataFrame
    weights: pd.DataFrame
    abundance: pd.DataFrame
    skipped: pd.DataFrame
    response: pd.DataFrame
    neurons: pd.DataFrame
    loss: pd.DataFrame
    noticed: pd.DataFrame
    """What was found in the data, and done about it."""
    modalities: pd.DataFrame

    @classmethod
    def read(cls, adata: AnnData, key: str) -> Prediction:
        entry = stored(adata, key)
        if entry["params"]["format_version"] == 1:
            entry = _from_format1(entry)
        return cls(**{name: entry[name] for name in cls.__dataclass_fields__})

    @property
    def columns(self) -> Columns:
        params: Any = self.params
        keys = {name: params[name] for name in Columns.__dataclass_fields__ if name != "controls"}
        return Columns(**keys, controls=tuple(params["controls"]))

    @property
    def query_columns(self) -> list[str]:
        """The columns that name a query in each table."""
        return [name for name in ("population", "sample") if name in self.trust]

    def genes(self, adata: AnnData, key: str) -> tuple[pd.DataFrame, np.ndarray]:
        """The `var` of the genes that `adata` still has, and the column of each in the result."""
        name = PredictionKeys(key).column
        if not self.params["use_raw"] or (name in adata.var.columns and PredictionKeys(key).matrix not in adata.obsm):
            return in_memory(adata.var), stored_column(adata.var, name)
        if adata.raw is None:
            raise ValueError("The prediction is of adata.raw, which has been removed. Run the tool again.")
        return in_memory(adata.raw.var), np.arange(adata.raw.n_vars)


def _from_format1(entry: dict[str, Any]) -> dict[str, Any]:
    """What format 1 did not record is NaN. Its changes include the removal of the controls' sampling noise."""
    old = entry["params"]
    added = {"controls": [old["control"]], "doses": [old["dose"] or 0.0], "use_raw": False, "reverse": False}
    params = old | added | dict.fromkeys(("time_key", "time", "gene_symbols"))
    unrecorded = ("control_mean", "log2_fold_change", "observed", "control_expressing", "predicted_expressing")
    modalities = {
        "modality": ["Gene Expression"],
        "scale": old["scale"],
        "normalised_total": old["normalised_total"] or np.nan,
        "n_features": entry["response"]["column"].nunique(),
    }
    return entry | {
        "params": params,
        "response": entry["response"].assign(**dict.fromkeys(unrecorded, np.float32("nan"))),
        "noticed": pd.DataFrame(columns=["finding", "detail"]),
        "modalities": pd.DataFrame(modalities),
    }
