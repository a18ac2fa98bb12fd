"""What the speed benchmarks share."""

import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from anndata import AnnData

import ntsc

KEYS = ("condition", "cell_type")
QUERY = "type1"
GIB = 2**30

ntsc.settings.progress = False
warnings.filterwarnings("ignore", "Trust in this prediction")


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_fresh_process[T](work: Callable[..., T], *arguments: object) -> T:
    """So that neither the memory nor the caches of earlier work count."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def held_out(adata: AnnData, query: str = QUERY) -> np.ndarray:
    return ((adata.obs["cell_type"] == query) & (adata.obs["condition"] != "control")).to_numpy()


def peak_bytes() -> int:
    """The most memory that this process has held. Linux only."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])
