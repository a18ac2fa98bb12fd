"""Running other tools, each in the environment that make_envs.py has made for it."""

import json
import subprocess
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from anndata import AnnData

from ntsc._errors import check_choice

PEERS = ("lemur", "scgen", "scpram")


class PeerRun(NamedTuple):
    """One peer's prediction, and what it cost."""

    predicted: np.ndarray
    """A row for each of the query's cells, in their order."""
    seconds: float
    """Fitting and predicting, without imports and reading."""
    epochs: int
    """Those that it trained for; 0 for a method that has none."""
    peak_bytes: int
    """Resident memory of the whole process."""


def run_peer(name: str, adata: AnnData, query: str, *, envs: str | PathLike[str], epochs: int | None = None) -> PeerRun:
    """Fit one of `PEERS` on the CPU, for at most `epochs`, and predict the population `query`.

    `adata` is log-normalised, has ``obs["condition"]`` (control, treated) and ``obs["population"]``, and holds no
    treated cells of the query. The peer inherits this process's cores and thread settings.
    """
    check_choice("peer", name, PEERS)
    python = Path(envs).expanduser().absolute() / name / "bin" / "python"
    if not python.exists():
        raise FileNotFoundError(f"No '{python}'. Run: python benchmarks/peers/make_envs.py --envs {envs} {name}")
    obs = adata.obs[["condition", "population"]].astype(str).astype(object).astype("category")
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        AnnData(adata.X, obs=obs.set_axis(obs.index.astype(object))).write_h5ad(folder / "cells.h5ad")
        command = [python, Path(__file__).with_name(f"run_{name}.py"), "cells.h5ad", ".", f"--query={query}"]
        cap = [] if epochs is None else [f"--epochs={epochs}"]
        done = subprocess.run([*command, *cap], cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{name} ended with status {done.returncode}:\n{done.stderr[-3000:]}")
        return PeerRun(np.load(folder / "predicted.npy"), **json.loads((folder / "report.json").read_text()))
