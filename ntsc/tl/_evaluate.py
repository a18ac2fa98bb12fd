"""Holding out parts of an experiment in turn, for NTNet and for any other method."""

from collections.abc import Iterable
from dataclasses import asdict

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from ntsc._design.arms import MIN_CELLS, Choice, Design, Selection
from ntsc._design.labels import gene_mask
from ntsc._design.screen_splits import HoldOut
from ntsc._design.strata import Columns, Strata
from ntsc._design.wanted import checked_features, choose_labels
from ntsc._device import resolve_device
from ntsc._docs import documented
from ntsc._errors import check_integer
from ntsc._evaluation.methods import Methods
from ntsc._evaluation.run import check_hold_out, choose_contest, run_study, scores_cells
from ntsc._evaluation.study import Study
from ntsc._keys import FORMAT_VERSION, check_key
from ntsc._modalities.recognising import ScaleName
from ntsc._network.options import Seed, resolve_seed
from ntsc._reading.multimodal import as_anndata
from ntsc._reading.reader import MatrixChoice, MatrixSource
from ntsc._reading.row_kinds import RowKind, check_rows
from ntsc._results.stored import check_copy
from ntsc._threads import threads_for_blocks


@documented()
@threads_for_blocks()
def evaluate(
    adata: AnnData,
    condition_key: str,
    celltype_key: str | None,
    *,
    control: object = "control",
    treated: object = None,
    query: Selection = None,
    sources: Selection = None,
    hold_out: HoldOut = "population",
    methods: Methods | None = None,
    metrics: str | Iterable[str] | None = None,
    rows: RowKind = "cells",
    sample_key: str | None = None,
    dose_key: str | None = None,
    time_key: str | None = None,
    treatment_features: pd.DataFrame | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: str | np.ndarray | None = None,
    scale: ScaleName = "auto",
    max_cells: int = 500,
    n_seeds: int = 1,
    n_jobs: int | None = None,
    device: str | torch.device = "auto",
    rng: Seed = 0,
    key_added: str = "ntnet_evaluation",
) -> pd.DataFrame:
    """Hold out parts of an experiment in turn, predict them with several methods, and score each against the truth.

    Where populations or samples of cells are held out, each method predicts **cells**. With any other `hold_out` or
    `rows`, each predicts the **changes** of many entries at once. All scores are at equal depth.

    Parameters
    ----------
    adata
        Cells by genes: in memory, backed, lazy or on Dask, or a MuData. Genes need not be selected first.
    {condition_key}
    celltype_key
        The column of ``obs`` with the populations, such as cell types or patients. None if there is only one.
    {control}
    treated
        The treatments to score, each on its own and at each of its doses and times. By default all.
    query
        The populations to score, or ``{"donor": labels}``. By default all that have both arms.
    {sources}
    hold_out
        ``"population"`` or ``"sample"``: each in turn, with all its treatments; more than 16 are dealt to 16 folds.
        The others deal a screen to five folds. ``"pair"`` hides a treatment in one population; ``"treatment"``,
        which needs `treatment_features`, ``"dose"``, ``"time"`` and ``"combination"`` hide it in all.
    methods
        By default ``ntnet`` and the simple baselines. An :class:`~ntsc.NTNet` gives only its settings, and a mapping
        gives the methods names. For cells: ``ntnet_paper``, the names in :data:`ntsc.baselines.BASELINES`, or a
        function from a :class:`~ntsc.baselines.Fold` to its predicted cells. ``noise_ceiling``, which is half of the
        held-out cells scored against the other half, is added. For changes: the names in
        :data:`ntsc.baselines.SCREEN_BASELINES`, or a function like theirs.
    metrics
        For cells: names from :data:`ntsc.metrics.METRICS`, and ``response_error``, for which each method runs a second
        time without a third of the query's controls. By default that and :data:`ntsc.metrics.DEFAULT_METRICS`. For
        changes: ``response_error``, ``change_error``, ``change_correlation`` and ``discrimination``, by default all.
        Counts are scored log-normalised.
    {rows}
    {sample_key}
    {dose_key}
    {time_key}
    {treatment_features}
    {layer}
    {use_raw}
    {mask_var}
    {scale}
    max_cells
        The cells of each arm that are used at most, drawn at random. All methods get the same.
    n_seeds
        How often to repeat each fold, with the seeds ``rng``, ``rng + 1`` and so on.
    n_jobs
        Folds to run at once, through joblib and any backend of it. The result does not depend on this.
    {device}
    {rng}
    {key_added}

    Returns
    -------
    The columns ``population``, ``method``, ``metric``, ``value``, ``seed`` and ``treatment``, with ``sample``,
    ``dose``, ``time`` and ``modality`` where they apply. The table is also stored as ``uns[key_added]["scores"]``,
    beside its ``params``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> table = ntsc.tl.evaluate(adata, "condition", "cell_type", query="type0", metrics="mmd")
    >>> list(table["method"][:3])
    ['ntnet', 'no_change', 'pooled_shift']
    >>> screen = ntsc.datasets.toy_screen(2400, 100)
    >>> table = ntsc.tl.evaluate(screen, "condition", "cell_type", hold_out="pair", methods=["ntnet", "additive"])
    >>> table.pivot_table("value", "method", "metric", observed=True).shape
    (2, 4)
    """
    check_key(key_added)
    given = adata
    adata = as_anndata(given)
    check_copy(adata, copy=False)
    keys = {"sample_key": sample_key, "dose_key": dose_key, "time_key": time_key}
    columns = Columns.of(condition_key, celltype_key, control, **keys).naming_samples(query, sources)
    check_hold_out(hold_out, columns, treatment_features)
    max_cells = check_integer("max_cells", max_cells, MIN_CELLS)
    seed = resolve_seed(rng)
    seeds = range(seed, seed + check_integer("n_seeds", n_seeds, 1))

    strata = Strata.read(adata, columns)
    source = MatrixSource.of(adata, MatrixChoice(layer, use_raw, mask_var, scale, rows=rows))
    check_rows(strata, source, strata.cell_keys(adata, seed))
    contest = choose_contest(methods, metrics, str(resolve_device(device)), on_cells=scores_cells(hold_out, rows))
    arms = Design.of(strata, paired=False).arms.query("~is_control")
    present = sorted(set(arms["condition"])) if rows == "changes" else strata.treatments()
    study = Study(
        adata,
        source,
        strata,
        hold_out,
        labels=choose_labels(treated, present, default_all=True),
        query=None if query is None else Choice.parse(query, "query", columns, strata.table),
        sources=None if sources is None else Choice.parse(sources, "sources", columns, strata.table),
        features=checked_features(treatment_features, set(arms["treatment"])),
        n_genes=int(gene_mask(source.matrix.var, mask_var).sum()),
        max_cells=max_cells,
        seeds=seeds,
    )
    table, kind = run_study(study, contest, n_jobs)
    params = {
        **asdict(columns),
        "control": columns.control,
        "controls": list(columns.controls),
        "hold_out": hold_out,
        "rows": rows,
        "layer": layer,
        "use_raw": use_raw,
        "scale": kind,
        "max_cells": max_cells,
        "seed": seed,
        "n_seeds": len(seeds),
        "tool": "evaluate",
        "format_version": FORMAT_VERSION,
    }
    given.uns[key_added] = {"params": params, "scores": table}
    return table.copy()
