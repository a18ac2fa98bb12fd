"""Time each public function and command on a small and a large simulation."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from timing import KEYS, QUERY, held_out, seconds

import ntsc


def calls(n_cells: int, n_genes: int, folder: Path) -> dict[str, Callable[[], object]]:
    adata, data, saved = ntsc.datasets.toy(n_cells, n_genes, rng=7), folder / "cells.h5ad", folder / "model.safetensors"
    adata.write_h5ad(data)
    model, hidden = ntsc.NTNet().fit(adata[~held_out(adata)], *KEYS), held_out(adata)
    model.save(saved)
    genes, design = (
        list(adata.var_names[adata.X.sum(0).A1.argsort()[-30:]]),
        ["--condition-key", KEYS[0], "--celltype-key", KEYS[1]],
    )
    output = ["--query", QUERY, "--output", folder / "out.h5ad", "--overwrite"]

    def command(*words: object) -> Callable[[], object]:
        return lambda: subprocess.run([sys.executable, "-m", "ntsc", *map(str, words)], check=True, capture_output=True)

    return {
        "tl.ntnet_predict, one query, scored": lambda: ntsc.tl.ntnet_predict(adata, *KEYS, query=QUERY),
        "get.predicted": lambda: ntsc.get.predicted(adata),
        "get.combined": lambda: ntsc.get.combined(adata),
        "get.response": lambda: ntsc.get.response(adata),
        "metrics.mmd, a tenth of the cells a side": lambda: ntsc.metrics.mmd(
            ntsc.get.predicted(adata).X, adata.X[hidden]
        ),
        "tl.evaluate, one fold": lambda: ntsc.tl.evaluate(adata, *KEYS, query=QUERY),
        "tl.contextual_effects, 30 genes": lambda: ntsc.tl.contextual_effects(adata, KEYS[0], genes=genes),
        "tl.contextual_networks, 30 genes": lambda: ntsc.tl.contextual_networks(adata, genes=genes),
        "NTNet.fit": lambda: ntsc.NTNet().fit(adata, *KEYS),
        "NTNet.predict, all controls": lambda: model.predict(adata),
        "NTNet.encode": lambda: model.encode(adata),
        "NTNet.save, NTNet.load": lambda: (model.save(saved), ntsc.NTNet.load(saved)),
        "ntsc --help": command("--help"),
        "ntsc predict": command("predict", data, *design, *output),
        "ntsc fit": command("fit", data, *design, "--output", folder / "fitted.safetensors", "--overwrite"),
        "ntsc apply": command("apply", saved, data, *output),
        "ntsc evaluate, one fold": command("evaluate", data, *design, "--query", QUERY),
    }


if __name__ == "__main__":
    table = {}
    for size in ((2_000, 1_000), (60_000, 12_000)):
        with TemporaryDirectory() as folder:
            table[size] = {name: seconds(work, 1) for name, work in calls(*size, Path(folder)).items()}
    print(pd.DataFrame(table).round(2).to_string())
