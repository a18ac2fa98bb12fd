"""A million shuffled cells of 20 donors by 5,000 genes, each of five types held out in turn, from disk to disk."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
from timing import KEYS, in_fresh_process, seconds

import ntsc
from ntsc._reading.stores import block_writer
from ntsc.datasets._toy import toy_simulation

N_GENES = 5_000


def simulate(path: Path, n_cells: int) -> None:
    simulation = toy_simulation(n_cells, N_GENES, n_types=5, n_donors=20, density=0.07, rng=6)
    with block_writer(path, (n_cells, N_GENES), overwrite=False) as writer:
        for block in simulation.blocks():
            writer.append(block)
        writer.annotate(ad.AnnData(obs=simulation.obs, var=simulation.var))


def from_disk_to_disk(source: Path, checkout: Path, options: list[str]) -> str:
    """Run `ntsc predict` as the package in `checkout` has it."""
    with TemporaryDirectory(dir=source.parent) as folder:
        command = [sys.executable, "-m", "ntsc", "predict", source, "--output=predicted.h5ad", *options]
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return f"{elapsed:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB"


def in_memory(source: Path, device: str, sample_key: str | None) -> str:
    adata = ad.read_h5ad(source)
    predict = ntsc.tl.ntnet_predict
    elapsed = seconds(lambda: predict(adata, *KEYS, sample_key=sample_key, device=device))
    return f"in memory, on {adata.uns['ntnet']['params']['device']}: {elapsed:.1f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("beside", type=Path, nargs="?", help="another checkout of ntsc, to time on the same file")
    parser.add_argument("--input", type=Path, help="keep the simulation in this .h5ad, or reuse the one there")
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--pool-donors", action="store_true", help="do not name the column of the donors")
    parser.add_argument("--in-memory", action="store_true", help="time the call alone, on a loaded matrix")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        cells = (given.input or Path(scratch, "cells.h5ad")).resolve()
        if not cells.exists():
            # A child's peak memory would count this process's.
            in_fresh_process(simulate, cells, given.cells)
        if given.in_memory:
            print(in_memory(cells, given.device, None if given.pool_donors else "donor"))
        else:
            design = [f"--condition-key={KEYS[0]}", f"--celltype-key={KEYS[1]}", f"--device={given.device}"]
            design += [] if given.pool_donors else ["--sample-key=donor"]
            for root in filter(None, (Path(ntsc.__file__).parents[1], given.beside)):
                print(f"{root}: {from_disk_to_disk(cells, root, design)}", flush=True)
