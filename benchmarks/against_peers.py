"""Fit and predict with ntsc and its peers, each in a fresh process, on the same cells and threads."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from peers import PEERS, PeerRun, run_peer
from timing import GIB, held_out, in_fresh_process, peak_bytes

import ntsc

REPEATS = 3
QUICK_SECONDS = 30


def run_ntsc(adata: ad.AnnData, query: str) -> PeerRun:
    """The first call in a process, timed after the imports as the peers are."""
    predict = ntsc.tl.ntnet_predict
    get_predicted = ntsc.get.predicted
    start = time.perf_counter()
    predict(adata, "condition", "population", query=query, device="cpu")
    predicted = get_predicted(adata).X
    return PeerRun(predicted, time.perf_counter() - start, 0, peak_bytes())


def median_run(run: Callable[[], PeerRun]) -> PeerRun:
    """A slow tool runs once."""
    runs = [run()]
    if runs[0].seconds < QUICK_SECONDS:
        runs += [run() for _ in range(REPEATS - 1)]
    return sorted(runs, key=lambda each: each.seconds)[len(runs) // 2]


def compare(adata: ad.AnnData, query: str, peers: list[str], envs: Path, epochs: int | None) -> pd.DataFrame:
    hidden = held_out(adata, query)
    condition = np.where(adata.obs["condition"] == "control", "control", "treated")
    obs = pd.DataFrame({"condition": condition, "population": adata.obs["cell_type"]}).astype("category")
    visible = ad.AnnData(adata.X[~hidden], obs=obs[~hidden])
    comparison = ntsc.metrics.Comparison(visible[visible.obs["population"] == query].X, adata.X[hidden])

    runs = {"ntsc": median_run(partial(in_fresh_process, run_ntsc, visible, query))}
    for peer in peers:
        runs[peer] = median_run(partial(run_peer, peer, visible, query, envs=envs, epochs=epochs))
    rows = {
        name: {
            "epochs": run.epochs,
            "seconds": run.seconds,
            "times ntsc": run.seconds / runs["ntsc"].seconds,
            "GiB": run.peak_bytes / GIB,
            **comparison.score(run.predicted, ["mmd", "change_error"]),
        }
        for name, run in runs.items()
    }
    return pd.DataFrame(rows).T.round(3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kang", type=Path, help="scGen's processed interferon data")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["lemur", "scgen"])
    parser.add_argument("--envs", type=Path, default=Path(__file__).parent / ".envs", help="see peers/make_envs.py")
    parser.add_argument("--query", default="CD4T", help="the cell type to hold out")
    parser.add_argument("--epochs", type=int, help="cut the peers' training short")
    given = parser.parse_args()
    print(compare(ad.read_h5ad(given.kang), given.query, given.peers, given.envs, given.epochs).to_string())
