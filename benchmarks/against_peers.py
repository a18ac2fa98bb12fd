"""Fit and predict with ntsc, scGen and scPRAM, each in a fresh process, on the same cells and threads."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from peers import PEERS, PeerRun, run_peer
from timing import QUERY, held_out, log_normalised, peak_bytes

import ntsc


def run_ntsc(adata: ad.AnnData, query: str) -> PeerRun:
    """The first call in a process, timed after the imports as the peers are."""
    predict, get = ntsc.tl.ntnet_predict, ntsc.get
    start = time.perf_counter()
    predict(adata, "condition", "population", query=query, device="cpu")
    predicted = get.predicted(adata).X
    return PeerRun(predicted, time.perf_counter() - start, 0, 0, 0, 0, peak_bytes())


def compare(adata: ad.AnnData, query: str, envs: Path, epochs: int | None) -> pd.DataFrame:
    hidden = held_out(adata, query)
    condition = np.where(adata.obs["condition"] == "control", "control", "treated")
    obs = pd.DataFrame({"condition": condition, "population": adata.obs["cell_type"]}).astype("category")
    visible = ad.AnnData(adata.X[~hidden], obs=obs[~hidden])
    comparison = ntsc.metrics.Comparison(visible[visible.obs["population"] == query].X, adata.X[hidden])

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        ours = sorted((pool.submit(run_ntsc, visible, query).result() for _ in range(3)), key=lambda run: run.seconds)[
            1
        ]
    rows = {}
    for name, run in {
        "ntsc": ours,
        **{peer: run_peer(peer, visible, query, envs=envs, epochs=epochs) for peer in PEERS},
    }.items():
        # Epochs not run are counted up to the fewest at which the peer could have stopped.
        total = run.seconds + max(run.epochs_fewest - run.epochs, 0) * run.seconds_per_epoch
        costs = {"epochs": run.epochs, "measured": run.seconds, "seconds": total, "times ntsc": total / ours.seconds}
        rows[name] = {
            **costs,
            "GiB": run.peak_bytes / 2**30,
            **comparison.score(run.predicted, ["mmd", "change_error"]),
        }
    return pd.DataFrame(rows).T.round(3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kang", type=Path, help="scGen's processed interferon data")
    parser.add_argument("--envs", type=Path, default=Path(__file__).parent / ".envs", help="see peers/make_envs.py")
    parser.add_argument("--epochs", type=int, default=3, help="of each peer on the large data")
    given = parser.parse_args()
    print("Kang, CD4T", compare(ad.read_h5ad(given.kang), "CD4T", given.envs, None), sep="\n", flush=True)
    large = log_normalised(ntsc.datasets.toy(17_000, 7_000, n_types=7, density=0.07, rng=1))
    print("17,000 by 7,000", compare(large, QUERY, given.envs, given.epochs), sep="\n")
