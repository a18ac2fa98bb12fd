"""A cell's context, from columns of `obs`, entries of `obsm` and its own expression."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from ntsc._cells import to_dense
from ntsc._design.labels import column, text_labels
from ntsc._errors import unknown

STATE = "state"
"""The name that stands for the cell's state, unless `obs` or `obsm` has it."""
MOST_COLUMNS = 2000


@dataclass(frozen=True)
class ContextPart:
    """Numbers with a row for every cell."""

    values: Any
    is_label: bool = False

    @property
    def known(self) -> np.ndarray:
        totals = np.asarray(self.values.sum(1, dtype=np.float64)).ravel()
        return totals > 0 if self.is_label else ~np.isnan(totals)


class ScaledContext:
    """The parts side by side, centred and scaled among `training`. Each keeps its proportions, as embeddings need."""

    def __init__(self, parts: list[ContextPart], training: np.ndarray) -> None:
        self.parts = parts
        self.centre = self.factor = np.zeros(0)
        for part in parts:
            values = to_dense(part.values[training]).astype(np.float64)
            variances = values.var(0) * (np.ptp(values, axis=0) > 0)
            spread = 0.5 if part.is_label else np.sqrt(variances.max()) or 1
            self.centre = np.append(self.centre, values.mean(0))
            self.factor = np.append(self.factor, (variances > 0) / spread)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values = np.hstack([to_dense(part.values[rows]) for part in self.parts])
        return ((values - self.centre) * self.factor).astype(np.float32)


def context_names(context: object) -> list[str]:
    if context is None:
        return [STATE]
    names = list(context) if isinstance(context, Iterable) and not isinstance(context, str) else [context]
    if not names or isinstance(context, pd.DataFrame | pd.Series) or not all(isinstance(name, str) for name in names):
        raise TypeError(
            "context must be one or more names of obs columns or obsm entries. Store values there first, or leave"
            " context out to use the cell's state."
        )
    return sorted(set(map(str, names)))


def read_parts(adata: AnnData, name: str) -> list[ContextPart]:
    """Empty for the state, which is read from the matrix."""
    if name in adata.obs.columns and name in adata.obsm:
        raise ValueError(f"The context {name!r} is both a column of obs and an entry of obsm. Rename one of them.")
    if name in adata.obs.columns:
        return [_from_column(column(adata.obs, name, "context"), f"obs[{name!r}]")]
    if name not in adata.obsm:
        if name == STATE:
            return []
        raise KeyError(unknown("context", name, [*adata.obs.columns, *adata.obsm, STATE]))
    values = adata.obsm[name]
    if hasattr(values, "columns"):
        return [_from_column(column(values, key, "context"), f"obsm[{name!r}][{key!r}]") for key in values.columns]
    if values.ndim > 2 or np.dtype(values.dtype).kind not in "biuf":
        raise ValueError(f"obsm[{name!r}] must be a matrix of numbers to serve as context. Put labels in obs.")
    values = values.tocsr() if sp.issparse(values) else np.asarray(values).reshape(adata.n_obs, -1)
    return [_from_numbers(values, f"obsm[{name!r}]")]


def _from_column(values: pd.Series, name: str) -> ContextPart:
    values = values.infer_objects()
    if pd.api.types.is_numeric_dtype(values):
        return _from_numbers(values.to_numpy(np.float64, na_value=np.nan)[:, None], name)
    labels = text_labels(values)
    count = len(labels.categories)
    if count > min(MOST_COLUMNS, labels.notna().sum() / 2):
        raise ValueError(
            f"{name} has {count} different labels, too many to learn from. If they are numbers, convert them with"
            " pandas.to_numeric; otherwise merge them, or leave the column out of context."
        )
    # The last row is empty, for the code -1 of a missing label.
    return ContextPart(sp.eye(count + 1, count, format="csr")[labels.codes.astype(int)], is_label=True)


def _from_numbers(values: Any, name: str) -> ContextPart:
    if not 0 < values.shape[1] <= MOST_COLUMNS:
        raise ValueError(f"{name} has {values.shape[1]} columns, and a context takes 1 to {MOST_COLUMNS}. Use a PCA.")
    if np.isinf(values.data if sp.issparse(values) else values).any():
        raise ValueError(f"{name} holds infinite values. Replace them, or set them to NaN to leave those cells out.")
    return ContextPart(values)
