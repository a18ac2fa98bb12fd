"""The main job."""

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from ntsc._design.arms import Selection
from ntsc._design.strata import Columns
from ntsc._design.wanted import Doses
from ntsc._docs import documented
from ntsc._files import PathLike
from ntsc._keys import PredictionKeys, check_key
from ntsc._modalities.recognising import ScaleName
from ntsc._model.ntnet import NTNet
from ntsc._model.prediction import PredictionRun
from ntsc._model.question import Request
from ntsc._network.options import Method, Seed
from ntsc._reading.multimodal import as_anndata
from ntsc._reading.reader import MatrixChoice
from ntsc._reading.writer import block_writer, check_output
from ntsc._results.cells import annotate, in_their_rows
from ntsc._results.stored import check_copy
from ntsc._settings import logger
from ntsc._threads import threads_for_blocks


@documented()
@threads_for_blocks()
def ntnet_predict(
    adata: AnnData,
    condition_key: str,
    celltype_key: str | None,
    *,
    control: object = None,
    treated: object = None,
    query: Selection = None,
    sources: Selection = None,
    known: str | np.ndarray | None = None,
    use_other_treatments: bool = True,
    sample_key: str | None = None,
    dose_key: str | None = None,
    dose: Doses = None,
    time_key: str | None = None,
    time: float | None = None,
    treatment_features: pd.DataFrame | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: str | np.ndarray | None = None,
    gene_symbols: str | None = None,
    gene_map: object = None,
    scale: ScaleName = "auto",
    method: Method = "contextual",
    model: NTNet | None = None,
    device: str | torch.device = "auto",
    rng: Seed = 0,
    key_added: str = "ntnet",
    copy: bool = False,
    output: PathLike | None = None,
    overwrite: bool = False,
) -> AnnData | None:
    """Predict how the control cells of some populations would look under a treatment, and how far to trust that.

    The response is learned from the sources, which have both control and treated cells. A query's cells under this
    very treatment are held out: they are only scored against.

    Parameters
    ----------
    adata
        Cells by genes: in memory, backed, lazy or on Dask, or a MuData. Genes need not be selected first.
    {condition_key}
    {celltype_key}
    control
        The label of the control cells, or a list of labels that all count as controls. By default that of a fitted
        `model`, or else ``"control"``. With `dose_key`, cells at dose 0 serve where a population has no such label.
    treated
        The label of the treatment, or a list of treatments to apply together. It may be left out if there is only one.
    query
        The populations to predict, or ``{"donor": labels}`` for whole samples. By default, those that lack the
        treatment or, if none does, every population, each held out in turn; of a single population, every sample.
    {sources}
    {known}
    {use_other_treatments}
    {sample_key}
    {dose_key}
    {dose}
    {time_key}
    {time}
    {treatment_features}
    {layer}
    {use_raw}
    {mask_var}
    gene_symbols
        A column of ``var`` by which to match a model's genes. ``get``, ``pl`` and reports then name genes by it.
    {gene_map}
    {scale}
    method
        ``"contextual"``, or ``"paper"`` for NTNet as published.
    model
        An :class:`~ntsc.NTNet`, whose method, device and seed then hold. One that is not fitted gives only its
        settings. A fitted one skips training, and its columns, layer and control label apply unless others are named.
    {device}
    {rng}
    key_added
        The name, shown below as ``ntnet``, under which results are written.
    {copy}
    output
        Stream the predicted cells and the tables to this ``.h5ad`` or ``.zarr``, and leave `adata` as it is.
    {overwrite}

    Returns
    -------
    None, or the copy. Nothing is written unless the whole call succeeds.

    ``obsm["X_ntnet"]``
        float32, cells by genes, on the input's scale. A query control's row is its predicted treated profile.
        Other rows are empty if the input is sparse, and NaN if it is dense. See :func:`ntsc.get.predicted`.
    ``obs["ntnet_predicted"]``, ``obs["ntnet_unfamiliar"]``
        True for those rows, and for those among them that are unlike all source cells.
    ``var["ntnet_column"]``, ``var["ntnet_modelled"]``
        Each gene's column in that matrix, and whether it was modelled.
    ``uns["ntnet"]``
        ``params``, and the tables ``trust``, ``noticed``, ``scores``, ``response``, ``weights``, ``abundance``,
        ``skipped``, ``modalities``, ``neurons`` and ``loss``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(1000, 200)
    >>> ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query="type0")
    >>> list(adata.uns["ntnet"]["trust"]["population"]), ntsc.get.predicted(adata).shape
    (['type0'], (100, 200))
    """
    check_key(key_added)
    given = adata
    adata = as_anndata(given)
    if output is None:
        check_copy(adata, copy=copy)
    elif copy:
        raise ValueError("With output= the result goes to that file, and there is no copy to return. Leave out one.")
    else:
        check_output(output, adata, overwrite=overwrite)
    model = NTNet(method, rng=rng, device=device) if model is None else model
    _check_model(model, mask_var, gene_map)
    keys = {"sample_key": sample_key, "dose_key": dose_key, "time_key": time_key}
    usual = model.fitted.columns.controls if model.is_fitted else "control"
    columns = Columns.of(condition_key, celltype_key, usual if control is None else control, **keys)
    matrix = MatrixChoice(layer, use_raw, mask_var, scale, gene_symbols, gene_map)
    request = Request(
        columns, matrix, treated, dose, time, query, sources, known, use_other_treatments, treatment_features
    )
    run = PredictionRun(adata, request, model.setup, model.fitted if model.is_fitted else None)

    if output is not None:
        with block_writer(output, (len(run.rows), run.inputs.reader.matrix.shape[1]), overwrite=overwrite) as writer:
            for block in run.blocks():
                writer.append(block)
            writer.annotate(run.cells(adata, None, key_added))
        return None
    run.check_memory(in_place=True)
    target = _write(run, adata, given, key_added, copy=copy)
    logger.info("Predicted %d cells; see ntsc.get.predicted and uns[%r].", len(run.rows), key_added)
    return target if copy else None


def _check_model(model: NTNet, mask_var: object, gene_map: object) -> None:
    if not isinstance(model, NTNet):
        raise TypeError(f"model must be an NTNet, not {type(model).__name__}. Read a file with NTNet.load(path).")
    if model.is_fitted and mask_var is not None:
        raise ValueError("A fitted model has chosen its genes already. Leave out mask_var, or pass it to NTNet.fit.")
    if not model.is_fitted and gene_map is not None:
        raise ValueError("gene_map matches genes to those of a fitted model. Pass one as model=, or leave it out.")


def _write(run: PredictionRun, adata: AnnData, given: AnnData, key: str, *, copy: bool) -> AnnData:
    """The cells and tables come first, so that a failure writes nothing. A MuData may have more cells than `adata`."""
    reader = run.inputs.reader
    design = run.inputs.design
    keys = PredictionKeys(key)
    places = np.arange(adata.n_obs) if adata is given else given.obs_names.get_indexer(adata.obs_names)
    rows = places[run.rows]
    shape = (given.n_obs, reader.matrix.shape[1])
    matrix = in_their_rows(run.blocks(), rows, shape, sparse=reader.matrix.sparse)
    result = run.result()
    marked = {keys.predicted: rows, keys.unfamiliar: rows[run.unfamiliar]}
    if design.arms["known"].any() or keys.known in given.obs.columns:
        marked[keys.known] = places[design.rows(design.arms["known"].to_numpy())]
    target = given.copy() if copy else given
    annotate(target, result, key, marked, None if reader.matrix.use_raw else reader.modelled)
    target.obsm[keys.matrix] = matrix
    return target
