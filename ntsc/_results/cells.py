"""Predicted cells as an AnnData of their own, and their place in the user's."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique

from ntsc._cells import Matrix, stack
from ntsc._design.labels import as_label, in_memory, text_labels
from ntsc._design.strata import EVERYONE
from ntsc._keys import ORIGIN, SOURCE_CELL, PredictionKeys
from ntsc._results.prediction import Prediction


def predicted_cells(
    adata: AnnData, rows: np.ndarray, x: Matrix | None, var: pd.DataFrame, result: Prediction, key: str
) -> AnnData:
    """The predictions `x` for the cells `rows` of `adata`, with their `obs`, their new condition and their verdict."""
    params = result.params
    everyone = in_memory(adata.obs)
    obs = everyone.iloc[rows].copy()
    obs[SOURCE_CELL] = np.asarray(obs.index, dtype=object)
    obs.index = make_index_unique(pd.Index([f"{name}-predicted" for name in obs.index]))
    if (condition_key := params["condition_key"]) is not None:
        label = params["control"] if params["reverse"] else params["treated"]
        # The label keeps the type that it has in the data, such as a number or a boolean.
        known = everyone[condition_key].dropna().unique() if condition_key in everyone else []
        obs[condition_key] = _constant(next((value for value in known if as_label(value) == label), label), len(obs))
    if params["dose_key"] is not None:
        obs[params["dose_key"]] = 0.0 if params["reverse"] else params["dose"]
    if params["time_key"] is not None:
        obs[params["time_key"]] = params["time"]
    obs[ORIGIN] = _constant("predicted", len(obs))
    obs[PredictionKeys(key).verdict] = _verdicts(obs, result)
    return with_genes_of(adata, x, obs, var)


def with_genes_of(adata: AnnData, x: Matrix | None, obs: pd.DataFrame, var: pd.DataFrame | None = None) -> AnnData:
    """A new AnnData on the genes and log base of `adata`, which has already warned if their names repeat."""
    for key in obs.select_dtypes("category"):
        obs[key] = obs[key].cat.remove_unused_categories()
    var = in_memory(adata.var) if var is None else var
    cells = AnnData(x, obs=obs, var=var.set_axis(np.arange(len(var)).astype(str)).copy())
    cells.var.index = var.index
    if "log1p" in adata.uns:
        cells.uns["log1p"] = dict(in_memory(adata.uns["log1p"]))
    return cells


def annotate(
    target: AnnData,
    result: Prediction,
    key: str,
    marked: dict[str, np.ndarray],
    modelled: np.ndarray | None,
) -> None:
    """Write all but the matrix. `marked` has the rows for which each column of `obs` is True."""
    keys = PredictionKeys(key)
    for name, rows in marked.items():
        flags = np.zeros(target.n_obs, dtype=bool)
        flags[rows] = True
        target.obs[name] = flags
    if modelled is not None:
        target.var[keys.column] = np.arange(target.n_vars)
        target.var[keys.modelled] = modelled
    target.uns[keys.uns] = dict(vars(result))


def in_their_rows(blocks: Iterable[Matrix], rows: np.ndarray, shape: tuple[int, int], *, sparse: bool) -> Matrix:
    """A matrix with a row for every cell, in which `rows` are filled from `blocks`."""
    if sparse:
        x = stack(list(blocks))
        x = x if (np.diff(rows) > 0).all() else x[np.argsort(rows)]
        rows = np.sort(rows)
        lengths = np.zeros(shape[0] + 1, dtype=np.int64)
        lengths[rows + 1] = np.diff(x.indptr)
        return sp.csr_matrix((x.data, x.indices, np.cumsum(lengths)), shape=shape)
    matrix = np.full(shape, np.nan, dtype=np.float32)
    filled = 0
    for x in blocks:
        matrix[rows[filled : filled + len(x)]] = x
        filled += len(x)
    return matrix


def query_of_cells(obs: pd.DataFrame, result: Prediction) -> np.ndarray:
    """Each cell's row in the table ``trust``, or -1."""

    def labels(key: str | None, otherwise: str) -> pd.Series:
        return pd.Series(text_labels(obs[key]) if key in obs else [otherwise] * len(obs))

    params = result.params
    cells = [labels(params["celltype_key"], EVERYONE)]
    if "sample" in result.trust:
        samples = labels(params["sample_key"], "").astype(object)
        cells.append(samples.where(samples.isin(list(params["query_samples"])), ""))
    queries = pd.MultiIndex.from_frame(result.trust[result.query_columns].astype(object))
    return queries.get_indexer(pd.MultiIndex.from_arrays(cells))


def _verdicts(obs: pd.DataFrame, result: Prediction) -> pd.Categorical:
    verdicts = pd.Categorical(result.trust["verdict"])
    return pd.Categorical.from_codes(np.append(verdicts.codes, -1)[query_of_cells(obs, result)], verdicts.categories)


def _constant(value: object, length: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(length, dtype=np.int8), [value])
