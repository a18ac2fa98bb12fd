"""Time the public functions and commands on a small and a large simulation of shuffled cells with donors."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from timing import KEYS, QUERY, held_out, seconds

import ntsc

SIZES = {"small": (2_000, 1_000), "large": (40_000, 12_000)}
DESIGN = {"condition_key": KEYS[0], "celltype_key": KEYS[1], "sample_key": "donor"}
PREDICTION_PLOTS = "agreement distributions embedding heatmap loss neuron ranking response scores trust weights"
COMPARED_CELLS = 2_000

Calls = Iterator[tuple[str, Callable[[], object]]]
"""Named calls. Each has run before the next is made, so that it can use the results."""


def call(name: str, *arguments: object, **options: object) -> tuple[str, Callable[[], object]]:
    module, function = name.split(".")
    return name, partial(getattr(getattr(ntsc, module), function), *arguments, **options)


def plot(name: str, *arguments: object) -> tuple[str, Callable[[], object]]:
    def draw() -> None:
        getattr(ntsc.pl, name)(*arguments, show=False)
        plt.gcf().canvas.draw()
        plt.close("all")

    return f"pl.{name}", draw


def predictions(adata: AnnData, folder: Path) -> Calls:
    yield call("tl.ntnet_predict", adata, **DESIGN, query=QUERY)
    yield from (call(f"get.{name}", adata) for name in ("predicted", "combined", "response", "ranking"))
    yield call("get.contrast", adata, QUERY)
    yield from (plot(name, adata) for name in PREDICTION_PLOTS.split())
    yield plot("contrast", adata, QUERY)
    yield call("report.write_report", adata, folder / "report.html")
    yield call("tl.evaluate", adata, **DESIGN, query=QUERY)


def metrics(adata: AnnData, _folder: Path) -> Calls:
    x, y, controls = (each[:COMPARED_CELLS].log1p() for each in (adata.X[0::3], adata.X[1::3], adata.X[2::3]))
    for name in ("mmd", "energy_distance", "r2_means", "r2_variances", "zero_gap", "gene_correlation"):
        yield call(f"metrics.{name}", x, y)
    for name in ("change_error", "change_correlation", "covariance_error"):
        yield call(f"metrics.{name}", x, y, controls=controls)
    yield call("metrics.response_error", np.zeros(adata.n_vars), y, controls)
    yield call("metrics.discrimination", x[:100].toarray(), y[:100].toarray())


def models(adata: AnnData, folder: Path) -> Calls:
    model = ntsc.NTNet()
    path = folder / "saved.safetensors"
    yield "NTNet.fit", partial(model.fit, adata[~held_out(adata)].copy(), **DESIGN)
    yield "NTNet.predict", partial(model.predict, adata)
    yield "NTNet.reverse", partial(model.reverse, adata)
    yield "NTNet.encode", partial(model.encode, adata)
    yield "NTNet.decode", partial(model.decode, model.encode(adata[:COMPARED_CELLS]))
    yield "NTNet.save", partial(model.save, path)
    yield "NTNet.load", partial(ntsc.NTNet.load, path)


def contextual(adata: AnnData, _folder: Path) -> Calls:
    genes = list(adata.var_names[adata.X.sum(0).A1.argsort()[-30:]])
    yield call("tl.contextual_effects", adata, KEYS[0], genes=genes, sample_key="donor")
    yield call("get.contextual_effects", adata, KEYS[1])
    yield plot("contextual_effects", adata, KEYS[1])
    yield call("tl.contextual_networks", adata, genes=genes, sample_key="donor")
    yield call("get.contextual_network", adata, KEYS[1], QUERY)
    yield plot("contextual_network", adata, KEYS[1])


def screens(adata: AnnData, folder: Path) -> Calls:
    cells = ntsc.datasets.toy_screen(*adata.shape, n_treatments=10, doses=(1, 10), combinations=[(0, 1)], n_donors=1)
    cells = cells[~(held_out(cells) & (cells.obs["dose"] == 10))].copy()
    complete = partial(ntsc.tl.complete_screen, cells, *KEYS, dose_key="dose")
    yield "tl.complete_screen", complete
    completed = complete()
    yield call("tl.suggest", completed)
    yield plot("screen", completed)
    yield "tl.evaluate, a screen", partial(ntsc.tl.evaluate, cells, *KEYS, dose_key="dose", hold_out="pair")
    model = ntsc.NTNet().fit(cells, *KEYS, dose_key="dose")
    yield "NTNet.synergy", partial(model.synergy, ["drug0", "drug1"], dose=1)
    yield "pl.dose_response", partial(ntsc.pl.dose_response, cells, model, treated="drug0", query=QUERY, show=False)
    cells.write_h5ad(folder / "screen.h5ad")
    yield command(
        folder,
        f"screen screen.h5ad --condition-key={KEYS[0]} --celltype-key={KEYS[1]} --dose-key=dose -o completed.h5ad",
    )


def command(folder: Path, line: str) -> tuple[str, Callable[[], object]]:
    words = [sys.executable, "-m", "ntsc", *line.split()]
    return f"ntsc {words[3]}", partial(subprocess.run, words, cwd=folder, check=True, capture_output=True)


def commands(adata: AnnData, folder: Path) -> Calls:
    AnnData(adata.X, obs=adata.obs[list(DESIGN.values())]).write_h5ad(folder / "cells.h5ad")
    design = " ".join(f"--{name.replace('_', '-')}={key}" for name, key in DESIGN.items())
    yield "open_backed", partial(ntsc.open_backed, folder / "cells.h5ad")
    for line in (
        "--help",
        "demo",
        "info cells.h5ad",
        f"predict cells.h5ad {design} --query={QUERY} -o predicted.h5ad",
        f"fit cells.h5ad {design} --source=type0 --source=type2 -o model.safetensors",
        f"apply model.safetensors cells.h5ad --query={QUERY} -o applied.h5ad",
        f"evaluate cells.h5ad {design} --query={QUERY}",
    ):
        yield command(folder, line)


GROUPS = {group.__name__: group for group in (predictions, metrics, models, contextual, screens, commands)}


def time_groups(groups: list[str], n_cells: int, n_genes: int) -> dict[str, float]:
    adata = ntsc.datasets.toy(n_cells, n_genes, n_donors=8, rng=7)
    with TemporaryDirectory() as folder:
        return {name: seconds(work) for group in groups for name, work in GROUPS[group](adata, Path(folder))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    given = parser.parse_args()
    plt.switch_backend("agg")
    time_groups(["predictions"], 600, 100)  # So that no call pays for imports.
    table = {SIZES[size]: time_groups(given.groups, *SIZES[size]) for size in given.sizes}
    print(pd.DataFrame(table).round(2).to_string())
