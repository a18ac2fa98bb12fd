"""A stored result in short, as the command line and the report show it."""

from typing import Any

import pandas as pd
from anndata import AnnData

import ntsc
from ntsc._results.stored import stored

HEADLINE_METRICS = ("mmd", "mmd_degs", "change_error")


def find_result(adata: AnnData, key: str) -> dict[str, Any]:
    """``uns[key]``, whether a prediction or an evaluation."""
    entry = getattr(adata, "uns", {}).get(key)
    evaluated = isinstance(entry, dict) and entry.get("params", {}).get("tool") == "evaluate"
    return stored(adata, key, "evaluate" if evaluated else "ntnet_predict")


def summary(adata: AnnData, *, key: str = "ntnet") -> dict[str, pd.DataFrame]:
    """The main tables of a prediction or an evaluation, each under its heading."""
    result = find_result(adata, key)
    scores = result["scores"].astype({"method": str, "metric": str})
    present = scores["metric"].unique().tolist()
    if "trust" not in result:
        shown = present if len(present) <= 5 else [name for name in HEADLINE_METRICS if name in present] or present
        by = [name for name in ("treatment", "dose") if name in scores and scores[name].nunique() > 1]
        means = scores.groupby([*by, "method", "metric"], observed=True)["value"].mean().unstack()[shown].reset_index()
        lower = ntsc.metrics.LOWER_IS_BETTER[shown[0]]
        return {"Mean scores, best first": means.sort_values([*by, shown[0]], ascending=[True] * len(by) + [lower])}

    query = [name for name in ("population", "sample") if name in result["trust"]]
    trust = result["trust"][[*query, "n_cells", "verdict", "expected_error", "novelty", "reason"]]
    tables = {"Verdict, reached without any held-out cell": trust}
    if len(scores):
        wide = scores.set_index([*query, "metric", "method"])["value"].unstack(["metric", "method"])
        columns = {"mmd": ("mmd", "ntnet"), "mmd, no change": ("mmd", "no_change")}
        columns |= {"change_error": ("change_error", "ntnet"), "change_error, no change": ("change_error", "no_change")}
        table = pd.DataFrame({name: wide[each] for name, each in columns.items()}).reset_index()
        tables["Scores against the held-out cells (lower is better)"] = table
    return tables
