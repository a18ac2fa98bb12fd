"""Compare ntsc's scGen with pertpy's on one held-out cell type of scGen's interferon data.

Usage: python benchmarks/scgen_check.py kang_scgen.h5ad --envs FOLDER
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from peers import run_peer
from scipy.sparse import csr_matrix

from ntsc import settings
from ntsc.baselines import BASELINES
from ntsc.experiments import Split
from ntsc.experiments._tasks import make_task
from ntsc.metrics import Comparison

METRICS = ["mmd", "mmd_pcs", "change_error", "change_correlation", "r2_means"]


def compare(adata: ad.AnnData, query: str, envs: Path, epochs: int | None) -> pd.DataFrame:
    """Score both on all genes, and correlate each predicted change with that of pertpy's."""
    split = Split("cell_type", "stimulated", sorted(set(adata.obs["cell_type"]) - {query}), [query])
    task = make_task("kang", adata, split, n_genes=None, max_cells=None)
    fold, controls = task.fold, task.fold.x[task.fold.query]
    obs = pd.DataFrame({"condition": np.where(fold.treated, "treated", "control"), "population": fold.population})
    real = run_peer("scgen", ad.AnnData(csr_matrix(fold.x), obs=obs.rename(index=str)), query, envs=envs, epochs=epochs)
    print("pertpy:", {name: value for name, value in real._asdict().items() if name != "predicted"}, flush=True)

    runs = {"pertpy": (real.predicted, real.seconds), "pertpy, cut at 0": (real.predicted.clip(0), real.seconds)}
    for seed in range(3):
        start = time.perf_counter()
        runs[f"ntsc, seed {seed}"] = BASELINES["scgen"](replace(fold, seed=seed)), time.perf_counter() - start

    comparison, agreement = Comparison(controls, task.observed), Comparison(controls, real.predicted)
    rows = {
        name: comparison.score(cells, METRICS)
        | {"change_as_pertpy": agreement.score(cells, "change_correlation")["change_correlation"], "seconds": seconds}
        for name, (cells, seconds) in runs.items()
    }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="with obs condition (control, stimulated) and cell_type")
    parser.add_argument("--envs", type=Path, required=True, help="the folder given to peers/make_envs.py")
    parser.add_argument("--query", default="CD4T", help="the cell type to hold out")
    parser.add_argument("--epochs", type=int, help="cut pertpy's training short")
    options = parser.parse_args()
    settings.progress = False
    print(compare(ad.read_h5ad(options.file), options.query, options.envs, options.epochs).round(3).to_string())
