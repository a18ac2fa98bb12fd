"""The command line that the peers' runners share. It runs in a peer's environment, where ntsc is not installed."""

import argparse
import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import anndata as ad
import numpy as np

EPOCHS = 100
"""The most that scGen's tutorial and scPRAM's defaults call for."""

# Takes the cells, the query and a number of epochs; gives the predicted cells and the epochs that ran.
FitPredict = Callable[[ad.AnnData, str, int], tuple[np.ndarray, int]]


def peak_bytes() -> int:
    """Give this process's peak resident memory."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss starts from the memory of the process that launched this one.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def main(fit_predict: FitPredict) -> None:
    """Time one peer."""
    parser = argparse.ArgumentParser()
    parser.add_argument("cells", type=Path, help=".h5ad with obs condition (control, treated) and population")
    parser.add_argument("output", type=Path, help="folder for predicted.npy and report.json")
    parser.add_argument("--query", required=True, help="the population to predict; it must have no treated cells")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="train for at most this many epochs")
    options = parser.parse_args()

    adata = ad.read_h5ad(options.cells)
    if set(adata.obs["condition"]) != {"control", "treated"}:
        parser.error("obs['condition'] must hold 'control' and 'treated', and nothing else")
    if set(adata.obs["condition"][adata.obs["population"] == options.query]) != {"control"}:
        parser.error(f"population {options.query!r} must have control cells, and no treated ones")
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    start = time.perf_counter()
    predicted, epochs = fit_predict(adata, options.query, options.epochs)
    report = {
        "seconds": time.perf_counter() - start,
        "epochs": epochs,
        "peak_bytes": peak_bytes(),
    }
    options.output.mkdir(parents=True, exist_ok=True)
    np.save(options.output / "predicted.npy", np.asarray(predicted, dtype=np.float32))
    (options.output / "report.json").write_text(json.dumps(report, indent=2))
