"""Predicted cells as an AnnData of their own."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique

from ntsc._cells import Matrix, stack, to_csr, to_dense
from ntsc._design.arms import Choice
from ntsc._design.labels import in_memory, name_keys, ranks_within
from ntsc._design.strata import Strata
from ntsc._docs import documented
from ntsc._errors import check_integer
from ntsc._keys import ORIGIN, SOURCE_CELL, PredictionKeys
from ntsc._modalities.molecules import Molecules
from ntsc._reading.features import FeatureSet, feature_types
from ntsc._reading.matrix import BlockMatrix
from ntsc._reading.multimodal import with_results
from ntsc._results.cells import predicted_cells, with_genes_of
from ntsc._results.prediction import Prediction
from ntsc._results.stored import stored_column

ORIGINS = ["control", "predicted", "held_out"]
HOLDS_RESULT = "Holds a result of :func:`ntsc.tl.ntnet_predict`."


@documented(adata=HOLDS_RESULT)
def predicted(adata: AnnData, *, key: str = "ntnet") -> AnnData:
    """The predicted cells, in their controls' order and on the input's scale. They are edited controls, not replicates.

    Parameters
    ----------
    {adata}
    {key}

    Returns
    -------
    Each cell has a unique name, the treatment's label, its control's other ``obs``, that control's name in
    ``obs["source_cell"]``, its query's ``obs["ntnet_verdict"]``, and ``obs["origin"]`` set to ``predicted``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query="type0")
    >>> ntsc.get.predicted(adata).shape
    (60, 100)
    """
    adata = with_results(adata)
    result = Prediction.read(adata, key)
    return _predicted(adata, key, result, _predicted_rows(adata, key))


@documented(adata=HOLDS_RESULT)
def combined(adata: AnnData, *, key: str = "ntnet", max_cells: int | None = None, normalise: bool = False) -> AnnData:
    """The queries' control, predicted and held-out cells in one AnnData, ready for scanpy.

    Parameters
    ----------
    {adata}
    {key}
    max_cells
        Keep at most this many cells of each population and origin, drawn at random.
    normalise
        Log-normalise counts, as is done for the scores. Other scales stay as they are.

    Returns
    -------
    The cells, with ``obs["origin"]`` set to ``control``, ``predicted`` or ``held_out``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query="type0")
    >>> ntsc.get.combined(adata, max_cells=20).obs["origin"].value_counts().to_dict()
    {'control': 20, 'predicted': 20, 'held_out': 20}
    """
    adata = with_results(adata)
    result = Prediction.read(adata, key)
    params = result.params
    controls = _predicted_rows(adata, key)
    known = PredictionKeys(key).known
    strata = Strata.read(adata, result.columns.within(adata), known if known in adata.obs.columns else None)
    held_out = strata.rows(_is_held_out(strata.table, result))
    if max_cells is not None:
        check_integer("max_cells", max_cells, 1)
        population = np.append(pd.factorize(strata.table["population"])[0], -1)[strata.of_cell]
        keys = name_keys(adata.obs_names, 0)
        controls, held_out = (
            rows[ranks_within(population[rows], keys[rows]) < max_cells] for rows in (controls, held_out)
        )

    cells = _predicted(adata, key, result, controls)
    matrix = BlockMatrix(adata, params["layer"], params["use_raw"])
    container = to_csr if sp.issparse(cells.X) else to_dense
    before, after = (
        list(matrix.map(container, rows, dense=False, description="Reading")) for rows in (controls, held_out)
    )
    modelled = np.isin(result.genes(adata, key)[1], result.response["column"])
    _check_unchanged(before[0], modelled, cells.var, result, matrix.name)
    x = stack([*before, cells.X, *after])

    obs = in_memory(adata.obs).iloc[np.concatenate([controls, controls, held_out])].copy()
    origin = np.repeat([0, 1, 2], [len(controls), len(controls), len(held_out)])
    names = np.array(obs.index, dtype=object)
    obs[SOURCE_CELL] = names.copy()
    names[origin == 1] = cells.obs_names
    obs.index = make_index_unique(pd.Index(names))
    obs[ORIGIN] = pd.Categorical.from_codes(origin, ORIGINS)
    obs[PredictionKeys(key).predicted] = origin == 1
    obs[params["condition_key"]] = pd.Categorical(
        np.where(origin == 0, params["control"], params["treated"]).astype(object)
    )
    if params["dose_key"] is not None:
        obs[params["dose_key"]] = np.where(origin == 0, 0.0, np.asarray(params["dose"], float))
    if params["time_key"] in obs:
        obs[params["time_key"]] = np.where(
            origin == 1, params["time"] or 0, pd.to_numeric(obs[params["time_key"]], "coerce")
        )
    together = with_genes_of(adata, _normalised(x, cells.var, result) if normalise else x, obs, cells.var)
    if normalise and params["scale"] == "counts":
        together.uns["log1p"] = {"base": None}
    return together


def _is_held_out(strata: pd.DataFrame, result: Prediction) -> np.ndarray:
    params = result.params
    held_out = Choice(tuple(params["query"]), tuple(params["query_samples"])).covers(strata)
    held_out = held_out & strata["condition"].isin(list(params["observed_labels"])) & ~strata["known"]
    held_out &= (strata["dose"] == (params["dose"] or 0)) & (strata["time"] == (params["time"] or 0))
    return held_out.to_numpy()


def _counted(var: pd.DataFrame, result: Prediction) -> list[FeatureSet]:
    """The feature sets that were counts."""
    types = feature_types(var)
    sets = []
    for row in result.modalities[result.modalities["scale"] == "counts"].itertuples():
        members = np.flatnonzero((types == row.modality) | (result.params["format_version"] == 1))
        modality = Molecules("counts", row.normalised_total, normalises=True, whole=False)
        sets.append(FeatureSet(row.modality, members, np.arange(len(members)), modality))
    return sets


def _normalised(x: Matrix, var: pd.DataFrame, result: Prediction) -> Matrix:
    for features in _counted(var, result):
        x = features.placed(x, features.cells(x, np.zeros(x.shape[0]))[0].x)
    return x


def _check_unchanged(controls: Matrix, modelled: np.ndarray, var: pd.DataFrame, result: Prediction, name: str) -> None:
    """Refuse a matrix that has been normalised or scaled since, as the prediction has not."""
    scale = result.params["scale"]
    main = modelled & (feature_types(var) == result.modalities["modality"].iloc[0])
    values = to_csr(controls[:, main]).data
    were_whole = scale in ("counts", "binary") and "fractional counts" not in set(result.noticed["finding"])
    if (scale != "continuous" and (values < 0).any()) or (were_whole and (values != np.rint(values)).any()):
        raise ValueError(
            f"{name} has changed since the prediction, which is on the scale {scale!r}, so the two cannot be compared."
            " Predict again, or keep the original values in a layer and predict with layer=."
        )


def _predicted_rows(adata: AnnData, key: str) -> np.ndarray:
    keys = PredictionKeys(key)
    if keys.matrix not in adata.obsm:
        raise KeyError(
            f"adata.obsm has no {keys.matrix!r}. A file written with output=, like the result of model.predict, holds"
            " the predicted cells in X already; otherwise run ntsc.tl.ntnet_predict again."
        )
    rows = np.flatnonzero(stored_column(adata.obs, keys.predicted))
    if not len(rows):
        raise ValueError(f"None of these cells has a prediction. Keep some for which obs[{keys.predicted!r}] is True.")
    return rows


def _predicted(adata: AnnData, key: str, result: Prediction, rows: np.ndarray) -> AnnData:
    x: Matrix = in_memory(adata.obsm[PredictionKeys(key).matrix][rows])
    x = sp.csr_matrix(x) if sp.issparse(x) else np.array(x)
    var, columns = result.genes(adata, key)
    if not np.array_equal(columns, np.arange(x.shape[1])):
        x = x[:, columns]
    return predicted_cells(adata, rows, x, var, result, key)
