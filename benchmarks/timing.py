"""What the speed benchmarks share."""

import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from anndata import AnnData

import ntsc

KEYS = ("condition", "cell_type")
QUERY = "type1"

ntsc.settings.progress = False
warnings.filterwarnings("ignore", "Trust in this prediction")


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median time, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def held_out(adata: AnnData, query: str = QUERY) -> np.ndarray:
    return ((adata.obs["cell_type"] == query) & (adata.obs["condition"] != "control")).to_numpy()


def log_normalised(adata: AnnData) -> AnnData:
    totals = np.asarray(adata.X.sum(1)).ravel()
    adata.X.data = np.log1p(adata.X.data * np.repeat(np.median(totals) / totals, np.diff(adata.X.indptr)))
    return adata


def peak_bytes() -> int:
    """The most memory that this process has held. Linux only."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])
