"""A million cells by 5,000 genes, sorted by population: from disk to disk through the command line, or in memory."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import numpy as np
from timing import KEYS, QUERY

import ntsc
from ntsc._reading.stores import block_writer
from ntsc.datasets._toy import toy_simulation


def simulate(path: Path, n_cells: int) -> None:
    simulation = toy_simulation(n_cells, 5_000, n_types=5, density=0.07, rng=6)
    order = np.argsort(simulation.obs["cell_type"].cat.codes.to_numpy(), kind="stable")
    simulation.obs, simulation._groups = simulation.obs.iloc[order], simulation._groups[order]
    with block_writer(path, (n_cells, 5_000), overwrite=False) as writer:
        for block in simulation.blocks():
            writer.append(block)
        writer.annotate(ad.AnnData(obs=simulation.obs, var=simulation.var))


def from_disk_to_disk(source: Path, device: str, *query: str) -> None:
    output = source.with_name("predicted.h5ad")
    options = [f"--condition-key={KEYS[0]}", f"--celltype-key={KEYS[1]}", f"--output={output}", f"--device={device}"]
    command = [
        sys.executable,
        "-m",
        "ntsc",
        "predict",
        source,
        *options,
        "--overwrite",
        *(f"--query={q}" for q in query),
    ]
    start, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    elapsed, cells = time.perf_counter() - start, ntsc.open_backed(output).n_obs
    print(f"{cells:,} cells predicted and scored: {elapsed:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--in-memory", action="store_true", help="time the call alone, on a loaded matrix")
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        source = Path(folder, "cells.h5ad")
        # In a process of its own, since a child's peak memory would count this one's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(simulate, source, given.cells).result()
        if given.in_memory:
            adata, predict = ad.read_h5ad(source), ntsc.tl.ntnet_predict
            start = time.perf_counter()
            predict(adata, *KEYS, query=QUERY, device=given.device)
            print(f"in memory, on {adata.uns['ntnet']['params']['device']}: {time.perf_counter() - start:.1f} s")
        else:
            from_disk_to_disk(source, given.device, QUERY)
            from_disk_to_disk(source, given.device)
