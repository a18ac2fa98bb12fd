"""The main job against scanpy's PCA and against plain matrix multiplication, and how it grows."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil
import scanpy as sc
import scipy.sparse as sp
import torch
from anndata import AnnData
from timing import KEYS, QUERY, held_out, log_normalised, peak_bytes, seconds

import ntsc
from ntsc._threads import threads_for_blocks
from ntsc.core.autoencoder import Autoencoder
from ntsc.datasets import toy, toy_screen


def main_job(adata: AnnData, *, scored: bool = False) -> float:
    adata = adata if scored else adata[~held_out(adata)].copy()
    return seconds(partial(ntsc.tl.ntnet_predict, adata, *KEYS, query=QUERY, device="cpu"))


def share_of_rate(work: Callable[[], object], shapes: list[tuple[int, int, int]], times: int) -> float:
    """The time of these products alone over that of `work`. They take turns, so that a slow spell hits both."""
    operands = [(torch.randn(n, k), torch.randn(k, m), torch.empty(n, m)) for n, k, m in shapes] * times
    return median(
        seconds(lambda: [torch.mm(a, b, out=c) for a, b, c in operands], 1) / seconds(work, 1) for _ in range(9)
    )


def against_pca() -> None:
    for name, adata in (
        ("counts, 10% filled", toy(20_000, 7_000, density=0.1, rng=2)),
        ("log, 5% filled", log_normalised(toy(20_000, 7_000, density=0.05, rng=3))),
    ):
        pca, plain, scored = (
            seconds(partial(sc.pp.pca, adata, n_comps=50)),
            main_job(adata),
            main_job(adata, scored=True),
        )
        print(f"20,000 by 7,000, {name}: PCA {pca:.2f} s, ntsc {plain:.2f} s, with scores {scored:.2f} s")
    rare = toy(20_000, 23_000, density=0.0002, rng=4).X

    padded = AnnData(sp.hstack([adata.X, rare.sign()], format="csr"), obs=adata.obs)
    print(f"with 23,000 more genes that are hardly detected: {main_job(padded):.2f} s")


def against_multiplication() -> None:
    adata = toy(20_000, 7_000, density=0.1, rng=2)
    model = ntsc.NTNet(device="cpu").fit(adata, *KEYS)
    network, training = model.fitted.network, model.options.training
    widths, batch = network.autoencoder.widths, training.batch_size
    layers = list(pairwise([*widths, *widths[-2::-1]]))
    step = [shape for a, b in layers for shape in ((batch, a, b), (a, batch, b), (batch, b, a))]
    del step[2]  # The input needs no gradient.
    fresh, data = Autoencoder.initial(widths, torch.Generator(), torch.device("cpu")), torch.randn(4096, widths[0])
    # As in a fit. The plain products have all of torch's threads.
    train = threads_for_blocks()(partial(fresh.train, data, training, torch.Generator()))
    print(f"training: {share_of_rate(train, step, training.steps):.0%} of the rate of its matrix products")

    controls, tile = adata[adata.obs["condition"] == "control"].copy(), network.tile_size
    forward = [(tile, a, b) for a, b in layers + layers[len(widths) - 1 :]]
    shapes = [(tile, len(network.centre), widths[0]), *forward, (tile, widths[0], len(network.centre))]
    share = share_of_rate(partial(model.predict, controls), shapes, round(controls.n_obs / tile))
    print(f"prediction, from counts to counts: {share:.0%} of the rate of its matrix products")


def growth() -> None:
    small, large = (toy(n, 5_000, density=0.07, rng=5) for n in (20_000, 200_000))
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = psutil.Process().memory_info().rss
    ntsc.tl.ntnet_predict(large, *KEYS, query=QUERY, device="cpu")
    extra, sizes = peak_bytes() - before, [8 * x.nnz / 2**30 for x in (large.X, large.obsm["X_ntnet"])]
    print(f"200,000 cells: input {sizes[0]:.2f} GiB, output {sizes[1]:.2f} GiB, the call {extra / 2**30:.2f} GiB")
    print(f"20,000 cells by 5,000 genes {main_job(small):.2f} s, 200,000 cells {main_job(large):.2f} s")
    fits = [
        seconds(partial(ntsc.NTNet(device="cpu").fit, toy_screen(25_500, 2_000, n_treatments=n), *KEYS))
        for n in (1, 50)
    ]
    print(f"fit of 25,500 cells by 2,000 genes: 1 treatment {fits[0]:.2f} s, 50 treatments {fits[1]:.2f} s")


if __name__ == "__main__":
    print(f"{torch.get_num_threads()} threads")
    against_pca()
    against_multiplication()
    growth()
