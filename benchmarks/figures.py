"""Draw the README's picture from kang_scgen.h5ad. With ``--time``, time every plot on simulations instead."""

import argparse
import time
from functools import partial
from io import BytesIO
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import ntsc
from ntsc import pl

OVERVIEW = Path(__file__).parents[1] / "docs" / "_static" / "overview.png"
QUERY = "CD4T"


def draw_overview(data: Path) -> None:
    adata = ad.read_h5ad(data / "kang_scgen.h5ad")
    ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query=QUERY)
    figure, (cells, genes, intervals) = plt.subplots(1, 3, figsize=(11.5, 4.2), layout="constrained")
    pl.embedding(adata, ax=cells)
    pl.response(adata, n_genes=10, ax=intervals)
    move_legend_below(cells, 3)
    move_legend_below(intervals, 3)
    # Last, because it places its names for the layout as it then is.
    pl.agreement(adata, n_genes=4, n_misses=4, ax=genes)
    move_legend_below(genes, 2)
    titles = {cells: "CD4 T cells under interferon-β", genes: "Every gene's change", intervals: "The largest changes"}
    for ax, title in titles.items():
        ax.set_title(title, pad=17)
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(OVERVIEW, dpi=130)
    print(f"Wrote {OVERVIEW.name}: {OVERVIEW.stat().st_size / 1000:.0f} kB")


def move_legend_below(ax: plt.Axes, columns: int) -> None:
    legend = ax.get_legend()
    labels = [text.get_text() for text in legend.get_texts()]
    style = {"frameon": False, "fontsize": "small", "columnspacing": 1, "handletextpad": 0.5, "handlelength": 1}
    ax.legend(legend.legend_handles, labels, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=columns, **style)


def large_screen() -> ad.AnnData:
    """Random values in the layout of a completed screen."""
    rng = np.random.default_rng(0)
    names = [[f"line{number}" for number in range(50)], [f"drug{number}" for number in range(1000)]]
    obs = pd.MultiIndex.from_product(names, names=["population", "treatment"]).to_frame(index=False)
    obs = obs.assign(measured=rng.random(len(obs)) < 0.5, expected_error=0.5, verdict="fair")
    return ad.AnnData(rng.standard_normal((len(obs), 2000), dtype=np.float32), obs.set_axis(obs.index.astype(str)))


def time_plots() -> None:
    adata = ntsc.datasets.toy_screen(100_000, 2000, n_treatments=1, doses=[0.1, 1, 10], density=0.1)
    options = {"condition_key": "condition", "celltype_key": "cell_type", "dose_key": "dose"}
    ntsc.tl.ntnet_predict(adata, **options, dose=10, query=["type0", "type1"])
    model = ntsc.NTNet().fit(adata, **options)
    plots = "embedding agreement distributions response heatmap ranking scores weights trust neuron loss"
    calls = {name: partial(getattr(pl, name), adata) for name in plots.split()}
    calls["contrast"] = partial(pl.contrast, adata, "type0")
    calls["dose_response"] = partial(pl.dose_response, adata, model)
    calls["screen"] = partial(pl.screen, large_screen())
    for name, call in calls.items():
        start = time.process_time()
        np.ravel(call(show=False))[0].figure.savefig(BytesIO(), dpi=150)
        print(f"{name:15}{time.process_time() - start:6.2f} s of CPU")
        plt.close("all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("data", nargs="?", type=Path, help="the folder of real data")
    task.add_argument("--time", action="store_true")
    arguments = parser.parse_args()
    ntsc.settings.progress = False
    time_plots() if arguments.time else draw_overview(arguments.data)
