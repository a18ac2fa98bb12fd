"""The real prediction tasks, and the ratio by which a method is judged on them."""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd

import ntsc
from ntsc.baselines import SIMPLE_BASELINES
from ntsc._evaluation.methods import Methods, resolve_methods

ERRORS = ["mmd", "mmd_pcs", "mmd_degs", "change_error"]
CELLS_PER_ARM = 400
OVERLAPPING = ["cd14-surf-", "cd14+surf-"]
"""Bodenmiller's gates whose cells are mostly in its gate nk too, so that a source would hold held-out cells."""


class Task(NamedTuple):
    file: str
    population: str
    control: str
    treated: str
    fewest_cells: int = 30

    def load(self, folder: Path) -> ad.AnnData:
        """Both arms of the populations that have enough cells in each, labelled alike for every task."""
        adata = ad.read_h5ad(folder / f"{self.file}.h5ad")
        condition = adata.obs["condition"].astype(str).map({self.control: "control", self.treated: "treated"})
        obs = pd.DataFrame({"condition": condition, "population": adata.obs[self.population].astype(str)})
        smallest = pd.crosstab(obs["population"], obs["condition"]).min(axis=1).drop(OVERLAPPING, errors="ignore")
        kept = (condition.notna() & (obs["population"].map(smallest) >= self.fewest_cells)).to_numpy()
        return ad.AnnData(adata.X[kept], obs=obs[kept], var=adata.var[[]])


STIMULI = "bodenmiller_stimuli_celltypes"
MAIN = {
    "Kang, counts": Task("kang_muscat", "cell_type", "ctrl", "stim"),
    "Kang, log": Task("kang_scgen", "cell_type", "control", "stimulated"),
    "H. polygyrus": Task("haber_hpoly", "cell_type", "Control", "Hpoly.Day10", 20),
    "Glioblastoma": Task("zhao_glioblastoma", "patient_id", "ctrl", "panobinostat"),
    "BCR-XL, patients": Task("bodenmiller_bcrxl_patients", "patient_id", "Ref", "BCRXL"),
    "PMA": Task(STIMULI, "cell_type", "reference", "PMA/Ionomycin", 100),
}
FURTHER = {
    "Kang, donors": Task("kang_muscat", "donor", "ctrl", "stim"),
    "Salmonella": Task("haber_salmonella", "cell_type", "Control", "Salmonella", 15),
    "BCR-XL, cell types": Task(STIMULI, "cell_type", "reference", "BCR/FcR-XL", 100),
    "Vanadate": Task(STIMULI, "cell_type", "reference", "vanadate", 100),
    **{f"HDStIM {letter}": Task("hdstim_chi11", "cell_type", "U", letter) for letter in "AGLT"},
}


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of .h5ad files that the manual's benchmark page lists")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=-1)
    ntsc.settings.progress = False
    warnings.filterwarnings("ignore", "Trust in this prediction")
    return parser.parse_args()


def ratios(adata: ad.AnnData, methods: Methods, *, seeds: int, jobs: int) -> pd.DataFrame:
    """Seeds by methods: the geometric mean, over `ERRORS`, of a method's error over the best simple baseline's."""
    named = resolve_methods(methods)
    options = {"metrics": ERRORS, "max_cells": CELLS_PER_ARM, "n_seeds": seeds, "n_jobs": jobs}
    table = ntsc.tl.evaluate(
        adata, "condition", "population", methods=resolve_methods(SIMPLE_BASELINES) | named, **options
    )
    errors = table.pivot_table("value", ["seed", "metric"], "method", observed=True).clip(lower=1e-4)
    relative = errors[list(named)].div(errors[list(SIMPLE_BASELINES)].min(axis=1), axis=0)
    return relative.groupby("seed").agg(geometric_mean)


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))
