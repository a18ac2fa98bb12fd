"""The labels in `obs` and `var`, checked and reduced to small tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._errors import listed, unknown
from ntsc._keys import DEFAULT_MASK

ARM = ["population", "sample", "condition", "dose"]
"""The columns that tell groups of cells apart. Without a sample it is ``""``, and without a dose 0."""


def as_label(value: object) -> str:
    """A label as text. Whole numbers lose the ``.0`` that they gain in a column with missing values."""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)


def as_labels(values: object) -> list[str]:
    """One label or several, as a list of distinct texts."""
    many = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return list(dict.fromkeys(as_label(value) for value in many))


def check_labels(what: str, wanted: Iterable[str], valid: Iterable[str]) -> None:
    known = dict.fromkeys(valid)
    for label in wanted:
        if label not in known:
            raise ValueError(unknown(what, label, sorted(known)))


def in_memory(value: Any) -> Any:
    """A table, an array or a dict of them, loaded if it comes from a lazy AnnData."""
    if isinstance(value, dict):
        return {name: in_memory(each) for name, each in value.items()}
    # Asked of the type, since a data frame would answer for a column of that name.
    if hasattr(type(value), "to_memory"):
        return value.to_memory()
    return value.compute() if hasattr(type(value), "compute") else value


def column(frame: Any, key: str, what: str) -> pd.Series:
    if not isinstance(key, str) or key not in frame.columns:
        raise KeyError(unknown(what, key, frame.columns))
    return in_memory(frame[[key]])[key]


def text_labels(values: pd.Series) -> pd.Categorical:
    """A column as text categories in sorted order, with missing labels kept missing."""
    codes, uniques = pd.factorize(values)
    names, renumbered = np.unique([as_label(value) for value in uniques], return_inverse=True)
    return pd.Categorical.from_codes(np.append(renumbered, -1)[codes], names.astype(object))


def check_anndata(adata: object) -> None:
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not {type(adata).__name__}. Read a file with ntsc.open_backed(path).")
    if 0 in adata.shape:
        raise ValueError(f"The AnnData is empty: it has {adata.n_obs} cells and {adata.n_vars} genes.")


def gene_mask(adata: AnnData, mask_var: str | np.ndarray | None) -> np.ndarray:
    """Which genes to model: `mask_var`, or else the default column of `var`, or else all."""
    if mask_var is None:
        if DEFAULT_MASK not in adata.var.columns:
            return np.ones(adata.n_vars, dtype=bool)
        mask_var = DEFAULT_MASK
    values = column(adata.var, mask_var, "mask_var") if isinstance(mask_var, str) else mask_var
    mask = np.array(list(values) if isinstance(values, Iterable) else values)
    if mask.dtype != bool or mask.shape != (adata.n_vars,):
        raise ValueError(
            f"mask_var must hold True or False for each of the {adata.n_vars} genes, but has {mask.size} values of type"
            f" {mask.dtype}. For a list of genes, pass adata.var_names.isin(genes)."
        )
    if not mask.any():
        raise ValueError("mask_var selects no gene. Leave it out to model all genes.")
    return mask


def name_keys(names: Iterable[object], seed: int, groups: np.ndarray | None = None) -> np.ndarray:
    """A well-mixed 64-bit key for each name. Repeats of a name within a group get different keys, by their order."""
    keys = pd.util.hash_array(np.asarray(names, dtype=object), categorize=False)
    if groups is not None:
        keys ^= groups
    if len(pd.unique(keys)) < len(keys):
        keys = keys + pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64)
    return pd.util.hash_array(keys ^ pd.util.hash_array(np.array([seed], dtype=np.uint64)))


@dataclass(frozen=True)
class Columns:
    """The columns of `obs` that describe the experiment, and the label of its control cells."""

    condition_key: str | None
    celltype_key: str | None
    control: str
    sample_key: str | None = None
    dose_key: str | None = None


@dataclass(frozen=True)
class Strata:
    """The cells, grouped by all their labels. A cell with a missing label is in no stratum."""

    columns: Columns
    table: pd.DataFrame
    """A row for each stratum, in sorted order: the `ARM` columns and ``n_cells``."""
    of_cell: np.ndarray

    @classmethod
    def read(cls, adata: AnnData, columns: Columns) -> "Strata":
        check_anndata(adata)
        keys = [key for key in (columns.condition_key, columns.celltype_key, columns.sample_key) if key is not None]
        if len(set(keys)) < len(keys):
            raise ValueError(f"condition_key, celltype_key and sample_key must differ, but are {listed(keys)}.")

        def labels(key: str | None, what: str, otherwise: str) -> pd.Categorical:
            if key is None:
                return pd.Categorical.from_codes(np.zeros(adata.n_obs, dtype=np.int8), [otherwise])
            found = text_labels(column(adata.obs, key, what))
            if found.categories.empty:
                raise ValueError(f"obs[{key!r}] holds no label at all. Fill it in, or give another {what}.")
            return found

        cells = pd.DataFrame({
            "condition": labels(columns.condition_key, "condition_key", columns.control),
            "population": labels(columns.celltype_key, "celltype_key", "all"),
            "sample": labels(columns.sample_key, "sample_key", ""),
        })  # fmt: skip
        cells["dose"] = _doses(adata, columns.dose_key, (cells["condition"] == columns.control).to_numpy())
        groups = cells.groupby(ARM, observed=True, dropna=True)
        table = groups.size().rename("n_cells").reset_index().astype(dict.fromkeys(ARM[:3], object))
        return cls(columns, table, groups.ngroup().fillna(-1).to_numpy(np.int64))

    def cell_keys(self, adata: AnnData, seed: int) -> np.ndarray:
        """Keys that depend on each cell's name and labels, and on no other stratum's cells."""
        stratum_keys = pd.util.hash_pandas_object(self.table[ARM], index=False).to_numpy()
        return name_keys(adata.obs_names, seed, np.append(stratum_keys, np.uint64(0))[self.of_cell])


def _doses(adata: AnnData, key: str | None, is_control: np.ndarray) -> np.ndarray:
    """Controls are at dose 0. Treated cells without a dose above 0 count as unlabelled."""
    if key is None:
        return np.zeros(len(is_control))
    values = column(adata.obs, key, "dose_key").astype(object)
    doses = pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    wrong = ~is_control & values.notna().to_numpy() & ~(np.isfinite(doses) & (doses >= 0))
    if wrong.any():
        raise ValueError(
            f"obs[{key!r}] must hold doses of at least 0, but has {listed(values[wrong].unique(), 5)}."
            " Give all doses as plain numbers in one unit."
        )
    # Six digits, so that a dose stored as float32 equals the number that the user types.
    codes, uniques = pd.factorize(np.where(doses > 0, doses, np.nan))
    return np.where(is_control, 0, np.array([*map(round_dose, uniques), np.nan])[codes])


def round_dose(dose: float) -> float:
    return float(f"{dose:.6g}")
