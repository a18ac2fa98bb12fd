"""The command line that the peers' runners share. It runs in a peer's environment, where ntsc is not installed."""

import argparse
import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import anndata as ad
import numpy as np

# Takes the cells, the query and a number of epochs; gives the predicted cells and each epoch's seconds.
FitPredict = Callable[[ad.AnnData, str, int], tuple[np.ndarray, list[float]]]


def peak_bytes() -> int:
    """Give this process's peak resident memory."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss starts from the memory of the process that launched this one.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def main(fit_predict: FitPredict, *, epochs_wanted: int, epochs_fewest: int) -> None:
    """Time one peer. Its settings call for `epochs_wanted`, and early stopping can cut that to `epochs_fewest`."""
    parser = argparse.ArgumentParser()
    parser.add_argument("cells", type=Path, help=".h5ad with obs condition (control, treated) and population")
    parser.add_argument("output", type=Path, help="folder for predicted.npy and report.json")
    parser.add_argument("--query", required=True, help="the population to predict; it must have no treated cells")
    parser.add_argument("--epochs", type=int, default=epochs_wanted, help="train for at most this many epochs")
    options = parser.parse_args()

    adata = ad.read_h5ad(options.cells)
    if set(adata.obs["condition"]) != {"control", "treated"}:
        parser.error("obs['condition'] must hold 'control' and 'treated', and nothing else")
    if set(adata.obs["condition"][adata.obs["population"] == options.query]) != {"control"}:
        parser.error(f"population {options.query!r} must have control cells, and no treated ones")
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    start = time.perf_counter()
    predicted, epoch_seconds = fit_predict(adata, options.query, min(options.epochs, epochs_wanted))
    report = {
        "seconds": time.perf_counter() - start,
        "epochs": len(epoch_seconds),
        # The first epoch may include compilation, which a longer run would not repeat.
        "seconds_per_epoch": median(epoch_seconds[1:] or epoch_seconds),
        "epochs_wanted": epochs_wanted,
        "epochs_fewest": epochs_fewest,
        "peak_bytes": peak_bytes(),
    }
    options.output.mkdir(parents=True, exist_ok=True)
    np.save(options.output / "predicted.npy", np.asarray(predicted, dtype=np.float32))
    (options.output / "report.json").write_text(json.dumps(report, indent=2))
