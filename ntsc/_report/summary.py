"""A stored result in short tables, as the command line and the report show it."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._design.labels import in_memory
from ntsc._errors import check_choice
from ntsc._reading.multimodal import with_results
from ntsc._report.names import lower_is_better
from ntsc._report.screens import is_screen, screen_record
from ntsc._results.evaluation import Evaluation
from ntsc._results.prediction import Prediction
from ntsc._results.stored import tool_of

HEADLINE_METRICS = ("mmd", "mmd_degs", "change_error", "response_error")
FOLD = ("population", "dataset", "sample", "treatment", "dose", "time")
VERDICTS = ("good", "fair", "poor", "unknown")
MOST_COLUMNS = 5


def find_result(adata: AnnData, key: str) -> dict[str, Any]:
    """The tables of a prediction, which has ``trust``; of an evaluation, which has only ``scores``; or of a screen."""
    if isinstance(adata, AnnData) and tool_of(adata, key) == "evaluate":
        return vars(Evaluation.read(adata, key))
    if is_screen(adata):
        return screen_record(adata) | {"entries": in_memory(adata.obs)}
    return vars(Prediction.read(adata, key))


def query_names(table: pd.DataFrame) -> np.ndarray:
    """Each row's query: its population, followed by its sample where whole samples were predicted."""
    names = table["population"].to_numpy(str)
    if "sample" in table:
        samples = table["sample"].to_numpy(str)
        names = np.where(samples == "", names, names + ", " + samples)
    return names


def of_modality(scores: pd.DataFrame, modality: str | None = None) -> pd.DataFrame:
    """The scores of one feature type, by default the first. Where there is only one, they do not name it."""
    if "modality" not in scores or scores.empty:
        return scores
    present = scores["modality"].unique().tolist()
    check_choice("modality", modality or present[0], present)
    return scores[scores["modality"] == (modality or present[0])]


def headline_metrics(scores: pd.DataFrame) -> list[str]:
    present = scores["metric"].unique().tolist()
    return ([name for name in HEADLINE_METRICS if name in present] or present)[:3]


def summary(adata: AnnData, *, key: str = "ntnet") -> dict[str, pd.DataFrame]:
    """The main tables of a prediction, an evaluation or a screen, each under its heading."""
    result = find_result(with_results(adata), key)
    if "entries" in result:
        return {"Entries of each population": _counts(result["entries"])}
    if "trust" not in result:
        return {"Mean scores, best first": _mean_scores(result["scores"])}
    query = [name for name in ("population", "sample") if name in result["trust"]]
    trust = result["trust"][[*query, "n_cells", "verdict", "expected_error", "novelty", "reason"]]
    tables = {"Verdict, reached without any held-out cell": trust}
    if len(result["scores"]):
        tables["Scores against the held-out cells (lower is better)"] = _beside_baselines(result["scores"], query)
    return tables


def _counts(entries: pd.DataFrame) -> pd.DataFrame:
    state = entries["verdict"].astype(str).where(~entries["measured"], "measured")
    counts = pd.crosstab(entries["population"].astype(str), state)
    return counts[[name for name in ("measured", *VERDICTS) if name in counts]].rename_axis(columns=None).reset_index()


def _mean_scores(scores: pd.DataFrame) -> pd.DataFrame:
    scores = scores.astype({"method": str, "metric": str})
    present = scores["metric"].unique().tolist()
    shown = present if len(present) <= MOST_COLUMNS else headline_metrics(scores)
    varying = [name for name in ("treatment", "dose") if name in scores and scores[name].nunique() > 1]
    # The treatments of a screen are too many to list.
    by = varying if len(scores[varying].drop_duplicates()) <= 12 else []
    by = ["modality", *by] if "modality" in scores else by
    means = scores.groupby([*by, "method", "metric"], observed=True)["value"].mean().unstack()[shown].reset_index()
    return means.sort_values([*by, shown[0]], ascending=[True] * len(by) + [lower_is_better(shown[0]) is not False])


def _beside_baselines(scores: pd.DataFrame, query: list[str]) -> pd.DataFrame:
    scores = scores[scores["metric"].isin(["mmd", "change_error"])].astype({"method": str, "metric": str})
    kind = ["modality", "metric"] if "modality" in scores else ["metric"]
    wide = scores.set_index([*kind, *query, "method"])["value"].unstack()
    table = wide[["ntnet", "no_change"]].rename(columns={"no_change": "no change"})
    for _, shifts in wide.drop(columns=["ntnet", "no_change"]).groupby(kind, observed=True):
        if shifts.notna().any(axis=None):
            table.loc[shifts.index, "best shift"] = shifts[shifts.mean().idxmin()]
    return table.rename_axis(columns=None).reset_index()
