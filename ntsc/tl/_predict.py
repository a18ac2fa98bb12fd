"""The main job."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from anndata import AnnData

from ntsc import __version__
from ntsc._cells import Matrix, stack
from ntsc._files import PathLike
from ntsc._keys import FORMAT_VERSION, PredictionKeys, check_key
from ntsc._reading.stores import block_writer, check_output
from ntsc._settings import logger, progress
from ntsc._threads import side_by_side, threads_for_blocks
from ntsc.data.annotate import predicted_cells
from ntsc.data.design import Selection
from ntsc.data.labels import Columns, as_label
from ntsc.data.scale import ScaleName
from ntsc.model import NTNet
from ntsc.model.fitted import Fitted
from ntsc.model.inputs import Inputs, check_shared_genes, for_model, for_training
from ntsc.model.options import Method, Seed
from ntsc.model.plans import Plan, check_fits_in_memory, plan, predict_blocks
from ntsc.model.sources import Doses, sources_of
from ntsc.model.training import fit
from ntsc.tl._job import Job, Round
from ntsc.tl._scores import Scorer
from ntsc.tl._tables import Findings
from ntsc.tl._write import check_copy


@threads_for_blocks()
def ntnet_predict(
    adata: AnnData,
    condition_key: str,
    celltype_key: str,
    *,
    control: object = "control",
    treated: object = None,
    query: Selection = None,
    sources: Selection = None,
    sample_key: str | None = None,
    dose_key: str | None = None,
    dose: Doses = None,
    layer: str | None = None,
    mask_var: str | np.ndarray | None = None,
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

    The response is learned from the sources, which have both control and treated cells. Any treated cells of a query
    are held out: they are only scored against.

    Parameters
    ----------
    adata
        Cells by genes: in memory, backed, lazy or on Dask. Genes need not be selected first.
    condition_key
        The column of ``obs`` that tells control cells from treated ones.
    celltype_key
        The column of ``obs`` with the populations, such as cell types or patients.
    control
        The label of the control cells.
    treated
        The label of the treatment, or a list of treatments to apply together. It may be left out if there is only one.
    query
        The populations to predict, or ``{"donor": labels}`` for whole samples. By default, those that lack the
        treatment or, if none does, every population, each held out in turn; of a single population, every sample.
    sources
        The populations or samples to learn from, given like `query`. By default, all others that have both arms.
    sample_key
        The column of ``obs`` with donors, animals or batches. Arms are then compared within each sample that has
        both, and pooled where none has.
    dose_key, dose
        The column of ``obs`` with each treated cell's dose or time, and the dose to predict at.
    layer
        The layer to read instead of ``X``.
    mask_var
        The genes to model, as booleans or a column of ``var``; the others keep their control values. By default
        ``var["use_for_model"]`` if it exists, and otherwise all.
    scale
        ``"counts"``, ``"log1p"`` or ``"continuous"``. ``"auto"`` decides from the control cells.
    method
        ``"contextual"``, or ``"paper"`` for NTNet as published.
    model
        A fitted :class:`~ntsc.NTNet`, to skip training. Its own genes, method, device and seed then hold.
    device
        ``"auto"`` takes a CUDA device if there is one.
    rng
        Seeds training and every random draw. Global random state is not used.
    key_added
        The name, shown below as ``ntnet``, under which results are written.
    copy
        Write to a copy of `adata`, and return it.
    output
        Stream the predicted cells and the tables to this ``.h5ad`` or ``.zarr``, and leave `adata` as it is.
    overwrite
        Allow `output` to replace an earlier one.

    Returns
    -------
    None, or the copy. Nothing is written unless the whole call succeeds.

    ``obsm["X_ntnet"]``
        float32, cells by genes, on the input's scale. A query control's row is its predicted treated profile.
        Other rows are empty if the input is sparse, and NaN if it is dense. See :func:`ntsc.get.predicted`.
    ``obs["ntnet_predicted"]``
        True for those rows.
    ``var["ntnet_column"]``, ``var["ntnet_modelled"]``
        Each gene's column in that matrix, and whether it was modelled.
    ``uns["ntnet"]``
        ``params``, and the tables ``scores``, ``trust``, ``weights``, ``abundance``, ``skipped``, ``response``,
        ``neurons`` and ``loss``.
    """
    check_key(key_added)
    if output is None:
        check_copy(adata, copy=copy)
    elif copy:
        raise ValueError("With output= the result goes to that file, and there is no copy to return. Leave out one.")
    else:
        check_output(output, adata, overwrite=overwrite)
    if model is not None:
        _check_model(model, mask_var)
        if dose_key is None and model.fitted.columns.dose_key in adata.obs.columns:
            dose_key = model.fitted.columns.dose_key
    settings = model or NTNet(method, rng=rng, device=device)
    columns = Columns(condition_key, celltype_key, as_label(control), sample_key, dose_key)
    given = model.fitted if model else None
    job = Job.resolve(adata, columns, treated=treated, dose=dose, query=query, sources=sources, fitted=given)

    inputs, given = _summarise(adata, job, given, settings, layer=layer, mask_var=mask_var, scale=scale)
    if output is None:
        check_fits_in_memory(inputs, job.queries, settings.options, in_place=True)
    scorer = Scorer(inputs, job.targets(), given, settings.device)

    plans = _plans(job, inputs, given, settings)
    findings, keys, rows = Findings(job, inputs, plans), PredictionKeys(key_added), job.design.rows(job.queries)
    blocks = (findings.note(scorer.note(block)).x for block in predict_blocks(inputs, plans))

    params = _params(job, inputs, settings, trained=model is None)

    def annotate(target: AnnData, predicted: np.ndarray) -> None:
        """To be called once all blocks have passed. The tables come first, so that a failure writes nothing."""
        results = {"params": params, **findings.tables(scorer.scores())}
        target.obs[keys.predicted] = predicted
        target.var[keys.column] = np.arange(target.n_vars)
        target.var[keys.modelled] = inputs.reader.conversion.modelled
        target.uns[keys.uns] = results

    if output is not None:
        cells = predicted_cells(adata, rows, None, job.design.strata.columns, job.label, job.dose)
        with block_writer(output, cells.shape, overwrite=overwrite) as writer:
            for x in blocks:
                writer.append(x)
            annotate(cells, np.ones(len(rows), dtype=bool))
            writer.annotate(cells)
        return None

    matrix = _in_their_rows(blocks, rows, adata.shape, sparse=inputs.reader.matrix.sparse)
    adata = adata.copy() if copy else adata
    annotate(adata, np.isin(np.arange(adata.n_obs), rows))
    adata.obsm[keys.matrix] = matrix
    logger.info("Predicted %d cells; see obsm[%r] and uns[%r].", len(rows), keys.matrix, keys.uns)
    return adata if copy else None


def _check_model(model: NTNet, mask_var: object) -> None:
    if not isinstance(model, NTNet):
        raise TypeError(f"model must be a fitted NTNet, not {type(model).__name__}. Read a file with NTNet.load(path).")
    if mask_var is not None:
        raise ValueError("A fitted model has chosen its genes already. Leave out mask_var, or pass it to NTNet.fit.")


def _summarise(
    adata: AnnData, job: Job, given: Fitted | None, settings: NTNet, **reading: Any
) -> tuple[Inputs, Fitted | None]:
    """Read and check all that the job needs, before any training."""
    design = job.design
    if given:
        inputs, given = for_model(adata, design, job.queries, given, layer=reading["layer"], scale=reading["scale"])
        check_shared_genes(inputs, job.queries, given.detected_in_sources)
        return inputs, given
    trained = [each.sources | each.queries for each in job.rounds]
    inputs = for_training(adata, design, trained, job.queries, seed=settings.options.seed, **reading)
    for each in job.rounds:
        controls = np.flatnonzero(each.sources & design.given(design.control)).tolist()
        check_shared_genes(inputs, each.queries, np.any([inputs.summary[arm].mean for arm in controls], axis=0))
    return inputs, None


def _plans(job: Job, inputs: Inputs, given: Fitted | None, settings: NTNet) -> dict[int, Plan]:
    def planned(fitted: Fitted, queries: np.ndarray) -> dict[int, Plan]:
        doses = {name: dose for name, dose in job.doses.items() if job.dose is not None}
        sources = sources_of(fitted, job.treatments, doses, job.only)
        return {arm: plan(inputs, arm, fitted, sources) for arm in np.flatnonzero(queries).tolist()}

    def train(each: Round) -> Fitted:
        return fit(inputs, each.visible, each.sources | each.queries, settings.options, settings.device)

    plans = planned(given, job.queries) if given else {}
    # A CUDA graph cannot be recorded while another thread uses the device.
    fits = side_by_side(train, job.rounds) if settings.device.type == "cpu" else map(train, job.rounds)
    for each, fitted in zip(job.rounds, progress(fits, "Fitting", len(job.rounds)), strict=True):
        plans |= planned(fitted, each.queries)
    return plans


def _in_their_rows(blocks: Iterable[Matrix], rows: np.ndarray, shape: tuple[int, int], *, sparse: bool) -> Matrix:
    """A matrix with a row for every cell, in which `rows` are filled from `blocks`."""
    if sparse:
        x, lengths = stack(list(blocks)), np.zeros(shape[0] + 1, dtype=np.int64)
        lengths[rows + 1] = np.diff(x.indptr)
        return sp.csr_matrix((x.data, x.indices, np.cumsum(lengths)), shape=shape)
    matrix, filled = np.full(shape, np.nan, dtype=np.float32), 0
    for x in blocks:
        matrix[rows[filled : filled + len(x)]] = x
        filled += len(x)
    return matrix


def _params(job: Job, inputs: Inputs, settings: NTNet, *, trained: bool) -> dict[str, Any]:
    """The settings as resolved, as plain values that every file format can store."""
    options, reader = asdict(settings.options), inputs.reader
    present = set(reader.conversion.genes)
    return {
        **asdict(job.design.strata.columns),
        **options,
        "hidden": list(options["hidden"]),
        "treated": job.label,
        "observed_labels": job.observed_labels,
        "dose": job.dose,
        "query": list(job.query.populations),
        "query_samples": list(job.query.samples),
        "held_out_in_turn": len(job.rounds) > 1,
        "query_in_training": trained,
        "missing_genes": [g for g in inputs.reference.genes[inputs.reference.columns] if g not in present],
        "layer": reader.matrix.layer,
        "scale": reader.scale.kind,
        "normalised_total": reader.scale.total,
        "device": str(settings.device),
        "tool": "ntnet_predict",
        "format_version": FORMAT_VERSION,
        "ntsc_version": __version__,
    }
