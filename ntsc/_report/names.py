"""Plain names for methods, metrics and genes."""

import re

import pandas as pd

import ntsc

ENSEMBL_ID = r"ENS[A-Z]*G\d+"
SYMBOL_COLUMN = re.compile(
    r"(.*[_. ])?(gene)?symbols?|(.*[_. ])?(gene|feature)[_. ]?(short_)?names?|gene", re.IGNORECASE
)

METHOD_NAMES = {
    "ntnet": "NTNet",
    "ntnet_paper": "NTNet as published",
    "no_change": "No change",
    "noise_ceiling": "Noise ceiling",
    "pooled_shift": "Shift of all cells",
    "balanced_shift": "Mean shift of sources",
    "nearest_shift": "Shift of nearest source",
    "weighted_shift": "Shift weighted by likeness",
    "treatment_mean": "Mean of the treatment",
    "population_mean": "Mean of the population",
    "additive": "Additive model",
    "ridge": "Ridge regression",
    "nearest_dose": "Nearest dose",
    "scgen": "scGen",
    "gan": "GAN",
    "cgan": "Conditional GAN",
    "cyclegan": "CycleGAN",
    "oos_cyclegan": "Out-of-sample CycleGAN",
    "identity_cyclegan": "Identity CycleGAN",
    "resnet_cyclegan": "ResNet CycleGAN",
}
METRIC_NAMES = {
    "mmd": "MMD, all genes",
    "mmd_pcs": "MMD, principal components",
    "mmd_degs": "MMD, responding genes",
    "mmd_ntnet": "MMD, as in the NTNet paper",
    "mmd_cellot": "MMD, as in CellOT",
    "energy_distance": "Energy distance",
    "change_error": "Error of the change",
    "response_error": "Error of the response",
    "change_correlation": "Correlation of the change",
    "covariance_error": "Error of the covariance",
    "discrimination": "Telling treatments apart",
    "r2_means": "R² of means",
    "r2_variances": "R² of variances",
    "zero_gap": "Gap in the share of zeros",
    "gene_correlation": "Gene-gene correlation",
    "mse": "Mean squared error",
}


def lower_is_better(metric: str) -> bool | None:
    """None for a user's own metric."""
    return metric.startswith("mse") or ntsc.metrics.LOWER_IS_BETTER.get(metric)


def obvious_symbols(var: pd.DataFrame) -> str | None:
    """Where most genes go by Ensembl ids, the first column of `var` that is named like one of symbols and has none."""

    def are_ids(names: pd.Index | pd.Series) -> bool:
        return bool(names.astype(str).str.match(ENSEMBL_ID, na=False).mean() > 0.5)

    columns = [name for name in var.columns if SYMBOL_COLUMN.fullmatch(str(name)) and not are_ids(var[name])]
    return columns[0] if columns and are_ids(var.index) else None
