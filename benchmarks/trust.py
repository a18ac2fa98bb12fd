"""How often the intervals hold, and how well the expected error ranks the real one, over all folds."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from anndata import AnnData
from tasks import FURTHER, MAIN, arguments

import ntsc
from ntsc._cells import to_dense


def folds(adata: AnnData) -> Iterator[dict[str, object]]:
    ntsc.tl.ntnet_predict(adata, "condition", "population")
    cells, result = ntsc.get.combined(adata, normalise=True), adata.uns["ntnet"]
    errors = result["scores"].query("method == 'ntnet' and metric == 'change_error'").set_index("population")["value"]
    for trust in result["trust"].itertuples():
        own = cells[cells.obs["population"] == trust.population]
        controls, treated = (
            to_dense(own.X[(own.obs["origin"] == name).to_numpy()]) for name in ("control", "held_out")
        )
        response = ntsc.get.response(adata, n_treated=len(treated))
        response, observed = response[response["population"] == trust.population], treated.mean(0) - controls.mean(0)
        covered = ((response["lower"] <= observed) & (observed <= response["upper"])).to_numpy()
        yield {
            "detected": covered[(controls != 0).mean(0) >= 0.05].mean(),
            "top 100": covered[np.argsort(-response["change"].abs().to_numpy())[:100]].mean(),
            "expected": trust.expected_error,
            "real": errors[trust.population],
            "verdict": trust.verdict,
        }


if __name__ == "__main__":
    folder = arguments(__doc__).data
    table = pd.DataFrame(
        {"task": name, **fold} for name, task in (MAIN | FURTHER).items() for fold in folds(task.load(folder))
    )
    print(table.groupby("task", sort=False).mean(numeric_only=True).round(2).to_string())
    print(table.groupby("verdict")["real"].describe(percentiles=[0.1, 0.5, 0.9]).round(2).to_string())
    for name, rows in (("main", table[table["task"].isin(MAIN)]), ("all", table.dropna())):
        print(
            f"Spearman, {len(rows)} folds of {name} tasks: {rows['expected'].corr(rows['real'], method='spearman'):.2f}"
        )
