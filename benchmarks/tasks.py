"""The real prediction tasks, and the ratios by which a method is judged on them."""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

import ntsc
from ntsc._cells import moments
from ntsc._evaluation.methods import Methods, resolve_methods
from ntsc.baselines import SIMPLE_BASELINES

MMDS = ["mmd", "mmd_pcs", "mmd_degs"]
CELLS_PER_ARM = 400
RESOLUTION = 0.03
"""The share of no change's error below which an estimated error is mostly noise."""
OVERLAPPING = ["cd14-surf-", "cd14+surf-"]
"""Bodenmiller's gates whose cells are mostly in its gate nk too, so that a source would hold held-out cells."""


class Task(NamedTuple):
    file: str
    population: str
    control: str
    treated: str
    fewest_cells: int = 30
    dose: float | None = None

    def load(self, folder: Path) -> ad.AnnData:
        """Both arms of the populations that have enough cells in each, labelled alike for every task."""
        adata = ad.read_h5ad(folder / f"{self.file}.h5ad")
        condition = adata.obs["condition"].astype(str).map({self.control: "control", self.treated: "treated"})
        if self.dose is not None:
            condition = condition.where(adata.obs["dose"].isin([0, self.dose]))
        obs = pd.DataFrame({"condition": condition, "population": adata.obs[self.population].astype(str)})
        smallest = pd.crosstab(obs["population"], obs["condition"]).min(axis=1).drop(OVERLAPPING, errors="ignore")
        kept = (condition.notna() & (obs["population"].map(smallest) >= self.fewest_cells)).to_numpy()
        x = adata.layers.get("counts", adata.X)
        return at_equal_depth(ad.AnnData(x[kept], obs=obs[kept], var=adata.var[[]]))


STIMULI = "bodenmiller_stimuli_celltypes"
MAIN = {
    "Kang, counts": Task("kang_muscat", "cell_type", "ctrl", "stim"),
    "Kang, log": Task("kang_scgen", "cell_type", "control", "stimulated"),
    "Kang, B cells by donor": Task("kang_bcells_8donors", "donor", "ctrl", "stim"),
    "H. polygyrus": Task("haber_hpoly", "cell_type", "Control", "Hpoly.Day10", 20),
    "Salmonella": Task("haber_salmonella", "cell_type", "Control", "Salmonella", 17),
    "Glioblastoma": Task("zhao_glioblastoma", "patient_id", "ctrl", "panobinostat"),
    "BCR-XL, patients": Task("bodenmiller_bcrxl_patients", "patient_id", "Ref", "BCRXL"),
    "PMA": Task(STIMULI, "cell_type", "reference", "PMA/Ionomycin", 100),
    "HDStIM A": Task("hdstim_chi11", "cell_type", "U", "A"),
    "Irradiation": Task("rucova_hnscc_irradiation", "cell_line", "0Gy", "10Gy"),
    "Ovalbumin": Task("hammill_ova_dose", "population", "no OVA", "OVA", dose=0.5),
}
FURTHER = {
    "Kang, donors": Task("kang_muscat", "donor", "ctrl", "stim"),
    "BCR-XL, cell types": Task(STIMULI, "cell_type", "reference", "BCR/FcR-XL", 100),
    "Vanadate": Task(STIMULI, "cell_type", "reference", "vanadate", 100),
    **{f"HDStIM {letter}": Task("hdstim_chi11", "cell_type", "U", letter) for letter in "GLT"},
}


def at_equal_depth(adata: ad.AnnData) -> ad.AnnData:
    """Thin the deeper arm of each population's counts, since the baselines would take depth for a response."""
    x = sp.csr_matrix(adata.X, dtype=np.float32)
    if (x.data % 1).any() or x.data.min() < 0:
        return adata
    cells = adata.obs.assign(total=np.asarray(x.sum(1)).ravel())
    depth = cells.groupby(["population", "condition"], observed=True)["total"].transform("median")
    share = depth.groupby(cells["population"], observed=True).transform("min") / depth
    x.data[:] = np.random.default_rng(0).binomial(x.data.astype(int), np.repeat(share.to_numpy(), np.diff(x.indptr)))
    x.eliminate_zeros()
    return ad.AnnData(x, obs=adata.obs, var=adata.var)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of .h5ad files that the manual's benchmark page lists")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=-1)
    ntsc.settings.progress = False
    warnings.filterwarnings("ignore", "Trust in this prediction")
    return parser


def arguments(description: str | None) -> argparse.Namespace:
    return parser_for(description).parse_args()


def ratios(adata: ad.AnnData, methods: Methods, *, seeds: int, jobs: int) -> pd.DataFrame:
    """By seed and method: the errors of ``cells`` and ``response`` over the best simple baseline's, and ``covariance``.

    The first is a geometric mean over `MMDS`. The last is ``covariance_error``, which is 1 for any constant shift.
    """
    named = resolve_methods(methods)
    metrics = [*MMDS, "response_error", "covariance_error"]
    options = {"metrics": metrics, "max_cells": CELLS_PER_ARM, "n_seeds": seeds, "n_jobs": jobs}
    table = ntsc.tl.evaluate(
        adata, "condition", "population", methods=resolve_methods(SIMPLE_BASELINES) | named, **options
    )
    table["method"] = table["method"].astype(str)
    # The response error is relative to each population's response. These weights pool the squared errors instead.
    sizes = table["population"].astype(str).map(response_sizes(adata))
    table["weight"] = sizes.where(table["metric"] == "response_error", 1.0).where(table["value"].notna())
    sums = table.assign(value=table["value"] * table["weight"]).groupby(["seed", "metric", "method"], observed=True)
    errors = (sums["value"].sum() / sums["weight"].sum()).unstack("method")
    floored = errors.clip(lower=RESOLUTION * errors["no_change"], axis=0)
    relative = floored[list(named)].div(floored[list(SIMPLE_BASELINES)].min(axis=1), axis=0)
    relative = relative.stack().unstack("metric")
    return pd.DataFrame({
        "cells": relative[MMDS].apply(geometric_mean, axis=1),
        "response": relative["response_error"],
        "covariance": errors[list(named)].xs("covariance_error", level="metric").stack(),
    })  # fmt: skip


def response_sizes(adata: ad.AnnData) -> dict[str, float]:
    """Each population's squared change, less its sampling noise but no less than the standard error of that."""
    if sp.issparse(adata.X) and not (adata.X.data % 1).any():
        totals = np.asarray(adata.X.sum(1)).ravel()
        x = (sp.diags(np.median(totals) / totals.clip(min=1)) @ adata.X).log1p()
    else:
        x = adata.X
    arms = adata.obs.groupby(["population", "condition"], observed=True).indices
    sizes = {}
    for population in set(adata.obs["population"]):
        before, before_variance = moments(x[arms[population, "control"]])
        after, after_variance = moments(x[arms[population, "treated"]])
        noise = before_variance / len(arms[population, "control"]) + after_variance / len(arms[population, "treated"])
        sizes[population] = max(np.sum((after - before) ** 2 - noise), np.sqrt(2 * noise @ noise))
    return sizes


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))
