"""What one evaluation works on, and the cells that it uses."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from joblib import Parallel, delayed, effective_n_jobs

from ntsc._design.arms import Choice, Design
from ntsc._design.labels import ranks_within
from ntsc._design.strata import ARM, Strata
from ntsc._evaluation.methods import Function
from ntsc._reading.inputs import Inputs
from ntsc._reading.reader import MatrixSource
from ntsc._reading.summary import Summary, summarise
from ntsc._settings import settings
from ntsc._threads import threads_for_blocks

FOLDS_AT_ONCE = 2
"""For each worker. More would keep the workers busier, but hold more cells in memory."""


@dataclass(frozen=True)
class Study:
    """The user's arguments, checked."""

    adata: AnnData
    source: MatrixSource
    strata: Strata
    hold_out: str
    labels: list[str]
    """The treatments to score."""
    query: Choice | None
    sources: Choice | None
    features: pd.DataFrame | None
    n_genes: int
    """Of those that are modelled."""
    max_cells: int
    seeds: range


@dataclass(frozen=True)
class Contest:
    """The methods, and what they are scored by. It travels to the workers."""

    methods: dict[str, Function]
    metrics: tuple[str, ...]
    device: str


def keeping(design: Design, rows: np.ndarray) -> Design:
    """The design of only the cells `rows`. Arms keep their numbers as long as each keeps a cell."""
    strata = design.strata
    kept, codes, counts = np.unique(strata.of_cell[rows], return_inverse=True, return_counts=True)
    of_cell = np.full(len(strata.of_cell), -1)
    of_cell[rows] = codes
    table = strata.table.iloc[kept].reset_index(drop=True).assign(n_cells=counts)
    return Design.of(Strata(strata.columns, table, of_cell), paired=design.paired, apart=design.apart)


def capped(design: Design, arms: np.ndarray, keys: np.ndarray, max_cells: int) -> Design:
    """The design of at most `max_cells` cells of each of `arms`. The states of an arm count together."""
    rows = design.rows(arms)
    whole = design.arms[arms].groupby([name for name in ARM if name != "state"]).ngroup()
    ranks = ranks_within(whole.loc[design.arm_of_cell[rows]].to_numpy(), keys[rows])
    return keeping(design, rows[ranks < max_cells])


def reference_cells(inputs: Inputs, controls: np.ndarray) -> np.ndarray:
    """Marks a third of the cells of each arm among `controls`, to be kept from the methods."""
    design = inputs.design
    rows = design.rows(controls)
    marked = np.zeros(len(design.arm_of_cell), dtype=bool)
    marked[rows] = ranks_within(design.arm_of_cell[rows], inputs.reader.keys[rows]) % 3 == 1
    return marked


def reread(inputs: Inputs, used: np.ndarray, arms: np.ndarray, *, keep_cells: bool = False) -> Inputs:
    """The `arms` again, on the same scale, but with only those of their cells that are marked as `used`."""
    arm = inputs.design.arm_of_cell
    design = keeping(inputs.design, np.flatnonzero((arm >= 0) & (used | ~arms[arm])))
    caps = design.arms["n_cells"].to_numpy() * keep_cells
    again = summarise(inputs.reader, design, arms, caps, np.zeros_like(arms))
    summaries = [_with_gaps(*each) for each in zip(again, inputs.summaries, strict=True)]
    return replace(inputs, design=design, summaries=summaries)


def _with_gaps(summary: Summary, earlier: Summary) -> Summary:
    return replace(summary, statistics=replace(summary.statistics, unmeasured=earlier.of(summary.arms).unmeasured))


def in_parallel(score: Callable[[Any], Any], folds: Iterator[Any], n_jobs: int | None) -> Iterator[Any]:
    """Score the folds in order. They are read here, a few at a time, so that no worker needs the user's file."""
    workers = effective_n_jobs(n_jobs)
    with Parallel(n_jobs, max_nbytes=None) as parallel:
        while batch := list(islice(folds, 1 if workers == 1 else FOLDS_AT_ONCE * workers)):
            yield from parallel(delayed(_in_worker)(score, fold, os.getpid()) for fold in batch)
            batch.clear()


def _in_worker(score: Callable[[Any], Any], fold: Any, caller: int) -> Any:
    if os.getpid() != caller:
        # Another process does not know the user's setting, and its bars would garble the caller's.
        settings.progress = False
    with threads_for_blocks():
        return score(fold)
