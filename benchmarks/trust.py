"""How often intervals, verdicts, calls, gene sets, contrasts and rankings hold, over all folds."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from anndata import AnnData
from tasks import FURTHER, MAIN, arguments

import ntsc
from ntsc._cells import to_dense
from ntsc._effects.errors import n_largest

N_SETS = 50
FAILED = 0.5
"""The real error above which a good verdict was wrong."""


def coexpressed_sets(adata: AnnData) -> pd.DataFrame:
    """Some of the most variable genes, each with those that follow it most closely in the controls."""
    cells = ntsc.get.combined(adata, normalise=True)
    controls = to_dense(cells.X[(cells.obs["origin"] == "control").to_numpy()])
    variable = np.argsort(-controls.var(0))[:1000]
    correlation = np.corrcoef(controls[:, variable].T)[:: max(1, len(variable) // N_SETS)]
    members = variable[np.argsort(-correlation)[:, : min(30, adata.n_vars // 5)]]
    return pd.DataFrame({"source": np.indices(members.shape)[0].ravel(), "target": adata.var_names[members.ravel()]})


def covered(table: pd.DataFrame) -> pd.Series:
    return table["observed"].between(table["lower"], table["upper"])


def folds(adata: AnnData) -> Iterator[dict[str, object]]:
    ntsc.tl.ntnet_predict(adata, "condition", "population")
    result = adata.uns["ntnet"]
    errors = result["scores"].query("method == 'ntnet' and metric == 'change_error'").set_index("population")["value"]
    n_treated = adata.obs.query("condition == 'treated'")["population"].value_counts()
    sets = coexpressed_sets(adata)
    observed = ntsc.get.response(adata).pivot(index="population", columns="gene", values="observed")
    ranking = ntsc.get.ranking(adata).set_index("population")
    for trust in result["trust"].itertuples():
        name = trust.population
        genes, by_set = (
            ntsc.get.response(adata, n_treated=n_treated[name], gene_sets=each).query("population == @name")
            for each in (None, sets)
        )
        calls = genes.query("called")
        special = ntsc.get.contrast(adata, name).query("called").set_index("gene")["difference"]
        observed_special = (observed.loc[name] - observed.drop(name).mean())[special.index]
        yield {
            "coverage": covered(genes)[genes["control_expressing"] >= 0.05].mean(),
            "largest": covered(genes)[genes["observed"].abs().nlargest(n_largest(len(genes))).index].mean(),
            "sets": covered(by_set).mean(),
            "calls": len(calls),
            "other sign": (calls["change"] * calls["observed"] < 0).sum(),
            "contrast skill": trust.contrast_skill,
            "contrasts": len(special),
            "contrasts, other sign": (special * observed_special < 0).sum(),
            "ranking skill": ranking["skill"][name],
            "ranking": ranking["size"].corr(np.square(observed).sum(axis=1), method="spearman"),
            "expected": trust.expected_error,
            "real": errors[name],
            "verdict": trust.verdict,
        }


if __name__ == "__main__":
    folder = arguments(__doc__).data
    table = pd.DataFrame(
        {"task": name, **fold} for name, task in (MAIN | FURTHER).items() for fold in folds(task.load(folder))
    )
    print(table.groupby("task", sort=False).mean(numeric_only=True).round(2).to_string())
    print(table.groupby("verdict")["real"].describe(percentiles=[0.1, 0.5, 0.9]).round(2).to_string())
    good = table.query("verdict == 'good'")
    print(
        f"{len(good)} of {len(table)} folds are good, and {(good['real'] > FAILED).sum()} of them err above {FAILED}."
    )
    print(f"Spearman of expected and real errors: {table['expected'].corr(table['real'], method='spearman'):.2f}")
