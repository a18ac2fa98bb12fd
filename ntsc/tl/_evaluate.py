"""Leaving each population out in turn, for NTNet and for any other method."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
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
from ntsc.baselines import SIMPLE_BASELINES, Fold, Predictor
from ntsc.core.arms import MIN_CELLS
from ntsc.core.cells import Cells, to_dense
from ntsc.data.design import (
    Choice,
    Design,
    Selection,
    choose_treatments,
    keep,
    treatments_in,
    usable_pairs,
    with_query_samples,
)
from ntsc.data.labels import Columns, Strata, as_label, gene_mask
from ntsc.data.matrix import BlockMatrix, check_memory
from ntsc.data.reader import Reader, gene_names, read_probe
from ntsc.data.reference import Reference
from ntsc.data.scale import ScaleName, decide_scale
from ntsc.metrics import DEFAULT_METRICS, METRICS, Comparison
from ntsc.model.options import Seed, resolve_seed
from ntsc.tl._methods import Methods, resolve_methods
from ntsc.tl._write import check_copy, storable

CEILING = "noise_ceiling"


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

    columns = with_query_samples(Columns(condition_key, celltype_key, as_label(control), sample_key, dose_key), query)
    strata = Strata.read(adata, columns)
    if hold_out == "sample" and columns.sample_key is None:
        raise ValueError("hold_out='sample' needs the column of the samples, as sample_key=.")
    treatments = choose_treatments(treated, treatments_in(strata), default_all=True)
    splits = list(_splits(strata, treatments, query, sources, hold_out))

    matrix, modelled, genes = BlockMatrix(adata, layer), gene_mask(adata, mask_var), gene_names(adata)
    keys = strata.cell_keys(adata, seed)
    is_control = np.append(strata.table["condition"] == columns.control, False)[strata.of_cell]
    probe = read_probe(matrix, np.flatnonzero(is_control), keys, modelled, genes)
    reference = Reference.of(probe, genes, modelled, decide_scale(probe, modelled, scale, matrix.name))
    reader = Reader(matrix, reference.conversion(matrix.name), keys)

    # A fold is read only when a worker is ready for it.
    jobs = (
        delayed(_run)(split.read(reader, max_cells), predictors, metrics, range(seed, seed + n_seeds), device)
        for split in splits
    )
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


@dataclass(frozen=True)
class _FoldData:
    cells: Cells
    labels: pd.DataFrame
    """Each cell's arm, and whether it is ``treated`` and in the ``query``."""
    genes: np.ndarray
    scale: str
    by_sample: bool


@dataclass(frozen=True)
class _Split:
    design: Design
    query: Choice
    arms: np.ndarray

    def read(self, reader: Reader, max_cells: int) -> _FoldData:
        design, columns = self.design, reader.conversion.columns
        each = (reader.first(np.flatnonzero(design.arm_of_cell == arm), max_cells) for arm in np.flatnonzero(self.arms))
        rows = np.sort(np.concatenate(list(each)))
        check_memory(12.0 * len(rows) * len(columns), "One fold", "Lower max_cells, or select genes with mask_var=.")
        # In the order of their keys, so that the order of the input cannot matter.
        order = np.argsort(reader.keys[rows])
        labels = design.arms.iloc[design.arm_of_cell[rows[order]]].reset_index(drop=True)
        labels = labels.assign(treated=labels["condition"] != design.control, query=self.query.covers(labels))
        scale = "continuous" if reader.scale.kind == "continuous" else "log1p"
        genes = reader.conversion.genes[columns]
        return _FoldData(reader.take(rows)[order], labels, genes, scale, bool(self.query.samples))


def _splits(strata: Strata, treatments: list[str], query: Selection, sources: Selection, by: str) -> Iterator[_Split]:
    """A split for each query, treatment and dose that has cells to score against and sources to learn from."""
    table, control = strata.table, strata.columns.control
    labels = tuple(sorted(set(table[by])))
    everyone = Choice(labels) if by == "population" else Choice(samples=labels)
    chosen = everyone if query is None else Choice.parse(query, "query", strata.columns, table)
    allowed = everyone if sources is None else Choice.parse(sources, "sources", strata.columns, table)
    found = False
    for one in chosen.each():
        count, kept = 0, keep(strata, allowed.covers(table) | one.covers(table))
        for treatment in treatments:
            design = Design.for_query(kept, [treatment], one)
            arms, inside = design.arms, one.covers(design.arms)
            for dose in sorted(set(arms["dose"][inside & design.given(treatment)])):
                relevant = design.given(control) | (design.given(treatment) & (arms["dose"] == dose).to_numpy())
                sizes = arms[relevant & inside].groupby(["population", "condition"])["n_cells"].sum()
                scorable = (sizes >= MIN_CELLS).groupby("population").sum() == 2
                pairs = usable_pairs(arms[relevant & ~inside], control)
                if scorable.any() and len(pairs):
                    own = relevant & inside & arms["population"].isin(scorable.index[scorable]).to_numpy()
                    count, found = count + 1, True
                    yield _Split(design, one, own | arms.index.isin(pairs[["before", "after"]].to_numpy().ravel()))
        if query is not None and not count:
            raise _nothing_to_score(f"The query {one}")
    if not found:
        raise _nothing_to_score(f"Each {by} that is held out")


def _nothing_to_score(who: str) -> ValueError:
    return ValueError(
        f"{who} needs at least {MIN_CELLS} control and {MIN_CELLS} treated cells to be scored, and a usable source"
        " with as many. There are too few cells or sources for that. To predict without scoring, use ntnet_predict."
    )


def _run(
    data: _FoldData, predictors: dict[str, Predictor], metrics: Sequence[str], seeds: range, device: str
) -> pd.DataFrame:
    labels = data.labels
    held_out = (labels["treated"] & labels["query"]).to_numpy()
    visible, first = labels[~held_out], labels[held_out].iloc[0]
    x, query = to_dense(data.cells.x[~held_out]), visible["query"].to_numpy()
    arrays = [x, visible["treated"].to_numpy(), visible["population"].to_numpy(str), query]
    for array in arrays:
        array.flags.writeable = False
    sample = visible["sample"].to_numpy(str) if visible["sample"].any() else None

    records, asked = [], arrays[2][query]
    with _one_thread():
        arms = {
            name: (x[query][asked == name], data.cells.x[held_out & (labels["population"] == name).to_numpy()])
            for name in np.unique(asked)
        }
        comparisons = {name: Comparison(*pair, device=device) for name, pair in arms.items()}
        for seed in seeds:
            fold = Fold(*arrays, sample=sample, genes=data.genes, scale=data.scale, seed=seed, device=device)
            scores = {}
            for method, predictor in predictors.items():
                cells = _checked(predictor(fold), (len(asked), x.shape[1]), method)
                scores |= {
                    (name, method): each.score(cells[asked == name], metrics) for name, each in comparisons.items()
                }
            for name, (controls, observed) in arms.items():
                half = np.random.default_rng(seed).permutation(observed.shape[0]) % 2 == 0
                scores[name, CEILING] = Comparison(controls, observed[half], device=device).score(
                    observed[~half], metrics
                )
            records += [(*key, *score, seed) for key, each in scores.items() for score in each.items()]
    table = pd.DataFrame(records, columns=["population", "method", "metric", "value", "seed"])
    return table.assign(
        treatment=first["condition"], sample=first["sample"] if data.by_sample else "", dose=first["dose"]
    )


def _checked(result: object, shape: tuple[int, int], method: str) -> np.ndarray:
    cells = to_dense(result.X if isinstance(result, AnnData) else result)
    if cells.shape != shape or not np.isfinite(cells).all():
        problem = "values that are not finite" if cells.shape == shape else f"the shape {cells.shape}"
        raise ValueError(f"The method {method!r} returned {problem}. It must predict each query cell: {shape}.")
    return cells


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums round differently when split over threads, and training would magnify that."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
