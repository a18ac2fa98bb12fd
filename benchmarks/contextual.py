"""Measure the contextual tools: on simulations, on the interferon data, and beside contextualized-ml.

Usage: OMP_NUM_THREADS=1 python benchmarks/contextual.py [--kang FILE] [--envs FOLDER [--install]] [--seeds N]
"""

import argparse
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from anndata import AnnData
from contextual_measures import effect_scores, group_scores, interferon_scores, network_scores
from contextual_simulations import network_subtypes, smooth_effect
from peers import make_envs

import ntsc

PEER = "contextualized"
# The peer declares torchvision, which it never imports and which need not match the installed torch.
PEER_INSTALLS = [
    ["torch"],
    ["lightning==2.6.6", "igraph", "matplotlib", "pandas", "scikit-learn"],
    ["--no-deps", "contextualized-ml==0.2.9"],
]
PEER_SETTINGS = {
    "defaults": {"model": {}, "fit": {}},
    "batches of 64": {
        "model": {"learning_rate": 0.01},
        "fit": {"train_batch_size": 64, "val_batch_size": 400, "es_patience": 5},
    },
}


def run_peer(adata: AnnData, envs: Path, settings: dict, seed: int) -> tuple[np.ndarray, float]:
    """Each cell's effect, and the processor time of fitting and predicting."""
    python = envs.expanduser().absolute() / PEER / "bin" / "python"
    if not python.exists():
        raise FileNotFoundError(f"No '{python}'. Add --install.")
    arrays = {"context": adata.obs[["context"]], "treated": adata.obs[["condition"]] == "treated", "outcome": adata.X}
    script, options = Path(__file__).absolute().with_name("contextual_peer.py"), json.dumps(settings | {"seed": seed})
    with TemporaryDirectory() as folder:
        np.savez(Path(folder) / "cells.npz", **{name: np.asarray(x, np.float32) for name, x in arrays.items()})
        done = subprocess.run([python, script, ".", options], cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{PEER} ended with status {done.returncode}:\n{done.stderr[-3000:]}")
        with np.load(Path(folder) / "result.npz") as result:
            return result["effects"], float(result["seconds"])


def beside_peer(envs: Path, seed: int) -> Iterator[dict]:
    adata, tool = smooth_effect(rng=seed), ntsc.tl.contextual_effects
    start = time.process_time()
    tool(adata, "condition", genes="gene0", context="context", device="cpu", rng=seed)
    runs = {"ntsc": (adata.obsm["contextual_effects"][:, 0], time.process_time() - start)}
    runs |= {f"{PEER}, {name}": run_peer(adata, envs, settings, seed) for name, settings in PEER_SETTINGS.items()}
    for name, (effects, seconds) in runs.items():
        yield {"case": name, "error": np.mean((effects - adata.obs["truth"]) ** 2), "seconds": seconds}


def show(title: str, rows: list[dict]) -> None:
    summary = pd.DataFrame(rows).groupby("case", sort=False).agg(["mean", "min", "max"]).stack(0, future_stack=True)
    print(f"\n{title}\n{summary.to_string(float_format='{:.3g}'.format)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kang", type=Path, help="scGen's validation split of the interferon data")
    parser.add_argument("--envs", type=Path, help="the folder with the peer's environment; runs only that comparison")
    parser.add_argument("--install", action="store_true", help="make that environment first")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    seeds, ntsc.settings.progress = range(arguments.seeds), False

    if arguments.envs:
        if arguments.install:
            make_envs.INSTALLS[PEER] = PEER_INSTALLS
            make_envs.make_env(PEER, arguments.envs.expanduser())
        show("Beside the peer", [row for seed in seeds for row in beside_peer(arguments.envs, seed)])
    else:
        cases = {"smooth": {}, "smooth, 9 idle columns": {"n_idle": 9}, "noise": {"varies": False}}
        rows = [{"case": c, **effect_scores(smooth_effect(rng=s, **cases[c]), s)} for c in cases for s in seeds]
        show("Effects", rows)
        show("Networks", [{"case": "subtypes", **network_scores(network_subtypes(rng=s), s)} for s in seeds])
    if arguments.kang:
        kang = ntsc.datasets.kang_lupus(path=arguments.kang)
        show("Interferon", [{"case": "kang", **interferon_scores(kang, seed)} for seed in seeds])
        show("Cell types", [{"case": "kang", **group_scores(kang, seed)} for seed in seeds])
