"""Draw the README's picture from a simulation. With ``--time``, time every plot on 100,000 cells instead."""

import argparse
import time
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt

import ntsc
from ntsc import pl

OVERVIEW = Path(__file__).parents[1] / "docs" / "_static" / "overview.png"
QUERY = "type0"


def draw_overview() -> None:
    adata = ntsc.datasets.toy()
    ntsc.tl.ntnet_predict(adata, "condition", "cell_type", sample_key="donor", query=QUERY)
    figure, (cells, genes, intervals) = plt.subplots(1, 3, figsize=(11, 3.7), layout="constrained")
    pl.embedding(adata, ax=cells)
    pl.response(adata, n_genes=10, ax=intervals)
    for ax, columns in ((cells, 3), (intervals, 2)):
        legend = ax.get_legend()
        entries = legend.legend_handles, [text.get_text() for text in legend.get_texts()]
        style = {"frameon": False, "fontsize": "small", "columnspacing": 1, "handletextpad": 0.3}
        ax.legend(*entries, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=columns, **style)
    # Last, because it places its names for the layout as it then is.
    pl.agreement(adata, n_genes=5, ax=genes)
    titles = {cells: "A held-out cell type (simulated)", genes: "Every gene's change", intervals: "The largest changes"}
    for ax, title in titles.items():
        ax.set_title(title)
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(OVERVIEW, dpi=130)
    print(f"Wrote {OVERVIEW.name}: {OVERVIEW.stat().st_size / 1000:.0f} kB")


def time_plots() -> None:
    adata = ntsc.datasets.toy_screen(100_000, 2000, n_treatments=1, doses=[0.1, 1, 10], density=0.1)
    options = {"condition_key": "condition", "celltype_key": "cell_type", "dose_key": "dose"}
    ntsc.tl.ntnet_predict(adata, **options, dose=10, query=["type0", "type1"])
    model = ntsc.NTNet().fit(adata, **options)
    plots = (pl.embedding, pl.agreement, pl.distributions, pl.response, pl.scores, pl.weights, pl.trust, pl.neuron)
    calls = {plot.__name__: plot for plot in (*plots, pl.loss)}
    calls["dose_response"] = partial(pl.dose_response, model=model)
    for name, call in calls.items():
        start = time.process_time()
        np.ravel(call(adata, show=False))[0].figure.savefig(BytesIO(), dpi=150)
        print(f"{name:15}{time.process_time() - start:6.2f} s of CPU")
        plt.close("all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", action="store_true")
    ntsc.settings.progress = False
    time_plots() if parser.parse_args().time else draw_overview()
