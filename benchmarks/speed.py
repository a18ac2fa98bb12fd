"""Time and memory on shuffled cells with donors, and as populations, donors and treatments grow in number."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import anndata as ad
import numpy as np
from anndata import AnnData
from timing import GIB, KEYS, in_fresh_process, peak_bytes, seconds

import ntsc
from ntsc.datasets import toy, toy_screen

DOSES = (1, 10, 100)


class Cost(NamedTuple):
    seconds: float
    peak: int
    """Bytes of the whole process."""
    rise: int
    """How many of them the call added to the imports and the data."""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, peak {self.peak / GIB:.2f} GiB, of which the call {self.rise / GIB:.2f}"


def cost_of(work: Callable[[AnnData], object], adata: AnnData) -> Cost:
    """The cost of `work` in a process that has only imported ntsc and read `adata`."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "cells.h5ad")
        AnnData(adata.X, obs=adata.obs, var=adata.var).write_h5ad(path)
        return in_fresh_process(_cost_of, work, path)


def _cost_of(work: Callable[[AnnData], object], path: Path) -> Cost:
    default_call(toy(300, 50))
    adata = ad.read_h5ad(path)
    before = peak_bytes()
    elapsed = seconds(partial(work, adata))
    return Cost(elapsed, peak_bytes(), peak_bytes() - before)


def default_call(adata: AnnData, **options: object) -> None:
    ntsc.tl.ntnet_predict(adata, *KEYS, device="cpu", **options)


def against_pca() -> None:
    import scanpy as sc

    adata = toy(60_000, 7_000, n_donors=20, density=0.1, rng=2)
    ordered = adata[np.lexsort([adata.obs[key].cat.codes for key in (*KEYS, "donor")])].copy()
    model = ntsc.NTNet(device="cpu").fit(adata, *KEYS, sample_key="donor")
    pca = seconds(partial(sc.pp.pca, adata, n_comps=50), 3)
    print(f"60,000 cells of 20 donors by 7,000 genes: scanpy.pp.pca {pca:.1f} s")
    for name, work in {
        "NTNet.predict, shuffled": partial(model.predict, adata),
        "NTNet.predict, sorted": partial(model.predict, ordered),
        "the default call, shuffled": partial(default_call, adata, sample_key="donor"),
    }.items():
        elapsed = seconds(work, 3)
        print(f"  {name}: {elapsed:.1f} s, {elapsed / pca:.2f} times PCA", flush=True)


def populations() -> None:
    for count in (25, 50, 100, 500):
        adata = toy(60 * count, 2_000, n_types=count, n_donors=1, density=0.14, rng=3)
        print(f"{count} populations of 60 cells by 2,000 genes: {cost_of(default_call, adata)}", flush=True)


def donors() -> None:
    one_donor = partial(default_call, sample_key="donor", query={"donor": "donor0"})
    for count in (100, 300, 1_000):
        adata = toy(100 * count, 600, n_types=10, n_donors=count, density=0.14, rng=4)
        print(f"{count} donors of 10 types and 100 cells, one held out: {cost_of(one_donor, adata)}", flush=True)


def simulated_screen(n_lines: int, n_drugs: int) -> tuple[AnnData, int]:
    """Five cells of 1,000 genes in each arm, and the number of arms."""
    n_arms = n_lines * (1 + n_drugs * len(DOSES))
    options = {"n_treatments": n_drugs, "doses": DOSES, "n_types": n_lines, "n_donors": 1, "density": 0.08, "rng": 5}
    return toy_screen(5 * n_arms, 1_000, **options), n_arms


def fit_and_save(path: Path, adata: AnnData) -> None:
    ntsc.NTNet(device="cpu").fit(adata, *KEYS, dose_key="dose").save(path)


def screen() -> None:
    adata, n_arms = simulated_screen(50, 400)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        cost = cost_of(partial(fit_and_save, path), adata)
        stored = path.stat().st_size
    entries = n_arms * adata.n_vars
    print(f"50 lines, 400 drugs, 3 doses, fitted and saved: {cost}; the file {stored / GIB:.2f} GiB")
    print(f"  bytes for each arm and gene: {cost.rise / entries:.1f} in memory, {stored / entries:.1f} in the file")


class FirstFoldError(Exception):
    """Ends an evaluation as soon as a method is given its first fold."""


def stop(_fold: object) -> np.ndarray:
    raise FirstFoldError


def until_first_fold(adata: AnnData) -> None:
    with suppress(FirstFoldError):
        ntsc.tl.evaluate(adata, *KEYS, dose_key="dose", methods={"stop": stop})


def evaluation() -> None:
    adata, _ = simulated_screen(20, 100)
    print(f"tl.evaluate on 20 lines, 100 drugs, 3 doses, until its first fold: {cost_of(until_first_fold, adata)}")


CASES = {case.__name__: case for case in (against_pca, populations, donors, screen, evaluation)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    for name in parser.parse_args().cases:
        CASES[name]()
