"""The one description of what `tl.evaluate` stores."""

from dataclasses import dataclass
from typing import TypedDict

import pandas as pd
from anndata import AnnData

from ntsc._results.stored import stored

SCORE_COLUMNS = ["population", "method", "metric", "value", "seed", "treatment"]
"""In every table. ``sample``, ``dose``, ``time`` and ``modality`` follow where they apply."""


class EvaluationParams(TypedDict):
    condition_key: str | None
    celltype_key: str | None
    sample_key: str | None
    dose_key: str | None
    time_key: str | None
    control: str
    controls: list[str]
    hold_out: str
    rows: str
    layer: str | None
    use_raw: bool
    scale: str
    max_cells: int
    seed: int
    n_seeds: int
    tool: str
    format_version: int


@dataclass(frozen=True)
class Evaluation:
    """``uns[key]``, in today's format."""

    params: EvaluationParams
    scores: pd.DataFrame

    @classmethod
    def read(cls, adata: AnnData, key: str) -> Evaluation:
        entry = stored(adata, key, "evaluate")
        params = entry["params"]
        if params["format_version"] == 1:
            hold_out = "sample" if "sample" in entry["scores"] else "population"
            added = {"controls": [params["control"]], "hold_out": hold_out, "rows": "cells", "use_raw": False}
            params = params | added | {"time_key": None}
        return cls(params, entry["scores"])
