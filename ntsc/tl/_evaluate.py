"""Leaving each population out in turn, for NTNet and for any other method."""

import os
from collections.abc import Iterable
from dataclasses import asdict
from numbers import Integral
from typing import Literal

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from joblib import Parallel, delayed

from ntsc._device import resolve_device
from ntsc._errors import check_choice
from ntsc._keys import FORMAT_VERSION, check_key
from ntsc._settings import progress
from ntsc.baselines import SIMPLE_BASELINES
from ntsc.core.arms import MIN_CELLS
from ntsc.data.design import (
    Selection,
    choose_treatments,
    treatments_in,
    with_query_samples,
)
from ntsc.data.labels import Columns, Strata, as_label
from ntsc.data.reader import open_reader, read_probe
from ntsc.data.scale import ScaleName
from ntsc.metrics import DEFAULT_METRICS, METRICS
from ntsc.model.options import Seed, resolve_seed
from ntsc.tl._folds import CEILING, score_fold
from ntsc.tl._methods import Methods, resolve_methods
from ntsc.tl._splits import choose_splits
from ntsc.tl._write import check_copy, storable


def evaluate(
    adata: AnnData,
    condition_key: str,
    celltype_key: str,
    *,
    control: object = "control",
    treated: object = None,
    query: Selection = None,
    sources: Selection = None,
    hold_out: Literal["population", "sample"] = "population",
    methods: Methods = ("ntnet", *SIMPLE_BASELINES),
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    sample_key: str | None = None,
    dose_key: str | None = None,
    layer: str | None = None,
    mask_var: str | np.ndarray | None = None,
    scale: ScaleName = "auto",
    max_cells: int = 500,
    n_seeds: int = 1,
    n_jobs: int | None = None,
    device: str | torch.device = "auto",
    rng: Seed = 0,
    key_added: str = "ntnet_evaluation",
) -> pd.DataFrame:
    """Hold out each population in turn, predict it with several methods, and score them against its treated cells.

    Parameters that are not listed here are those of :func:`ntsc.tl.ntnet_predict`.

    Parameters
    ----------
    treated
        The treatments to evaluate, each on its own and at each of its doses. By default all.
    query
        The populations to hold out in turn, or ``{"donor": labels}``. By default all that have both arms.
    hold_out
        ``"sample"`` holds out every sample of `sample_key` in turn, where `query` names none.
    methods
        Names: ``ntnet``, ``ntnet_paper`` and those in :data:`ntsc.baselines.BASELINES`. A function that takes a
        :class:`~ntsc.baselines.Fold` and returns its predicted cells serves as well, and so does an
        :class:`~ntsc.NTNet` with settings of your own. A mapping gives them names. ``noise_ceiling``, which is half
        of the held-out cells scored against the other half, is always added.
    metrics
        Names from :data:`ntsc.metrics.METRICS`. Counts are scored log-normalised.
    max_cells
        The cells of each arm that are used at most, drawn at random.
    n_seeds
        How often to repeat each fold, with the seeds ``rng``, ``rng + 1`` and so on.
    n_jobs
        Folds to run at once, through joblib and any backend of it. Each takes one thread, so that the result does
        not depend on this.

    Returns
    -------
    The columns ``population``, ``method``, ``metric``, ``value``, ``treatment`` and ``seed``, with ``sample`` and
    ``dose`` where they apply. The table is also stored as ``uns[key_added]["scores"]``, beside its ``params``.
    """
    check_key(key_added)
    check_copy(adata, copy=False)
    check_choice("hold_out", hold_out, ("population", "sample"))
    for name, number, least in (("max_cells", max_cells, MIN_CELLS), ("n_seeds", n_seeds, 1)):
        if not isinstance(number, Integral) or number < least:
            raise ValueError(f"{name} must be an integer of at least {least}, not {number!r}.")
    if isinstance(methods, list | tuple):
        methods = [method for method in methods if method != CEILING]
    predictors, metrics = resolve_methods(methods), (metrics,) if isinstance(metrics, str) else tuple(metrics)
    for metric in metrics:
        check_choice("metric", metric, METRICS)
    seed, device = resolve_seed(rng), str(resolve_device(device))

    columns = Columns(condition_key, celltype_key, as_label(control), sample_key, dose_key)
    columns = with_query_samples(with_query_samples(columns, query), sources)
    strata = Strata.read(adata, columns)
    if hold_out == "sample" and columns.sample_key is None:
        raise ValueError("hold_out='sample' needs the column of the samples, as sample_key=.")
    treatments = choose_treatments(treated, treatments_in(strata), default_all=True)
    splits = list(choose_splits(strata, treatments, query, sources, hold_out))

    controls = np.flatnonzero(np.append(strata.table["condition"] == columns.control, False)[strata.of_cell])
    keys = strata.cell_keys(adata, seed)
    reader = open_reader(adata, controls, keys, layer=layer, mask_var=mask_var, scale=scale)
    probe = read_probe(reader.matrix, controls, keys, reader.conversion.modelled, reader.conversion.genes)

    seeds = range(seed, seed + n_seeds)
    # A fold is read only when a worker is ready for it.
    folds = (split.read(reader, probe, scale, max_cells) for split in splits)
    jobs = (delayed(score_fold)(fold, predictors, metrics, seeds, device, os.getpid()) for fold in folds)
    table = pd.concat(progress(Parallel(n_jobs, return_as="generator")(jobs), "Evaluating", len(splits)))
    table = storable(table.drop(columns=[name for name in ("sample", "dose") if not table[name].astype(bool).any()]))
    params = {
        "tool": "evaluate",
        "layer": layer,
        "scale": reader.scale.kind,
        "max_cells": max_cells,
        "seed": seed,
        "n_seeds": n_seeds,
    }
    adata.uns[key_added] = {"params": {**asdict(columns), **params, "format_version": FORMAT_VERSION}, "scores": table}
    return table.copy()
