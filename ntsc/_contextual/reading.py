"""Choosing the cells and genes of one call, and reading them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._cells import Cells, to_dense
from ntsc._contextual.context import STATE, ScaledContext, context_names, read_parts
from ntsc._contextual.depth import ThinnedFeatures, depth_by_sample, shares_to_keep
from ntsc._contextual.encoder import ContextualOptions
from ntsc._contextual.state import read_state
from ntsc._design.labels import as_labels, boolean_mask, gene_mask, gene_names, lowest_keys
from ntsc._design.strata import Strata
from ntsc._errors import listed, unknown
from ntsc._memory import check_memory
from ntsc._modalities.modality import Modality
from ntsc._reading.matrix import BlockMatrix
from ntsc._reading.reader import MatrixChoice, MatrixSource
from ntsc._settings import warn

BLOCK = 8192


def locate_genes(names: pd.Index, genes: object) -> np.ndarray:
    """The columns of the named genes, in the order given."""
    wanted = pd.Index(list(genes) if isinstance(genes, Iterable) and not isinstance(genes, str) else [genes])
    if wanted.empty or genes is None or wanted.dtype == bool:
        raise ValueError("genes must name at least one gene. For a mask, pass adata.var_names[mask].")
    if wanted.has_duplicates:
        raise ValueError(f"genes names {listed(wanted[wanted.duplicated()])} twice. Name each once.")
    labels = pd.Index(as_labels(wanted))
    if len(missing := labels[~labels.isin(names)]):
        others = f" Also unknown: {listed(missing[1:], 10)}." if len(missing) > 1 else ""
        raise KeyError(unknown("gene", missing[0], names) + others)
    if len(repeated := labels[labels.isin(names[names.duplicated()])]):
        raise ValueError(f"Several genes are named {listed(repeated)}. Make their names or symbols unique first.")
    return names.get_indexer_for(labels)


class ContextualCells:
    """The cells of one call. `conditions` starts with the control, and `arm` is each cell's place in it, or -1.

    `training` is in the order of the cells' keys, and `genes` in that of their names, so the input's cannot matter.
    Nothing that is read follows the seed, because what a group's own cells show must not depend on it.
    """

    training: np.ndarray

    def __init__(
        self,
        adata: AnnData,
        strata: Strata,
        conditions: list[str],
        genes: np.ndarray,
        context: object,
        learn_from: object,
        choice: MatrixChoice,
        options: ContextualOptions,
    ) -> None:
        self.options = options
        self.columns = strata.columns
        self.names = context_names(context)
        given = {name: read_parts(adata, name) for name in self.names}
        parts = [part for each in given.values() for part in each]
        self.uses_state = given.get(STATE) == []
        arm = np.append(pd.Index(conditions).get_indexer(strata.table["condition"]), -1)[strata.of_cell]
        self.arm = np.where(np.all([arm >= 0, *(part.known for part in parts)], axis=0), arm, -1)
        self.sample = np.unique(strata.table["sample"].to_numpy(str), return_inverse=True)[1][strata.of_cell]
        self.allowed = self.arm >= 0
        if learn_from is not None:
            self.allowed &= boolean_mask(adata.obs, learn_from, "learn_from")
        keys = strata.cell_keys(adata, 0)
        self._choose_training(conditions, keys)
        if lacking := int((self.arm != arm).sum()):
            warn(f"{lacking} cells have a missing value in their context ({listed(self.names)}), and get rows of NaN.")
        needed = adata.n_obs * (3 * len(genes) + 8 * options.n_archetypes) + 16 * len(self.training) * len(genes)
        check_memory(4.0 * needed, "The model and its result", "Choose fewer genes, or fewer cells.")

        var = BlockMatrix(adata, choice.layer, choice.use_raw).var
        mask = gene_mask(var, choice.mask_var) | np.isin(np.arange(len(var)), genes)
        source = MatrixSource.of(adata, replace(choice, mask_var=mask))
        self.reader = source.reader(np.flatnonzero(self.allowed), keys)
        if len(barcodes := genes[~self.reader.modelled[genes]]):
            raise ValueError(f"{listed(source.genes[barcodes])} are hashtags or guides. Leave them out of genes.")
        self.genes = genes[np.argsort(gene_names(var)[genes].astype(str), kind="stable")]
        self.sources = [ThinnedFeatures(self.reader, features) for features in self.reader.feature_sets]
        self.log_depths = [np.full(adata.n_obs, np.nan) for _ in self.sources]
        for each, log_depth in zip(self.sources, self.log_depths, strict=True):
            log_depth[self.training] = each.log_depth(self.training)
            expected = depth_by_sample(log_depth, self.arm, self.sample, options.tuning)
            each.kept = shares_to_keep(expected, self.arm, options.tuning)
        self.allowed[self.training] = np.isfinite(self.log_depths[0][self.training])
        self.training = self.training[self.allowed[self.training]]
        self._check_counts(conditions)
        if self.uses_state:
            parts.append(read_state(self.sources[0], genes, self.arm, self.training, options.tuning))
        self.context = ScaledContext(parts, self.training)

    def _choose_training(self, conditions: list[str], keys: np.ndarray) -> None:
        cap = max(self.options.max_cells // len(conditions), self.options.tuning.fewest_cells)
        arms = [np.flatnonzero(self.allowed & (self.arm == each)) for each in range(len(conditions))]
        training = np.concatenate([lowest_keys(rows, keys, cap) for rows in arms])
        self.training = training[np.argsort(keys[training])]
        self._check_counts(conditions)

    def _check_counts(self, conditions: list[str]) -> None:
        counts = np.bincount(self.arm[self.training], minlength=len(conditions))
        if counts.min() < (fewest := self.options.tuning.fewest_cells):
            labelled = "" if self.columns.condition_key is None else f" labelled {conditions[counts.argmin()]!r}"
            raise ValueError(
                f"There are too few cells{labelled} to learn from: {counts.min()}, where at least {fewest} are needed."
                " Cells that are empty, lack a label or context, or lie outside learn_from do not count."
            )

    def match_depth_by_context(self) -> None:
        """Thin among cells of like context, so that a change of composition is not taken for one of depth."""
        tuning = self.options.tuning
        for source, log_depth in zip(self.sources, self.log_depths, strict=True):
            by_context = np.zeros((len(self.arm), self.arm.max() + 1))
            for number in range(by_context.shape[1]):
                rows = np.flatnonzero((self.arm == number) & np.isfinite(log_depth))
                x = self.context[rows].astype(float)
                x -= x.mean(0)
                slopes = np.linalg.solve(x.T @ x + tuning.depth_penalty * np.eye(x.shape[1]), x.T @ log_depth[rows])
                by_context[:, number] = self.for_all(partial(np.dot, b=slopes[:, None]))[:, 0]
            rest = log_depth - by_context[np.arange(len(self.arm)), self.arm]
            expected = np.nan_to_num(by_context) + depth_by_sample(rest, self.arm, self.sample, tuning)
            source.kept = shares_to_keep(expected, self.arm, tuning)

    def read_genes(self) -> np.ndarray:
        """Cells by `genes`, with NaN for the cells that may not be learned from."""
        values = np.full((len(self.arm), len(self.genes)), np.nan, dtype=np.float32)
        rows = np.flatnonzero(self.allowed)
        for source in self.sources:
            places = pd.Index(source.features.columns).get_indexer(self.genes)
            if (places >= 0).any():
                task = partial(_gene_values, source.features.modality, places[places >= 0])
                values[np.ix_(rows, places >= 0)] = source.map(task, rows)
        self.training = self.training[np.isfinite(values[self.training]).all(1)]
        return values

    def for_all(self, function: Callable[[np.ndarray], Any]) -> np.ndarray:
        """A `function` of each cell's context, with NaN for the cells that get no result."""
        rows = np.flatnonzero(self.arm >= 0)
        found = np.vstack([function(self.context[rows[start : start + BLOCK]]) for start in range(0, len(rows), BLOCK)])
        values = np.full((len(self.arm), found.shape[1]), np.nan, dtype=np.float32)
        values[rows] = found
        return values

    def deal(self, count: int, counted: np.ndarray | bool = True) -> np.ndarray:  # noqa: FBT002
        """Deal the training cells to `count` groups, so that each gets its share of the `counted` ones of each arm."""
        draws = np.random.default_rng(self.options.seed).random(len(self.training))
        return np.argsort(np.lexsort((draws, np.where(counted, self.arm[self.training], -1)))) % count


def _gene_values(modality: Modality, places: np.ndarray, cells: Cells) -> np.ndarray:
    return np.where(modality.is_wild(cells)[:, None], np.nan, to_dense(cells.x[:, places]) * modality.change_unit)
