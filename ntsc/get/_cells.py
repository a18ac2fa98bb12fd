"""Predicted cells as an AnnData of their own."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique

from ntsc._cells import Matrix, stack, to_csr, to_dense
from ntsc._keys import ORIGIN, SOURCE_CELL, PredictionKeys
from ntsc._reading.matrix import BlockMatrix
from ntsc.data.annotate import predicted_cells, with_genes_of
from ntsc.data.design import Choice
from ntsc.data.labels import Columns, Strata, as_label, in_memory, name_keys
from ntsc.data.reader import lowest_keys
from ntsc.data.scale import Scale, stored_values
from ntsc.get._stored import stored_column, stored_params

ORIGINS = ["control", "predicted", "held_out"]


def predicted(adata: AnnData, *, key: str = "ntnet") -> AnnData:
    """The cells that :func:`ntsc.tl.ntnet_predict` predicted, in their controls' order and on the input's scale.

    Each has a unique name, the treatment's label, its control's other ``obs``, that control's name in
    ``obs["source_cell"]``, and ``obs["origin"]`` set to ``predicted``. They are edited controls, not replicates.
    """
    return _predicted(adata, key, _predicted_rows(adata, key))


def combined(adata: AnnData, *, key: str = "ntnet", max_cells: int | None = None, normalise: bool = False) -> AnnData:
    """The queries' control, predicted and held-out cells in one AnnData, ready for scanpy.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.ntnet_predict` under `key`.
    max_cells
        Keep at most this many cells of each population and origin, drawn at random.
    normalise
        Log-normalise counts, as is done for the scores. Other scales stay as they are.

    Returns
    -------
    The cells, with ``obs["origin"]`` set to ``control``, ``predicted`` or ``held_out``.
    """
    params, controls = stored_params(adata, key), _predicted_rows(adata, key)
    strata = Strata.read(adata, _columns(params))
    table, query = strata.table, Choice(tuple(params["query"]), tuple(params["query_samples"]))
    observed = query.covers(table) & table["condition"].isin(list(params["observed_labels"])).to_numpy()
    if params["dose_key"] is not None:
        observed &= (table["dose"] == params["dose"]).to_numpy()
    held_out = np.flatnonzero(np.append(observed, False)[strata.of_cell])
    if max_cells is not None:
        population, keys = np.append(table["population"], "")[strata.of_cell], name_keys(adata.obs_names, 0)
        controls, held_out = (_thinned(rows, population, keys, max_cells) for rows in (controls, held_out))

    cells, matrix, everyone = (
        _predicted(adata, key, controls),
        BlockMatrix(adata, params["layer"]),
        in_memory(adata.obs),
    )
    container = to_csr if sp.issparse(cells.X) else to_dense
    real = [
        list(matrix.map(container, rows, dense=False, description="Reading cells")) for rows in (controls, held_out)
    ]
    _check_unchanged(real[0][0], stored_column(adata.var, PredictionKeys(key).modelled), params["scale"], matrix.name)
    x = stack([*real[0], cells.X, *real[1]])
    if normalise and params["scale"] == "counts":
        x = (
            Scale("counts", molecules=True, total=params["normalised_total"])
            .to_working(x, np.zeros(x.shape[0]), None)[0]
            .x
        )

    obs = everyone.iloc[np.concatenate([controls, controls, held_out])].copy()
    origin = np.repeat([0, 1, 2], [len(controls), len(controls), len(held_out)])
    names = np.array(obs.index, dtype=object)
    obs[SOURCE_CELL] = names.copy()
    names[origin == 1] = cells.obs_names
    obs.index = make_index_unique(pd.Index(names))
    obs[ORIGIN] = pd.Categorical.from_codes(origin, ORIGINS)
    obs[PredictionKeys(key).predicted] = origin == 1
    conditions = [as_label(label) for label in obs[params["condition_key"]]]
    obs[params["condition_key"]] = pd.Categorical(np.where(origin == 1, params["treated"], conditions).astype(object))
    if params["dose_key"] is not None:
        obs[params["dose_key"]] = np.where(origin == 0, 0.0, params["dose"])
    return with_genes_of(adata, x, obs)


def _check_unchanged(controls: Matrix, modelled: np.ndarray, scale: str, name: str) -> None:
    """Refuse a matrix that has been normalised or scaled since, as the prediction has not."""
    if Scale(scale, nonnegative=scale != "continuous").contradicted_by(stored_values(controls, modelled)).any():
        raise ValueError(
            f"{name} has changed since the prediction, which is on the scale {scale!r}, so the two cannot be compared."
            " Predict again, or keep the original values in a layer and predict with layer=."
        )


def _columns(params: dict[str, Any]) -> Columns:
    return Columns(**{field.name: params[field.name] for field in fields(Columns)})


def _predicted_rows(adata: AnnData, key: str) -> np.ndarray:
    stored_params(adata, key)
    keys = PredictionKeys(key)
    if keys.matrix not in adata.obsm:
        raise KeyError(
            f"adata.obsm has no {keys.matrix!r}. A file written with output= holds the predicted cells in X already;"
            " otherwise run ntsc.tl.ntnet_predict again."
        )
    rows = np.flatnonzero(stored_column(adata.obs, keys.predicted))
    if not len(rows):
        raise ValueError(f"None of these cells has a prediction. Keep some for which obs[{keys.predicted!r}] is True.")
    return rows


def _predicted(adata: AnnData, key: str, rows: np.ndarray) -> AnnData:
    params, keys = stored_params(adata, key), PredictionKeys(key)
    x: Matrix = in_memory(adata.obsm[keys.matrix][rows])
    x, columns = sp.csr_matrix(x) if sp.issparse(x) else np.array(x), stored_column(adata.var, keys.column)
    if not np.array_equal(columns, np.arange(x.shape[1])):
        x = x[:, columns]
    return predicted_cells(adata, rows, x, _columns(params), params["treated"], params["dose"])


def _thinned(rows: np.ndarray, population: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    groups = pd.Series(rows).groupby(population[rows])
    return np.sort(np.concatenate([rows[:0], *(lowest_keys(own.to_numpy(), keys, count) for _, own in groups)]))
